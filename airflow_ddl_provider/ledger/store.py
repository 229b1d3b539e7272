"""The ledger as anyone may use it, with no lease: reading, leaving a request, reporting a range."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.ledger import fence, waiting
from airflow_ddl_provider.ledger import tables as t
from airflow_ddl_provider.ledger.database import open_database
from airflow_ddl_provider.ledger.records import RangeResult, Request, Sample, SubscriptionHeader, Version
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Busy, Problem
from airflow_ddl_provider.model.health import Health
from airflow_ddl_provider.model.states import Event, TableStatus, now
from airflow_ddl_provider.model.subscription import Subscription

TURN_WAIT_SECONDS = 60
SAMPLES_SHOWN = 100


class Unemitted(NamedTuple):
    uid: str
    changed_at: float
    status: TableStatus


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class Ledger:
    def __init__(self, endpoint: Endpoint, migrate: bool = True) -> None:
        self.database = open_database(endpoint, migrate)
        if migrate:
            try:
                with self.database.transaction() as connection:
                    fence.require_current(connection)
            except Problem:
                self.close()
                raise

    def close(self) -> None:
        self.database.engine.dispose()

    @contextmanager
    def lease(
        self, subscription: str, wait: float, queue: bool = False, parsed: dict[str, TableRecord] | None = None
    ) -> Iterator[LedgerSession]:
        """Yields the subscription's session, to one holder at a time. See `exclusive` and `LedgerSession`."""
        with self.exclusive(subscription, wait, queue):
            yield LedgerSession(self.database, subscription, leased=True, parsed=parsed)

    @contextmanager
    def exclusive(self, subscription: str, wait: float, queue: bool = False) -> Iterator[None]:
        """Holds the lease's lock, and writes nothing.

        Whoever waits for the lock holds a second one meanwhile. With `queue`, the caller takes that one first even if
        the lease is free, so that it cannot take the lease again and again ahead of someone who waits.
        """
        busy = Busy(
            f"Another cycle of subscription {subscription} is still running after {wait:g} s.",
            "Try again when it has ended, or raise [ddl_provider] lease_wait_seconds.",
        )
        deadline = time.monotonic() + wait
        with ExitStack() as stack:
            held = False
            if not queue:
                with suppress(TimeoutError):
                    stack.enter_context(self.database.lock(subscription, 0))
                    held = True
            if not held:
                with self.database.locked(f"{subscription}.queue", wait, busy):
                    stack.enter_context(self.database.locked(subscription, max(0, deadline - time.monotonic()), busy))
            yield

    @contextmanager
    def turn(self, subscription: str, news: Literal["assets", "notices"]) -> Iterator[None]:
        """Lets one task at a time send assets or notices, because they are marked as sent only afterwards."""
        busy = Busy(f"Another task is still sending the {news} of subscription {subscription}.")
        with self.database.locked(f"{subscription}.{news}", TURN_WAIT_SECONDS, busy):
            with self.database.transaction() as connection:
                fence.require_writable(connection, subscription)
            yield

    def preview(self, subscription: str, uids: Collection[str] | None = None) -> LedgerSession:
        """Returns a session that is never written back. It may lack tables not in `uids`."""
        return LedgerSession(self.database, subscription, leased=False, uids=uids)

    def headers(self) -> dict[str, SubscriptionHeader]:
        with self.database.transaction() as connection:
            rows = connection.execute(sa.select(t.subscriptions.c.name, t.subscriptions.c.header).order_by("name"))
            return {name: from_json(SubscriptionHeader, header) for name, header in rows}

    def record(self, uid: str) -> TableRecord | None:
        with self.database.transaction() as connection:
            text = connection.scalar(sa.select(t.records.c.record).where(t.records.c.uid == uid))
        return from_json(TableRecord, text) if text else None

    def statuses(self, subscription: str) -> dict[str, TableStatus]:
        """Returns the statuses by the table's uid, in the order of names."""
        with self.database.transaction() as connection:
            rows = connection.execute(
                sa.select(t.records.c.uid, t.records.c.status, t.records.c.synced_at).where(
                    t.records.c.subscription == subscription, t.records.c.status.is_not(None)
                )
            ).all()
            loads = connection.execute(
                sa.select(t.ranges.c.table_uid, sa.func.count(), sa.func.count(t.ranges.c.done_at))
                .add_columns(sa.func.max(t.ranges.c.done_at))
                .where(t.ranges.c.subscription == subscription)
                .group_by(t.ranges.c.table_uid)
            ).all()
        statuses = {uid: replace(from_json(TableStatus, text), synced_at=_moment(at)) for uid, text, at in rows}
        for uid, ranges, done, done_at in loads:
            if status := statuses.get(uid):
                moved_at = max(filter(None, (status.moved_at, _moment(done_at))))
                statuses[uid] = replace(status, ranges=ranges, ranges_done=done, moved_at=moved_at)
        if loading := {uid: status for uid, status in statuses.items() if status.ranges_done < status.ranges}:
            statuses |= self._with_waits(subscription, loading)
        return dict(sorted(statuses.items(), key=lambda item: item[1].table))

    def _with_waits(self, subscription: str, loading: dict[str, TableStatus]) -> dict[str, TableStatus]:
        header = self.headers().get(subscription)
        if not (header and (definition := header.definition) and (definition.window or definition.read_conn_id)):
            return {}
        row = t.ranges.c
        failed = sa.select(row.table_uid, row.result).where(
            row.subscription == subscription, row.done_at.is_(None), row.result.is_not(None)
        )
        with self.database.transaction() as connection:
            results = [(uid, from_json(RangeResult, text)) for uid, text in connection.execute(failed)]
        standby = {uid: result.waiting for uid, result in results if result.waiting}
        return {
            uid: waiting.explained(status, waiting.window_of(record, definition.window), standby.get(uid, ""), now())
            for uid, status in loading.items()
            if (record := self.record(uid))
        }

    def health(self, subscription: Subscription) -> Health:
        header = self.headers().get(subscription.name)
        tables = tuple(self.statuses(subscription.name).values())
        return Health(subscription.name, subscription.max_lag, header.outage if header else None, tables)

    def events(self, subscription: str, table_uid: str | None = None, after: int = 0) -> list[Event]:
        """Returns the events after the one with this id, oldest first."""
        query = sa.select(t.events.c.id, t.events.c.event).order_by(t.events.c.id)
        query = query.where(t.events.c.subscription == subscription, t.events.c.id > after)
        if table_uid:
            query = query.where(t.events.c.table_uid == table_uid)
        with self.database.transaction() as connection:
            return [replace(from_json(Event, text), id=id_) for id_, text in connection.execute(query)]

    def general_events(self, subscription: str, last: int) -> list[Event]:
        """Returns the last events that concern the whole subscription, oldest first."""
        row = t.events.c
        query = sa.select(row.id, row.event).where(row.subscription == subscription, row.table_uid.is_(None))
        with self.database.transaction() as connection:
            rows = connection.execute(query.order_by(row.id.desc()).limit(last)).all()
        return [replace(from_json(Event, text), id=id_) for id_, text in reversed(rows)]

    def last_event_id(self, subscription: str) -> int:
        query = sa.select(sa.func.max(t.events.c.id)).where(t.events.c.subscription == subscription)
        with self.database.transaction() as connection:
            return connection.scalar(query) or 0

    def unnotified(self, subscription: str) -> list[Event]:
        with self.database.transaction() as connection:
            last = connection.scalar(
                sa.select(t.subscriptions.c.notified).where(t.subscriptions.c.name == subscription)
            )
        return self.events(subscription, after=last or 0)

    def mark_notified(self, subscription: str, event_id: int) -> None:
        """Marks all events up to this one as sent."""
        row = t.subscriptions.c
        with self.database.transaction() as connection:
            update = t.subscriptions.update().where(row.name == subscription, row.notified < event_id)
            connection.execute(update.values(notified=event_id))

    def unemitted(self, subscription: str, most: int) -> list[Unemitted]:
        """Returns the tables whose copies have changed since their last asset event, the longest waiting first."""
        row = t.records.c
        waiting = row.subscription == subscription, row.changed_at.is_not(None), row.status.is_not(None)
        query = sa.select(row.uid, row.changed_at, row.status).where(*waiting).order_by(row.changed_at).limit(most)
        with self.database.transaction() as connection:
            return [Unemitted(uid, at, from_json(TableStatus, text)) for uid, at, text in connection.execute(query)]

    def mark_emitted(self, tables: Iterable[Unemitted]) -> None:
        """Marks these tables as emitted, unless they have changed again meanwhile."""
        row = t.records.c
        with self.database.transaction() as connection:
            for table in tables:
                update = t.records.update().where(row.uid == table.uid, row.changed_at == table.changed_at)
                connection.execute(update.values(changed_at=None))

    def samples(self, table_uid: str, last: int = SAMPLES_SHOWN) -> list[Sample]:
        """Returns the table's last commits, oldest first."""
        row = t.samples.c
        query = sa.select(row.at, row.row_count, row.lag).where(row.table_uid == table_uid).order_by(row.id.desc())
        with self.database.transaction() as connection:
            rows = connection.execute(query.limit(last)).all()
        return [Sample(datetime.fromtimestamp(at, UTC), rows, lag) for at, rows, lag in reversed(rows)]

    def trim_samples(self, table_uids: Iterable[str]) -> None:
        """Drops all but the last samples of these tables."""
        row = t.samples.c
        with self.database.transaction() as connection:
            for uid in table_uids:
                newest = sa.select(row.id).where(row.table_uid == uid).order_by(row.id.desc())
                if (last := connection.scalar(newest.offset(SAMPLES_SHOWN).limit(1))) is not None:
                    connection.execute(t.samples.delete().where(row.table_uid == uid, row.id <= last))

    def versions(self, table_uid: str) -> list[Version]:
        query = sa.select(t.versions.c.version).where(t.versions.c.table_uid == table_uid).order_by(t.versions.c.id)
        with self.database.transaction() as connection:
            return [from_json(Version, text) for text in connection.scalars(query)]

    def request(self, subscription: str, requests: Iterable[Request]) -> None:
        if rows := [{"subscription": subscription, "request": to_json(request)} for request in requests]:
            with self.database.transaction() as connection:
                connection.execute(t.requests.insert(), rows)
                fence.require_writable(connection, subscription)

    def queued(self, subscription: str) -> list[Request]:
        """Returns the requests that no holder of the lease has taken up yet, oldest first."""
        row = t.requests.c
        query = sa.select(row.request).where(row.subscription == subscription).order_by(row.id)
        with self.database.transaction() as connection:
            return [from_json(Request, text) for text in connection.scalars(query)]

    def ranges(self, load_id: str) -> dict[int, RangeResult | None]:
        query = sa.select(t.ranges.c.number, t.ranges.c.result).where(t.ranges.c.load_id == load_id).order_by("number")
        with self.database.transaction() as connection:
            return {number: text and from_json(RangeResult, text) for number, text in connection.execute(query)}

    def report_range(self, load_id: str, number: int, result: RangeResult) -> bool:
        """Stores a range's result. Returns False if the range is staged already, or its load has ended."""
        with self.database.transaction() as connection:
            updated = connection.execute(
                t.ranges.update()
                .where(t.ranges.c.load_id == load_id, t.ranges.c.number == number, t.ranges.c.done_at.is_(None))
                .values(result=to_json(result), done_at=None if result.receipt is None else time.time())
            )
            fence.require_current(connection, lock=True)
            return updated.rowcount == 1
