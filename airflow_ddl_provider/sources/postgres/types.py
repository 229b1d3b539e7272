"""Resolves a column's type through domains, arrays, ranges and composites."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from psycopg.rows import namedtuple_row

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.drivers.postgres_types import type_of
from airflow_ddl_provider.model.types import DELIMITERS, Kind, Type
from airflow_ddl_provider.sources.postgres.fingerprint import with_digests
from airflow_ddl_provider.sources.postgres.references import NAMES

_FIRST_USER_OID = 10_000
# Built in, but their values name objects of one database, or cannot be read back.
_LOCAL = re.compile(r"reg|aclitem|gtsvector|pg_(?!lsn|snapshot)")
_OF_EXTENSIONS = {
    **{("postgis", name): Type(Kind.BYTES, native="geometry") for name in ("geometry", "geography")},
    **{
        ("vector", name): Type(Kind.LIST, native="vector", element=Type(Kind.FLOAT, 32))
        for name in ("vector", "halfvec")
    },
}
_MONEY_DIGITS = 19

_TYPES = """
WITH RECURSIVE used(oid) AS (
    SELECT unnest(%(oids)s::oid[])
    UNION
    SELECT e.oid FROM used u JOIN pg_type t ON t.oid = u.oid, LATERAL (
        SELECT t.typbasetype UNION ALL SELECT t.typelem
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) e(oid) WHERE e.oid <> 0
)
SELECT t.oid, n.nspname, t.typname, t.typtype, t.typbasetype, CASE WHEN t.typcategory = 'A' THEN t.typelem END AS item,
    CASE WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod) END AS base_spelling,
    (SELECT json_object_agg(oid, xmin::text) FROM pg_enum WHERE enumtypid = t.oid) AS labels,
    (SELECT array_agg(atttypid ORDER BY attnum) FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0) AS fields,
    (SELECT min(rngsubtype) FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) AS subtype,
    t.typoutput = 'array_out'::regproc AS is_array, t.typdelim,
    (SELECT x.extname FROM pg_depend d JOIN pg_extension x ON x.oid = d.refobjid
     WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e') AS extension
FROM used u JOIN pg_type t ON t.oid = u.oid JOIN pg_namespace n ON n.oid = t.typnamespace
"""


@dataclass(frozen=True)
class Resolved:
    type: Type
    domain: bool
    cast: str
    """The qualified name of the type under any domains."""
    operators: str
    """The schema that holds its comparisons, which an extension's type does not keep in pg_catalog."""
    form: dict[str, str]
    """Catalog facts on which the text of stored values depends. A new entry changes no value; a changed one may."""
    references: frozenset[str]
    """The types within it, such as `regclass`, whose values print as the names of other objects."""
    base_type: str | None
    logical: Type | None
    """This field and the one before are those of `Column`."""


class PostgresTypes:
    def __init__(self, connection: Connection, oids: Collection[int]) -> None:
        rows = connection.cursor(row_factory=namedtuple_row).execute(with_digests(_TYPES), {"oids": list(oids)})
        self._connection = connection
        self._by_oid: dict[int, Any] = {row[0]: row for row in rows}
        self._resolved: dict[tuple[int, str], Resolved] = {}
        self._digests = {row.digest for row in self._by_oid.values()}

    def are_unchanged(self, connection: Connection, oids: Iterable[int]) -> bool:
        """Returns whether another session's catalog has the same rows for these types, and for those within them."""
        own = [oid for oid in oids if oid >= _FIRST_USER_OID]
        query = f"SELECT digest FROM ({with_digests(_TYPES)}) r"
        return not own or all(digest in self._digests for (digest,) in connection.execute(query, {"oids": own}))

    @cached_property
    def money_scale(self) -> int:
        """Returns the fraction digits of `money` in the locale that a session of our role starts with."""
        with self._connection.transaction(force_rollback=True):
            self._connection.execute(
                "SELECT set_config(name, reset_val, true) FROM pg_settings WHERE name = 'lc_monetary'"
            )
            [(scale,)] = self._connection.execute("SELECT scale(1::money::numeric)")
        return int(scale)

    def resolve(self, oid: int, spelling: str) -> Resolved:
        if (oid, spelling) not in self._resolved:
            base, base_spelling = self._base(oid, spelling)
            builtin = self._builtin(oid, spelling)
            self._resolved[oid, spelling] = Resolved(
                type=type_of(builtin) if builtin else Type(Kind.OTHER),
                domain=base.oid != oid,
                cast=quote(base.nspname, base.typname),
                operators=base.nspname if base.typtype == "b" and not base.item else "pg_catalog",
                form=self._form(oid),
                references=self._references(oid),
                base_type=base_spelling if base.oid != oid else None,
                logical=self._logical(base, base_spelling),
            )
        return self._resolved[oid, spelling]

    def _base(self, oid: int, spelling: str) -> tuple[Any, str]:
        """Returns the catalog's row and the spelling of the type under any domains."""
        row = self._by_oid[oid]
        return self._base(row.typbasetype, row.base_spelling) if row.typtype == "d" else (row, spelling)

    def _logical(self, row: Any, spelling: str) -> Type | None:
        if row.oid < _FIRST_USER_OID and row.typname == "money":
            return Type(Kind.DECIMAL, _MONEY_DIGITS, self.money_scale, native="money")
        if not row.is_array:
            return _OF_EXTENSIONS.get((row.extension, row.typname))
        item = self.resolve(row.item, spelling.removesuffix("[]"))
        element = item.logical if item.logical and item.logical.kind != Kind.LIST else item.type
        known_delimiter = self._by_oid[row.item].typdelim == DELIMITERS.get(element.native or "", ",")
        return Type(Kind.LIST, element=element) if known_delimiter else None

    def _builtin(self, oid: int, spelling: str) -> str | None:
        """Returns the spelling of the built-in type that holds these values unchanged, if there is one."""
        row = self._by_oid[oid]
        if row.typtype == "d":
            return self._builtin(row.typbasetype, row.base_spelling)
        if oid < _FIRST_USER_OID:
            return None if _LOCAL.match(spelling) else spelling
        if row.item and (item := self._builtin(row.item, "")) and not item.endswith("[]"):
            return f"{item}[]"
        return None

    def _references(self, oid: int | None) -> frozenset[str]:
        if oid is None or (row := self._by_oid.get(oid)) is None:
            return frozenset()
        if oid < _FIRST_USER_OID and row.typname in NAMES:
            return frozenset([row.typname])
        return frozenset().union(*map(self._references, (row.typbasetype, row.item, row.subtype, *(row.fields or ()))))

    def _form(self, oid: int) -> dict[str, str]:
        row = self._by_oid.get(oid)
        if row is None or oid < _FIRST_USER_OID:
            return {}
        form = {f"label {label}": xmin for label, xmin in (row.labels or {}).items()}
        if row.typtype == "c" or (row.typtype == "b" and not row.item):
            form[f"type {oid}"] = str(row.fields or "")
        for inner in (row.typbasetype, row.item, row.subtype, *(row.fields or ())):
            form |= self._form(inner)
        return form
