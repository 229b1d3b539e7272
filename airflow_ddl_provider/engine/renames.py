"""What a table's values show, in a source with no column ids: which columns were renamed, and which overwritten."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, permutations, product

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.engine.marks import live_rows
from airflow_ddl_provider.model.drift import pair_columns
from airflow_ddl_provider.model.errors import ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, Stamp, TargetColumn
from airflow_ddl_provider.model.options import repinned
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, comparable, comparison_key, with_comparison_key
from airflow_ddl_provider.rows.values import canonical
from airflow_ddl_provider.sources.base import Snapshot

Pair = tuple[TargetColumn, str]
"""A target column, and the id of the source column that it is compared with."""

MANY_VALUES = 5
MANY_ROWS = 10
_GUESSES = 8
_FLAG = re.compile(r"(-?\d(\.0*)?|[tfyn]|true|false|yes|no|on|off)?", re.IGNORECASE)


def is_beyond_chance(counts: Counter[str | None], hashed: bool = False) -> bool:
    """Whether two columns that agree on these values, each with its number of rows, must be one column.

    The commonest value proves nothing, since any new column can have it as its default. Nor do a few flags or digits,
    which any hashes may stand for.
    """
    if len(counts) < 2:
        return False
    commonest = max(counts, key=lambda value: (counts[value], _is_flag(value)))
    others = counts.keys() - {commonest}
    many = len(counts) >= MANY_VALUES or counts.total() - counts[commonest] >= MANY_ROWS
    return many or not (hashed or all(map(_is_flag, others)))


def _is_flag(value: str | None) -> bool:
    return _FLAG.fullmatch(value or "") is not None


class Evidence:
    def __init__(
        self, context: Context, snapshot: Snapshot, tracked: TrackedTable, stamp: Stamp, inspected: InspectedTable
    ) -> None:
        self.target, self.snapshot, self.table = context.target, snapshot, tracked.table
        self.old = {column.id: column for column in stamp.source.columns}
        self.now = {column.id: column for column in tracked.table.columns if column.id not in tracked.resolved.excluded}
        real = {(target_column.name, target_column.type.native) for target_column in inspected.layout.columns}
        trusted = context.target.readable and not inspected.disturbed
        self.replicated = [
            target_column
            for target_column in stamp.layout.replicated
            if trusted and (target_column.name, target_column.type.native) in real
            if not target_column.hashed or tracked.resolved.has_key_of(target_column)
        ]
        self.resolved = tracked.resolved
        # A deleted row is no evidence, and only a mark that is still there tells one.
        marks = [column for column in stamp.layout.marks if (column.name, column.type.native) in real]
        columns = tuple(column for column in stamp.layout.columns if not column.sync or column in marks)
        self.layout = replace(stamp.layout, columns=columns)
        self.steady = [s for s in self.replicated if s.source in self.now and self._type_stays(s, s.source)]
        key = [target_column for target_column in self.steady if target_column.id in stamp.layout.key]
        self.key = key if len(key) == len(stamp.layout.key) else []

    def _type_stays(self, column: TargetColumn, id_: str) -> bool:
        return self.old[column.source or ""].type == self.now[id_].type

    def renames(self, known: Mapping[str, str]) -> dict[str, str]:
        """Returns old column ids with their new ones, beyond those `known`.

        A new column is an old one if it agrees in every row that both sides have, and chance cannot explain that.
        """
        gone = set(self.old) - {column.id for column in self.table.columns} - set(known)
        come = [id_ for id_ in self.now if id_ not in self.old and id_ not in known.values()]
        pairs = [pair for pair in product(self.replicated, come) if pair[0].source in gone and self._type_stays(*pair)]
        counts: dict[Pair, Counter[str | None]] = {pair: Counter() for pair in pairs}
        for pair, values, same in self._compared(pairs, self.key or self.steady):
            if same.false_count:
                counts.pop(pair, None)
            elif pair in counts and len(counts[pair]) < MANY_VALUES:
                frequencies = pc.value_counts(canonical(values, pair[0].type)).slice(0, MANY_VALUES).to_pylist()
                counts[pair].update({item["values"]: item["counts"] for item in frequencies})
        renames: dict[str, str] = {}
        for (target_column, id_), shared in counts.items():
            # No default explains a key, whose values all differ.
            same_key = len(shared) > 1 and target_column.id in self.layout.key and id_ in self.table.key
            if (
                (same_key or is_beyond_chance(shared, bool(target_column.hashed)))
                and target_column.source not in renames
                and id_ not in renames.values()
            ):
                renames[target_column.source or ""] = id_
        return renames

    def overwritten(self) -> list[str]:
        """Returns the columns that differ in every row that both sides have, as when another column took the name."""
        pairs = [
            (column, column.source or "")
            for column in self.replicated
            if column.source in self.now and column not in self.key
        ]
        seen, kept = set(), set()
        try:
            for (_, id_), _, same in self._compared(pairs, self.key):
                seen |= {id_} if same.false_count else set()
                kept |= {id_} if same.true_count else set()
        except ReloadNeeded:
            # The target's files are gone, so nothing clears any column.
            return [id_ for _, id_ in pairs]
        return [id_ for _, id_ in pairs if id_ in seen - kept]

    def _compared(self, pairs: Sequence[Pair], by: Sequence[TargetColumn]) -> Iterator[tuple[Pair, pa.Array, pa.Array]]:
        """Yields each pair for each stretch of rows, with the target's values and which rows agree.

        The last leaves out the rows that are NULL on both sides.
        """
        if not pairs or not by:
            return
        trials = [replace(column, id=-n, source=id_) for n, (column, id_) in enumerate(pairs, 1)]
        layout = replace(
            self.layout, columns=tuple(replace(column, nullable=True) for column in (*by, *trials)), key=()
        )
        conformer = Conformer(self.target, self.table, layout, "null", self.resolved)
        held = list(dict.fromkeys([*by, *(column for column, _ in pairs)]))
        new_rows = (
            with_comparison_key(conformer.rows(b), by) for b in self.snapshot.rows(self.table, conformer.columns)
        )
        old_rows = (with_comparison_key(batch, by) for batch in live_rows(self.target, self.layout, held))
        for before, after in buckets(old_rows, new_rows):
            if before is not None and after is not None:
                match = pc.index_in(before[COMPARISON_KEY], after[COMPARISON_KEY])
                before, after = before.filter(match.is_valid()), after.take(match.drop_null())
                for pair, trial in zip(pairs, trials, strict=True):
                    filled = pc.or_(before[pair[0].label].is_valid(), after[trial.label].is_valid())
                    same = pc.equal(_values(before, pair[0]), _values(after, trial)).filter(filled)
                    yield pair, before[pair[0].label], same


def paired_by_name(stamp: Stamp, table: Table) -> Stamp:
    """Returns another table's stamp for `Evidence`: its columns have the ids of their namesakes in this table."""
    old = stamp.source
    ids = {column.id: f"{old.id}.{column.id}" for column in old.columns} | pair_columns(old, table, {})
    columns = tuple(replace(column, source=ids.get(column.source or "")) for column in stamp.layout.columns)
    return replace(
        stamp,
        source=replace(old, columns=tuple(replace(column, id=ids[column.id]) for column in old.columns)),
        layout=replace(stamp.layout, columns=columns),
        excluded=tuple(ids[id_] for id_ in stamp.excluded),
    )


