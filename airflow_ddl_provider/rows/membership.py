"""Filters a stream of batches by a large set of keys, without hashing that set for each batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.rows.spool import Spool

GROUP_BYTES = 32 << 20
KEYS_PER_ROW = 8
"""Each group costs a pass over the keys, so it grows with their number. What is past GROUP_BYTES waits on disk."""


def filter_by_keys(
    batches: Iterable[pa.RecordBatch],
    keys_of: Callable[[pa.RecordBatch], pa.Array],
    keys: Sequence[pa.Array],
    wanted: bool,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows whose key is among `keys` if those are `wanted`, and else the other rows."""
    if not keys and not wanted:
        yield from batches
        return
    for group, own in _groups(batches, keys_of, sum(map(len, keys)) // KEYS_PER_ROW):
        known = pa.chunked_array(keys, None if keys else own.type)
        if len(known) > len(own):
            # Looking a key up costs far less than putting it into a hash table, so the smaller side goes there.
            known = known.filter(pc.is_in(known, own))
        found = pc.is_in(own, known).combine_chunks()
        kept, start = found if wanted else pc.invert(found), 0
        for batch in group:
            mask = kept.slice(start, len(batch))
            start += len(batch)
            yield batch.filter(mask) if mask.false_count else batch


def _groups(
    batches: Iterable[pa.RecordBatch], keys_of: Callable[[pa.RecordBatch], pa.Array], fewest: int
) -> Iterator[tuple[Iterable[pa.RecordBatch], pa.ChunkedArray]]:
    """Yields groups of at least `fewest` rows and GROUP_BYTES, each with its keys."""
    held, spilled, keys, size, rows = list[pa.RecordBatch](), Spool(), [], 0, 0
    for batch in batches:
        (held.append if size < GROUP_BYTES else spilled.add)(batch)
        # A copy, because a column of a spooled batch keeps the whole batch in memory.
        keys.append(keys_of(batch).take(pa.arange(0, len(batch))))
        size, rows = size + batch.nbytes, rows + len(batch)
        if size >= GROUP_BYTES and rows >= fewest:
            yield chain(held, spilled), pa.chunked_array(keys)
            held, spilled, keys, size, rows = [], Spool(), [], 0, 0
    if keys:
        yield chain(held, spilled), pa.chunked_array(keys)
