"""The Db2 source: its change log, the changes that only its catalog shows, and its setup checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint, db2, generic
from airflow_ddl_provider.model.errors import Problem, SetupError
from airflow_ddl_provider.model.layout import OptionBindings
from airflow_ddl_provider.model.options import options_of
from airflow_ddl_provider.model.schema import Column, ResyncReason, Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import ChangeLog, Resync
from airflow_ddl_provider.sources.db2.capture import CapturePosition
from airflow_ddl_provider.sources.db2.snapshot import Db2Snapshot
from airflow_ddl_provider.sources.scanning import LOCK_SECONDS, ScanningSource


class Db2Log(ChangeLog):
    """The CD tables that SQL Replication's Capture program fills."""

    def __init__(self, source: Db2Source) -> None:
        self.source = source

    def start(self, deployment: str = "") -> CapturePosition:
        with self.source.session() as session:
            return session.reached()

    def lost(self, position: CapturePosition) -> str | None:
        reached = self.start()
        if reached["in"] != position["in"]:
            return "the connection now reaches another Capture schema"
        return "Capture has gone back to before our position" if reached["commit"] < position["commit"] else None


class Db2Source(ScanningSource):
    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription)
        self.change_log = Db2Log(self)

    @property
    def sql_dialect(self) -> str:
        return "db2"

    def connect(self) -> sa.Connection:
        return generic.connect_plainly(self.endpoint)

    def begin(self, connection: sa.Connection) -> Db2Snapshot:
        snapshot = Db2Snapshot(self, connection)
        if snapshot.db2.platform == db2.LUW:
            with snapshot.catalog():
                # By default one locked table would hold up all the others for ever.
                connection.exec_driver_sql(f"SET CURRENT LOCK TIMEOUT {LOCK_SECONDS}")
                connection.commit()
        return snapshot

    @contextmanager
    def session(self) -> Iterator[Db2Snapshot]:
        with self.snapshot() as snapshot:
            assert isinstance(snapshot, Db2Snapshot)
            yield snapshot

    def renamed(self, before: Table, now: Table) -> bool:
        return bool(now.facts["created"]) and before.facts.get("created") == now.facts["created"]

    def resyncs(self, before: Table, now: Table) -> list[Resync]:
        old, new = before.facts, now.facts
        if old["created"] != new["created"]:
            return [Resync(ResyncReason.RELOAD, "another table now has this name")]
        if (old["altered"], old["version"]) == (new["altered"], new["version"]):
            return []
        if (before.full_name, _remarks(before), _bare(before)) == (now.full_name, _remarks(now), _bare(now)):
            # Such as a partition that was detached or rotated, or a column that was dropped and added again.
            return [Resync(ResyncReason.RELOAD, "it was altered in a way that its columns do not show")]
        # Only z/OS says when each column was created. Without that, any may have been dropped and added again.
        if all(at for _, at in old["born"]) and new["born"][: len(old["born"])] == old["born"]:
            # The change that shows may hide a partition that was rotated or dropped.
            return [Resync(ResyncReason.LOST_PART)]
        return [Resync(ResyncReason.RELOAD, "the catalog does not show which of its columns are the old ones")]

    def check(self, tables: Iterable[Table], log: bool) -> list[Problem]:
        tables = list(tables)
        problems = super().check(tables, log)
        with self.session() as session:
            try:
                if log:
                    session.reached()
            except SetupError as error:
                problems.append(error)
            for table in tables:
                problems += self._capture_problems(table) if log else []
                problems += _pending(session, table)
        return problems

    def _capture_problems(self, table: Table) -> list[Problem]:
        options = options_of(self.subscription, table.full_name, OptionBindings())
        if (options.capture or self.subscription.capture) == "compare":
            return []
        if remedy := table.facts.get("remedy"):
            return [Problem(f"{table.full_name} is {table.unlogged}.", f"{remedy} or set capture='compare' for it.")]
        if table.unlogged or table.keys_logged or not table.key:
            return []
        cause = f"The CD table of {table.full_name} does not give old keys, so each change has it read whole."
        return [Problem(cause, "Register it with CHG_UPD_TO_DEL_INS = 'Y', and with its key in the CD table.")]


def _remarks(table: Table) -> list[str | None]:
    return [table.comment, *(column.comment for column in table.columns)]


def _bare(table: Table) -> list[Column]:
    return [replace(column, comment=None) for column in table.shape().columns]


def _pending(session: Db2Snapshot, table: Table) -> list[Problem]:
    query = session.db2.platform.pending
    with session.catalog():
        options = sorted({option for (option,) in session.db2.query(query, table.schema, table.name)}) if query else []
    if not options:
        return []
    cause = f"{table.full_name} has a change that waits for a REORG: {', '.join(options)}."
    return [Problem(cause, "See that the policy allows it, or run ALTER TABLESPACE ... DROP PENDING CHANGES.")]
