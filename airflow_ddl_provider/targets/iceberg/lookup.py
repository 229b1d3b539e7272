"""Finds the rows that have given keys, and tells which of them differ from their new versions."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema

from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows import matching
from airflow_ddl_provider.rows.matching import comparison_key
from airflow_ddl_provider.targets.iceberg.files import grouped

KEY_BYTES = 64 << 20
"""How many bytes of keys are looked for in one pass over the files."""

_ORDERED = (Kind.INTEGER, Kind.TEXT, Kind.UUID, Kind.BYTES)


def _between(values: pa.Array, low: object, high: object) -> pa.Array:
    return pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))


class KeyFilter:
    """Selects the rows that have one of some keys."""

    def __init__(self, columns: Sequence[TargetColumn], keys: pa.RecordBatch) -> None:
        self.columns, self._keys = columns, keys

    @cached_property
    def _whole_keys(self) -> pa.Array:
        return comparison_key(self._keys.columns)

    def may_be_in(self, file: DataFile, schema: Schema) -> bool:
        """Returns whether any key is within the file's bounds of the key's first column."""
        column = self.columns[0]
        low, high = (file.lower_bounds or {}).get(column.field_id), (file.upper_bounds or {}).get(column.field_id)
        if low is None or high is None or column.type.kind not in _ORDERED:
            return True
        if column.type.kind == Kind.INTEGER:
            type_ = schema.find_type(column.field_id)
            return self.may_be_between(*(from_bytes(type_, bound) for bound in (low, high)))  # type: ignore[arg-type]
        return self.may_be_between(low, high)

    def may_be_between(self, low: object, high: object) -> bool:
        """Returns whether the first column of any key is within these bounds, which are integers or bytes."""
        kind, values = self.columns[0].type.kind, self._keys.column(0)
        if kind not in _ORDERED:
            return True
        return bool(_between(values if kind == Kind.INTEGER else values.cast(pa.large_binary()), low, high).true_count)

    def select(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        held, wanted = batch[self.columns[0].label], self._keys.column(0)
        if self.columns[0].type.kind in _ORDERED:
            # Each look-up hashes all that is wanted anew.
            wanted = wanted.filter(_between(wanted, *pc.min_max(held).values()))
        batch = batch.filter(pc.is_in(held, wanted))
        if len(self.columns) == 1 or not batch.num_rows:
            return batch
        return batch.filter(
            pc.is_in(comparison_key([batch[column.label] for column in self.columns]), self._whole_keys)
        )


def key_filters(columns: Sequence[TargetColumn], batches: Iterable[pa.RecordBatch]) -> Iterator[KeyFilter]:
    """Yields filters that together select the keys of these batches. Each holds a bounded number of keys."""
    labels = [column.label for column in columns]
    # The keys are copied, because a column of a spooled batch keeps the whole batch in memory.
    copies = (batch.select(labels).take(pa.arange(0, batch.num_rows)) for batch in batches)
    for group in grouped(copies, KEY_BYTES):
        yield KeyFilter(columns, pa.concat_batches(group))


def paired(
    old: Iterable[pa.RecordBatch], new: Iterable[pa.RecordBatch]
) -> Iterable[tuple[pa.RecordBatch | None, pa.RecordBatch | None]]:
    """Does what `buckets` does, but returns a list, with no detour over the disk, if both sides fit into one bucket."""
    sides, size = (iter(old), iter(new)), 0
    heads = deque[pa.RecordBatch](), deque[pa.RecordBatch]()
    for side, head in zip(sides, heads, strict=True):
        for batch in side:
            head.append(batch)
            if (size := size + batch.get_total_buffer_size()) > matching.BUCKET_BYTES:
                return matching.buckets(chain(_drained(heads[0]), sides[0]), chain(_drained(heads[1]), sides[1]))
    left, right = (pa.concat_batches(head) if any(map(len, head)) else None for head in heads)
    return [(left, right)]


def _drained(batches: deque[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while batches:
        yield batches.popleft()


def same_rows(new: pa.RecordBatch, old: pa.RecordBatch, match: pa.Array, columns: Sequence[TargetColumn]) -> pa.Array:
    """Returns the indices of the new rows that equal, in these columns, the old row whose index is in `match`."""
    indices = pc.indices_nonzero(match.is_valid())
    for column in columns:
        if len(indices):
            theirs = old[column.label].take(match.take(indices))
            indices = indices.filter(_equal(new[column.label].take(indices).cast(theirs.type), theirs))
    return indices


def _equal(one: pa.Array, other: pa.Array) -> pa.Array:
    if pa.types.is_floating(one.type) or pa.types.is_nested(one.type):
        return pc.equal(comparison_key([one]), comparison_key([other]))
    return pc.coalesce(pc.equal(one, other), pc.and_(one.is_null(), other.is_null()))
