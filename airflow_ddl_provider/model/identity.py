"""Rules that say which source table is which, through renames, swaps and replacements."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from airflow_ddl_provider.model import row_filters
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import OptionBindings
from airflow_ddl_provider.model.options import options_of, suggestion
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard, matching

Origin = tuple[Table | None, OptionBindings]
"""A table as it was last seen, if it was, with the options that were bound to it then."""


def origin_of(table: Table, own: Origin, namesake: Origin, listed: Collection[str]) -> Origin:
    """Returns the table's `own` origin. With no entry of its own, it takes the options of its `namesake`.

    It takes the namesake's exclusion too, unless it has one itself or the namesake's id is still `listed`.
    """
    bindings, (replaced, theirs) = own[1], namesake
    if replaced is None or replaced.id == table.id or not all(map(is_wildcard, bindings.entries)) or bindings.inherited:
        return own
    whose = bindings if bindings.excluded_by or bindings.excluded_as or replaced.id in listed else theirs
    taken = replace(theirs, excluded_by=whose.excluded_by, excluded_as=whose.excluded_as)
    return _with_patterns((replaced, taken), own[0], bindings) if own[0] and bindings.entries else (replaced, taken)


def _with_patterns(namesake: tuple[Table, OptionBindings], seen: Table, own: OptionBindings) -> Origin:
    """Adds what patterns have bound to a table and its columns to the origin of the table whose name it took."""
    replaced, theirs = namesake
    pinned, by_name = dict(theirs.pinned), {column.name: column for column in replaced.columns}
    for name, ids in own.pinned.items():
        # Columns of two tables are paired by name, so the old table gets a stand-in for each that it lacks.
        twins = [by_name.setdefault(c.name, replace(c, id=f"{seen.id}.{c.id}")) for c in seen.columns if c.id in ids]
        pinned[name] = tuple(dict.fromkeys([*pinned.get(name, ()), *(twin.id for twin in twins)]))
    first, *later = dict.fromkeys([*own.entries, *theirs.entries])
    bindings = replace(theirs, options=first, later=tuple(later), pinned=pinned)
    return replace(replaced, columns=tuple(by_name.values())), bindings


def with_own_pins(
    subscription: Subscription, table: Table, bindings: OptionBindings, own: OptionBindings
) -> OptionBindings:
    """Follows the protected, suspect and filtered columns of a table that took another's name by their own ids."""
    pinned, present = dict(bindings.pinned), {column.id: column.id for column in table.columns}
    for name in options_of(subscription, table.full_name, bindings).protected:
        if ids := [id_ for id_ in own.pinned.get(name, ()) if id_ in present]:
            pinned[name] = tuple(dict.fromkeys([*pinned.get(name, ()), *ids]))
    conditions = row_filters.conditions_of(subscription, table.full_name, bindings)
    tested = row_filters.pins(conditions, table, own.pinned, present)
    pinned |= {key: ids for key, ids in tested.items() if ids and ids == own.pinned.get(key)}
    suspects = [*bindings.suspects, *(id_ for id_ in own.suspects if id_ in present)]
    return replace(bindings, pinned=pinned, suspects=tuple(dict.fromkeys(suspects)))


def with_protections(subscription: Subscription, table: Table, own: Origin, namesake: Origin) -> Origin:
    """Adds the protections that the table which last had this name, and was renamed away, had from earlier names."""
    (replaced, theirs), bindings, overrides = namesake, own[1], subscription.overrides
    keys = [key for key in (*theirs.entries, *theirs.inherited) if key in overrides and overrides[key].protects]
    keys = [key for key in keys if key not in (*bindings.entries, *bindings.inherited)]
    if replaced is None or all(matching(table.full_name, [key]) for key in keys):
        return own
    return replaced, replace(bindings, inherited=(*bindings.inherited, *keys), pinned=theirs.pinned, suspects=())


def possible_renames(wanted: Mapping[str, str], names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields each old name with its new one, in an order in which the new one is free. Swaps are left out."""
    waiting, taken = dict(wanted), set(names)
    while free := [(old, new) for old, new in waiting.items() if new not in taken]:
        for old, new in free:
            taken.remove(old)
            taken.add(waiting.pop(old))
            yield old, new


def circular_renames(wanted: Mapping[str, str]) -> Iterator[str]:
    """Yields the old names of the renames that form a circle, in which each would wait for the next."""
    waiting = dict(wanted)
    while waiting:
        first, new = waiting.popitem()
        chain = [first]
        while new in waiting:
            chain.append(new)
            new = waiting.pop(new)
        if new == first:
            yield from chain


def unmatched_names(
    subscription: Subscription, known: Collection[str], bindings: Iterable[OptionBindings], listing: Collection[Table]
) -> dict[str, TableError]:
    """Returns an error for each name in the subscription that stands for no table, since that is usually a typo.

    `known` holds the present and former names of the tables that have a record, and `bindings` their options.
    """
    listed = [table.full_name for table in listing]
    followed = {key for each in bindings for key in (*each.entries, *each.inherited)}.union(listed, known)
    unknown = sorted(set(subscription.tables) - set(known))
    fields = {pattern: "tables" for pattern in unknown if not any(matching(name, [pattern]) for name in known)}
    fields |= {key: "overrides" for key in subscription.overrides if key not in followed and not is_wildcard(key)}
    schemas = ", ".join(sorted({table.schema for table in listing})[:10]) or "none"
    return {
        name: TableError(
            f"{name}, in the subscription's {field}, matches no table of the source "
            f"(schemas there: {schemas}).{'' if is_wildcard(name) else suggestion(name, listed)}",
            "Correct it: names are schema.table, in the source's own letter case. Or create the table.",
        )
        for name, field in fields.items()
    }
