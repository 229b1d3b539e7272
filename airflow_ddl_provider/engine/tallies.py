"""Warns of the values that commits changed on their way into the target."""

from __future__ import annotations

from airflow_ddl_provider.ledger.records import Tally
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.states import Severity

_TALLIED = {
    "infinities": ("value_mapped", "infinite value", "became 0001-01-01 or 9999-12-31"),
    "zero_dates": ("value_mapped", "date", "with a zero year, month or day became NULL"),
    "nulled": ("unfit", "value", "that did not fit became NULL"),
    "truncated": ("unfit", "value", "that did not fit {were} truncated"),
}


def announce(session: LedgerSession) -> None:
    """Gives one event to each column's count, which is the sum of all commits since its last event."""
    for record in session.records.values():
        if record.tally == Tally():
            continue
        tally = record.take_tally()
        for name, (kind, noun, text) in _TALLIED.items():
            for column, count in getattr(tally, name).items():
                plural, were = ("", "was") if count == 1 else ("s", "were")
                message = f"In column {column}, {count:,} {noun}{plural} {text.format(were=were)}."
                session.add_event(record, kind, message, Severity.WARNING)
