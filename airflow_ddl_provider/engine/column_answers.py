"""A person's answers about the columns that `add="review"` holds back, and the events about those columns."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from airflow_ddl_provider.ledger.records import COLUMN_EVENTS, Request, Verb
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.held_columns import ColumnState, HeldColumn
from airflow_ddl_provider.model.layout import Stamp
from airflow_ddl_provider.model.options import suggestion
from airflow_ddl_provider.model.states import Severity

_OUTCOMES = {Verb.ADMIT_COLUMN: ColumnState.ADMITTED, Verb.REJECT_COLUMN: ColumnState.REJECTED}
_LATE = "it has been renamed, changed, dropped or copied since it was shown"


def choose(records: Sequence[TableRecord], columns: Sequence[str | HeldColumn]) -> dict[str, list[HeldColumn]]:
    """Returns, by each table's uid, its held columns with these names or digests. Each must be in some table."""
    chosen: dict[str, list[HeldColumn]] = {}
    faults = []
    for wanted in dict.fromkeys(columns):
        found = [(r, column) for r in records for column in r.held_columns if _is_meant(column, wanted)]
        if not found and isinstance(wanted, str):
            hint = suggestion(wanted, (column.name for record in records for column in record.held_columns))
            tables = ", ".join(record.name for record in records)
            faults.append(f"No column {wanted} of {tables} waits for review, or was rejected.{hint}")
        elif not found and isinstance(wanted, HeldColumn):
            faults.append(f"The answer about column {wanted.name} came too late: {_LATE}.")
        for record, column in found:
            chosen.setdefault(record.uid, []).append(column)
    if faults or not chosen:
        cause = " ".join(faults) or "No column was named."
        raise InvalidRequest(f"{cause} Nothing was done.", "Look at the table's status again.")
    return chosen


def _is_meant(column: HeldColumn, wanted: str | HeldColumn) -> bool:
    return column.name == wanted if isinstance(wanted, str) else column.digest == wanted.digest


def detail_of(column: HeldColumn) -> str:
    """Returns the `Request.detail` of an answer about this column."""
    return json.dumps([column.name, column.digest])


def apply(session: LedgerSession, record: TableRecord, request: Request) -> bool:
    """Applies an answer about a column. Returns whether it took effect."""
    (name, digest), state, actor = json.loads(request.detail), _OUTCOMES[request.verb], request.actor
    column = next((column for column in record.held_columns if column.digest == digest), None)
    if column is None or record.admission is None:
        message = f"{actor}'s answer about column {name} was not applied: {_LATE}."
        session.add_event(record, "not_applied", message, Severity.WARNING, actor=actor)
        return False
    if column.state == state:
        return False
    record.admit(record.admission.answered(digest, state))
    message = f"{actor} {state} column {name} (digest {digest})."
    session.add_event(record, COLUMN_EVENTS[request.verb], message, actor=actor)
    return True


def report_late_rejections(session: LedgerSession, record: TableRecord, stamp: Stamp) -> None:
    """Warns of the columns that were rejected after a cycle had copied them, and had died before it could say so."""
    if record.admission is None:
        return
    for column in set(record.kept_out) - set(record.admission.after(stamp).held):
        if column.state == ColumnState.REJECTED:
            message = (
                f"The rejection of column {column.name} was not applied: a cycle had already copied it. "
                "To remove it from the copy, put it into exclude_columns."
            )
            session.add_event(record, "not_applied", message, Severity.WARNING)


def announce(session: LedgerSession, record: TableRecord) -> None:
    """Gives each waiting column one event."""
    for column in record.held_columns:
        if record.admission and column.state == ColumnState.WAITING and column.digest not in record.admission.announced:
            message = f"Column {column.name} ({column.type}) waits for review, and is not copied. Admit or reject it."
            session.add_event(record, "column_waiting", message, Severity.WARNING)
            record.admit(replace(record.admission, announced=(*record.admission.announced, column.digest)))
