"""`on_event`: Airflow's notifiers, called for each change of schema or state."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseNotifier

from airflow_ddl_provider.model.drift import ChangeKind

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ddl_provider.ledger.store import Ledger
    from airflow_ddl_provider.model.states import Event

log = logging.getLogger(__name__)

Notifier = Callable[[Any], object]
OnEvent = Notifier | Sequence[Notifier] | None

_KINDS = {"state", *ChangeKind}


def notifiers(on_event: OnEvent) -> list[Notifier] | None:
    if on_event is None:
        return None
    found = list(on_event) if isinstance(on_event, Sequence) else [on_event]
    if not all(map(callable, found)):
        raise TypeError("on_event must be a notifier, a function of the context, or a list of these")
    return found


def notify(ledger: Ledger, subscription: str, listeners: Sequence[Notifier], context: Context) -> None:
    if not ledger.unnotified(subscription):
        return
    with ledger.turn(subscription, "notices"):
        events = ledger.unnotified(subscription)
        for event in events:
            if listeners and event.kind in _KINDS:
                _send(event, listeners, {**context, "ddl_event": event, "ddl_subscription": subscription})
                ledger.mark_notified(subscription, event.id or 0)
        if events:
            ledger.mark_notified(subscription, events[-1].id or 0)


def _send(event: Event, listeners: Sequence[Notifier], context: dict[str, Any]) -> None:
    for listener in listeners:
        # Rendering a notifier's templates overwrites them.
        fresh = copy.deepcopy(listener) if isinstance(listener, BaseNotifier) else listener
        try:
            fresh(dict(context))
        except Exception:
            log.exception("An on_event notifier failed for: %s: %s", event.table, event.message)
