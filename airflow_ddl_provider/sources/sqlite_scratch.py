"""SQLite as a scratch database. Its rows are read, because its types and renames go by the values."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from airflow_ddl_provider.drivers import Endpoint, sqlite
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.model.types import BYTES, TEXT
from airflow_ddl_provider.sources.base import Selection, Size, Snapshot
from airflow_ddl_provider.sources.scratch import Scratch, SqlFile
from airflow_ddl_provider.sources.sqlite import SqliteSnapshot, SqliteSource

_BLANK = re.compile(r"(?:\s|--[^\n]*|/\*.*?\*/)*+", re.DOTALL)


def split(text: str) -> Iterator[tuple[int, str]]:
    """Yields each statement with its offset. SQLite itself says which semicolons end one."""
    start = 0
    for end in [*(found.end() for found in re.finditer(";", text)), len(text)]:
        if end == len(text) or sqlite3.complete_statement(text[start:end]):
            blank = _BLANK.match(text, start, end)
            yield blank.end() if blank else start, text[start:end]
            start = end


def _column_names(connection: sqlite3.Connection) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for table, column in connection.execute(
        "SELECT t.name, c.name FROM pragma_table_list t, pragma_table_xinfo(t.name) c "
        "WHERE t.schema = 'main' AND t.type = 'table' ORDER BY c.cid"
    ):
        names.setdefault(table, []).append(column)
    return names


class _Snapshot(SqliteSnapshot):
    scratch: SqliteScratch

    def _describe(self, table: Table, known: Table | None) -> Table:
        """Lets a renamed column keep its id, where production's values would show the rename."""
        table, scratch = super()._describe(table, known), self.scratch
        if known is None:
            return table
        ids = {column.name: column.id for column in known.columns}
        gone = ids.keys() - {column.name for column in table.columns}
        # Only a column that is copied has values to compare.
        if all((table.id, name) in scratch.copied for name in gone):
            renamed = scratch.former_columns.get(table.name, {})
            ids |= {new: ids[old] for new, old in renamed.items() if old in gone and new not in ids}
        columns = tuple(replace(column, id=ids.get(column.name, column.id)) for column in table.columns)
        return replace(table, columns=columns, key=tuple(ids.get(name, name) for name in table.key))

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        self.scratch.copied.update((table.id, column.name) for column in columns)
        return super().rows(table, columns, selection)

    def measure(self, table: Table) -> Size:
        return self.scratch.size_in_production(table)


class SqliteScratch(Scratch, SqliteSource):
    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription)
        self.copied: set[tuple[str, str]] = set()
        self.former_tables: dict[str, str] = {}
        self.former_columns: dict[str, dict[str, str]] = {}
        """By table, the name that each renamed column had before the migration."""

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with super().snapshot() as plain:
            assert isinstance(plain, SqliteSnapshot)
            snapshot = _Snapshot(plain.connection)
            snapshot.scratch = self
            yield snapshot

    def definitions(self) -> object:
        with closing(sqlite.connect(self.endpoint, "ro")) as connection:
            return set(connection.execute("SELECT name, sql FROM sqlite_master"))

    def run_file(self, file: SqlFile) -> None:
        with closing(sqlite.connect(self.endpoint, "rw")) as connection:
            for offset, statement in split(file.text):
                try:
                    before = _column_names(connection) if "rename" in statement.lower() else None
                    connection.execute(statement).fetchall()
                    if before:
                        self._note_renames(before, _column_names(connection))
                except sqlite3.Error as error:
                    raise file.failure(offset, str(error)) from None
            if connection.in_transaction:
                raise file.left_open()

    def _note_renames(self, before: dict[str, list[str]], after: dict[str, list[str]]) -> None:
        """Compares the catalog around one statement, which can rename one table or one column."""
        for old, new in zip(before.keys() - after.keys(), after.keys() - before.keys(), strict=False):
            self.former_tables[new] = self.former_tables.pop(old, old)
        for table, names in after.items():
            if len(before.get(table, ())) == len(names):
                former = self.former_columns.setdefault(table, {})
                for old, new in zip(before[table], names, strict=True):
                    former[new] = former.pop(old, old)

    def renamed(self, before: Table, now: Table) -> bool:
        told = self.former_tables.get(now.name) == before.name
        return super().renamed(before, now) or (told and self.unchanged(before, now))

    def doubts(self, before: Table, now: Table) -> list[str]:
        doubts = []
        if before.name != now.name:
            doubts.append(
                "The rename is seen only if the table has rows, and none changes between the cycles before and "
                "after the migration. Otherwise the old copy stays, and the table is loaded under its new name."
            )
        old = {column.id: column for column in before.columns}
        for column in now.columns:
            if column.id in old and old[column.id].name != column.name:
                doubts.append(
                    f"The rename to {column.name} is seen only if the column's values vary enough to show it. "
                    "Otherwise it counts as a drop and an add."
                )
            redeclared = column.id not in old or old[column.id].declared != column.declared
            if redeclared and sqlite.affinity(column.declared or "") not in (TEXT, BYTES):
                doubts.append(f"The type of column {column.name} goes by the values that production's rows get.")
        return doubts
