"""Warns, once for each, of the columns that are copied in the clear though their names suggest a secret."""

from __future__ import annotations

from dataclasses import replace

from airflow_ddl_provider.engine.planning import PlannedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.secret_names import exposed, warning
from airflow_ddl_provider.model.states import Severity


def warn(session: LedgerSession, record: TableRecord) -> None:
    """Adds an event for each such column of the table's copy that has not had one."""
    columns = exposed(record.stamp.source, record.stamp.layout) if record.stamp else {}
    for id_, column in columns.items():
        if id_ not in record.warned_secrets:
            session.add_event(record, "secret_in_clear", warning(record.name, column), Severity.WARNING)
    record.note_secrets(tuple(columns))


def with_warnings(planned: PlannedTable) -> TablePlan:
    """Returns the plan, with a note for each warning that would follow it."""
    plan, record = planned.plan, planned.record
    columns = exposed(planned.tracked.table, plan.schema_update.after) if plan.schema_update else {}
    notes = (warning(record.name, column) for id_, column in columns.items() if id_ not in record.warned_secrets)
    return replace(plan, notes=(*plan.notes, *notes))
