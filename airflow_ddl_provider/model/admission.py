"""Rules that say which of a table's columns may be copied under `add="review"`."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from airflow_ddl_provider.model.held_columns import ColumnState, HeldColumn
from airflow_ddl_provider.model.layout import Stamp
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.wording import type_name


@dataclass(frozen=True)
class Admission:
    """Lists the columns of one source table that may be copied. Any other column is kept out."""

    table_id: str
    admitted: dict[str, str] = field(default_factory=dict)
    """The name of each, by its id."""
    held: tuple[HeldColumn, ...] = ()
    announced: tuple[str, ...] = ()
    """The digests of the waiting columns that have their event."""
    parts: tuple[str, ...] = ()
    """The ids of the tables that are or were its partitions or children, and so have its columns."""

    @classmethod
    def of(cls, stamp: Stamp, earlier: Admission | None = None) -> Admission:
        """Returns what a stamp proves. Of an `earlier` admission, which may be out of date, only rejections count."""
        copied = {column.source for column in stamp.layout.replicated}
        held = {column.id: column for column in stamp.held}
        if earlier and earlier.table_id == stamp.source.id:
            held |= {c.id: c for c in earlier.held if c.state == ColumnState.REJECTED and c.id not in copied}
        admitted = {column.id: column.name for column in stamp.source.columns if column.id in copied}
        return cls(stamp.source.id, admitted, tuple(held.values()))

    @property
    def kept_out(self) -> tuple[HeldColumn, ...]:
        return tuple(column for column in self.held if column.state != ColumnState.ADMITTED)

    def answered(self, digest: str, state: ColumnState) -> Admission:
        return replace(self, held=tuple(replace(c, state=state) if c.digest == digest else c for c in self.held))

    def including(self, ids: Collection[str]) -> Admission:
        """Returns the admission with these held columns among the admitted ones."""
        admitted = self.admitted | {column.id: column.name for column in self.held if column.id in ids}
        return replace(self, admitted=admitted, held=tuple(column for column in self.held if column.id not in ids))

    def after(self, stamp: Stamp) -> Admission:
        """Returns the admission once this stamp is committed. A key column comes in with its table's approved plan."""
        if stamp.source.id != self.table_id:
            return self
        let_in = {column.id for column in stamp.source.columns} - {column.id for column in stamp.held}
        copied = {column.source for column in stamp.layout.replicated}
        return self.including(
            {c.id for c in self.held if c.id in copied or (c.state == ColumnState.ADMITTED and c.id in let_in)}
        )


@dataclass(frozen=True)
class Precedent:
    """An earlier admission, matched with a table's present columns: by id in the same table, and else by name."""

    admitted: frozenset[str]
    held: Mapping[str, HeldColumn]

    @classmethod
    def of(
        cls,
        earlier: Admission,
        table: Table,
        renames: Mapping[str, str] | None = None,
        doubtful: Collection[str] = (),
    ) -> Precedent:
        """An answer about a `doubtful` column does not count, since another column may have taken its name."""
        names = earlier.admitted | {column.id: column.name for column in earlier.held}
        if earlier.table_id == table.id:
            free = {column.id for column in table.columns} - set((renames or {}).values())
            moved = {id_: id_ for id_ in names if id_ in free} | dict(renames or {})
        else:
            ids = {column.name: column.id for column in table.columns}
            moved = {id_: ids[name] for id_, name in names.items() if name in ids}
            doubtful = ids.values()
        held = {moved[column.id]: column for column in earlier.held if column.id in moved}
        for id_ in held.keys() & doubtful:
            state = ColumnState.REJECTED if held[id_].state == ColumnState.REJECTED else ColumnState.WAITING
            held[id_] = replace(held[id_], state=state, digest="")
        return cls(frozenset(moved[id_] for id_ in earlier.admitted if id_ in moved), held)


def advance(
    table: Table,
    excluded: Collection[str],
    add: str | None,
    own: Precedent | None,
    others: Sequence[Precedent],
    salt: str,
    admits_new: bool = False,
) -> Admission:
    """Returns the admission of the table as it is now. With no precedent at all, it has every column.

    `own` is that of its target table. `others` are those under which its columns may have been held elsewhere.
    With `admits_new`, the columns that no precedent knows are admitted too.
    """
    precedents = [own, *others] if own else list(others)
    known = own.admitted if own else {id_ for other in others for id_ in other.admitted}
    admitted, held = {}, []
    for column in table.columns:
        earlier = [precedent.held[column.id] for precedent in precedents if column.id in precedent.held]
        state = earlier[0].state if earlier else None
        if any(each.state == ColumnState.REJECTED for each in earlier):
            state = ColumnState.REJECTED
        elif column.id in excluded:
            continue
        elif add == "perform":
            state = None
        elif precedents and not (earlier or admits_new or column.id in known):
            if add == "ignore":
                continue
            state = ColumnState.WAITING
        if state:
            held.append(_held(column, state, earlier[0] if earlier else None, salt))
        else:
            admitted[column.id] = column.name
    return Admission(table.id, admitted, tuple(held))


def _held(column: Column, state: ColumnState, earlier: HeldColumn | None, salt: str) -> HeldColumn:
    looks = column.id, column.name, type_name(column.type)
    digest = earlier.digest if earlier and (earlier.id, earlier.name, earlier.type) == looks else ""
    return HeldColumn(*looks, state, digest or hashlib.sha256(f"{salt}{column.id}".encode()).hexdigest()[:16])


def doubtful_columns(before: Table, table: Table) -> set[str]:
    """Returns the columns that may have been dropped and added again, where names are all that the source has."""
    old = {column.id: position for position, column in enumerate(before.columns)}
    doubtful, furthest = set(), -1
    for column in table.columns:
        position = old.get(column.id, len(old))
        if position < len(old) and (position < furthest or before.columns[position].type != column.type):
            doubtful.add(column.id)
        furthest = max(furthest, position)
    return doubtful


def with_held(resolved: ResolvedOptions, table: Table, admission: Admission | None) -> ResolvedOptions:
    """Excludes the columns that are not admitted. One in the key stays, and holds the whole table back instead."""
    if admission is None:
        return resolved
    allowed = {*admission.admitted, *(c.id for c in admission.held if c.state == ColumnState.ADMITTED)}
    configured = resolved.excluded - resolved.held
    held = frozenset(column.id for column in table.columns) - allowed - configured
    key = table.key if resolved.key is None else resolved.key
    return replace(resolved, excluded=configured | held.difference(key), held=held)


def is_untouched(stamp: Stamp, table: Table, column: Column) -> bool:
    """Returns whether a held column has its initial default in every row of the copy, so that none need be read."""
    # PostgreSQL forgets an initial default when it rewrites the table.
    same_default = stamp.untouched.get(column.id) == (column.initial_default is not None)
    return stamp.source.id == table.id and column.initial_default_known and same_default


def untouched_columns(old: Stamp, table: Table, held: Collection[str]) -> dict[str, bool]:
    """Returns `Stamp.untouched` for a commit that follows `old` and has no changed row."""
    seen = {column.id for column in old.source.columns}
    return {
        column.id: column.initial_default is not None
        for column in table.columns
        if column.id in held
        and (is_untouched(old, table, column) if column.id in seen else column.initial_default_known)
    }
