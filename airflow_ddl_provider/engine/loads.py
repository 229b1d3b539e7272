"""Loads by key ranges: beginning one, staging its ranges with no lease, and clearing away what is left of one."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from airflow_ddl_provider.engine.context import Context, TrackedTable, isolate_errors
from airflow_ddl_provider.engine.planning import PlannedTable
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.ledger.records import Load, RangeResult, Tally, new_id
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.ledger.waiting import awaits_window
from airflow_ddl_provider.model.column_types import Outgrown
from airflow_ddl_provider.model.decide import LOAD_BEGUN
from airflow_ddl_provider.model.errors import Problem, TableError
from airflow_ddl_provider.model.layout import TableLayout
from airflow_ddl_provider.model.schema import ResyncReason, Table
from airflow_ddl_provider.model.states import State, now
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.sources.base import Bound, GaveWay, Range, Size, Snapshot, StandbyUnavailable
from airflow_ddl_provider.targets.base import Staged

log = logging.getLogger(__name__)

MAX_RANGES = 1_000
MAX_INTERRUPTIONS = 16
_RESTARTING = (
    ResyncReason.RELOAD,
    ResyncReason.ASKED,
    ResyncReason.TOUCHED,
    ResyncReason.NEW_PART,
    ResyncReason.LOST_PART,
)


@dataclass(frozen=True)
class RangeRef:
    """A range that is still to be staged."""

    table: str
    table_uid: str
    load_id: str
    number: int


def _bare(table: Table) -> Table:
    """Returns the table without comments and constraints, on which no staged row depends."""
    shape = table.shape()
    return replace(shape, columns=tuple(replace(c, comment=None) for c in shape.columns), comment=None, constraints=())


def _plain(layout: TableLayout) -> TableLayout:
    return replace(
        layout, columns=tuple(replace(s, comment=None) for s in layout.columns), comment=None, constraints=()
    )


def abandon_if_outdated(session: LedgerSession, planned: PlannedTable) -> bool:
    """Ends the table's load if the plan can no longer use it. Returns whether a read in one piece may follow."""
    record, subscription = planned.record, session.header.definition
    if record.load is None or (planned.plan.action.loads and not _is_outdated(session, planned)):
        return False
    assert subscription is not None
    staged, is_closed = len(session.staged(record.load)), awaits_window(record, subscription.window, now())
    if planned.plan.action.loads and staged < record.load.ranges and is_closed:
        # What follows may be a read of the whole table, so the first cycle inside the window decides.
        return False
    message = "The table changed while it was being loaded, so the load starts again."
    session.add_event(record, "load_restarted", message)
    session.end_load(record)
    # A load that only waited has not shown that ranges cannot keep up with the table.
    return not is_closed and (bool(staged) or not (subscription.window or subscription.read_conn_id))


def abandon_if_lost(context: Context, session: LedgerSession, record: TableRecord) -> None:
    """Ends the table's load if a range may hold a transaction that a failover lost. No log entry would undo that."""
    points = {point for result in session.staged(record.load) for point in result.points} if record.load else ()
    if points and context.source.has_lost(points):
        message = "The source failed over and may lack rows that the load had read, so the load starts again."
        session.add_event(record, "load_restarted", message)
        session.end_load(record)


def has_keyless_changes(session: LedgerSession, record: TableRecord) -> bool:
    """Whether the backlog has changes with no keys. They end a load by ranges, and would end the next one too."""
    return bool(session.resyncs(record, ResyncReason.TOUCHED, ResyncReason.NEW_PART))


def _is_outdated(session: LedgerSession, planned: PlannedTable) -> bool:
    """Whether the rows that the table's load has staged, or will, may not be what the plan needs."""
    load, schema_update = planned.record.load, planned.plan.schema_update
    assert load is not None and schema_update is not None
    return (
        _plain(load.layout) != _plain(schema_update.after)
        or _bare(load.table) != _bare(planned.tracked.table)
        or load.filters != planned.tracked.resolved.filters
        or planned.tracked.compared
        or any(batch.number > load.batch for batch in session.resyncs(planned.record, *_RESTARTING))
    )


