"""Fills the sync columns of a batch of rows, and reads from them which rows are soft-deleted."""

from __future__ import annotations

from datetime import datetime
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.layout import Role, SchemaUpdate, TableLayout, TargetColumn
from airflow_ddl_provider.rows.values import arrow_type


def with_column(batch: pa.RecordBatch, label: str, values: pa.Array) -> pa.RecordBatch:
    """Returns the batch with this column, in place of any that has its label."""
    index = batch.schema.get_field_index(label)
    return batch.append_column(label, values) if index < 0 else batch.set_column(index, label, values)


def delete_columns(layout: TableLayout | None) -> list[TargetColumn]:
    """Returns the columns that mark a row as deleted."""
    return layout.marks if layout else []


def is_marked(batch: pa.RecordBatch, layout: TableLayout | None, wholly: bool = False) -> pa.Array:
    """Returns for each row whether one of the layout's `delete_columns` marks it, or with `wholly` whether all do."""
    marks = [
        batch[column.label].is_valid() if column.sync == "deleted_at" else batch[column.label].fill_null(False)
        for column in delete_columns(layout)
    ]
    return reduce(pc.and_ if wholly else pc.or_, marks) if marks else pa.repeat(False, batch.num_rows)


def is_live(batch: pa.RecordBatch, layout: TableLayout) -> pa.Array:
    """Returns for each row whether its sync columns are those of a live row that we wrote."""
    live = pc.invert(is_marked(batch, layout))
    for column in layout.having(Role.SYNC):
        if column.sync != "deleted_at":
            live = pc.and_(live, batch[column.label].is_valid())
    return live


def stamped(batch: pa.RecordBatch, layout: TableLayout, time: datetime | None, deleted: bool = False) -> pa.RecordBatch:
    """Returns rows with the sync columns that they have when they are written, or deleted, at this time."""
    values = {"synced_at": time, "deleted_at": time if deleted else None, "deleted_flag": deleted}
    for column in layout.having(Role.SYNC):
        batch = _with_constant(batch, column, values[column.sync or ""])
    return batch


def touched(batch: pa.RecordBatch, layout: TableLayout, time: datetime | None) -> pa.RecordBatch:
    """Returns rows with this time in `synced_at`."""
    column = layout.sync_column("synced_at")
    return _with_constant(batch, column, time) if column else batch


def joining(schema_update: SchemaUpdate) -> list[TargetColumn]:
    """Returns the sync columns for which the old rows have no values yet."""
    had = {(old.field_id, old.sync) for old, _ in schema_update.pairs}
    return [column for column in schema_update.after.having(Role.SYNC) if (column.field_id, column.sync) not in had]


def with_joining(batch: pa.RecordBatch, schema_update: SchemaUpdate, time: datetime | None) -> pa.RecordBatch:
    """Returns old rows with values in the `joining` columns. The batch must have the old layout's `delete_columns`."""
    marked = is_marked(batch, schema_update.before)
    for column in joining(schema_update):
        if column.sync == "deleted_flag":
            batch = with_column(batch, column.label, marked)
        elif column.sync == "deleted_at":
            batch = with_column(batch, column.label, pc.if_else(marked, pa.scalar(time, arrow_type(column.type)), None))
        else:
            batch = _with_constant(batch, column, time)
    return batch


def _with_constant(batch: pa.RecordBatch, column: TargetColumn, value: object) -> pa.RecordBatch:
    return with_column(batch, column.label, pa.repeat(pa.scalar(value, arrow_type(column.type)), batch.num_rows))
