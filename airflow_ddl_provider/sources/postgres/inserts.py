"""Keeps the rows that the log shows being inserted into keyless tables, in memory and only as long as the snapshot.

A table's rows are given up as soon as they might not be its whole change, or a SELECT might show them otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.sources.postgres.encoding import Encoding
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of, has_chunks
from airflow_ddl_provider.sources.postgres.open_transactions import Horizon
from airflow_ddl_provider.sources.postgres.visibility import Visibility

MAX_BYTES = 128 << 20
"""The most memory for the rows of all tables. Past it, the table that has the most is compared instead."""

_BATCH_BYTES = 2 << 20
_VALUE_OVERHEAD, _TRANSACTION_OVERHEAD = 48, 100

Row = Mapping[bytes, bytes | None]
"""The texts of a row by its columns' names, both as the log has them. None is NULL."""


@dataclass
class InsertedRows:
    columns: Sequence[Column]
    names: list[bytes]
    """The columns' names in the log."""
    leaves: set[tuple[bytes, bytes]]
    """The schema and name in the log of each relation that holds the table's rows."""
    first_xid: int | None
    """An older transaction may have logged its rows under other names, or with other labels."""
    size: int = 0
    counts: dict[int, int] = field(default_factory=dict)
    """How many rows were taken from each transaction."""
    _batches: list[list[pa.Array]] = field(default_factory=list, repr=False)
    _values: list[bytes | None] = field(default_factory=list, repr=False)
    _unpacked: int = 0

    def add(self, xid: int, values: list[bytes | None]) -> None:
        size = sum(map(len, filter(None, values))) + _VALUE_OVERHEAD * len(values)
        self.size += size + _TRANSACTION_OVERHEAD * (xid not in self.counts)
        self.counts[xid] = self.counts.get(xid, 0) + 1
        self._values += values
        self._unpacked += size
        if self._unpacked >= _BATCH_BYTES:
            self._pack()

    def _pack(self) -> None:
        width = len(self.columns)
        self._batches.append([pa.array(self._values[n::width], pa.binary()) for n in range(width)])
        self.size += sum(array.nbytes for array in self._batches[-1]) - self._unpacked
        self._values, self._unpacked = [], 0

    def drain(self) -> Iterator[list[pa.Array]]:
        """Yields the rows in batches of one array for each column, and lets go of each batch."""
        if self._values:
            self._pack()
        while self._batches:
            yield self._batches.pop(0)


class Inserts:
    def __init__(self, encoding: Encoding, horizons: Sequence[Horizon], now: Visibility) -> None:
        """Takes the horizons as the last cycle left them."""
        self.tables: dict[str, InsertedRows] = {}
        """By id, the tables that have had nothing but usable inserts so far."""
        self._encoding, self._now = encoding, now
        self._horizons = [(Visibility.parse(snapshot), bound) for snapshot, bound in horizons]
        self._xid = self._size = 0
        self._met: dict[str, int] = {}
        """How many rows of each table the present transaction has shown."""

    def keep(self, before: Table, table: Table, columns: Sequence[Column]) -> None:
        """Adds a table to `tables`, unless the catalog already casts a doubt on its entries."""
        if not (self._horizons and _is_unaltered(before, table) and _logs_as_selected(table, columns)):
            return
        now, logged = self._now, self._encoding.logged
        # An id that even this snapshot does not seem to see is so old that the ids have wrapped.
        bounds = [
            next((bound for snapshot, bound in self._horizons if snapshot.surely_sees(made, now)), now.xmax)
            for made in _lockless_migrations(table, columns)
            if now.sees(made)
        ]
        leaves = {(logged(leaf["schema"]), logged(leaf["name"])) for leaf in facts_of(table)["leaves"].values()}
        names = [logged(column.name) for column in columns]
        self.tables[table.id] = InsertedRows(columns, names, leaves, max(bounds, default=None))

    def begin(self, xid: int) -> None:
        self._xid, self._met = xid, {}

    def add(self, id_: str, row: Row | None) -> None:
        """Takes an entry of one of `tables`. `row` is None unless it is certainly an insert into that table."""
        kept = self.tables[id_]
        is_old = kept.first_xid is not None and (self._xid - kept.first_xid) % 2**32 >= 2**31
        if row is None or is_old or not all(name in row for name in kept.names):
            self.give_up(id_)
            return
        self._met[id_] = self._met.get(id_, 0) + 1
        # Reading starts again before a transaction that the snapshot cannot see, and so meets later ones twice.
        if self._met[id_] > kept.counts.get(self._xid, 0):
            size = kept.size
            kept.add(self._xid, [row[name] for name in kept.names])
            self._size += kept.size - size
        while self._size > MAX_BYTES:
            self.give_up(max(self.tables, key=lambda id_: self.tables[id_].size))

    def give_up(self, id_: str) -> None:
        self._size -= self.tables.pop(id_).size


def _is_unaltered(before: Table, now: Table) -> bool:
    """Returns whether no DDL has touched the table, its parts or its types, even if it was undone."""
    columns = [[(column.id, column.changed_in) for column in table.columns] for table in (before, now)]
    return columns[0] == columns[1] and all(before.facts.get(fact) == now.facts[fact] for fact in ("leaves", "forms"))


def _logs_as_selected(table: Table, columns: Sequence[Column]) -> bool:
    """Returns whether the table's entries are of its own rows, with the texts that a later SELECT gives."""
    facts = facts_of(table)
    # Under its root's name, the log also shows the rows of a partition that came and went between two cycles.
    if has_chunks(table) or (facts["kind"] == "p" and "root_xmin" in facts):
        return False
    # A virtual column is not logged. A composite type, and what a `regclass` names, can be altered under a writer.
    forms = (form for column in columns for form in facts["forms"].get(column.id, {}).items())
    is_unsteady = any(fact == "expression" or (fact.startswith("type ") and fields) for fact, fields in forms)
    return not (is_unsteady or any(column.id in facts["names"] for column in columns))


def _lockless_migrations(table: Table, columns: Sequence[Column]) -> set[int]:
    """Returns the transactions that last changed the table's schemas and enum labels, which waits for no writer."""
    facts = facts_of(table)
    forms = (form for column in columns for form in facts["forms"].get(column.id, {}).items())
    labels = (xmin for fact, xmin in forms if fact.startswith("label "))
    return {*map(int, labels), *(int(leaf["schema_xmin"]) for leaf in facts["leaves"].values())}
