"""Converts values between text and Arrow's types.

Every source gives rows as Arrow batches of text, because text holds what Arrow's own types cannot: infinity, NaN in
a decimal, a number of any size. The forms are PostgreSQL's: `t` and `f`, `\\x` and hex digits, ISO dates with ` BC`,
`+00` on a timestamp with a zone, `NaN`, `Infinity` for numbers and `infinity` for dates, and `{1,NULL}` for a list.
"""

from __future__ import annotations

import binascii
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import ROUND_DOWN, Context, Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.types import MOMENTS, Kind, Type
from airflow_ddl_provider.rows import lists

STRING = pa.large_string()
NULL = pa.scalar(None, STRING)

PACKED = "packed"
"""The name of the only column of a batch whose rows are in a database's own format, for a target of that kind."""

_DAY = 86_400_000_000
_EXACT = Context(prec=200_000)
_MOMENT = re.compile(r"(\d{4,})-(\d\d)-(\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?))?(?:\+00(?::00)?|Z)?( BC)?")


@dataclass(frozen=True)
class Converted:
    values: pa.Array
    misfits: pa.Array | None = None
    """True for each value that does not fit the type. Such a value is NULL in `values`."""
    infinities: int = 0
    """How many infinite dates became the first or the last date."""
    cause: str | None = None
    """Why they do not fit, if the type does not explain it, such as "has a letter that the target's LATIN1 lacks"."""


def string(text: str) -> pa.Scalar:
    return pa.scalar(text, STRING)


def join(parts: list[pa.Array | str], separator: str = "") -> pa.Array:
    arrays = [string(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*arrays, string(separator))


def packed(data: bytearray | pa.Buffer, rows: int) -> pa.RecordBatch:
    """Returns a batch of `rows` rows. Its first cell holds all of `data`, and the other cells are empty."""
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), pa.repeat(len(data), rows)])
    cells = pa.Array.from_buffers(pa.large_binary(), rows, [None, offsets.buffers()[1], pa.py_buffer(data)])
    return pa.record_batch({PACKED: cells})


def arrow_type(type_: Type) -> pa.DataType:
    match type_.kind:
        case Kind.BOOLEAN:
            return pa.bool_()
        case Kind.INTEGER:
            return {8: pa.int8(), 16: pa.int16(), 32: pa.int32()}.get(type_.size or 64, pa.int64())
        case Kind.FLOAT:
            return pa.float32() if type_.size == 32 else pa.float64()
        case Kind.DECIMAL if type_.size and type_.size <= 76:
            return (pa.decimal128 if type_.size <= 38 else pa.decimal256)(type_.size, type_.scale or 0)
        case Kind.BYTES:
            return pa.large_binary()
        case Kind.DATE:
            return pa.date32()
        case Kind.TIME:
            return pa.time64("us")
        case Kind.TIMESTAMP:
            return pa.timestamp("us")
        case Kind.TIMESTAMPTZ:
            return pa.timestamp("us", "UTC")
        case Kind.UUID:
            return pa.binary(16)
        case Kind.LIST if type_.element:
            return pa.large_list(arrow_type(type_.element))
    return STRING


def infinity_stand_ins(kind: Kind) -> dict[str, str]:
    """Returns the dates that replace infinity and -infinity in a target that cannot store them."""
    suffix = {Kind.DATE: "", Kind.TIMESTAMP: " 00:00:00", Kind.TIMESTAMPTZ: " 00:00:00+00"}[kind]
    return {"infinity": f"9999-12-31{suffix}", "-infinity": f"0001-01-01{suffix}"}


