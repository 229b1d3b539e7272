"""Merges rows into a PostgreSQL table in one pass."""

from __future__ import annotations

from collections.abc import Sequence

import psycopg

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.targets.sql.dialect import Dialect
from airflow_ddl_provider.targets.sql.merging import SqlMerger, Values, assignments


def columns_where(dialect: Dialect, table: str, condition: str) -> list[str]:
    """Returns the names of the table's columns whose row in pg_attribute meets the condition."""
    query = f"SELECT attname FROM pg_attribute WHERE attrelid = {literal(table)}::regclass AND ({condition})"
    return [name for (name,) in dialect.query(query)]


class PostgresMerger(SqlMerger):
    def upsert(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        [(version,)] = self.dialect.query("SELECT current_setting('server_version_num')::int")
        self.dialect.execute("SAVEPOINT upsert")
        try:
            return self._merge(rows, columns, values) if version >= 150000 else super().upsert(rows, columns, values)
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
