"""SQLite's statements for reshaping a table. What its ALTER TABLE cannot do is done by copying the table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.rows.values import STRING, typed
from airflow_ddl_provider.targets.sql.dialect import Script, name_of, names

MARK = "/* airflow-ddl-provider */"
"""Stays in the table's definition through ALTERs, and tells our table from another of its name."""

REBUILT = TableIdentifier("", f"{OWN_PREFIX}rebuilt")


class CreateCopy(str):
    """The step that begins a rebuild. The target adds to it what people have added to the table's definition."""


class RenameCopy(str):
    """The step that ends a rebuild. After it the target creates the table's indexes and triggers again."""


def create(layout: TableLayout) -> str:
    # Someone else's column may have no type, and TEXT would turn its numbers into texts.
    columns = [f"{quote(s.name)} {s.type.native}{'' if s.nullable else ' NOT NULL'}" for s in layout.columns]
    key = [f"PRIMARY KEY ({names(layout.key_columns)})"] if layout.key else []
    return f"CREATE TABLE {name_of(layout.identifier)} ({MARK} {', '.join(columns + key)})"


def script(schema_update: SchemaUpdate) -> Script:
    old, new = schema_update.before, schema_update.after
    if old is None:
        return Script([create(new)])
    was = {column.id: before for before, column in schema_update.pairs}

    def meanwhile(column: TargetColumn) -> TargetColumn:
        # A column can be NOT NULL only once its rows are written.
        before = was.get(column.id)
        loose = before is None or before.nullable or before.field_id != column.field_id
        # Rows that are restored into a cleared table may lack the value too.
        empty = schema_update.clear and not schema_update.may_restore
        return replace(column, nullable=column.nullable or (loose and not empty))

    between = replace(new, columns=tuple(map(meanwhile, new.columns)))
    copied = not schema_update.externally_managed and (
        schema_update.rekeyed
        or bool(schema_update.rebuilt)
        or any(column.id not in was and not column.nullable for column in between.columns)
        or any(_definition(was[column.id]) != _definition(column) for column in between.columns if column.id in was)
    )
    before = list(_alters(schema_update, old, copied))
    if copied:
        stay = [column for earlier, column in schema_update.pairs if earlier.field_id == column.field_id]
        before += _rebuild(between, [] if schema_update.clear else stay)
    for column in schema_update.added:
        if column.id in schema_update.initial_defaults and (copied or not column.sync):
            before.append(
                f"UPDATE {name_of(new.identifier)} SET {quote(column.name)} = "
                f"{_fill(column, schema_update.initial_defaults[column.id])}"
            )
    return Script(
        before, _rebuild(new, list(new.columns)) if between != new and not schema_update.externally_managed else []
    )


def _definition(column: TargetColumn) -> tuple[object, ...]:
    return column.type.native, column.nullable


def _alters(schema_update: SchemaUpdate, old: TableLayout, copied: bool) -> Iterator[str]:
    table = name_of(schema_update.after.identifier)
    if schema_update.backup_table:
        columns = names(column for column, _ in schema_update.pairs)
        yield f"CREATE TABLE {quote(schema_update.backup_table)} AS SELECT {columns} FROM {name_of(old.identifier)}"
    if old.identifier != schema_update.after.identifier:
        # By way of another name, because SQLite refuses a change of letter case alone.
        yield f"ALTER TABLE {name_of(old.identifier)} RENAME TO {quote(OWN_PREFIX + 'renamed')}"
        yield f"ALTER TABLE {quote(OWN_PREFIX + 'renamed')} RENAME TO {table}"
    if schema_update.clear:
        yield f"DELETE FROM {table}"
    # Out of the way first: a new column may want the name, and the last column cannot be dropped.
    parked = {column.name: f"{OWN_PREFIX}{column.id}" for column in schema_update.removed}
    for name, new_name in [*parked.items(), *schema_update.renames()]:
        yield f"ALTER TABLE {table} RENAME COLUMN {quote(name)} TO {quote(new_name)}"
    if not copied:
        for column in schema_update.added:
            # A default fills old rows without touching them. It cannot be dropped, so only our own columns get one.
            text = schema_update.initial_defaults.get(column.id) if column.sync else None
            default = "" if text is None else f" DEFAULT {_fill(column, text)}"
            yield f"ALTER TABLE {table} ADD COLUMN {quote(column.name)} {column.type}{default}"
        yield from (f"ALTER TABLE {table} DROP COLUMN {quote(name)}" for name in parked.values())


def _rebuild(layout: TableLayout, stay: list[TargetColumn]) -> list[str]:
    table, copy = name_of(layout.identifier), name_of(REBUILT)
    return [
        CreateCopy(create(replace(layout, identifier=REBUILT))),
        *([f"INSERT INTO {copy} ({names(stay)}) SELECT {names(stay)} FROM {table}"] if stay else []),
        f"DROP TABLE {table}",
        RenameCopy(f"ALTER TABLE {copy} RENAME TO {table}"),
    ]


def _fill(column: TargetColumn, text: str) -> str:
    value = typed(pa.array([text], STRING), column.type).values[0].as_py()
    return constant(int(value) if isinstance(value, bool) else value)


def constant(value: str | bytes | int | float | None) -> str:
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, str) and ("\0" in value or "\r" in value):
        # SQLite's shell ends a line at either.
        return f"CAST({constant(value.encode())} AS TEXT)"
    if isinstance(value, float):
        return _real(value)
    return str(value) if isinstance(value, int) else literal(value)


def _real(number: float) -> str:
    if not math.isfinite(number):
        return "'NaN'" if math.isnan(number) else "9e999" if number > 0 else "-9e999"
    if Decimal(repr(number)) == Decimal(number):
        return repr(number)
    # SQLite's reading of decimal digits can be off by one bit. Scaling an integer by powers of two cannot.
    fraction, exponent = math.frexp(number)
    whole, rest = divmod(abs(exponent - 53), 62)
    steps = "".join(f" {'*' if exponent > 53 else '/'} {2**bits}" for bits in [62] * whole + [rest])
    return f"(CAST({int(fraction * 2**53)} AS REAL){steps} /* {number!r} */)"
