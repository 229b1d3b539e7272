"""Reads loads and `verify` from a standby, once it has replayed far enough."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.rows import namedtuple_row

from airflow_ddl_provider.drivers import Endpoint, postgres
from airflow_ddl_provider.model.errors import Problem, SetupError, TableError, TransientError
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.sources.base import GaveWay, Range, StandbyUnavailable
from airflow_ddl_provider.sources.postgres import failover, hosts, timelines
from airflow_ddl_provider.sources.postgres.client import PostgresClient
from airflow_ddl_provider.sources.postgres.selections import within
from airflow_ddl_provider.sources.postgres.snapshot import PostgresSnapshot
from airflow_ddl_provider.sources.postgres.timelines import Point
from airflow_ddl_provider.sources.postgres.visibility import Visibility

WAIT_SECONDS = 30.0
_POLL_SECONDS = 0.1
_CONFLICTS = ("40001", "40P01")
_SETTINGS = "SELECT name, setting FROM pg_settings"
_CATCH_UP = "Check that it is up, and that it replays the primary's log."

# The control file learns of a new timeline only at a restartpoint, and not every role may see the receiver's.
_PROGRESS = """
SELECT pg_is_in_recovery() AS in_recovery, pg_last_wal_replay_lsn() - '0/0' AS lsn,
    pg_postmaster_start_time() AS started,
    greatest(c.timeline_id, r.min_recovery_end_timeline, (SELECT received_tli FROM pg_stat_wal_receiver)) AS timeline
