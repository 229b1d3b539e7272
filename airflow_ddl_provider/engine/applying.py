"""Carrying out one table's plan: reading under the snapshot, then one commit."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import pyarrow as pa

from airflow_ddl_provider.engine import appending, departures, key_spellings, loads, marks, restoring, stamps
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.engine.departures import Departures
from airflow_ddl_provider.engine.planning import PlannedTable
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.ledger.records import RangeResult, Tally, new_id
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.admission import untouched_columns
from airflow_ddl_provider.model.column_patterns import catches_kept
from airflow_ddl_provider.model.errors import ReloadNeeded, TableError
from airflow_ddl_provider.model.layout import Role, Stamp
from airflow_ddl_provider.model.plan import Action
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import SYSTEM, Severity, State, now
from airflow_ddl_provider.model.sync_columns import commit_time, former_names, without_sync_columns
from airflow_ddl_provider.model.updating import updated
from airflow_ddl_provider.rows.checksum import Checksum
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.sources.base import Bound, Size, Snapshot
from airflow_ddl_provider.targets.base import Patch, Publish, Replace, Staged, Write, Written

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedCommit:
    planned: PlannedTable
    write: Write
    rows: int = 0
    """Of a load: how many it brings."""
    tally: Tally = field(default_factory=Tally)
    departures: Departures | None = None
    """Set if the table has a row filter."""
    source_keys: Spool = field(default_factory=Spool)
    """The source's keys, if the rows that the commit restores need their spelling."""


@dataclass(frozen=True)
class NewLoad:
    planned: PlannedTable
    size: Size
    bounds: list[Bound]


def prepare(
    context: Context,
    session: LedgerSession,
    snapshot: Snapshot,
    planned: PlannedTable,
    staged: Mapping[str, Mapping[int, RangeResult | None]],
) -> PreparedCommit | NewLoad | None:
    """Reads what a table's plan needs from the source. Returns None while its load runs or its comparison must wait.

    `staged` has the ranges of each load, as they were before the snapshot was taken.
    """
    record, plan = planned.record, planned.plan
    loads.abandon_if_lost(context, session, record)
    abandoned = loads.abandon_if_outdated(session, planned)
    if record.load:
        results = staged[record.load.id].values()
        done = [result for result in results if result and result.receipt is not None]
        if len(done) == len(results):
            return _read(context, session, snapshot, planned, done)
        for result in results:
            if result and result.cause:
                raise TableError(result.cause, result.remedy)
        session.set_state(record, State.LOADING, record.cause if record.state == State.LOADING else plan.cause)
        return None
    if plan.action.loads and not (abandoned and loads.has_keyless_changes(session, record)):
        size = planned.size or snapshot.measure(planned.tracked.table)
        if (bounds := loads.bounds_of(context, snapshot, planned.tracked, size)) is not None:
            return NewLoad(planned, size, bounds)
    return _read(context, session, snapshot, planned, None)


def _read(
    context: Context,
    session: LedgerSession,
    snapshot: Snapshot,
    planned: PlannedTable,
    ranges: list[RangeResult] | None,
) -> PreparedCommit | None:
    record, plan, table = planned.record, planned.plan, planned.tracked.table
    assert plan.schema_update is not None
    stamp = replace(
        _next_stamp(session, planned),
        database=context.source_identity,
        deployment=session.header.deployment,
        synced_at=_commit_time(context, planned),
    )
    # After a commit of unknown end, only another commit fences out the writer that may still be at it.
    old = planned.stamp
    same = (
        old is not None
        and not (old.unfinished or old.source_dropped)
        and (stamp.source, stamp.bindings, stamp.database) == (old.source, old.bindings, old.database)
        and (stamp.filters, stamp.held, stamp.untouched) == (old.filters, old.held, old.untouched)
    )
    optional = plan.action == Action.NONE and same and record.writing is None
    write = Write(planned.inspected, stamp, plan.schema_update, optional=optional, scrub=_removes_excluded(planned))
    write = updated(write, drop_deleted=plan.schema_update.ends_soft_deletes, touch_all=plan.touch_all)
    copied = without_sync_columns(plan.schema_update)
    reader = Reader(context, snapshot, planned.tracked, plan.schema_update.after)
    touched = session.resyncs(record, ResyncReason.TOUCHED) or (
        planned.tracked.compared and session.backlog[record.uid]
    )
    # Defaults in old rows change the checksum, without which `verify` cannot judge a compared table that is behind.
    filled = planned.tracked.compared and copied.initial_defaults and old and old.checksum
    # A target that cannot be read cannot say which changed keys it holds, and must not learn the others.
    blind = table.where and not context.target.readable and session.backlog[record.uid]
    if old and optional and touched and (appended := appending.read(session, reader, old)):
        rows, checksum = appended
        return _commit_of(planned, replace(_with_checksum(write, old, checksum), operation=Patch(rows)), 0, reader)
    if optional and touched and record.name in context.uncompared:
        return None
    if ranges is None and (plan.reread or touched or filled or blind):
        rows = reader.whole()
        # The load of a table that follows a log goes without: its first changed row would void the checksum.
        if context.target.readable and (planned.tracked.compared or not plan.action.loads):
            write = _with_checksum(write, old, Checksum.of(rows, plan.schema_update.after.replicated))
        # Someone else's table may hold one key twice, which no merge by key would mend.
        count = rows.rows if plan.schema_update.externally_managed and context.target.readable else None
        write = replace(write, operation=Replace(rows, plan.action.loads), count=count)
        return _commit_of(planned, write, rows.rows, reader)
    parts = [batch.detail for batch in session.resyncs(record, ResyncReason.NEW_PART, ResyncReason.RECENT_ROWS)]
    patch = Patch(*reader.changed(logged := list(session.keys(record)), parts))
    write = updated(write, repeats_keys=reader.has_twins or record.overwritten or bool(record.damage))
    uncountable = session.resyncs(record, ResyncReason.RECOUNT) and not context.target.readable
    if session.resyncs(record, ResyncReason.LOST_PART, ResyncReason.LOST_ROWS) or uncountable:
        patch = replace(patch, present=reader.all_keys())
    elif session.resyncs(record, ResyncReason.RECOUNT):
        write = replace(write, count=snapshot.count(table))
    for result in ranges or ():
        reader.conformer.tally.add(result.tally)
    if ranges is not None and record.load:
        staged = Staged(record.load.handle, [result.receipt or "" for result in ranges])
        write = replace(write, operation=Publish(staged, patch))
    else:
        write = replace(write, operation=patch)
    if old and patch.is_empty and not write.has_all_rows:
        checksum = Checksum.parse(old.checksum, old.layout)
        write = _with_checksum(write, old, checksum and checksum.after(copied))
    return _commit_of(planned, write, sum(result.rows for result in ranges or ()), reader, logged, parts)


