"""Finds the mistakes under a pattern in `overrides`, which show only across all the tables that it matches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.options import HIDES_COLUMNS, suggestion
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard


def check_patterns(
    subscription: Subscription, session: LedgerSession, tables: list[TrackedTable]
) -> list[TrackedTable]:
    """Returns the tables, with a problem for those under a pattern that names a column which none of them has.

    It also warns, once, of each pattern that would keep values out of a copy but matches no table.
    """
    idle = []
    for key, options in subscription.overrides.items():
        if not is_wildcard(key):
            continue
        bound = [record.bindings for record in session.records.values() if key in record.bindings.entries]
        if not bound and options.protects:
            idle.append(key)
        matched = [tracked for tracked in tables if key in tracked.record.bindings.entries]
        unknown = [name for name in options.columns if not any(name in bindings.pinned for bindings in bound)]
        if problem := next(filter(None, (_typo(key, name, matched) for name in unknown)), None):
            tables = [_stopped(t, problem) if key in t.record.bindings.entries else t for t in tables]
    for key in idle:
        if key not in session.header.idle_patterns:
            message = f"{key}, in the subscription's overrides, matches no table, so it protects nothing yet."
            session.add_event(None, "unmatched_pattern", f"{message} Check its spelling.", Severity.WARNING)
    session.header.idle_patterns = tuple(idle)
    return tables


def _typo(key: str, name: str, matched: Sequence[TrackedTable]) -> TableError | None:
    """Returns the error for a column that no table has, unless it may be one that we are not granted."""
    hint = suggestion(name, (column.name for tracked in matched for column in tracked.table.columns))
    if not hint and any(tracked.table.facts.get(HIDES_COLUMNS) for tracked in matched):
        return None
    return TableError(
        f"The options for {key} name a column {name}, which none of the tables that it matches has.{hint}",
        "Correct its TableOptions.",
    )


def _stopped(tracked: TrackedTable, problem: TableError) -> TrackedTable:
    """Gives a table the problem. One that has no copy yet loses its key, so that no value reaches the ledger."""
    table = tracked.table if tracked.record.stamp else replace(tracked.table, key=())
    return replace(
        tracked, table=table, resolved=replace(tracked.resolved, problem=tracked.resolved.problem or problem)
    )
