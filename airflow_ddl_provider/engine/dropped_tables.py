"""Notes in a copy's stamp that its source table is gone, so that one of the same name waits for review.

A source with table ids needs no such note, and neither does a ledger that is never lost.
"""

from __future__ import annotations

from dataclasses import replace

from airflow_ddl_provider.engine import removal
from airflow_ddl_provider.engine.context import Context, isolate_errors
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest, Problem
from airflow_ddl_provider.model.layout import SchemaUpdate
from airflow_ddl_provider.model.options import options_of
from airflow_ddl_provider.model.states import Severity, State
from airflow_ddl_provider.targets.base import Write


def note(context: Context, session: LedgerSession) -> None:
    """Commits the note, and nothing else, to each copy that lacks it. One that fails is tried in a later cycle."""
    if context.source.has_ids:
        return
    for record in session.records.values():
        if _is_due(context, record):
            try:
                with isolate_errors(record.name):
                    _note(context, session, record)
            except Problem as problem:
                _warn_once(session, record, problem)


def _is_due(context: Context, record: TableRecord) -> bool:
    if record.stamp is None or record.stamp.source_dropped or record.paused or record.load:
        return False
    if record.stamp.token == record.gone_stamp or (context.quick and record.stamp.token == record.warned_unnoted):
        return False
    if record.state != State.DROPPED:
        return record.unapproved and record.subscribed
    policy = options_of(context.subscription, record.name, record.bindings).policy
    return policy.over(context.subscription.policy).over(context.settings.policy).new_tables == "review"


def _note(context: Context, session: LedgerSession, record: TableRecord) -> None:
    if (found := removal.located(context, session, record)) is None:
        record.note_copy_gone()
        return
    try:
        inspected, layout = removal.as_left(context, record, found)
    except InvalidRequest:
        cause = f"Someone else has changed {found.layout.identifier}."
        raise InvalidRequest(cause, "Undo that change, or drop the copy.") from None
    update = SchemaUpdate(layout, layout, externally_managed=context.subscription.existing == "use")
    stamp = replace(removal.next_stamp(record, layout), source_dropped=True)
    removal.commit(context, session, record, Write(inspected, stamp, update))


def _warn_once(session: LedgerSession, record: TableRecord, problem: Problem) -> None:
    stamp = record.stamp
    if stamp and not stamp.source_dropped and stamp.token != record.warned_unnoted:
        record.note_unnoted_warning()
        message = (
            f"The drop of {record.name} could not be noted in its copy's stamp. {problem} Later cycles try again. "
            "If the ledger is lost before then, a new table of that name is copied with no review."
        )
        session.add_event(record, "drop_not_noted", message, Severity.WARNING)
