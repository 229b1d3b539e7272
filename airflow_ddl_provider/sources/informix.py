"""Informix as a source: its own catalog and types, followed by comparison."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic, quote
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.schema import Column, Table, Trait
from airflow_ddl_provider.model.types import BOOLEAN, BYTES, DOUBLE, INT32, INT64, TEXT, Kind, Type
from airflow_ddl_provider.sources.base import Selection
from airflow_ddl_provider.sources.scanning import LOCK_SECONDS, Key, ScanningSnapshot, ScanningSource, between

_TABLES = "SELECT owner, tabname, tabtype FROM \"informix\".systables WHERE tabid >= 100 AND tabtype IN ('T', 'V')"
_COLUMNS = """
SELECT t.tabid, t.version, c.colno, c.colname, c.coltype, c.collength, x.name, b.name
FROM "informix".systables t JOIN "informix".syscolumns c ON c.tabid = t.tabid
LEFT JOIN "informix".sysxtdtypes x ON x.extended_id = c.extended_id
LEFT JOIN "informix".sysxtdtypes b ON b.extended_id = x.source
WHERE t.owner = ? AND t.tabname = ? ORDER BY c.colno
"""
_KEY = f"""
SELECT {", ".join(f"i.part{number}" for number in range(1, 17))}
FROM "informix".sysconstraints k JOIN "informix".sysindexes i ON i.tabid = k.tabid AND i.idxname = k.idxname
WHERE k.tabid = ? AND k.constrtype = 'P'
"""

_NOT_NULL, _DISTINCT, _FROM_LVARCHAR, _FROM_BOOLEAN = 0x100, 0x800, 0x2000, 0x4000
_PLAIN = {
    1: ("SMALLINT", Type(Kind.INTEGER, 16)),
    2: ("INTEGER", INT32),
    3: ("FLOAT", DOUBLE),
    4: ("SMALLFLOAT", Type(Kind.FLOAT, 32)),
    6: ("SERIAL", INT32),
    7: ("DATE", Type(Kind.DATE)),
    11: ("BYTE", BYTES),
    12: ("TEXT", TEXT),
    17: ("INT8", INT64),
    18: ("SERIAL8", INT64),
    19: ("SET", Type(Kind.OTHER)),
    20: ("MULTISET", Type(Kind.OTHER)),
    21: ("LIST", Type(Kind.OTHER)),
    22: ("ROW", Type(Kind.OTHER)),
    45: ("BOOLEAN", BOOLEAN),
    52: ("BIGINT", INT64),
    53: ("BIGSERIAL", INT64),
}
_OPAQUE = {"BOOLEAN": BOOLEAN, "BLOB": BYTES, "CLOB": TEXT}
_LARGE = ("BYTE", "TEXT", "BLOB", "CLOB")
_UNITS = {0: "YEAR", 2: "MONTH", 4: "DAY", 6: "HOUR", 8: "MINUTE", 10: "SECOND"}
_HOUR, _SECOND, _FRACTION = 6, 10, 12
_FLOATING = 255
_LVARCHAR_BYTES = 2048


def type_of(coltype: int, collength: int, extended: str | None = None) -> Type:
    """Returns the type of a row of syscolumns. `extended` is its name in sysxtdtypes, or a distinct type's base."""
    code, length = coltype & 0xFF, collength & 0xFFFF
    high, low = divmod(length, 256)
    name = (extended or f"type {code}").upper()
    if coltype & (_FROM_LVARCHAR | _FROM_BOOLEAN):
        code, name = (40, "LVARCHAR") if coltype & _FROM_LVARCHAR else (41, "BOOLEAN")
    match code:
        case 0 | 15:
            return Type(Kind.TEXT, length, padded=True, native=f"{'N' if code else ''}CHAR({length})")
        case 13 | 16:
            return Type(Kind.TEXT, low, native=f"{'N' if code == 16 else ''}VARCHAR({low})")
        case 5 if low == _FLOATING:
            return Type(Kind.DECIMAL, native=f"DECIMAL({high})")
        case 5 | 8:
            return Type(Kind.DECIMAL, high, low, native=f"{'MONEY' if code == 8 else 'DECIMAL'}({high},{low})")
        case 10 | 14:
            return _qualified(code == 14, high, *divmod(low, 16))
        case 40 if name == "LVARCHAR":
            return Type(Kind.TEXT, length, native=f"LVARCHAR({length})")
    name, type_ = _PLAIN.get(code) or (name, _OPAQUE.get(name, Type(Kind.OTHER)))
    return replace(type_, native=name)


def _qualified(interval: bool, digits: int, first: int, last: int) -> Type:
    """Returns a DATETIME or INTERVAL type. Only a whole timestamp or time of day has a counterpart elsewhere."""
    start, end = _UNITS.get(first, "FRACTION"), _UNITS.get(last) or f"FRACTION({last - _SECOND})"
    if interval:
        # The codes are spaced by the digits of the units, so what they do not account for is the first unit's.
        leading = "" if first == _FRACTION else f"({digits - (last - first)})"
        return Type(Kind.OTHER, native=f"INTERVAL {start}{leading} TO {end}")
    native = f"DATETIME {start} TO {end}"
    if first == 0 and last >= _SECOND:
        return Type(Kind.TIMESTAMP, last - _SECOND, native=native)
    return Type(Kind.TIME, 0, native=native) if (first, last) == (_HOUR, _SECOND) else Type(Kind.OTHER, native=native)


