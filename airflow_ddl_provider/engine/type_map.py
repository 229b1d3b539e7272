"""Warns of misspelt names in `type_map`. Users define types of their own, so only the source can tell."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.options import suggestion
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.model.type_names import unknown_names


def check_type_map(subscription: Subscription, session: LedgerSession, tables: Sequence[TrackedTable]) -> None:
    """Gives one event to each key that is neither a common type's name nor that of a subscribed column's type."""
    unknown, known = unknown_names(subscription.type_map, (c for tracked in tables for c in tracked.table.columns))
    for key in unknown:
        if key not in session.header.unknown_types:
            message = f"{key}, in the subscription's type_map, is not the type of any column, so it changes nothing."
            remedy = suggestion(key, known) or " Check its spelling."
            session.add_event(None, "unmatched_type", message + remedy, Severity.WARNING)
    session.header.unknown_types = tuple(unknown)
