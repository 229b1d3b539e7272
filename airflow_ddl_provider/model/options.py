"""Which options apply to a table and its columns, whatever they have been renamed to."""

from __future__ import annotations

import difflib
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import get_args

from airflow_ddl_provider.model import row_filters, type_names
from airflow_ddl_provider.model.column_patterns import catches, catches_kept
from airflow_ddl_provider.model.drift import pair_columns
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.hashing import HashKey
from airflow_ddl_provider.model.layout import AppliedFilter, OptionBindings, Role, SyncKind, TableLayout, TargetColumn
from airflow_ddl_provider.model.policy import Policy
from airflow_ddl_provider.model.schema import OWN_PREFIX, Column, Table
from airflow_ddl_provider.model.subscription import Capture, Subscription, TableOptions, filled, is_wildcard, matching
from airflow_ddl_provider.model.types import Type, parse_type

HIDES_COLUMNS = "hides_columns"
"""The key in `Table.facts` by which a source says that the table has columns which we may not see."""
WITNESS = "witness"
"""The key in `Table.facts` under which a source may list the keys of some rows, each as a dict by column id."""


@dataclass(frozen=True)
class ResolvedOptions:
    """One table's options, with columns given by id."""

    schema: str
    name: str
    template: str = "{table}"
    """The `target_name` that gave `name`."""
    excluded: frozenset[str] = frozenset()
    held: frozenset[str] = frozenset()
    """The columns that are not admitted. All but those of the key are among `excluded`."""
    sealed: bool = False
    """The table or its key has yet to be approved, so none of its values may be stored."""
    names: dict[str, str] = field(default_factory=dict)
    types: dict[str, Type] = field(default_factory=dict)
    key: tuple[str, ...] | None = None
    capture: Capture | None = None
    existing: str = "error"
    policy: Policy = field(default_factory=Policy)
    problem: TableError | None = None
    partition: tuple[tuple[str, str], ...] = ()
    """Transforms, each with its column."""
    excluded_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Maps each exact name in `exclude_columns` to the ids of its columns."""
    excluded_patterns: tuple[str, ...] = ()
    """The patterns in `exclude_columns`, and the names that `column_names` gives to excluded columns."""
    hashed: frozenset[str] = frozenset()
    hashed_outright: frozenset[str] = frozenset()
    """Those of `hashed` that no mere pattern has caught."""
    hashed_names: tuple[str, ...] = ()
    """The names and patterns that make a kept column a hashed one."""
    hash_key: HashKey | TableError | None = None
    """The key, or why it cannot be had."""
    suspects: frozenset[str] = frozenset()
    """The columns that may be a protected one under a new name."""
    sync_columns: dict[SyncKind, str] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    type_map: dict[str, Type] = field(default_factory=dict)
    """By the normalized names of source types."""
    required_types: dict[str, Type] = field(default_factory=dict)
    """The target types that the columns' values have turned out to need."""
    filters: tuple[AppliedFilter, ...] = ()
    """The conditions of its row filter. The filter itself is `Table.where`."""

    @property
    def unread(self) -> frozenset[str]:
        """Returns the columns on which the copy does not depend: the excluded ones that no filter tests."""
        return self.excluded - {id_ for applied in self.filters for id_ in applied.columns}

    def allows_name(self, name: str) -> bool:
        """Returns whether a copy may keep this name, which `target_name` gives for some name of the source table."""
        return matching(name.casefold(), [self.template.format(schema="*", table="*").casefold()]) is not None

    def required_key(self) -> HashKey:
        if isinstance(self.hash_key, TableError):
            raise TableError(self.hash_key.cause, self.hash_key.remedy)
        assert self.hash_key is not None
        return self.hash_key

    def hashes_as(self, layout: TableLayout) -> bool:
        """Returns whether a layout's replicated columns are hashed just as these options ask, and with their key."""
        return all(
            self.has_key_of(column) if column.source in self.hashed else not column.hashed
            for column in layout.replicated
        )

    def has_key_of(self, column: TargetColumn) -> bool:
        return bool(column.hashed and isinstance(self.hash_key, HashKey) and self.hash_key.has(column.hashed))

    def storable(self, table: Table) -> Table:
        """Returns the table without the values of protected and suspect columns, which the ledger must not hold."""
        columns = tuple(
            replace(c, initial_default=None, initial_default_known=False)
            if self.problem
            or self.sealed
            or c.id in self.excluded
            or ((c.id in self.hashed or c.id in self.suspects) and c.initial_default is not None)
            else c
            for c in table.columns
        )
        keys = table.facts.get(WITNESS)
        if isinstance(keys, list) and (self.sealed or any((self.hashed | self.held) & key.keys() for key in keys)):
            table = replace(table, facts=table.facts | {WITNESS: witness_digest(keys)})
        return replace(table, columns=columns, where=None)


def witness_digest(keys: object) -> str:
    return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:16]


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
    """Returns the keys in `overrides` that match a name which the table has or had. Each wins over those before it."""
    earlier = [key for key in bindings.entries if key in subscription.overrides and not matching(name, [key])]
    present = [key for key in subscription.overrides if matching(name, [key])]
    return sorted([*earlier, *present], key=lambda key: not is_wildcard(key))


