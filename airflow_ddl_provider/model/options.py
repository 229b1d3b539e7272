"""Which options apply to a table and its columns, whatever they have been renamed to."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

from airflow_ddl_provider.model.drift import pair_columns
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import OptionBindings, Role, SyncKind, TableLayout
from airflow_ddl_provider.model.policy import Policy
from airflow_ddl_provider.model.schema import OWN_PREFIX, Column, Table
from airflow_ddl_provider.model.subscription import Capture, Subscription, TableOptions, matching
from airflow_ddl_provider.model.types import Type, parse_type

HIDES_COLUMNS = "hides_columns"
"""The key in `Table.facts` by which a source says that the table has columns which we may not see."""


@dataclass(frozen=True)
class ResolvedOptions:
    """One table's options, with columns given by id."""

    schema: str
    name: str
    named: bool = False
    """`name` is the user's choice, not the source's."""
    excluded: frozenset[str] = frozenset()
    names: dict[str, str] = field(default_factory=dict)
    types: dict[str, Type] = field(default_factory=dict)
    key: tuple[str, ...] | None = None
    capture: Capture | None = None
    existing: str = "error"
    policy: Policy = field(default_factory=Policy)
    problem: TableError | None = None
    partition: tuple[tuple[str, str], ...] = ()
    """Transforms, each with its column."""
    absent: frozenset[str] = frozenset()
    """Excluded names that no column of the source has now."""
    sync_columns: dict[SyncKind, str] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)

    def storable(self, table: Table) -> Table:
        """Returns the table without the initial defaults of excluded columns, which the ledger must not hold."""
        columns = tuple(
            replace(c, initial_default=None, initial_default_known=False)
            if self.problem or c.id in self.excluded
            else c
            for c in table.columns
        )
        return replace(table, columns=columns)


def suggestion(name: str, known: Iterable[str]) -> str:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.8)
    return f" Did you mean {by_folded[close[0]]}?" if close else ""


def is_matched(subscription: Subscription, table: Table) -> bool:
    if table.full_name in subscription.tables:
        return True
    wild = table.wildcard and not table.name.startswith(OWN_PREFIX)
    return wild and matching(table.full_name, subscription.tables) is not None


def _entries(subscription: Subscription, name: str, bindings: OptionBindings) -> list[str]:
    """Returns the keys in `overrides` of the names that a table has had, with that of its present name last."""
    return [key for key in (*(key for key in bindings.entries if key != name), name) if key in subscription.overrides]


def options_of(subscription: Subscription, name: str, bindings: OptionBindings) -> TableOptions:
    overrides, options = subscription.overrides, _NO_OPTIONS
    if inherited := [
        column for key in bindings.inherited if key in overrides for column in overrides[key].exclude_columns
    ]:
        options = TableOptions(exclude_columns=tuple(inherited))
    for key in _entries(subscription, name, bindings):
        options = overrides[key] if options is _NO_OPTIONS else overrides[key].over(options)
    return options


def trace(
    subscription: Subscription,
    table: Table,
    before: Table | None,
    bindings: OptionBindings,
    renames: Mapping[str, str] | None = None,
) -> OptionBindings:
    """Returns a subscribed table's bindings, brought from its last seen version up to this one."""
    name = table.full_name
    entries = _entries(subscription, name, bindings)
    moved = pair_columns(before, table, renames or {}) if before else {}
    by_name = {column.name: column.id for column in table.columns}
    pinned = {}
    for column in options_of(subscription, name, bindings).columns:
        ids = [moved[id_] for id_ in bindings.pinned.get(column, ()) if id_ in moved]
        ids += [by_name[column]] if column in by_name and by_name[column] not in ids else []
        if ids or column in bindings.pinned:
            pinned[column] = tuple(ids)
    return OptionBindings(
        options=entries[0] if entries else None,
        pinned=pinned,
        suspects=tuple(moved[id_] for id_ in bindings.suspects if id_ in moved),
        later=tuple(entries[1:]),
        inherited=tuple(key for key in bindings.inherited if key in subscription.overrides),
    )


