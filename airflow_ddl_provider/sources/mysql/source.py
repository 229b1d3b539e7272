"""The MySQL source, and how its snapshot gives way to migrations."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from airflow_ddl_provider.drivers import Endpoint, mysql
from airflow_ddl_provider.model.errors import Problem, SetupError
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import LogWatch, Resync, Snapshot, Source
from airflow_ddl_provider.sources.mysql import catalog, hosts, server
from airflow_ddl_provider.sources.mysql.client import MysqlClient, MysqlLog, probe
from airflow_ddl_provider.sources.mysql.snapshot import MysqlSnapshot, denied
from airflow_ddl_provider.sources.mysql.watch import MysqlWatch

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
_TABLES_PER_PROBE = 200


def _is_held_up(session: mysql.Session, tables: list[Table]) -> bool:
    """Returns whether a new reader of these tables must wait.

    The last table is tried alone, because a query that names a dropped table fails before it waits.
    """
    *earlier, last = tables
    groups = [[last], *(earlier[n : n + _TABLES_PER_PROBE] for n in range(0, len(earlier), _TABLES_PER_PROBE))]
    for group in groups:
        try:
            session.execute(" UNION ALL ".join(f"({probe(table)})" for table in group))
        except mysql.Error as error:
            if mysql.is_lost(error):
                raise
            if mysql.code_of(error) == mysql.LOCK_TIMEOUT:
                return True
    return False


class MysqlSource(Source):
    """MySQL or MariaDB. It does not set `has_ids`, because its ids last only through renames that are logged."""

    change_log: MysqlLog

    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription)
        self.client = MysqlClient(endpoint, subscription)
        self.change_log = MysqlLog(self.client)

    @property
    def sql_dialect(self) -> str:
        return "mysql"

    def filter_facts(self, table: Table, calls: Sequence[tuple[str, str, int]]) -> list[str]:
        forms = table.facts.get("forms", {})
        return [str(forms.get(id_, {}).get("compared_by")) for id_ in (table.where.columns if table.where else ())]

    def close(self) -> None:
        self.client.close()

    def watch(self) -> LogWatch:
        return MysqlWatch(self.client)

    def identity(self) -> str:
        with self.client.errors():
            return mysql.identity(self.client.side)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            with self.client.errors():
                session = stack.enter_context(closing(mysql.Session(self.endpoint)))
                snapshot, ended = MysqlSnapshot(self.client, self.change_log, session), threading.Event()
            watcher = threading.Thread(target=self._give_way, args=(snapshot, ended))
            watcher.daemon = True
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(ended.set)
            yield snapshot

    def _give_way(self, snapshot: MysqlSnapshot, ended: threading.Event) -> None:
        """Ends the snapshot's session if a migration waits for it.

        Seeing other sessions takes the PROCESS privilege. But a waiting migration also holds up every new reader of
        the table, so we try to be one, for the second of lock_wait_timeout.
        """
        session = None
        try:
            while not ended.wait(POLL_SECONDS):
                if not (tables := list(snapshot.locked.values())):
                    continue
                session = session or mysql.Session(self.endpoint)
                if _is_held_up(session, tables):
                    snapshot.gave_way = True
                    session.execute(f"KILL {snapshot.connection_id}")
                    return
        except (mysql.Error, Problem) as error:
            log.warning("Cannot watch for migrations that wait for our read: %s", error)
        finally:
            if session:
                session.close()

    def resyncs(self, before: Table, now: Table) -> list[Resync]:
        return list(catalog.resyncs(before, now))

    def check(self, tables: Iterable[Table], log: bool) -> list[Problem]:
        with self.client.errors():
            problems: list[Problem] = [*server.obstacles(self.client.side)] if log else []
            unread = [table for table in tables if self.client.may_read(table) is False]
            refusals = [denied(table, self.client.side.account()) for table in unread]
            retention = hosts.short_retention(self.client.side) if log else []
        if log and not problems:
            try:
                self.change_log.start()
            except SetupError as error:
                problems.append(error)
        return [*problems, *retention, *refusals]
