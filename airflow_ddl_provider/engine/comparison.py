"""Finding the rows in which a copy differs from its source, while both are being written to.

The first pass compares hashes. If they differ, a second finds the keys. Neither takes the lease, so a row that is being
written to may only seem to differ. The last looks at those rows again in a snapshot up to which the log has been read:
one that differs then, and is not in the backlog, is wrong.

A backlog does not always name the rows that have changed. The copy is then checked against the checksum in its stamp.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, pairwise

import pyarrow as pa

from airflow_ddl_provider.engine import capture, loads, marks, stamps, sync
from airflow_ddl_provider.engine.context import Context, TrackedTable, isolate_errors
from airflow_ddl_provider.engine.observing import observe
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.layout import Stamp, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.rows.checksum import Checksum, explaining, row_hashes
from airflow_ddl_provider.rows.difference_filter import DifferenceFilter
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, distinct, unmatched, with_comparison_key
from airflow_ddl_provider.rows.membership import filter_by_keys
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import canonical
from airflow_ddl_provider.sources.base import Range, Snapshot

_TRACED = 32
"""Up to this many differences, the checksum can tell which are damage. The work doubles with every two more."""
_CATCH_UPS = 2
"""The first cycle may only learn the table's new name."""
AWAITS_CYCLE = "A cycle must bring it up to date first. Verify it after the next cycle, or with repair."


class _Unsettled(Exception):
    """The source has changed since the last cycle, and no list of keys says where."""


class _Unreadable(Exception):
    """The target refused to give the copy's rows. The message is the cause."""


@dataclass
class Difference:
    """What a comparison found. The other fields mean what they do in `Verification`."""

    rows: int = 0
    count: int = 0
    keys: list[pa.Table] = field(default_factory=list)
    """As text, up to the backlog's cap."""
    fault: str | None = None
    behind: bool = False
    caught_up: bool = False
    unmatched: list[tuple[int, pa.RecordBatch]] = field(default_factory=list)
    """The differing rows while they are few, with 1 for those of the source and -1 for those of the copy."""


def obstacle(context: Context, record: TableRecord | None) -> str | None:
    """Returns the reason why a table cannot be compared, if the ledger alone shows one."""
    if not context.target.readable:
        return "This target cannot be read back."
    if record is None or record.stamp is None or record.state != State.ACTIVE:
        state = record.state if record else "gone"
        return f"Its state is {state}, and only an active table is expected to equal its source."
    return None


def compare(context: Context, uid: str, may_write: bool) -> Difference:
    """Compares a table with its source. If it `may_write`, it runs a cycle first where nothing else can judge it."""
    wrote = False
    for _ in range(_CATCH_UPS):
        with suppress(_Unsettled):
            return replace(_compare_if_readable(context, uid), caught_up=wrote)
        if not may_write:
            raise TransientError(AWAITS_CYCLE)
        changes = sync.sync(context, [_active(context, uid).name], run_loads=False)
        wrote = wrote or any(change.written or change.deleted for change in changes)
    try:
        return replace(_compare_if_readable(context, uid), caught_up=wrote)
    except _Unsettled:
        raise TransientError(
            "No cycle could bring it up to date with changes to its schema or its partitions."
        ) from None


def _active(context: Context, uid: str) -> TableRecord:
    record = context.ledger.record(uid)
    if reason := obstacle(context, record):
        raise TableError(reason)
    assert record is not None
    return record


def _compare_if_readable(context: Context, uid: str) -> Difference:
    """A copy counts as unreadable if two reads fail in a row, and no cycle altered it between or under them."""
    failed_under = None
    while True:
        try:
            return sync.with_retries(lambda: _compare(context, uid))
        except _Unreadable as error:
            with context.lease() as session:
                stamp = _last_stamp(context, session, uid)
            if stamp.layout == failed_under:
                return Difference(fault=f"The copy could not be read: {str(error).removesuffix('.')}.")
            failed_under = stamp.layout


def _last_stamp(context: Context, session: LedgerSession, uid: str) -> Stamp:
    """Returns the stamp of the table's last commit, even if that cycle did not live to record it."""
    stamps.recover(context, session)
    session.flush()
    stamp = _active(context, uid).stamp
    assert stamp is not None
    return stamp


