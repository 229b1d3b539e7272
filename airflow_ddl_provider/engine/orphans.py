"""Notes in a copy's stamp that its source table is gone, so that one of the same name waits for review.

A source with table ids needs no such note, and neither does a ledger that is never lost.
"""

from __future__ import annotations

import logging
from dataclasses import replace

from airflow_ddl_provider.engine import removal
from airflow_ddl_provider.engine.context import Context, isolate_errors
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest, Problem
from airflow_ddl_provider.model.layout import SchemaUpdate
from airflow_ddl_provider.model.options import options_of
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.targets.base import Write

log = logging.getLogger(__name__)


def mark(context: Context, session: LedgerSession) -> None:
    """Commits the note, and nothing else, to each copy that lacks it. One that fails is tried in a later cycle."""
    if context.source.has_ids:
        return
    for record in session.records.values():
        if _is_due(context, record):
            try:
                with isolate_errors(record.name):
                    _mark(context, session, record)
            except InvalidRequest:
                record.give_up_marking()
            except Problem as problem:
                log.warning("%s: its stamp does not say yet that the table was dropped. %s", record.name, problem)


def _is_due(context: Context, record: TableRecord) -> bool:
    if record.stamp is None or record.stamp.orphaned or record.paused or record.load:
        return False
    if record.unmarkable == record.stamp.token:
        return False
    if record.state != State.DROPPED:
        return record.unapproved and record.subscribed
    policy = options_of(context.subscription, record.name, record.bindings).policy
    return policy.over(context.subscription.policy).over(context.settings.policy).new_tables == "review"


def _mark(context: Context, session: LedgerSession, record: TableRecord) -> None:
    inspected, layout = removal.as_left(context, record, removal.located(context, session, record))
    update = SchemaUpdate(layout, layout, externally_managed=context.subscription.existing == "use")
    stamp = replace(removal.next_stamp(record, layout), orphaned=True)
    removal.commit(context, session, record, Write(inspected, stamp, update))
