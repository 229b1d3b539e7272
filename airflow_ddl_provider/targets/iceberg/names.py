"""Rejects the names of tables and columns that catalogs or readers cannot handle."""

from __future__ import annotations

import re

from pyiceberg.schema import make_compatible_name

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import Role, SchemaUpdate, TableLayout, TargetColumn

_RESERVED_BY_ARROW = {"__filename", "__fragment_index", "__batch_index", "__last_in_fragment"}
_RESERVED_BY_SPARK = {"_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"}
_SUGGESTED = {"synced_at": "_synced_at", "deleted_at": "_deleted_at", "deleted_flag": "_is_deleted"}
_RENAME = "Give it another name with TableOptions(column_names=...)."


def is_namespace(schema: str) -> bool:
    """Whether a schema's name is safe as that of a namespace, which becomes a folder of the warehouse."""
    return all(re.fullmatch(r"[^/\\?#%\x00-\x1f]+", level) for level in schema.split("."))


def refusal(layout: TableLayout, glue: bool) -> str | None:
    """Returns why the table cannot have these names and how to correct that, or None if it can."""
    identifier = layout.identifier
    if not is_namespace(identifier.schema) or (glue and "." in identifier.schema):
        return f"{identifier.schema} cannot be the name of a namespace. Choose another with target_schema."
    if glue and not identifier.name.isprintable():
        return f"Glue does not take the name {identifier.name!r}. Choose another with TableOptions(target_name=...)."
    in_files: dict[str, str] = {}
    for column in layout.columns:
        if (other := in_files.setdefault(make_compatible_name(column.name), column.name)) != column.name:
            return f"the columns {other} and {column.name} get the same name in a Parquet file. Take one: {_RENAME}"
    for column in (*layout.replicated, *layout.having(Role.SYNC)):
        if column.name in _RESERVED_BY_ARROW:
            return f"pyiceberg cannot read a table that has a column named {column.name}. {_remedy(column)}"
        if glue and not column.name.isprintable():
            return f"Glue does not take the column name {column.name!r}. {_remedy(column)}"
    return None


def require_readable_by_spark(schema_update: SchemaUpdate) -> None:
    """Raises TableError if a column is to get a name that Spark cannot read. An existing column may keep one."""
    had = {column.name for column in schema_update.before.columns} if schema_update.before else set()
    for column in (*schema_update.after.replicated, *schema_update.after.having(Role.SYNC)):
        if column.name in _RESERVED_BY_SPARK - had:
            raise TableError(
                f"Spark could not read {schema_update.after.identifier}: it reserves the name {column.name}.",
                _remedy(column),
            )


def _remedy(column: TargetColumn) -> str:
    if column.sync:
        return f'Choose another name, such as TableOptions({column.sync}="{_SUGGESTED[column.sync]}").'
    return _RENAME