def _name(name: str) -> str:
    """Quotes a name only if it needs that. Quotes work only under DELIMIDENT, which many databases do not set."""
    return name if re.fullmatch(r"[a-z_][a-z0-9_$]*", name) else quote(name)


def _table(table: Table) -> str:
    return f"{quote(table.schema)}.{_name(table.name)}"


def _filtered(table: Table, condition: str) -> str:
    return table.restricted(condition, lambda name: f"t.{_name(name)}")


def _may_be_cut(text: str) -> bool:
    """Returns whether a text may fill an LVARCHAR in some code set. A cut character leaves up to three bytes free."""
    return len(text) <= _LVARCHAR_BYTES <= len(text.encode()) + 3


def _texts(table: Table, column: Column, values: Sequence[Any]) -> list[str | None]:
    texts = generic.texts(values, column)
    if column.type.kind == Kind.OTHER and any(map(_may_be_cut, filter(None, texts))):
        raise TableError(
            f"The text of a value in column {column.name} of {table.full_name} fills an LVARCHAR, and may be cut.",
            "Subscribe a view that casts the column to a longer LVARCHAR, or exclude the column.",
        )
    return texts


class InformixSource(ScanningSource):
    @property
    def sql_dialect(self) -> str:
        return "informix"

    def connect(self) -> sa.Connection:
        return generic.connect_plainly(self.endpoint)

    def begin(self, connection: sa.Connection) -> ScanningSnapshot:
        snapshot = InformixSnapshot(self, connection)
        with snapshot.catalog():
            # By default any row that is being changed fails the read.
            connection.exec_driver_sql(f"SET LOCK MODE TO WAIT {LOCK_SECONDS}")
            connection.commit()
        # An ANSI database would keep each row that we read locked. An unlogged one has no isolation, and refuses this.
        with suppress(sa.exc.DBAPIError), snapshot.briefly():
            connection.exec_driver_sql("SET ISOLATION TO COMMITTED READ")
            connection.commit()
        return snapshot

    def renamed(self, before: Table, now: Table) -> bool:
        return before.facts.get("tabid") == now.facts["tabid"]


class InformixSnapshot(ScanningSnapshot):
    def query(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return generic.unpadded(self.connection, statement, *parameters)

    def listing(self) -> list[Table]:
        with self.catalog():
            return [
                Table(f"{owner}.{name}", owner, name, (), wildcard=kind == "T")
                for owner, name, kind in self.query(_TABLES)
            ]

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        with self.catalog():
            return [described for table in tables if (described := self._describe(table))]

    def _describe(self, table: Table) -> Table | None:
        if not (rows := self.query(_COLUMNS, table.schema, table.name)):
            return None
        tabid, version, *_ = rows[0]
        # A descending column's number is negative, and unused parts are 0.
        key = [abs(part) for parts in self.query(_KEY, tabid) for part in parts if part]
        columns = {}
        for *_, number, name, coltype, collength, extended, base in rows:
            distinct = bool(coltype & _DISTINCT)
            type_ = type_of(coltype, collength, base if distinct else extended)
            traits = (Trait.DISTINCT,) * distinct + (Trait.LARGE_OBJECT,) * (type_.native in _LARGE)
            nullable = not coltype & _NOT_NULL and number not in key
            columns[number] = Column(
                name, name, type_, nullable, traits=traits, declared=extended if distinct else None
            )
        ids = tuple(columns[number].id for number in key)
        facts = {"tabid": tabid, "version": version}
        if all(columns[number].type.kind not in (Kind.OTHER, Kind.FLOAT, Kind.BOOLEAN) for number in key):
            facts["primary"] = list(ids)
        return replace(table, columns=tuple(columns.values()), key=ids, facts=facts)

    def scan(self, table: Table, columns: Sequence[Column], selection: Selection) -> Iterator[list[list[str | None]]]:
        assert selection is None, "a compared table is read whole"
        # Qualified, a quoted name without DELIMIDENT is an error. Alone, it would be read as a string.
        selected = ", ".join(
            f"CAST(t.{_name(c.name)} AS LVARCHAR)" if c.type.kind == Kind.OTHER else f"t.{_name(c.name)}"
            for c in columns
        )
        key, rest = [f"t.{_name(column.name)}" for column in table.key_columns], f"FROM {_table(table)} t WHERE"

        def beyond(low: Key | None, rows: int) -> Key | None:
            (condition, parameters), names = between(key, low, None), ", ".join(key)
            query = f"SELECT SKIP {rows} FIRST 1 {names} {rest} {condition} ORDER BY {names}"
            return next(map(tuple, self.connection.exec_driver_sql(query, tuple(parameters)).all()), None)

        for stretch in self.stretches(table, beyond, None, None):
            condition, parameters = between(key, *stretch)
            condition = _filtered(table, condition)
            result = self.connection.exec_driver_sql(f"SELECT {selected} {rest} {condition}", tuple(parameters))
            for chunk in generic.columns_of(result):
                yield [_texts(table, column, values) for column, values in zip(columns, chunk, strict=True)]

    def count(self, table: Table) -> int:
        with self.reading(table):
            return int(self.query(f"SELECT COUNT(*) FROM {_table(table)} t WHERE {_filtered(table, '1 = 1')}")[0][0])

    def probe(self, table: Table) -> None:
        self.query(f"SELECT 1 FROM {_table(table)} WHERE 1 = 0")

    def grant(self, table: Table) -> str:
        return f"GRANT SELECT ON {_table(table)} TO {self.source.login}"