def bounds_of(context: Context, snapshot: Snapshot, tracked: TrackedTable, size: Size) -> list[Bound] | None:
    """Returns the bounds of the table's ranges, or None if it is to be read in one piece."""
    pieces = min(MAX_RANGES, math.ceil(size.bytes / context.settings.range_bytes))
    if tracked.compared:
        return None
    if pieces <= 1:
        # A cycle's snapshot is the primary's, so the standby can serve a small table only as a single range.
        return [] if context.subscription.read_conn_id else None
    return snapshot.split(tracked.table, size, pieces)


def begin(context: Context, session: LedgerSession, planned: PlannedTable, size: Size, bounds: list[Bound]) -> None:
    record, schema_update, load_id = planned.record, planned.plan.schema_update, new_id()
    assert schema_update is not None
    handle = context.target.begin_load(load_id, schema_update)
    # The keys so far are in every range's snapshot. Without them only a load can make the table right.
    session.retire(record, lambda batch: batch.resync_reason not in (ResyncReason.RELOAD, ResyncReason.ASKED))
    if not session.resyncs(record, ResyncReason.RELOAD):
        session.add_resync(record, ResyncReason.RELOAD, LOAD_BEGUN)
    table = planned.tracked.resolved.storable(planned.tracked.table)
    batch, point = session.header.last_batch, context.source.point_of(session.header.position)
    load = Load(load_id, table, schema_update.after, handle, batch, tuple(bounds), size.rows, point)
    session.begin_load(record, replace(load, filters=planned.tracked.resolved.filters))
    if session.resyncs(record, ResyncReason.ASKED):
        record.hurry_load()
    ranges = f"{load.ranges} ranges" if bounds else "one range"
    session.set_state(record, State.LOADING, f"{planned.plan.cause} About {size.rows:,} rows, in {ranges}.")


def pending(context: Context, wanted: Callable[[TableRecord], bool] = lambda _: True) -> list[RangeRef]:
    """Returns the ranges that are to be staged, but for those that wait for the load window or for the standby."""
    session = context.ledger.preview(context.subscription.name)
    refs, answers = [], dict[str, str]()
    for record in sorted(session.records.values(), key=lambda record: record.name):
        if not ((load := record.load) and _is_running(context, record) and wanted(record)):
            continue
        results = context.ledger.ranges(load.id)
        numbers = [number for number, result in results.items() if result is None or result.receipt is None]
        if numbers and load.point not in answers:
            answers[load.point] = _await_standby(context, load.point)
        if numbers and (trouble := answers[load.point]):
            log.warning("%s: its load waits. %s", record.name, trouble)
            context.ledger.report_range(load.id, numbers[0], RangeResult(waiting=trouble))
        else:
            refs += [RangeRef(record.name, record.uid, load.id, number) for number in numbers]
    return refs


def _await_standby(context: Context, point: str) -> str:
    """Returns why the standby cannot serve a load yet. A refusal is left for the load's first range to report."""
    try:
        if context.subscription.read_conn_id:
            with suppress(TableError), context.source.bulk_snapshot(point):
                pass
    except (StandbyUnavailable, GaveWay) as error:
        return str(error)
    return ""


def _is_running(context: Context, record: TableRecord) -> bool:
    planned = record.plan is not None and record.plan.action.loads and not record.held
    return planned and not awaits_window(record, context.subscription.window, now())


