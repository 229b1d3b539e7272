"""A checksum of a table's rows that is the same in every process and release, whatever the order of the rows.

Each value is hashed to an odd 64-bit number, and NULL to 1. A row's hash is the product of those, and the checksum is
the sum over all rows, both modulo 2**64. Adding a column of NULLs therefore leaves the sum as it is.

Stamps store it, so the arithmetic must never change. A new one needs a new `_FORMAT`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg_core import transform  # type: ignore[import-untyped]

from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import widens
from airflow_ddl_provider.rows import lists
from airflow_ddl_provider.rows.matching import comparable
from airflow_ddl_provider.rows.values import string, to_text

K = TypeVar("K")

_FORMAT = 1
_U64 = pa.uint64()
_MASK = (1 << 64) - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_MULTIPLIERS = [pa.scalar(number, _U64) for number in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_ONE, _HALF = pa.scalar(1, _U64), pa.scalar(32, _U64)
_NAN = pa.scalar(0x7FF8000000000000, _U64)


@dataclass(frozen=True)
class Checksum:
    columns: tuple[int, ...]
    """The ids of the columns that the checksum covers."""
    rows: int
    total: int

    @classmethod
    def of(cls, batches: Iterable[pa.RecordBatch], columns: Sequence[TargetColumn]) -> Checksum:
        """Returns the checksum of these columns. The batches must already be encoded for the target."""
        rows = total = 0
        for batch in filter(len, batches):
            rows += batch.num_rows
            total += pc.sum(row_hashes(batch, columns), min_count=0).as_py()
        return cls(tuple(sorted(column.id for column in columns)), rows, total & _MASK)

    @classmethod
    def parse(cls, text: str | None, layout: TableLayout) -> Checksum | None:
        """Returns a stamp's checksum. None if it has none, or one that cannot be checked against this layout."""
        if text is None or (fields := json.loads(text))[0] != _FORMAT:
            return None
        _, columns, rows, total = fields
        usable = {column.id for column in layout.replicated} <= set(columns) <= {column.id for column in layout.columns}
        return cls(tuple(columns), rows, total) if usable else None

    def __str__(self) -> str:
        return json.dumps([_FORMAT, self.columns, self.rows, self.total], separators=(",", ":"))

    def __add__(self, other: Checksum) -> Checksum:
        """Returns the checksum of the rows of both, which must cover the same columns."""
        return replace(self, rows=self.rows + other.rows, total=(self.total + other.total) & _MASK)

    def after(self, schema_update: SchemaUpdate) -> Checksum | None:
        """Returns the checksum after a change of schema that writes no row. None if the change alters a value."""
        unaltered = {
            new.id for old, new in schema_update.pairs if old.field_id == new.field_id and widens(old.type, new.type)
        }
        if schema_update.initial_defaults or schema_update.custom_ddl or not unaltered.issuperset(self.columns):
            return None
        return replace(self, columns=tuple(sorted([*self.columns, *(column.id for column in schema_update.added)])))


def row_hashes(batch: pa.RecordBatch, columns: Sequence[TargetColumn]) -> pa.Array:
    """Returns what each row adds to the checksum."""
    product = _ONE
    for column in columns:
        product = pc.multiply(product, _hashes(comparable(batch[column.label], column.type), column.id))
    return product


def explaining(effects: Mapping[K, int], gap: int) -> list[K] | None:
    """Returns the items whose effects on a checksum add up to `gap`, or None. For n items it tries 2**(n/2) sums."""
    items = list(effects)
    halves = []
    for half in (items[::2], items[1::2]):
        sums: dict[int, tuple[K, ...]] = {0: ()}
        for item in half:
            sums = {(total + effects[item]) & _MASK: (*chosen, item) for total, chosen in sums.items()} | sums
        halves.append(sums)
    for total, chosen in halves[0].items():
        if (rest := halves[1].get((gap - total) & _MASK)) is not None:
            return [*chosen, *rest]
    return None


def _hashes(values: pa.Array, column: int) -> pa.Array:
    """Returns an odd hash of each value, mixed as in SplitMix64 and seeded with the column's id."""
    mixed = pc.add(_numbers(values), pa.scalar(column * _GOLDEN_RATIO & _MASK, _U64))
    for multiplier in _MULTIPLIERS:
        mixed = pc.multiply(pc.bit_wise_xor(mixed, pc.shift_right(mixed, _HALF)), multiplier)
    return pc.bit_wise_or(pc.bit_wise_xor(mixed, pc.shift_right(mixed, _HALF)), _ONE).fill_null(_ONE)


def _numbers(values: pa.Array) -> pa.Array:
    """Returns 64 bits for each value, which do not depend on the width of its Arrow type."""
    type_ = values.type
    if isinstance(type_, pa.BaseExtensionType):
        return _numbers(values.storage)
    if pa.types.is_large_list(type_):
        texts = lists.mapped(values, lambda elements: to_text(_numbers(elements)).fill_null("NULL"))
        return _numbers(pc.binary_join(texts, string(",")))
    if pa.types.is_floating(type_):
        # NaN has many bit patterns, and some databases drop the sign of a zero.
        return pc.if_else(pc.is_nan(values), _NAN, pc.add(values.cast(pa.float64()), 0.0).view(_U64))
    if pa.types.is_decimal(type_) or pa.types.is_fixed_size_binary(type_):
        # The hash function panics on decimals that are not aligned to 16 bytes, as those from a spool's file are.
        return _numbers(values.view(pa.binary(type_.byte_width)).cast(pa.large_binary()))
    if pa.types.is_temporal(type_):
        values = values.view(pa.int32() if type_.bit_width == 32 else pa.int64())
    elif not (pa.types.is_integer(type_) or pa.types.is_boolean(type_)):
        # Arrow has no hash function. This one is Murmur3, and Iceberg's specification fixes its results.
        values = transform.bucket(values, (1 << 31) - 1)
    return values.cast(pa.int64(), safe=False).view(_U64)
