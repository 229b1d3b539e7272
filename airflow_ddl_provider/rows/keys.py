"""Reads keys as people give them, and finds them in batches as the source would compare them."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.schema import CASELESS, Column, Table
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.matching import comparison_key
from airflow_ddl_provider.rows.values import STRING, arrow_type, canonical, hexed, typed

_BINARY = pa.large_binary()


def listed_keys(keys: object) -> list[object]:
    """Returns the keys of a collection, or a list of the one value that was given in its place."""
    single = isinstance(keys, str | bytes | bytearray | memoryview | Mapping) or not isinstance(keys, Iterable)
    return [keys] if single else list(keys)  # type: ignore[call-overload]


def key_texts(table: Table, keys: Sequence[object]) -> pa.RecordBatch:
    """Returns the keys as the source's text, by column id. A value that is not of its column's type stays as given."""
    columns = table.key_columns
    rows = [key if isinstance(key, tuple | list) else (key,) for key in keys]
    for number, row in enumerate(rows, 1):
        if len(row) != len(columns) or any(part is None or isinstance(part, Mapping | list | tuple) for part in row):
            raise InvalidRequest(
                f"Key number {number} is not a key of {table.full_name}, so nothing was erased.",
                f"Give a list of keys, each with one value for each of: {', '.join(c.name for c in columns)}.",
            )
    return pa.record_batch({c.id: _spelled([row[n] for row in rows], c) for n, c in enumerate(columns)})


def _spelled(values: Sequence[object], column: Column) -> pa.Array:
    texts = pa.array([_text(value, column.type) for value in values], STRING)
    if arrow_type(column.type) == STRING or column.type.kind == Kind.FLOAT:
        return texts
    usual = canonical(typed(texts, column.type).values, column.type)
    return pc.if_else(pc.ends_with(texts, "infinity"), texts, pc.coalesce(usual, texts))


def _text(value: object, type_: Type) -> str:
    kind = type_.kind
    if isinstance(value, uuid.UUID) and kind == Kind.BYTES:
        value = value.bytes
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).hex() if kind == Kind.UUID else hexed(bytes(value))
    text = str(value)
    if kind in (Kind.TEXT, Kind.OTHER):
        return text.rstrip(" ") if type_.padded else text
    text = text.strip()
    with suppress(ValueError, ArithmeticError):
        match kind:
            case Kind.BOOLEAN:
                return text.lower()
            case Kind.UUID:
                return str(uuid.UUID(text))
            case Kind.BYTES:
                return hexed(bytes.fromhex(text.removeprefix("\\x").removeprefix("0x")))
            case Kind.DECIMAL if abs((number := Decimal(text)).adjusted()) < 1000:
                return f"{number:f}"
            case Kind.TIMESTAMPTZ:
                moment = datetime.fromisoformat(text)
                return f"{moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment}+00"
    return text


def misfits(table: Table, texts: pa.RecordBatch) -> set[int]:
    """Returns the indices of the keys that no row of the table can have."""
    found: set[int] = set()
    for column in table.key_columns:
        values = typed(texts[column.id], column.type).values
        found.update(pc.indices_nonzero(values.is_null()).to_pylist())
        found.update(pc.indices_nonzero(pc.match_substring(texts[column.id], "\0")).to_pylist())
    return found


def ignores_case(table: Table, column: Column) -> bool:
    """Returns whether the source is known to take two texts for one key if they differ only in letter case."""
    declared = (column.base_type or column.declared or "").rpartition(".")[2]
    return declared == "citext" or column.id in table.facts.get(CASELESS, ())


class KeyMatcher:
    """Finds rows by their key columns, which are given in the key's order: as text, or as a target encodes them."""

    def __init__(
        self, table: Table, keys: Sequence[pa.Array], opaque: Sequence[bool] = (), loosely: bool = False
    ) -> None:
        """`opaque` marks the columns that hold hashes. With `loosely`, no text's case or trailing spaces count."""
        self._table, self._opaque, self._loosely = table, opaque, loosely
        self._keys = self._identities(keys)

    def matches(self, columns: Sequence[pa.Array]) -> pa.Array:
        """Returns true for each row that has one of the keys."""
        return pc.is_in(self._identities(columns), self._keys)

    def indices(self, columns: Sequence[pa.Array]) -> list[int]:
        """Returns for each of these rows, which must all match, the index of its key."""
        return list(pc.index_in(self._identities(columns), self._keys).to_pylist())

    def found(self, columns: Sequence[pa.Array]) -> list[int]:
        """Returns the indices of the keys that these rows have."""
        if not len(columns[0]):
            return []
        return list(pc.indices_nonzero(pc.is_in(self._keys, self._identities(columns))).to_pylist())

    def _identities(self, columns: Sequence[pa.Array]) -> pa.Array:
        opaque = self._opaque or [False] * len(columns)
        return comparison_key(
            [
                values if as_it_is or values.type != STRING else self._folded(values, column)
                for values, column, as_it_is in zip(columns, self._table.key_columns, opaque, strict=True)
            ]
        )

    def _folded(self, texts: pa.Array, column: Column) -> pa.Array:
        """Returns one form for all the texts that are the same value of the column."""
        type_ = column.type
        if arrow_type(type_) != STRING:
            values = typed(texts, type_).values
            return pc.if_else(values.is_valid(), comparison_key([values]), texts.cast(_BINARY))
        if type_.kind == Kind.DECIMAL:
            return pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0*$", r"\1")
        if type_.padded or self._loosely:
            texts = pc.ascii_rtrim(texts, " ")
        if ignores_case(self._table, column):
            return pc.utf8_lower(texts)
        return pc.ascii_lower(texts) if self._loosely else texts