def load_range(context: Context, ref: RangeRef) -> RangeResult | None:
    """Stages one range, or returns None if it is no longer wanted. An error is stored for a cycle to show."""
    record = context.ledger.record(ref.table_uid)
    if record is None or (load := record.load) is None or load.id != ref.load_id or not _is_running(context, record):
        return None
    try:
        with isolate_errors(record.name):
            result = _stage(context, record, load, ref.number)
    except Outgrown as error:
        result = RangeResult(required_types=tuple(error.required.values()))
    except TableError as error:
        result = RangeResult(cause=error.cause, remedy=error.remedy)
    except (StandbyUnavailable, GaveWay) as error:
        if context.subscription.read_conn_id:
            context.ledger.report_range(load.id, ref.number, RangeResult(waiting=str(error)))
        raise
    if result is None:
        log.info("%s: it has changed since its load began. The next cycle decides what follows.", record.name)
    elif not context.ledger.report_range(load.id, ref.number, result):
        if result.receipt is not None:
            context.target.withdraw(load.handle, result.receipt)
        return None
    elif result.receipt is not None:
        log.info("%s: range %d of %d is staged: %s rows.", record.name, ref.number + 1, load.ranges, f"{result.rows:,}")
    return result


def _stage(context: Context, record: TableRecord, load: Load, number: int) -> RangeResult | None:
    """Reads and stages a range. Any snapshot newer than the load will do, so it may be read in several."""
    bounds = [None, *load.bounds, None]
    # Each with whether it has proved too long to be read between two migrations.
    pieces = [(Range(bounds[number], bounds[number + 1]), False)]
    rows, tally, points, interruptions = Spool(), Tally(), [], 0
    while pieces:
        piece, too_long = pieces.pop()
        try:
            with context.source.bulk_snapshot(load.point) as snapshot:
                if (tracked := _as_loaded(context, snapshot, record, load)) is None:
                    return None
                if too_long and (middle := snapshot.middle(tracked.table, piece)):
                    pieces += [(Range(middle, piece.high), False), (Range(piece.low, middle), False)]
                    continue
                reader = Reader(context, snapshot, tracked, load.layout)
                points.append(snapshot.point())
                rows.absorb(reader.of_load(piece))
                tally.add(reader.conformer.tally)
        except GaveWay:
            if (interruptions := interruptions + 1) > MAX_INTERRUPTIONS:
                raise
            pieces.append((piece, True))
    # Else each thread's heap keeps the peak of reading and that of writing.
    pa.default_memory_pool().release_unused()
    receipt = context.target.stage(load.handle, load.layout, number, rows)
    pa.default_memory_pool().release_unused()
    return RangeResult(receipt, rows.rows, tally, points=tuple(filter(None, points)))


def _as_loaded(context: Context, snapshot: Snapshot, record: TableRecord, load: Load) -> TrackedTable | None:
    """Returns the table, unless its columns or its values have been altered since the load began."""
    tables = snapshot.describe([load.table], {load.table.id: load.table})
    tracked = context.track_between_cycles(record, tables[0], snapshot) if tables else None
    if tracked is None or tracked.resolved.problem or _bare(tracked.table) != _bare(load.table):
        return None
    if not tracked.resolved.hashes_as(load.layout):
        return None
    excluded = tracked.resolved.excluded
    notes = context.source.resyncs(load.table, tracked.table)
    altered = tracked.resolved.filters != load.filters or any(n.column not in tracked.resolved.unread for n in notes)
    return None if altered or any(column.source in excluded for column in load.layout.replicated) else tracked


def discard_orphaned_staging(context: Context, session: LedgerSession) -> list[Problem]:
    """Removes the staging areas of abandoned loads, and the files of first commits that were cut short.

    Returns why any stay. The next cycle tries those again.
    """
    for record in session.records.values():
        # A frozen worker could still create the table, until another commit has. One that has left is loaded anew.
        if record.creations and (not record.writing or record.hidden or record.state == State.DROPPED):
            session.abandon_creations(record)
    problems = []
    for staging in list(session.header.orphaned_staging):
        try:
            context.target.discard(Staged(staging.handle, staging.receipts))
        except Problem as problem:
            log.warning("A staging area stays in the target for now. %s", problem)
            problems.append(problem)
        else:
            session.header.orphaned_staging.remove(staging)
    return problems