def _commit_time(context: Context, planned: PlannedTable) -> datetime | None:
    """Returns the time for the sync columns. The ledger or the target may have lost the latest stamp, so both count."""
    assert planned.plan.schema_update is not None
    known = (planned.record.stamp, planned.inspected.stamp if planned.inspected else None)
    earlier = [stamp.synced_at for stamp in known if stamp]
    earlier.append(marks.latest_adopted_time(context.target, planned.plan.schema_update))
    return commit_time(planned.plan.schema_update.after, context.target, now(), earlier)


def _with_checksum(write: Write, old: Stamp | None, checksum: Checksum | None) -> Write:
    """Puts a checksum into the new stamp. One that differs from the old is committed even if no row is written."""
    text = str(checksum) if checksum else None
    optional = write.optional and old is not None and old.checksum == text
    return replace(write, stamp=replace(write.stamp, checksum=text), optional=optional)


def _commit_of(
    planned: PlannedTable,
    write: Write,
    rows: int,
    reader: Reader,
    logged: Sequence[pa.Table] = (),
    parts: Sequence[str] = (),
) -> PreparedCommit:
    """Returns the commit. Its stamp notes any values that were changed to fit, so a stricter policy can mend them."""
    tally, leaving = reader.conformer.tally, None
    if planned.tracked.table.where:
        write, leaving = departures.read(reader, write, list(logged), list(parts), planned.plan.narrows)
    earlier = None if write.has_all_rows or planned.stamp is None else planned.stamp.lossy
    lossy = planned.tracked.policy.unfit if tally.nulled or tally.truncated else earlier
    keys = reader.all_keys() if key_spellings.unspelled(write.schema_update) else Spool()
    if lossy != write.stamp.lossy:
        write = replace(write, stamp=replace(write.stamp, lossy=lossy))
    return PreparedCommit(planned, write, rows, tally, leaving, keys)


def _removes_excluded(planned: PlannedTable) -> bool:
    """Returns whether a column leaves because it is excluded, so that its values must leave the files too."""
    removed = planned.plan.schema_update.removed if planned.plan.schema_update else []
    resolved = planned.tracked.resolved
    return any(
        column.role in (Role.KEPT, Role.USER)
        or column.source in resolved.excluded
        or catches_kept(resolved.excluded_patterns, column.name)
        for column in removed
    )


def _next_stamp(session: LedgerSession, planned: PlannedTable) -> Stamp:
    record, old, schema_update = planned.record, planned.stamp, planned.plan.schema_update
    assert schema_update is not None
    source = planned.tracked.table.shape()
    version = (record.stamp.version + (record.stamp.source != source)) if record.stamp else 1
    held = [column for column in record.kept_out if all(c.source != column.id for c in schema_update.after.columns)]
    quiet = not (session.backlog[record.uid] or planned.plan.reread)
    return Stamp(
        subscription=session.name,
        table_uid=record.uid,
        token=new_id(),
        parent=record.stamp.token if record.stamp else None,
        batch=session.header.last_batch,
        source=source,
        layout=schema_update.after,
        bindings=updated(record.bindings, suspects=()),
        excluded=tuple(sorted(planned.tracked.resolved.excluded)),
        filters=planned.tracked.resolved.filters,
        held=tuple(held),
        untouched=untouched_columns(old, planned.tracked.table, [c.id for c in held]) if old and quiet else {},
        version=version,
        former_names=former_names(old, schema_update.after),
        loaded_version=old.loaded_version if old and not planned.plan.action.loads else version,
        backup_tables=(*schema_update.backup_tables, *filter(None, [schema_update.backup_table])),
        applied_statements=tuple(
            dict.fromkeys([*(old.applied_statements if old else ()), *planned.plan.applied_statements])
        ),
    )