FROM pg_control_checkpoint() c, pg_control_recovery() r
"""


class StandbyClient(PostgresClient):
    # The process that replays the log is no backend, so pg_blocking_pids knows nothing of it.
    waiters = """
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE locktype = 'relation')
        SELECT FROM locks ours JOIN locks theirs USING (database, relation)
        WHERE ours.pid = %s AND ours.granted AND NOT theirs.granted AND theirs.mode = 'AccessExclusiveLock'
    """

    def connect(self) -> postgres.Connection:
        try:
            return super().connect()
        except SetupError as error:
            raise self.unavailable(f"cannot be used: {error.cause.removesuffix('.')}", error.remedy) from None

    def unavailable(self, trouble: str, remedy: str = _CATCH_UP) -> StandbyUnavailable:
        return StandbyUnavailable(f"The standby {self.endpoint.conn_id} {trouble}.", remedy)

    def passing(self, what: str, error: psycopg.Error) -> TransientError:
        if error.sqlstate in _CONFLICTS:
            return GaveWay(
                f"The standby {self.endpoint.conn_id} ended our read, which was in the way of its replay.",
                "If that happens often, set hot_standby_feedback = on there.",
            )
        return self.unavailable(f"cannot be read now: {postgres.describe(error)}")


class StandbySnapshot(PostgresSnapshot):
    primary_point: Point

    def point(self) -> str:
        return str(self.primary_point)

    def _durably_within(self, table: Table, range_: Range) -> str:
        # A standby takes no marker, and needs none: it has only what is on the primary's disk.
        return within(table, range_)


class Standby:
    def __init__(self, endpoint: Endpoint, primary: PostgresClient) -> None:
        self.client, self.primary = StandbyClient(endpoint, primary.subscription), primary
        self._timed_out = False
        """Whether the last wait timed out. The next table or range then does not wait all over again."""

    @contextmanager
    def snapshot(self, point: Point | None) -> Iterator[StandbySnapshot]:
        """Opens a snapshot that sees all that was committed before `point`, or before now, at the primary."""
        self._require_postgres()
        self.client.gave_way = False
        point = point or self._primary_point()
        with self.client.session() as connection:
            with self.client.errors():
                for _ in self._polls():
                    if not (trouble := self._trouble(connection, point)):
                        break
                else:
                    raise self.client.unavailable(trouble)
                snapshot = StandbySnapshot(self.client, connection)
                # Either server may have been promoted since the last look.
                snapshot.primary_point = self._primary_point()
                if trouble := self._trouble(connection, point):
                    raise self.client.unavailable(trouble)
                self._await_primary(snapshot)
            self._timed_out = False
            yield snapshot

    def _polls(self) -> Iterator[None]:
        """Yields at once, and then now and then until the wait has timed out."""
        patience = 0 if self._timed_out else min(WAIT_SECONDS, self.client.subscription.max_lag.total_seconds())
        deadline = time.monotonic() + patience
        yield
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            yield
        self._timed_out = True

    def _primary_point(self) -> Point:
        """Returns how far the primary's log is on disk, which is as far as a standby can have it."""
        with self.primary.errors():
            [(lsn,)] = self.primary.side.execute("SELECT pg_current_wal_flush_lsn() - '0/0'")
            return Point(timelines.current(self.primary.side).timeline, int(lsn))

    def _refusal(self, what: str) -> TableError:
        return TableError(
            f"Connection {self.client.endpoint.conn_id}, the subscription's read_conn_id, {what}.",
            f"Point it at a physical standby of {self.primary.endpoint.conn_id} and at the same database, "
            "or leave read_conn_id out.",
        )

    def _require_postgres(self) -> None:
        if self.client.endpoint.conn_type != "postgres":
            raise self._refusal(f"is of type {self.client.endpoint.conn_type}")

    def _trouble(self, connection: postgres.Connection, point: Point) -> str:
        """Returns what the standby has yet to do. Raises TableError if it is no standby of the source."""
        progress = _progress(connection)
        with self.primary.errors():
            database = postgres.database_id(self.primary.side)
        if postgres.database_id(connection) != database:
            raise self._refusal("reaches a database that is not a copy of the source")
        if not progress.in_recovery:
            raise self._refusal("reaches a server that is not a standby, or has been promoted")
        primary = self._primary_point()
        if progress.timeline < primary.timeline:
            # It may have more of the old primary's log than the promoted one got, at positions that are used again.
            return f"has not shown yet that it follows the promoted primary, on timeline {primary.timeline}"
        if progress.timeline > primary.timeline or progress.lsn > primary.lsn:
            raise self._refusal("reaches a standby that follows another primary")
        if progress.lsn < point.lsn:
            return f"has yet to replay {int(point.lsn - progress.lsn):,} bytes of the log that this read needs"
        if _progress(self.client.side).started != progress.started:
            # The second connection proves that no migration came during a read, which it can only on the same server.
            self.client.close()
            return "is not the same server for each of our connections"
        return ""

    def _await_primary(self, snapshot: StandbySnapshot) -> None:
        """Waits until the primary shows each commit that the standby does, so that publishing sees all of them.

        A commit that waits for a synchronous standby is visible on other standbys first.
        """
        xmax, early = Visibility.parse(snapshot.visible).xmax, None
        for _ in self._polls():
            with self.primary.errors():
                [(text,)] = self.primary.side.execute("SELECT pg_current_snapshot()::text")
            primary = Visibility.parse(text)
            if early is None:
                unseen = [str(xid) for xid in (*primary.running, *range(primary.xmax, xmax)) if xid < xmax]
                committed = "SELECT x::int8 FROM unnest(%s::text[]) x WHERE pg_xact_status(x::xid8) = 'committed'"
                early = [xid for (xid,) in snapshot.connection.execute(committed, (unseen,))]
            if all(map(primary.sees, early)):
                return
        raise self.client.unavailable(
            "shows a commit that still waits at the primary", "Check the standbys in synchronous_standby_names."
        )

    def check(self) -> list[Problem]:
        """Returns what keeps the standby from serving reads, or from taking the slot over if it is promoted."""
        try:
            with self.snapshot(Point(0, 0)) as snapshot, self.client.errors():
                host = hosts.detect(snapshot.connection)
                settings: dict[str, str] = dict(snapshot.connection.execute(_SETTINGS).fetchall())
        except Problem as problem:
            return [problem]
        needs = {"hot_standby_feedback": "a vacuum at the primary can end our reads, or wait for them there"}
        with self.primary.errors():
            if settings.get("primary_slot_name") in failover.synchronized_slots(self.primary.side):
                needs["sync_replication_slots"] = "promoting it reloads every table"
        return [
            Problem(
                f"The standby {self.client.endpoint.conn_id} has {name} off, so {effect}.",
                f"On the standby: {host.how_to_set(name, 'on')}",
            )
            for name, effect in needs.items()
            if settings.get(name) == "off"
        ]


def _progress(connection: postgres.Connection) -> Any:
    return connection.cursor(row_factory=namedtuple_row).execute(_PROGRESS).fetchone()
