"""SQLite as a target."""

from __future__ import annotations

import math
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from airflow_ddl_provider.drivers import literal, quote, sqlite
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import BOOLEAN, BYTES, DOUBLE, INT64, TEXT, Kind, Type
from airflow_ddl_provider.rows.values import Converted, arrow_type, typed
from airflow_ddl_provider.targets.base import Replace, Target, Write, Written
from airflow_ddl_provider.targets.sql import sqlite_ddl, sqlite_definitions, sqlite_dependents
from airflow_ddl_provider.targets.sql.dependents import in_the_way
from airflow_ddl_provider.targets.sql.dialect import Inspected, Script, names, refused, unwritable
from airflow_ddl_provider.targets.sql.merging import SqlMerger
from airflow_ddl_provider.targets.sql.target import SqlTarget

_TYPES = {
    type_.kind: replace(type_, dialect=sqlite.DIALECT, native=native)
    for type_, native in [(BOOLEAN, "INTEGER"), (INT64, "INTEGER"), (DOUBLE, "REAL"), (BYTES, "BLOB"), (TEXT, "TEXT")]
}


class SqliteRules(Target):
    """What SQLite can hold and do."""

    name_limit = 1_000_000

    def identifier(self, schema: str, name: str) -> TableIdentifier:
        return TableIdentifier("", name)

    def normalize_identifier(self, name: str) -> str:
        return sqlite.normalize_identifier(name)

    def map_type(self, type_: Type, key: bool) -> Type:
        return _TYPES.get(type_.kind, _TYPES[Kind.TEXT])

    def promotes(self, old: Type, new: Type) -> bool:
        # A blob stays a blob in a column of text.
        return old.native == new.native or (new.kind == Kind.TEXT and old.kind != Kind.BYTES)

    def sets_nullable(self, nullable: bool, externally_managed: bool) -> bool:
        # It takes a copy of the table, which we make only of our own.
        return not externally_managed

    def refuses(self, layout: TableLayout) -> str | None:
        if self.normalize_identifier(layout.identifier.name).startswith("sqlite_"):
            return "SQLite reserves names that begin with sqlite_. Choose another with TableOptions(target_name=...)."
        return super().refuses(layout)

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        if type_.kind == Kind.TEXT:
            return Converted(texts)
        converted = typed(texts, type_)
        return replace(converted, values=converted.values.cast(_encoded(type_)))


def _encoded(type_: Type) -> pa.DataType:
    return pa.int64() if type_.kind == Kind.BOOLEAN else arrow_type(type_)


class SqliteMerger(SqlMerger):
    @cached_property
    def same_key(self) -> str:
        # The first test can use the key's index, whatever its collation. The second tells 'a' from 'A'.
        return f"{super().same_key} AND ({_binary(self.key)}) = ({names(self.key, 'r.')})"

    def among(self, keys: str) -> str:
        return f"{super().among(keys)} AND ({_binary(self.key)}) IN (SELECT {names(self.key, 'r.')} FROM {keys} r)"

    def match(self, operation: Replace) -> Written:
        """Matches the rows. A load first deletes those with a value of another type, which cannot be compared."""
        damaged = sum(self.delete(_of_another_type(column)) for column in self.layout.replicated if operation.load)
        written = super().match(operation)
        return replace(written, deleted=written.deleted + damaged)


