"""Writes a commit's rows into a table, and fills the sync columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Generic, TypeVar

import pyarrow as pa

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.generic import moment
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import Role, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import TEXT
from airflow_ddl_provider.model.updating import updated
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, unmatched, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Patch, Replace, Write, Written
from airflow_ddl_provider.targets.sql.dialect import Dialect, names

Batches = Iterable[pa.RecordBatch]
Values = Mapping[TargetColumn, str | None]
"""The text of one value for each of some columns."""

Rows = TypeVar("Rows")
"""How a merger holds rows that it has been brought, such as the name of a temporary table."""

HANDLE = TargetColumn(0, 0, f"{OWN_PREFIX}row", TEXT)


class NothingDiffers(Exception):
    """Rolls back a commit that turned out to be needless."""


@dataclass(frozen=True)
class Incoming(Generic[Rows]):
    rows: Rows | None = None
    deleted: Rows | None = None
    only: Rows | None = None
    """The only keys that may stay."""


def sync_values(layout: TableLayout, time: datetime | None, deleted: bool) -> Values:
    """Returns what the sync columns take in a row that is written, or else marked as deleted, at this time."""
    now = moment(time) if time else None
    texts = {"synced_at": now, "deleted_at": now if deleted else None, "deleted_flag": "t" if deleted else "f"}
    return {column: texts[column.sync] for column in layout.columns if column.sync}


def unmatched_rows(held: Batches, wanted: Batches, columns: Sequence[TargetColumn]) -> tuple[Spool, Spool]:
    """Returns the held rows that are not wanted, and the wanted ones that are not held, by these columns."""
    surplus, missing = Spool(), Spool()
    for old, new in buckets(*((with_comparison_key(batch, columns) for batch in side) for side in (held, wanted))):
        for spool, left in ((surplus, unmatched(old, new)), (missing, unmatched(new, old))):
            if left is not None:
                spool.add(left.drop_columns([COMPARISON_KEY]))
    return surplus, missing


def not_kept(identifier: TableIdentifier, columns: Sequence[TargetColumn]) -> TableError:
    return TableError(
        f"The target table {identifier} did not keep the values that were written to "
        f"{', '.join(column.name for column in columns) or 'it'}, so nothing was committed.",
        "Remove any trigger that changes them, or choose a type that holds them with TableOptions(types=...).",
    )


class Merger(ABC, Generic[Rows]):
    """Changes the rows of one table, inside the caller's transaction. A condition is SQL on row `t`."""

    def __init__(self, dialect: Dialect, layout: TableLayout, time: datetime | None = None) -> None:
        self.dialect, self.layout, self.key = dialect, layout, layout.key_columns
        self.table = dialect.table_name(layout.identifier)
        self.fresh, self.marked = (sync_values(layout, time, deleted) for deleted in (False, True))

    @abstractmethod
    def read(self, columns: Sequence[TargetColumn], condition: str | None = None) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def copy_in(self, columns: Sequence[TargetColumn], rows: Batches) -> None: ...

    @abstractmethod
    def assign(self, values: Values, condition: str | None = None) -> object: ...

    @abstractmethod
    def delete(self, condition: str | None = None) -> object: ...

    @abstractmethod
    def bring(self, name: str, columns: Sequence[TargetColumn], rows: Spool) -> Rows:
        """Puts rows where the methods below can use them. It does not touch the table, which may not be altered yet."""

    @abstractmethod
    def as_brought(self) -> Rows:
        """Returns this table's own rows, for the merger of another table."""

    @abstractmethod
    def remove(self, keys: Rows, soft: bool) -> int:
        """Deletes the rows that have these keys, or marks those of them that are live."""

    @abstractmethod
    def keep_only(self, keys: Rows, soft: bool) -> int:
        """Deletes the rows that have other keys, or marks those of them that are live."""

    @abstractmethod
    def upsert(self, rows: Rows, columns: Sequence[TargetColumn], values: Values) -> int:
        """Inserts the new rows, and updates those that differ or are marked. Both kinds also take `values`."""

    @abstractmethod
    def match(self, operation: Replace) -> Written:
        """Makes a table with no key right: removes the surplus copies of each row, and adds the missing ones."""

    def stored_columns(self) -> Sequence[TargetColumn]:
        """Returns the columns that the database does not generate."""
        generated = self.dialect.generated(self.layout.identifier) if self.layout.having(Role.USER) else ()
        return [column for column in self.layout.columns if column.name not in generated]

    def _tests(self, prefix: str, text: str) -> list[str]:
        """Returns for each delete column a test that it says "t", deleted, or "f", live. No test is ever NULL."""
        tests = []
        for column in self.layout.marks:
            name = prefix + self.dialect.quoted(column.name)
            if column.sync == "deleted_at":
                tests.append(f"{name} IS {'NOT NULL' if text == 't' else 'NULL'}")
            else:
                tests.append(f"{name} IS NOT NULL AND {name} = {self.dialect.constant(text, column)}")
        return tests

    def is_deleted(self) -> str:
        """Returns a test of whether any column marks a row as deleted. It is empty without soft deletes."""
        return " OR ".join(self._tests("", "t"))

    def must_mark(self, deleted: bool, prefix: str = "") -> str:
        """Returns a test of whether a row must be written for all its delete columns to say this."""
        tests = self._tests(prefix, "t" if deleted else "f")
        return f"NOT ({' AND '.join(tests)})" if tests else ""

    def count(self) -> int:
        """Returns the number of live rows."""
        return self.dialect.count(self.table, (deleted := self.is_deleted()) and f"NOT ({deleted})")

    def extended(self, rows: Batches, values: Values) -> Iterator[pa.RecordBatch]:
        """Yields the rows with further columns, each of one value."""
        encoded = {column.label: self.dialect.encoded(text, column)[0] for column, text in values.items()}
        for batch in rows:
            for label, value in encoded.items():
                batch = batch.append_column(label, pa.repeat(value, batch.num_rows))
            yield batch

    def insert(self, rows: Batches) -> None:
        """Adds rows of the replicated columns."""
        values = {column: text for column, text in self.fresh.items() if text}
        self.copy_in([*self.layout.replicated, *values], self.extended(rows, values) if values else rows)

    def append(self, rows: Spool) -> Written:
        """Adds rows to a table with no key."""
        self.insert(rows)
        return Written(rows.rows)

    def incoming(self, patch: Patch) -> Incoming[Rows]:
        return Incoming(
            self.bring("rows", self.layout.replicated, patch.rows) if patch.rows.rows else None,
            self.bring("deleted", self.key, patch.deleted) if patch.deleted.rows else None,
            None if patch.present is None else self.bring("present", self.key, patch.present),
        )

    def merge(self, incoming: Incoming[Rows], soft: bool = False) -> Written:
        """Deletes, updates and inserts rows by key. Rows are updated so that kept columns keep their values."""
        deleted = 0
        if incoming.deleted is not None:
            deleted += self.remove(incoming.deleted, soft)
        if incoming.only is not None:
            deleted += self.keep_only(incoming.only, soft)
        written = 0 if incoming.rows is None else self.upsert(incoming.rows, self.layout.replicated, self.fresh)
        return Written(written, deleted)

    def drop_deleted(self) -> None:
        if deleted := self.is_deleted():
            self.delete(deleted)

    def align_marks(self) -> None:
        """Fills a new `deleted_at` or `deleted_flag`, so that it agrees with the other."""
        for column, test in zip(self.layout.marks, self._tests("", "t"), strict=True):
            if len(self.layout.marks) > 1:
                self.assign({column: self.marked[column]}, f"({self.is_deleted()}) AND NOT ({test})")
            if column.sync == "deleted_flag":
                self.assign({column: "f"}, f"{self.dialect.quoted(column.name)} IS NULL")

    def restore(self, rows: Spool) -> None:
        columns = self.stored_columns()
        stored = Spool(batch.select([column.label for column in columns]) for batch in rows)
        self.upsert(self.bring("restored", columns, stored), columns, {})

    def touch_all(self) -> None:
        if column := self.layout.sync_column("synced_at"):
            self.assign({column: self.fresh[column]})

    def apply(self, write: Write, incoming: Incoming[Rows] | None) -> Written:
        """Writes all that follows the schema update."""
        if not self.dialect.adds_with_default:
            for id_, text in write.schema_update.initial_defaults.items():
                self.assign({self.layout.column(id_): text})
        if any(column in self.layout.marks for column in write.schema_update.added):
            self.align_marks()
        if write.restored.rows:
            self.restore(write.restored)
        removed = self.remove(self.bring("removed", self.key, write.removed), soft=False) if write.removed.rows else 0
        if incoming:
            written = self.merge(incoming, self.layout.soft_deletes)
        elif isinstance(write.operation, Replace):
            written = self.match(write.operation)
        else:
            written = self.append(write.patch.rows) if write.patch.rows.rows else Written()
        if write.touch_all:
            self.touch_all()
        return updated(written, deleted=written.deleted + removed)

    def require_outcome(self, write: Write, written: Written) -> None:
        """Raises ReloadNeeded if the count of rows is wrong, and NothingDiffers if the commit is needless."""
        if write.count is not None:
            write.require_count(self.count())
        changed = written.written or written.deleted or write.drop_deleted or write.restored.rows or write.touch_all
        if write.optional and not changed:
            raise NothingDiffers


