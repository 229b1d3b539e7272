"""Merges rows into a PostgreSQL table in one pass."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Protocol, cast

import psycopg

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.targets.sql.dialect import Dialect
from airflow_ddl_provider.targets.sql.merging import SqlMerger, Values, assignments

FEW_ROWS, FEW_BYTES = 200, 256 << 10

# Two rows can trade values only in a unique index other than the key's. A partition may have one of its own.
_MAY_COLLIDE = """
SELECT current_setting('server_version_num')::int, relhassubclass OR EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND (NOT indisprimary OR EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey) AND attname NOT IN ({key})
    ))
) FROM pg_class c WHERE oid = {table}::regclass
"""


class _Settings(Protocol):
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
        cast(_Settings, self.dialect).set_local(setting, json.dumps(records, ensure_ascii=False))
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

    def upsert(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        key = ", ".join(literal(column.name) for column in self.key)
        [(version, may_collide)] = self.dialect.query(_MAY_COLLIDE.format(table=literal(self.table), key=key))
        upsert = self._merge if version >= 150000 else super().upsert
        # More than 64 savepoints in a transaction slow down every reader, so only a further unique index gets one.
        if not may_collide:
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

    def _merge(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        expressions = self.expressions(columns, values)
        return self.dialect.execute(
            f"MERGE INTO {self.table} t USING {rows} r ON {self.same_key} "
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