def options_of(subscription: Subscription, name: str, bindings: OptionBindings) -> TableOptions:
    """Returns a table's options, merged from every entry of `overrides` that applies to it."""
    overrides = subscription.overrides
    layers = [overrides[key].protections for key in bindings.inherited if key in overrides]
    for key in _entries(subscription, name, bindings):
        layers.append(overrides[key].lasting if is_wildcard(key) and not matching(name, [key]) else overrides[key])
    return reduce(lambda older, newer: newer.over(older), layers) if layers else _NO_OPTIONS


def _required_columns(subscription: Subscription, name: str, bindings: OptionBindings) -> set[str]:
    """Returns the columns that this very table must have. Those under a pattern need only be in some table."""
    overrides = subscription.overrides
    entries = [overrides[key] for key in _entries(subscription, name, bindings) if not is_wildcard(key)]
    entries += [overrides[key].protections for key in bindings.inherited if key in overrides and not is_wildcard(key)]
    return {column for options in entries for column in options.columns}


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
    options, pinned = options_of(subscription, name, bindings), {}
    for column in options.columns:
        ids = [moved[id_] for id_ in bindings.pinned.get(column, ()) if id_ in moved]
        ids += [by_name[column]] if column in by_name and by_name[column] not in ids else []
        if is_pattern := is_wildcard(column) and column in options.protected:
            ids += [each.id for each in table.columns if each.id not in ids and catches([column], each.name)]
        if ids or is_pattern or column in bindings.pinned:
            pinned[column] = tuple(ids)
    pinned |= row_filters.pins(row_filters.conditions_of(subscription, name, bindings), table, bindings.pinned, moved)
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
    """Pins the exclusions and hashes that name a kept column, so that they do not count as typos."""
    kept = [column.name for column in layout.having(Role.KEPT)]
    protected = options_of(subscription, "", bindings).protected
    names = {name for name in protected if any(catches_kept([name], column) for column in kept)}
    return replace(bindings, pinned=dict.fromkeys(sorted(names), ()) | bindings.pinned)


def hidden_columns(subscription: Subscription, table: Table, bindings: OptionBindings) -> list[Column]:
    """Returns the excluded and the hashed columns of the table that the bindings were traced to."""
    ids = pinned_ids(bindings, options_of(subscription, table.full_name, bindings).protected)
    return [column for column in table.columns if column.id in ids]


def pinned_ids(bindings: OptionBindings, names: Iterable[str]) -> frozenset[str]:
    return frozenset(id_ for name in names for id_ in bindings.pinned.get(name, ()))


_NO_OPTIONS = TableOptions()


def resolve(
    subscription: Subscription, table: Table, bindings: OptionBindings, last_key: tuple[str, ...] = ()
) -> ResolvedOptions:
    """Resolves a table's options. Faulty ones leave it its `last_key`, so that mending them takes no reload."""
    options = options_of(subscription, table.full_name, bindings)
    hidden = frozenset(column.id for column in hidden_columns(subscription, table, bindings))
    excluded = hidden & pinned_ids(bindings, options.exclude_columns)
    aliases = [new for name, new in options.column_names.items() if catches(options.hash_columns, name)]
    ids = {name: pinned[0] for name, pinned in bindings.pinned.items() if pinned}
    template = options.target_name or "{table}"
    required = _required_columns(subscription, table.full_name, bindings)
    if any(name not in bindings.pinned and name not in required for name in options.key or ()):
        options = options.model_copy(update={"key": None})
    resolved = ResolvedOptions(
        schema=subscription.schema_for(table),
        name=filled(template, table),
        template=template,
        excluded=excluded,
        excluded_names={n: bindings.pinned.get(n, ()) for n in options.exclude_columns if not is_wildcard(n)},
        excluded_patterns=(
            *filter(is_wildcard, options.exclude_columns),
            *(new for name, new in options.column_names.items() if catches(options.exclude_columns, name)),
        ),
        hashed=hidden - excluded,
        suspects=frozenset(bindings.suspects),
        hashed_outright=pinned_ids(bindings, (name for name in options.hash_columns if not is_wildcard(name))),
        hashed_names=(*options.hash_columns, *aliases),
        names={ids[name]: new for name, new in options.column_names.items() if name in ids},
        types={ids[name]: parse_type(text) for name, text in options.types.items() if name in ids},
        key=None if options.key is None else tuple(ids[name] for name in options.key if name in ids),
        capture=options.capture or subscription.capture,
        existing=subscription.existing,
        policy=options.policy.over(subscription.policy),
        partition=tuple((transform, ids[name]) for transform, name in options.partitions if name in ids),
        sync_columns={kind: name for kind in get_args(SyncKind) if (name := getattr(options, kind))},
        properties=options.properties,
        type_map=type_names.parsed(subscription.type_map),
    )
    if (problem := _problem(table, options, resolved, bindings.pinned, required)) is None:
        return resolved
    key = [column.name for column in table.columns if column.id in last_key and column.id not in excluded]
    misspelt = any(suggestion(name, key) for name in options.exclude_columns if name not in bindings.pinned)
    # With no key nothing of the table's rows reaches the ledger.
    return replace(resolved, key=() if misspelt or len(key) < len(last_key) else last_key, problem=problem)


def _problem(
    table: Table, options: TableOptions, resolved: ResolvedOptions, pinned: Mapping[str, object], required: set[str]
) -> TableError | None:
    for name in options.columns:
        if (name in required and name not in pinned) or (name in (options.key or ()) and not pinned.get(name)):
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
