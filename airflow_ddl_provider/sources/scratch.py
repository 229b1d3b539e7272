"""The contract of a scratch database, which stands in for the source while a migration is tried on it."""

from __future__ import annotations

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import pyarrow as pa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import InvalidRequest, Problem
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import ChangeLog, LogPosition, RowReader, Selection, Size, Source

_BY_CONN_TYPE = {
    "mysql": "mysql.scratch:MysqlScratch",
    "postgres": "postgres.scratch:PostgresScratch",
    "sqlite": "sqlite_scratch:SqliteScratch",
}
_DOWN = re.compile(r"^--\s*(migrate:|\+goose\s+|\+migrate\s+)down\b", re.IGNORECASE | re.MULTILINE)
"""Begins the part of a file that undoes the migration, for dbmate, goose and sql-migrate."""


class MigrationFailed(Problem):
    def __init__(self, cause: str) -> None:
        super().__init__(
            cause,
            "Check the migration, and that the scratch database has the schema from before it. "
            "What ran before the failure may have changed that database.",
        )


@dataclass(frozen=True)
class SqlFile:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> SqlFile:
        try:
            text = path.read_text(json.detect_encoding(path.read_bytes()))
        except OSError as error:
            raise InvalidRequest(f"{path} cannot be read: {error.strerror}.", "Name a file of SQL.") from None
        except UnicodeError:
            raise InvalidRequest(f"{path} is not valid UTF-8.", "Save it as UTF-8.") from None
        if "\0" in text:
            # A server would take it for the end of its statement.
            raise InvalidRequest(f"{path} holds a NUL character, which SQL cannot.", "Remove it.")
        return cls(path, _DOWN.split(text)[0])

    def failure(self, offset: int, words: str) -> MigrationFailed:
        """Returns the error of the statement that begins here. It leaves out the statement, which may hold a secret."""
        line = self.text.count("\n", 0, offset) + 1
        return MigrationFailed(f"The migration failed at line {line} of {self.path}: {words.rstrip('.')}.")

    def left_open(self) -> MigrationFailed:
        return self.failure(len(self.text.rstrip()), "the file begins a transaction and does not commit it")


class AssumedLog(ChangeLog):
    """Makes the cycle follow tables as it does by production's log. It needs nothing of the server."""

    def start(self, deployment: str = "") -> LogPosition:
        return {"statements": 0}

    def lost(self, position: LogPosition) -> str | None:
        return None


class NoRows(RowReader):
    """Reads no row, for a database whose plans depend on its catalog alone."""

    scratch: Scratch

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        return iter(())

    def count(self, table: Table) -> int:
        return 0

    def measure(self, table: Table) -> Size:
        return self.scratch.size_in_production(table)


class Scratch(Source):
    """A source on which a migration can be run. It creates nothing of its own in the database."""

    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription)
        self.production_rows: dict[str, int] = {}
        """By table id, where they are known."""
        self.waived_conditions: dict[str, list[str]] = {}
        """By table id, the conditions of its row filter that are left out for as long as it lacks their columns."""

    def size_in_production(self, table: Table) -> Size:
        return Size(self.production_rows.get(table.id, 0), 0)

    def stand_in_for(self, source: Endpoint | None) -> None:
        """Takes the source's connection, if it is defined, before the first snapshot. It does not connect to it."""

    def instance(self) -> str | None:
        """Returns what tells all that a session can reach from any other, even from its own restored copy."""
        return None

    def share_server(self, other: Endpoint, files: Sequence[SqlFile]) -> None:
        """Raises InvalidRequest if the migration could reach another connection's database on the same server."""

    @abstractmethod
    def definitions(self) -> object:
        """Returns a value that changes whenever the catalog does."""

    @abstractmethod
    def run_file(self, file: SqlFile) -> None:
        """Runs a file in a session of its own. Raises MigrationFailed."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Encloses work whose statements we are not given, such as another program's."""
        yield

    def doubts(self, before: Table, now: Table) -> list[str]:
        """Returns how production's values or log could lead to another plan for a table than this database does."""
        return []


def open_scratch(endpoint: Endpoint, subscription: Subscription) -> Scratch:
    if endpoint.conn_type not in _BY_CONN_TYPE:
        raise InvalidRequest(
            f"Connection {endpoint.conn_id} is of type {endpoint.conn_type}, which cannot be a scratch database.",
            "A migration can be tried on PostgreSQL, MySQL and SQLite.",
        )
    scratch: Scratch = resolve_name(f"{__package__}.{_BY_CONN_TYPE[endpoint.conn_type]}")(endpoint, subscription)
    return scratch
