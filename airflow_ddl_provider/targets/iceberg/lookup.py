"""Finds the rows that have given keys, and tells which of them differ from their new versions."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows import matching
from airflow_ddl_provider.rows.matching import comparison_key
from airflow_ddl_provider.targets.iceberg import partitions
from airflow_ddl_provider.targets.iceberg.files import Files, Part, grouped

KEY_BYTES = 64 << 20
"""How many bytes of keys are looked for in one pass over the files."""
FEW_KEYS = 20_000
"""Up to this number, keys are ticked off as they are found. More keys hit most files anyway."""
LISTED_KEYS = 100
"""Up to this number, Python compares keys with a file's bounds sooner than Arrow is called."""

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

    @cached_property
    def _firsts(self) -> pa.Array:
        """The values of the first column, in the form that bounds have."""
        values = self._keys.column(0)
        return values if self.columns[0].type.kind == Kind.INTEGER else values.cast(pa.large_binary())

    def without(self, found: Sequence[pa.Array]) -> KeyFilter:
        """Returns a filter for the keys that are not among these comparison keys."""
        missing = pc.invert(pc.is_in(self._whole_keys, pa.concat_arrays(found)))
        rest = KeyFilter(self.columns, self._keys.filter(missing))
        rest._whole_keys = self._whole_keys.filter(missing)
        return rest

    def may_be_in(self, file: DataFile, schema: Schema) -> bool:
        """Returns whether any key is within the file's bounds of the key's first column."""
        if not self._keys.num_rows:
            return False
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
        if self.columns[0].type.kind not in _ORDERED:
            return True
        if self._keys.num_rows <= LISTED_KEYS:
            return any(value is not None and low <= value <= high for value in self._firsts.to_pylist())
        return bool(_between(self._firsts, low, high).true_count)

    def select(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        held, wanted = batch[self.columns[0].label], self._keys.column(0)
        if self.columns[0].type.kind in _ORDERED and len(wanted) > LISTED_KEYS:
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


def by_partition(
    files: Files, columns: Sequence[TargetColumn], key: Sequence[TargetColumn], rows: Iterable[pa.RecordBatch]
) -> dict[Record, KeyFilter]:
    """Returns the keys of these rows, by the partition that each row belongs in."""
    by_id, keys = {column.field_id: column for column in columns}, defaultdict[Record, list[pa.RecordBatch]](list)
    sources = [by_id.get(field.source_id) for field in files.spec.fields]
    if sources and all(sources):
        for batch in rows:
            arrays = [batch[column.label].cast(files.type_of(column)) for column in sources if column]
            its_keys = pa.table(batch.select([column.label for column in key]))
            for partition, piece in partitions.split(its_keys, partitions.values(files.spec, files.schema, arrays)):
                keys[partition] += piece.to_batches()
    return {partition: KeyFilter(key, pa.concat_batches(batches)) for partition, batches in keys.items()}


def search(
    parts: Sequence[Part],
    schema: Schema,
    keys: KeyFilter,
    expected: dict[Record, KeyFilter],
    read: Callable[[int, KeyFilter], Iterable[pa.RecordBatch]],
) -> Iterator[pa.RecordBatch]:
    """Yields the rows with these keys, from a table that holds each key at most once. `read` takes a part's index.

    It stops looking for a key that it has found. So it begins where most keys are: in the partition in which they are
    `expected`, and in the largest files.
    """
    unread = dict.fromkeys(sorted(range(len(parts)), key=lambda index: -parts[index].file.record_count))
    for everywhere in (False, True):
        for index in list(unread):
            file = parts[index].file
            likely = keys if everywhere else expected.get(file.partition)
            if likely is None or not likely.may_be_in(file, schema):
                continue
            del unread[index]
            found = []
            for batch in read(index, keys):
                if unread:
                    found.append(comparison_key([batch[column.label] for column in keys.columns]))
                yield batch
            if found:
                keys = keys.without(found)
                if not everywhere:
                    expected[file.partition] = likely.without(found)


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