class SqlMerger(Merger[str]):
    """Brings rows into temporary tables, and merges them by SQL. The brought rows are `r`."""

    def read(self, columns: Sequence[TargetColumn], condition: str | None = None) -> Iterator[pa.RecordBatch]:
        query = f"SELECT {self.dialect.selected(columns)} FROM {self.table} t{_where(condition)}"
        return self.dialect.copy_out(query, columns)

    def copy_in(self, columns: Sequence[TargetColumn], rows: Batches) -> None:
        self.dialect.copy_in(self.table, columns, rows)

    def expressions(self, columns: Sequence[TargetColumn], values: Values) -> dict[str, str]:
        """Returns, by each column's name, the SQL for its value: that in row `r`, or a constant."""
        constants = {quote(column.name): self.dialect.constant(text, column) for column, text in values.items()}
        return {quote(column.name): f"r.{quote(column.name)}" for column in columns} | constants

    def assign(self, values: Values, condition: str | None = None) -> int:
        settings = assignments(self.expressions((), values))
        return self.dialect.execute(
            f"UPDATE{self.dialect.or_abort} {self.table} AS t SET {settings}{_where(condition)}"
        )

    def update_from(self, rows: str, expressions: Mapping[str, str], condition: str) -> int:
        return self.dialect.execute(
            f"UPDATE{self.dialect.or_abort} {self.table} AS t SET {assignments(expressions)} "
            f"FROM {rows} r WHERE {condition}"
        )

    def delete(self, condition: str | None = None) -> int:
        return self.dialect.execute(f"DELETE FROM {self.table} AS t{_where(condition)}")

    def bring(self, name: str, columns: Sequence[TargetColumn], rows: Spool) -> str:
        table = self.dialect.temporary(f"{OWN_PREFIX}{name}", columns)
        self.dialect.copy_in(table, columns, rows)
        self.dialect.prepare_join(table, self.key)
        return table

    def as_brought(self) -> str:
        return self.table

    @cached_property
    def same_key(self) -> str:
        """A test of whether rows `t` and `r` have one key."""
        return " AND ".join(f"t.{quote(column.name)} = r.{quote(column.name)}" for column in self.key)

    def among(self, keys: str) -> str:
        """Returns a test of whether this table has the key of row `t`."""
        return f"({names(self.key, 't.')}) IN (SELECT {names(self.key, 'r.')} FROM {keys} r)"

    def outdated(self, columns: Sequence[TargetColumn]) -> str:
        """Returns a test of whether row `t` must be written over with row `r`."""
        return f"({' OR '.join(filter(None, [self.dialect.differs(columns), self.must_mark(False, 't.')]))})"

    def remove(self, keys: str, soft: bool) -> int:
        if not soft:
            return self.delete(self.among(keys))
        live = f"{self.same_key} AND {self.must_mark(True, 't.')}"
        return self.update_from(keys, self.expressions((), self.marked), live)

    def keep_only(self, keys: str, soft: bool) -> int:
        absent = f"NOT EXISTS (SELECT 1 FROM {keys} r WHERE {self.same_key})"
        return self.assign(self.marked, f"{self.must_mark(True, 't.')} AND {absent}") if soft else self.delete(absent)

    def upsert(self, rows: str, columns: Sequence[TargetColumn], values: Values) -> int:
        expressions = self.expressions(columns, values)
        updated = self.update_from(rows, expressions, f"{self.same_key} AND {self.outdated(columns)}")
        return updated + self.dialect.execute(
            f"INSERT{self.dialect.or_abort} INTO {self.table} ({', '.join(expressions)}) "
            f"SELECT {', '.join(expressions.values())} FROM {rows} r "
            f"WHERE NOT EXISTS (SELECT 1 FROM {self.table} t WHERE {self.same_key})"
        )

    def match(self, operation: Replace) -> Written:
        dialect, columns = self.dialect, self.layout.replicated
        handle, column = dialect.row_handle(self.layout), replace(HANDLE, type=dialect.map_type(TEXT, True))
        held = dialect.copy_out(f"SELECT {handle}, {dialect.selected(columns)} FROM {self.table} t", [HANDLE, *columns])
        surplus, missing = unmatched_rows(held, operation.rows, columns)
        if surplus.rows:
            handles = self.bring("surplus", [column], Spool(batch.select([HANDLE.label]) for batch in surplus))
            self.delete(f"{handle} IN (SELECT {quote(column.name)} FROM {handles})")
        self.insert(missing)
        return Written(missing.rows, surplus.rows)


def assignments(expressions: Mapping[str, str], prefix: str = "") -> str:
    return ", ".join(f"{prefix}{name} = {value}" for name, value in expressions.items())


def _where(condition: str | None) -> str:
    return f" WHERE {condition}" if condition else ""
