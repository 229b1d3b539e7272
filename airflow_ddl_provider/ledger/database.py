"""The ledger's database: connecting to it, migrating it, and locks that die with their holder."""

from __future__ import annotations

import hashlib
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name

import filelock
import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint, sqlite
from airflow_ddl_provider.ledger.tables import HEAD, VERSION_TABLE
from airflow_ddl_provider.model.errors import Retry, SetupError

_POLL_SECONDS = 0.1


class Database(ABC):
    engine: sa.Engine

    @abstractmethod
    def lock(self, name: str, wait: float) -> AbstractContextManager[None]:
        """Raises TimeoutError if someone else holds it for longer than `wait` seconds."""

    def is_passing(self, error: sa.exc.DBAPIError) -> bool:
        return isinstance(error, sa.exc.OperationalError)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            if self.is_passing(error):
                raise Retry(f"The ledger cannot be used now: {_first_line(error)}.") from None
            raise SetupError(
                f"The ledger's database refused: {_first_line(error)}.",
                "The role of [ddl_provider] ledger_conn_id must be able to create and write tables.",
            ) from None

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

    def prepare_migration(self, connection: sa.Connection) -> None:
        # Python's driver would run each CREATE TABLE in a transaction of its own.
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    @contextmanager
    def lock(self, name: str, wait: float) -> Iterator[None]:
        with filelock.FileLock(f"{self.path}.{name}.lock", timeout=wait):
            yield


class PostgresDatabase(Database):
    def __init__(self, endpoint: Endpoint) -> None:
        def connect() -> object:
            # The hook's own engine would drop the connection's extras, and with them sslmode.
            connection = endpoint.connect()
            # A server may be set to round, and a time that we have read would not find its row again.
            connection.execute("SET extra_float_digits = 3")
            connection.commit()
            return connection

        self.engine = sa.create_engine(
            "postgresql+psycopg://", creator=connect, pool_pre_ping=True, hide_parameters=True
        )

    @contextmanager
    def lock(self, name: str, wait: float) -> Iterator[None]:
        key = int.from_bytes(hashlib.sha256(f"airflow-ddl-provider/{name}".encode()).digest()[:8], signed=True)
        deadline = time.monotonic() + wait
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            try:
                # Keepalives let the server notice a holder whose machine has vanished.
                connection.exec_driver_sql("SET tcp_keepalives_idle = 30; SET idle_session_timeout = 0")
                while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(sa.cast(key, sa.BigInteger)))):
                    if time.monotonic() >= deadline:
                        raise TimeoutError(name)
                    time.sleep(_POLL_SECONDS)
                yield
            finally:
                with suppress(sa.exc.DBAPIError):
                    connection.execute(sa.select(sa.func.pg_advisory_unlock_all()))
                connection.invalidate()


_BY_CONN_TYPE = {
    "mysql": "mysql:MysqlDatabase",
    "postgres": "database:PostgresDatabase",
    "sqlite": "database:SqliteDatabase",
}


def open_database(endpoint: Endpoint) -> Database:
    if endpoint.conn_type not in _BY_CONN_TYPE:
        raise SetupError(
            f"Connection {endpoint.conn_id} is of type {endpoint.conn_type}, which cannot hold the ledger.",
            f"Set [ddl_provider] ledger_conn_id to a connection of type {' or '.join(_BY_CONN_TYPE)}.",
        )
    database: Database = resolve_name(f"{__package__}.{_BY_CONN_TYPE[endpoint.conn_type]}")(endpoint)
    database.migrate()
    return database