def typed(texts: pa.Array, type_: Type) -> Converted:
    """Parses texts as a type. A value that would have to be rounded or cut becomes NULL, and is marked as a misfit."""
    if type_.element:
        return _typed_lists(texts, type_.element)
    infinities = 0
    if type_.kind in MOMENTS:
        for infinite, stand_in in infinity_stand_ins(type_.kind).items():
            if (where := pc.equal(texts, string(infinite))).true_count:
                infinities += where.true_count
                texts = pc.if_else(where, string(stand_in), texts)
    try:
        values = _cast(texts, type_)
    except ValueError:
        values = _cast_each(texts, type_)
    if values.null_count == texts.null_count:
        return Converted(values, None, infinities)
    return Converted(values, pc.and_(texts.is_valid(), values.is_null()), infinities)


def _typed_lists(texts: pa.Array, element: Type) -> Converted:
    parsed = lists.parse(texts)
    elements = typed(parsed.flatten(), element)
    values = lists.with_elements(parsed, elements.values)
    if elements.misfits is not None:
        values = lists.without(values, elements.misfits)
    misfits = None if values.null_count == texts.null_count else pc.and_(texts.is_valid(), values.is_null())
    return Converted(values, misfits, elements.infinities)


def _cast(texts: pa.Array, type_: Type) -> pa.Array:
    target = arrow_type(type_)
    match type_.kind:
        case Kind.BOOLEAN:
            spellings = pa.array(["f", "t", "0", "1", "false", "true"], STRING)
            return pc.bit_wise_and(pc.index_in(texts, spellings), 1).cast(target)
        case Kind.BYTES:
            return _unhex(pc.binary_slice(texts.cast(pa.large_binary()), 2, 2**40))
        case Kind.UUID:
            return _unhex(pc.replace_substring(texts, "-", "")).cast(target)
        case Kind.TIME:
            moments = join(["1970-01-01 ", texts]).cast(pa.timestamp("us"))
            return moments.cast(pa.int64()).cast(target)
        case Kind.TEXT if type_.size:
            return pc.if_else(pc.greater(pc.utf8_length(texts), type_.size), NULL, texts)
        case Kind.FLOAT:
            # Arrow silently turns a number that is too large into infinity.
            values = texts.cast(target)
            if (infinite := pc.is_inf(values)).true_count:
                overflow = pc.and_(infinite, pc.invert(pc.match_substring(texts, "inf", ignore_case=True)))
                return pc.if_else(overflow, pa.scalar(None, target), values)
            return values
        case Kind.INTEGER if pc.starts_with(texts, "0x", ignore_case=True).true_count:
            raise ValueError("Arrow would read this text as a hexadecimal number")
        case Kind.DECIMAL if target != STRING and _may_overflow(texts, type_.scale or 0):
            raise ValueError("Arrow would let these digits overflow")
    return texts.cast(target)


def _may_overflow(texts: pa.Array, scale: int) -> bool:
    if any(pc.match_substring(texts, letter).true_count for letter in "eE"):
        return True
    lengths, points = pc.binary_length(texts), pc.find_substring(texts, ".")
    whole_digits = pc.max(pc.if_else(pc.less(points, 0), lengths, points)).as_py() or 0
    return whole_digits + scale > 38 or (pc.max(lengths).as_py() or 0) > 39


def _unhex(digits: pa.Array) -> pa.Array:
    """Decodes hex digits into bytes. Arrow stores all values in one buffer, so one call decodes them all."""
    if len(digits) == digits.null_count:
        return pa.nulls(len(digits), pa.large_binary())
    packed = digits.cast(pa.large_binary()).fill_null(b"")
    _, offset_buffer, data = packed.buffers()
    offsets = pa.Array.from_buffers(pa.int64(), len(packed) + 1, [None, offset_buffer], offset=packed.offset)
    start, end = offsets[0].as_py(), offsets[-1].as_py()
    if pc.max(pc.bit_wise_and(pc.binary_length(packed), 1)).as_py():
        raise ValueError("an odd number of hex digits")
    raw = pa.py_buffer(binascii.unhexlify(memoryview(data or b"")[start:end]))
    halves = pc.shift_right(pc.subtract(offsets, start), 1)
    values = pa.Array.from_buffers(pa.large_binary(), len(packed), [None, halves.buffers()[1], raw])
    return pc.if_else(digits.is_valid(), values, pa.scalar(None, pa.large_binary())) if digits.null_count else values


