"""Extracts keys, and the new rows of keyless tables, from `test_decoding` entries.

An entry holds a whole row, perhaps of a table that we may not even SELECT, so no exception may quote one. Names and
values can hold any character, so entries are tokenised from their start.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_QUOTED = rb'"(?:[^"]++|"")*+"'
_NAME = rb"(?:" + _QUOTED + rb"|[a-z0-9_]++)"
_TYPE = rb"(?:" + _QUOTED + rb'|[^"\[\]]++|\[\])++'
_FIELD = re.compile(rb" (" + _NAME + rb")\[" + _TYPE + rb"\]:(B?'(?:[^']++|'')*+'|[^ ']++)(?= |\Z)")
_HEAD = re.compile(rb"table (" + _NAME + rb")\.(" + _NAME + rb"): (INSERT|UPDATE|DELETE):( old-key:)?")
# Most entries begin with their key, and most keys are one plain number.
_SIMPLE = re.compile(rb"(table \w++\.\w++: (?:INSERT|UPDATE|DELETE): \w++\[[a-z]++\]:)(\d++)(?= |\Z)")
_NEW_TUPLE = b" new-tuple:"
_UNCHANGED = b"unchanged-toast-datum"
_BARE = {b"true": b"t", b"false": b"f"}

Key = tuple[bytes, ...]

head = _HEAD.match
"""Matches an entry that changes a row. Its groups: schema and table as logged, the operation, `old-key:` if there."""


simple = _SIMPLE.match
"""Matches an entry that has no old key and begins with a number. Its groups: all before the number, and the number."""


def unquoted(name: bytes) -> bytes:
    return name[1:-1].replace(b'""', b'"') if name.startswith(b'"') else name


def beginnings(schema: bytes, table: bytes) -> set[bytes]:
    """Returns how an entry of a table can begin, up to its first colon. The server quotes a name only if it must."""
    schemas, tables = ((name, b'"%s"' % name.replace(b'"', b'""')) for name in (schema, table))
    return {(b"table %s.%s" % (first, second)).partition(b":")[0] + b":" for first in schemas for second in tables}


def begins_with(entry: bytes, start: re.Match[bytes], columns: Sequence[bytes]) -> bool:
    """Returns whether the entry's first field is the whole key."""
    first = _FIELD.match(entry, start.end())
    return first is not None and list(columns) == [unquoted(first[1])]


def keys(entry: bytes, start: re.Match[bytes], columns: Sequence[bytes]) -> list[Key] | None:
    """Returns the old and the new key of an entry, or None if it does not show them for certain."""
    has_old = start[4] is not None
    first, at = _image(entry, start.end(), columns, whole=has_old)
    if len(first) < len(columns) or _UNCHANGED in first.values() or b"null" in first.values():
        return None
    images = [first]
    if has_old:
        if not entry.startswith(_NEW_TUPLE, at):
            return None
        second, _ = _image(entry, at + len(_NEW_TUPLE), columns, whole=False)
        if len(second) < len(columns) or b"null" in second.values():
            return None
        images.append({name: first[name] if value == _UNCHANGED else value for name, value in second.items()})
    return [tuple([_text(image[name]) for name in columns]) for image in images]


def inserted(entry: bytes, start: re.Match[bytes]) -> dict[bytes, bytes | None] | None:
    """Returns an INSERT's texts by column name, or None for any other entry and for one that lacks a value."""
    row, at = dict[bytes, bytes | None](), start.end()
    while start[3] == b"INSERT" and (field := _FIELD.match(entry, at)) and field[2] != _UNCHANGED:
        at = field.end()
        row[unquoted(field[1])] = None if field[2] == b"null" else _text(field[2])
    return row if row and at == len(entry) else None


def names(entry: bytes, start: re.Match[bytes]) -> tuple[list[bytes] | None, list[bytes] | None]:
    """Returns the column names of an entry's old row and of its new one, or None for a row that it does not have.

    The last row has no names if it cannot be read to its end.
    """
    old, (last, at) = None, _names(entry, start.end())
    if start[4]:
        old, (last, at) = last, _names(entry, at + len(_NEW_TUPLE))
    last = last if at == len(entry) else []
    return (last, None) if start[3] == b"DELETE" else (old, last)


def _names(entry: bytes, at: int) -> tuple[list[bytes], int]:
    found = []
    while field := _FIELD.match(entry, at):
        at = field.end()
        found.append(unquoted(field[1]))
    return found, at


def may_truncate(entry: bytes, table: bytes) -> bool:
    """Returns whether an entry that changes no row may be the TRUNCATE of a table of this name."""
    return entry.startswith(b"table ") and table.replace(b'"', b'""') in entry


def _image(entry: bytes, at: int, columns: Sequence[bytes], whole: bool) -> tuple[dict[bytes, bytes], int]:
    found = {}
    while field := _FIELD.match(entry, at):
        at = field.end()
        if (name := unquoted(field[1])) in columns:
            found[name] = field[2]
            if not whole and len(found) == len(columns):
                break
    return found, at


def _text(value: bytes) -> bytes:
    if value.endswith(b"'"):
        return value[value.index(b"'") + 1 : -1].replace(b"''", b"'")
    return _BARE.get(value, value)
