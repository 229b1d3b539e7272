"""Comparing a target table with its source, row by row.

The first pass compares hashes. If they differ, a second finds the keys. Neither takes the lease, so a row that is being
written to may only seem to differ. The last looks at those rows again in a snapshot up to which the log has been read:
one that differs then, and is not in the backlog, is wrong.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import chain, islice, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine import capture, loads, requests, stamps, sync
from airflow_ddl_provider.engine.context import Context, Item, contained
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.engine.tracking import Tracker
from airflow_ddl_provider.ledger.records import Record
from airflow_ddl_provider.model.errors import ReloadNeeded, Retry, Trouble
from airflow_ddl_provider.model.layout import Layout, Slot
from airflow_ddl_provider.model.schema import Doubt
from airflow_ddl_provider.model.states import Severity, State, Verification, now
from airflow_ddl_provider.rows.matching import IMAGE, buckets, distinct, unmatched, with_image
from airflow_ddl_provider.rows.sieve import Sieve
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import canonical
from airflow_ddl_provider.sources.base import Range, Snapshot

log = logging.getLogger(__name__)

KEYS_REPORTED = 100
_NEVER = datetime.min.replace(tzinfo=UTC)


class _Unsettled(Exception):
    """The table needs a cycle before it can be compared."""


@dataclass
class _Difference:
    rows: int
    count: int = 0
    keys: list[pa.Table] = field(default_factory=list)
    """As text, up to the backlog's cap."""


def verify(
    context: Context,
    patterns: Iterable[str] | str | None,
    repair: bool,
    budget: timedelta | None,
    older_than: timedelta | None,
    actor: str,
) -> list[Verification]:
    book = context.ledger.preview(context.subscription.name)
    records = requests.select(book, "*" if patterns is None else patterns)
    if patterns is None:
        records = [record for record in records if record.state != State.DROPPED]
    if older_than is not None:
        records = [record for record in records if (record.verified_at or _NEVER) < now() - older_than]
    results: list[Verification] = []
    started = time.monotonic()
    for record in sorted(records, key=lambda record: (record.verified_at or _NEVER, record.name)):
        if results and budget is not None and time.monotonic() - started > budget.total_seconds():
            break
        try:
            with contained(record.name):
                results.append(_verify(context, record, repair, actor))
        except (Trouble, Retry, ReloadNeeded) as problem:
            results.append(Verification(record.name, skipped=str(problem)))
    return sorted(results, key=lambda result: result.table)


def _verify(context: Context, record: Record, repair: bool, actor: str) -> Verification:
    if not context.target.readable:
        raise Trouble("This target cannot be read back.")
    try:
        difference = sync.persistently(lambda: _compare(context, record.uid, synced=False))
    except _Unsettled:
        sync.sync(context, [record.name], run_loads=False)
        try:
            difference = sync.persistently(lambda: _compare(context, record.uid, synced=True))
        except _Unsettled:
            raise Retry("Its schema or its partitions kept changing.") from None
    keys = distinct(pa.concat_tables(difference.keys)) if difference.keys else None
    shown = sorted(tuple(row.values()) for row in keys.slice(0, KEYS_REPORTED).to_pylist()) if keys else []
    result = Verification(record.name, difference.rows, difference.count, tuple(shown))
    _report(context, record.uid, result, keys, repair, actor)
    if result.ok or not repair:
        return result
    sync.sync(context, [record.name])
    after = context.ledger.preview(context.subscription.name)
    return replace(result, repaired=after.records[record.uid].state == State.ACTIVE and not after.backlog[record.uid])


def _report(context: Context, uid: str, result: Verification, keys: pa.Table | None, repair: bool, actor: str) -> None:
    with context.lease() as book:
        record = book.records[uid]
        record.verified_at = now()
        if result.ok:
            book.tell(record, "verified", f"All {result.rows:,} rows equal the source's.", actor=actor)
        else:
            examples = "; ".join(", ".join(key) for key in result.keys[:5])
            message = f"{result.differing:,} of {result.rows:,} rows differ from the source's"
            message += f", such as those with the keys {examples}." if examples else "."
            next_step = "They are being repaired." if repair else "Verify with repair, or reload the table."
            book.tell(record, "verified", f"{message} {next_step}", Severity.CRITICAL, actor=actor)
            if repair and keys is not None and len(keys) == result.differing:
                book.add_keys(record, keys)
            elif repair:
                book.add_doubt(record, Doubt.TOUCHED)
        book.flush()


