"""Carries what only the copy holds, such as deleted rows and their times, over a change that the target cannot make.

The rows are read from the target, converted to the new layout and sent back as `Write.restored`. The commit's own
operation then compares the source's rows with them, as it would with the rows in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine import rehashing
from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.engine.marks import marked
from airflow_ddl_provider.engine.recasting import from_copied_text, plain, recast
from airflow_ddl_provider.model.errors import ReloadNeeded
from airflow_ddl_provider.model.layout import SchemaUpdate, TargetColumn
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.sync_columns import TIME, Stranded, loses_values, taken_up
from airflow_ddl_provider.model.types import ANY_NUMBER_SIZES, TEXT, Kind, Type, parse_type, widens
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, arrow_type, canonical, refusing, to_text, typed
from airflow_ddl_provider.targets.base import Target, Write

Conversion = Callable[[pa.Array], pa.Array]
"""Turns the texts of a column's old values into those of its new ones, with NULL for each that has none."""

_DELETED = "deleted"
_PARSED = (Kind.LIST, Kind.DECIMAL, Kind.BYTES)
_NUMBERS = {Kind.BOOLEAN, Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT}
_UNLIKE_THEIR_TEXT = {Kind.LIST, Kind.BYTES, Kind.BOOLEAN}
_PLAIN_ARRAYS = ("smallint[]", "integer[]", "bigint[]", "text[]", "character varying[]")
_JSONB = parse_type("jsonb")


def stranded(target: Target, tracked: TrackedTable, update: SchemaUpdate | None) -> Stranded | None:
    """Reads the copy to find what the update would lose of rows that are deleted, or may be by its commit."""
    if not (update and update.after.soft_deletes and loses_values(update)):
        return None
    try:
        return (
            RowCarrier(target, update, _conversions(tracked, update)).survey()
            if target.readable
            else Stranded(rows=True)
        )
    except ReloadNeeded:
        return Stranded(rows=True)


def with_restored(target: Target, tracked: TrackedTable, write: Write, ours: bool) -> Write:
    """Returns the write with the rows that it must restore. `ours` says that the table's rows are our copy."""
    update = write.schema_update
    lasting = ours or update.externally_managed or not update.clear
    if not (update.before and update.after.key and target.readable and lasting and update.may_restore):
        return write
    carrier = RowCarrier(target, update, _conversions(tracked, update))
    every_row = loses_values(update) or bool(update.rehashed)
    if not (every_row or carrier.has_marks_to_copy):
        return write
    try:
        return replace(write, restored=carrier.rows(write.stamp.synced_at, every_row))
    except ReloadNeeded:
        # Some of the table's files are gone. A load must go on without them, and the target reports the loss.
        if not write.has_all_rows:
            raise
        return replace(write, touch_all=update.after.sync_column("synced_at") is not None)


def _conversions(tracked: TrackedTable, update: SchemaUpdate) -> dict[int, Conversion]:
    key = tracked.resolved.required_key() if update.newly_hashed else None
    return type_conversions(tracked.table, update) | rehashing.conversions(tracked.table, update, key)


def type_conversions(table: Table, update: SchemaUpdate) -> dict[int, Conversion]:
    """Returns a conversion for each column whose type changes."""
    columns = {column.id: column for column in table.columns}
    return {
        new.id: partial(
            _retyped,
            column=columns.get(new.source or ""),
            old=old.type,
            new=new.type,
            is_key=new.id in update.after.key,
        )
        for old, new in update.pairs
        if old.type != new.type and not new.sync
    }