def repinned(bindings: OptionBindings, earlier: OptionBindings, renames: Mapping[str, str]) -> OptionBindings:
    """Adds the options that `earlier` had pinned to columns which have since turned out to be renamed."""
    pinned = {
        name: tuple(dict.fromkeys([*(renames[id_] for id_ in earlier.pinned.get(name, ()) if id_ in renames), *ids]))
        for name, ids in bindings.pinned.items()
    }
    return replace(bindings, pinned=pinned)


def with_kept(subscription: Subscription, bindings: OptionBindings, layout: TableLayout) -> OptionBindings:
    """Pins the exclusions that name a kept column, so that they do not count as typos."""
    kept = {column.name for column in layout.having(Role.KEPT)}
    names = kept.intersection(options_of(subscription, "", bindings).exclude_columns)
    return replace(bindings, pinned=dict.fromkeys(sorted(names), ()) | bindings.pinned)


def hidden_columns(subscription: Subscription, table: Table, bindings: OptionBindings) -> list[Column]:
    """Returns the excluded columns of the table that the bindings were traced to."""
    names = options_of(subscription, table.full_name, bindings).exclude_columns
    ids = {id_ for name in names for id_ in bindings.pinned.get(name, ())}
    return [column for column in table.columns if column.id in ids]


_NO_OPTIONS = TableOptions()


def resolve(
    subscription: Subscription, table: Table, bindings: OptionBindings, last_key: tuple[str, ...] = ()
) -> ResolvedOptions:
    """Resolves a table's options. Faulty ones leave it its `last_key`, so that mending them takes no reload."""
    options = options_of(subscription, table.full_name, bindings)
    excluded = frozenset(column.id for column in hidden_columns(subscription, table, bindings))
    ids = {name: pinned[0] for name, pinned in bindings.pinned.items() if pinned}
    resolved = ResolvedOptions(
        schema=subscription.target_schema or table.schema,
        name=options.target_name or table.name,
        named=options.target_name is not None,
        excluded=excluded,
        absent=frozenset(options.exclude_columns) - ids.keys(),
        names={ids[name]: new for name, new in options.column_names.items() if name in ids},
        types={ids[name]: parse_type(text) for name, text in options.types.items() if name in ids},
        key=None if options.key is None else tuple(ids[name] for name in options.key if name in ids),
        capture=options.capture or subscription.capture,
        existing=subscription.existing,
        policy=options.policy.over(subscription.policy),
        partition=tuple((transform, ids[name]) for transform, name in options.partitions if name in ids),
        sync_columns={kind: name for kind in get_args(SyncKind) if (name := getattr(options, kind))},
        properties=options.properties,
    )
    if (problem := _problem(table, options, resolved, bindings.pinned)) is None:
        return resolved
    key = [column.name for column in table.columns if column.id in last_key and column.id not in excluded]
    misspelt = any(suggestion(name, key) for name in options.exclude_columns if name not in bindings.pinned)
    # With no key nothing of the table's rows reaches the ledger.
    return replace(resolved, key=() if misspelt or len(key) < len(last_key) else last_key, problem=problem)


def _problem(
    table: Table, options: TableOptions, resolved: ResolvedOptions, pinned: Mapping[str, object]
) -> TableError | None:
    for name in options.columns:
        if name not in pinned or (name in (options.key or ()) and not pinned[name]):
            hint = suggestion(name, (column.name for column in table.columns))
            if table.facts.get(HIDES_COLUMNS):
                copied = (column.name for column in table.columns if column.id not in resolved.excluded)
                if name in options.exclude_columns and not suggestion(name, copied):
                    continue
                return TableError(
                    f"The options of {table.full_name} name a column {name}, which is not among those that we are "
                    f"granted.{hint}",
                    "Correct its TableOptions, or grant the column. One that is not granted needs no exclusion.",
                )
            return TableError(
                f"The options of {table.full_name} name a column {name}, which it does not have.{hint}",
                "Correct its TableOptions.",
            )
    if resolved.excluded & set(table.key if resolved.key is None else resolved.key):
        return TableError(
            f"An excluded column is part of the key of {table.full_name}.",
            "Name another key with TableOptions(key=[...]), or give key=[] to have the table compared whole.",
        )
    return None
