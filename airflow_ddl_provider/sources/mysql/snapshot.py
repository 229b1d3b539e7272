"""Reads tables in a consistent snapshot, with a catalog that is proven to be the snapshot's."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from airflow_ddl_provider.drivers import mysql, quote
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.options import is_matched
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows.matching import comparison_key
from airflow_ddl_provider.sources.base import (
    Bound,
    ChangeBatch,
    Keys,
    LogSnapshot,
    Range,
    Selection,
    Size,
    failed_filter,
)
from airflow_ddl_provider.sources.mysql import binlog, selections, server
from airflow_ddl_provider.sources.mysql.catalog import MysqlCatalog, name_of, where, without_shadows
from airflow_ddl_provider.sources.mysql.changes import Changes
from airflow_ddl_provider.sources.mysql.client import MysqlClient, MysqlLog, probe
from airflow_ddl_provider.sources.mysql.history import History, by_name
from airflow_ddl_provider.sources.mysql.position import BinlogPosition
from airflow_ddl_provider.sources.mysql.tokens import Name
from airflow_ddl_provider.sources.mysql.window import SnapshotVisibility, Window, ids_by_name

_ATTEMPTS = 10
_COUNTED_ROWS = 100_000
_MOST_SPREAD = 1.25
"""A key is cut evenly if it spans at most so many numbers for each row."""
_NO_SUCH_COLUMN = 1054


def denied(table: Table, account: str) -> TableError:
    return TableError(
        f"Account {account} may not read {table.full_name}.",
        f"Run GRANT SELECT ON {mysql.ticked(*name_of(table))} TO {account};",
    )


def _from(table: Table, condition: str) -> str:
    return f"FROM {quote(*name_of(table))} WHERE {table.restricted(condition, quote)}"


class MysqlSnapshot(LogSnapshot):
    def __init__(self, client: MysqlClient, change_log: MysqlLog, session: mysql.Session) -> None:
        self.client, self.change_log, self.session = client, change_log, session
        self.ignores_case = session.query("SELECT @@lower_case_table_names") != [("0",)]
        self.visibility = SnapshotVisibility(session)
        # Asked inside the transaction, which a proxy keeps on one session of one server.
        [(self.host,)] = session.query(mysql.SERVER_QUERY)
        [(self.connection_id,)] = session.query("SELECT CONNECTION_ID()")
        self.locked: dict[str, Table] = {}
        """The tables whose metadata locks we may hold, the latest last."""
        self.gave_way = False
        self._known: Sequence[Table] = ()
        self._window: Window | None = None
        self._ids: dict[Name, str] = {}
        self._described: dict[str, Table] = {}

    def _fold(self, name: Name) -> Name:
        return (name[0].lower(), name[1].lower()) if self.ignores_case else name

    def recall(self, position: BinlogPosition | None, known: Sequence[Table]) -> None:
        self._known = known
        # check() and verify() come here without having asked, and must work while the log is lost.
        if position and self.change_log.is_readable(position):
            with self.client.errors():
                if self.client.side.query(mysql.SERVER_QUERY) != [(self.host,)]:
                    raise binlog.several_servers(self.client.endpoint)
                if position.get("received") is None:
                    position = position | {"received": server.received_unlogged(self.client.side)}
            self._window = Window(self.client.endpoint, self.host, position, known, self._fold)

    def listing(self) -> list[Table]:
        with self.client.errors():
            for attempt in range(1, _ATTEMPTS):
                try:
                    return self._settled_listing()
                except TransientError:
                    time.sleep(0.02 * attempt)
                    self.visibility = SnapshotVisibility(self.session)
            return self._settled_listing()

    def _settled_listing(self) -> list[Table]:
        """Lists and describes the tables together, so that one read of the log shows that neither is out of date."""
        window, catalog = self._window, MysqlCatalog(self.client.side)
        if window:
            window.advance(self.visibility)
        history = window.history if window else History(ids_by_name(self._known, self._fold), self._known, self._fold)
        tables = catalog.listing()
        self._ids = history.settle(map(name_of, tables))
        tables = without_shadows(tables, self.client.subscription.tables)
        tables = [replace(table, id=self._ids[self._fold(name_of(table))]) for table in tables]
        hidden = self._hidden(history) if window else []
        matched = [table for table in tables if is_matched(self.client.subscription, table)]
        seen = {name_of(table): table for table in self._known}

        def identify(table: Table, columns: Sequence[Column]) -> list[Column]:
            table_history = history.tables.get(table.id)
            if table_history and window and not window.is_first:
                return table_history.identify(columns)
            return by_name(columns, table_history.seen if table_history else seen.get(name_of(table)))

        self._described = {table.id: table for table in (*catalog.describe(matched, identify), *hidden)}
        if window:
            window.catch_up(self.client.side)
            parents = [tuple(cause[:2]) for t in self._described.values() for cause in t.facts.get("causes", ())]
            if window.reshaped_later([*map(name_of, matched), *seen, *(name for name in parents if name[1])]):
                raise TransientError("The source's tables were altered while their definitions were being read.")
        return [*tables, *(replace(table, columns=()) for table in hidden)]

    def _hidden(self, history: History) -> list[Table]:
        """Returns the tables that left the catalog with no statement, because our right to them was revoked."""
        listed, hidden = set(self._ids.values()), []
        for table in self._known:
            name = self._fold(name_of(table))
            vanished = table.id not in listed and name not in self._ids and history.id_of(name) == table.id
            if vanished and "forms" in table.facts and self.client.may_read(table) is False:
                self._ids[name] = table.id
                hidden.append(table)
        return hidden

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        with self.client.errors():
            described = [self._described.get(table.id) or self._afresh(table, known.get(table.id)) for table in tables]
        return [table for table in described if table]

    def _afresh(self, table: Table, seen: Table | None) -> Table | None:
        catalog = MysqlCatalog(self.client.side)
        listed = [replace(now, id=table.id) for now in catalog.listing(name_of(table))]
        return next(iter(catalog.describe(listed, lambda _, columns: by_name(columns, seen))), None)

    def changes(self, position: BinlogPosition, watched: Sequence[tuple[Table, Table]]) -> Iterator[ChangeBatch]:
        if (window := self._window) is None:
            raise TransientError("The source's binlog was replaced a moment ago.")
        # Where the snapshot's end is not known, it may also see some of what is read again in the next cycle.
        until = window.seen if self.visibility.end else window.scanned
        with self.client.errors():
            yield from Changes(window, watched).batches(until, window.next_position(self._ids))

    @contextmanager
    def _reading(self, table: Table) -> Iterator[None]:
        """Takes the table's metadata lock, and proves first that it is the snapshot's table.

        The savepoint gives the lock back on some servers. MariaDB with a binlog keeps it to the snapshot's end.
        """
        try:
            self.session.execute("SAVEPOINT reading")
            try:
                self.session.execute(probe(table))
                self.locked.pop(table.id, None)
                self.locked[table.id] = table
                self._require_unchanged(table)
                yield
            finally:
                if not self.session.closed:
                    self.session.execute("ROLLBACK TO reading")
        except mysql.Error as error:
            raise self._explained(error, table) from None

    def _require_unchanged(self, table: Table) -> None:
        with self.client.errors():
            if self._window:
                self._window.catch_up(self.client.side)
                changed = self._window.named_later(name_of(table))
            else:
                now = self._afresh(table, table)
                changed = now is None or now.shape().columns != table.shape().columns
        if changed:
            raise TransientError(f"{table.full_name} was altered after the snapshot was taken.")

    def _explained(self, error: Exception, table: Table) -> Problem:
        if self.gave_way:
            return TransientError(f"We stopped reading {table.full_name} to let a migration at the source go ahead.")
        code, words = mysql.code_of(error), mysql.describe(error)
        if mysql.is_transient(error) or code in (*mysql.NO_SUCH_TABLE, _NO_SUCH_COLUMN):
            return mysql.passing(error, f"{table.full_name} cannot be read now: {words}.")
        if code in mysql.DENIED:
            return denied(table, self.client.side.account())
        if table.where:
            return failed_filter(table, f"error {code}")
        return TableError(f"The source cannot read {table.full_name}: {words}.", "Mend that, or exclude the table.")

    def _select(
        self, table: Table, columns: Sequence[Column], condition: str, rest: str = ""
    ) -> Iterator[pa.RecordBatch]:
        values = ", ".join(mysql.selected(quote(column.name), column.type) for column in columns)
        fields = [(column.id, f"{column.name} of {table.full_name}", column.type) for column in columns]
        return self.session.batches(f"SELECT {values} {_from(table, condition)} {rest}", fields)

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        with self._reading(table):
            if isinstance(selection, Keys):
                yield from self._by_keys(table, columns, selection.keys)
            else:
                condition = selections.within(table, selection) if isinstance(selection, Range) else "TRUE"
                yield from self._select(table, columns, condition)

    def _by_keys(self, table: Table, columns: Sequence[Column], keys: pa.Table) -> Iterator[pa.RecordBatch]:
        """Yields each row once, even if two keys that its collation takes for equal fall into two queries."""
        collated = any(column.type.kind == Kind.TEXT for column in table.key_columns)
        read = list({column.id: column for column in (*columns, *table.key_columns)}.values())
        given: set[bytes] = set()
        for condition in selections.among(table, keys):
            fresh: set[bytes] = set()
            for batch in self._select(table, read, condition):
                if collated:
                    found = comparison_key([batch[id_] for id_ in table.key]).to_pylist()
                    batch = batch.filter([key not in given for key in found])
                    fresh.update(found)
                yield batch.select([column.id for column in columns])
            given |= fresh

    def _count(self, table: Table, limit: str = "") -> int:
        return int(self.session.query(f"SELECT count(*) FROM (SELECT 1 {_from(table, 'TRUE')} {limit}) t")[0][0])

    def count(self, table: Table) -> int:
        with self._reading(table):
            return self._count(table)

    def measure(self, table: Table) -> Size:
        with self._reading(table):
            rows = self._count(table, f"LIMIT {_COUNTED_ROWS}")
            sizes = f"table_rows, data_length FROM information_schema.tables WHERE {where(table.schema, [table.name])}"
            estimate, size = (int(number or 0) for number in self.client.side.query(f"SELECT {sizes}")[0])
            # The statistics of a table that has just been filled are those of an empty one.
            rows = (
                rows
                if rows < _COUNTED_ROWS
                else estimate
                if estimate > rows and not table.where
                else self._count(table)
            )
            return Size(rows, max(size, rows * 16 * len(table.columns)))

    def split(self, table: Table, size: Size, pieces: int) -> list[Bound]:
        return self._even_bounds(table, size, pieces) or self._stepped_bounds(table, size, pieces)

    def _even_bounds(self, table: Table, size: Size, pieces: int) -> list[Bound]:
        """Cuts a key of whole numbers evenly, with no scan, if it has too few gaps for a range to be far too long."""
        bases = [mysql.base_of(column.type.native or "") for column in table.key_columns]
        if table.where or len(bases) != 1 or bases[0] not in mysql.INTEGER_BITS:
            return []
        key = quote(table.key_columns[0].name)
        with self._reading(table):
            [(low, high)] = self.session.query(f"SELECT min({key}), max({key}) {_from(table, 'TRUE')}")
        if low is None or not pieces <= (span := int(high) - int(low) + 1) <= size.rows * _MOST_SPREAD:
            return []
        return [(str(int(low) + span * number // pieces),) for number in range(1, pieces)]

    def _stepped_bounds(self, table: Table, size: Size, pieces: int) -> list[Bound]:
        """Finds the bounds by stepping along the key's index, because the server cannot sample."""
        columns, step = selections.ordering(table), max(1, size.rows // pieces)
        order = ", ".join(quote(column.name) for column in columns)
        present = " AND ".join(f"{quote(column.name)} IS NOT NULL" for column in columns)
        bounds: list[Bound] = []
        while columns and len(bounds) < pieces - 1:
            with self._reading(table):
                after = selections.after(table, bounds[-1]) if bounds else "TRUE"
                rest = f"ORDER BY {order} LIMIT 1 OFFSET {step - bool(bounds)}"
                batches = self._select(table, columns, f"{present} AND {after}", rest)
                found = [row for batch in batches for row in batch.to_pylist()]
            if not found:
                break
            bounds.append(tuple(found[0].values()))
        return bounds
