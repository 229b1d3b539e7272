"""A partition remembers what is excluded of its table, for the day when it is detached and a table of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from airflow_ddl_provider.model.layout import Lineage
from airflow_ddl_provider.model.options import excluded_by, names_when_excluded, options_of, trace
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import Snapshot

Inheritance = Callable[[Table], tuple[Table | None, Lineage]]


def roots(listing: Sequence[Table]) -> dict[str, Table]:
    """For each partition's id, the table at the top."""
    here, found = {table.id: table for table in listing}, {}
    for table in listing:
        root = table
        while root.part_of in here:
            root = found[table.id] = here[root.part_of]
    return found


def heirs(
    subscription: Subscription, snapshot: Snapshot, listing: Sequence[Table], inheritance: Inheritance
) -> Iterator[tuple[Table, Lineage]]:
    """The partitions of tables with exclusions, each with a lineage that has those too."""
    root_of = roots(listing)

    def has_exclusions(root: Table) -> bool:
        lineage = inheritance(root)[1]
        options = options_of(subscription, root.full_name, lineage)
        return bool(options.exclude_columns or excluded_by(subscription, root.full_name, lineage))

    guarded = {root.id: root for root in root_of.values() if has_exclusions(root)}
    parts = [table for table in listing if table.id in root_of and root_of[table.id].id in guarded]
    described = {t.id: t for t in snapshot.describe([*guarded.values(), *parts], {})} if parts else {}
    for part in (described[part.id] for part in parts):
        root = described[root_of[part.id].id]
        before, earlier = inheritance(root)
        traced, own = trace(subscription, root, before, earlier), trace(subscription, part, *inheritance(part))
        ids, pinned = {column.name: column.id for column in part.columns}, dict(own.pinned)
        # A name that the root never had stays unpinned, so that it is a typo here too.
        for name in traced.pinned.keys() & options_of(subscription, root.full_name, traced).exclude_columns:
            theirs = (ids[root.column(id_).name] for id_ in traced.pinned[name])
            pinned[name] = tuple(dict.fromkeys([*pinned.get(name, ()), *theirs]))
        names = [*inheritance(part)[1].excluded_as, *names_when_excluded(subscription, root.full_name, earlier)]
        inherited = tuple(dict.fromkeys([*own.inherited, *traced.entries, *traced.inherited]))
        yield part.shape(), replace(own, pinned=pinned, inherited=inherited, excluded_as=tuple(dict.fromkeys(names)))
