"""DuckDB as a target. Rows travel as Arrow and are merged by SQL. Types, DDL and the catalog come from SQLAlchemy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic, literal, quote
from airflow_ddl_provider.model.errors import SetupError, Unreachable
from airflow_ddl_provider.model.layout import Role, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import Converted
from airflow_ddl_provider.targets.base import Written
from airflow_ddl_provider.targets.sql.dialect import names
from airflow_ddl_provider.targets.sql.generic.rows import RECEIPT, Batches, Rows, unmatched_rows
from airflow_ddl_provider.targets.sql.generic.target import GenericTarget
from airflow_ddl_provider.targets.sql.generic.types import encoded_type

BYTES_PER_INSERT = 64 << 20
ROWS_PER_BATCH = 10_000

_ARROW_VIEW = f"{OWN_PREFIX}arrow"
_ROW_ID = TargetColumn(0, 0, "rowid", Type(Kind.INTEGER, 64, native="BIGINT"), source="rowid")
_LOCKED = re.compile("Could not set lock on file|File is already open in")


class DuckdbTarget(GenericTarget):
    """A process that has the file open locks all others out, so each transaction opens the file and closes it."""

    single_process = True

    @property
    def _database(self) -> str:
        """What the hook opens: a path, `md:` for MotherDuck, or `:memory:`."""
        fields, extra = self.endpoint.fields, self.endpoint.fields.get("extra", {})
        hosted = extra.get("motherduck_token") or fields.get("password")
        return str(extra.get("database") or ("md:" if hosted else fields.get("host")) or ":memory:")

    def refuses(self, layout: TableLayout) -> str | None:
        schema = layout.identifier.schema
        # DuckDB names a database after its file, unless that name is reserved.
        if schema.lower() == Path(self._database).name.partition(".")[0].lower() != "main":
            return (
                f"DuckDB cannot tell the schema {schema} from the file of that name. "
                "Rename the file, or choose another schema with target_schema."
            )
        return super().refuses(layout)

    @cached_property
    def _engine(self) -> sa.Engine:
        return generic.engine_of(self.endpoint)

    def connect(self) -> sa.Connection:
        if self._database.startswith(":memory:"):
            raise SetupError(f"Connection {self.endpoint.conn_id} names no file.", "Set its host to the path.")
        try:
            return generic.connect(self.endpoint, self._engine)
        except SetupError as error:
            if not _LOCKED.search(error.cause):
                raise
            raise Unreachable(
                f"Another process has the target's file open. {error.cause}",
                "Close the file there. Even a process that only reads it keeps us from writing.",
            ) from None

    @cached_property
    def dialect(self) -> sa.Dialect:
        if "connection" in self.__dict__:
            return self.connection.dialect
        with closing(self):
            return self.connection.dialect

    @contextmanager
    def transaction(self, identifier: TableIdentifier) -> Iterator[None]:
        with closing(self), super().transaction(identifier):
            yield

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        # The file is closed before the caller, who may be slow, gets the first batch.
        for batch in Spool(super().read(layout, columns)):
            yield pa.record_batch(list(map(_with_unsigned_zeros, batch.columns)), batch.schema.names)

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        converted = super().encode(texts, type_)
        return replace(converted, values=_with_unsigned_zeros(converted.values))

    def rows(self, layout: TableLayout) -> Rows:
        rows = ArrowRows(self.connection, self.types, layout)
        return rows if rows.has_exact_types() else super().rows(layout)


class ArrowRows(Rows):
    """Reads, inserts and merges a table's rows in bulk."""

    @property
    def _duckdb(self) -> Any:
        return self.connection.connection.driver_connection

    def _execute(self, statement: str) -> int:
        """Runs a statement, and returns the number of rows that it changed."""
        return int(self.connection.exec_driver_sql(statement).scalar() or 0)

    def has_exact_types(self) -> bool:
        """Returns whether every column has the type of its Arrow values. Another, such as TIMESTAMP_S, may round."""
        columns = self.layout.replicated
        described = self.connection.exec_driver_sql(f"DESCRIBE SELECT {names(columns)} FROM {self.name}")
        held = [row[1] for row in described]
        return held == list(map(str, self._duckdb.from_arrow(_schema(columns).empty_table()).types))

    def require_kept(self, held: Batches, sent: Spool, columns: Sequence[TargetColumn] = ()) -> None:
        """Reads nothing back: the types are exact, and DuckDB has no triggers."""

    def read(self, columns: Sequence[TargetColumn], *conditions: Any) -> Iterator[pa.RecordBatch]:
        if conditions or any(column.role != Role.REPLICATED for column in columns):
            yield from super().read(columns, *conditions)
            return
        query, schema = f"SELECT {names(columns)} FROM {self.name}", _schema(columns)
        with generic.wrapped_errors(self.connection, query):
            for batch in self._duckdb.execute(query).to_arrow_reader(ROWS_PER_BATCH):
                yield batch.rename_columns(schema.names).cast(schema)

    def insert(self, columns: Sequence[TargetColumn], rows: Batches) -> None:
        self._load(self.name, columns, rows)

    def _load(self, table: str, columns: Sequence[TargetColumn], rows: Batches) -> None:
        for chunk in _chunks(batch.select([column.label for column in columns]) for batch in rows):
            self._duckdb.register(_ARROW_VIEW, chunk)
            self._execute(f"INSERT INTO {table} ({names(columns)}) SELECT * FROM {_ARROW_VIEW}")
            self._duckdb.unregister(_ARROW_VIEW)

    def _temporary(self, name: str, columns: Sequence[TargetColumn], rows: Batches) -> str:
        """Loads rows into a table that lasts until the file is closed, and returns its name as SQL."""
        table = quote(f"{OWN_PREFIX}{name}")
        definitions = ", ".join(f"{quote(column.name)} {column.type}" for column in columns)
        self._execute(f"CREATE TEMPORARY TABLE {table} ({definitions})")
        self._load(table, columns, rows)
        return table

    def _listed_in(self, table: str) -> str:
        """Returns a test of whether this table has the key of row `t`."""
        return f"EXISTS (SELECT 1 FROM {table} r WHERE {_equal(self.layout.key_columns)})"

    def merge(self, rows: Batches, deleted: Spool, whole: bool) -> Written:
        key, columns = self.layout.key_columns, self.layout.replicated
        if not self.count():
            self.insert(columns, rows)
            return Written(self.count())
        incoming = self._temporary("rows", columns, rows)
        if whole:
            return self._upsert(incoming, f"NOT {self._listed_in(incoming)}")
        return self._upsert(incoming, self._listed_in(self._temporary("deleted", key, deleted)))

    def publish(self, staging: Rows, receipts: Sequence[str], rows: Spool, deleted: Spool) -> Written:
        key, columns = self.layout.key_columns, self.layout.replicated
        outdated = self._temporary("outdated", key, chain(rows, deleted))
        incoming = (
            f"(SELECT {names(columns)} FROM {staging.name} t "
            f"WHERE {quote(RECEIPT)} IN ({', '.join(map(literal, receipts))}) AND NOT {self._listed_in(outdated)} "
            f"UNION ALL SELECT * FROM {self._temporary('rows', columns, rows)})"
        )
        return self._upsert(incoming, f"NOT {self._listed_in(incoming)}")

    def _upsert(self, incoming: str, gone: str) -> Written:
        """Deletes the rows that meet the test `gone`, updates those that differ, and inserts the new ones."""
        table, key, columns = self.name, self.layout.key_columns, self.layout.replicated
        insert = f"INSERT INTO {table} ({names(columns)}) SELECT {names(columns)} FROM {incoming} t"
        if not self.count():
            return Written(self._execute(insert))
        deleted, updated = self._execute(f"DELETE FROM {table} t WHERE {gone}"), 0
        if values := [column for column in columns if column not in key]:
            assignments = ", ".join(f"{quote(column.name)} = r.{quote(column.name)}" for column in values)
            updated = self._execute(
                f"UPDATE {table} t SET {assignments} FROM {incoming} r WHERE {_equal(key)} AND NOT ({_equal(values)})"
            )
        return Written(updated + self._execute(f"{insert} WHERE NOT {self._listed_in(table)}"), deleted)

    def match(self, rows: Spool) -> Written:
        """Deletes surplus rows by their row id, so the rows that stay, and the user's values in them, are untouched."""
        columns = self.layout.replicated
        if any(column.name.lower() == _ROW_ID.name for column in self.layout.columns):
            return Rows(self.connection, self.types, self.layout).match(rows)
        surplus, missing = unmatched_rows(self.read([*columns, _ROW_ID]), rows, columns)
        if surplus.rows:
            ids = self._temporary("surplus", [_ROW_ID], surplus)
            self._execute(f"DELETE FROM {self.name} WHERE rowid IN (SELECT * FROM {ids})")
        self.insert(columns, missing)
        return Written(missing.rows, surplus.rows)

    def keep_only(self, present: Spool) -> int:
        keys = self._temporary("present", self.layout.key_columns, present)
        return self._execute(f"DELETE FROM {self.name} t WHERE NOT {self._listed_in(keys)}")


def _with_unsigned_zeros(values: pa.Array) -> pa.Array:
    """Turns -0 into 0. DuckDB may store either for the other, which a comparison must not take for damage."""
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values


def _schema(columns: Sequence[TargetColumn]) -> pa.Schema:
    return pa.schema([(column.label, encoded_type(column.type)) for column in columns])


def _equal(columns: Sequence[TargetColumn]) -> str:
    """Returns a test of whether rows `t` and `r` hold the same values. Text is compared by its bytes."""

    def value(row: str, column: TargetColumn) -> str:
        name = f"{row}.{quote(column.name)}"
        return f"encode({name})" if column.type.kind == Kind.TEXT else name

    return " AND ".join(f"{value('t', column)} IS NOT DISTINCT FROM {value('r', column)}" for column in columns)


def _chunks(batches: Batches) -> Iterator[pa.Table]:
    """Joins batches into tables that are large enough to be inserted quickly, and small enough for memory."""
    chunk, size = [], 0
    for batch in batches:
        chunk.append(batch)
        size += batch.nbytes
        if size >= BYTES_PER_INSERT:
            yield pa.Table.from_batches(chunk)
            chunk, size = [], 0
    if chunk:
        yield pa.Table.from_batches(chunk)
