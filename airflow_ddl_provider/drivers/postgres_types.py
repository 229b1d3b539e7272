"""PostgreSQL's spellings of types. Needs no driver."""

from __future__ import annotations

import re
from functools import lru_cache

from airflow_ddl_provider.model.types import Kind, Type

DIALECT = "postgresql"

_PLAIN = {
    "boolean": (Kind.BOOLEAN, None),
    "smallint": (Kind.INTEGER, 16),
    "integer": (Kind.INTEGER, 32),
    "bigint": (Kind.INTEGER, 64),
    "real": (Kind.FLOAT, 32),
    "double precision": (Kind.FLOAT, 64),
    "numeric": (Kind.DECIMAL, None),
    "text": (Kind.TEXT, None),
    "character varying": (Kind.TEXT, None),
    "character": (Kind.TEXT, None),
    "bytea": (Kind.BYTES, None),
    "date": (Kind.DATE, None),
    "time without time zone": (Kind.TIME, 6),
    "timestamp without time zone": (Kind.TIMESTAMP, 6),
    "timestamp with time zone": (Kind.TIMESTAMPTZ, 6),
    "uuid": (Kind.UUID, None),
}


@lru_cache(1024)
def type_of(spelling: str) -> Type:
    """Returns the type for a spelling of `format_type`."""
    sizes = re.search(r"\((\d+)(?:,(-?\d+))?\)", spelling)
    bare = spelling.replace(sizes[0], "") if sizes else spelling
    kind, size = _PLAIN.get(bare, (Kind.OTHER, None))
    scale = None
    if sizes and kind != Kind.OTHER:
        size, scale = int(sizes[1]), int(sizes[2]) if sizes[2] else None
    return Type(kind, size, scale, bare == "character", DIALECT, spelling)


def spelling_of(type_: Type) -> str:
    """Returns `format_type`'s spelling of the nearest type that loses nothing."""
    if type_.dialect == DIALECT and type_.native:
        return type_.native
    size = type_.size
    match type_.kind:
        case Kind.INTEGER:
            return "bigint" if size is None or size > 32 else "integer" if size > 16 else "smallint"
        case Kind.FLOAT:
            return "real" if size == 32 else "double precision"
        case Kind.DECIMAL:
            return f"numeric({size},{type_.scale or 0})" if size and size <= 1000 else "numeric"
        case Kind.TEXT if size and size <= 10_485_760:
            return f"character varying({size})"
        case Kind.TIME | Kind.TIMESTAMP | Kind.TIMESTAMPTZ if (size or 0) <= 6:
            digits = "" if size in (None, 6) else f"({size})"
            zone = "with" if type_.kind == Kind.TIMESTAMPTZ else "without"
            return f"{'time' if type_.kind == Kind.TIME else 'timestamp'}{digits} {zone} time zone"
    return {Kind.BOOLEAN: "boolean", Kind.BYTES: "bytea", Kind.DATE: "date", Kind.UUID: "uuid"}.get(type_.kind, "text")
