"""DuckDB as a source and as a target."""

import re
from contextlib import closing
from functools import cache

import sqlalchemy as sa

from airflow_ddl_provider import targets
from tests.support.contract import Column, Database, Source, Target, plain_float, quote

KINDS = {
    "BOOLEAN": "boolean",
    "TINYINT": "integer",
    "SMALLINT": "integer",
    "INTEGER": "integer",
    "BIGINT": "integer",
    "UTINYINT": "integer",
    "USMALLINT": "integer",
    "UINTEGER": "integer",
    "UBIGINT": "decimal",
    "FLOAT": "double",
    "DOUBLE": "double",
    "DECIMAL": "decimal",
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMP": "timestamp",
    "TIMESTAMP_S": "timestamp",
    "TIMESTAMP WITH TIME ZONE": "timestamptz",
    "UUID": "uuid",
    "BLOB": "bytes",
}
AS_THEY_COME = ("boolean", "integer", "double", "bytes")
STAND_INS = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}


class DuckdbDatabase(Database):
    """One process at a time can have the file open, so this holds no connection."""

    schema = "main"

    def __init__(self, name, folder, servers):
        self.path = folder / f"{name}.duckdb"
        self.connection = {"conn_type": "duckdb", "host": str(self.path)}
        # Two connections of one process must be configured alike, so ours are opened as the product's are.
        self._engine = sa.create_engine(f"duckdb:///{self.path}", poolclass=sa.NullPool)
        self.sql("SELECT 1")

    def sql(self, statements, parameters=None):
        with closing(self._engine.raw_connection()) as pooled:
            connection = pooled.driver_connection
            connection.execute("SET TimeZone = 'UTC'")
            return connection.execute(statements, parameters).fetchall()

    def tables(self):
        found = self.sql("SELECT schema_name || '.' || table_name FROM duckdb_tables() WHERE table_name !~ '_ddl_.*'")
        return sorted(name for (name,) in found)

    def describe(self, table):
        query = (
            "SELECT column_name, data_type, is_nullable FROM duckdb_columns() WHERE schema_name = ? AND table_name = ?"
        )
        return [
            Column(name, type_, KINDS.get(re.sub(r"\([\d,]+\)$", "", type_), "text"), nullable, (table, name))
            for name, type_, nullable in self.sql(query, self.split(table))
        ]

    def cells(self, table, where="1 = 1"):
        selected = [
            quote(column.name) if column.kind in AS_THEY_COME else f"{quote(column.name)}::VARCHAR"
            for column in self.describe(table)
        ]
        rows = self.sql(f"SELECT {', '.join(selected)} FROM {quote(*self.split(table))} WHERE {where}")
        return [tuple(plain_float(cell) if isinstance(cell, float) else cell for cell in row) for row in rows]

    def close(self):
        pass


class DuckdbSource(DuckdbDatabase, Source):
    def __init__(self, name, folder, servers):
        # Opening the file is slow, and only `sql` changes a source.
        self.tables, self.describe = cache(self.tables), cache(self.describe)
        super().__init__(name, folder, servers)

    def sql(self, statements, parameters=None):
        if re.search(r"\b(CREATE|ALTER|DROP)\b", statements, re.IGNORECASE):
            self.tables.cache_clear()
            self.describe.cache_clear()
        return super().sql(statements, parameters)

    def kinds(self, column, cells):
        return {column.kind}

    def value(self, cell, kind):
        return re.sub(r" \(BC\)(.*)", r"\1 BC", cell) if kind in ("date", "timestamp", "timestamptz") else cell


class DuckdbTarget(DuckdbDatabase, Target):
    def read(self, table):
        return self.cells(table)

    def kind_for(self, kind):
        return {"float": "double", "uuid": "text"}.get(kind, kind)

    def stored(self, value, kind):
        return with_stand_in(value, kind)


def without_dialect(monkeypatch):
    """Has the product write to DuckDB as it does to any database that it knows only through SQLAlchemy."""
    monkeypatch.delitem(targets._BY_CONN_TYPE, "duckdb")


def with_stand_in(value, kind):
    """Infinity as a target without it has it."""
    clock = {"date": "", "timestamp": " 00:00:00", "timestamptz": " 00:00:00+00"}
    return STAND_INS[value] + clock[kind] if kind in clock and value in STAND_INS else value
