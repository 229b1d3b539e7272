"""Follows values that outgrow their column's type, from the read that meets one to the plan that changes the type.

The read fails with `Outgrown`, the table's record notes the type that is required, and the next plan starts from that.
Each time a column moves on in a short list of types, so this ends.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.column_types import ColumnTypes, RequiredType
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.model.types import AUTO
from airflow_ddl_provider.model.updating import updated


def note(session: LedgerSession, record: TableRecord, required: Iterable[RequiredType]) -> None:
    """Notes the types that values need, with an event for each that is news."""
    for new in required:
        if all((old.column, old.type) != (new.column, new.type) for old in record.required_types):
            others = [old for old in record.required_types if old.column != new.column]
            record.require_types((*others, replace(new, batch=session.header.last_batch)))
            session.add_event(record, "outgrown", new.cause, Severity.WARNING)


def refresh(context: Context, session: LedgerSession, tracked: TrackedTable) -> None:
    """Notes what the ranges of the table's load have met, and forgets the required types that no longer apply.

    After a person's reload, or with a new `"auto"`, the values are looked at afresh: they may have been corrected.
    """
    record, types = tracked.record, column_types(context, tracked)
    results = context.ledger.ranges(record.load.id).values() if record.load else ()
    columns = {column.id: column for column in tracked.table.columns}

    def applies(required: RequiredType) -> bool:
        column = columns.get(required.column)
        return (
            column is not None
            and column.type == required.source_type
            and required.auto == (types.chosen(column) == AUTO)
            and required.type in types.candidates(column)
        )

    met = [*filter(applies, (required for result in results if result for required in result.required_types))]
    met.sort(key=lambda required: types.candidates(columns[required.column]).index(required.type))
    note(session, record, {required.column: required for required in met}.values())
    asked = max((batch.number for batch in session.resyncs(record, ResyncReason.ASKED)), default=0)
    if (valid := tuple(r for r in record.required_types if applies(r) and r.batch >= asked)) != record.required_types:
        record.require_types(valid)


def with_required_types(resolved: ResolvedOptions, record: TableRecord) -> ResolvedOptions:
    return updated(resolved, required_types={required.column: required.type for required in record.required_types})


def column_types(context: Context, tracked: TrackedTable) -> ColumnTypes:
    return ColumnTypes(tracked.table, with_required_types(tracked.resolved, tracked.record), context.target)
