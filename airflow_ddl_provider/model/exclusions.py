"""Rules that keep what is excluded or hashed from reaching the target, whatever it is renamed to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from airflow_ddl_provider.model.column_patterns import catches
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import OptionBindings
from airflow_ddl_provider.model.options import ResolvedOptions, hidden_columns
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.subscription import Subscription, TableOptions, matching


def excluded_by(subscription: Subscription, name: str, bindings: OptionBindings) -> str | None:
    """Returns the pattern that excludes a table. One on an earlier name counts, unless `tables` has the present one."""
    if (pattern := matching(name, subscription.exclude)) or name in subscription.tables:
        return pattern
    earlier = [matching(former, subscription.exclude) for former in bindings.excluded_as]
    return next((pattern for pattern in (*earlier, bindings.excluded_by) if pattern in subscription.exclude), None)


def names_when_excluded(subscription: Subscription, name: str, bindings: OptionBindings) -> tuple[str, ...]:
    now = [name] if matching(name, subscription.exclude) else []
    return tuple(dict.fromkeys([*bindings.excluded_as, *now]))


def guarded_columns(subscription: Subscription, table: Table, bindings: OptionBindings) -> list[Column]:
    """Returns the excluded and the hashed columns, and those that may be one under a new name."""
    hidden = hidden_columns(subscription, table, bindings)
    return [column for column in table.columns if column in hidden or column.id in bindings.suspects]


def suspect_columns(
    subscription: Subscription,
    table: Table,
    before: Table,
    bindings: OptionBindings,
    renames: Mapping[str, str] | None = None,
    copied: Table | None = None,
) -> list[str]:
    """Returns the columns that may be an excluded or hashed one under a new name, where no ids link the tables.

    `copied` is the table as the last commit had it.
    """
    old, new = [column.name for column in before.columns], [column.name for column in table.columns]
    suspects: set[str] = set()
    for hidden in (c.name for c in guarded_columns(subscription, before, bindings) if c.id not in (renames or {})):
        if hidden in new:
            # A rename keeps a column's position, so one that has come ahead of it may be the old one.
            suspects |= set(new[: new.index(hidden)]) - set(old[: old.index(hidden)])
            suspects |= set(old[: old.index(hidden)]) & set(new[new.index(hidden) :])
        else:
            suspects |= set(new) - set(old)
            # It may also have taken the name of a column that was itself renamed.
            suspects |= {new[old.index(hidden)]} if len(new) == len(old) else set()
            if copied and all(column.name != hidden for column in copied.columns):
                # Or that of one that was dropped. No stamp knows of it, so nothing will look at the values.
                place = len(set(old[: old.index(hidden)]) & set(new))
                beside = [name for name in new if name in old][max(place - 1, 0) : place + 1]
                suspects |= set(beside) - {column.name for column in table.key_columns}
    return [column.id for column in table.columns if column.name in suspects]


def suspects_across_tables(
    subscription: Subscription,
    tables: Mapping[str, Table],
    origins: Mapping[str, tuple[Table, OptionBindings]],
    bindings: Iterable[OptionBindings],
    vanished: Iterable[tuple[Table, OptionBindings]],
) -> dict[str, list[str]]:
    """Returns, for a source with no ids, each table's new columns that may come from another table's exclusions.

    `origins` has the tables as they were last seen, and `vanished` those that are gone without a trace.
    """
    guarded = {id_: {c.name for c in guarded_columns(subscription, *origin)} for id_, origin in origins.items()}
    lost = any(theirs.excluded_by or guarded[table.id] for table, theirs in vanished)
    entries = excluded_names(subscription, (key for each in bindings for key in each.entries))
    named = {c.name for table in tables.values() for c in table.columns if catches(entries, c.name)}
    named = named.union(*guarded.values())
    strayed = {
        name for id_, table in tables.items() for name in guarded.get(id_, set()) - {c.name for c in table.columns}
    }
    suspects = {}
    for id_, table in tables.items():
        known = {column.name for column in origins[id_][0].columns} if id_ in origins else set()
        # A table that was seen without its columns was here all along, unsubscribed.
        if known or id_ not in origins:
            names = strayed if known else named
            suspects[id_] = [c.id for c in table.columns if c.name not in known and (lost or c.name in names)]
    return suspects


def excluded_names(subscription: Subscription, keys: Iterable[str]) -> dict[str, str]:
    """Returns the column names and patterns that these keys of `overrides` exclude or hash, each with its key."""
    overrides = subscription.overrides
    return {column: key for key in keys if key in overrides for column in overrides[key].protected}


def protection_missed(options: TableOptions, column: Column, resolved: ResolvedOptions) -> str | None:
    """Returns "excluded" or "hashed", if these options ask that for a column of this name and it has less."""
    if column.id in resolved.excluded:
        return None
    if catches(options.exclude_columns, column.name):
        return "excluded"
    return "hashed" if catches(options.hash_columns, column.name) and column.id not in resolved.hashed else None


def misspelt_exclusions(
    subscription: Subscription,
    table: Table,
    resolved: ResolvedOptions,
    unmatched_columns: Mapping[str, str],
    unmatched_patterns: Collection[str],
) -> Iterator[TableError]:
    """Yields an error for each exclusion or hash that matches no table, and may have been meant for this one."""
    name = table.full_name
    for column in table.columns:
        for key in dict.fromkeys(unmatched_columns.values()):
            if how := protection_missed(subscription.overrides[key], column, resolved):
                yield TableError(
                    f"Its column {column.name} is {how} for {key}, which matches no table.",
                    "Correct that name in overrides, or remove the entry.",
                )
    for pattern in unmatched_patterns:
        if matching(name.casefold(), [pattern.casefold()]) and name not in subscription.tables:
            yield TableError(
                f"{pattern}, in the subscription's exclude, matches no table, and {name} but for its letter case.",
                f"Correct it, or name {name} outright in tables to have it copied.",
            )
