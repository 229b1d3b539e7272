"""Writes batches of text in COPY's binary format, which the server takes in with half the work. Needs no driver."""

from __future__ import annotations

import binascii
import struct
import sys
from array import array
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.values import PACKED, STRING, arrow_type, packed, typed

_BYTES = pa.large_binary()
_DAYS_TO_2000 = 10_957
_DAYS_TO_YEAR_1 = -719_162
_DAY = 86_400_000_000
_NEGATIVE = 0x4000

Field = list[pa.Array | pa.Scalar]
"""Pieces that, put side by side, give each row's length and value. A NULL piece stands for no bytes."""


def pack(batch: pa.RecordBatch, types: Sequence[Type]) -> pa.RecordBatch:
    """Returns the rows packed for columns of exactly these types.

    If there is a type or a value of which we are not sure, the batch comes back as it is, for the server to parse.
    """
    if not batch.num_rows or batch.schema.names == [PACKED] or any(type_.kind not in _FIELDS for type_ in types):
        return batch
    pieces = [_constant("h", len(types))]
    try:
        for texts, type_ in zip(batch.columns, types, strict=True):
            is_empty = texts.null_count == len(texts)
            pieces += [_lengths(texts, 0)] if is_empty else _FIELDS[type_.kind](texts.cast(STRING), type_)
    except ValueError:
        return batch
    rows = pc.binary_join_element_wise(*pieces, pa.scalar(b"", _BYTES), null_handling="replace")
    return packed(_data(rows), len(rows))


def _constant(layout: str, *numbers: int) -> pa.Scalar:
    return pa.scalar(struct.pack(f"!{layout}", *numbers), _BYTES)


def _data(values: pa.Array) -> pa.Buffer:
    """Returns the bytes of all values, end to end."""
    _, offsets, data = values.buffers()
    ends = memoryview(offsets).cast("B")[: 8 * (values.offset + len(values) + 1)].cast("q")
    return data[ends[values.offset] : ends[-1]]


def _fixed(data: bytes | array[int], width: int) -> pa.Array:
    buffer = pa.py_buffer(data)
    return pa.Array.from_buffers(pa.binary(width), buffer.size // width, [None, buffer]).cast(_BYTES)


def _big_endian(numbers: pa.Array) -> pa.Array:
    width = numbers.type.byte_width
    words = array({2: "h", 4: "i", 8: "q"}[width])
    words.frombytes(memoryview(numbers.buffers()[1].slice(numbers.offset * width, len(numbers) * width)).cast("B"))
    if sys.byteorder == "little":
        words.byteswap()
    return _fixed(words, width)


def _lengths(texts: pa.Array, width: int) -> pa.Array | pa.Scalar:
    length = _constant("i", width)
    return pc.if_else(texts.is_valid(), length, _constant("i", -1)) if texts.null_count else length


def _field(texts: pa.Array, width: int, *pieces: pa.Array | pa.Scalar) -> Field:
    """Returns a field of fixed width, which is NULL where the texts are."""
    if texts.null_count:
        pieces = tuple(pc.if_else(texts.is_valid(), piece, pa.scalar(None, _BYTES)) for piece in pieces)
    return [_lengths(texts, width), *pieces]


def _number(numbers: pa.Array) -> Field:
    return _field(numbers, numbers.type.byte_width, _big_endian(numbers))


def _require_digits(texts: pa.Array) -> None:
    """Raises ValueError for hex digits and exponents, which Arrow would let overflow."""
    if _data(texts).to_pybytes().translate(None, b"-.0123456789"):
        raise ValueError("not plain digits")


def _integer(texts: pa.Array, type_: Type) -> Field:
    _require_digits(texts)
    return _number(texts.cast(arrow_type(type_)))


def _float(texts: pa.Array, type_: Type) -> Field:
    numbers = texts.cast(arrow_type(type_))
    if pc.is_finite(numbers).false_count:
        raise ValueError("it may have overflowed")
    if _data(texts.filter(pc.equal(numbers, 0))).to_pybytes().translate(None, b"-.0"):
        raise ValueError("it may have underflowed")
    return _number(numbers)


def _decimal(texts: pa.Array, type_: Type) -> Field:
    """Writes digits of base 10,000, as many for each value as the largest needs. The server drops the spare zeros."""
    _require_digits(texts)
    scale = type_.scale or 0
    if not type_.size or not 0 <= scale <= 16 or pc.max(pc.binary_length(texts)).as_py() > 20:
        raise ValueError("it has no fixed scale, or too many digits")
    units = texts.cast(pa.decimal128(38, scale)).view(pa.decimal128(38, 0)).cast(pa.int64())
    rest = pc.multiply_checked(pc.abs_checked(units), 10 ** (-scale % 4))
    digits: list[pa.Array] = []
    while not digits or pc.max(rest).as_py():
        higher = pc.divide(rest, 10_000)
        digits.insert(0, _big_endian(pc.subtract(rest, pc.multiply(higher, 10_000)).cast(pa.int16())))
        rest = higher
    weight = len(digits) - 1 - (scale + 3) // 4
    negative, positive = (_constant("4h", len(digits), weight, sign, scale) for sign in (_NEGATIVE, 0))
    return _field(texts, 8 + 2 * len(digits), pc.if_else(pc.less(units, 0), negative, positive), *digits)


def _moment(texts: pa.Array, type_: Type) -> Field:
    day, counter = (1, pa.int32()) if type_.kind == Kind.DATE else (_DAY, pa.int64())
    numbers = texts.cast(arrow_type(type_)).view(counter)
    if pc.min(numbers).as_py() < _DAYS_TO_YEAR_1 * day:
        raise ValueError("the server has no year 0")
    return _number(pc.subtract(numbers, pa.scalar(_DAYS_TO_2000 * day, counter)))


def _boolean(texts: pa.Array, type_: Type) -> Field:
    if (converted := typed(texts, type_)).misfits is not None:
        raise ValueError("another spelling")
    return _field(texts, 1, pc.if_else(converted.values, _constant("b", 1), _constant("b", 0)))


def _uuid(texts: pa.Array, type_: Type) -> Field:
    filled = texts.fill_null("00000000-0000-0000-0000-000000000000")
    data, hyphens = _data(filled).to_pybytes(), b"-" * len(texts)
    if pc.not_equal(pc.binary_length(filled), 36).true_count or any(data[n::36] != hyphens for n in (8, 13, 18, 23)):
        raise ValueError("another spelling")
    if len(raw := binascii.unhexlify(data.translate(None, b"-"))) != 16 * len(texts):
        raise ValueError("too many hyphens")
    return _field(texts, 16, _fixed(raw, 16))


def _text(texts: pa.Array, type_: Type) -> Field:
    return [_big_endian(pc.binary_length(texts).cast(pa.int32()).fill_null(-1)), texts.view(_BYTES)]


_FIELDS: dict[Kind, Callable[[pa.Array, Type], Field]] = {
    Kind.BOOLEAN: _boolean,
    Kind.INTEGER: _integer,
    Kind.FLOAT: _float,
    Kind.DECIMAL: _decimal,
    Kind.DATE: _moment,
    Kind.TIMESTAMP: _moment,
    Kind.TIMESTAMPTZ: _moment,
    Kind.UUID: _uuid,
    Kind.TEXT: _text,
}