def _retyped(texts: pa.Array, column: Column | None, old: Type, new: Type, is_key: bool) -> pa.Array:
    if widens(old, new):
        return texts
    if is_key and old.kind == Kind.DECIMAL and new.kind == Kind.TEXT and (old.size, old.scale) in ANY_NUMBER_SIZES:
        # The zeros are the target's. With them, no key would find its row at the source.
        return pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    # A key that is a number at the source is matched by its value, however the copy has spelled it.
    is_key = is_key and not (column and column.type.kind == new.kind == Kind.DECIMAL and new.size)
    if column and column.logical and old.kind == Kind.TEXT and old.scale is None and new.kind in _PARSED:
        return from_copied_text(texts, column, new, is_key)
    if old.kind == new.kind == Kind.FLOAT and old.size == 32:
        return to_text(typed(texts, old).values.cast(pa.float64()))
    if old.padded and new.kind == Kind.TEXT:
        texts = pc.utf8_rtrim(texts, " ")
    texts, old = plain(texts, Column("", "", old), new)
    if new.kind != Kind.OTHER or new.native == "jsonb":
        return recast(texts, old, new, is_key)
    if new.native == "json":
        return refusing(texts, recast(texts, TEXT, _JSONB, is_key).is_null()).values
    if column and column.logical and column.type == new and new.native in _PLAIN_ARRAYS:
        return from_copied_text(texts, column, column.logical, is_key)
    # Only the database knows which texts such a type takes, and one that it refused would fail the commit.
    return pa.nulls(len(texts), STRING)