def _cast_each(texts: pa.Array, type_: Type) -> pa.Array:
    """Parses the values one by one, with NULL for each that fails. This slow path is for batches that Arrow rejects."""
    target = arrow_type(type_)
    storage = pa.int32() if type_.kind == Kind.DATE else pa.int64() if type_.kind in MOMENTS else target
    values = []
    for text in texts.to_pylist():
        try:
            values.append(None if text is None else pa.scalar(_READERS[type_.kind](text, type_), storage).as_py())
        except (ValueError, ArithmeticError):
            values.append(None)
    return pa.array(values, storage).cast(target)


def _number(text: str) -> Decimal:
    number = Decimal({"t": "1", "f": "0"}.get(text, text))
    if not number.is_finite() or abs(number.adjusted()) > 150_000:
        raise ValueError("not a finite number")
    return number


def _decimal(text: str, type_: Type) -> Decimal:
    number = _number(text)
    scaled = number.quantize(Decimal(1).scaleb(-(type_.scale or 0)), context=_EXACT)
    if scaled != number or (type_.kind == Kind.DECIMAL and len(scaled.as_tuple().digits) > (type_.size or 0)):
        raise ValueError("it would be rounded")
    return scaled


def _microseconds(text: str, type_: Type) -> int:
    """Returns the microseconds since 1970, for any year. Python and Arrow parse only the years 1 to 9999."""
    if not (found := _MOMENT.fullmatch(text)) or len((found[4] or "").rstrip("0")) > 15:
        raise ValueError("not a date, or finer than a microsecond")
    year = 1 - int(found[1]) if found[5] else int(found[1])
    cycles, year = divmod(year - 2000, 400)
    days = (date(2000 + year, int(found[2]), int(found[3])) - date(1970, 1, 1)).days + cycles * 146_097
    clock = datetime.combine(date.min, time.fromisoformat(found[4] or "00:00")) - datetime.min
    return days * _DAY + clock.seconds * 1_000_000 + clock.microseconds


def _days(text: str, type_: Type) -> int:
    days, rest = divmod(_microseconds(text, type_), _DAY)
    if rest:
        raise ValueError("it has a time of day")
    return days


def _cast_one(text: str, type_: Type) -> object:
    return _cast(pa.array([text], STRING), type_)[0].as_py()


_READERS: dict[Kind, Callable[[str, Type], object]] = {
    Kind.INTEGER: lambda text, type_: int(_decimal(text, type_)),
    Kind.DECIMAL: _decimal,
    Kind.DATE: _days,
    Kind.TIMESTAMP: _microseconds,
    Kind.TIMESTAMPTZ: _microseconds,
    Kind.FLOAT: _cast_one,
    Kind.TIME: _cast_one,
    Kind.UUID: _cast_one,
    Kind.BYTES: _cast_one,
}


def refusing(texts: pa.Array, misfits: pa.Array) -> Converted:
    """Returns the texts, with NULL wherever `misfits` is true."""
    misfits = misfits.fill_null(False)
    return Converted(pc.if_else(misfits, NULL, texts), misfits) if misfits.true_count else Converted(texts)


