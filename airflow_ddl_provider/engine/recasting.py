"""Converts values to another type, for a column whose type in the target does not take the source's text as it is."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.model.types import BYTES, DELIMITERS, MOMENTS, TEXT, Kind, Type
from airflow_ddl_provider.rows import lists
from airflow_ddl_provider.rows.values import (
    STRING,
    canonical,
    hexed,
    join,
    refusing,
    string,
    to_text,
    typed,
    with_point,
)

_MAX_EXPONENT = 150_000
_NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)
_TEXT_FORMS = {"money": r"-?\$\d{1,3}(?:,\d{3}){0,5}\.\d\d", "geometry": "(?:[0-9A-F]{2})+", "vector": r"\[.*\]"}


def respelled(texts: pa.Array, column: Column, new: Type, is_key: bool, exact: bool = False) -> pa.Array:
    """Returns a source column's texts as the new type spells them, with NULL for each that would lose something.

    `exact` says that the type is the values' own, so that parsing them is check enough.
    """
    if new.kind == Kind.LIST:
        return _as_list(texts, column, new, exact)
    values, old = plain(texts, column, new)
    return values if exact else recast(values, old, new, is_key)


def from_copied_text(texts: pa.Array, column: Column, new: Type, is_key: bool) -> pa.Array:
    """Does what `respelled` does, for texts that the copy holds. These may date from another type of the column."""
    form = _TEXT_FORMS.get(column.logical.native or "") if column.logical else None
    if column.logical and column.logical.element and column.logical.element.native in _TEXT_FORMS:
        element = _TEXT_FORMS[column.logical.element.native]
        form = rf'\{{((NULL|{element}|"{element}")[,:}}])*\}}?'
    if form:
        texts = refusing(texts, pc.invert(pc.match_substring_regex(texts, f"^(?:{form})$"))).values
    return respelled(texts, column, new, is_key)


def plain(texts: pa.Array, column: Column, new: Type) -> tuple[pa.Array, Type]:
    """Returns a column's texts in a spelling that the new type can read, and the type that they then have."""
    old, is_json = column.type, new.native == "jsonb"
    native = (old.native or "").partition("(")[0].strip('"') if old.dialect == "postgresql" else ""
    if native == "money" and (new.kind in _NUMBERS or is_json or new.scale is not None):
        # The source stores a count of the currency's smallest unit, and prints it as dollars and cents.
        scale = 2 if column.money_scale is None else column.money_scale
        for sign in "$,.":
            texts = pc.replace_substring(texts, sign, "")
        return with_point(texts.cast(pa.int64()), scale), Type(Kind.DECIMAL)
    if column.logical and column.logical.kind == new.kind == Kind.BYTES:
        # PostGIS prints a geometry as the hex digits of its extended WKB.
        return join(["\\x", pc.ascii_lower(texts)]), BYTES
    if native in ("bit", "bit varying") and new.kind in _NUMBERS:
        return _each(texts, lambda text: str(int(text, 2))), Type(Kind.DECIMAL)
    if old.kind == Kind.BOOLEAN and (new.kind == Kind.FLOAT or is_json):
        true, false = ("true", "false") if is_json else ("1", "0")
        return pc.if_else(typed(texts, old).values, string(true), string(false)), Type(Kind.DECIMAL)
    if old.kind == Kind.BYTES and new.kind == Kind.UUID:
        return pc.utf8_slice_codeunits(texts, 2), Type(Kind.UUID)
    if old.padded and new.kind not in (Kind.TEXT, Kind.BYTES, Kind.OTHER):
        return pc.ascii_rtrim(texts, " "), old
    return texts, old


def _as_list(texts: pa.Array, column: Column, new: Type, exact: bool) -> pa.Array:
    assert new.element is not None
    logical = column.logical or TEXT
    old = logical.element or TEXT
    if logical.native == "vector":
        texts = lists.of_vectors(texts)
    if exact and old.native not in ("money", *DELIMITERS):
        return texts
    parsed = lists.parse(texts, DELIMITERS.get(old.native or "", ","))
    stored = Type(Kind.OTHER, dialect="postgresql", native=old.native) if old.native in ("money", "geometry") else old
    element = replace(column, type=stored, logical=old, money_scale=old.scale)
    values = respelled(elements := parsed.flatten(), element, new.element, is_key=False, exact=exact)
    lost = pc.and_(elements.is_valid(), values.is_null())
    return lists.to_text(lists.without(lists.with_elements(parsed, values), lost))


