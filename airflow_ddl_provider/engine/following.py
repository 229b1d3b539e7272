"""Runs cycles for a time, each as soon as the source's log has something for it.

The time is cut into rounds of about a minute. A round connects, and runs a whole cycle. Its further cycles are
quick: they look at no idle target, and leave out the tables that are compared, in trouble or waiting for a person.
Every cycle reads the whole catalog and the log, so the watch decides only when a change is copied, never whether.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from airflow_ddl_provider.engine import outages, sync, tallies
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.engine.cycle import Cycle, TableChange
from airflow_ddl_provider.engine.staging import BackgroundStaging, Connect
from airflow_ddl_provider.ledger.records import SubscriptionHeader, Tally
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Busy, InvalidRequest, Problem
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import LogWatch

log = logging.getLogger(__name__)

ROUND_SECONDS = 60.0
POLL_SECONDS = 0.05
REQUEST_POLL_SECONDS = 0.5
LEASE_WAIT_SECONDS = 1.0
"""How long it waits for the lease before it looks whether it should stop."""
MAX_FAILURE_PAUSE_SECONDS = 15.0
_REST_PER_LOOK = 25
"""While the server is busy with other things, each look at its log is followed by a rest of so many times as long."""
SLOW_READ_SECONDS = 0.25
_REST_PER_COMPARISON = 5
"""A table that is slow to compare is not compared again for so many times as long as its cycle took, up to a round."""
_WAITING = (State.ERROR, State.REFRESH_REQUIRED, State.AWAITING_APPROVAL)

OnCycle = Callable[[list[TableChange], Problem | None], None]


class Superseded(InvalidRequest):
    """Another caller has run the subscription with other options, or has removed it, since the run began."""

    def __init__(self, cause: str, changes: list[TableChange]) -> None:
        super().__init__(cause, "To go on following, start again with the current definition.")
        self.changes = changes


class Definition:
    """Notices when the ledger gets another definition of the subscription than the one that this run has."""

    def __init__(self, subscription: Subscription) -> None:
        self.name = subscription.name
        # A definition that was stored need not equal the one that it was made from.
        self.ours = from_json(SubscriptionHeader, to_json(SubscriptionHeader(subscription))).definition
        self.accepted: list[Subscription | None] = []
        """Ours, and until ours is stored, the one that the run found when it began."""
        self.superseded = ""
        """Why the run must stop, once it must."""

    def is_current(self, header: SubscriptionHeader) -> bool:
        if not self.accepted or header.definition == self.ours:
            self.accepted = [header.definition, self.ours]
        elif header.definition not in self.accepted:
            what = "was removed" if header.definition is None else "has run with other options"
            self.superseded = f"Subscription {self.name} {what} since this run began, so the run has stopped."
        return not self.superseded

    def note_stored(self) -> None:
        self.accepted = [self.ours]


class _Retry(NamedTuple):
    tries: int
    at: float


class Follower:
    def __init__(
        self,
        subscription: Subscription,
        duration: timedelta,
        interval: timedelta | None,
        stop: threading.Event,
        on_cycle: OnCycle | None,
        staging: BackgroundStaging,
        run_loads: bool,
    ) -> None:
        self.interval = None if interval is None else interval.total_seconds()
        self.stop, self.on_cycle, self.staging, self.run_loads = stop, on_cycle, staging, run_loads
        self.deadline = time.monotonic() + duration.total_seconds()
        self.totals: dict[str, TableChange] = {}
        self.changes: list[TableChange] = []
        """The commits of which `on_cycle` has not heard yet."""
        self.failures = 0
        self.began = 0.0
        """When the last cycle began."""
        self.last_event = 0
        self.definition = Definition(subscription)
        self.parsed: dict[str, TableRecord] = {}
        self.retries: dict[str, _Retry] = {}
        """The tables that a cycle has left unwritten, by name."""
        self.slow: dict[str, float] = {}
        """The tables that were slow to compare, by name, each with the time until which it is not compared."""
        self.again = False
        """Whether the next cycle need not wait for the log."""
        self.whole = False
        """Whether the next cycle must be a whole one, because of a request, a load or a table that was left out."""

    def run(self, connect: Connect) -> list[TableChange]:
        """Returns each table's commits, summed up. Raises the last failure if the cycles fail when it ends."""
        with closing(self.staging):
            while True:
                try:
                    with connect() as context:
                        self._round(context)
                except InvalidRequest:
                    raise
                except Problem as problem:
                    self._stop_if_superseded()
                    self.failures += 1
                    log.warning("The cycle failed. %s", problem)
                    self._report(problem)
                    pause = 0 if isinstance(problem, Busy) else _backoff(self.failures, MAX_FAILURE_PAUSE_SECONDS)
                    if not self._sleep(pause):
                        raise
                else:
                    if self._is_over():
                        return list(self.totals.values())

    def _stop_if_superseded(self) -> None:
        # Our older options would bring back a column that is now excluded, or a subscription that is gone.
        if self.definition.superseded:
            raise Superseded(self.definition.superseded, list(self.totals.values())) from None

    def _report(self, failure: Problem | None) -> None:
        changes, self.changes = self.changes, []
        if self.on_cycle:
            self.on_cycle(changes, failure)

    def _is_over(self) -> bool:
        return self.stop.is_set() or time.monotonic() >= self.deadline

    def _sleep(self, seconds: float) -> bool:
        """Returns whether the run goes on. `stop.wait` would hold a lock that a signal handler's `set` needs."""
        until = time.monotonic() + seconds
        while not self._is_over() and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
        return not self._is_over()

    def _round(self, context: Context) -> None:
        watch = context.source.watch() if context.uses_log else None
        session = self._cycle(context, watch, None)
        if session is None:
            return
        sync.with_retries(lambda: sync.probe_target(context))
        outages.record_success(context.ledger, session.name, None)
        gap = self.interval or 0.0
        if (self.interval is None and context.target.keeps_versions) or not (watch or gap):
            gap = ROUND_SECONDS
        ends = self.began + (max(gap, ROUND_SECONDS) if watch else gap)
        if watch and gap < ROUND_SECONDS:
            # A whole cycle that compares large tables must not use up the time of the quick ones.
            ends = time.monotonic() + ROUND_SECONDS
        written, quick = set(session.sampled), replace(context, quick=True)
        while self._wait(context, watch, session, gap, ends) and (following := self._cycle(quick, watch, session)):
            session = following
            written |= session.sampled
        context.ledger.trim_samples(written)
        if self._is_over() and any(record.tally != Tally() for record in session.records.values()):
            # If the lease is taken, the next whole cycle announces them.
            with suppress(Busy), context.lease(LEASE_WAIT_SECONDS) as session:
                tallies.announce(session)
                session.flush()
            self._report(None)

    def _resting(self, records: Iterable[TableRecord]) -> dict[str, Table | None]:
        """Returns the tables that a quick cycle leaves out, each with its shape."""

        def rests(record: TableRecord) -> bool:
            if record.name in self.retries:
                return self.retries[record.name].at > time.monotonic()
            return record.state in _WAITING or (record.followed_by == "compare" and record.state == State.ACTIVE)

        return {record.name: record.seen and record.seen.shape() for record in records if rests(record)}

    def _cycle(self, context: Context, watch: LogWatch | None, last: LedgerSession | None) -> LedgerSession | None:
        """Runs a cycle, which is a quick one after `last`. Returns None if the run ends before the lease is free."""
        resting = self._resting(last.records.values()) if last else {}
        only = {record.name for record in last.records.values()} - resting.keys() if last else None

        def once() -> LedgerSession | None:
            while True:
                try:
                    with context.ledger.lease(name, LEASE_WAIT_SECONDS, queue=True, parsed=self.parsed) as session:
                        self._run_cycle(context, watch, session, only)
                        return session
                except Busy:
                    if self._is_over():
                        return None

        name = context.subscription.name
        if (session := sync.with_retries(once)) is None:
            if self.failures or not self.began:
                raise Busy(f"Another cycle of subscription {name} ran for the whole time.", "Try again later.")
            return None
        if only is not None:
            left_out = (record for record in session.records.values() if record.name not in only)
            self.whole |= any(resting.get(r.name, False) != (r.seen and r.seen.shape()) for r in left_out)
        running = (record.load for record in session.records.values() if record.load)
        self.staging.start([load for load in running if self.run_loads or not load.bounds])
        return session

    def _run_cycle(
        self, context: Context, watch: LogWatch | None, session: LedgerSession, only: Collection[str] | None
    ) -> None:
        if not self.definition.is_current(session.header):
            self._stop_if_superseded()
        if only is not None and context.ledger.last_event_id(session.name) != self.last_event:
            # Another caller may have used newer settings or a newer hash key. A new round reads them too.
            self.whole = True
            return
        self.began = time.monotonic()
        if only is None:
            self.staging.finished.clear()
        if watch:
            watch.before_cycle()
        if any(retry.tries and (only is None or name in only) for name, retry in self.retries.items()):
            # A table that is still locked would hold up the others at each of its tries.
            context = replace(context, waits_for_locks=False)
        # They stay in the cycle, which may take their inserts from the log. Only a copy with no backlog can have that.
        self.slow = {name: until for name, until in self.slow.items() if only is not None and until > self.began}
        cycle = Cycle(replace(context, uncompared=frozenset(self.slow)), session, only)
        report = cycle.run()
        self.definition.note_stored()
        if only is None:
            session.fold_backlogs()
        self.last_event = context.ledger.last_event_id(session.name)
        self.whole = session.took_requests
        # A source that has just changed is likely to have changed again, and a look would cost half a cycle.
        self.again = bool(watch and report.changes)
        tries = {name: self.retries.get(name, _Retry(0, 0)).tries + 1 for name in report.hindered}
        names = {record.name for record in session.records.values()}
        self.retries = {n: v for n, v in self.retries.items() if only is not None and n in names and n not in only}
        self.retries |= dict.fromkeys(report.postponed, _Retry(0, 0))
        self.retries |= {name: _Retry(n, time.monotonic() + _backoff(n, ROUND_SECONDS)) for name, n in tries.items()}
        self._note_slow(session, cycle)
        for change in report.changes:
            self.totals[change.table] = _summed(self.totals.get(change.table), change)
        self.changes += report.changes
        if report.unreachable:
            raise report.unreachable[min(report.unreachable)]

    def _note_slow(self, session: LedgerSession, cycle: Cycle) -> None:
        """Puts off the next comparison of each large table whose log has no keys, since any change may ask for one."""
        now = time.monotonic()
        for record in session.records.values():
            if (
                record.uid in cycle.compared
                and cycle.read_seconds[record.uid] >= SLOW_READ_SECONDS
                and record.name not in self.retries
                and (record.state, record.followed_by) == (State.ACTIVE, "log")
                and not (record.seen and record.seen.keys_logged)
            ):
                self.slow[record.name] = now + min(ROUND_SECONDS, (now - self.began) * _REST_PER_COMPARISON)

    def _wait(self, context: Context, watch: LogWatch | None, last: LedgerSession, gap: float, ends: float) -> bool:
        """Waits until a cycle is due. Returns True for a quick one, and False when the round is over."""
        self.failures = 0
        self._report(None)
        head, looks, look_at, requests_at = None, 0, 0.0, time.monotonic() + REQUEST_POLL_SECONDS
        while not self._is_over():
            now = time.monotonic()
            if now >= requests_at:
                requests_at = now + REQUEST_POLL_SECONDS
                self.whole |= self._was_asked(context)
            # Requests, finished loads and retries do not wait for the default interval.
            if now >= self.began + (self.interval or 0):
                if self.whole or self.staging.finished.is_set() or now >= ends:
                    return False
                if any(retry.at <= now for retry in self.retries.values()):
                    return True
            if now >= self.began + gap:
                if self.again or any(until <= now for until in self.slow.values()):
                    return True
                if watch and now >= look_at:
                    try:
                        if head != (moved := watch.head()):
                            if self._has_changes(context, watch, last):
                                return True
                            head, looks = moved, looks + 1
                            look_at = now + min(1.0, (time.monotonic() - now) * _REST_PER_LOOK * (looks > 1))
                    except Problem as problem:
                        # The cycle connects again, and reports what is wrong.
                        log.debug("The source's log cannot be watched. %s", problem)
                        return self._sleep(0 if isinstance(problem, Busy) else 1)
            self._sleep(POLL_SECONDS)
        return False

    def _was_asked(self, context: Context) -> bool:
        """Returns whether there is a request. One that its sender has taken up has left an event."""
        ledger, name = context.ledger, context.subscription.name
        return sync.with_retries(lambda: bool(ledger.queued(name)) or ledger.last_event_id(name) != self.last_event)

    def _has_changes(self, context: Context, watch: LogWatch, last: LedgerSession) -> bool:
        tables = [record.seen for record in last.records.values() if record.seen and record.followed_by == "log"]
        # Only one session at a time can read a replication slot.
        with context.ledger.exclusive(last.name, LEASE_WAIT_SECONDS, queue=True):
            header = context.ledger.headers().get(last.name)
            # Another caller may have moved changes from the log into the backlogs.
            if header is None or header.position is None or header.last_batch != last.header.last_batch:
                return True
            return watch.has_changes(header.position, tables)


def _backoff(tries: int, most: float) -> float:
    return min(most, sync.PAUSE_SECONDS * 2.0 ** min(tries - 1, 16))


def _summed(earlier: TableChange | None, change: TableChange) -> TableChange:
    if earlier is None:
        return change
    written, deleted = earlier.written + change.written, earlier.deleted + change.deleted
    return replace(change, written=written, deleted=deleted, reshaped=earlier.reshaped or change.reshaped)
