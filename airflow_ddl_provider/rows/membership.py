"""Filters a stream of batches by a large set of keys, without hashing that set for each batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

GROUP_BYTES = 32 << 20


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
    for group in _groups(batches):
        own = pa.chunked_array([keys_of(batch) for batch in group])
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


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
