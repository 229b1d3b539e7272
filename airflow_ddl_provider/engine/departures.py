"""Takes the rows that leave a filter out of the copy for good, and keeps the keys of other rows from the target.

A filtered read cannot tell a deleted row from one that no longer matches, or that never did. With soft deletes, the
keys outside the filter are therefore read too. They stay in the worker, which matches them with the copy's own keys.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine import key_spellings
from airflow_ddl_provider.engine.marks import marked
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.engine.restoring import RowCarrier, type_conversions
from airflow_ddl_provider.model.errors import ReloadNeeded
from airflow_ddl_provider.model.layout import TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.sources.base import Parts
from airflow_ddl_provider.targets.base import Patch, Publish, Target, Write


@dataclass(frozen=True)
class Departures:
    """What the source says of the rows that may have to leave the copy."""

    outside: Spool = field(default_factory=Spool)
    """Keys that the source has, in rows that do not match."""
    only: Spool | None = None
    """Under a new filter: the only keys that may stay, even as soft-deleted rows."""


def read(
    reader: Reader, write: Write, logged: list[pa.Table], parts: list[str], narrows: bool
) -> tuple[Write, Departures]:
    """Reads from the snapshot what `applied` needs. The write's patch was read by the `logged` keys and the `parts`."""
    update, key = write.schema_update, write.schema_update.after.key_columns
    soft = update.after.soft_deletes and update.before is not None
    if isinstance(write.operation, Publish) and (soft or write.patch.deleted.rows):
        # No one can tell which of the deleted keys were staged, so the target is told which keys stay.
        present = reader.all_keys() if write.patch.present is None else write.patch.present
        write = _with_patch(write, Patch(write.patch.rows, present=present))
    if narrows and update.before:
        write = replace(write, scrub=True, drop_deleted=update.before.soft_deletes, optional=False)
    if not soft:
        return write, Departures()
    patch = write.patch
    if patch.present is None and not write.has_all_rows:
        outside = reader.keys_outside(logged) if patch.deleted.rows else Spool()
        if parts:
            # A partition may bring back, outside the filter, a row that is marked as deleted.
            outside.absorb(_among(reader.keys_outside(Parts(parts)), outside, key, wanted=False))
        return write, Departures(_among(outside, patch.rows, key, wanted=False))
    staying = _keys(patch.rows if patch.present is None else [*patch.rows, *patch.present], key)
    outside = _among(reader.keys_outside(None), staying, key, wanted=False)
    return write, Departures(outside, staying if narrows else None)


def applied(target: Target, table: Table, write: Write, departures: Departures) -> Write:
    """Returns the write with the keys to remove, and without any key to delete that the copy does not hold."""
    patch, outside, only = write.patch, departures.outside, departures.only
    if not (patch.deleted.rows or outside.rows or only is not None):
        return write
    key = write.schema_update.after.key_columns
    if key_spellings.unspelled(write.schema_update):
        # A row that has just left is not among those that gave the restored keys their spelling.
        write = replace(write, restored=key_spellings.spelled_as(write.restored, outside, write.schema_update))
    deleted = _among(patch.deleted, outside, key, wanted=False)
    if target.stores_deleted_keys or write.has_all_rows or patch.present is not None:
        try:
            held = _held(target, table, write)
        except ReloadNeeded:
            # Some of the table's files are gone. A load goes on with the others, and the target reports the loss.
            if target.stores_deleted_keys or not write.has_all_rows:
                raise
        else:
            deleted = _among(deleted, held, key, wanted=True)
            outside = _among(held, outside if only is None else only, key, wanted=only is None)
    return replace(_with_patch(write, replace(patch, deleted=deleted)), removed=outside)


def soft_deleted_rows(target: Target, layout: TableLayout | None) -> int:
    """Returns the number of rows that the copy has marked as deleted."""
    with suppress(ReloadNeeded):
        if layout and layout.soft_deletes:
            return sum(marked(target, batch, layout.marks).true_count for batch in target.read(layout, layout.marks))
    return 0


def _held(target: Target, table: Table, write: Write) -> Spool:
    """Returns the keys that the copy has when the write's operation begins."""
    update = write.schema_update
    if update.before is None or update.clear or update.rehashed:
        return _keys(write.restored, update.after.key_columns)
    return Spool(RowCarrier(target, update, type_conversions(table, update)).keys())


def _with_patch(write: Write, patch: Patch) -> Write:
    if isinstance(write.operation, Publish):
        return replace(write, operation=replace(write.operation, patch=patch))
    return write if write.has_all_rows else replace(write, operation=patch)


def _keys(rows: Iterable[pa.RecordBatch], key: Sequence[TargetColumn]) -> Spool:
    return Spool(batch.select([column.label for column in key]) for batch in rows)


def _among(keys: Spool, others: Spool, key: Sequence[TargetColumn], wanted: bool) -> Spool:
    """Returns the keys that are among the others or, if those are not `wanted`, the keys that are not."""
    if not (keys.rows and others.rows):
        return Spool() if wanted else keys
    left = (with_comparison_key(batch, key) for batch in keys)
    right = (with_comparison_key(batch, key).select([COMPARISON_KEY]) for batch in others)
    chosen = Spool()
    for mine, theirs in buckets(left, right):
        if mine is not None and theirs is not None:
            mine = mine.filter(pc.equal(pc.is_in(mine[COMPARISON_KEY], theirs[COMPARISON_KEY]), wanted))
        if mine is not None and (theirs is not None or not wanted):
            once = pc.index_in(pc.unique(mine[COMPARISON_KEY]), mine[COMPARISON_KEY])
            chosen.add(mine.take(once).drop_columns(COMPARISON_KEY))
    return chosen
