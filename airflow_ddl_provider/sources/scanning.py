"""What sources share that have no snapshot to hold, and read each table by a statement of its own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic
from airflow_ddl_provider.model.errors import Problem, Retry, SetupError, Trouble
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.base import Selection, Size, Snapshot, Source

_BYTES_PER_VALUE = 24


class ScanningSnapshot(Snapshot):
    """No transaction outlasts a statement, so a migration waits for one table's read at most."""

    def __init__(self, source: ScanningSource, connection: sa.Connection) -> None:
        self.source, self.connection = source, connection

    @abstractmethod
    def scan(self, table: Table, columns: Sequence[Column], selection: Selection) -> Iterator[list[list[str | None]]]:
        """Chunks of rows, each as the texts of every column."""

    @abstractmethod
    def probe(self, table: Table) -> None:
        """Run a query on the table that reads no row."""

    @abstractmethod
    def grant(self, table: Table) -> str:
        """The statement that lets us read the table."""

    @contextmanager
    def briefly(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.connection.rollback()

    @contextmanager
    def catalog(self) -> Iterator[None]:
        """For work that concerns no one table."""
        try:
            with self.briefly():
                yield
        except sa.exc.DBAPIError as error:
            if generic.is_passing(error):
                raise Retry(f"The source cannot be read now: {generic.describe(error)}.") from None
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
            if generic.is_passing(error):
                raise Retry(f"{table.full_name} cannot be read now: {words}.") from None
            self.require_same(table)
            raise self.obstacle(table) or Trouble(
                f"The source failed to read {table.full_name}: {words}.", "Select its rows by hand to see why."
            ) from None

    def obstacle(self, table: Table) -> Trouble | None:
        try:
            with self.briefly():
                self.probe(table)
        except sa.exc.DBAPIError as error:
            return Trouble(
                f"The source does not let us read {table.full_name}: {generic.describe(error)}.",
                f"If a right is missing, run: {self.grant(table)};",
            )
        return None

    def require_same(self, table: Table) -> None:
        """Rows are of the described shape only if the table still has it after they were read."""
        now = [_form(described) for described in self.describe([table], {table.id: table})]
        if now != [_form(table)]:
            raise Retry(f"{table.full_name} changed while it was being read.")

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        with self.reading(table):
            for chunk in self.scan(table, columns, selection):
                yield pa.record_batch({c.id: pa.array(texts, STRING) for c, texts in zip(columns, chunk, strict=True)})
        self.require_same(table)

    def measure(self, table: Table) -> Size:
        rows = self.count(table)
        return Size(rows, rows * len(table.columns) * _BYTES_PER_VALUE)


def _form(table: Table) -> object:
    return table.shape().columns, table.facts.get("created"), table.facts.get("version")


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
