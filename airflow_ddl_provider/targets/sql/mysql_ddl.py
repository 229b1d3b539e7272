"""MySQL's statements for reshaping a table. Each commits by itself, so the changes go into as few as can be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.drivers.mysql import BINARY_COLLATION, literals
from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.targets.sql.dialect import Script, name_of, names, not_null_after_rows

MARK = "[airflow-ddl-provider]"
"""Ends the comment of a table that we created. The server has no id that would tell it from a later namesake."""
OPTIONS = f"ENGINE=InnoDB CHARACTER SET utf8mb4 {BINARY_COLLATION}"
ROW_ID = f"{OWN_PREFIX}row_id"
"""An invisible primary key, for a table that has no other on a server that requires one."""
ROW_ID_COLUMN = f"{quote(ROW_ID)} bigint NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */ /*M! INVISIBLE */ PRIMARY KEY"


def _comment(text: str, limit: int) -> str:
    # The catalog holds only Unicode's first plane.
    return "".join(letter if "\0" < letter <= "\uffff" else "?" for letter in text[:limit])


def _table_comment(layout: TableLayout) -> str:
    return "COMMENT " + literal(f"{_comment(layout.comment or '', 2000)} {MARK}".lstrip())


def _column(column: TargetColumn, nullable: bool, collate: bool = True) -> str:
    is_text = (column.type.native or "").partition("(")[0].endswith(("char", "text"))
    charset = f" CHARACTER SET utf8mb4 {BINARY_COLLATION}" if is_text and collate else ""
    comment = f" COMMENT {literal(_comment(column.comment, 1024))}" if column.comment else ""
    return f"{quote(column.name)} {column.type}{charset} {'NULL' if nullable else 'NOT NULL'}{comment}"


def create(layout: TableLayout, needs_key: bool) -> str:
    return f"CREATE TABLE {name_of(layout.identifier)} {definition(layout, needs_key)} {_table_comment(layout)}"


def definition(layout: TableLayout, needs_key: bool) -> str:
    parts = [_column(column, column.nullable, collate=False) for column in layout.columns]
    parts += [f"PRIMARY KEY ({names(layout.key_columns)})"] if layout.key else [ROW_ID_COLUMN] if needs_key else []
    return f"({', '.join(parts)}) {OPTIONS}"


def script(schema_update: SchemaUpdate, needs_key: bool, row_id: str | None, is_mariadb: bool) -> Script:
    """Returns the DDL. `needs_key` says that the server requires primary keys; `row_id` names the invisible one."""
    old, new = schema_update.before, schema_update.after
    if old is None:
        return Script([create(new, needs_key)])
    before, table = [], name_of(new.identifier)
    if schema_update.backup_table:
        backup_table = name_of(replace(new.identifier, name=schema_update.backup_table))
        columns = names(column for column, _ in schema_update.pairs)
        options = f"({ROW_ID_COLUMN}) {OPTIONS}" if needs_key else OPTIONS
        before.append(
            f"CREATE TABLE IF NOT EXISTS {backup_table} {options} AS SELECT {columns} FROM {name_of(old.identifier)}"
        )
    if clauses := [*_alters(schema_update, old)]:
        if needs_key and not row_id and not schema_update.externally_managed and (schema_update.rekeyed or not old.key):
            clauses, row_id = [*clauses, f"ADD COLUMN {ROW_ID_COLUMN}"], ROW_ID
        before.append(f"ALTER TABLE {name_of(old.identifier)} {', '.join(clauses)}")
    if filled := [column for column in schema_update.added if column.id in schema_update.initial_defaults]:
        before.append(f"ALTER TABLE {table} {', '.join(_without_default(column, is_mariadb) for column in filled)}")
    finish = [*_finish(schema_update, row_id)]
    return Script(before, [f"ALTER TABLE {table} {', '.join(finish)}"] if finish else [])


def _default(column: TargetColumn, text: str) -> str:
    value = literals(pa.array([text], STRING), column.type)[0].as_py()
    # Oracle's MySQL takes a default for a long type only as an expression.
    return f"({value})" if column.type.native in ("longtext", "longblob") else str(value)


def _without_default(column: TargetColumn, is_mariadb: bool) -> str:
    # After DROP DEFAULT, Oracle's MySQL refuses an INSERT that leaves out even a nullable column, such as a kept one.
    if column.nullable and not is_mariadb:
        return f"MODIFY COLUMN {_column(column, True)}"
    return f"ALTER COLUMN {quote(column.name)} DROP DEFAULT"


def _alters(schema_update: SchemaUpdate, old: TableLayout) -> Iterator[str]:
    """Yields the clauses of one ALTER TABLE. All use the columns' old names, so two columns can swap theirs."""
    new = schema_update.after
    if schema_update.rekeyed and old.key and not schema_update.externally_managed:
        yield "DROP PRIMARY KEY"
    for column in schema_update.removed:
        yield f"DROP COLUMN {quote(column.name)}"
    for was, column in schema_update.pairs:
        nullable = was.nullable or column.nullable
        if was.field_id != column.field_id:
            yield f"DROP COLUMN {quote(was.name)}"
            earlier = [other for _, other in schema_update.pairs[: schema_update.pairs.index((was, column))]]
            yield f"ADD COLUMN {_column(column, True)} {f'AFTER {quote(earlier[-1].name)}' if earlier else 'FIRST'}"
        elif (was.type.native, was.nullable) != (column.type.native, nullable) or (
            was.comment != column.comment and not schema_update.externally_managed
        ):
            yield (
                f"CHANGE COLUMN {quote(was.name)} "
                f"{_column(column, nullable, collate=not schema_update.externally_managed)}"
            )
        elif was.name != column.name:
            yield f"RENAME COLUMN {quote(was.name)} TO {quote(column.name)}"
    for column in schema_update.added:
        if column.id in schema_update.initial_defaults:
            yield (
                f"ADD COLUMN {_column(column, column.nullable)} DEFAULT "
                f"{_default(column, schema_update.initial_defaults[column.id])}"
            )
        else:
            yield f"ADD COLUMN {_column(column, True)}"
    if new.comment != old.comment and not schema_update.externally_managed:
        yield _table_comment(new)
    if new.identifier != old.identifier:
        yield f"RENAME TO {name_of(new.identifier)}"


def _finish(schema_update: SchemaUpdate, row_id: str | None) -> Iterator[str]:
    """Yields the clauses that can only run once the rows are written."""
    for column in not_null_after_rows(schema_update):
        yield f"MODIFY COLUMN {_column(column, False)}"
    if schema_update.after.key and schema_update.rekeyed and not schema_update.externally_managed:
        if row_id:
            yield f"DROP PRIMARY KEY, DROP COLUMN {quote(row_id)}"
        yield f"ADD PRIMARY KEY ({names(schema_update.after.key_columns)})"
