"""Extracts keys, and the new rows of keyless tables, from `pgoutput` messages of protocol version 1."""

from __future__ import annotations

from collections.abc import Sequence
from struct import Struct
from struct import error as StructError

Key = tuple[bytes, ...]

INSERT, UPDATE, DELETE, RELATION, TRUNCATE = b"IUDRT"
_INT16, _INT32 = Struct(">H").unpack_from, Struct(">I").unpack_from
_TEXT, _NULL, _UNCHANGED, _NEW = b"tnuN"


def oid(message: bytes) -> int:
    return int(_INT32(message, 1)[0])


def truncated(message: bytes) -> list[int]:
    """Returns the OIDs of the tables that a TRUNCATE message names."""
    return [_INT32(message, at)[0] for at in range(6, len(message), 4)]


def column_names(relation: bytes) -> list[bytes]:
    at = relation.index(0, relation.index(0, 5) + 1) + 2
    names, (count,) = [], _INT16(relation, at)
    at += 2
    for _ in range(count):
        end = relation.index(0, at + 1)
        names.append(relation[at + 1 : end])
        at = end + 9
    return names


def keys(message: bytes, positions: Sequence[int]) -> list[Key] | None:
    """Returns the old and the new key of a change, or None if it does not show them for certain."""
    try:
        has_both = message[0] == UPDATE and message[5] != _NEW
        first, at = _tuple(message, 6, None if has_both else max(positions) + 1)
        images = [[first[position] for position in positions]]
        if has_both:
            if message[at] != _NEW:
                return None
            second, _ = _tuple(message, at + 1, max(positions) + 1)
            images.append([first[n] if second[n] == _UNCHANGED else second[n] for n in positions])
    except (IndexError, StructError):
        return None
    found = [tuple(value for value in image if isinstance(value, bytes)) for image in images]
    return found if all(len(key) == len(positions) for key in found) else None


def inserted(message: bytes, names: Sequence[bytes]) -> dict[bytes, bytes | None] | None:
    """Returns an INSERT's texts by column name, or None for any other message and for one that lacks a value."""
    try:
        values = _tuple(message, 6, None)[0] if message[0] == INSERT else []
    except (IndexError, StructError):
        return None
    if not values or len(values) != len(names) or _UNCHANGED in values:
        return None
    return {name: value if isinstance(value, bytes) else None for name, value in zip(names, values, strict=True)}


def _tuple(message: bytes, at: int, needed: int | None) -> tuple[list[bytes | int], int]:
    """Parses a row, and returns its values and where it ends. A value with no text is given as its kind's letter."""
    values: list[bytes | int] = []
    (count,) = _INT16(message, at)
    at += 2
    for _ in range(count if needed is None else min(count, needed)):
        kind = message[at]
        if kind == _TEXT:
            end = at + 5 + _INT32(message, at + 1)[0]
            if end > len(message):
                raise IndexError
            values.append(message[at + 5 : end])
            at = end
        elif kind in (_NULL, _UNCHANGED):
            values.append(kind)
            at += 1
        else:
            raise IndexError
    return values, at
