"""Finds equal rows or keys in two sets of batches, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows import lists
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, typed

COMPARISON_KEY = "image"
BUCKET_BYTES = 96 << 20
FAN_OUT = 16

_BINARY = pa.large_binary()
_NOTHING = pa.scalar(b"", _BINARY)


def comparison_key(columns: Sequence[pa.Array]) -> pa.Array:
    """Returns one byte string per row. Equal rows get equal strings, with NULL equal to NULL and NaN to NaN."""
    parts = []
    for column in columns:
        if pa.types.is_large_list(column.type):
            whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            column = pc.binary_join(lists.mapped(whole, lambda elements: comparison_key([elements])), _NOTHING)
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        if not (pa.types.is_large_binary(column.type) or pa.types.is_fixed_size_binary(column.type)):
            column = column.cast(pa.large_string())
        value = column.cast(_BINARY)
        length = pc.binary_length(value).cast(pa.large_string()).cast(_BINARY)
        parts += [length.fill_null(_NOTHING), value.fill_null(_NOTHING)]
    return pc.binary_join_element_wise(*parts, pa.scalar(b":", _BINARY))


def comparable(values: pa.Array, type_: Type) -> pa.Array:
    """Returns the values in a form that is the same in every database: floats are parsed, and padding is removed."""
    if type_.padded and values.type == STRING:
        return pc.utf8_rtrim(values, " ")
    return typed(values, type_).values if type_.kind == Kind.FLOAT and values.type == STRING else values


def with_comparison_key(batch: pa.RecordBatch, columns: Sequence[TargetColumn]) -> pa.RecordBatch:
    return batch.append_column(
        COMPARISON_KEY, comparison_key([comparable(batch[column.label], column.type) for column in columns])
    )


def distinct(table: pa.Table) -> pa.Table:
    if table.num_columns == 1:
        # This is three times as fast as grouping.
        return pa.table([pc.unique(table.column(0))], table.column_names)
    return table.group_by(table.column_names, use_threads=False).aggregate([]).select(table.column_names)


def rising(texts: pa.ChunkedArray) -> pa.Array | None:
    """Returns the distinct texts in the order of their numbers, or None unless each is a plainly spelled integer."""
    try:
        numbers = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    if numbers.null_count or not numbers.cast(texts.type).equals(texts):
        return None
    return pc.run_end_encode(numbers.combine_chunks().sort(), run_end_type=pa.int64()).values.cast(texts.type)


def numbered(keys: pa.Array) -> pa.Array:
    """Makes duplicate comparison keys unique by numbering them: a, a, b become (a, 0), (a, 1), (b, 0)."""
    occurrence = pc.subtract(pc.rank(keys, tiebreaker="first"), pc.rank(keys, tiebreaker="min"))
    return comparison_key([keys, occurrence])


def buckets(
    left: Iterable[pa.RecordBatch], right: Iterable[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch | None, pa.RecordBatch | None]]:
    """Splits two inputs into pairs of batches that fit in memory. Rows with one COMPARISON_KEY go into one pair."""
    return _buckets((Spool(left), Spool(right)))


def _buckets(sides: tuple[Spool, Spool]) -> Iterator[tuple[pa.RecordBatch | None, pa.RecordBatch | None]]:
    rows, size = sum(side.rows for side in sides), sum(side.bytes for side in sides)
    bounds: list[bytes] = []
    if size >= BUCKET_BYTES:
        # Buckets of half the limit take no longer to make, and leave room for the copies that their users make.
        pieces = min(FAN_OUT, 2 * size // BUCKET_BYTES + 1)
        step = max(1, rows // (pieces * 200))
        sample = sorted(
            value for side in sides for batch in side for value in batch[COMPARISON_KEY][::step].to_pylist()
        )
        bounds = sorted({sample[len(sample) * index // pieces] for index in range(1, pieces)} - {sample[0]})
    if not bounds:
        left, right = (pa.concat_batches(list(side)) if side.rows else None for side in sides)
        yield left, right
        return
    pairs = [(Spool(), Spool()) for _ in range(len(bounds) + 1)]
    for index, side in enumerate(sides):
        for batch in side:
            for pair, bound in zip(pairs, bounds, strict=False):
                below = pc.less(batch[COMPARISON_KEY], pa.scalar(bound, _BINARY))
                pair[index].add(batch.filter(below))
                batch = batch.filter(pc.invert(below)) if below.true_count else batch
            pairs[-1][index].add(batch)
        side.clear()
    while pairs:
        yield from _buckets(pairs.pop(0))


def unmatched(side: pa.RecordBatch | None, other: pa.RecordBatch | None) -> pa.RecordBatch | None:
    """Returns the rows of `side` that have no match in `other`, as SQL's EXCEPT ALL does."""
    if side is None or other is None:
        return side
    mine, theirs = side[COMPARISON_KEY], other[COMPARISON_KEY]
    if len(pc.unique(mine)) < len(mine):
        mine, theirs = numbered(mine), numbered(theirs)
    return side.filter(pc.invert(pc.is_in(mine, theirs)))