def _compare(context: Context, uid: str) -> Difference:
    record = _active(context, uid)
    with suppress(_Unsettled):
        return _compare_rows(context, record)
    written, held = _checksums(context, uid)
    if written == held:
        return Difference(held.rows, behind=True)
    try:
        difference = _look_again(context, record, None, damaged=True)
    except (_Unsettled, TableError):
        return Difference(held.rows, fault="The copy was changed after the last cycle wrote it.")
    assert record.stamp is not None
    damage = _damage_among(difference, written.total - held.total, record.stamp.layout)
    return damage or replace(difference, behind=difference.count > 0)


def _damage_among(difference: Difference, gap: int, layout: TableLayout) -> Difference | None:
    """Returns the differences that account exactly for the gap between the checksums. The others are only lag."""
    if difference.count > _TRACED:
        return None
    effects: Counter[tuple[str, ...]] = Counter()
    for sign, rows in difference.unmatched:
        keys = _key_texts(rows, layout).to_pylist()
        for index, hash_ in enumerate(row_hashes(rows, layout.replicated).to_pylist()):
            # With no key, each row stands for itself.
            effects[tuple(keys[index].values()) if keys else (str(len(effects)),)] += sign * hash_
    if not (damaged := explaining(effects, gap)):
        return None
    named = {column.label: [key[index] for key in damaged] for index, column in enumerate(layout.key_columns)}
    return Difference(
        difference.rows, len(damaged), [pa.table(named, difference.keys[0].schema)] if difference.keys else []
    )


def _key_texts(rows: pa.RecordBatch, layout: TableLayout) -> pa.Table:
    return pa.table({column.label: canonical(rows[column.label], column.type) for column in layout.key_columns})


def _compare_rows(context: Context, record: TableRecord) -> Difference:
    assert record.stamp is not None
    layout = record.stamp.layout
    difference_filter = DifferenceFilter(layout.key_columns, layout.replicated)
    rows = difference_filter.add(_source_rows(context, record), 1)
    difference_filter.add(_target_rows(context, layout, layout.replicated), -1)
    if difference_filter.balanced:
        return Difference(rows)
    if record.followed_by == "compare" or not (record.seen and record.seen.keys_logged):
        # The last pass reads such a table whole, and has no use for keys.
        return _look_again(context, record, None)
    source, target = map(
        difference_filter.suspects, (_source_rows(context, record), _target_rows(context, layout, layout.replicated))
    )
    first = replace(_differences(context, source, target, layout), rows=rows)
    return _look_again(context, record, first) if first.count else first


def _checksums(context: Context, uid: str) -> tuple[Checksum, Checksum]:
    """Returns the checksum of what the last cycle wrote, and that of what the copy holds."""
    with context.lease() as session:
        stamp = _last_stamp(context, session, uid)
        if (written := Checksum.parse(stamp.checksum, stamp.layout)) is None:
            raise _Unsettled
        columns = [stamp.layout.column(id_) for id_ in written.columns]
        rows = _begun(_target_rows(context, stamp.layout, columns))
    return written, Checksum.of(rows, columns)


