"""One cycle: observe, plan, read, apply. No other code decides about target tables and writes their rows.

The ledger's session changes in memory until `flush` commits it. `open_log` and `observe` commit the log's position
and the backlogs. Every later commit of the cycle is a `flush` in this file, or in `dropped_tables.note`.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from airflow_ddl_provider.engine import (
    applying,
    archiving,
    capture,
    dropped_tables,
    forecast,
    loads,
    outgrowth,
    requests,
    stamps,
    tallies,
    together,
)
from airflow_ddl_provider.engine.applying import NewLoad, PreparedCommit
from airflow_ddl_provider.engine.context import Context, isolate_errors
from airflow_ddl_provider.engine.observing import Observation, observe
from airflow_ddl_provider.engine.planning import PlannedTable, Planner
from airflow_ddl_provider.engine.pool import parallel_map
from airflow_ddl_provider.engine.transitions import announce, hold, settle, stop_all, stop_newcomers
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.column_types import Outgrown
from airflow_ddl_provider.model.errors import ReloadNeeded, TableError, TransientError, Unreachable
from airflow_ddl_provider.model.layout import TableIdentifier
from airflow_ddl_provider.model.plan import Action
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import State, now
from airflow_ddl_provider.sources.base import Snapshot
from airflow_ddl_provider.targets.base import Replace, Written

log = logging.getLogger(__name__)

SPOOL_BYTES = 512 << 20
"""When a cycle has read this much, the other tables wait for a further one."""


@dataclass(frozen=True)
class TableChange:
    """A commit that readers of a target table can see."""

    table: str
    target_schema: str
    target_name: str
    written: int
    deleted: int
    reshaped: bool


@dataclass
class Report:
    changes: list[TableChange] = field(default_factory=list)
    postponed: set[str] = field(default_factory=set)
    """Tables that got no turn."""
    hindered: set[str] = field(default_factory=set)
    """Tables that met something which another snapshot may get past."""
    unreachable: dict[str, Unreachable] = field(default_factory=dict)
    """Tables for which the source or the target did not answer."""
    loading: bool = False


class Cycle:
    def __init__(self, context: Context, session: LedgerSession, only: Collection[str] | None) -> None:
        """Prepares a cycle that reads the log for every table, and plans and writes those in `only`."""
        self.context, self.session, self.only = context, session, only
        self.report = Report()
        self.current: list[TableRecord] = []
        self.read_seconds: dict[str, float] = {}
        self.compared: set[str] = set()
        """The uids of the tables that were read whole to find their changed rows."""

    def run(self) -> Report:
        context, session = self.context, self.session
        session.header.definition = context.subscription
        stamps.catch_up(context, session)
        requests.take(session)
        capture.open_log(context, session)
        # A load is published only by a snapshot that is newer than those of all its ranges.
        self.staged = {r.load.id: context.ledger.ranges(r.load.id) for r in session.records.values() if r.load}
        taken_at = now()
        with observe(context, session) as observation:
            archiving.watch(observation)
            plans = self._plan(observation)
            work = list(self._read(observation.snapshot, plans))
        with capture.confirming(context, session):
            self._apply(work)
        if not context.quick:
            tallies.announce(session)
        requests.take(session)
        dropped_tables.note(context, session)
        loads.discard_orphaned_staging(context, session)
        session.synced((record.uid for record in self.current), taken_at)
        if self.only is None:
            session.header.cycled_at = now()
            session.prune(context.settings.history)
        session.flush()
        self.report.loading = any(record.load for record in session.records.values())
        return self.report

    @contextmanager
    def _isolated(self, record: TableRecord) -> Iterator[None]:
        """Puts an error of one table into its state, so that the others go on."""
        try:
            with isolate_errors(record.name):
                yield
        except Outgrown as error:
            outgrowth.note(self.session, record, error.required.values())
            self._behind(record, error.cause)
            self.report.postponed.add(record.name)
        except TableError as error:
            self.session.set_state(record, State.ERROR, error.cause, error.remedy)
        except ReloadNeeded as error:
            self.session.add_resync(record, ResyncReason.RELOAD, error.cause)
            self._behind(record, f"A reload is owed: {error.cause}.")
            self.report.hindered.add(record.name)
        except TransientError as error:
            log.warning("%s: %s", record.name, error)
            if isinstance(error, Unreachable):
                self.report.unreachable[record.name] = error
            self._behind(record, str(error))
            self.report.hindered.add(record.name)

    def _behind(self, record: TableRecord, cause: str) -> None:
        if record.load:
            state = State.LOADING
        elif record.stamp is None or self.session.resyncs(record, ResyncReason.RELOAD, ResyncReason.ASKED):
            state = State.LOAD_PENDING
        else:
            state = State.ACTIVE
        if record.state not in (State.ERROR, State.REFRESH_REQUIRED, State.AWAITING_APPROVAL):
            self.session.set_state(record, state, cause, "It will be tried again.")

    def _plan(self, observation: Observation) -> list[PlannedTable]:
        stop_newcomers(self.session, observation.tables)
        forecast.refresh(observation)
        planner = Planner(observation, self.only)
        plans, idle = [], {tracked.record.uid: tracked.record for tracked in planner.running}
        changed = [r.stamp.layout.identifier for r in idle.values() if r.stamp and self.session.backlog[r.uid]]
        with self.context.target.expecting(changed):
            for tracked in planner.due():
                del idle[tracked.record.uid]
                with self._isolated(tracked.record):
                    plans.append(planner.plan(tracked))
                    self._announce(plans[-1])
        if stopping := [planned for planned in plans if planned.plan.action == Action.STOP]:
            stop_all(self.session, stopping, observation.tables)
            return []
        for record in idle.values():
            self._settle(record)
        return plans

    def _announce(self, planned: PlannedTable) -> None:
        record, plan, old = planned.record, planned.plan, planned.record.plan
        announce(self.session, planned)
        if plan.action != Action.NONE and (old is None or (old.action, old.digest) != (plan.action, plan.digest)):
            # People can see the change while its plan runs, however long that takes.
            self.session.flush()
            log.info("%s: decided to %s. %s", record.name, plan.action.replace("_", " "), plan.reason)
        record.keep_plan(plan)

    def _settle(self, record: TableRecord) -> None:
        settle(self.session, record, self.context.digest)
        self.current.append(record)

    def _read(self, snapshot: Snapshot, plans: Sequence[PlannedTable]) -> Iterator[PreparedCommit | NewLoad]:
        spooled = 0
        # The tables that commit together are read first, so that a load does not use up their room.
        for planned in sorted(plans, key=lambda planned: not together.may_join(self.context, planned)):
            if not planned.plan.action.writes:
                hold(self.session, planned)
            elif spooled > SPOOL_BYTES:
                self.report.postponed.add(planned.record.name)
            else:
                step, started = None, time.monotonic()
                with self._isolated(planned.record):
                    step = applying.prepare(self.context, self.session, snapshot, planned, self.staged)
                self.read_seconds[planned.record.uid] = time.monotonic() - started
                if isinstance(step, PreparedCommit):
                    write = step.write
                    spooled += write.spooled_bytes
                    if isinstance(write.operation, Replace) and not write.operation.load:
                        self.compared.add(planned.record.uid)
                    if write.optional and not self.session.backlog[planned.record.uid]:
                        self._settle(planned.record)
                        continue
                if step:
                    yield step

    def _apply(self, work: Sequence[PreparedCommit | NewLoad]) -> None:
        context, session = self.context, self.session
        commits = [step for step in work if isinstance(step, PreparedCommit)]
        unfinished = {commit.planned.record.uid: commit.planned.record.writing for commit in commits}
        for commit in commits:
            applying.begin(context, commit)
        # If we die during a commit, the next cycle learns from this where to look for its stamp.
        session.flush()
        alone = self._commit_together(commits, unfinished)
        for commit, outcome in parallel_map(context, alone, _send_unless_halted, staggered=context.target.local):
            record = commit.planned.record
            with self._isolated(record):
                try:
                    sent = outcome()
                except TableError:
                    record.end_creations(commit.write.stamp.token)
                    raise
                if sent:
                    self._committed(commit, *sent)
                else:
                    record.end_creations(commit.write.stamp.token)
                    record.cancel_commit(unfinished[record.uid])
                    self.report.postponed.add(record.name)
            session.flush()
        for load in (step for step in work if isinstance(step, NewLoad)):
            with self._isolated(load.planned.record):
                loads.begin(context, session, load.planned, load.size, load.bounds)
            session.flush()

    def _commit_together(
        self, commits: Sequence[PreparedCommit], unfinished: Mapping[str, TableIdentifier | None]
    ) -> list[PreparedCommit]:
        """Commits the plain row changes in one transaction, and returns the commits that must go alone."""
        alone = {commit.planned.record.uid: commit for commit in commits}
        retried = {uid for uid, writing in unfinished.items() if writing}
        for commit, outcome, seconds in together.send(self.context, commits, retried):
            del alone[commit.planned.record.uid]
            with self._isolated(commit.planned.record):
                if isinstance(outcome, TransientError):
                    raise outcome
                self._committed(commit, outcome, seconds)
        if len(alone) < len(commits):
            self.session.flush()
        return list(alone.values())

    def _committed(self, commit: PreparedCommit, written: Written, seconds: float) -> None:
        record, plan = commit.planned.record, commit.planned.plan
        if plan.action.loads:
            record.note_load(commit.rows, self.read_seconds[record.uid] + seconds)
        applying.record(self.session, commit, written, seconds)
        self._settle(record)
        self.session.add_sample(record, written.written + written.deleted)
        if written.written or written.deleted or plan.statements or plan.action.loads:
            identifier, reshaped = commit.write.schema_update.after.identifier, bool(plan.statements)
            change = TableChange(
                record.name, identifier.schema, identifier.name, written.written, written.deleted, reshaped
            )
            self.report.changes.append(change)
            self.session.changed(record)


def _send_unless_halted(context: Context, commit: PreparedCommit) -> tuple[Written, float] | None:
    """Commits, unless the commit runs a plan that someone has rejected or suspended since the cycle began."""
    record, plan = commit.planned.record, commit.planned.plan
    if plan.action != Action.NONE and requests.halts(context.ledger, context.subscription.name, record.uid):
        return None
    return applying.send(context, commit)
