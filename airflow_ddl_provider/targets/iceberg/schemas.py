"""Converts between layouts and Iceberg schemas, and holds Iceberg's rules for changing a schema."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from pyiceberg import types as ice
from pyiceberg.schema import Schema

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model.layout import SchemaUpdate, Stamp, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import ANY_NUMBER_SIZES, TEXT, Kind, Type

DIALECT = "iceberg"
PREFIX = "ddl_provider."

_PRIMITIVES: dict[str, tuple[Type, ice.PrimitiveType]] = {
    str(iceberg): (Type(kind, size, dialect=DIALECT, native=str(iceberg)), iceberg)
    for iceberg, kind, size in [
        (ice.BooleanType(), Kind.BOOLEAN, None),
        (ice.IntegerType(), Kind.INTEGER, 32),
        (ice.LongType(), Kind.INTEGER, 64),
        (ice.FloatType(), Kind.FLOAT, 32),
        (ice.DoubleType(), Kind.FLOAT, 64),
        (ice.StringType(), Kind.TEXT, None),
        (ice.BinaryType(), Kind.BYTES, None),
        (ice.DateType(), Kind.DATE, None),
        (ice.TimeType(), Kind.TIME, 6),
        (ice.TimestampType(), Kind.TIMESTAMP, 6),
        (ice.TimestamptzType(), Kind.TIMESTAMPTZ, 6),
        (ice.UUIDType(), Kind.UUID, None),
    ]
}


def type_of(iceberg: ice.IcebergType) -> Type:
    if isinstance(iceberg, ice.DecimalType):
        return Type(Kind.DECIMAL, iceberg.precision, iceberg.scale, dialect=DIALECT, native=str(iceberg))
    if isinstance(iceberg, ice.ListType) and not iceberg.element_required:
        element = type_of(iceberg.element_type)
        if element.kind not in (Kind.LIST, Kind.OTHER):
            return _list_of(element)
    known = _PRIMITIVES.get(str(iceberg))
    return known[0] if known else Type(Kind.OTHER, dialect=DIALECT, native=str(iceberg))


def _list_of(element: Type) -> Type:
    return Type(Kind.LIST, dialect=DIALECT, native=f"list<{element}>", element=element)


def iceberg_type(type_: Type, element_id: int = 0) -> ice.IcebergType:
    if type_.element:
        return ice.ListType(element_id, iceberg_type(type_.element), element_required=False)
    if type_.kind == Kind.DECIMAL:
        return ice.DecimalType(type_.size or 0, type_.scale or 0)
    return _PRIMITIVES[type_.native or ""][1]


def map_type(type_: Type) -> Type:
    """Returns the type of a new column. A time is text, because Spark cannot open a table that has Iceberg's."""
    return nearest(TEXT if type_.kind == Kind.TIME else type_)


def preferred_types(logical: Type) -> list[Type]:
    """Returns the types that suit these values better than `string` does. Each holds some that those before cannot."""
    if logical.element:
        elements = [*preferred_types(logical.element), map_type(TEXT)]
        return [_list_of(element) for element in dict.fromkeys(elements)]
    if logical.kind == Kind.DECIMAL and logical.size is None:
        return [type_of(ice.DecimalType(*size)) for size in ANY_NUMBER_SIZES]
    return [map_type(logical)]


def nearest(type_: Type) -> Type:
    """Returns Iceberg's counterpart of a type, or `string` if it has none."""
    size, scale = type_.size, type_.scale or 0
    match type_.kind:
        case Kind.INTEGER:
            name = "int" if size and size <= 32 else "long"
        case Kind.FLOAT:
            name = "float" if size == 32 else "double"
        case Kind.DECIMAL if size and 0 <= scale <= size <= 38:
            return type_of(ice.DecimalType(size, scale))
        case Kind.BYTES:
            name = "binary"
        case _:
            name = type_.kind if type_.kind in _PRIMITIVES else "string"
    return _PRIMITIVES[name][0]


def promotes(old: Type, new: Type) -> bool:
    """Whether Iceberg allows this type change. pyiceberg would also accept a new scale, and then read wrong values."""
    if old.element and new.element:
        return promotes(old.element, new.element)
    if old.kind == new.kind == Kind.DECIMAL:
        return old.scale == new.scale and (old.size or 0) <= (new.size or 0)
    return old.native == new.native or (old.native, new.native) in {("int", "long"), ("float", "double")}


def layout_of(identifier: TableIdentifier, schema: Schema, last_id: int) -> TableLayout:
    columns = (
        TargetColumn(f.field_id, f.field_id, f.name, type_of(f.field_type), f.optional, f.doc) for f in schema.fields
    )
    return TableLayout(identifier, tuple(columns), last_id=last_id)