class RowCarrier:
    """Gives a target table's rows as they would be in its next layout."""

    def __init__(self, target: Target, update: SchemaUpdate, conversions: Mapping[int, Conversion]) -> None:
        assert update.before is not None
        self.target, self.update, self.conversions = target, update, conversions
        self.before, self.after = update.before, update.after
        self.old = {new.id: old for old, new in update.pairs}
        adopted = [column for column in taken_up(update) if column in self.after.marks and column.id in self.old]
        self.marks = [*self.before.marks, *adopted]

    @property
    def has_marks_to_copy(self) -> bool:
        """Whether the table gains a mark, and may have deleted rows already."""
        return bool(self.marks) and any(column in self.after.marks for column in taken_up(self.update))

    def survey(self) -> Stranded:
        key = self.after.key_columns
        converted = [self.after.column(id_) for id_ in self.conversions if id_ not in self.after.key]
        # What cannot be hashed with a new key is given up.
        converted = [column for column in converted if not column.hashed]
        if any(old.hashed and new.hashed and new in key for old, new in self.update.rehashed):
            return Stranded()
        read = [self.old[column.id] for column in (*key, *converted) if column.id in self.old]
        misfits: set[int] = set()
        keys = Spool()
        for batch in self.target.read(self.before, read or self.before.columns[:1]):
            misfits |= {c.id for c in converted if self._lost(batch, c, self._values(batch, c)).true_count}
            if self.update.clear:
                keys.add(pa.record_batch({column.label: self._values(batch, column) for column in key}))
        return Stranded(frozenset(misfits), sum(map(len, _one_per_key(keys, key))) < keys.rows)

    def keys(self) -> Iterator[pa.RecordBatch]:
        """Yields the key that each row has in the new layout, unless it has none."""
        key = self.after.key_columns
        if all(column.id in self.old for column in key):
            for batch in self.target.read(self.before, [self.old[column.id] for column in key]):
                yield pa.record_batch({column.label: self._values(batch, column) for column in key}).drop_null()

    def rows(self, time: datetime | None, every_row: bool) -> Spool:
        """Returns every row that has a key of its own in the new layout, or else only those whose marks change."""
        text = canonical(pa.array([time], arrow_type(TIME)), TIME)
        read = [column for column in self.before.columns if column.id in self.old or column in self.marks]
        rows: Iterable[pa.RecordBatch] = (
            self._row(batch, text, every_row) for batch in self.target.read(self.before, read)
        )
        if self.update.clear or self.update.externally_managed:
            rows = _one_per_key(rows, self.after.key_columns)
        return Spool(batch.select([column.label for column in self.after.columns]) for batch in rows)

    def _row(self, batch: pa.RecordBatch, time: pa.Array, every_row: bool) -> pa.RecordBatch:
        values = {column.id: self._values(batch, column) for column in self.after.columns}
        deleted = marked(self.target, batch, self.marks)
        lost = {id_: self._lost(batch, self.after.column(id_), values[id_]) for id_ in self.conversions}
        for column in self.update.added:
            if column.origin in lost:
                values[column.id] = batch[str(column.origin)].take(
                    pc.if_else(lost[column.origin], pa.arange(0, len(batch)), None)
                )
        changes = [*lost.values(), *(self._reads_otherwise(batch, self.after.column(id_), values[id_]) for id_ in lost)]
        for column in self.after.marks:
            values[column.id], changed = self._marking(batch, column, values[column.id], deleted, time)
            changes.append(changed)
        changed = reduce(pc.or_, changes, pa.repeat(False, len(batch)))
        if synced_at := self.after.sync_column("synced_at"):
            values[synced_at.id] = _where(changed, self._constant(time, synced_at), values[synced_at.id])
        rows = pa.record_batch({str(id_): array for id_, array in values.items()} | {_DELETED: deleted})
        if not self.after.soft_deletes:
            return rows.filter(pc.invert(deleted))
        return rows if every_row else rows.filter(changed)

    def _marking(
        self, batch: pa.RecordBatch, column: TargetColumn, values: pa.Array, deleted: pa.Array, time: pa.Array
    ) -> tuple[pa.Array, pa.Array]:
        """Returns a mark's values, set in exactly the deleted rows, and the rows in which that is a change."""
        if column.sync == "deleted_at":
            missing = pc.and_(deleted, values.is_null())
            return _where(missing, self._constant(time, column), values), missing
        flags = self.target.encode(pc.if_else(deleted, "t", "f").cast(STRING), column.type).values
        if column.id not in self.old:
            return flags, deleted
        return flags, pc.or_(values.is_null(), pc.xor(deleted, marked(self.target, batch, [column])))

    def _values(self, batch: pa.RecordBatch, column: TargetColumn) -> pa.Array:
        if column.id not in self.old:
            return self.target.encode(pa.nulls(len(batch), STRING), column.type).values
        if column.id not in self.conversions:
            return batch[column.label]
        texts = self.target.decode(batch[column.label], self.old[column.id].type)
        return self.target.encode(self.conversions[column.id](texts), column.type).values

    def _lost(self, batch: pa.RecordBatch, column: TargetColumn, values: pa.Array) -> pa.Array:
        return pc.and_(batch[column.label].is_valid(), values.is_null())

    def _reads_otherwise(self, batch: pa.RecordBatch, column: TargetColumn, values: pa.Array) -> pa.Array:
        """Marks the rows in which a query gets another value after the conversion, as a text in place of a list."""
        was = self.old[column.id].type
        old, new = was, column.type
        while old.element and new.element:
            old, new = old.element, new.element
        kinds = {old.kind, new.kind}
        if kinds <= _NUMBERS or (len(kinds) == 1 and kinds.isdisjoint({Kind.TEXT, Kind.OTHER})):
            return pa.repeat(False, len(batch))
        if kinds & _UNLIKE_THEIR_TEXT:
            return values.is_valid()
        before, after = self.target.decode(batch[column.label], was), self.target.decode(values, column.type)
        return pc.not_equal(before, after).fill_null(False)

    def _constant(self, text: pa.Array, column: TargetColumn) -> pa.Scalar:
        return self.target.encode(text, column.type).values[0]


def _where(condition: pa.Array, chosen: pa.Scalar, others: pa.Array) -> pa.Array:
    return pc.if_else(condition, chosen.cast(others.type), others)


def _one_per_key(rows: Iterable[pa.RecordBatch], key: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
    """Yields one row for each key that has no NULL. A live row goes before a deleted one."""
    whole = (batch.filter(reduce(pc.and_, (batch[column.label].is_valid() for column in key))) for batch in rows)
    for bucket, _ in buckets((with_comparison_key(batch, key) for batch in whole), ()):
        if bucket is not None:
            bucket = bucket.sort_by(_DELETED) if _DELETED in bucket.schema.names else bucket
            yield bucket.take(pc.index_in(pc.unique(bucket[COMPARISON_KEY]), bucket[COMPARISON_KEY]))
