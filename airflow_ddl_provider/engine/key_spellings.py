"""Gives a decimal key that becomes text the source's spelling. A copy's decimals do not tell 1.5 from 1.50."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.layout import SchemaUpdate, TargetColumn
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool

_PADDING = r"^(-?\d+)\.0+$|^(-?\d+\.\d*[1-9])0+$"


def unspelled(update: SchemaUpdate) -> list[TargetColumn]:
    """Returns the key columns that go from decimal to text, in an update that may restore the old rows."""
    return [
        new
        for old, new in (update.pairs if update.may_restore else ())
        if new.id in update.after.key and (old.type.kind, new.type.kind) == (Kind.DECIMAL, Kind.TEXT) and not new.hashed
    ]


def spelled_as(rows: Spool, source_keys: Spool, update: SchemaUpdate) -> Spool:
    """Returns the restored rows, each with the source's text of its key if the source has a key of that value."""
    if not (rows.rows and source_keys.rows):
        return rows
    key, numbers = update.after.key_columns, unspelled(update)
    spellings = pa.Table.from_batches(source_keys).combine_chunks()
    values = pa.chunked_array([_by_value(batch, key, numbers) for batch in source_keys])
    # One look-up for all rows, since each would hash all of the source's keys anew.
    found = pc.index_in(pa.chunked_array([_by_value(batch, key, numbers) for batch in rows]), values)
    respelled = Spool()
    for batch in rows:
        which = found.slice(respelled.rows, len(batch))
        for label in (column.label for column in numbers):
            texts = pc.coalesce(spellings[label].take(which).combine_chunks(), batch[label])
            batch = batch.set_column(batch.schema.get_field_index(label), label, texts)
        respelled.add(batch)
    return respelled


def _by_value(batch: pa.RecordBatch, key: Sequence[TargetColumn], numbers: Sequence[TargetColumn]) -> pa.Array:
    columns = {column.label: batch[column.label] for column in key}
    columns |= {c.label: pc.replace_substring_regex(batch[c.label], _PADDING, r"\1\2") for c in numbers}
    return with_comparison_key(pa.record_batch(columns), key)[COMPARISON_KEY]
