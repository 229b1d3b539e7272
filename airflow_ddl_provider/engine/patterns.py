"""Finds the mistakes in `overrides` that show only across all the tables, such as a typo under a pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import MARKS
from airflow_ddl_provider.model.options import HIDES_COLUMNS, options_of, suggestion
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard


def check_patterns(
    subscription: Subscription, session: LedgerSession, tables: list[TrackedTable]
) -> list[TrackedTable]:
    """Returns the tables, with a problem for those under a pattern that names a column which none of them has.

    It also warns, once, of each pattern that would keep values out of a copy but matches no table, and stops a table
    whose soft deletes seem to end by a typo.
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
    return _sparing_deleted_rows(subscription, tables)


def _sparing_deleted_rows(subscription: Subscription, tables: list[TrackedTable]) -> list[TrackedTable]:
    """Stops each table that lost its soft deletes with its key in `overrides`, while a key with them matches none."""
    used = {key for tracked in tables for key in tracked.record.bindings.entries}
    overrides = subscription.overrides
    stray = [key for key, each in overrides.items() if (each.deleted_at or each.deleted_flag) and key not in used]

    def checked(tracked: TrackedTable) -> TrackedTable:
        stamp = tracked.record.stamp
        if not (stamp and stamp.layout.soft_deletes) or any(kind in MARKS for kind in tracked.resolved.sync_columns):
            return tracked
        if all(key in overrides for key in stamp.bindings.entries):
            return tracked
        name = tracked.table.full_name
        problem = TableError(
            f"{name} would lose its deleted rows for good, since no entry of overrides gives it soft deletes any more. "
            f"{stray[0]} has them, and matches no table.",
            f"Correct that key. To remove the rows, give {name} deleted_at=False and deleted_flag=False.",
        )
        options = options_of(subscription, name, tracked.record.bindings)
        return tracked if False in (options.deleted_at, options.deleted_flag) else _stopped(tracked, problem)

    return list(map(checked, tables)) if stray else tables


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
