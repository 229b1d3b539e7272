"""Describes the tables of a PostgreSQL target with their stamps, many at once where they are named ahead."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from airflow_ddl_provider.drivers import literal
from airflow_ddl_provider.drivers.postgres_types import type_of
from airflow_ddl_provider.model.layout import TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.targets.sql.dialect import Inspected, name_of
from airflow_ddl_provider.targets.sql.stamps import STAMPS, StampStore, StoredStamp

TABLES_PER_QUERY = 100

_COLUMNS = f"""
SELECT w.number, c.oid, (SELECT oid FROM pg_class WHERE relnamespace = n.oid AND relname = '{STAMPS}'),
    k.conname, k.conkey,
    c.relhassubclass OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND NOT indisprimary),
    a.attnum, a.attname, format_type(a.atttypid, a.atttypmod), NOT a.attnotnull
FROM unnest(ARRAY[{{names}}]::name[]) WITH ORDINALITY w(name, number)
JOIN pg_class c ON c.relname = w.name JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE n.nspname = {{schema}} ORDER BY a.attnum
"""

Row = tuple[Any, ...]


class PostgresCatalog:
    def __init__(self, target: StampStore) -> None:
        self._target = target
        self.expect(())

    def expect(self, identifiers: Iterable[TableIdentifier]) -> None:
        """Names the tables that `describe_stamped` will be asked for, and forgets what was read ahead before."""
        self._expected: dict[str, dict[str, None]] = defaultdict(dict)
        self._ahead: dict[TableIdentifier, tuple[list[Row], Row | None]] = {}
        self.sole_keys: dict[str, set[str]] = {}
        """By quoted name, the key's columns of each expected table that was found to have no other unique index."""
        for identifier in identifiers:
            self._expected[identifier.schema][identifier.name] = None

    def describe(self, identifier: TableIdentifier) -> Inspected | None:
        return _inspected(identifier, self._columns(identifier.schema, [identifier.name])[identifier.name])

    def describe_stamped(
        self, identifier: TableIdentifier, read_ahead: bool
    ) -> tuple[Inspected | None, StoredStamp | None]:
        """Returns a table and its stamp. What was read ahead answers only the first call for its table."""
        expected = self._expected[identifier.schema]
        is_expected = identifier in self._ahead or identifier.name in expected
        if identifier not in self._ahead:
            others = islice(expected, TABLES_PER_QUERY - 1 if is_expected and read_ahead else 0)
            names = list(dict.fromkeys([identifier.name, *others]))
            self._read(identifier.schema, names)
            for name in names:
                expected.pop(name, None)
        rows, stamp = self._ahead.pop(identifier)
        table = _inspected(identifier, rows)
        if table and is_expected and not rows[0][4]:
            self.sole_keys[name_of(identifier)] = {column.name for column in table.layout.key_columns}
        return table, StoredStamp(identifier, stamp[0], stamp[1], json.loads(stamp[2])) if table and stamp else None

    def _columns(self, schema: str, names: Sequence[str]) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {name: [] for name in names}
        for row in self._target.query(_COLUMNS.format(schema=literal(schema), names=_listed(names))):
            found[names[row[0] - 1]].append(row[1:])
        return found

    def _read(self, schema: str, names: Sequence[str]) -> None:
        columns, stamps = self._columns(schema, names), {}
        # A description says whether the table of stamps exists.
        if any(rows and rows[0][1] for rows in columns.values()):
            table = name_of(self._target.stamps_of(schema))
            query = f"SELECT name, token, stamp, marks FROM {table} WHERE name IN ({_listed(names)})"
            stamps = {row[0]: row[1:] for row in self._target.query(query)}
        self._ahead |= {TableIdentifier(schema, name): (rows, stamps.get(name)) for name, rows in columns.items()}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(literal, names))


def _inspected(identifier: TableIdentifier, rows: Sequence[Row]) -> Inspected | None:
    if not rows:
        return None
    oid, stamps_oid, key_name, key = rows[0][:4]
    columns = tuple(
        TargetColumn(number, 0, name, type_of(spelling), nullable)
        for *_, number, name, spelling, nullable in rows
        if number
    )
    marks = {"oid": oid, "stamps": stamps_oid, "columns": {column.name: column.id for column in columns}}
    return Inspected(TableLayout(identifier, columns, tuple(key or ()), key_name=key_name), marks)