def begin(context: Context, work: PreparedCommit) -> None:
    """Notes where to look for the commit's stamp, and for its files if it is to create the table."""
    write, record = work.write, work.planned.record
    record.begin_commit(write.schema_update.after.identifier, write.stamp.token)
    if not (write.found or write.staged) and (handle := context.target.creation_handle(write)):
        record.begin_creation(write.stamp.token, handle)


def completed(context: Context, work: PreparedCommit) -> Write:
    """Returns the write with what only the target can tell: the rows to restore, and those that leave the filter."""
    tracked = work.planned.tracked
    write = restoring.with_restored(context.target, tracked, work.write, ours=work.planned.stamp is not None)
    write = replace(write, restored=key_spellings.spelled_as(write.restored, work.source_keys, write.schema_update))
    return departures.applied(context.target, tracked.table, write, work.departures) if work.departures else write


def send(context: Context, work: PreparedCommit) -> tuple[Written, float]:
    """Commits to the target, and returns the result and its seconds. It is safe to call from several threads."""
    started = time.monotonic()
    for statement in work.planned.plan.statements:
        log.info("%s: %s", work.planned.record.name, statement)
    try:
        write, dropped = completed(context, work), 0
        if work.planned.plan.narrows:
            dropped = departures.soft_deleted_rows(context.target, write.schema_update.before)
        return replace(context.target.commit(write), dropped_deleted=dropped), time.monotonic() - started
    except ReloadNeeded as error:
        if isinstance(work.write.operation, Replace):
            raise TableError(f"After a load {error.cause}.", "Remove the target's rows that repeat a key.") from None
        raise


def record(session: LedgerSession, work: PreparedCommit, written: Written, seconds: float) -> None:
    write, record, plan = work.write, work.planned.record, work.planned.plan
    actor = next((batch.detail for batch in session.resyncs(record, ResyncReason.ASKED)), SYSTEM)
    if written.committed:
        session.end_load(record, published=write.staged is not None)
        stamps.committed(session, record, write.stamp, plan)
    else:
        record.cancel_commit()
        session.retire(record)
    took = f"{_counted(len(plan.statements), 'statement')} in {seconds:.2f} s"
    identifier = write.schema_update.after.identifier
    if plan.action.loads:
        record.note_damage("")
        message = f"Loaded {_counted(work.rows, 'row')} into {identifier}, with {took}. {plan.cause}"
        session.add_event(record, "loaded", message, actor=actor)
    elif plan.changes or plan.statements:
        session.add_event(record, "altered", f"{identifier} followed the change, with {took}.")
    if not plan.action.loads and (written.written or written.deleted):
        log.info("%s: %s written, %s deleted.", record.name, _counted(written.written, "row"), f"{written.deleted:,}")
    if plan.narrows and write.schema_update.before:
        gone = f", and removed {_counted(written.dropped_deleted, 'soft-deleted row')}" * write.drop_deleted
        message = f"Applied the new row filter to {identifier}{gone}. Purge the table to erase its earlier versions."
        session.add_event(record, "filtered", message, Severity.WARNING)
    _report_overwritten(session, work, written)
    for warning in written.warnings:
        session.add_event(record, "files_lost", warning, Severity.CRITICAL)
    for note in plan.notes:
        session.add_event(record, "note", note, Severity.WARNING)
    if write.schema_update.backup_table:
        backup = write.schema_update.backup_table
        what = "all of the old rows" if write.schema_update.after.soft_deletes else "the kept columns' values"
        message = f"No key can carry {what}, so the old table is kept as {backup}."
        session.add_event(record, "kept_aside", message, Severity.WARNING)
    if written.committed:
        record.add_tally(work.tally)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _report_overwritten(session: LedgerSession, work: PreparedCommit, written: Written) -> None:
    """Warns if rows had to be written although the source's checksum is the old one: someone changed the copy.

    A trigger in the target does that in every cycle, so there is one warning until the table is next verified.
    """
    write, record = work.write, work.planned.record
    source_unchanged = isinstance(write.operation, Replace) and write.optional and write.stamp.checksum is not None
    if source_unchanged and (written.written or written.deleted) and not record.overwritten:
        record.note_overwritten()
        message = (
            f"Something changed {write.schema_update.after.identifier} after "
            "the last cycle, and this cycle has overwritten that. "
            f"Rows written: {written.written:,}. Rows deleted: {written.deleted:,}."
        )
        session.add_event(record, "damage_overwritten", message, Severity.WARNING)
