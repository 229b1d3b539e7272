"""Verifying tables: choosing those that are due, reporting what a comparison finds, and repairing it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from airflow_ddl_provider.engine import comparison, requests, sync
from airflow_ddl_provider.engine.context import Context, isolate_errors
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Severity, State, Verification, now
from airflow_ddl_provider.rows.matching import distinct

KEYS_REPORTED = 100
KEYS_IN_EVENT = 5
RETRY_AFTER = timedelta(days=1)
"""A table that was skipped or left wrong is due again after this long, if `older_than` is longer."""

_NEVER = datetime.min.replace(tzinfo=UTC)
_FAULTY = "verify found the copy damaged"
_NEXT_CYCLE = "The next cycle tries to mend it."
_FIND_WRITER = "Look for a trigger or a job that changes the target table. Then verify with repair, or reload it."


def verify(
    context: Context,
    patterns: Iterable[str] | str | None,
    repair: bool,
    budget: timedelta | None,
    older_than: timedelta | None,
    actor: str,
) -> list[Verification]:
    session = context.ledger.preview(context.subscription.name)
    records = requests.select(session, "*" if patterns is None else patterns)
    if patterns is None:
        records = [record for record in records if record.state != State.DROPPED]
    if older_than is not None:
        records = [record for record in records if _is_due(record, older_than)]
    skipped = {
        record.uid: Verification(record.name, skipped=reason)
        for record in records
        if (reason := comparison.obstacle(context, record)) and not (repair and _awaits_repair(record))
    }
    _report_skipped(context, skipped, actor)
    results: list[Verification] = []
    started = time.monotonic()
    for record in sorted(records, key=lambda record: (record.verified_at or _NEVER, record.name)):
        if results and budget is not None and time.monotonic() - started > budget.total_seconds():
            break
        if record.uid not in skipped:
            results.append(_verify(context, record, repair, actor))
    return sorted([*skipped.values(), *results], key=lambda result: result.table)


def _is_due(record: TableRecord, older_than: timedelta) -> bool:
    last, at = record.verification, record.verified_at or _NEVER
    if record.overwritten and record.state == State.ACTIVE:
        return True
    if last is None or last.ok or last.repaired:
        return at < now() - older_than
    active_again = record.state == State.ACTIVE and record.moved_at > at
    return active_again or at < now() - min(older_than, RETRY_AFTER)


def _awaits_repair(record: TableRecord) -> bool:
    """Whether the table is in error because of its last verification."""
    last = record.verification
    return record.state == State.ERROR and last is not None and record.cause == last.summary


def _verify(context: Context, record: TableRecord, repair: bool, actor: str) -> Verification:
    keys = None
    if record.verification and _awaits_repair(record):
        finding = replace(record.verification, repair_failure=None)
    else:
        finding, keys = _compare(context, record, repair)
    if finding.skipped:
        _report_skipped(context, {record.uid: finding}, actor)
        return finding
    with context.lease() as session:
        if (current := session.records.get(record.uid)) is None:
            return finding
        _report(session, current, finding, repair, actor)
        if finding.damaged and repair:
            _order_repair(session, current, finding, keys)
        elif finding.fault:
            # With a reload owed, no cycle takes the table for idle and calls it active.
            session.add_resync(current, ResyncReason.RELOAD, _FAULTY)
            _fail(session, current, finding, "The next cycle reloads it.", actor)
        current.note_damage(finding.summary if finding.differing and not repair else "")
        # The cycle that repairs the damage need not report it again.
        _store(current, finding, overwritten=finding.damaged and repair)
        session.flush()
    return (
        _repair(context, current, finding, session.header.last_batch, actor) if finding.damaged and repair else finding
    )


def _compare(context: Context, record: TableRecord, repair: bool) -> tuple[Verification, pa.Table | None]:
    """Returns the outcome of one comparison, and the keys that differ if they are known."""
    try:
        with isolate_errors(record.name):
            difference = comparison.compare(context, record.uid, may_write=repair)
    except (TableError, TransientError, ReloadNeeded) as problem:
        return Verification(record.name, skipped=str(problem)), None
    keys = distinct(pa.concat_tables(difference.keys)) if difference.keys else None
    shown = sorted(tuple(row.values()) for row in keys.slice(0, KEYS_REPORTED).to_pylist()) if keys else []
    result = Verification(record.name, difference.rows, difference.count, tuple(shown))
    return replace(result, fault=difference.fault, behind=difference.behind, caught_up=difference.caught_up), keys


def _store(record: TableRecord, result: Verification, overwritten: bool = False) -> None:
    record.note_verification(replace(result, keys=result.keys[:KEYS_IN_EVENT]), overwritten)


def _report(session: LedgerSession, record: TableRecord, result: Verification, repair: bool, actor: str) -> None:
    message = result.summary
    if result.differing and not repair:
        message += " Verify with repair, or reload the table."
    if result.keys:
        message += f" The first keys: {'; '.join(', '.join(key) for key in result.keys[:KEYS_IN_EVENT])}."
    session.add_event(record, "verified", message, Severity.INFO if result.ok else Severity.CRITICAL, actor=actor)


def _report_skipped(context: Context, results: dict[str, Verification], actor: str) -> None:
    """Sends skipped tables to the back of the queue, with an event for each whose reason is new."""
    if not results:
        return
    with context.lease() as session:
        for uid, result in results.items():
            if (record := session.records.get(uid)) is None or _awaits_repair(record):
                continue
            if record.verification is None or record.verification.skipped != result.skipped:
                behind = (
                    record.state in (State.LOAD_PENDING, State.LOADING) or result.skipped == comparison.AWAITS_CYCLE
                )
                expected = behind or not context.target.readable
                severity = Severity.INFO if expected else Severity.WARNING
                session.add_event(record, "verify_skipped", result.summary, severity, actor=actor)
            _store(record, result)
        session.flush()


def _order_repair(session: LedgerSession, record: TableRecord, finding: Verification, keys: pa.Table | None) -> None:
    """Puts the repair into the backlog, so that any cycle carries it out, even if this process dies."""
    if _awaits_repair(record):
        record.mark(None)
    hashed = record.stamp is not None and record.stamp.layout.has_hashed_key
    if finding.fault:
        session.add_resync(record, ResyncReason.RELOAD, _FAULTY)
    elif keys is not None and len(keys) == finding.differing and not (finding.behind or hashed):
        session.add_keys(record, keys)
    else:
        session.add_resync(record, ResyncReason.TOUCHED)


def _repair(context: Context, record: TableRecord, finding: Verification, batch: int, actor: str) -> Verification:
    """Runs the cycle that applies the backlog up to `batch`, and compares again. Only that shows a repair to hold."""
    failure = _apply(context, record, batch)
    still_wrong = False
    if failure is None:
        second, _ = _compare(context, record, repair=True)
        if still_wrong := second.damaged:
            failure = "The copy was still wrong after it had been written again."
        elif second.skipped:
            failure = f"Its outcome could not be checked. {second.skipped}"
    result = replace(finding, repaired=failure is None, repair_failure=failure)
    with context.lease() as session:
        if (current := session.records.get(record.uid)) is None:
            return result
        kind, severity = ("repaired", Severity.INFO) if result.repaired else ("repair_failed", Severity.CRITICAL)
        session.add_event(current, kind, result.summary, severity, actor=actor)
        if still_wrong:
            # A cycle would write the same rows with the same effect, and call the table active.
            current.mark(State.ERROR)
            _fail(session, current, result, _FIND_WRITER, actor)
        elif failure:
            _fail(session, current, result, _NEXT_CYCLE, actor)
        _store(current, result)
        session.flush()
    return result


def _apply(context: Context, record: TableRecord, batch: int) -> str | None:
    """Runs cycles on the table. Returns the reason if the backlog up to `batch` is still not applied."""
    try:
        sync.sync(context, [record.name])
    except TransientError as error:
        return str(error)
    session = context.ledger.preview(context.subscription.name)
    if (after := session.records.get(record.uid)) is None:
        return "The table has left the subscription."
    if after.state == State.ACTIVE and all(waiting.number > batch for waiting in session.backlog[record.uid]):
        return None
    return after.cause or f"Its state is {after.state}."


def _fail(session: LedgerSession, record: TableRecord, result: Verification, next_step: str, actor: str) -> None:
    """Puts the table in error, unless its state already says that it is not right."""
    if record.state == State.ACTIVE:
        session.set_state(record, State.ERROR, result.summary, next_step, actor)