def not_utf8(texts: pa.Array) -> pa.Array | None:
    """Marks the texts that are not valid UTF-8, as a SQL_ASCII database may hold. Returns None if all are valid."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        raws = texts.cast(pa.large_binary()).to_pylist()
        return pa.array([raw is not None and raw.decode(errors="ignore").encode() != raw for raw in raws])
    return None


def decoded(texts: pa.Array, errors: str) -> list[str | None]:
    """Returns the texts as Python strings. `errors` says what becomes of bytes that are not UTF-8."""
    return [raw if raw is None else raw.decode(errors=errors) for raw in texts.cast(pa.large_binary()).to_pylist()]


def to_text(numbers: pa.Array) -> pa.Array:
    return numbers.cast(STRING)


def with_point(units: pa.Array, scale: int) -> pa.Array:
    """Prints whole numbers with a point before their last `scale` digits: -0.05 for -5. Arrow would use an exponent."""
    texts = to_text(units)
    if not scale:
        return texts
    digits = pc.ascii_lpad(pc.ascii_ltrim(texts, "-"), scale + 1, "0")
    sign = pc.if_else(pc.starts_with(texts, "-"), string("-"), string(""))
    return join([sign, pc.binary_replace_slice(digits, -scale, -scale, ".")])


def canonical(values: pa.Array, type_: Type) -> pa.Array:
    """Converts a target's values back to text, from which `typed` gives the same values again."""
    if values.type == STRING:
        return values
    if element := type_.element:
        return lists.to_text(lists.mapped(values, lambda elements: canonical(elements, element)))
    if pa.types.is_decimal128(values.type):
        return with_point(values.view(pa.decimal128(values.type.precision, 0)), values.type.scale)
    if pa.types.is_floating(values.type):
        return pc.replace_substring(pc.replace_substring(to_text(values), "inf", "Infinity"), "nan", "NaN")
    if type_.kind == Kind.BOOLEAN:
        return pc.if_else(values.cast(pa.bool_()), string("t"), string("f"))
    if pa.types.is_temporal(values.type) and type_.kind != Kind.TIME:
        days = type_.kind == Kind.DATE
        numbers = values.cast(pa.int32() if days else pa.int64()).to_pylist()
        return pa.array([n if n is None else _moment(n * _DAY if days else n, type_.kind) for n in numbers], STRING)
    spell: dict[Kind, Callable[[Any], str]] = {
        Kind.BYTES: hexed,
        Kind.UUID: lambda raw: str(uuid.UUID(bytes=raw)),
        Kind.DECIMAL: lambda number: f"{number:f}",
        Kind.TIME: _clock,
    }
    if type_.kind not in spell:
        return to_text(values)
    return pa.array([value if value is None else spell[type_.kind](value) for value in values.to_pylist()], STRING)


def _clock(clock: time) -> str:
    return clock.isoformat().rstrip("0") if clock.microsecond else clock.isoformat()


def _moment(microseconds: int, kind: Kind) -> str:
    cycles, rest = divmod(microseconds, 146_097 * _DAY)
    at = datetime(1970, 1, 1) + timedelta(microseconds=rest)
    year = at.year + 400 * cycles
    clock = "" if kind == Kind.DATE else f" {_clock(at.time())}{'+00' if kind == Kind.TIMESTAMPTZ else ''}"
    return f"{max(year, 1 - year):04}-{at:%m-%d}{clock}{'' if year > 0 else ' BC'}"


def hexed(raw: bytes) -> str:
    return "\\x" + raw.hex()


def cut(text: str, type_: Type) -> str | None:
    """Truncates a value that is too long or too precise for the type. Returns None if it cannot be truncated."""
    match type_.kind:
        case Kind.TEXT | Kind.OTHER | Kind.LIST:
            return text.replace("\0", "")[: type_.size]
        case Kind.INTEGER | Kind.DECIMAL:
            try:
                step = Decimal(1).scaleb(-(type_.scale or 0))
                return f"{_EXACT.plus(_number(text).quantize(step, ROUND_DOWN, _EXACT)):f}"
            except (ValueError, ArithmeticError):
                return None
        case Kind.FLOAT:
            return to_text(typed(pa.array([text], STRING), type_).values)[0].as_py()
        case Kind.DATE:
            return re.sub(r"[ T]\d\d:[\d:.+]*", "", text)
        case Kind.TIME | Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
            return re.sub(rf"(\.\d{{{type_.size or 0}}})\d+" if type_.size else r"()\.\d+", r"\1", text)
    return None
