"""Reads a copy's sync columns: which rows are marked as deleted, and the latest time in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout, TargetColumn
from airflow_ddl_provider.model.sync_columns import TIME, taken_up
from airflow_ddl_provider.model.types import BOOLEAN
from airflow_ddl_provider.rows.values import typed
from airflow_ddl_provider.targets.base import Target


def marked(target: Target, batch: pa.RecordBatch, marks: Sequence[TargetColumn]) -> pa.Array:
    """Returns true for each row in which any of these marks is set."""
    return reduce(pc.or_, (_is_set(target, batch, column) for column in marks), pa.repeat(False, len(batch)))


def _is_set(target: Target, batch: pa.RecordBatch, column: TargetColumn) -> pa.Array:
    if column.sync == "deleted_at":
        return batch[column.label].is_valid()
    return typed(target.decode(batch[column.label], column.type), BOOLEAN).values.fill_null(False)


def live_rows(target: Target, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
    """Yields these columns of the rows that are not marked as deleted.

    A row whose two marks disagree is wrong whether or not the source has it. It comes twice, so that it equals neither.
    """
    if not (marks := layout.marks):
        yield from target.read(layout, columns)
        return
    for batch in target.read(layout, [*columns, *marks]):
        rows = batch.select([column.label for column in columns])
        first, last = (_is_set(target, batch, column) for column in (marks[0], marks[-1]))
        yield rows.filter(pc.invert(pc.and_(first, last)))
        if (torn := pc.xor(first, last)).true_count:
            yield rows.filter(torn)


def latest_adopted_time(target: Target, update: SchemaUpdate) -> datetime | None:
    """Returns the latest time that another writer has left in the column that now becomes `synced_at`."""
    column = update.after.sync_column("synced_at")
    if not (column and update.before and target.readable and column in taken_up(update) and column not in update.added):
        return None
    times = (
        pc.max(typed(target.decode(batch[column.label], column.type), TIME).values).as_py()
        for batch in target.read(update.before, [update.before.column(column.id)])
    )
    # A time such as infinity has no successor.
    return max((time for time in times if time and time.year < 9999), default=None)
