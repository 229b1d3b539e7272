"""Adds to a loading table's status what its ranges wait for: the load window, or the standby."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.load_window import LoadWindow
from airflow_ddl_provider.model.states import State, TableStatus


def window_of(record: TableRecord, window: LoadWindow | None) -> LoadWindow | None:
    """Returns the window if it binds the table's load, which it does not if that is small or a person asked for it."""
    return window if record.load and record.load.bounds and not record.urgent else None


def awaits_window(record: TableRecord, window: LoadWindow | None, at: datetime) -> bool:
    return (binding := window_of(record, window)) is not None and not binding.is_open(at)


def explained(status: TableStatus, window: LoadWindow | None, standby: str, at: datetime) -> TableStatus:
    """Returns the status with its wait. `standby` says why the standby last failed to serve a range."""
    if status.state != State.LOADING or status.ranges_done == status.ranges:
        return status
    if window and not window.is_open(at):
        opening = window.next_opening(at)
        next_step = (
            f"It waits for the load window {window}, which opens at {opening.astimezone(window.zone):%Y-%m-%d %H:%M}. "
            "Reload the table to load it now."
        )
        return replace(status, next_step=next_step, waits_until=opening)
    # The hours for which the window was closed are no stall.
    opened_at = window.open_since(at) if window else None
    moved_at = max(filter(None, (status.moved_at, opened_at)), default=None)
    return replace(status, next_step=standby or status.next_step, moved_at=moved_at)
