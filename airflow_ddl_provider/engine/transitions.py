"""The states and events that follow from plans."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ddl_provider.engine import column_answers, secret_names
from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.engine.pending import expire_approval
from airflow_ddl_provider.engine.planning import PlannedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.drift import INFORMATIONAL
from airflow_ddl_provider.model.plan import Action
from airflow_ddl_provider.model.presets import OUTDATED_AT_REFRESH, STOPPED_BY_DDL
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Pause, Severity, State

_HELD = {
    Action.ERROR: State.ERROR,
    Action.REQUIRE_REFRESH: State.REFRESH_REQUIRED,
    Action.AWAIT_APPROVAL: State.AWAITING_APPROVAL,
}
_OUTDATED = "The reload found the table's stored definition out of date, and takes the new one."


def announce(session: LedgerSession, planned: PlannedTable) -> None:
    """Gives each change one event, when it is first seen."""
    record, plan = planned.record, planned.plan
    announced = list(record.announced)
    for change in plan.changes:
        if change.text not in announced:
            announced.append(change.text)
            where = "" if record.name in change.text else f", in {record.name}"
            session.add_event(
                record, change.kind, f"{change.text[0].upper()}{change.text[1:]}{where}.", code=change.code
            )
    outdated = any(change.code for change in plan.changes) and session.resyncs(record, ResyncReason.ASKED)
    if outdated and plan.action.loads and _OUTDATED not in announced:
        announced.append(_OUTDATED)
        session.add_event(record, "outdated_definition", _OUTDATED, Severity.CRITICAL, OUTDATED_AT_REFRESH)
    record.announce(tuple(announced))
    column_answers.announce(session, record)
    if all(change.kind in INFORMATIONAL for change in plan.changes):
        # A resume covers the changes that were there by then, even if the table is now kept from settling.
        record.end_release()


def hold(session: LedgerSession, planned: PlannedTable) -> None:
    plan = planned.plan
    if plan.action == Action.AWAIT_APPROVAL:
        expire_approval(session, planned.record)
    unreconciled = plan.action == Action.ERROR and plan.changes and planned.stamp
    severity = Severity.CRITICAL if unreconciled else None
    session.set_state(planned.record, _HELD[plan.action], plan.cause, plan.next_step, severity=severity)


def stop_all(session: LedgerSession, stopping: Sequence[PlannedTable], tables: Sequence[TrackedTable]) -> None:
    for planned in stopping:
        message = f"The subscription is stopped by a change of {planned.record.name}. {planned.plan.cause}"
        session.add_event(planned.record, "stopped", message, Severity.CRITICAL, STOPPED_BY_DDL)
    own = {planned.record.uid: planned.plan.cause for planned in stopping}
    others = f"A schema change of {stopping[0].record.name} stopped the subscription, as the policy's mode is stop."
    for record in (tracked.record for tracked in tables if not tracked.record.paused):
        # Whatever else changes while it is stopped is followed too, with no second stop.
        record.stop()
        session.set_state(record, State.SUSPENDED, own.get(record.uid, others), "Resume the tables.")


def stop_newcomers(session: LedgerSession, tables: Sequence[TrackedTable]) -> None:
    """Stops the tables that have joined a subscription which `mode="stop"` has stopped."""
    running = [tracked.record for tracked in tables if not tracked.record.held]
    halted = any(tracked.record.hold.pause == Pause.STOPPED for tracked in tables)
    if halted and all(
        record.state == State.LOAD_PENDING and not (record.cause or record.hold.pause == Pause.RELEASED)
        for record in running
    ):
        for record in running:
            record.stop()
            session.set_state(
                record, State.SUSPENDED, "It joined while the subscription was stopped.", "Resume the tables."
            )


def settle(session: LedgerSession, record: TableRecord, digest: str) -> None:
    """Makes the table active, because its target equals the snapshot."""
    record.settle(digest)
    secret_names.warn(session, record)
    session.set_state(record, State.ACTIVE)
