"""Column types, apart from any one database."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    DECIMAL = "decimal"
    TEXT = "text"
    BYTES = "bytes"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    UUID = "uuid"
    LIST = "list"
    OTHER = "other"
    """Has no counterpart in other databases, and travels as its text."""


@dataclass(frozen=True)
class Type:
    kind: Kind
    size: int | None = None
    """Bits of an integer or float, digits of a decimal, a string's length, a time's fraction digits. None: any."""
    scale: int | None = None
    """Fraction digits of a decimal. On text, it marks a column of `money` that is to hold plain amounts."""
    padded: bool = False
    dialect: str | None = None
    native: str | None = None
    """The spelling in `dialect`, given only when every database of that dialect knows the type."""
    element: Type | None = None
    """The type of a list's elements."""

    def __str__(self) -> str:
        if self.native:
            return self.native
        sizes = ",".join(str(n) for n in (self.size, self.scale) if n is not None)
        return f"{self.kind}({sizes})" if sizes else str(self.kind)


TEXT = Type(Kind.TEXT)
BYTES = Type(Kind.BYTES)
BOOLEAN = Type(Kind.BOOLEAN)
INT32 = Type(Kind.INTEGER, 32)
INT64 = Type(Kind.INTEGER, 64)
DOUBLE = Type(Kind.FLOAT, 64)
AUTO = Type(Kind.OTHER, native="auto")
"""In the options, asks for the type that a new column would get."""

ANY_NUMBER_SIZES = ((38, 9), (38, 20))
"""The digits and scales that a number with no precision takes, in turn, where a target needs them."""
MOMENTS = (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
"""The kinds that can hold infinity."""
DELIMITERS = {"box": ";", "geometry": ":"}
"""What stands between the elements in the text of an array of these types. For the others it is a comma."""


def widens(old: Type, new: Type) -> bool:
    """Returns whether every value of `old` is a value of `new`, with the same text."""
    if old == new:
        return True
    if old.kind != new.kind or old.kind in (Kind.OTHER, Kind.FLOAT, Kind.LIST) or old.padded or new.padded:
        return False
    if new.size is None:
        return True
    return old.size is not None and old.size <= new.size and old.scale == new.scale


_NAMED = {
    name: type_
    for names, type_ in {
        ("boolean", "bool"): BOOLEAN,
        ("smallint",): Type(Kind.INTEGER, 16),
        ("integer", "int"): INT32,
        ("bigint", "long"): INT64,
        ("real", "float"): Type(Kind.FLOAT, 32),
        ("double", "double precision"): DOUBLE,
        ("decimal", "numeric"): Type(Kind.DECIMAL),
        ("text", "string", "varchar"): TEXT,
        ("bytes", "binary", "bytea", "blob"): BYTES,
        ("date",): Type(Kind.DATE),
        ("time",): Type(Kind.TIME, 6),
        ("timestamp",): Type(Kind.TIMESTAMP, 6),
        ("timestamptz",): Type(Kind.TIMESTAMPTZ, 6),
        ("uuid",): Type(Kind.UUID),
        ("jsonb",): Type(Kind.OTHER, dialect="postgresql", native="jsonb"),
        ("auto",): AUTO,
    }.items()
    for name in names
}


def parse_type(text: str) -> Type:
    """Parses a type as users write it in `TableOptions.types` and `Subscription.type_map`."""
    spelled = " ".join(text.lower().split())
    if spelled in _NAMED:
        return _NAMED[spelled]
    if found := re.fullmatch(r"varchar ?\( ?([1-9]\d*) ?\)", spelled):
        return Type(Kind.TEXT, int(found[1]))
    if found := re.fullmatch(r"(?:decimal|numeric) ?\( ?([1-9]\d*) ?(?:, ?(\d+) ?)?\)", spelled):
        digits, scale = int(found[1]), int(found[2] or 0)
        if scale <= digits:
            return Type(Kind.DECIMAL, digits, scale)
    raise ValueError(f"{text!r} is not a type; use varchar(n), decimal(p,s) or one of {', '.join(_NAMED)}")
