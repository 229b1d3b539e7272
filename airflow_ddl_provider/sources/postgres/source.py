"""The PostgreSQL source and its change log."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from airflow_ddl_provider.drivers import Endpoint, postgres
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import LogWatch, Resync, RetainedLog, Snapshot, Source
from airflow_ddl_provider.sources.postgres import failover, filters, fingerprint, hosts, privileges, timelines
from airflow_ddl_provider.sources.postgres.client import PostgresClient
from airflow_ddl_provider.sources.postgres.encoding import unconverted
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.publication import endangered
from airflow_ddl_provider.sources.postgres.slot import deployment_of, point_of
from airflow_ddl_provider.sources.postgres.snapshot import PostgresSnapshot
from airflow_ddl_provider.sources.postgres.standby import Standby
from airflow_ddl_provider.sources.postgres.timelines import Point
from airflow_ddl_provider.sources.postgres.watch import PostgresWatch

_DISK_GUARDS = {
    "max_slot_wal_keep_size": ("Nothing limits the log that the slot retains while all of Airflow is down.", 50 << 10),
    "temp_file_limit": ("Nothing limits the temporary files that decoding a huge transaction writes.", 50 << 20),
}
"""Settings that protect the source's disk, each with a warning and 50 GB in its own unit, as some hosts need."""


class PostgresLog(RetainedLog):
    def __init__(self, client: PostgresClient) -> None:
        self.client = client

    def lost(self, position: SlotPosition) -> str | None:
        with self.client.errors():
            return self.client.slot(deployment_of(position)).lost(position)

    def start(self, deployment: str = "") -> SlotPosition:
        with self.client.errors():
            return self.client.slot(deployment).start()

    def move(self, position: SlotPosition, deployment: str) -> SlotPosition:
        if deployment_of(position) == deployment:
            return position
        with self.client.errors():
            return self.client.slot(deployment).take_over(self.client.slot(deployment_of(position)), position)

    def slot_name(self, deployment: str) -> str | None:
        with self.client.errors():
            slot = self.client.slot(deployment)
            return None if slot.state() is None else slot.name

    def confirm(self, position: SlotPosition) -> None:
        with self.client.errors():
            self.client.slot(deployment_of(position)).advance(position["lsn"])

    def protect(self, position: SlotPosition) -> None:
        with self.client.errors():
            failover.enable(self.client.side, self.client.slot(deployment_of(position)).name)

    def promoted(self, position: SlotPosition) -> SlotPosition | None:
        with self.client.errors():
            return self.client.slot(deployment_of(position)).promoted(position)

    def abandon(self, position: SlotPosition) -> None:
        with self.client.errors():
            self.client.slot().abandon(position)

    def drop(self, deployment: str) -> None:
        with self.client.errors():
            self.client.slot(deployment).drop()

    def retained_bytes(self, position: SlotPosition) -> int | None:
        with self.client.errors():
            return self.client.slot(deployment_of(position)).retained_bytes()


class PostgresSource(Source):
    has_ids = True
    reads_standbys = True
    knows_volatility = True

    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription)
        self.client = PostgresClient(endpoint, subscription)
        self.change_log = PostgresLog(self.client)
        self.standby = Standby(endpoint.standby, self.client) if endpoint.standby else None

    @property
    def sql_dialect(self) -> str:
        return "postgres"

    def filter_facts(self, table: Table, calls: Sequence[tuple[str, str, int]]) -> list[str]:
        with self.client.errors():
            return filters.facts(self.client.side, table, calls)

    def close(self) -> None:
        self.client.close()
        if self.standby:
            self.standby.client.close()

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        self.client.gave_way = False
        with self.client.session() as connection:
            with self.client.errors():
                snapshot = PostgresSnapshot(self.client, connection)
            yield snapshot

    def bulk_snapshot(self, point: str) -> AbstractContextManager[Snapshot]:
        return self.standby.snapshot(Point.parse(point) if point else None) if self.standby else self.snapshot()

    def watch(self) -> LogWatch:
        return PostgresWatch(self.client)

    def point_of(self, position: SlotPosition | None) -> str:
        return str(point_of(position)) if position else ""

    def has_lost(self, points: Collection[str]) -> bool:
        with self.client.errors():
            return not timelines.includes(self.client.side, [Point.parse(point) for point in points])

    def identity(self) -> str:
        with self.client.errors():
            return postgres.database_id(self.client.side)

    def resyncs(self, before: Table, now: Table) -> list[Resync]:
        return fingerprint.resyncs(before, now)

    def check(self, tables: Iterable[Table], log: bool) -> list[Problem]:
        with self.client.errors():
            problems = (self.client.slot().obstacles() or self.client.slot().plugin_obstacles()) if log else []
            if self.subscription.publication:
                with unconverted(self.client.side):
                    problems += endangered(self.client.side, self.subscription.publication)
            problems += privileges.missing(self.client.side, [(table, table.columns) for table in tables])
            if self.standby:
                problems += self.standby.check()
            if not log:
                return problems
            problems += failover.check(self.client.side)
            host = hosts.detect(self.client.side)
            for name, (cause, size) in _DISK_GUARDS.items():
                unlimited = self.client.side.execute("SELECT WHERE current_setting(%s) = '-1'", (name,)).rowcount
                if unlimited and name not in host.fixed:
                    remedy = host.how_to_set(name, "'50GB'", str(size))
                    problems.append(Problem(f"{cause} Choose a size that the disk can spare, such as 50 GB.", remedy))
        return problems
