"""Merges rows into a PostgreSQL table in one pass."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, cast

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.targets.base import Patch, Written
from airflow_ddl_provider.targets.sql.dialect import Dialect, names
from airflow_ddl_provider.targets.sql.merging import Incoming, SqlMerger, Values, assignments
from airflow_ddl_provider.targets.sql.postgres_catalog import PostgresCatalog

FEW_ROWS, FEW_BYTES = 200, 256 << 10
MANY_ROWS = 10_000
"""From this many rows on, it pays to ask whether the table allows a shorter way."""

# Two rows can trade values only in a unique index other than the key's. A partition may have one of its own.
_MAY_COLLIDE = """
SELECT relhassubclass OR EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND (NOT indisprimary OR EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey) AND attname NOT IN ({key})
    ))
) FROM pg_class c WHERE oid = {table}::regclass
"""

# Nothing can observe the order of writes to such a table, and the server counts exactly the rows deleted from it.
_IS_PLAIN = """
SELECT FROM pg_class c JOIN pg_index i ON indrelid = c.oid JOIN pg_attribute a ON attrelid = c.oid
WHERE c.oid = to_regclass({table}) AND relkind = 'r'
    AND NOT (relhassubclass OR relhastriggers OR relhasrules OR relrowsecurity)
    AND indisprimary AND indnatts = 1 AND indkey[0] = attnum AND attname = {key}
    AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
    AND NOT EXISTS (
        SELECT FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion) AND NOT indisprimary
    )
    AND current_setting('server_version_num')::int >= 150000 AND current_setting('track_counts')::bool
"""
_WHOLE_TABLE_PLANS = ("enable_hashjoin", "enable_mergejoin")
_GONE = quote(f"{OWN_PREFIX}gone")


@dataclass(frozen=True, kw_only=True)
class _Split(Incoming[str]):
    """A patch of which only the rows up to the table's highest key were brought. The others must be new."""

    patch: Patch
    top: int


class _Postgres(Protocol):
    connection: Connection
    catalog: PostgresCatalog

    def set_local(self, setting: str, value: str) -> None: ...


def columns_where(dialect: Dialect, table: str, condition: str) -> list[str]:
    """Returns the names of the table's columns whose row in pg_attribute meets the condition."""
    query = f"SELECT attname FROM pg_attribute WHERE attrelid = {literal(table)}::regclass AND ({condition})"
    return [name for (name,) in dialect.query(query)]