def _begun(rows: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Reads the first batch now. That ties the read to the target as it is, so the rest needs no lease."""
    return chain(list(islice(rows, 1)), rows)


def _target_rows(context: Context, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
    try:
        with isolate_errors(str(layout.identifier)):
            yield from marks.live_rows(context.target, layout, columns)
    except (TableError, ReloadNeeded) as problem:
        if isinstance(problem.__context__, MemoryError):
            raise
        raise _Unreadable(problem.cause) from None


def _is_comparable(context: Context, tracked: TrackedTable, stamp: Stamp) -> bool:
    """Whether the source table is still as it was copied, apart from columns that were added since."""
    if tracked.table.where and tracked.resolved.problem:
        return False
    shape, copied = tracked.table.shape(), {column.id for column in stamp.source.columns}
    if context.source.has_ids:
        shape = replace(shape, columns=tuple(column for column in shape.columns if column.id in copied))
    same_options = tracked.resolved.hashes_as(stamp.layout) and tracked.resolved.filters == stamp.filters
    return shape == stamp.source and not stamp.unfinished and same_options


def _source_rows(context: Context, record: TableRecord) -> Iterator[pa.RecordBatch]:
    """Yields the source's rows range by range, each in a short snapshot of its own."""
    assert record.stamp is not None and record.seen is not None
    stamp, seen = record.stamp, record.seen
    # A standby that is behind the last cycle could vouch for a copy that has missed a change.
    point = context.source.point_of(context.ledger.headers()[context.subscription.name].position)
    # A standby cannot read an unlogged table, nor a view of one.
    open_snapshot = context.source.snapshot if seen.unlogged else partial(context.source.bulk_snapshot, point)

    def tracked_in(snapshot: Snapshot) -> TrackedTable:
        for table in snapshot.describe([seen], {seen.id: seen}):
            if _is_comparable(context, tracked := context.track_between_cycles(record, table, snapshot), stamp):
                return tracked
        raise _Unsettled

    with open_snapshot() as snapshot:
        tracked = tracked_in(snapshot)
        bounds = loads.bounds_of(context, snapshot, tracked, snapshot.measure(tracked.table))
        rows = Reader(context, snapshot, tracked, stamp.layout).whole() if bounds is None else Spool()
    yield from rows
    if bounds is None:
        return
    for low, high in pairwise([None, *bounds, None]):
        with open_snapshot() as snapshot:
            rows = Reader(context, snapshot, tracked_in(snapshot), stamp.layout).whole(Range(low, high))
        yield from rows


def _look_again(context: Context, before: TableRecord, first: Difference | None, damaged: bool = False) -> Difference:
    """Compares the rows that seemed to differ in the `first` look, or else all rows, apart from those in the backlog.

    If the copy is known to be `damaged`, changes at the source whose keys are not known count as differences too.
    """
    assert before.stamp is not None
    layout = before.stamp.layout
    with context.lease() as session:
        stamps.recover(context, session)
        capture.open_log(context, session, start=False)
        with observe(context, session) as observation:
            tracked = next((tracked for tracked in observation.tables if tracked.record.uid == before.uid), None)
            stamp = tracked.record.stamp if tracked else None
            if (
                tracked is None
                or stamp is None
                or stamp.layout != layout
                or not _is_comparable(context, tracked, stamp)
            ):
                raise _Unsettled
            reasons = {batch.resync_reason for batch in session.backlog[before.uid]}
            if not damaged and reasons - {None, ResyncReason.RECOUNT}:
                raise _Unsettled
            reader = Reader(context, observation.snapshot, tracked, layout)
            waiting = reader.encoded(list(session.keys(tracked.record)))
            by_key = first and not tracked.compared and sum(map(len, first.keys)) == first.count
            keys = first.keys if first and by_key and not layout.has_hashed_key else []
            rows = reader.changed(keys, [])[0] if keys else reader.whole()
        held = _begun(_target_rows(context, layout, layout.replicated))
    sides: list[Iterable[pa.RecordBatch]] = [rows, held]
    if keys:
        sides = [_having(side, layout.key_columns, reader.encoded(keys), True) for side in sides]
    if waiting.rows:
        sides = [_having(side, layout.key_columns, waiting, False) for side in sides]
    return replace(_differences(context, sides[0], sides[1], layout), rows=first.rows if first else rows.rows)


def _having(
    rows: Iterable[pa.RecordBatch], key: list[TargetColumn], keys: Spool, wanted: bool
) -> Iterator[pa.RecordBatch]:
    def keys_of(batch: pa.RecordBatch) -> pa.Array:
        return with_comparison_key(batch, key)[COMPARISON_KEY]

    return filter_by_keys(rows, keys_of, list(map(keys_of, keys)), wanted)


def _differences(
    context: Context, source: Iterable[pa.RecordBatch], target: Iterable[pa.RecordBatch], layout: TableLayout
) -> Difference:
    replicated, key, difference = layout.replicated, layout.key_columns, Difference(0)
    for pair in buckets(
        *((with_comparison_key(batch, key or replicated) for batch in side) for side in (source, target))
    ):
        difference.rows += 0 if pair[0] is None else pair[0].num_rows
        whole = [
            with_comparison_key(side.drop_columns(COMPARISON_KEY), replicated) if key and side is not None else side
            for side in pair
        ]
        sides = ((1, unmatched(*whole)), (-1, unmatched(*reversed(whole))))
        odd = [(sign, rows) for sign, rows in sides if rows is not None and rows.num_rows]
        if odd and key:
            keys = distinct(pa.concat_tables(_key_texts(rows, layout) for _, rows in odd))
            difference.count += len(keys)
            difference.keys += [keys] if difference.count <= context.settings.backlog_max_keys else []
        else:
            difference.count += sum(rows.num_rows for _, rows in odd)
        difference.unmatched += odd if difference.count <= _TRACED else []
    return difference
