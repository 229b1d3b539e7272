"""Spells a copy's values as their source does, so that a hash of one meets the hash of the other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.model.types import ANY_NUMBER_SIZES, DELIMITERS, TEXT, Kind, Type
from airflow_ddl_provider.rows import lists
from airflow_ddl_provider.rows.values import STRING, canonical, join, typed

_EXACT = (Kind.INTEGER, Kind.DECIMAL)


def source_texts(texts: pa.Array, held: Type, column: Column | None) -> pa.Array:
    """Returns the source's texts for values that the copy holds as this type. A kept column has no `column`."""
    if column is None:
        element = held.element or held
        is_any_number = element.kind == Kind.DECIMAL and (element.size, element.scale) in ANY_NUMBER_SIZES
        number = Type(Kind.DECIMAL)
        source = Type(Kind.LIST, element=number) if held.element else number
        return _spelled(texts, held, source, None) if is_any_number else texts
    source = column.logical or column.type
    if source.native == "money":
        source = replace(source, scale=2 if column.money_scale is None else column.money_scale)
    return _spelled(texts, held, source, column.type.dialect)


def _spelled(texts: pa.Array, held: Type, source: Type, dialect: str | None) -> pa.Array:
    if held.element and source.kind == Kind.LIST:
        element = source.element or TEXT
        spell = partial(_spelled, held=held.element, source=element, dialect="postgresql")
        arrays = lists.to_text(lists.mapped(lists.parse(texts), spell))
        if source.native == "vector":
            return join(["[", pc.ascii_trim(arrays, "{}"), "]"])
        return pc.replace_substring(arrays, ",", DELIMITERS["geometry"]) if element.native == "geometry" else arrays
    if source.native == "money" and (held.kind in _EXACT or held.scale is not None):
        return _each(texts, partial(_money, scale=source.scale or 0))
    if source.native == "geometry" and held.kind == Kind.BYTES:
        return pc.ascii_upper(pc.utf8_slice_codeunits(texts, 2))
    if source.kind in _EXACT and held.kind in _EXACT and held.size:
        return _each(texts, partial(_decimal, scale=source.scale or 0))
    if source.kind == held.kind == Kind.FLOAT:
        shortest = canonical(typed(texts, source).values, source)
        return _each(shortest, partial(_postgres_float, bits=source.size)) if dialect == "postgresql" else shortest
    return texts


def _decimal(text: str, scale: int) -> str:
    """Pads a number with zeros to this scale, and no further. One that has no scale thus gets its shortest text."""
    whole, _, fraction = text.partition(".")
    fraction = fraction.rstrip("0").ljust(scale, "0")
    return f"{whole}.{fraction}" if fraction and text != "NaN" else whole


def _money(text: str, scale: int) -> str:
    # The source prints a count of the currency's smallest unit as dollars and cents.
    amount = Decimal(text).scaleb(scale - 2)
    return f"{'-' if amount < 0 else ''}${abs(amount):,.2f}"


def _postgres_float(text: str, bits: int | None) -> str:
    if not (number := Decimal(text).normalize()).is_finite():
        return text
    if -4 <= (exponent := number.adjusted()) < (6 if bits == 32 else 15):
        return f"{number:f}"
    return f"{number.scaleb(-exponent):f}e{exponent:+03}"


def _each(texts: pa.Array, spell: Callable[[str], str]) -> pa.Array:
    return pa.array([text if text is None else spell(text) for text in texts.to_pylist()], STRING)
