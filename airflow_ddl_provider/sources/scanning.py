"""The base of sources that cannot hold a snapshot, and read each table by a statement of its own."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic
from airflow_ddl_provider.model.errors import Problem, SetupError, TableError, TransientError
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.base import Selection, Size, Snapshot, Source, failed_filter

LOCK_SECONDS = 1
"""The longest wait for a row. Meanwhile we hold its table, and a migration waits behind us."""
STRETCH_ROWS = 2_000
"""The number of rows in the first stretch of a table's keys. No later stretch is planned smaller."""
STRETCH_SECONDS = 0.5
_BYTES_PER_VALUE = 24

Key = tuple[Any, ...]


class ScanningSnapshot(Snapshot):
    """Reads in transactions of one statement each, so a migration waits for one statement at most."""

    def __init__(self, source: ScanningSource, connection: sa.Connection) -> None:
        self.source, self.connection = source, connection

    @abstractmethod
    def scan(self, table: Table, columns: Sequence[Column], selection: Selection) -> Iterator[list[list[str | None]]]:
        """Yields chunks of rows. A chunk holds one list of texts for each column."""

    @abstractmethod
    def probe(self, table: Table) -> None:
        """Runs a query on the table that reads no row."""

    @abstractmethod
    def grant(self, table: Table) -> str:
        """Returns the statement that lets us read the table."""

    @contextmanager
    def briefly(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.connection.rollback()

    @contextmanager
    def catalog(self) -> Iterator[None]:
        """Turns the driver's errors into ours, for work that concerns no single table."""
        try:
            with self.briefly():
                yield
        except sa.exc.DBAPIError as error:
            if generic.is_transient(error):
                raise TransientError(f"The source cannot be read now: {generic.describe(error)}.") from None
            raise SetupError(
                f"The source (connection {self.source.endpoint.conn_id}) refused: {generic.describe(error)}.",
                "Grant the connection's login SELECT on the catalog table that this names.",
            ) from None

    @contextmanager
    def reading(self, table: Table) -> Iterator[None]:
        try:
            with self.briefly():
                yield
        except sa.exc.DBAPIError as error:
            words = generic.describe(error, rows=True)
            if table.where:
                words = type(error.orig).__name__ + (
                    f", SQLSTATE {state}" if (state := generic.sqlstate(error)) else ""
                )
            if generic.is_transient(error):
                raise TransientError(f"{table.full_name} cannot be read now: {words}.") from None
            self.require_same(table)
            failure = TableError(
                f"The source failed to read {table.full_name}: {words}.", "Select its rows by hand to see why."
            )
            raise self.obstacle(table) or (failed_filter(table, words) if table.where else failure) from None

    def stretches(
        self, table: Table, beyond: Callable[[Key | None, int], Key | None], low: Key | None, high: Key | None
    ) -> Iterator[tuple[Key | None, Key | None]]:
        """Cuts the keys from `low` up to `high` into stretches that are soon read, and lets go of the table after each.

        `beyond` gives the key that lies so many rows after another, unless that is past `high`.
        """
        rows = STRETCH_ROWS
        while table.key and list(table.key) == table.facts.get("primary"):
            started = time.monotonic()
            with self.briefly():
                bound = beyond(low, rows)
            # If a key did not compare as equal to itself, the loop would never end.
            if bound is None or bound == low:
                break
            with self.briefly():
                yield low, bound
            pace = STRETCH_SECONDS / max(time.monotonic() - started, STRETCH_SECONDS / 4)
            low, rows = bound, max(STRETCH_ROWS, int(rows * pace))
        yield low, high

    def obstacle(self, table: Table) -> TableError | None:
        try:
            with self.briefly():
                self.probe(table)
        except sa.exc.DBAPIError as error:
            return TableError(
                f"The source does not let us read {table.full_name}: {generic.describe(error)}.",
                f"If a right is missing, run: {self.grant(table)};",
            )
        return None

    def require_same(self, table: Table) -> None:
        """Raises if the table's shape has changed, because the rows just read may then be of the new shape."""
        now = [_form(described) for described in self.describe([table], {table.id: table})]
        if now != [_form(table)]:
            raise TransientError(f"{table.full_name} changed while it was being read.")

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        keyed, keys = table.key and set(table.key) <= {column.id for column in columns}, Spool()
        # A key that the user chose need be unique only among the rows that are copied.
        keyed = keyed and not (table.where and table.where.negated)
        with self.reading(table):
            for chunk in self.scan(table, columns, selection):
                batch = pa.record_batch({c.id: pa.array(t, STRING) for c, t in zip(columns, chunk, strict=True)})
                if keyed:
                    keys.add(pa.record_batch({COMPARISON_KEY: comparison_key([batch[id_] for id_ in table.key])}))
                yield batch
        self.require_same(table)
        _require_unique(table, keys)

    def measure(self, table: Table) -> Size:
        rows = self.count(table)
        return Size(rows, rows * len(table.columns) * _BYTES_PER_VALUE)


def _require_unique(table: Table, keys: Spool) -> None:
    """Raises if a key is there twice. Warehouses, and Db2 when told so, do not enforce a declared primary key."""
    if any(some is not None and len(pc.unique(some[COMPARISON_KEY])) < len(some) for some, _ in buckets(keys, ())):
        raise TableError(
            f"The key of {table.full_name}, ({', '.join(c.name for c in table.key_columns)}), is not unique.",
            "Remove the duplicates, or choose columns that are unique with TableOptions(key=...).",
        )


def _form(table: Table) -> object:
    return table.shape().columns, [table.facts.get(fact) for fact in ("created", "tabid", "altered", "version")]


def between(names: Sequence[str], low: Key | None, high: Key | None) -> tuple[str, list[Any]]:
    """Returns a condition for a range of keys, and its parameters. Not every database can compare row values."""
    conditions, parameters = ["1 = 1"], list[Any]()
    for bound, beyond, last in ((low, ">", ">="), (high, "<", "<")):
        if bound is None:
            continue
        # This condition lets the server use the key's index.
        conditions.append(f"{names[0]} {beyond}= ?")
        parameters.append(bound[0])
        ways = []
        for depth, name in enumerate(names, 1):
            same = [f"{earlier} = ?" for earlier in names[: depth - 1]]
            ways.append(" AND ".join([*same, f"{name} {last if depth == len(names) else beyond} ?"]))
            parameters += bound[:depth]
        conditions.append(f"({' OR '.join(ways)})")
    return " AND ".join(conditions), parameters


class ScanningSource(Source):
    @abstractmethod
    def connect(self) -> sa.Connection: ...

    @abstractmethod
    def begin(self, connection: sa.Connection) -> ScanningSnapshot: ...

    @property
    def login(self) -> str:
        return self.endpoint.fields.get("login") or "the_login"

    @contextmanager
    def snapshot(self) -> Iterator[ScanningSnapshot]:
        connection = self.connect()
        try:
            yield self.begin(connection)
        finally:
            generic.close(connection)

    def check(self, tables: Iterable[Table], log: bool) -> list[Problem]:
        with self.snapshot() as snapshot:
            return [obstacle for table in tables if (obstacle := snapshot.obstacle(table))]
