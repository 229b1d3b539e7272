"""DuckDB as a target. Rows travel as Arrow and are merged by SQL. Types, DDL and the catalog come from SQLAlchemy."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic, literal, quote
from airflow_ddl_provider.model.errors import SetupError, Unreachable
from airflow_ddl_provider.model.layout import TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import Converted
from airflow_ddl_provider.targets.base import Write, Written
from airflow_ddl_provider.targets.sql.dialect import names
from airflow_ddl_provider.targets.sql.generic.target import GenericTarget
from airflow_ddl_provider.targets.sql.generic.types import encoded_type
from airflow_ddl_provider.targets.sql.merging import Batches, Merger, SqlMerger, Values, not_kept, sync_values

BYTES_PER_INSERT = 64 << 20
ROWS_PER_BATCH = 10_000

_ARROW_VIEW = f"{OWN_PREFIX}arrow"
_LOCKED = re.compile("Could not set lock on file|File is already open in")
_COMMITTING = threading.Lock()
"""Threads stage ranges side by side. Their commits take turns, since two that create a schema would conflict."""


class DuckdbMerger(SqlMerger):
    dialect: DuckdbTarget

    @cached_property
    def same_key(self) -> str:
        return " AND ".join(" = ".join(self.dialect.compared(column)) for column in self.key)

    def among(self, keys: str) -> str:
        return f"EXISTS (SELECT 1 FROM {keys} r WHERE {self.same_key})"

    def update_from(self, rows: str, expressions: Mapping[str, str], condition: str) -> int:
        # To set a key, even to itself, DuckDB would delete the row and insert it.
        key = {quote(column.name) for column in self.key}
        settings = {name: value for name, value in expressions.items() if name not in key}
        return super().update_from(rows, settings, condition) if settings else 0

    def upsert(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        written = super().upsert(rows, columns, values)

        def is_lost(column: TargetColumn) -> bool:
            kept = f"SELECT 1 FROM {self.table} t WHERE {self.same_key} AND NOT {self.dialect.differs([column])}"
            return bool(self.dialect.query(f"SELECT 1 FROM {rows} r WHERE NOT EXISTS ({kept}) LIMIT 1"))

        if lost := list(filter(is_lost, self.dialect.inexact(self.layout.identifier, columns))):
            raise not_kept(self.layout.identifier, lost)
        return written


class DuckdbTarget(GenericTarget):
    """A process that has the file open locks all others out, so each transaction opens the file and closes it."""

    single_process = parallel = renames_into_place = True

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

    def release(self) -> None:
        self.close()

    def commit(self, write: Write) -> Written:
        with _COMMITTING:
            return super().commit(write)

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        # The file is closed before the caller, who may be slow, gets the first batch.
        yield from Spool(super().read(layout, columns))

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        converted = super().encode(texts, type_)
        return replace(converted, values=_with_unsigned_zeros(converted.values))

    def merger(self, layout: TableLayout, time: datetime | None = None) -> Merger[Any]:
        has_row_ids = all(column.name.lower() != "rowid" for column in layout.columns)
        if layout.key or (has_row_ids and not self.inexact(layout.identifier, layout.replicated)):
            return DuckdbMerger(self, layout, time)
        return super().merger(layout, time)

    @property
    def _duckdb(self) -> Any:
        return self.connection.connection.driver_connection

    def _exact(self, column: TargetColumn) -> str:
        """Returns the type that holds the column's Arrow values as they are."""
        if (type_ := encoded_type(column.type)) not in self._exact_types:
            self._exact_types[type_] = str(self._duckdb.from_arrow(pa.schema({"v": type_}).empty_table()).types[0])
        return self._exact_types[type_]

    @cached_property
    def _exact_types(self) -> dict[pa.DataType, str]:
        return {}

    def inexact(self, identifier: TableIdentifier, columns: Sequence[TargetColumn]) -> list[TargetColumn]:
        """Returns the columns that have another type in the table. One such as TIMESTAMP_S may round."""
        if not self.exists(identifier):
            return []
        held = {name.lower(): type_ for name, type_, *_ in self.query(f"DESCRIBE {self.table_name(identifier)}")}
        return [column for column in columns if held.get(column.name.lower()) not in (None, self._exact(column))]

    def generated(self, identifier: TableIdentifier) -> Collection[str]:
        # The catalog gives a generated column's expression as its default. DESCRIBE gives only real defaults.
        plain = {row[0] for row in self.query(f"DESCRIBE {self.table_name(identifier)}") if row[4] is not None}
        columns = sa.inspect(self.connection).get_columns(identifier.name, identifier.schema)
        return {column["name"] for column in columns if column["default"] is not None} - plain

    def execute(self, statement: str) -> int:
        result = self.connection.exec_driver_sql(statement)
        return int(result.scalar() or 0) if result.returns_rows else 0

    def selected(self, columns: Sequence[TargetColumn]) -> str:
        return ", ".join(f"CAST(t.{quote(column.name)} AS {self._exact(column)})" for column in columns)

    def compared(self, column: TargetColumn) -> tuple[str, str]:
        """Returns the column's values in rows `t` and `r`. Text is compared by its bytes, whatever its collation."""
        form = "encode({})" if self._exact(column) == "VARCHAR" else "{}"
        return form.format(self.selected([column])), form.format(f"r.{quote(column.name)}")

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        return f"({' OR '.join(' IS DISTINCT FROM '.join(self.compared(column)) for column in columns)})"

    def constant(self, text: str | None, column: TargetColumn) -> str:
        [value] = self.encoded(text, column).to_pylist()
        return f"from_hex('{value.hex()}')" if isinstance(value, bytes) else _constant(value)

    def copy_in(self, table: str, columns: Sequence[TargetColumn], batches: Iterable[pa.RecordBatch]) -> None:
        for chunk in _chunks(batch.select([column.label for column in columns]) for batch in batches):
            self._duckdb.register(_ARROW_VIEW, chunk)
            self.execute(f"INSERT INTO {table} ({names(columns)}) SELECT * FROM {_ARROW_VIEW}")
            self._duckdb.unregister(_ARROW_VIEW)

    def copy_out(self, query: str, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(column.label, encoded_type(column.type)) for column in columns])
        with generic.wrapped_errors(self.connection, query):
            for batch in self._duckdb.execute(query).to_arrow_reader(ROWS_PER_BATCH):
                values = batch.rename_columns(schema.names).cast(schema).columns
                yield pa.record_batch(list(map(_with_unsigned_zeros, values)), schema.names)

    def _with_exact_types(self, columns: Sequence[TargetColumn]) -> tuple[TargetColumn, ...]:
        return tuple(replace(column, type=replace(column.type, native=self._exact(column))) for column in columns)

    def temporary(self, name: str, columns: Sequence[TargetColumn]) -> str:
        return super().temporary(name, self._with_exact_types(columns))

    def create_staging(self, layout: TableLayout) -> str:
        # A key is built several times as fast over all the rows as while they come in.
        return self.create(replace(layout, columns=self._with_exact_types(layout.columns), key=()))

    def adoption(self, write: Write, draft: TableLayout) -> Sequence[str]:
        layout = write.schema_update.after
        alter = f"ALTER TABLE {self.table_name(layout.identifier)}"
        statements = [f"ALTER TABLE {self.table_name(draft.identifier)} RENAME TO {quote(layout.identifier.name)}"]
        for column, text in sync_values(layout, write.stamp.synced_at, deleted=False).items():
            statements.append(f"{alter} ADD COLUMN {quote(column.name)} {column.type} DEFAULT {literal(text)}")
            statements.append(f"{alter} ALTER COLUMN {quote(column.name)} DROP DEFAULT")
        return [*statements, f"{alter} ADD PRIMARY KEY ({names(layout.key_columns)})", *self.ddl.comments(None, layout)]


def _constant(value: object) -> str:
    """Returns a value as text, which DuckDB casts to its column's type. A zero byte would end the statement."""
    parts = "" if value is None else str(value).split("\0")
    return " || chr(0) || ".join(map(literal, parts)) or "NULL"


def _with_unsigned_zeros(values: pa.Array) -> pa.Array:
    """Turns -0 into 0. DuckDB may store either for the other, which a comparison must not take for damage."""
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values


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
