"""The differences between two versions of a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from airflow_ddl_provider.model import presets
from airflow_ddl_provider.model.schema import Column, Table, Trait


class ChangeKind(StrEnum):
    CREATE_TABLE = "create_table"
    DROP_TABLE = "drop_table"
    RENAME_TABLE = "rename_table"
    RECREATE_TABLE = "recreate_table"
    ADD_COLUMN = "add_column"
    ADMIT_COLUMN = "admit_column"
    DROP_COLUMN = "drop_column"
    RENAME_COLUMN = "rename_column"
    CHANGE_TYPE = "change_type"
    CHANGE_NULLABILITY = "change_nullability"
    CHANGE_KEY = "change_key"
    CHANGE_COMMENT = "change_comment"
    CHANGE_CONSTRAINTS = "change_constraints"
    SUBSCRIPTION = "subscription_change"
    TARGET = "target_drift"


INFORMATIONAL = {ChangeKind.CHANGE_COMMENT, ChangeKind.CHANGE_CONSTRAINTS, ChangeKind.ADMIT_COLUMN}
"""Changes that no reader's query depends on, or that a person asked for. They are followed under every `mode`."""


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    text: str
    column: str | None = None
    on_key: bool = False
    traits: tuple[Trait, ...] = ()
    transaction: str | None = None

    @property
    def code(self) -> int | None:
        return presets.CHANGE_CODES.get(self.kind)

    def __str__(self) -> str:
        return self.text


def pair_columns(old: Table, new: Table, renames: Mapping[str, str]) -> dict[str, str]:
    """Maps the id of each old column that still exists to the id that it has now.

    `renames` holds those that are known by other means than ids. Ids mean nothing across two tables of one name.
    """
    if old.id != new.id:
        by_name = {column.name: column.id for column in new.columns}
        return {column.id: by_name[column.name] for column in old.columns if column.name in by_name}
    free = {column.id for column in new.columns} - set(renames.values())
    return {column.id: column.id for column in old.columns if column.id in free} | dict(renames)


def ids_carry_over(old: Table, new: Table) -> bool:
    """Returns whether the column ids of `old` may be looked up in `new`, in a source that has no ids of its own.

    There an id is a column's first name. After renames, two tables may give one id to columns of different names.
    """
    ids, names = {c.name: c.id for c in new.columns}, {c.id: c.name for c in new.columns}
    return old.id == new.id or all(
        ids.get(c.name, c.id) == c.id and names.get(c.id, c.name).casefold() == c.name.casefold() for c in old.columns
    )


def diff(
    old: Table, new: Table, renames: Mapping[str, str] | None = None, quiet: frozenset[str] = frozenset()
) -> list[Change]:
    """Returns what happened to a table at the source. Changes to the old columns in `quiet` are left out."""
    pairs = pair_columns(old, new, renames or {})
    changes = []
    if old.full_name != new.full_name:
        changes.append(Change(ChangeKind.RENAME_TABLE, f"table {old.full_name} was renamed to {new.full_name}"))
    elif old.id != new.id:
        changes.append(Change(ChangeKind.RECREATE_TABLE, "another table now has this name"))
    now = {column.id: column for column in new.columns}
    for column in old.columns:
        if column.id in quiet:
            continue
        on_key = column.id in old.key
        if column.id in pairs:
            changes += _column_changes(column, now[pairs[column.id]], on_key)
        else:
            changes.append(Change(ChangeKind.DROP_COLUMN, f"column {column.name} was dropped", column.name, on_key))
    survivors = set(pairs.values())
    for column in new.columns:
        if column.id not in survivors:
            text = f"column {column.name} ({column.type}) was added"
            on_key = column.id in new.key
            changes.append(Change(ChangeKind.ADD_COLUMN, text, column.name, on_key, column.traits, column.changed_in))
    if tuple(pairs.get(id_) for id_ in old.key) != new.key:
        changes.append(Change(ChangeKind.CHANGE_KEY, f"the key changed from {_key(old)} to {_key(new)}", on_key=True))
    if old.comment != new.comment:
        changes.append(Change(ChangeKind.CHANGE_COMMENT, "the table's comment changed"))
    if old.constraints != new.constraints:
        changes.append(Change(ChangeKind.CHANGE_CONSTRAINTS, "the table's constraints changed"))
    return changes


def _key(table: Table) -> str:
    return f"({', '.join(column.name for column in table.key_columns)})" if table.key else "none"


def _column_changes(old: Column, new: Column, on_key: bool) -> Iterator[Change]:
    def change(kind: ChangeKind, text: str) -> Change:
        return Change(kind, text, new.name, on_key, tuple(sorted({*old.traits, *new.traits})), new.changed_in)

    if old.name != new.name:
        yield change(ChangeKind.RENAME_COLUMN, f"column {old.name} was renamed to {new.name}")
    if (old.type, old.traits) != (new.type, new.traits):
        yield change(ChangeKind.CHANGE_TYPE, f"column {new.name} changed type from {old.type} to {new.type}")
    if old.nullable != new.nullable:
        now = "nullable" if new.nullable else "NOT NULL"
        yield change(ChangeKind.CHANGE_NULLABILITY, f"column {new.name} became {now}")
    if old.comment != new.comment:
        yield change(ChangeKind.CHANGE_COMMENT, f"the comment of column {new.name} changed")
