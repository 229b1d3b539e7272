"""Bringing the ledger and the stamps in the target to agree."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from airflow_ddl_provider.engine import column_answers
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.ledger.records import Version
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.admission import Admission
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, Stamp, TableIdentifier
from airflow_ddl_provider.model.options import is_matched
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Severity, State

_STRANGE = "the target table's stamp is not the one that the ledger knows, so one of them was restored or lost"


def target_schemas(context: Context) -> list[str]:
    subscription = context.subscription
    with context.source.snapshot() as snapshot:
        matched = {subscription.schema_for(table) for table in snapshot.listing() if is_matched(subscription, table)}
    schemas = [subscription.only_schema] if subscription.only_schema else matched
    return sorted({context.target.identifier(schema, "").schema for schema in schemas})


def catch_up(context: Context, session: LedgerSession) -> None:
    """Brings the ledger up to the target's stamps. It must come before the snapshot."""
    adopt_tables(context, session)
    recover(context, session)


def adopt_tables(context: Context, session: LedgerSession) -> None:
    """Takes over the tables that an earlier ledger wrote, since their stamps say what is excluded and kept."""
    header = session.header
    # The log is read even while the target is down. Planning asks again.
    with suppress(Problem):
        header.one_database = context.one_database
    for schema in list(header.unsearched) if header.searched else target_schemas(context):
        try:
            stamped = context.target.stamped(schema)
        except TableError as error:
            header.unsearched[schema] = error.cause, error.remedy
        else:
            header.unsearched.pop(schema, None)
            _take_over(session, stamped)
    header.searched = True


def _take_over(session: LedgerSession, stamped: list[InspectedTable]) -> None:
    """Makes a record from each stamp. It replaces any record that was made while the schema was unreadable."""
    by_name = {record.name: record for record in session.records.values() if not record.unmatched}
    by_id = {record.seen.id: record for record in by_name.values() if record.seen}
    for inspected in stamped:
        if (stamp := inspected.stamp) is None or stamp.subscription != session.name:
            continue
        name = stamp.source.full_name
        known = [record for record in (by_name.get(name), by_id.get(stamp.source.id)) if record]
        if any(record.stamp or record.writing or record.load for record in known):
            continue
        bindings = replace(
            stamp.bindings, excluded_as=tuple(n for record in known for n in record.bindings.excluded_as)
        )
        paused = any(record.paused for record in known)
        for uid in {record.uid for record in known} & session.records.keys():
            session.forget(session.records[uid])
        record = by_name[name] = session.add(TableRecord(name, seen=stamp.source, bindings=bindings))
        if paused:
            record.suspend()
            session.set_state(
                record, State.SUSPENDED, "It was suspended before its target table was found.", "Resume it."
            )
        _adopt(session, record, inspected, stamp)


def _adopt(session: LedgerSession, record: TableRecord, inspected: InspectedTable, stamp: Stamp) -> None:
    record.end_commit(stamp)
    record.admit(Admission.of(stamp, record.admission) if record.admission or stamp.held else None)
    if stamp.source_dropped:
        record.require_approval(True)
    record.move_target(inspected.layout.identifier)
    session.add_resync(record, ResyncReason.RELOAD, _STRANGE)
    session.add_event(record, "stamp_mismatch", f"A reload is owed: {_STRANGE}.", Severity.WARNING)


def recover(context: Context, session: LedgerSession) -> None:
    """Finds the outcome of each commit that an earlier cycle began and did not live to record."""
    for record in session.records.values():
        if record.writing:
            try:
                locate(context, session, record, record.writing)
                if record.writing and record.stamp and record.writing != record.stamp.layout.identifier:
                    # A look lets the target clear away what a killed rename left under the new name.
                    context.target.inspect(record.writing)
            except Problem:
                # It has rolled forward, or its planning will meet the same obstacle and report it.
                continue


def locate(
    context: Context, session: LedgerSession, record: TableRecord, default: TableIdentifier
) -> InspectedTable | None:
    """Returns the record's target table, and brings the ledger to agree with its stamp.

    Raises TransientError if the ledger had to roll forward, because the snapshot must be newer than that.
    """
    known = record.stamp
    identifier = known.layout.identifier if known else default
    inspected = context.target.inspect(identifier)
    if record.writing and record.writing != identifier and not _is_of(record, inspected):
        moved = context.target.inspect(record.writing)
        inspected = moved if _is_of(record, moved) else inspected
    if inspected is None or (stamp := inspected.stamp) is None or stamp.subscription != session.name:
        return inspected
    if known and stamp.token == known.token:
        record.move_target(inspected.layout.identifier)
    elif _was_begun(record, stamp):
        session.add_event(record, "recovered", "A commit that the ledger had not heard of was found in the target.")
        committed(session, record, stamp, None)
        session.changed(record)
        raise TransientError(f"The ledger has caught up with {inspected.layout.identifier}.")
    else:
        _adopt(session, record, inspected, stamp)
    return inspected


def _was_begun(record: TableRecord, stamp: Stamp) -> bool:
    """Returns whether the stamp is that of a commit which this ledger began, and whose end it did not hear of."""
    follows = stamp.table_uid == record.uid and stamp.parent == (record.stamp and record.stamp.token)
    # A restored ledger may find a later attempt, which holds changes that it has yet to read from the log.
    # A target that commits in steps adds a suffix to the token.
    ours = stamp.token.startswith(record.attempts) or not record.attempts
    return record.writing is not None and follows and ours


def _is_of(record: TableRecord, inspected: InspectedTable | None) -> bool:
    stamp = inspected.stamp if inspected else None
    return stamp is not None and (stamp.table_uid == record.uid or stamp.token == (record.stamp and record.stamp.token))


def committed(session: LedgerSession, record: TableRecord, stamp: Stamp, plan: TablePlan | None) -> None:
    """Records that the target holds this stamp."""
    if record.stamp is None or stamp.version != record.stamp.version:
        changes, statements = (tuple(map(str, plan.changes)), plan.statements) if plan else ((), ())
        session.add_version(record, Version(stamp.version, stamp.source, changes, statements))
    if not _only_removes(record.stamp, stamp):
        if plan is None:
            column_answers.report_late_rejections(session, record, stamp)
        record.admit(record.admission and record.admission.after(stamp))
        record.require_approval(False)
    record.end_commit(stamp)
    session.retire(record, lambda batch: batch.number <= stamp.batch)
    if record.load and record.load.batch <= stamp.batch:
        session.end_load(record)


def _only_removes(old: Stamp | None, new: Stamp) -> bool:
    """Returns whether a commit was that of `purge` or `erase`. It ran no plan, so what waits for review still does."""
    if old is None or new.batch:
        return False
    before, after = ((s.source, s.held, [column.source for column in s.layout.replicated]) for s in (old, new))
    return before == after
