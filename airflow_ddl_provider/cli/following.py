"""`sync --follow`: cycles until a signal stops them."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from airflow_ddl_provider.cli import showing
from airflow_ddl_provider.cli.terminal import Terminal, text
from airflow_ddl_provider.engine.cycle import TableChange
from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.ui.words import counted


@contextmanager
def _stopped_by_signals() -> Iterator[threading.Event]:
    """Yields an event that the first SIGINT or SIGTERM sets. A second one does not wait for the cycle."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def follow(hook: SubscriptionHook, terminal: Terminal, duration: timedelta | None, interval: timedelta | None) -> bool:
    """Prints events to standard error as they happen, and the totals and the status at the end."""
    name = hook.subscription.name
    with hook.open_ledger() as ledger, _stopped_by_signals() as stop:
        last = ledger.last_event_id(name)

        def show(changes: list[TableChange], failure: Problem | None) -> None:
            nonlocal last
            with suppress(Problem):
                for event in ledger.events(name, after=last):
                    last = event.id or last
                    style = showing.SEVERITY_STYLES[event.severity]
                    terminal.aside(text(f"{event.table or name}: {event.message}", style))

        terminal.aside(text(f"Following {name}. Ctrl-C stops it."))
        changes = hook.follow(duration or timedelta.max, interval, stop=stop, on_cycle=show)
    health = hook.health()
    shown = [text(f"{c.table}: {counted(c.written, 'row')} written, {c.deleted:,} deleted.") for c in changes]
    data = {"changes": changes, "tables": showing.status_data(health)}
    terminal.result(data, *(shown or [text("Nothing was written.")]), "", *showing.status_text(health))
    return health.ok
