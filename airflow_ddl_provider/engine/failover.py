"""Carries the ledger's position over to a promoted primary, if the promotion provably lost nothing that we read."""

from __future__ import annotations

from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.sources.base import RetainedLog


def follow(session: LedgerSession, change_log: RetainedLog) -> None:
    """Prepares the slot for a failover, and follows one that has happened. The log must not be lost."""
    assert session.header.position is not None
    change_log.protect(session.header.position)
    if (position := change_log.promoted(session.header.position)) is None:
        return
    session.header.position = position
    message = (
        "The source has failed over to a server that has every transaction that was copied, so nothing is reloaded. "
        f"If the old primary comes back with the slot {change_log.slot_name(session.header.deployment or '')}, "
        "drop it there."
    )
    session.add_event(None, "failover", message, Severity.WARNING)
    for record in session.records.values():
        if record.load and not record.load.point:
            # Its ranges do not say how far they saw.
            session.add_resync(record, ResyncReason.RELOAD, "the source failed over during its load")
    session.flush()
