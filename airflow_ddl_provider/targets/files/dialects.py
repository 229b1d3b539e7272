"""The dialects in which files can be written."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

from airflow_ddl_provider.drivers import Endpoint, literal, quote
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.model.layout import SchemaUpdate, TargetColumn
from airflow_ddl_provider.targets.files.target import ScriptTarget
from airflow_ddl_provider.targets.sql import postgres_ddl, sqlite_ddl
from airflow_ddl_provider.targets.sql.dialect import Script, names
from airflow_ddl_provider.targets.sql.postgres_ddl import PostgresRules
from airflow_ddl_provider.targets.sql.sqlite import SqliteRules


class PostgresScripts(PostgresRules, ScriptTarget):
    session = (
        "SET client_encoding = 'UTF8'",
        "SET standard_conforming_strings = on",
        "SET IntervalStyle = postgres",
        "SET TimeZone = 'UTC'",
        "SET lc_monetary = 'C'",
    )

    def script(self, schema_update: SchemaUpdate) -> Script:
        script, schema = postgres_ddl.script(schema_update), schema_update.after.identifier.schema
        if schema_update.before and schema_update.before.identifier.schema == schema:
            return script
        return Script([f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}", *script.before], script.after)

    def constants(self, values: pa.Array) -> list[str]:
        return [literal(text) for text in values.to_pylist()]

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        return f"ROW({names(columns, 't.')})::record *<> ROW({names(columns, 'excluded.')})::record"


class SqliteScripts(SqliteRules, ScriptTarget):
    # So that a view does not stop a table from being rebuilt under it.
    session = ("PRAGMA legacy_alter_table = ON",)

    def script(self, schema_update: SchemaUpdate) -> Script:
        return sqlite_ddl.script(schema_update)

    def constants(self, values: pa.Array) -> list[str]:
        return [sqlite_ddl.constant(value) for value in values.to_pylist()]

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        return f"({names(columns, 't.')}) IS NOT ({names(columns, 'excluded.')})"

    def key_list(self, rows: str) -> str:
        return f"(VALUES{rows})"


_DIALECTS: dict[str, Callable[[Endpoint], ScriptTarget]] = {"postgresql": PostgresScripts, "sqlite": SqliteScripts}


def open_scripts(endpoint: Endpoint) -> ScriptTarget:
    dialect = str(endpoint.fields["extra"].get("dialect", "postgresql")).strip().lower()
    if (kind := _DIALECTS.get("postgresql" if dialect == "postgres" else dialect)) is None:
        raise SetupError(
            f"Connection {endpoint.conn_id} asks for SQL files in the dialect {dialect}.",
            f'Set "dialect" in its extra to {" or ".join(_DIALECTS)}.',
        )
    return kind(endpoint)