def schema_of(layout: TableLayout, current: Schema | None) -> Schema:
    """Returns the layout's Iceberg schema. Types that we do not map, such as a user's struct, come from `current`.

    A list's element has a field id of its own. A new one gets the next after the layout's, as in a catalog's new table.
    """
    held = {field.field_id: field.field_type for field in current.fields} if current else {}
    taken = {column.field_id for column in layout.columns}
    element_ids = {
        id_: type_.element_id
        for id_, type_ in held.items()
        if isinstance(type_, ice.ListType) and type_.element_id not in taken
    }
    free_ids = (id_ for id_ in count(layout.last_id + 1) if id_ not in element_ids.values())

    def field_type(column: TargetColumn) -> ice.IcebergType:
        if column.type.kind == Kind.OTHER and column.field_id in held:
            return held[column.field_id]
        element_id = (element_ids.get(column.field_id) or next(free_ids)) if column.type.element else 0
        return iceberg_type(column.type, element_id)

    key = layout.key_columns
    identifiable = all(column.type.kind != Kind.FLOAT and not column.nullable for column in key)
    return Schema(
        *(ice.NestedField(s.field_id, s.name, field_type(s), not s.nullable, s.comment) for s in layout.columns),
        identifier_field_ids=[column.field_id for column in key] if identifiable else [],
    )


def same(one: Schema, other: Schema) -> bool:
    """Whether a catalog treats two schemas as equal. Unlike pyiceberg, Java ignores the order of identifier fields."""
    return one.fields == other.fields and set(one.identifier_field_ids) == set(other.identifier_field_ids)


def properties(stamp: Stamp) -> dict[str, str]:
    """Returns table properties that record the source's key, constraints, types and comment. Nothing enforces them."""
    layout = stamp.layout
    declared = {column.name: str(stamp.source.column(column.source or "").type) for column in layout.replicated}
    recorded = {
        f"{PREFIX}primary_key": [column.name for column in layout.key_columns],
        f"{PREFIX}constraints": layout.constraints,
        f"{PREFIX}declared_types": declared,
    }
    comment = {"comment": layout.comment} if layout.comment else {}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in recorded.items()} | comment


def statements(schema_update: SchemaUpdate) -> Iterator[str]:
    """Yields the schema update as SQL. The statements are for people to read, and are never run."""
    old, new = schema_update.before, schema_update.after
    table = quote(new.identifier.schema, new.identifier.name)
    if old is None:
        yield f"CREATE TABLE {table} ({', '.join(map(_definition, new.columns))}){_partitioned(new)}"
        return
    alter = f"ALTER TABLE {table}"
    if old.identifier != new.identifier:
        yield f"ALTER TABLE {quote(old.identifier.schema, old.identifier.name)} RENAME TO {table}"
    if schema_update.backup_table:
        yield f"{alter} CREATE TAG {quote(schema_update.backup_table)}"
    yield from (f"{alter} DROP COLUMN {quote(target_column.name)}" for target_column in schema_update.removed)
    yield from (f"{alter} RENAME COLUMN {quote(name)} TO {quote(to)}" for name, to in schema_update.renames())
    for was, target_column in schema_update.pairs:
        column = f"{alter} ALTER COLUMN {quote(target_column.name)}"
        if was.field_id != target_column.field_id:
            yield f"{alter} REPLACE COLUMN {_definition(target_column)}"
            was = replace(target_column, comment=was.comment)
        if was.type != target_column.type:
            yield f"{column} TYPE {target_column.type}"
        if was.nullable != target_column.nullable:
            yield f"{column} {'DROP' if target_column.nullable else 'SET'} NOT NULL"
        if was.comment != target_column.comment:
            yield f"{column} COMMENT {literal(target_column.comment)}"
    for target_column in schema_update.added:
        yield f"{alter} ADD COLUMN {_definition(target_column)}"
        if target_column.id in schema_update.initial_defaults:
            yield (
                f"UPDATE {table} SET {quote(target_column.name)} = "
                f"{literal(schema_update.initial_defaults[target_column.id])}"
            )
    if schema_update.rekeyed:
        yield (
            f"{alter} SET IDENTIFIER FIELDS "
            f"({', '.join(quote(target_column.name) for target_column in new.key_columns)})"
        )
    if old.partition != new.partition:
        yield f"{alter} SET{_partitioned(new) or ' UNPARTITIONED'}"
    if old.comment != new.comment:
        yield f"COMMENT ON TABLE {table} IS {literal(new.comment)}"


def _partitioned(layout: TableLayout) -> str:
    fields = ", ".join(f"{p.transform}({quote(layout.column(p.column_id).name)})" for p in layout.partition)
    return f" PARTITIONED BY ({fields})" if fields else ""


def _definition(column: TargetColumn) -> str:
    return f"{quote(column.name)} {column.type}{'' if column.nullable else ' NOT NULL'}"
