"""The names by which `Subscription.type_map` knows a source's types."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.model.types import Kind, Type, parse_type

_ALIASES = {
    alias: name
    for name, aliases in {
        "boolean": "bool",
        "smallint": "int2, smallserial, serial2",
        "integer": "int, int4, serial, serial4",
        "bigint": "int8, bigserial, serial8",
        "real": "float4",
        "double": "double precision, float8",
        "numeric": "decimal, dec",
        "varchar": "character varying, char varying",
        "char": "character, bpchar",
        "varbit": "bit varying",
        "time": "time without time zone",
        "timetz": "time with time zone",
        "timestamp": "timestamp without time zone",
        "timestamptz": "timestamp with time zone",
    }.items()
    for alias in aliases.split(", ")
}
_COMMON = """
    array bigint binary bit blob boolean box bytea char cidr circle citext clob date daterange datetime datetime2
    datetimeoffset dbclob decfloat double enum float geography geometry graphic halfvec hstore inet int4range int8range
    integer interval json jsonb line longblob longtext lseg ltree lvarchar macaddr macaddr8 mediumblob mediumint
    mediumtext money nchar number numeric numrange nvarchar oid path point polygon real set smallfloat smallint
    sparsevec text time timestamp timestamptz timetz tinyblob tinyint tinytext tsquery tsrange tstzrange tsvector
    uniqueidentifier uuid varbinary varbit varchar varchar2 vargraphic vector xml year
"""
KNOWN_NAMES = frozenset(_COMMON.split())
"""Names that are no typos, though no column may have such a type yet."""

_QUALIFIERS = re.compile(r" (unsigned|zerofill|collate .*|character set .*|for bit data)|(?<=^interval) [^\[]*")


@lru_cache(maxsize=4096)
def normalized(spelling: str) -> str:
    """Returns a type's name in lower case, with no length, quotes or alias: `varchar[]` for `VARCHAR(3) []`."""
    bare = re.sub(r'\(.*\)|"', lambda found: " " if found[0] != '"' else "", spelling.lower(), flags=re.DOTALL)
    name, bracket, _ = bare.partition("[")
    first, _, rest = (name := " ".join(name.split())).partition(" ")
    if rest == "unsigned":
        name = f"{_ALIASES.get(first, first)} {rest}"
    return _ALIASES.get(name, name) + ("[]" if bracket else "")


def checked(type_map: dict[str, str]) -> dict[str, str]:
    """Returns `type_map`, or raises ValueError if a key has a length or two keys disagree about one type."""
    first: dict[str, str] = {}
    for key, chosen in type_map.items():
        if re.search("[()]", key) or not normalized(key):
            raise ValueError(
                f"{key!r} must be a type's name with no length, such as 'varchar'; "
                "for single columns use TableOptions(types=...)"
            )
        if parse_type(type_map[other := first.setdefault(normalized(key), key)]) != parse_type(chosen):
            raise ValueError(f"{other!r} and {key!r} name the same type; leave one out")
    return type_map


def names_of(column: Column) -> list[str]:
    """Returns the names of a column's type, the most exact first: a domain's own comes before its base type's."""
    names = _names(column.declared, column.base_type, column.type.native)
    return [*names, "array"] if any(name.endswith("[]") for name in names) else names


def element_names(column: Column) -> list[str]:
    """Returns the names of the type of an array's elements."""
    element = column.logical.element if column.logical and column.logical.kind == Kind.LIST else None
    names = [name.removesuffix("[]") for name in names_of(column) if name.endswith("[]")]
    return [*names, *_names(element.native)] if element and names else []


def _names(*spellings: str | None) -> list[str]:
    names = []
    for spelling in filter(None, spellings):
        name = normalized(spelling)
        names += [name, normalized(name.rpartition(".")[2]), normalized(_QUALIFIERS.sub("", name))]
        # In PostgreSQL, `float` is a name of this type. MySQL's FLOAT is another.
        names += ["float"] if spelling == "double precision" else []
    return list(dict.fromkeys(names))


def parsed(type_map: Mapping[str, str]) -> dict[str, Type]:
    return {normalized(key): parse_type(text) for key, text in type_map.items()}


def unknown_names(type_map: Iterable[str], columns: Iterable[Column]) -> tuple[list[str], set[str]]:
    """Returns the keys that name neither a common type nor that of a column, and the names that would do."""
    if not (keys := [key for key in type_map if normalized(key).removesuffix("[]") not in KNOWN_NAMES]):
        return [], set()
    known = KNOWN_NAMES.union(*((*names_of(column), *element_names(column)) for column in columns))
    return [key for key in keys if normalized(key) not in known], set(known)
