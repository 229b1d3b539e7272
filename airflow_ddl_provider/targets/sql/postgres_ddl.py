"""PostgreSQL's rules, and its DDL. A table is altered in place, so that views, grants and indexes stay."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.drivers.postgres_types import spelling_of, type_of
from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout
from airflow_ddl_provider.model.types import Kind, Type, widens
from airflow_ddl_provider.rows.values import Converted, refusing
from airflow_ddl_provider.targets.base import Target
from airflow_ddl_provider.targets.sql.dialect import Script, name_of, names, not_null_after_rows


class PostgresRules(Target):
    """What PostgreSQL can hold and do."""

    name_limit = 63

    def map_type(self, type_: Type, key: bool) -> Type:
        return type_of(spelling_of(type_))

    def promotes(self, old: Type, new: Type) -> bool:
        if widens(old, new) or new.native == "text":
            return True
        if old.kind == new.kind == Kind.DECIMAL and old.size and new.size:
            old_scale, new_scale = old.scale or 0, new.scale or 0
            return old_scale <= new_scale and old.size - old_scale <= new.size - new_scale
        return (old.native, new.native) in {
            ("real", "double precision"),
            ("date", "timestamp without time zone"),
            ("timestamp without time zone", "timestamp with time zone"),
            *((integer, "numeric") for integer in ("smallint", "integer", "bigint")),
        }

    def refuses(self, layout: TableLayout) -> str | None:
        for column in layout.columns:
            if column.name in ("ctid", "tableoid", "xmin", "xmax", "cmin", "cmax"):
                return f"{column.name} is a system column there. Rename it with TableOptions(column_names=...)."
        return super().refuses(layout)

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        data = texts.buffers()[2]
        if type_.kind in (Kind.TEXT, Kind.OTHER) and data is not None and b"\0" in data.to_pybytes():
            converted = refusing(texts, pc.match_substring(texts, "\0"))
            return replace(converted, cause="has a zero byte (0x00), which PostgreSQL cannot store in text")
        return Converted(texts)


def create(layout: TableLayout) -> str:
    columns = (f"{quote(s.name)} {s.type}{'' if s.nullable else ' NOT NULL'}" for s in layout.columns)
    return f"CREATE TABLE {name_of(layout.identifier)} ({', '.join(columns)})"


def script(schema_update: SchemaUpdate) -> Script:
    before = (
        [create(schema_update.after)]
        if schema_update.before is None
        else list(_alters(schema_update, schema_update.before))
    )
    return Script(before, list(_finish(schema_update)))


def _alters(schema_update: SchemaUpdate, old: TableLayout) -> Iterator[str]:
    identifier, new = old.identifier, schema_update.after
    if schema_update.backup_table:
        columns = names(column for column, _ in schema_update.pairs)
        backup_table = name_of(replace(new.identifier, name=schema_update.backup_table))
        yield f"CREATE TABLE {backup_table} AS SELECT {columns} FROM {name_of(identifier)}"
    if identifier.schema != new.identifier.schema:
        yield f"ALTER TABLE {name_of(identifier)} SET SCHEMA {quote(new.identifier.schema)}"
        for name in schema_update.backup_tables:
            yield (
                f"ALTER TABLE IF EXISTS {name_of(replace(identifier, name=name))} "
                f"SET SCHEMA {quote(new.identifier.schema)}"
            )
        identifier = replace(identifier, schema=new.identifier.schema)
    if identifier.name != new.identifier.name:
        yield f"ALTER TABLE {name_of(identifier)} RENAME TO {quote(new.identifier.name)}"
    alter = f"ALTER TABLE {name_of(new.identifier)}"
    if schema_update.clear:
        # Not TRUNCATE, after which a reader with an older snapshot would see no rows.
        yield f"DELETE FROM {name_of(new.identifier)}"
    if schema_update.rekeyed and old.key and not schema_update.externally_managed:
        yield f"{alter} DROP CONSTRAINT {quote(old.key_name)}" if old.key_name else _drop_key(name_of(new.identifier))
    for column in schema_update.removed:
        yield f"{alter} DROP COLUMN {quote(column.name)}"
    for name, new_name in schema_update.renames():
        yield f"{alter} RENAME COLUMN {quote(name)} TO {quote(new_name)}"
    retypes = []
    for was, column in schema_update.pairs:
        alter_column, rebuilt = f"ALTER COLUMN {quote(column.name)}", was.field_id != column.field_id
        if not was.nullable and (column.nullable or rebuilt):
            yield f"{alter} {alter_column} DROP NOT NULL"
        if was.type.native != column.type.native or rebuilt:
            retypes.append(f"{alter_column} TYPE {column.type}{' USING NULL' if rebuilt else ''}")
    if retypes:
        yield f"{alter} {', '.join(retypes)}"
    for column in schema_update.added:
        add = f"{alter} ADD COLUMN {quote(column.name)} {column.type}"
        if column.id in schema_update.initial_defaults:
            # A constant default fills the old rows without touching them.
            default = literal(schema_update.initial_defaults[column.id])
            yield f"{add} DEFAULT {default}{'' if column.nullable else ' NOT NULL'}"
            yield f"{alter} ALTER COLUMN {quote(column.name)} DROP DEFAULT"
        else:
            yield add


def _drop_key(table: str) -> str:
    """Returns a statement that drops a primary key whose name we do not know."""
    statement = (
        "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint "
        f"WHERE conrelid = {literal(table)}::regclass AND contype = 'p'"
    )
    return f"DO {literal(f'BEGIN EXECUTE ({statement}); END')}"


def _finish(schema_update: SchemaUpdate) -> Iterator[str]:
    old, new = schema_update.before, schema_update.after
    table = name_of(new.identifier)
    was = {column.id: before for before, column in schema_update.pairs}
    for column in not_null_after_rows(schema_update):
        yield f"ALTER TABLE {table} ALTER COLUMN {quote(column.name)} SET NOT NULL"
    if new.key and (old is None or (schema_update.rekeyed and not schema_update.externally_managed)):
        yield f"ALTER TABLE {table} ADD PRIMARY KEY ({names(new.key_columns)})"
    if new.comment != (old.comment if old else None):
        yield f"COMMENT ON TABLE {table} IS {literal(new.comment)}"
    for column in new.columns:
        if column.comment != (was[column.id].comment if column.id in was else None):
            yield f"COMMENT ON COLUMN {table}.{quote(column.name)} IS {literal(column.comment)}"
