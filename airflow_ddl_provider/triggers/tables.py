"""Conditions on a subscription's tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.model.states import State, TableStatus
from airflow_ddl_provider.model.subscription import matching
from airflow_ddl_provider.triggers.base import Look, PollingTrigger

_NAMES_SHOWN = 10


def _some(texts: Sequence[str]) -> str:
    more = len(texts) - _NAMES_SHOWN
    return ", ".join(texts[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _statuses(hook: SubscriptionHook, tables: list[str], dropped: bool = False) -> list[TableStatus]:
    """Returns the statuses of these tables. A wildcard skips dropped tables, unless `dropped` is set."""
    return [
        status
        for status in hook.status()
        if status.table in tables or (matching(status.table, tables) and (dropped or status.state != State.DROPPED))
    ]


def _all(statuses: list[TableStatus], tables: list[str], holds: Callable[[TableStatus], bool], goal: str) -> Look:
    names = tuple(status.table for status in statuses)
    waiting = [f"{status.table} ({status.state})" for status in statuses if not holds(status)]
    waiting += [f"{p} (no such table yet)" for p in tables if not any(matching(name, [p]) for name in names)]
    if waiting:
        return Look(False, f"Not {goal} yet: {_some(waiting)}.")
    return Look(True, f"Now {goal}: {_some(names)}.", names)


class SchemaDriftTrigger(PollingTrigger):
    """Fires when the source's schema has a change that the target has not followed."""

    needs_filters = True

    def look(self, hook: SubscriptionHook, tables: list[str]) -> Look:
        drifted = [plan for plan in hook.plan() if plan.changes and matching(plan.table, tables)]
        if not drifted:
            return Look(False, "No table has drifted.")
        changes = [f"{plan.table}: {change}" for plan in drifted for change in plan.changes]
        return Look(True, f"Drift in {_some(changes)}.", tuple(plan.table for plan in drifted))


class TableStateTrigger(PollingTrigger):
    """Fires when all of the tables, or any of them, are in one of the states."""

    def look(self, hook: SubscriptionHook, tables: list[str], states: list[str], match: str) -> Look:
        statuses, goal = _statuses(hook, tables, dropped=State.DROPPED in states), " or ".join(states)
        if match == "any":
            statuses = [status for status in statuses if status.state in states]
            if not statuses:
                return Look(False, f"No table is {goal} yet.")
            tables = []
        return _all(statuses, tables, lambda status: status.state in states, goal)


class CaughtUpTrigger(PollingTrigger):
    """Fires when each table equals a snapshot of the source that was taken after `since`."""

    def look(self, hook: SubscriptionHook, tables: list[str], since: str) -> Look:
        moment = datetime.fromisoformat(since)

        def caught_up(status: TableStatus) -> bool:
            return status.state == State.ACTIVE and status.synced_at is not None and status.synced_at >= moment

        return _all(_statuses(hook, tables), tables, caught_up, "caught up")