class SqliteTarget(SqliteRules, SqlTarget):
    merger_class = SqliteMerger

    @cached_property
    def connection(self) -> sqlite3.Connection:
        path = Path(self.endpoint.path or "").absolute()
        if self.read_only and not path.exists() and os.access(path.parent, os.W_OK):
            # A preview must not create the file.
            return sqlite3.connect(":memory:", isolation_level=None)
        connection = sqlite.connect(self.endpoint, "rwc")
        # With foreign keys on, rebuilding a table would delete the rows that refer to it.
        connection.execute("PRAGMA foreign_keys = OFF")
        return connection

    def identity(self) -> str:
        return sqlite.identity(self.endpoint)

    def close(self) -> None:
        if connection := self.__dict__.pop("connection", None):
            connection.close()

    @contextmanager
    def _errors(self, identifier: TableIdentifier) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if obstacle := sqlite.write_obstacle(error):
                # A file that was opened read-only stays so for this connection.
                if (connection := self.__dict__.get("connection")) and not connection.in_transaction:
                    self.close()
                raise unwritable(self.endpoint.conn_id, obstacle, str(error)) from None
            if sqlite.is_transient(error):
                raise TransientError(f"The target table {identifier} cannot be written now: {error}.") from None
            raise refused(identifier, str(error)) from None

    @contextmanager
    def transaction(self, identifier: TableIdentifier) -> Iterator[None]:
        with self._errors(identifier), self.connection:
            self.execute("BEGIN IMMEDIATE")
            yield
            for (name,) in self.query("SELECT name FROM temp.sqlite_master WHERE type = 'table'"):
                self.execute(f"DROP TABLE temp.{quote(name)}")

    def reading(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        return self._errors(identifier)

    def execute(self, statement: str) -> int:
        return self.connection.execute(statement).rowcount

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(statement).fetchall()

    def run_ddl(self, statements: Sequence[str], identifier: TableIdentifier) -> None:
        _run_ddl(self.connection, statements, identifier)

    def readers(self, identifier: TableIdentifier, column: str) -> list[str]:
        found = sqlite_dependents.dependents(self.connection, identifier.name, column)
        return [f"{kind} {name}" for kind, name in found if kind in ("view", "trigger", "generated column")]

    def views(self, identifier: TableIdentifier) -> list[str]:
        return [f"view {name}" for name in sqlite_dependents.views(self.connection, identifier.name)]

    def viewed_schemas(self) -> list[str]:
        return [""]

    def require_possible(self, schema_update: SchemaUpdate) -> None:
        assert schema_update.before is not None
        self._require_unhindered(schema_update)
        if not schema_update.custom_ddl:
            with sqlite_dependents.empty_copy(self.connection, schema_update.before.identifier.name) as copy:
                if sqlite_dependents.has_table(copy, schema_update.before.identifier.name):
                    script = self.script(schema_update)
                    _run_ddl(copy, [*script.before, *script.after], schema_update.after.identifier)

    def _require_unhindered(self, schema_update: SchemaUpdate) -> None:
        """Raises TableError for what a rebuild would break in silence: SQLite takes an unknown "name" for a string."""
        assert schema_update.before is not None
        identifier = schema_update.before.identifier
        removed = {column.name for column in schema_update.removed}
        for column in sorted(removed):
            found = sqlite_dependents.dependents(self.connection, identifier.name, column)
            if staying := [f"{kind} {name}" for kind, name in found if "column" not in kind or name not in removed]:
                raise in_the_way(identifier, f"drop column {column}", staying)
        if schema_update.rekeyed and not schema_update.externally_managed:
            key = [target_column.name for target_column in schema_update.before.key_columns]
            if referring := sqlite_dependents.referring_to_key(self.connection, identifier.name, key):
                raise in_the_way(identifier, "change its key", referring)

    def fence(self, write: Write) -> None:
        super().fence(write)
        if write.schema_update.before:
            self._require_unhindered(write.schema_update)
        # A constraint's ON CONFLICT would skip or delete rows in silence. OR ABORT overrules it, but also the
        # statements of triggers, so other tables go without.
        table = self.describe(write.found.layout.identifier) if write.found else None
        lenient = table is not None and sqlite_definitions.resolves_conflicts(table.marks["definition"])
        self.or_abort = " OR ABORT" if lenient else ""

    def constant(self, text: str | None, column: TargetColumn) -> str:
        return sqlite_ddl.constant(self.encoded(text, column)[0].as_py())

    def analyze(self, identifier: TableIdentifier) -> None:
        self.execute("PRAGMA analysis_limit = 1000")
        super().analyze(identifier)

    def copy_in(self, table: str, columns: Sequence[TargetColumn], batches: Iterable[pa.RecordBatch]) -> None:
        insert = f"INSERT{self.or_abort} INTO {table} ({names(columns)}) VALUES ({', '.join('?' * len(columns))})"
        for batch in batches:
            self.connection.executemany(insert, zip(*map(_bindable, batch.columns), strict=True))

    def copy_out(self, query: str, target_columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        for chunk in sqlite.chunks(self.connection.execute(query)):
            columns = zip(target_columns, zip(*chunk, strict=True), strict=True)
            yield pa.record_batch({column.label: _stored(values, column) for column, values in columns})

    def describe(self, identifier: TableIdentifier) -> Inspected | None:
        found = self.query(
            f"SELECT name, sql FROM sqlite_master WHERE name = {literal(identifier.name)} COLLATE NOCASE "
            "AND type IN ('table', 'view')"
        )
        if not found:
            return None
        [(name, definition)] = found
        info = self.query(f'SELECT cid, name, type, "notnull", pk FROM pragma_table_info({literal(name)})')
        columns = tuple(
            TargetColumn(id_, 0, column, _type(declared), not not_null) for id_, column, declared, not_null, _ in info
        )
        key = tuple(id_ for id_, *_, position in sorted(info, key=lambda column: column[4]) if position)
        return Inspected(TableLayout(TableIdentifier("", name), columns, key), {"definition": definition})

    def disturbance(self, stamped: dict[str, Any], marks: dict[str, Any]) -> str | bool:
        # Nothing marks a table that we did not create, so its name must do.
        return sqlite_ddl.MARK in stamped["definition"] and sqlite_ddl.MARK not in marks["definition"]

    def create(self, layout: TableLayout) -> str:
        return sqlite_ddl.create(layout)

    def script(self, schema_update: SchemaUpdate) -> Script:
        return sqlite_ddl.script(schema_update)

    def prepare_join(self, table: str, key: Sequence[TargetColumn]) -> None:
        if key:
            self.execute(f"CREATE INDEX temp.{quote(table)} ON {table} ({names(key)})")

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        return f"({_binary(columns)}) IS NOT ({names(columns, 'r.')})"

    def row_handle(self, layout: TableLayout) -> str:
        taken = {self.normalize_identifier(column.name) for column in layout.columns}
        return f"CAST(t.{next((name for name in ('rowid', 'oid') if name not in taken), '_rowid_')} AS TEXT)"

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        super().erase(identifier, backup_tables)
        with self._errors(identifier):
            self.execute("VACUUM")
            [(busy, _, _)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise TransientError(
                f"A reader of the target's file keeps the old values of {identifier} in it.",
                "Try again when it has ended its transaction.",
            )

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        with self.transaction(TableIdentifier("", self.endpoint.path or "")):
            return []


def _run_ddl(connection: sqlite3.Connection, statements: Sequence[str], identifier: TableIdentifier) -> None:
    """Runs DDL. A rebuilt table keeps what people added to its definition, and gets its indexes and triggers back.

    Views find it again by its name.
    """
    definitions = "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL AND type"
    attached: list[tuple[str]] = []
    try:
        for statement in statements:
            if isinstance(statement, sqlite_ddl.CreateCopy):
                for (standing,) in connection.execute(
                    f"{definitions} = 'table' AND rootpage", [identifier.name]
                ).fetchall():
                    statement = sqlite_definitions.merged(statement, standing, sqlite_ddl.MARK)
                attached = connection.execute(f"{definitions} IN ('index', 'trigger')", [identifier.name]).fetchall()
            putting_back = isinstance(statement, sqlite_ddl.RenameCopy)
            connection.execute(f"PRAGMA legacy_alter_table = {putting_back}")
            connection.execute(statement)
            if putting_back:
                for (definition,) in attached:
                    connection.execute(definition)
    finally:
        connection.execute("PRAGMA legacy_alter_table = OFF")


def _binary(columns: Sequence[TargetColumn]) -> str:
    return ", ".join(f"t.{quote(column.name)} COLLATE BINARY" for column in columns)


def _type(declared: str) -> Type:
    return replace(sqlite.affinity(declared) or TEXT, dialect=sqlite.DIALECT, native=declared)


def _of_another_type(target_column: TargetColumn) -> str:
    column = f"t.{quote(target_column.name)}"
    if target_column.type.kind == Kind.FLOAT:
        return f"typeof({column}) IN ('text', 'blob') AND {column} <> 'NaN'"
    stored = {Kind.TEXT: "text", Kind.BYTES: "blob"}.get(target_column.type.kind, "integer")
    return f"typeof({column}) NOT IN ('null', '{stored}')"


def _bindable(column: pa.Array) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if pa.types.is_floating(column.type):
        # SQLite would store NaN as NULL.
        return ["NaN" if value is not None and math.isnan(value) else value for value in values]
    return values


def _stored(values: Sequence[Any], column: TargetColumn) -> pa.Array:
    if column.type.kind == Kind.FLOAT:
        values = [math.nan if value == "NaN" else value for value in values]
    try:
        return pa.array(values, _encoded(column.type))
    except (ValueError, TypeError):
        raise TableError(
            f"Column {column.name} of the target holds a value that is not of its type.", "Delete that row there."
        ) from None
