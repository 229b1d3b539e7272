"""Keeps work out of a ledger that is moving or has moved, and out of subscriptions that are still arriving."""

from __future__ import annotations

import sqlalchemy as sa

from airflow_ddl_provider.ledger import tables as t
from airflow_ddl_provider.model.errors import SetupError

ARRIVING = "<"
"""Begins the `holder` of a subscription that a move has yet to hand over. The old ledger's id follows."""


def moved(conn_id: str) -> SetupError:
    return SetupError(
        f"This ledger has moved to connection {conn_id}.",
        f"Set [ddl_provider] ledger_conn_id = {conn_id} in all of Airflow, and restart its components.",
    )


def require_current(connection: sa.Connection, lock: bool = False) -> None:
    """Raises SetupError if the ledger is moving or has moved. With `lock`, no move begins until the commit."""
    query = sa.select(t.ledger.c.successor_conn_id, t.ledger.c.successor_id)
    for conn_id, successor in connection.execute(query.with_for_update(read=True) if lock else query):
        if successor:
            raise moved(conn_id)
        if conn_id:
            raise SetupError(
                f"This ledger is being moved to connection {conn_id}.",
                f"If that was interrupted, run airflow-ddl move-ledger --to {conn_id} again.",
            )


def require_writable(connection: sa.Connection, subscription: str) -> None:
    """Raises SetupError unless this is the subscription's live ledger. SQLite has a lock only after a write."""
    require_current(connection, lock=True)
    holder = connection.scalar(sa.select(t.subscriptions.c.holder).where(t.subscriptions.c.name == subscription))
    if holder and holder.startswith(ARRIVING):
        raise SetupError(
            f"Subscription {subscription} has not finished moving into this ledger.",
            "If the move was interrupted, run airflow-ddl move-ledger again, with the old ledger configured.",
        )