class PostgresMerger(SqlMerger):
    def bring(self, name: str, columns: Sequence[TargetColumn], rows: Spool) -> str:
        """Passes a few rows as JSON. A temporary table would cost more than the merge, and take several locks."""
        few = name in ("rows", "deleted") and rows.rows <= FEW_ROWS and rows.bytes <= FEW_BYTES
        # A type with a schema may be a domain over json, which would take a text for a JSON string.
        built_in = not any("." in str(column.type) for column in columns)
        if not (few and built_in and all(type_ == STRING for batch in rows for type_ in batch.schema.types)):
            return super().bring(name, columns, rows)
        fields, setting = [f"c{number}" for number in range(len(columns))], f"airflow_ddl_provider.brought_{name}"
        records = [record for batch in rows for record in batch.rename_columns(fields).to_pylist()]
        cast(_Postgres, self.dialect).set_local(setting, json.dumps(records, ensure_ascii=False))
        # The function reads each text as COPY does. A cast would cut a value that is too long.
        definitions, selected = [], []
        for field, column in zip(fields, columns, strict=True):
            is_json = str(column.type) in ("json", "jsonb")
            definitions.append(f"{field} {'text' if is_json else column.type}")
            selected.append(f"{field}{f'::{column.type}' if is_json else ''} AS {quote(column.name)}")
        # The limit tells the planner how many rows there are.
        return (
            f"(SELECT {', '.join(selected)} FROM json_to_recordset(current_setting('{setting}')::json) "
            f"AS j ({', '.join(definitions)}) LIMIT {rows.rows})"
        )

    def _top(self) -> int | None:
        """Returns the highest key of a plain table whose key is one integer, and else None."""
        name = self.key[0].name
        if not self.dialect.query(_IS_PLAIN.format(table=literal(self.table), key=literal(name))):
            return None
        [(top,)] = self.dialect.query(f"SELECT coalesce(max({quote(name)}), 0) FROM {self.table}")
        return int(top)

    def _numbers(self, batch: pa.RecordBatch) -> pa.Array:
        return batch[self.key[0].label].cast(pa.int64())

    def _has_distinct_numbers(self, patch: Patch) -> bool:
        """Returns whether the keys are integers, and no deleted one comes twice. MERGE writes a row only once."""
        if [column.type.kind for column in self.key] != [Kind.INTEGER]:
            return False
        try:
            rows, deleted = (pa.chunked_array(map(self._numbers, s), pa.int64()) for s in (patch.rows, patch.deleted))
        except pa.ArrowInvalid:
            return False
        return len(pc.unique(deleted)) == len(deleted) and not pc.any(pc.is_in(rows, deleted)).as_py()

    def _side(self, rows: Spool, top: int, above: bool) -> Iterator[pa.RecordBatch]:
        for batch in rows:
            mask = (pc.greater if above else pc.less_equal)(self._numbers(batch), top)
            if mask.true_count:
                yield batch.filter(mask) if mask.false_count else batch

    def incoming(self, patch: Patch) -> Incoming[str]:
        is_large = patch.rows.rows >= MANY_ROWS and patch.present is None
        if not (is_large and self._has_distinct_numbers(patch)) or (top := self._top()) is None:
            return super().incoming(patch)
        rows = self.dialect.temporary(f"{OWN_PREFIX}rows", self.layout.replicated)
        self.dialect.copy_in(rows, self.layout.replicated, self._side(patch.rows, top, above=False))
        self.dialect.prepare_join(rows, self.key)
        deleted = super().bring("deleted", self.key, patch.deleted) if patch.deleted.rows else None
        return _Split(rows, deleted, patch=patch, top=top)

    def merge(self, incoming: Incoming[str], soft: bool = False) -> Written:
        """Copies the rows that are above every key straight into the table, which is much quicker than to merge."""
        if not isinstance(incoming, _Split):
            return super().merge(incoming, soft)
        assert incoming.rows is not None
        above = self._side(incoming.patch.rows, incoming.top, above=True)
        # The commit may have altered the table or restored rows since.
        if (top := self._top()) is None or top > incoming.top:
            self.dialect.copy_in(incoming.rows, self.layout.replicated, above)
            self.dialect.prepare_join(incoming.rows, self.key)
            return super().merge(incoming, soft)
        # The rows come in the key's order, so look-ups are cheap. The planner would rather hash the whole table.
        self.dialect.execute("; ".join(f"SET LOCAL {setting} = off" for setting in _WHOLE_TABLE_PLANS))
        if soft or incoming.deleted is None:
            written = super().merge(incoming, soft)
        else:
            written = self._merge_and_delete(incoming.rows, incoming.deleted)
        self.dialect.execute("; ".join(f"SET LOCAL {setting} TO DEFAULT" for setting in _WHOLE_TABLE_PLANS))
        before = self._counted("inserted")
        self.insert(above)
        return replace(written, written=written.written + self._counted("inserted") - before)

    def _counted(self, done: str) -> int:
        [(count,)] = self.dialect.query(f"SELECT pg_stat_get_xact_tuples_{done}({literal(self.table)}::regclass)")
        return int(count)

    def _merge_and_delete(self, rows: str, deleted: str) -> Written:
        """Deletes in the same statement, so that each page of the table is read and written only once."""
        columns, before = self.layout.replicated, self._counted("deleted")
        # The join supplies NULLs of the columns' types. A cast would fail for a domain that is NOT NULL.
        keys = ", ".join(f"{'d' if column in self.key else 'r'}.{quote(column.name)}" for column in columns)
        both = (
            f"(SELECT {names(columns)}, false AS {_GONE} FROM {rows} "
            f"UNION ALL SELECT {keys}, true FROM {deleted} d LEFT JOIN {rows} r ON false ORDER BY {names(self.key)})"
        )
        changed = self._merge(both, columns, self.fresh, f"r.{_GONE}")
        gone = self._counted("deleted") - before
        return Written(changed - gone, gone)

    def upsert(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        version = cast(_Postgres, self.dialect).connection.info.server_version
        upsert = self._merge if version >= 150000 else super().upsert
        # More than 64 savepoints in a transaction slow down every reader, so only a further unique index gets one.
        if not self._may_collide():
            return upsert(rows, columns, values)
        self.dialect.execute("SAVEPOINT upsert")
        try:
            written = upsert(rows, columns, values)
            self.dialect.execute("RELEASE upsert")
            return written
        except psycopg.errors.UniqueViolation:
            self.dialect.execute("ROLLBACK TO upsert")
            # Deleting a row that others refer to could cascade.
            if self.dialect.query(f"SELECT FROM pg_constraint WHERE confrelid = {literal(self.table)}::regclass"):
                raise
        return self._reinsert(rows, columns, values) + super().upsert(rows, columns, values)

    def _may_collide(self) -> bool:
        key = [column.name for column in self.key]
        if cast(_Postgres, self.dialect).catalog.sole_keys.get(self.table) == set(key):
            return False
        query = _MAY_COLLIDE.format(table=literal(self.table), key=", ".join(map(literal, key)))
        return self.dialect.query(query) == [(True,)]

    def _merge(self, rows: str, columns: Sequence[TargetColumn], values: Values, gone: str = "") -> int:
        expressions = self.expressions(columns, values)
        deleting = f"WHEN MATCHED AND {gone} THEN DELETE WHEN NOT MATCHED AND {gone} THEN DO NOTHING " if gone else ""
        return self.dialect.execute(
            f"MERGE INTO {self.table} t USING {rows} r ON {self.same_key} {deleting}"
            f"WHEN MATCHED AND {self.outdated(columns)} THEN UPDATE SET {assignments(expressions)} "
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(expressions)}) VALUES ({', '.join(expressions.values())})"
        )

    def _reinsert(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        """Updates rows by deleting and inserting them. One by one, rows that trade unique values would collide."""
        computed = columns_where(self.dialect, self.table, "attgenerated <> ''")
        stored = [column for column in self.layout.columns if column.name not in computed]
        moved = self.dialect.temporary(f"{OWN_PREFIX}moved", stored)
        kept = {quote(column.name): f"t.{quote(column.name)}" for column in stored}
        typed = {quote(c.name): f"CAST({literal(text)} AS {c.type})" for c, text in values.items()}
        expressions = kept | self.expressions(columns, {}) | typed
        updated = self.dialect.execute(
            f"WITH old AS (DELETE FROM {self.table} t USING {rows} r "
            f"WHERE {self.same_key} AND {self.outdated(columns)} RETURNING {', '.join(expressions.values())}) "
            f"INSERT INTO {moved} SELECT * FROM old"
        )
        self.dialect.execute(
            f"INSERT INTO {self.table} ({', '.join(expressions)}) OVERRIDING SYSTEM VALUE SELECT * FROM {moved}"
        )
        self.dialect.execute(f"DROP TABLE {moved}")
        return updated
