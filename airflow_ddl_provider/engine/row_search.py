"""Looks for the rows of some keys in every place that may hold them. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.engine.observing import observe
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.drift import ids_carry_over
from airflow_ddl_provider.model.erasure import without_keys
from airflow_ddl_provider.model.errors import InvalidRequest, ReloadNeeded, TableError
from airflow_ddl_provider.model.hashing import DIGITS
from airflow_ddl_provider.model.layout import TableLayout, TargetColumn
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.model.types import MOMENTS
from airflow_ddl_provider.rows.keys import KeyMatcher, ignores_case, key_texts, misfits
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, infinity_stand_ins
from airflow_ddl_provider.sources.base import Keys, Snapshot

_CATCH_UP = "Let a cycle apply that, after resuming or approving the table if it waits. Then try again."


class RowSearch:
    """Call `at_source` first. The other searches rely on what it has found."""

    def __init__(self, context: Context, record: TableRecord, table: Table, given: Sequence[object]) -> None:
        self.context, self.target, self.record, self.table, self.given = context, context.target, record, table, given
        self.texts = key_texts(table, given)
        self._matcher = KeyMatcher(table, self.texts.columns)
        self._misfits = misfits(table, self.texts)
        self._valid = [index for index in range(len(given)) if index not in self._misfits]
        self._found: set[int] = set()
        self._live: set[int] = set()
        self._spellings = Spool()
        """The keys as the source and its log spell them. A hash depends on that."""
        self.similar = 0
        self.vanished = False
        """Whether the table has left the source or the subscription, or has given way to one that waits for review."""

    @property
    def unmatched(self) -> dict[int, object]:
        return {index + 1: key for index, key in enumerate(self.given) if index not in self._found}

    def require_valid(self, lenient: bool) -> None:
        """Refuses a key that no row can have. With `lenient`, a kept copy may hold it from when it had another type."""
        if self._misfits and not lenient:
            types = ", ".join(f"{column.name} {column.type}" for column in self.table.key_columns)
            raise InvalidRequest(
                f"Key number {min(self._misfits) + 1} does not fit the key of {self.record.name} ({types}), "
                "so nothing was erased.",
                "Correct it, or leave it out.",
            )

    def _refusal(self, cause: str, remedy: str) -> InvalidRequest:
        return InvalidRequest(f"Nothing of {self.record.name} was erased. {without_keys(cause)}", remedy)

    def at_source(self, layout: TableLayout | None) -> Spool:
        """Returns the rows as the source has them now, in the copy's layout. A table that is not followed has none."""
        if not self.record.subscribed or self.record.state == State.DROPPED:
            return Spool()
        with observe(self.context, self.context.ledger.preview(self.context.subscription.name)) as observation:
            tracked = next((each for each in observation.tables if each.record.uid == self.record.uid), None)
            # A table that waits for review only has the name of the one that was copied.
            if tracked is None or tracked.record.unapproved:
                self.vanished = True
                return Spool()
            if problem := tracked.resolved.problem:
                raise self._refusal(f"Its rows cannot be read from the source. {problem.cause}", problem.remedy)
            if not self._selects_as_before(tracked):
                raise self._refusal("Its key or its row filter has changed since it was last copied.", _CATCH_UP)
            fills = layout is not None and self._fills(tracked, layout)
            rows = self._read(observation.snapshot, tracked, layout if fills else None)
        if layout is None or not rows.rows:
            return Spool()
        if not fills:
            raise self._refusal("The source still has such a row, and its columns have changed meanwhile.", _CATCH_UP)
        conformer = Conformer(self.target, tracked.table, layout, tracked.policy.unfit, tracked.resolved)
        try:
            return Spool(map(conformer.rows, rows))
        except TableError as error:
            raise self._refusal(error.cause, error.remedy) from None

    def _selects_as_before(self, tracked: TrackedTable) -> bool:
        """Returns whether a key that the source does not show means that the copy must not have its row."""
        old, new = ([(c.id, c.type) for c in table.key_columns] for table in (self.table, tracked.table))
        has_ids = self.context.source.has_ids
        same_table = self.table.id == tracked.table.id if has_ids else ids_carry_over(self.table, tracked.table)
        stamp = self.record.stamp
        return old == new and same_table and (stamp is None or stamp.filters == tracked.resolved.filters)

    def _fills(self, tracked: TrackedTable, layout: TableLayout) -> bool:
        """Returns whether the source's columns are still those that the copy's were made for, and may be copied."""
        old, new = ([(c.id, c.type) for c in table.columns] for table in (self.table, tracked.table))
        # Without ids, any change but a new column at the end may be a swap.
        known = self.context.source.has_ids or new[: len(old)] == old
        unchanged = {id_ for id_, _ in set(old) & set(new)} - tracked.resolved.excluded
        unchanged -= set(tracked.record.bindings.suspects)
        return known and tracked.resolved.hashes_as(layout) and all(c.source in unchanged for c in layout.replicated)

    def _read(self, snapshot: Snapshot, tracked: TrackedTable, layout: TableLayout | None) -> Spool:
        table = tracked.table
        ids = dict.fromkeys([*table.key, *(column.source or "" for column in (layout.replicated if layout else ()))])
        keys = pa.table(self.texts.take(pa.array(self._valid, pa.int64())))
        rows = Spool()
        if not len(keys):
            return rows
        selection = None if tracked.compared or self._has_other_spellings() else Keys(keys)
        try:
            for batch in snapshot.rows(table, [table.column(id_) for id_ in ids], selection):
                rows.add(batch.filter(self._matcher.matches(batch.select(table.key).columns)))
        except ReloadNeeded:
            raise self._refusal("The source does not take one of the keys for a value.", "Correct it.") from None
        for batch in rows:
            self._live.update(self._note(batch.select(table.key)))
        return rows

    def _has_other_spellings(self) -> bool:
        """Returns whether a look-up might miss a row that we take for one of ours. It would then be removed."""
        for column in self.table.key_columns:
            ends = infinity_stand_ins(column.type.kind).items() if column.type.kind in MOMENTS else ()
            endless = pc.is_in(self.texts[column.id], pa.array([text for end in ends for text in end], STRING))
            if ignores_case(self.table, column) or endless.true_count:
                return True
        return False

    def _note(self, keys: pa.RecordBatch) -> list[int]:
        """Notes rows that have some of the keys, and returns the indices of those."""
        self._spellings.add(keys.rename_columns(self.table.key))
        self._found.update(found := self._matcher.found(keys.columns))
        return found

    def _gone(self) -> KeyMatcher:
        indices = [index for index in range(len(self.given)) if index not in self._live]
        return KeyMatcher(self.table, self.texts.take(pa.array(indices, pa.int64())).columns)

    def is_gone(self, key: Mapping[str, str | None]) -> bool:
        """Returns whether a key, by column id, is one of ours and the source has no row with it."""
        return bool(self._gone().found([pa.array([key.get(id_)], STRING) for id_ in self.table.key]))

    def in_backlog(self, session: LedgerSession) -> list[pa.Table] | None:
        """Returns the backlog without the keys of the rows that are gone, or None if it has none of them."""
        gone, rest, dropped = self._gone(), [], 0
        for keys in session.keys(self.record):
            if keys.num_columns != len(self.table.key):
                return None
            columns = [column.combine_chunks().cast(STRING) for column in keys.columns]
            self._note(pa.record_batch(columns, keys.column_names).filter(self._matcher.matches(columns)))
            rest.append(keys.filter(pc.invert(gone.matches(columns))))
            dropped += len(keys) - len(rest[-1])
        return rest if dropped else None

    def _encoded(self, layout: TableLayout) -> tuple[list[int], list[pa.Array]]:
        """Returns the keys as the copy would hold them, and for each the index of the key that it stands for."""
        resolved = ResolvedOptions("", "", hash_key=self.context.hash_key)
        key = layout.key_columns
        if any(column.hashed and not resolved.has_key_of(column) for column in key):
            remedy = "Give hash_key_conn_id the key that they were hashed with, or let a cycle hash them anew."
            raise self._refusal("Its keys are hashed, and not with the present hash key.", remedy)
        conformer = Conformer(self.target, self.table, replace(layout, columns=tuple(key)), "error", resolved)
        indices, batches = list(self._valid), [self.texts.take(pa.array(self._valid, pa.int64()))]
        if layout.has_hashed_key:
            for batch in self._spellings:
                indices += self._matcher.indices(batch.columns)
                batches.append(batch)
        texts = pa.concat_batches(batches)
        if len(encoded := conformer.keys(texts)) < len(texts):
            indices = [index for row, index in enumerate(indices) if len(conformer.keys(texts.slice(row, 1)))]
        by_source = {column.source: encoded[column.label] for column in key}
        return indices, [by_source[id_] for id_ in self.table.key]

    def _key_columns(self, layout: TableLayout) -> list[TargetColumn]:
        return sorted(layout.key_columns, key=lambda column: self.table.key.index(column.source or ""))

    def _in_target(self, layout: TableLayout, batches: Iterable[pa.RecordBatch], count_similar: bool) -> Spool:
        key, rows = self._key_columns(layout), Spool()
        indices, encoded = self._encoded(layout)
        opaque = [bool(column.hashed) for column in key]
        exact, loose = (KeyMatcher(self.table, encoded, opaque, loosely) for loosely in (False, True))
        labels = [column.label for column in key]
        for batch in batches:
            near = batch.filter(loose.matches(batch.select(labels).columns))
            hits = near.filter(exact.matches(near.select(labels).columns))
            self._found.update(indices[index] for index in exact.found(hits.select(labels).columns))
            self.similar += len(near) - len(hits) if count_similar else 0
            rows.add(hits)
        return rows

    def in_copy(self, layout: TableLayout) -> Spool:
        """Returns the copy's rows that have the keys, whole, and whether they are marked as deleted or not."""
        return self._in_target(layout, self.target.read(layout, layout.columns), count_similar=True)

    def in_history(self, layout: TableLayout) -> None:
        """Looks in the table's earlier versions for the keys that were found nowhere else."""
        if self.unmatched:
            self._in_target(layout, self.target.read_history(layout, layout.key_columns), count_similar=False)

    def in_kept_copy(self, layout: TableLayout, name: str) -> tuple[list[TargetColumn], Spool] | None:
        """Returns a kept copy's columns for the key, and their values in our rows. None if it has been purged."""
        if (copy := self.target.backup_layout(layout.identifier, name)) is None:
            return None
        refusal = self._refusal(
            f"Its kept copy {name} may hold these rows, and does not have the present key in every row.",
            "Purge the table, which drops its kept copies and kept columns, or drop that copy. Then try again.",
        )
        columns = [found for column in self._key_columns(layout) if (found := self._counterpart(column, copy))]
        if len(columns) < len(layout.key):
            raise refusal
        rows = Spool()
        for batch in self.target.read_backup(layout.identifier, name, columns):
            texts = [self.target.decode(batch[column.label], column.type) for column in columns]
            pairs = zip(texts, self.texts.columns, strict=True)
            # Nothing says which key a kept copy's hashes were made with.
            if any(held.null_count or (_are_hashes(held) and not _are_hashes(given)) for held, given in pairs):
                raise refusal
            hits = self._matcher.matches(texts)
            self._found.update(self._matcher.found([values.filter(hits) for values in texts]))
            rows.add(batch.filter(hits))
        return columns, rows

    def _counterpart(self, column: TargetColumn, copy: TableLayout) -> TargetColumn | None:
        """Returns the column of a kept copy that is this one: by its field id, or by a name that only it has had."""
        if same := next((old for old in copy.columns if old.field_id == column.field_id), None):
            return same
        normalize = self.target.normalize_identifier
        versions = self.context.ledger.versions(self.record.uid)
        had = {(normalize(old.name), old.id) for version in versions for old in version.table.columns}
        names = {normalize(column.name), *(name for name, id_ in had if id_ == column.source)}
        if self.context.source.has_ids and len({version.table.id for version in versions}) <= 1:
            names -= {name for name, id_ in had if id_ != column.source}
        else:
            names = {normalize(column.name)}
        candidates = [old for old in copy.columns if normalize(old.name) in names]
        return candidates[0] if len(candidates) == 1 else None


def _are_hashes(texts: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^[0-9a-f]{{{DIGITS}}}$"), min_count=1).as_py())
