"""Objects of other people's that depend on a target table, and the errors that name them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TargetColumn
from airflow_ddl_provider.targets.sql.stamps import StoredStamp

Readers = Callable[[TargetColumn, TargetColumn], Iterable[str]]
"""Given a column before and after a change, names the views and the like that would follow it to a new name."""

Renamed = Mapping[str, Any]
"""By each name that a column has had: the column's id, and what read it under that name."""

REMEDY = "Drop that in the target, let one cycle run, and create it again."


def in_the_way(identifier: TableIdentifier, change: str, dependents: Iterable[str]) -> TableError:
    return TableError(
        f"The target table {identifier} cannot {change} while this "
        f"depends on it: {', '.join(sorted(set(dependents)))}.",
        REMEDY,
    )


def stale(change: str, readers: Iterable[str], old: str) -> TableError:
    return TableError(f"{change}, but {', '.join(sorted(readers))} would go on reading the old {old}.", REMEDY)


def require_no_stale_reader(
    schema_update: SchemaUpdate, readers: Readers, renamed: Renamed, normalize_identifier: Callable[[str], str]
) -> None:
    """Raises TableError if a column takes the name under which a view reads another column.

    The view would go on showing the old column's values under that name. The old column may give the name up in this
    change, or have done so in an earlier one.
    """
    before = {new.id: old.name for old, new in schema_update.pairs}
    taken = {
        normalize_identifier(column.name): column.id
        for column in schema_update.after.columns
        if before.get(column.id) != column.name
    }
    for old, new in schema_update.pairs:
        for name, earlier in _names_of(old, renamed):
            if taken.get(normalize_identifier(name), new.id) == new.id:
                continue
            if found := {one for one in readers(old, new) if earlier is None or one in earlier}:
                change = (
                    f"Another column of the target table {schema_update.after.identifier} is to take the name {name}"
                )
                raise stale(change, found, f"column as {new.name}")


def _names_of(column: TargetColumn, renamed: Renamed) -> Iterator[tuple[str, list[str] | None]]:
    yield column.name, None
    yield from ((name, entry["readers"]) for name, entry in renamed.items() if entry["id"] == column.id)


def renamed_after(schema_update: SchemaUpdate, readers: Readers, renamed: Renamed) -> Renamed:
    """Returns what to remember after this change, for `require_no_stale_reader` in later ones."""
    moves = {
        old.name: {"id": new.id, "readers": found}
        for old, new in schema_update.pairs
        if old.name != new.name and (found := sorted(set(readers(old, new))))
    }
    ids = {column.id for column in schema_update.after.columns}
    names = {column.name for column in schema_update.after.columns}
    return {name: entry for name, entry in {**renamed, **moves}.items() if entry["id"] in ids and name not in names}


class ViewCatalog(Protocol):
    """What `NameHistory` asks of a target. `SqlTarget` explains each method."""

    def normalize_identifier(self, name: str) -> str: ...
    def stamp_row(self, identifier: TableIdentifier) -> StoredStamp | None: ...
    def stamp_rows(self, schema: str, condition: str) -> list[tuple[Any, ...]]: ...
    def readers(self, identifier: TableIdentifier, column: str) -> list[str]: ...
    def views(self, identifier: TableIdentifier) -> list[str]: ...
    def viewed_schemas(self) -> list[str]: ...


class NameHistory:
    """Remembers which views read a table or its columns under an earlier name, and keeps that name from being reused.

    The history is stored in the marks beside the table's stamp.
    """

    def __init__(self, target: ViewCatalog, schema_update: SchemaUpdate, origin: TableIdentifier | None) -> None:
        self.target, self.schema_update, self.origin = target, schema_update, origin
        row = target.stamp_row(origin) if origin else None
        self.stored = row.marks if row else {}
        self.renamed: Renamed = self.stored.get("renamed", {})
        self.moved: dict[str, list[str]] = self.stored.get("moved", {})

    @property
    def marks(self) -> dict[str, Any]:
        return {name: entries for name, entries in (("renamed", self.renamed), ("moved", self.moved)) if entries}

    def foresee(self) -> None:
        """Raises TableError if the change, which has not been made yet, would leave a view stale."""
        target, origin = self.target, self.origin
        assert origin is not None
        require_no_stale_reader(
            self.schema_update,
            lambda old, _: target.readers(origin, old.name),
            self.renamed,
            target.normalize_identifier,
        )
        self.require_table_name_unread()

    def require_table_name_unread(self) -> None:
        """Raises TableError if the table takes the name under which a view reads another table of ours."""
        target, identifier = self.target, self.schema_update.after.identifier
        if identifier == self.origin:
            return
        for schema in target.viewed_schemas():
            for name, _, marks in target.stamp_rows(schema, """marks LIKE '%"moved"%'"""):
                earlier = json.loads(marks).get("moved", {}).get(self._key(identifier))
                other = TableIdentifier(schema, name)
                if earlier and other != self.origin and (views := set(earlier) & set(target.views(other))):
                    now = name if schema == identifier.schema else other
                    raise stale(f"A new table is to take the name {identifier} in the target", views, f"table as {now}")

    def _key(self, identifier: TableIdentifier) -> str:
        return self.target.normalize_identifier(str(identifier))

    def clear_way(self) -> None:
        """Drops the views that the change's ALTERs would trip over, in a target that can create them again."""

    def restore(self) -> None:
        """Creates those views again, once the table has its new columns and key."""

    def follow(self) -> None:
        """Tests the columns again, now that the ALTERs have locked out new views, and records the change."""
        target, identifier = self.target, self.schema_update.after.identifier

        def readers(_: TargetColumn, new: TargetColumn) -> list[str]:
            return target.readers(identifier, new.name)

        require_no_stale_reader(self.schema_update, readers, self.renamed, target.normalize_identifier)
        self.renamed = renamed_after(self.schema_update, readers, self.renamed)
        self._record_move()

    def _record_move(self) -> None:
        identifier = self.schema_update.after.identifier
        if self.origin and self.origin != identifier and (views := self.target.views(identifier)):
            self.moved[self._key(self.origin)] = views
        self.moved.pop(self._key(identifier), None)