def recast(texts: pa.Array, old: Type, new: Type, is_key: bool) -> pa.Array:
    """Returns the texts as the new type spells them, with NULL for each that would lose something."""
    if new.kind == Kind.LIST:
        return _as_list(texts, Column("", "", old, logical=old), new, exact=False)
    if new.kind == Kind.BYTES and old.kind != Kind.BYTES:
        return pa.array(
            [raw if raw is None else hexed(raw) for raw in texts.cast(pa.large_binary()).to_pylist()], STRING
        )
    values = typed(texts, new).values
    spelled, lost = _spelled(texts, values, new), values.is_null()
    if new.kind in (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
        lost = pc.or_(lost, pc.match_substring_regex(texts, rf"\.\d{{{new.size or 0}}}\d*[1-9]"))
    elif new.kind == Kind.FLOAT and (is_key or old.kind != Kind.DECIMAL):
        lost = pc.or_(lost, _rounded(texts, values, old))
    if is_key and old.kind in (Kind.TEXT, Kind.OTHER):
        lost = pc.or_(lost, _ambiguous(texts, spelled, values, old, new))
    return refusing(spelled, lost).values


def _spelled(texts: pa.Array, values: pa.Array, new: Type) -> pa.Array:
    if new.native == "jsonb":
        return _each(texts, lambda text: _jsonb(json.loads(text, parse_int=Decimal, parse_float=Decimal)))
    if new.kind == Kind.DECIMAL and values.type == STRING:
        return _each(texts, lambda text: _number(Decimal(text)))
    if new.kind == Kind.FLOAT:
        return texts
    spelled = canonical(values, new)
    # What infinity becomes is the target's business.
    return pc.if_else(pc.ends_with(texts, "infinity"), texts, spelled) if new.kind in MOMENTS else spelled


def _rounded(texts: pa.Array, values: pa.Array, old: Type) -> pa.Array:
    if old.kind == Kind.FLOAT:
        exact = typed(texts, old).values.cast(pa.float64())
        return pc.and_(pc.not_equal(to_text(values).cast(pa.float64()), exact), pc.is_finite(exact))
    # An integer must be held exactly. A fraction such as 0.1 need only read back as it was written.
    held = (values if old.kind == Kind.INTEGER else to_text(values)).to_pylist()
    pairs = zip(texts.to_pylist(), held, pc.is_finite(values).to_pylist(), strict=True)
    return pa.array([bool(finite) and Decimal(text) != Decimal(number) for text, number, finite in pairs], pa.bool_())


def _ambiguous(texts: pa.Array, spelled: pa.Array, values: pa.Array, old: Type, new: Type) -> pa.Array:
    """Marks the keys that are not in their usual spelling, so that two keys such as 1 and 01 never become one."""
    if new.kind == Kind.FLOAT:
        spelled = to_text(pc.add(values, pa.scalar(0, values.type)))
    other = pc.not_equal(spelled, texts)
    if new.kind in MOMENTS:
        return pc.or_(other, pc.ends_with(texts, "infinity"))
    if new.native == "jsonb" or (new.kind == Kind.DECIMAL and not new.size):
        return pc.or_(other, pc.match_substring_regex(texts, r"\d\.\d*0\b"))
    return pc.or_(other, pc.ends_with(texts, " ")) if new.padded and not old.padded else other


def _each(texts: pa.Array, spell: Callable[[str], str]) -> pa.Array:
    def attempt(text: str) -> bytes | None:
        try:
            return spell(text).encode()
        except (ValueError, ArithmeticError, RecursionError):
            return None

    return pa.array([text if text is None else attempt(text) for text in texts.to_pylist()], STRING)


def _number(number: Decimal) -> str:
    if abs(number.adjusted()) > _MAX_EXPONENT:
        raise ValueError("too many digits")
    return f"{number.copy_abs() if number.is_zero() else number:f}"


def _jsonb(value: object) -> str:
    """Prints JSON as PostgreSQL's jsonb does: shorter keys first, and numbers with no exponent."""
    match value:
        case dict():
            keys = sorted(value, key=lambda key: (len(key.encode()), key.encode()))
            return "{" + ", ".join(f"{_jsonb(key)}: {_jsonb(value[key])}" for key in keys) + "}"
        case list():
            return "[" + ", ".join(map(_jsonb, value)) + "]"
        case Decimal():
            return _number(value)
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
