"""The ledger's database: connecting to it, migrating it, and locks that die with their holder."""

from __future__ import annotations

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name

import filelock
import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint, sqlite
from airflow_ddl_provider.ledger.tables import HEAD, VERSION_TABLE
from airflow_ddl_provider.model.errors import Busy, SetupError, TransientError
from airflow_ddl_provider.model.schema import OWN_PREFIX


class Database(ABC):
    engine: sa.Engine

    @abstractmethod
    def lock(self, name: str, wait: float) -> AbstractContextManager[None]:
        """Raises TimeoutError if someone else holds it for longer than `wait` seconds."""

    @contextmanager
    def locked(self, name: str, wait: float, busy: Busy) -> Iterator[None]:
        """Holds a lock, or raises `busy` if someone else has it for longer than `wait` seconds."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self.lock(name, wait))
            except TimeoutError:
                raise busy from None
            yield

    def is_transient(self, error: sa.exc.DBAPIError) -> bool:
        return isinstance(error, sa.exc.OperationalError)

    def write_obstacle(self, error: sa.exc.DBAPIError) -> tuple[str, str] | None:
        """Returns the cause and the remedy, if the error says that the database takes no writes."""
        return None

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            if obstacle := self.write_obstacle(error):
                cause, remedy = obstacle
                raise SetupError(
                    f"The ledger cannot be written, because {cause}: {_first_line(error)}.", remedy
                ) from None
            if self.is_transient(error):
                raise TransientError(f"The ledger cannot be used now: {_first_line(error)}.") from None
            raise SetupError(
                f"The ledger's database refused: {_first_line(error)}.",
                "The role of [ddl_provider] ledger_conn_id must be able to create and write tables.",
            ) from None

    def compact(self) -> None:  # noqa: B027 - a server frees deleted rows by itself
        """Takes deleted rows out of the database's files."""

    def migrate(self) -> None:
        if self._version() == HEAD:
            return
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", f"{__package__}:migrations")
        with self.lock(".migration", 600), self.transaction() as connection:
            self.prepare_migration(connection)
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise SetupError(
                    "The ledger was written by a later version of airflow-ddl-provider.", "Upgrade the package here."
                ) from None

    def prepare_migration(self, connection: sa.Connection) -> None:  # noqa: B027 - most need nothing
        """Make sure that a migration which is killed can be run again."""

    def _version(self) -> str | None:
        with self.transaction() as connection:
            if not sa.inspect(connection).has_table(VERSION_TABLE):
                return None
            return connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE)))


def _first_line(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]


class SqliteDatabase(Database):
    def __init__(self, endpoint: Endpoint) -> None:
        self.path = Path(endpoint.path or "").resolve()

        def connect() -> sqlite3.Connection:
            connection = sqlite.connect(endpoint, "rwc", threads=True)
            connection.isolation_level = "IMMEDIATE"
            connection.execute("PRAGMA busy_timeout = 60000")
            return connection

        self.engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True)

    def write_obstacle(self, error: sa.exc.DBAPIError) -> tuple[str, str] | None:
        return sqlite.write_obstacle(error.orig) if isinstance(error.orig, sqlite3.Error) else None

    def prepare_migration(self, connection: sa.Connection) -> None:
        # The journal mode stays with the file, so it is ours to choose only if all of its tables are ours.
        if all(name.startswith(OWN_PREFIX) for name in sa.inspect(connection).get_table_names()):
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Python's driver would run each CREATE TABLE in a transaction of its own.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def compact(self) -> None:
        with self.transaction() as connection:
            connection.exec_driver_sql("VACUUM")
            busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if busy:
            raise TransientError("A reader of the ledger's file keeps old keys in it.", "Try again when it has ended.")

    @contextmanager
    def lock(self, name: str, wait: float) -> Iterator[None]:
        lock = filelock.FileLock(f"{self.path}.{name}.lock", timeout=wait)
        try:
            held = lock.acquire()
        except TimeoutError:
            raise
        except OSError as error:
            raise TransientError(
                f"The ledger's lock file {lock.lock_file} cannot be written: {error.strerror}.",
                "Check that its folder has free space, and that Airflow's user can write there.",
            ) from None
        with held:
            yield


_BY_CONN_TYPE = {
    "mysql": "mysql:MysqlDatabase",
    "postgres": "postgres:PostgresDatabase",
    "sqlite": "database:SqliteDatabase",
}


def open_database(endpoint: Endpoint, migrate: bool = True) -> Database:
    if endpoint.conn_type not in _BY_CONN_TYPE:
        raise SetupError(
            f"Connection {endpoint.conn_id} is of type {endpoint.conn_type}, which cannot hold the ledger.",
            f"Set [ddl_provider] ledger_conn_id to a connection of type {' or '.join(_BY_CONN_TYPE)}.",
        )
    database: Database = resolve_name(f"{__package__}.{_BY_CONN_TYPE[endpoint.conn_type]}")(endpoint)
    if migrate:
        database.migrate()
    return database
