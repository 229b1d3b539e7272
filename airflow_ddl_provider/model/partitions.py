"""Exclusions across partitions and inheritance children, whose rows are also those of the tables above them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from airflow_ddl_provider.model import row_filters
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.exclusions import excluded_by, names_when_excluded, protection_missed
from airflow_ddl_provider.model.identity import Origin
from airflow_ddl_provider.model.layout import OptionBindings
from airflow_ddl_provider.model.options import ResolvedOptions, hidden_columns, options_of, pinned_ids, trace
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription, TableOptions


def ancestors(table: Table, here: Mapping[str, Table]) -> list[Table]:
    """Returns the listed tables whose SELECT includes this one's rows."""
    parents = [here[id_] for id_ in (table.part_of, *table.parents) if id_ and id_ in here]
    return list({t.id: t for parent in parents for t in (parent, *ancestors(parent, here))}.values())


def roots(listing: Sequence[Table]) -> dict[str, Table]:
    """Returns, for the id of each partition and child, a table at the top."""
    here = {table.id: table for table in listing}
    return {table.id: above[-1] for table in listing if (above := ancestors(table, here))}


def heirs(
    subscription: Subscription,
    listing: Sequence[Table],
    origin: Callable[[Table], Origin],
    describe: Callable[[list[Table]], Iterable[Table]],
) -> Iterator[tuple[Table, OptionBindings]]:
    """Yields the partitions and children that exclusions concern, each with bindings that include its ancestors'.

    They keep those when they are detached. An excluded table excludes its partitions, but not its inheritance
    children, which are tables of their own.
    """
    here = {table.id: table for table in listing}

    def hides_columns(table: Table) -> bool:
        return bool(options_of(subscription, table.full_name, origin(table)[1]).protects)

    def is_filtered(table: Table) -> bool:
        return bool(row_filters.conditions_of(subscription, table.full_name, origin(table)[1]))

    def is_excluded(table: Table) -> bool:
        return bool(excluded_by(subscription, table.full_name, origin(table)[1]))

    guards = {}
    for table in listing:
        above = [t for t in ancestors(table, here) if hides_columns(t) or (table.part_of and is_excluded(t))]
        if above or (table.parents and hides_columns(table)) or (table.part_of and is_filtered(table)):
            guards[table.id] = above
    needed = {t.id: t for id_, above in guards.items() for t in (here[id_], *above)}
    described = {t.id: t for t in describe(list(needed.values()))} if needed else {}
    for id_, above in guards.items():
        part = described[id_]
        own = trace(subscription, part, *origin(part))
        ids, pinned = {column.name: column.id for column in part.columns}, dict(own.pinned)
        names, inherited = list(origin(part)[1].excluded_as), list(own.inherited)
        for root in (described[table.id] for table in above):
            before, earlier = origin(root)
            traced = trace(subscription, root, before, earlier)
            # A name that the root never had stays unpinned, so that it is a typo here too.
            for name in traced.pinned.keys() & options_of(subscription, root.full_name, traced).protected:
                theirs = (ids[root.column(column).name] for column in traced.pinned[name])
                pinned[name] = tuple(dict.fromkeys([*pinned.get(name, ()), *theirs]))
            for key in filter(row_filters.is_pin, traced.pinned):
                pinned[key] = tuple(ids[root.column(column).name] for column in traced.pinned[key])
            names += names_when_excluded(subscription, root.full_name, earlier) if here[id_].part_of else ()
            inherited += [*traced.entries, *traced.inherited]
        own = replace(own, inherited=tuple(dict.fromkeys(inherited)), excluded_as=tuple(dict.fromkeys(names)))
        yield part.shape(), replace(own, pinned=pinned)


def hidden_below(
    subscription: Subscription, here: Mapping[str, Table], children: Iterable[tuple[Table, OptionBindings]]
) -> dict[str, dict[str, TableOptions]]:
    """Returns, by the id of a parent and the name of an inheritance child, the columns that the child protects."""
    hidden: dict[str, dict[str, TableOptions]] = defaultdict(dict)
    for child, bindings in children:
        if not here[child.id].parents:
            continue
        excluded = pinned_ids(bindings, options_of(subscription, child.full_name, bindings).exclude_columns)
        columns = hidden_columns(subscription, child, bindings)
        options = TableOptions(
            exclude_columns=tuple(column.name for column in columns if column.id in excluded),
            hash_columns=tuple(column.name for column in columns if column.id not in excluded),
        )
        for parent in ancestors(here[child.id], here):
            hidden[parent.id][child.full_name] = options
    return hidden


def without_leak(
    table: Table, resolved: ResolvedOptions, hidden: Mapping[str, TableOptions]
) -> tuple[Table, ResolvedOptions]:
    """Gives a problem to a parent whose copy would hold a column that is `hidden` on one of its children."""
    leaks = {
        column.name: (how, child)
        for column in table.columns
        for child, options in hidden.items()
        if (how := protection_missed(options, column, resolved))
    }
    if resolved.problem or not leaks:
        return table, resolved
    name, (how, child) = next(iter(leaks.items()))
    problem = TableError(
        f"Column {name} is {how} for {child}, whose rows are also those of {table.full_name}.",
        f"{'Hash' if how == 'hashed' else 'Exclude'} the column for {table.full_name} too, or exclude that table.",
    )
    # With no key, none of the column's values can reach the ledger.
    keyed = any(column.name in leaks for column in table.key_columns)
    return replace(table, key=()) if keyed else table, replace(resolved, problem=problem)
