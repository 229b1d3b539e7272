"""Column renames that the values show, in a source with no column ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.engine.context import Context, Item
from airflow_ddl_provider.model.layout import Found, Slot, Stamp
from airflow_ddl_provider.rows.matching import IMAGE, buckets, comparable, image, with_image
from airflow_ddl_provider.sources.base import Snapshot


def shown_renames(context: Context, snapshot: Snapshot, item: Item, stamp: Stamp, found: Found) -> dict[str, str]:
    """Old column ids with their new ones. A new column is an old one if it holds the same value in every row that the
    source and the target both have. So even where that is chance, no value is lost by it.
    """
    table, old = item.table, {column.id: column for column in stamp.source.columns}
    now = {column.id: column for column in table.columns if column.id not in item.wanted.excluded}
    real = {(slot.name, slot.type.native) for slot in found.layout.slots}
    fed = [slot for slot in stamp.layout.fed if (slot.name, slot.type.native) in real]
    vanished = [slot for slot in fed if all(column.id != slot.source for column in table.columns)]
    pairs = [
        (slot, column)
        for slot, column in product(vanished, (column for id_, column in now.items() if id_ not in old))
        if old[slot.source or ""].type == column.type
    ]
    steady = [slot for slot in fed if slot.source in now and now[slot.source].type == old[slot.source].type]
    key = [slot for slot in steady if slot.id in stamp.layout.key]
    by = key if key and len(key) == len(stamp.layout.key) else steady
    if not pairs or not by:
        return {}
    trials = [replace(slot, id=-n, source=column.id) for n, (slot, column) in enumerate(pairs, 1)]
    layout = replace(stamp.layout, slots=tuple(replace(slot, nullable=True) for slot in (*by, *trials)), key=())
    conformer = Conformer(context.target, table, layout, "null")
    new_rows = (with_image(conformer.rows(batch), by) for batch in snapshot.rows(table, conformer.columns))
    old_rows = (with_image(batch, by) for batch in context.target.read(stamp.layout, [*by, *vanished]))
    equal, differing = set(), set()
    for before, after in buckets(old_rows, new_rows):
        if before is not None and after is not None:
            before, after = _aligned(before, after)
            for (slot, column), trial in zip(pairs, trials, strict=True):
                if not _values(before, slot).equals(_values(after, trial)):
                    differing.add((slot.source or "", column.id))
                elif before[slot.label].null_count < before.num_rows:
                    equal.add((slot.source or "", column.id))
    return _one_to_one([(slot.source or "", column.id) for slot, column in pairs], equal - differing)


def _aligned(before: pa.RecordBatch, after: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    match = pc.index_in(before[IMAGE], after[IMAGE])
    return before.filter(match.is_valid()), after.take(match.drop_null())


def _values(batch: pa.RecordBatch, slot: Slot) -> pa.Array:
    return image([comparable(batch[slot.label], slot.type)])


def _one_to_one(in_order: Sequence[tuple[str, str]], shown: set[tuple[str, str]]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for old, new in in_order:
        if (old, new) in shown and old not in renames and new not in renames.values():
            renames[old] = new
    return renames
