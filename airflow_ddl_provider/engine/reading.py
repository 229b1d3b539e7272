"""Reads the rows that a commit needs from the source's snapshot."""

from __future__ import annotations

import logging
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine import limits, outgrowth
from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import TableLayout
from airflow_ddl_provider.model.types import MOMENTS, Kind
from airflow_ddl_provider.rows.hashing import hex_digests
from airflow_ddl_provider.rows.matching import (
    COMPARISON_KEY,
    buckets,
    comparison_key,
    distinct,
    rising,
    with_comparison_key,
)
from airflow_ddl_provider.rows.membership import filter_by_keys
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, infinity_stand_ins
from airflow_ddl_provider.sources.base import Keys, Mask, Parts, Range, Selection, Snapshot

log = logging.getLogger(__name__)

KEYS_PER_QUERY = 250_000
PROGRESS_SECONDS = 10.0


def _ending(batches: Iterator[pa.RecordBatch]) -> AbstractContextManager[object]:
    """Closes a read on exit. A traceback could keep it alive, with its lock and threads, during the next read."""
    return closing(batches) if isinstance(batches, Generator) else nullcontext()


class Reader:
    """Reads one table into spools, so that the snapshot can end before the target is written to."""

    def __init__(self, context: Context, snapshot: Snapshot, tracked: TrackedTable, layout: TableLayout) -> None:
        self.snapshot, self.tracked, self.table, self.layout = snapshot, tracked, tracked.table, layout
        # Whatever the caller has missed, no clear value goes where a hash belongs.
        assert tracked.resolved.hashes_as(layout)
        types = outgrowth.column_types(context, tracked)
        self.conformer = Conformer(context.target, tracked.table, layout, tracked.policy.unfit, tracked.resolved, types)
        self.has_twins = False
        """Whether a changed key stands for two rows in a target that has no infinity."""

    def _spooled(self, batches: Iterator[pa.RecordBatch]) -> Spool:
        spool, failure, logged_at = Spool(), None, time.monotonic()
        with _ending(batches):
            for batch in batches:
                try:
                    self._require_small(batch)
                    spool.add(self.conformer.rows(batch))
                except TableError as error:
                    failure = error
                    break
                if time.monotonic() - logged_at > PROGRESS_SECONDS:
                    log.info("%s: %s rows read so far.", self.table.full_name, f"{spool.rows:,}")
                    logged_at = time.monotonic()
            if failure:
                # Leaving a read half way would cost the snapshot, and the other tables their turn.
                for batch in batches:
                    self.conformer.look_further(batch)
                raise failure
        if self.tracked.resolved.key:
            self._require_unique(spool)
        return spool

    def _require_small(self, batch: pa.RecordBatch) -> None:
        if found := limits.oversized(batch):
            raise TableError(
                f"The value of column {self.table.column(found[0]).name} in {self.conformer.row_at(batch, found[1])} "
                f"of {self.table.full_name} is past the limit of {limits.MAX_VALUE_BYTES >> 20} MB.",
                "Make it smaller, or exclude the column.",
            )

    def _require_unique(self, rows: Spool) -> None:
        key, labels = self.layout.key_columns, self.layout.key_labels
        for keys, _ in buckets((with_comparison_key(batch.select(labels), key) for batch in rows), ()):
            if keys is not None and len(pc.unique(keys[COMPARISON_KEY])) < keys.num_rows:
                again = keys.filter(
                    pc.not_equal(pc.index_in(keys[COMPARISON_KEY], keys[COMPARISON_KEY]), pa.arange(0, keys.num_rows))
                )
                row = self.conformer.describe_row(self.table.key_columns, [again[label][0].as_py() for label in labels])
                raise TableError(
                    f"The key in the options of {self.table.full_name} is not unique: {row} is there twice.",
                    "Choose columns that are, or remove the duplicate.",
                )

    def whole(self, range_: Range | None = None) -> Spool:
        return self._spooled(self.snapshot.rows(self.table, self.conformer.columns, range_))

    def inserted(self) -> Spool | None:
        """Returns the rows that the log shows being inserted, if those are the table's whole change."""
        batches = self.snapshot.inserted(self.table, self.conformer.columns)
        return None if batches is None else self._spooled(iter(batches))

    def of_load(self, range_: Range) -> Spool:
        """Reads a range for staging. Rows that need no conversion and no check of ours are passed on unparsed."""
        columns = self.conformer.columns
        as_they_are = self.conformer.target.stages_packed and all(
            (target_column.hashed or target_column.type == column.type)
            and (target_column.nullable or not column.nullable)
            for target_column, column in zip(self.layout.replicated, columns, strict=True)
        )
        resolved, batches = self.tracked.resolved, None
        if as_they_are and not resolved.key:
            mask = Mask(resolved.hashed, partial(hex_digests, key=resolved.required_key())) if resolved.hashed else None
            batches = self.snapshot.packed(self.table, columns, range_, mask)
        return self.whole(range_) if batches is None else Spool(batches)

    def all_keys(self) -> Spool:
        with _ending(batches := self.snapshot.rows(self.table, self.table.key_columns)):
            return Spool(map(self.conformer.keys, batches))

    def keys_outside(self, among: list[pa.Table] | Parts | None) -> Spool:
        """Returns the keys of the rows that the filter leaves out, `among` some logged keys or parts, or else all."""
        assert self.table.where is not None
        table, found = replace(self.table, where=replace(self.table.where, negated=True)), Spool()
        selections: list[Selection]
        if isinstance(among, list):
            keys = self._gathered(among)
            selections = [Keys(keys.slice(start, KEYS_PER_QUERY)) for start in range(0, len(keys), KEYS_PER_QUERY)]
        else:
            selections = [among]
        for selection in selections:
            with _ending(batches := self.snapshot.rows(table, table.key_columns, selection)):
                found.absorb(Spool(map(self.conformer.keys, batches)))
        return found

    def changed(self, logged: list[pa.Table], parts: list[str]) -> tuple[Spool, Spool]:
        """Returns the rows that have these keys or are in these partitions, and the keys that no row has."""
        if not logged:
            return self._spooled(self._rows(None, parts, [], [], False)), Spool()
        numbers = self._as_numbers(logged)
        keys = self._gathered(logged) if numbers is None else numbers
        # Two texts that the source takes for one key may fall into two queries. Two numbers are never one key.
        may_repeat = numbers is None and len(keys) > KEYS_PER_QUERY
        returned: list[pa.Array] = []
        missing: list[pa.RecordBatch] = []
        rows = self._spooled(self._rows(keys, parts, returned, missing, may_repeat))
        deleted = self._without(missing, returned) if may_repeat else missing
        return rows, Spool(self.conformer.keys(batch) for batch in deleted if len(batch))

    def encoded(self, logged: list[pa.Table]) -> Spool:
        """Returns these keys in the target's types."""
        return Spool(map(self.conformer.keys, self._gathered(logged).to_batches() if logged else ()))

    def _as_numbers(self, logged: list[pa.Table]) -> pa.Table | None:
        """Returns whole-number keys once each and in order, so that each query reads its own part of the index."""
        if [column.type.kind for column in self.table.key_columns] != [Kind.INTEGER]:
            return None
        texts = rising(pa.concat_tables(keys.rename_columns(self.table.key) for keys in logged).column(0))
        return None if texts is None else pa.table([texts], self.table.key)

    def _gathered(self, logged: list[pa.Table]) -> pa.Table:
        keys = pa.concat_tables(keys.rename_columns(self.table.key) for keys in logged)
        # Duplicates within one table do no harm: both go into one query, or are told apart by `_rows`.
        return self._with_twins(distinct(keys) if len(logged) > 1 else keys)

    def _rows(
        self,
        keys: pa.Table | None,
        parts: list[str],
        returned: list[pa.Array],
        missing: list[pa.RecordBatch],
        may_repeat: bool,
    ) -> Iterator[pa.RecordBatch]:
        """Yields each row once. Adds its key to `returned`, and to `missing` the keys that their query did not give."""
        columns = self.conformer.columns
        for start in range(0, 0 if keys is None else len(keys), KEYS_PER_QUERY):
            assert keys is not None
            asked, earlier = keys.slice(start, KEYS_PER_QUERY), list(returned)
            with _ending(batches := self.snapshot.rows(self.table, columns, Keys(asked))):
                for batch in self._without(batches, earlier if may_repeat else []):
                    yield batch
                    returned.append(self._comparison_keys(batch))
            missing.extend(self._without(asked.to_batches(), returned[len(earlier) :]))
        if parts:
            with _ending(batches := self.snapshot.rows(self.table, columns, Parts(parts))):
                yield from self._without(batches, returned)

    def _comparison_keys(self, batch: pa.RecordBatch) -> pa.Array:
        columns = [self.conformer.key_texts(batch, id_) for id_ in self.table.key]
        return columns[0] if len(columns) == 1 else comparison_key(columns)

    def _without(self, batches: Iterable[pa.RecordBatch], seen: list[pa.Array]) -> Iterator[pa.RecordBatch]:
        return filter_by_keys(batches, self._comparison_keys, seen, wanted=False)

    def _with_twins(self, keys: pa.Table) -> pa.Table:
        """Adds the stand-in of each infinite key, and the reverse. A target with no infinity holds both as one key."""
        for index, column in enumerate(self.table.key_columns):
            if column.type.kind in MOMENTS:
                twins = infinity_stand_ins(column.type.kind)
                twins |= {stand_in: infinite for infinite, stand_in in twins.items()}
                which = pc.index_in(keys[column.id], pa.array(list(twins), STRING))
                if which.null_count < len(which):
                    self.has_twins = True
                    swapped = keys.set_column(index, column.id, pa.array(list(twins.values()), STRING).take(which))
                    keys = distinct(pa.concat_tables([keys, swapped.drop_null()]))
        return keys.combine_chunks()