def _compare(context: Context, uid: str, synced: bool) -> _Difference:
    record = context.ledger.record(uid)
    if record is None or record.stamp is None or record.state != State.ACTIVE:
        raise Trouble(f"It is {record.state if record else 'gone'}, and only an active table is expected to be equal.")
    layout = record.stamp.layout
    sieve = Sieve(layout.key_slots, layout.fed)
    rows = sieve.add(_source_rows(context, record), 1)
    sieve.add(context.target.read(layout, layout.fed), -1)
    if sieve.balanced:
        return _Difference(rows)
    if record.followed_by == "compare" or not (record.seen and record.seen.keys_logged):
        # The last pass reads such a table whole, and has no use for keys.
        return _look_again(context, record, _Difference(rows, 1), synced)
    source, target = map(sieve.suspects, (_source_rows(context, record), context.target.read(layout, layout.fed)))
    first = replace(_differences(context, source, target, layout), rows=rows)
    return _look_again(context, record, first, synced) if first.count else first


def _source_rows(context: Context, record: Record) -> Iterator[pa.RecordBatch]:
    """Range by range, each in a short snapshot of its own."""
    assert record.stamp is not None and record.seen is not None
    stamp, seen = record.stamp, record.seen

    def item_in(snapshot: Snapshot) -> Item:
        for table in snapshot.describe([seen], {seen.id: seen}):
            if (item := context.item(record, table, record.lineage)).table.shape() == stamp.source:
                return item
        raise _Unsettled

    with context.source.snapshot() as snapshot:
        item = item_in(snapshot)
        bounds = loads.bounds_of(context, snapshot, item, snapshot.measure(item.table))
        rows = Reader(context, snapshot, item, stamp.layout).whole() if bounds is None else Spool()
    yield from rows
    for low, high in pairwise([None, *bounds, None]) if bounds is not None else ():
        with context.source.snapshot() as snapshot:
            rows = Reader(context, snapshot, item_in(snapshot), stamp.layout).whole(Range(low, high))
        yield from rows


def _look_again(context: Context, before: Record, first: _Difference, synced: bool) -> _Difference:
    assert before.stamp is not None
    layout = before.stamp.layout
    with context.lease() as book:
        stamps.recover(context, book)
        capture.open_log(context, book)
        with context.source.snapshot() as snapshot:
            items = Tracker(context, book, snapshot).run()
            capture.capture(context, book, snapshot, items)
            item = next((item for item in items if item.record.uid == before.uid), None)
            stamp = item.record.stamp if item else None
            if item is None or stamp is None or (stamp.source, stamp.layout) != (item.table.shape(), layout):
                raise _Unsettled
            if doubts := {batch.doubt for batch in book.backlog[before.uid]} - {None, Doubt.RECOUNT}:
                if synced and doubts == {Doubt.TOUCHED}:
                    # It is being written to, and the cycle that has just run compared it whole.
                    return _Difference(first.rows)
                raise _Unsettled
            reader = Reader(context, snapshot, item, layout)
            waiting = reader.encoded(list(book.keys(item.record)))
            by_key = not item.compared and sum(map(len, first.keys)) == first.count
            rows = reader.changed(first.keys, [])[0] if by_key else reader.whole()
        # Its first batch ties the read to the target as it is now, so the rest needs no lease.
        held = context.target.read(layout, layout.fed)
        held = chain(list(islice(held, 1)), held)
    sides: list[Iterable[pa.RecordBatch]] = [rows, held]
    if by_key:
        sides = [_having(side, layout.key_slots, reader.encoded(first.keys), True) for side in sides]
    if waiting.rows:
        sides = [_having(side, layout.key_slots, waiting, False) for side in sides]
    return replace(_differences(context, sides[0], sides[1], layout), rows=first.rows)


def _having(rows: Iterable[pa.RecordBatch], key: list[Slot], keys: Spool, wanted: bool) -> Iterator[pa.RecordBatch]:
    images = pa.chunked_array([with_image(batch, key)[IMAGE] for batch in keys], pa.large_binary())
    for batch in rows:
        yield batch.filter(pc.equal(pc.is_in(with_image(batch, key)[IMAGE], images), wanted))


def _differences(
    context: Context, source: Iterable[pa.RecordBatch], target: Iterable[pa.RecordBatch], layout: Layout
) -> _Difference:
    fed, key, found = layout.fed, layout.key_slots, _Difference(0)
    for pair in buckets(*((with_image(batch, key or fed) for batch in side) for side in (source, target))):
        found.rows += 0 if pair[0] is None else pair[0].num_rows
        whole = [with_image(side.drop_columns(IMAGE), fed) if key and side is not None else side for side in pair]
        odd = [rows for rows in (unmatched(*whole), unmatched(*reversed(whole))) if rows is not None and rows.num_rows]
        if odd and key:
            texts = [pa.table({slot.label: canonical(rows[slot.label], slot.type) for slot in key}) for rows in odd]
            keys = distinct(pa.concat_tables(texts))
            found.count += len(keys)
            found.keys += [keys] if found.count <= context.settings.backlog_max_keys else []
        else:
            found.count += sum(rows.num_rows for rows in odd)
    return found