def follow_filter_columns(context: Context, snapshot: Snapshot, tracked: TrackedTable) -> None:
    """Looks for the lost columns of a row filter among the new ones, by reading under each guess in turn.

    If the values prove a guess, it binds the filter to those columns, and raises TransientError for a fresh look.
    """
    record, table = tracked.record, tracked.table
    if (stamp := record.stamp) is None or (inspected := context.target.inspect(stamp.layout.identifier)) is None:
        return
    old, now = ([column.id for column in each.columns] for each in (stamp.source, table))
    gone = sorted({id_ for applied in stamp.filters for id_ in applied.columns} - set(now))
    for ids in islice(permutations([id_ for id_ in now if id_ not in old], len(gone)), _GUESSES if gone else 0):
        guess = dict(zip(gone, ids, strict=True))
        bindings = repinned(record.bindings, stamp.bindings, guess)
        trial = context.track(record, table, bindings, snapshot)
        if trial.resolved.problem:
            continue
        with suppress(TableError, ReloadNeeded):
            if guess.items() <= Evidence(context, snapshot, trial, stamp, inspected).renames({}).items():
                record.bind(bindings)
                raise TransientError(f"A column of the row filter of {table.full_name} has turned out to be renamed.")


def _values(batch: pa.RecordBatch, column: TargetColumn) -> pa.Array:
    return comparison_key([comparable(batch[column.label], column.type)])
