"""Rules that keep a row filter with its table and columns, and that tell when a copy was made under another."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_ddl_provider.model.drift import Change, ChangeKind, pair_columns
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import AppliedFilter, OptionBindings, Stamp
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription, matching
from airflow_ddl_provider.model.types import widens

_PIN = re.compile(r"where [0-9a-f]{16} (.*)", re.DOTALL)
"""A key in `OptionBindings.pinned` for a filter's column: a digest of the filter's text, and the column's name."""


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def conditions_of(subscription: Subscription, name: str, bindings: OptionBindings) -> list[str]:
    """Returns the `where` of every entry that matches a name which the table, or a table above it, has or had."""
    bound = {*bindings.entries, *bindings.inherited}
    entries = subscription.overrides.items()
    return list(dict.fromkeys(o.where for key, o in entries if o.where and (key in bound or matching(name, [key]))))


def is_pin(key: str) -> bool:
    return _PIN.fullmatch(key) is not None


def _prefix(text: str) -> str:
    return f"where {digest(text.split())} "


def _mentions(text: str, name: str) -> bool:
    """Returns whether the text may name this column, in any database's way of quoting."""
    plain, word = (re.sub(r'["`\]]', " ", each).casefold().split() for each in (text, name))
    return re.search(rf"(?<!\w){re.escape(' '.join(word))}(?!\w)", " ".join(plain)) is not None


def pins(
    texts: Sequence[str], table: Table, earlier: Mapping[str, tuple[str, ...]], moved: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """Returns the ids of the columns that the conditions name, brought up to this version of the table.

    A condition follows its columns for as long as its text stays. In a new text, today's names come before old ones.
    """
    followed = {key: [moved[id_] for id_ in ids if id_ in moved] for key, ids in earlier.items() if is_pin(key)}
    former = {key.split(" ", 2)[2]: ids for key, ids in followed.items()}
    present = {column.name: [column.id] for column in table.columns}
    return {
        key: tuple(followed.get(key) or ids)[:1]
        for text in texts
        for name, ids in (former | present).items()
        if _mentions(text, name)
        for key in [_prefix(text) + name]
    }


def pinned_columns(text: str, bindings: OptionBindings) -> dict[str, str | None]:
    """Returns the column id for each name that a condition may use, or None if that column is gone."""
    prefix = _prefix(text)
    return {k.removeprefix(prefix): next(iter(v), None) for k, v in bindings.pinned.items() if k.startswith(prefix)}


def renamed_columns(text: str, table: Table, bindings: OptionBindings) -> dict[str, str]:
    """Returns today's names for those of a condition's columns that have been renamed."""
    now = {column.id: column.name for column in table.columns}
    return {name: now[id_] for name, id_ in pinned_columns(text, bindings).items() if id_ in now and now[id_] != name}


@dataclass(frozen=True)
class FilterDrift:
    """How the filter differs from the one that the copy was made under."""

    change: Change | None = None
    reread: str | None = None
    narrows: bool = False
    """Whether it has a new condition, which no row of the copy is known to meet."""
    notes: tuple[str, ...] = ()


def filter_drift(
    stamp: Stamp | None, table: Table, filters: Sequence[AppliedFilter], renames: Mapping[str, str]
) -> FilterDrift:
    if stamp is None or not (filters or stamp.filters):
        return FilterDrift(narrows=bool(filters))
    moved, by_name = pair_columns(stamp.source, table, renames), {column.name: column.id for column in table.columns}

    def today(old: AppliedFilter) -> tuple[str, tuple[str, ...]]:
        return old.digest, tuple(
            moved.get(id_) or by_name.get(stamp.source.column(id_).name, "") for id_ in old.columns
        )

    before, now = {today(old): old for old in stamp.filters}, {(new.digest, new.columns): new for new in filters}
    if before.keys() != now.keys():
        narrows = not now.keys() <= before.keys()
        # An approval is bound to this text, and so to this very filter.
        text = f"the row filter is now another ({digest(sorted(now))[:8]})" if now else "the row filter is gone"
        text += ", and until this plan has run the copy holds rows that it may leave out" if narrows else ""
        return FilterDrift(Change(ChangeKind.SUBSCRIPTION, text), "the row filter changed", narrows)
    if any(old.functions != now[key].functions for key, old in before.items()):
        defined = digest(sorted(new.functions for new in filters))[:8]
        text = f"a function that the row filter calls is now another ({defined})"
        return FilterDrift(Change(ChangeKind.SUBSCRIPTION, text), "the row filter changed", narrows=True)
    for key, old in before.items():
        for id_, new_id in zip(old.columns, now[key].columns, strict=True):
            was, column = stamp.source.column(id_).type, table.column(new_id)
            if id_ not in moved or was.kind != column.type.kind or not widens(was, column.type):
                return FilterDrift(reread=f"column {column.name}, which the row filter tests, was replaced or retyped")
        if old.facts != now[key].facts:
            return FilterDrift(reread="a collation or a function that the row filter uses has changed")
    names = [(stamp.source.column(id_).name, table.column(moved[id_]).name) for f in stamp.filters for id_ in f.columns]
    return FilterDrift(
        notes=tuple(
            f"The row filter has followed column {old} to its new name {new}. It does not test the column that is now "
            f"called {old}. If it should, write the filter anew."
            for old, new in dict.fromkeys(names)
            if old != new and old in by_name
        )
    )


def unfiltered_above(
    subscription: Subscription,
    listing: Sequence[Table],
    bindings_of: Callable[[Table], OptionBindings],
    above: Callable[[Table], Sequence[Table]],
) -> dict[str, TableError]:
    """Returns, by table id, an error for each parent that lacks the filter of a partition or child."""
    errors = {}
    for child in (table for table in listing if table.part_of or table.parents):
        if own := set(conditions_of(subscription, child.full_name, bindings_of(child))):
            for parent in above(child):
                if not own <= set(conditions_of(subscription, parent.full_name, bindings_of(parent))):
                    errors[parent.id] = TableError(
                        f"{child.full_name} has a row filter, and its rows are also those of {parent.full_name}.",
                        f"Give {parent.full_name} the same where, or exclude that table.",
                    )
    return errors


def suspect_tables(
    subscription: Subscription,
    tables: Mapping[str, Table],
    origins: Mapping[str, tuple[Table, OptionBindings]],
    vanished: Sequence[Table],
) -> Iterator[Table]:
    """Yields, for a source with no ids, the tables that may be a filtered one under a name that lacks its filter.

    Such a table is new while the filtered one has vanished, or it has newly come to have that one's columns.
    """
    for seen, bindings in origins.values():
        if not (texts := set(conditions_of(subscription, seen.full_name, bindings))):
            continue
        names = {column.name for column in seen.columns}
        for id_, table in tables.items():
            before, own = origins.get(id_, (replace(table, columns=()), OptionBindings()))
            had, has = (names <= {column.name for column in each.columns} for each in (before, table))
            alike = has and not had and (id_ not in origins or before.columns)
            is_candidate = alike or (id_ not in origins and seen in vanished)
            if is_candidate and not texts <= set(conditions_of(subscription, table.full_name, own)):
                yield table
