"""Applies the table properties that the options ask for, and reads those that bear on how we write."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model import table_properties as names
from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout

FILE_BYTES = 128 << 20
GROUP_BYTES = 16 << 20
SORTED_GROUP_ROWS = 16_384
"""Row groups that are sorted by key are this short, because finding one key reads all the keys of its group."""
DEFAULTS = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "10"}
"""The properties that a new table gets, unless the options say otherwise. Each metadata file lists every snapshot."""


@dataclass(frozen=True)
class WriteOptions:
    copy_on_write: bool
    codec: str
    level: int | None
    file_bytes: int
    group_bytes: int
    sorted_group_rows: int

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> WriteOptions:
        """Reads a table's properties. Others may have set them, so a number that makes no sense is ignored."""
        codec, level = properties.get(names.CODEC, "zstd").lower(), number(properties, names.LEVEL)
        file_bytes = number(properties, names.FILE_SIZE) or FILE_BYTES
        return cls(
            copy_on_write=properties.get(names.MERGE_MODE, "").lower() == "copy-on-write",
            codec="none" if codec == "uncompressed" else codec,
            level=level if level in names.LEVELS.get(codec, ()) else None,
            file_bytes=file_bytes,
            group_bytes=min(number(properties, names.GROUP_SIZE) or GROUP_BYTES, file_bytes),
            sorted_group_rows=sys.maxsize if number(properties, names.GROUP_SIZE) else SORTED_GROUP_ROWS,
        )


def number(properties: Mapping[str, str], name: str) -> int | None:
    text = properties.get(name, "")
    return int(text) if text.isascii() and text.isdigit() else None


def dropped(before: TableLayout | None, after: TableLayout) -> list[str]:
    """Returns the properties that the options have set, and no longer name."""
    return sorted(dict(before.properties).keys() - dict(after.properties).keys()) if before else []


def changes(before: TableLayout | None, after: TableLayout) -> tuple[dict[str, str], list[str]]:
    """Returns the properties that a commit sets, and those that it removes."""
    gone = dropped(before, after)
    restored = {name: DEFAULTS[name] for name in gone if name in DEFAULTS}
    return restored | dict(after.properties), [name for name in gone if name not in restored]


def after_commit(current: Mapping[str, str], before: TableLayout | None, after: TableLayout) -> dict[str, str]:
    """Returns the properties that a table has once it has the layout `after`."""
    updates, removals = changes(before, after)
    return {name: value for name, value in current.items() if name not in removals} | updates


def statements(schema_update: SchemaUpdate) -> Iterator[str]:
    """Yields the change of properties as SQL, for people to read."""
    before, after = schema_update.before, schema_update.after
    alter = f"ALTER TABLE {quote(after.identifier.schema, after.identifier.name)}"
    updates, removals = changes(before, after)
    if changed := [item for item in updates.items() if not before or item not in before.properties]:
        yield f"{alter} SET TBLPROPERTIES ({', '.join(f'{literal(n)} = {literal(v)}' for n, v in changed)})"
    if removals:
        yield f"{alter} UNSET TBLPROPERTIES ({', '.join(map(literal, removals))})"
