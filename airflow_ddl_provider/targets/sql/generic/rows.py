"""Making a table's rows right with the statements that every database has.

Rows are compared here and not in the database, whose collations and large objects make equality its own affair.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic
from airflow_ddl_provider.model.layout import TableLayout, TargetColumn
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Replace, Written
from airflow_ddl_provider.targets.sql.dialect import Dialect
from airflow_ddl_provider.targets.sql.generic.types import DialectTypes, decode
from airflow_ddl_provider.targets.sql.merging import Batches, Merger, Values, not_kept, unmatched_rows

MARKERS_PER_QUERY = 500
ROWS_PER_STATEMENT = 10_000
LOOKED_UP_AT_MOST = 20_000
"""To find more rows than this, reading the table is quicker than looking them up."""
SCANS_AT_MOST = 100
"""Rather than scan a table with no key more often than this for rows to delete, it is written again."""


def _labels(columns: Sequence[TargetColumn]) -> list[str]:
    return [column.label for column in columns]


def _split(rows: Batches, keys: Batches, key: Sequence[TargetColumn]) -> tuple[Spool, Spool]:
    """Returns the rows that have one of these keys, and the other rows."""
    listed, others = Spool(), Spool()
    sides = (rows, (batch.select(_labels(key)) for batch in keys))
    for mine, theirs in buckets(*((with_comparison_key(batch, key) for batch in side) for side in sides)):
        if mine is not None:
            found = pc.is_in(
                mine[COMPARISON_KEY], mine[COMPARISON_KEY][:0] if theirs is None else theirs[COMPARISON_KEY]
            )
            listed.add(mine.filter(found).drop_columns([COMPARISON_KEY]))
            others.add(mine.filter(pc.invert(found)).drop_columns([COMPARISON_KEY]))
    return listed, others


class RowMerger(Merger[Spool]):
    """Writes row by row, and reads back what it wrote. An unknown database may round or cut values."""

    def __init__(
        self,
        dialect: Dialect,
        connection: sa.Connection,
        types: DialectTypes,
        layout: TableLayout,
        time: datetime | None = None,
    ) -> None:
        super().__init__(dialect, layout, time)
        self.connection, self.types = connection, types
        columns = [sa.Column(s.name, types.bound(s.type), key=_bind(s), autoincrement=False) for s in layout.columns]
        self.core = sa.Table(layout.identifier.name, sa.MetaData(), *columns, schema=layout.identifier.schema or None)

    def _column(self, column: TargetColumn) -> sa.Column[Any]:
        return self.core.c[_bind(column)]

    def _where(self, condition: str | None) -> list[Any]:
        if condition and self.connection.dialect.paramstyle in ("format", "pyformat"):
            # Its names are escaped for the driver, and SQLAlchemy would do that again.
            condition = condition.replace("%%", "%")
        return [sa.literal_column(f"({condition})")] if condition else []

    def read(
        self, columns: Sequence[TargetColumn], condition: str | None = None, *tests: Any
    ) -> Iterator[pa.RecordBatch]:
        query = sa.select(*map(self._column, columns)).where(*self._where(condition), *tests)
        for chunk in generic.columns_of(self.connection.execute(query, execution_options={"stream_results": True})):
            yield pa.record_batch({s.label: decode(values, s) for s, values in zip(columns, chunk, strict=True)})

    def _look_up(self, keys: Spool, columns: Sequence[TargetColumn], condition: str | None) -> Iterator[pa.RecordBatch]:
        """Yields the rows that have exactly these keys, through the table's index."""
        for part in _parts(keys, max(1, MARKERS_PER_QUERY // len(self.key))):
            # A row whose parts each match some key is fetched too, and then left out.
            near = [self._column(c).in_(list(dict.fromkeys(part[c.label].to_pylist()))) for c in self.key]
            wanted = with_comparison_key(part, self.key)[COMPARISON_KEY]
            for held in self.read(columns, condition, *near):
                yield held.filter(pc.is_in(with_comparison_key(held, self.key)[COMPARISON_KEY], wanted))

    def _having(self, keys: Spool, columns: Sequence[TargetColumn], condition: str | None = None) -> Spool:
        if keys.rows > LOOKED_UP_AT_MOST:
            return _split(self.read(columns, condition), keys, self.key)[0]
        return Spool(self._look_up(keys, columns, condition))

    def insert_unchecked(self, columns: Sequence[TargetColumn], rows: Batches) -> None:
        for part in _parts(rows, ROWS_PER_STATEMENT):
            self.connection.execute(self.core.insert(), _records(part, columns, "c"))

    def copy_in(self, columns: Sequence[TargetColumn], rows: Batches) -> None:
        self.insert_unchecked(columns, sent := Spool(rows))
        if self.key:
            # The table may be a staging table, most of whose rows are another range's.
            self._require_kept(self._look_up(sent, columns, None), sent, columns)

    def assign(self, values: Values, condition: str | None = None) -> None:
        self.connection.execute(self.core.update().where(*self._where(condition)).values(self._bound(values)))

    def delete(self, condition: str | None = None) -> None:
        self.connection.execute(self.core.delete().where(*self._where(condition)))

    def _bound(self, values: Values) -> dict[str, Any]:
        return {_bind(column): self.dialect.encoded(text, column)[0].as_py() for column, text in values.items()}

    def bring(self, name: str, columns: Sequence[TargetColumn], rows: Spool) -> Spool:
        return rows

    def as_brought(self) -> Spool:
        return Spool(self.read(self.layout.replicated))

    def _by_key(self, statement: Any, columns: Sequence[TargetColumn], rows: Spool) -> int:
        """Runs an UPDATE or a DELETE once for each row."""
        statement = statement.where(*(self._column(column) == sa.bindparam(f"v{column.id}") for column in self.key))
        for part in _parts(rows, ROWS_PER_STATEMENT):
            self.connection.execute(statement, _records(part, columns, "v"))
        return rows.rows

    def _drop(self, keys: Spool, soft: bool) -> int:
        statement = self.core.update().values(self._bound(self.marked)) if soft else self.core.delete()
        return self._by_key(statement, self.key, keys)

    def remove(self, keys: Spool, soft: bool) -> int:
        return self._drop(self._having(keys, self.key, self.must_mark(True) if soft else None), soft)

    def keep_only(self, keys: Spool, soft: bool) -> int:
        return self._drop(_split(self.read(self.key, self.must_mark(True) if soft else None), keys, self.key)[1], soft)

    def upsert(self, rows: Spool, columns: Sequence[TargetColumn], values: Values) -> int:
        every, compared = [*columns, *values], [*columns, *(column for column in values if column in self.layout.marks)]
        held = self._having(rows, compared)
        differing = unmatched_rows(held, self.extended(rows, values), compared)[1]
        changed, new = _split(differing, held, self.key)
        settings = {_bind(c): sa.bindparam(f"v{c.id}", type_=self._column(c).type) for c in every if c not in self.key}
        self._by_key(self.core.update().values(settings), every, changed)
        self.insert_unchecked(every, new)
        self._require_kept(self._having(differing, every), differing, every)
        return differing.rows

    def match(self, operation: Replace) -> Written:
        columns = self.layout.replicated
        surplus, missing = unmatched_rows(self.read(columns), operation.rows, columns)
        if surplus.rows:
            self._remove_by_values(surplus)
        self.insert(missing)
        if surplus.rows or missing.rows:
            self._require_kept(self.read(columns), operation.rows, columns)
        return Written(missing.rows, surplus.rows)

    def append(self, rows: Spool) -> Written:
        columns = self.layout.replicated
        earlier = Spool(self.read(columns))
        written = super().append(rows)
        self._require_kept(unmatched_rows(self.read(columns), earlier, columns)[0], rows, columns)
        return written

    def _remove_by_values(self, surplus: Spool) -> None:
        """Deletes rows by their values, and puts back the equal ones that went along, with all their columns."""
        every, replicated = self.stored_columns(), self.layout.replicated
        staying = unmatched_rows(self.read(every), surplus, replicated)[0]
        by = [column for column in replicated if self.types.compares(column.type)]
        if not (by and staying.rows) or surplus.rows * len(by) > MARKERS_PER_QUERY * SCANS_AT_MOST:
            self.delete()
        else:
            for part in _parts(surplus, max(1, MARKERS_PER_QUERY // len(by))):
                rows = (
                    sa.and_(*(self._column(column) == row[column.label] for column in by)) for row in part.to_pylist()
                )
                self.connection.execute(self.core.delete().where(sa.or_(*rows)))
        if (lost := unmatched_rows(self.read(every), staying, every)[1]).rows:
            self.insert_unchecked(every, lost)
            self._require_kept(self.read(every), staying, every)

    def _require_kept(self, held: Batches, sent: Spool, columns: Sequence[TargetColumn]) -> None:
        """Raises TableError unless the rows read back are those sent."""
        surplus, missing = unmatched_rows(held, sent, columns)
        if surplus.rows or missing.rows:
            raise not_kept(
                self.layout.identifier, [c for c in columns if unmatched_rows(surplus, missing, [c])[1].rows]
            )


def _bind(column: TargetColumn) -> str:
    return f"c{column.id}"


def _parts(batches: Batches, size: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, size) for batch in batches for start in range(0, batch.num_rows, size))


def _records(batch: pa.RecordBatch, columns: Sequence[TargetColumn], prefix: str) -> list[dict[str, Any]]:
    names = [f"{prefix}{column.id}" for column in columns]
    records: list[dict[str, Any]] = batch.select(_labels(columns)).rename_columns(names).to_pylist()
    return records
