"""From a write to the files that it adds and removes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import Role, TargetColumn
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, buckets, unmatched, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, typed
from airflow_ddl_provider.targets.base import Replace, Write, Written
from airflow_ddl_provider.targets.iceberg import cleanup, lookup, sync_columns
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit
from airflow_ddl_provider.targets.iceberg.files import NO_POSITIONS, POSITION, Part, sliced
from airflow_ddl_provider.targets.iceberg.lookup import KeyFilter, key_filters, paired, same_rows
from airflow_ddl_provider.targets.iceberg.partitions import is_bound
from airflow_ddl_provider.targets.iceberg.salvage import salvage
from airflow_ddl_provider.targets.iceberg.snapshots import Delta
from airflow_ddl_provider.targets.iceberg.sync_columns import delete_columns, is_marked, with_column

SMALL_BYTES = 4 << 20
MAX_SMALL_FILES = 16
"""Each cycle adds a small file. With more than this, they are folded into one, so that scans stay quick."""
MAX_TINY_FILES = 3
"""Files of under a 64th of SMALL_BYTES are folded sooner. That costs less than opening them in every cycle."""
SHORT_ROWS = 256
MANY_PARTITIONS = 16
"""A cycle that hits more partitions than this folds their tiny files of up to SHORT_ROWS rows into its own."""
SIZE_RATIO = 4
"""A small file is left alone if it has over this many times the rows that it would be joined with."""

_PART = "part"


def _by_partition(parts: Iterable[Part]) -> Iterable[list[Part]]:
    groups: dict[object, list[Part]] = defaultdict(list)
    for part in parts:
        groups[part.file.spec_id, part.file.partition].append(part)
    return groups.values()


def _numbered(batches: Iterable[pa.RecordBatch], index: int) -> Iterator[pa.RecordBatch]:
    return (batch.append_column(_PART, pa.repeat(index, batch.num_rows)) for batch in batches)


def worth_joining(parts: Iterable[Part], other_rows: int = 0) -> list[Part]:
    """Returns the parts to write again with `other_rows` more rows. None is large beside the rest.

    So the number of times that a row is rewritten grows only with the logarithm of its partition's size.
    """
    chosen = sorted(parts, key=lambda part: part.file.record_count)
    total = other_rows + sum(part.file.record_count for part in chosen)
    while chosen and (rows := chosen[-1].file.record_count) > SIZE_RATIO * (total - rows):
        total -= chosen.pop().file.record_count
    return chosen


def _crowded(parts: Sequence[Part], size: int, most: int) -> set[Part]:
    """Returns the old parts of under `size` bytes, from each partition in which more than `most` are worth joining."""
    small = (part for part in parts if part.file.file_size_in_bytes < size and not part.new)
    return {part for group in map(worth_joining, _by_partition(small)) if len(group) > most for part in group}


def _beside_scattered_hits(parts: Sequence[Part], size: int) -> set[Part]:
    """Returns the short parts of the partitions that are hit, if those are many. Each would else gather several."""
    hit = [group for group in _by_partition(parts) if any(part.is_hit for part in group)]
    return {
        part
        for part in (chain(*hit) if len(hit) > MANY_PARTITIONS else ())
        if part.file.record_count <= SHORT_ROWS and part.file.file_size_in_bytes < size and not part.new
    }


class Merge:
    """Works out one write. `staged_at` is the time in the sync columns of the `staged` files."""

    def __init__(
        self, commit: IcebergCommit, write: Write, staged: Sequence[DataFile] | None, staged_at: datetime | None = None
    ) -> None:
        self.table, self.files, self.contents = commit.table, commit.files, commit.contents
        self.write, self.time, self.staged_at = write, write.stamp.synced_at, staged_at
        schema_update = write.schema_update
        self.staged = dict.fromkeys(Part(file, new=True) for file in staged or ())
        """The parts of a load, as an ordered set."""
        # The table's partition specs that need a column which it is losing.
        self.unbound = {id_ for id_, spec in self.table.specs().items() if not is_bound(spec, self.files.schema)}
        self.copy_on_write = self.files.options.copy_on_write or write.vacuum
        self.warnings: tuple[str, ...] = ()
        self.layout = schema_update.after
        self.key = self.layout.key_columns
        self.sync, self.joining = self.layout.having(Role.SYNC), sync_columns.joining(schema_update)
        # Values that only the target has, and that a key can carry to the row's next version.
        self.carried = self.layout.target_only if self.key and (write.restored.rows or not schema_update.clear) else []
        # Whether the old files cannot show that a row is the same as the one that readers last saw.
        self.outdated = schema_update.clear or bool(schema_update.rebuilt)
        # Whether no old file stays in the table.
        self.replacing = staged is not None or (
            isinstance(write.operation, Replace) and (self.outdated or write.operation.load)
        )
        # Whether a row that is the same as its old version is left alone.
        self.compares = bool(self.sync) or (write.has_all_rows and not self.replacing)
        self.rows: list[Iterable[pa.RecordBatch]] = [write.patch.rows]
        """The rows to add. Those without sync columns take the values of a row that is written now."""
        self.added: list[DataFile] = []
        self.written = self.deleted = 0

    def run(self) -> tuple[Delta, Written]:
        write = self.write
        if self.replacing:
            parts = self._replace()
        elif write.has_all_rows:
            parts = self._prepared(self.contents.parts())
            self._mirror(parts, write.patch.rows)
        elif not write.patch.is_empty or self._touches_old_rows():
            parts = self._prepared(self.contents.parts())
            self._patch(parts)
        else:
            return Delta(), Written(committed=not write.optional)
        if write.count is not None:
            write.require_count(self._count(parts))
        if write.optional and not (self.written or self.deleted or write.restored.rows or write.touch_all):
            return Delta(), Written(committed=False)
        return self._delta(parts), Written(self.written, self.deleted, warnings=self.warnings)

    def _tightened(self) -> list[TargetColumn]:
        schema_update = self.write.schema_update
        loose = [*schema_update.added, *(new for old, new in schema_update.pairs if old.nullable)]
        return [column for column in loose if not column.nullable]

    def _changes_every_row(self) -> bool:
        write = self.write
        # A new `deleted_at` is NULL in every row, unless another column has marked some already.
        marked = write.schema_update.before is not None and write.schema_update.before.soft_deletes
        joins = any(column.sync != "deleted_at" or marked for column in self.joining)
        touches = write.touch_all and self.layout.sync_column("synced_at")
        return bool(write.scrub or write.schema_update.initial_defaults or joins or touches)

    def _touches_old_rows(self) -> bool:
        write = self.write
        asked = write.count is not None or write.drop_deleted or write.restored.rows or write.removed.rows
        unbound = any(manifest.partition_spec_id in self.unbound for manifest in self.contents.manifests)
        forbidden = self.copy_on_write and self.contents.has_delete_files
        return bool(asked or unbound or forbidden or self._changes_every_row() or self._tightened())

    def _read(
        self, part: Part, columns: Sequence[TargetColumn], keys: KeyFilter | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yields a part's rows with the values that the schema update and `touch_all` give them."""
        schema_update, labels = self.write.schema_update, [*(column.label for column in columns), POSITION]
        joins = not part.new and any(column in self.joining for column in columns)
        old_marks = [c for c in delete_columns(schema_update.before) if joins and c.label not in labels]
        for batch in self.files.read(part, [*columns, *old_marks], keys):
            if not part.new:
                batch = self._filled(batch)
            if joins:
                batch = sync_columns.with_joining(batch, schema_update, self.time)
            if self.write.touch_all or part in self.staged:
                batch = sync_columns.touched(batch, self.layout, self.time)
            yield batch.select(labels)

    def _located(
        self, parts: Sequence[Part], columns: Sequence[TargetColumn], keys: KeyFilter | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yields rows, each with its part's index and its position."""
        for index, part in enumerate(parts):
            if keys is None or keys.may_be_in(part.file, self.files.schema):
                yield from _numbered(self._read(part, columns, keys), index)

    def _hits(self, parts: Sequence[Part], columns: Sequence[TargetColumn], *spools: Spool) -> Iterator[pa.RecordBatch]:
        """Yields the located rows that have the keys of these spools."""
        if parts and self.key:
            for keys in key_filters(self.key, chain(*spools)):
                yield from self._located(parts, columns, keys)

    def _old_versions(self, parts: Sequence[Part], columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        """Yields the located rows that the patch replaces or deletes."""
        patch = self.write.patch
        many = patch.rows.rows + patch.deleted.rows > lookup.FEW_KEYS
        if many or self.write.repeats_keys or not (parts and self.key):
            yield from self._hits(parts, columns, patch.deleted, patch.rows)
            return

        def read(index: int, keys: KeyFilter) -> Iterator[pa.RecordBatch]:
            return _numbered(self._read(parts[index], columns, keys), index)

        for keys in key_filters(self.key, chain(patch.deleted, patch.rows)):
            # Most updates leave a row in its partition.
            expected = lookup.by_partition(self.files, self.layout.replicated, self.key, patch.rows)
            yield from lookup.search(parts, self.files.schema, keys, expected, read)

    def _keyed(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (with_comparison_key(batch, self.key or self.layout.replicated) for batch in batches)

    def _delete(self, parts: Sequence[Part], rows: pa.RecordBatch | None) -> int:
        """Deletes located rows from their parts, and returns their number."""
        if rows is None:
            return 0
        for index in pc.unique(rows[_PART]).to_pylist():
            parts[index].doomed.append(rows[POSITION].filter(pc.equal(rows[_PART], index)))
        return int(rows.num_rows)

    def _delete_keys(self, parts: Sequence[Part], *spools: Spool) -> int:
        return sum(self._delete(parts, hits) for hits in self._hits(parts, self.key, *spools))

    def _prepared(self, parts: list[Part]) -> list[Part]:
        """Applies what comes before the operation, and returns the parts with those of the restored rows."""
        write, before = self.write, self.write.schema_update.before
        if write.drop_deleted and delete_columns(before):
            for part in parts:
                for batch in self.files.read(part, delete_columns(before)):
                    part.doomed.append(batch[POSITION].filter(is_marked(batch, before)))
                    self.deleted += len(part.doomed[-1])
        self._delete_keys(parts, write.restored)
        # These files are never committed: a row that the operation is yet to replace may have NULL in any column.
        restored = self.files.write(write.restored, self.layout.columns, nullable=True)
        parts = [*parts, *(Part(file, new=True) for file in restored)]
        self.deleted += self._delete_keys(parts, write.removed)
        return parts

    def _patch(self, parts: list[Part]) -> None:
        patch, vanished = self.write.patch, self._delete_absent(parts)
        if self.sync or self.carried:
            self._merge(parts, self._old_versions(parts, self._merged_columns()), patch.rows)
            self.rows.append(vanished)
            return
        self.written = patch.rows.rows
        if self.write.count is not None or patch.rows.bytes < 4 * SMALL_BYTES:
            self._delete_old_versions(parts)
            return
        # These rows fill files of their own, which are written while the old versions are looked for.
        with ThreadPoolExecutor(1, thread_name_prefix="ddl-write") as pool:
            writing = pool.submit(self.files.write, patch.rows, self.layout.columns)
            self._delete_old_versions(parts)
        self.rows, self.added = [], writing.result()

    def _delete_old_versions(self, parts: list[Part]) -> None:
        patch, replaced = self.write.patch, Spool()
        for hits in self._old_versions(parts, self.key):
            self._delete(parts, hits)
            replaced.add(hits)
        for deleted in key_filters(self.key, patch.deleted):
            self.deleted += sum(deleted.select(batch).num_rows for batch in replaced)

    def _delete_absent(self, parts: list[Part], soft: bool = True) -> Spool:
        """Deletes the rows whose keys are not in `present`. Returns their marked versions, if deletes are soft."""
        marked = Spool()
        if (present := self.write.patch.present) is None:
            return marked
        held = self._located(parts, [*self.key, *delete_columns(self.layout)])
        live = (batch.filter(pc.invert(is_marked(batch, self.layout, wholly=True))) for batch in held)
        absent = [Part(part.file) for part in parts]
        for old, staying in buckets(self._keyed(live), (b.select([COMPARISON_KEY]) for b in self._keyed(present))):
            if old is not None and staying is not None:
                old = old.filter(pc.invert(pc.is_in(old[COMPARISON_KEY], staying[COMPARISON_KEY])))
            self.deleted += self._delete(absent, old)
        for part, found in zip(parts, absent, strict=True):
            for batch in (
                self._read(part, self.layout.columns) if found.doomed and soft and self.layout.soft_deletes else ()
            ):
                rows = batch.filter(pc.is_in(batch[POSITION], pa.concat_arrays(found.doomed)))
                marked.add(sync_columns.stamped(rows, self.layout, self.time, deleted=True))
            part.doomed += found.doomed
        return marked

    def _merged_columns(self) -> list[TargetColumn]:
        """Returns the columns of the old rows that `_merge` needs."""
        return [*(self.layout.replicated if self.compares else self.key), *self.carried, *self.sync]

    def _mirror(self, parts: list[Part], rows: Iterable[pa.RecordBatch]) -> None:
        """Makes the table hold these rows and no others."""
        self._merge(parts, self._located(parts, self._merged_columns()), rows)

    def _merge(self, parts: list[Part], held: Iterable[pa.RecordBatch], rows: Iterable[pa.RecordBatch]) -> None:
        """Puts `rows` in the place of the located rows `held`, by writing only what differs."""
        pairs, spilled, kept = paired(self._keyed(held), self._keyed(rows)), Spool(), list[pa.RecordBatch]()

        def add(batch: pa.RecordBatch) -> None:
            if isinstance(pairs, list):
                kept.append(batch)
                return
            # A whole bucket would be copied on its way to the disk, and again on its way back.
            for piece in sliced([batch], 4 * SMALL_BYTES):
                spilled.add(piece)

        for old, new in pairs:
            if old is not None and self.key:
                new, marked = self._merge_by_key(parts, old, new)
                add(marked)
                del marked
            else:
                self.deleted += self._delete(parts, unmatched(old, new))
                new = unmatched(new, old)
            if new is not None:
                add(new.drop_columns(COMPARISON_KEY))
                self.written += new.num_rows
            # Else this pair would stay in memory while the next is read.
            del old, new
            pa.default_memory_pool().release_unused()
        self.rows = [spilled, kept]

    def _merge_by_key(
        self, parts: list[Part], old: pa.RecordBatch, new: pa.RecordBatch | None
    ) -> tuple[pa.RecordBatch | None, pa.RecordBatch]:
        """Deletes the old rows that do not stay. Returns the new rows to write, and the old ones to write as marked."""
        keys, indices = old[COMPARISON_KEY], pa.arange(0, old.num_rows)
        match = staying = NO_POSITIONS
        if new is not None:
            match = changing = pc.index_in(new[COMPARISON_KEY], keys).cast(pa.int64())
            if self.compares:
                current = pa.array([part.new or not self.outdated for part in parts]).take(old[_PART])
                candidates = pc.and_(current, sync_columns.is_live(old, self.layout)).take(match)
                same = same_rows(new, old, pc.if_else(candidates, match, None), self.layout.replicated)
                if len(same):
                    differs = pc.invert(pc.is_in(pa.arange(0, new.num_rows), same.cast(pa.int64())))
                    staying, new, changing = match.take(same), new.filter(differs), match.filter(differs)
            for column in self.carried:
                new = new.append_column(column.label, old[column.label].take(changing))
        missing, going = pc.invert(pc.is_in(indices, match)), pc.invert(pc.is_in(indices, staying))
        marked = old.slice(0, 0)
        if self.layout.soft_deletes and missing.true_count:
            # A damaged table may hold a key twice. Only the first of its rows stays.
            first, was_marked = pc.equal(pc.index_in(keys, keys), indices), is_marked(old, self.layout, wholly=True)
            marked = old.filter(pc.and_not(pc.and_(missing, first), was_marked))
            left_alone = pc.and_(pc.and_(missing, first), was_marked)
            missing, going = pc.and_not(missing, left_alone), pc.and_not(going, left_alone)
        self._delete(parts, old.select([_PART, POSITION]).filter(going))
        self.deleted += missing.true_count
        return new, sync_columns.stamped(marked, self.layout, self.time, deleted=True)

    def _replace(self) -> list[Part]:
        """Returns the parts of a load. Old parts are among them only for the values that no source has."""
        write, staged = self.write, list(self.staged)
        if write.staged:
            self._delete_absent(staged, soft=False)
            self._delete_keys(staged, write.patch.deleted, write.patch.rows, write.removed)
        loaded = write.patch.rows.rows + sum(map(self.files.live_rows, staged))
        needed = bool(self.carried or self.sync) and not write.schema_update.clear
        old = self._surviving() if self.contents.snapshot and (needed or write.schema_update.backup_table) else []
        parts = self._prepared(old if needed and (self.key or not self.outdated) else [])
        if parts:
            columns = self.layout.replicated
            rows = (batch.drop_columns(POSITION) for part in staged for batch in self.files.read(part, columns))
            labels = [column.label for column in columns]
            # The two may spell one type in two ways, and a bucket holds batches of both.
            schema = pa.schema(zip(labels, map(self.files.type_of, columns), strict=True))
            self._mirror(parts, chain(rows, (batch.select(labels).cast(schema) for batch in write.patch.rows)))
        self.written, self.deleted = loaded, 0
        return parts or staged

    def _surviving(self) -> list[Part]:
        """Returns the old files that can still be read, and warns of what went with the others."""
        found = salvage(self.table, self.files, self.contents)
        self.outdated |= found.earlier
        if warning := found.warning(self.layout):
            self.warnings = (warning,)
        return found.parts

    def _count(self, parts: Sequence[Part]) -> int:
        """Returns how many live rows the table will have."""
        marks = delete_columns(self.layout)
        if not marks:
            return sum(map(self.files.live_rows, parts)) + sum(batch.num_rows for batch in chain(*self.rows))
        batches = chain(self._located(parts, marks), self._new_rows())
        return sum(is_marked(batch, self.layout).false_count for batch in batches)

    def _new_rows(self) -> Iterator[pa.RecordBatch]:
        for batch in chain(*self.rows):
            has_them = all(column.label in batch.schema.names for column in self.sync)
            yield batch if has_them else sync_columns.stamped(batch, self.layout, self.time)

    def _staged_time_holds(self) -> bool:
        """Whether staged rows may keep their time: no earlier commit has a later one, and no later one an earlier."""
        if self.layout.sync_column("synced_at") is None:
            return True
        is_first = self.write.found is None and self.write.stamp.parent is None
        return is_first and self.staged_at is not None and self.time is not None and self.staged_at <= self.time

    def _delta(self, parts: Sequence[Part]) -> Delta:
        small = min(SMALL_BYTES, self.files.options.file_bytes // 2)
        folded = _crowded(parts, small, MAX_SMALL_FILES) | _crowded(parts, small // 64, MAX_TINY_FILES)
        folded |= _beside_scattered_hits(parts, small // 64)
        tightened, every_file = self._tightened(), self.replacing or self._changes_every_row()

        def must_rewrite(part: Part) -> bool:
            if self.copy_on_write and (part.delete_files or part.is_hit):
                return True
            if part.new:
                return part not in self.staged or not self._staged_time_holds()
            # A required column must not be NULL or missing even in a deleted row: readers may decode that first.
            nulls = any((part.file.null_value_counts or {}).get(column.field_id) != 0 for column in tightened)
            half_gone = part.is_hit and 2 * self.files.live_rows(part) < part.file.record_count
            return every_file or nulls or half_gone or part in folded or part.file.spec_id in self.unbound

        rewritten: list[Part] = []
        staying: list[Part] = []
        for part in parts:
            (rewritten if must_rewrite(part) else staying).append(part)
        # Rows of mixed partitions would be split into small files again, which the next cycle would fold once more.
        filled = [part for group in _by_partition(rewritten) for part in group if self.files.live_rows(part)]
        old_rows = (batch for part in filled for batch in self._read(part, self.layout.columns))
        added = self.added + self.files.write(chain(old_rows, self._new_rows()), self.layout.columns)
        added += [part.file for part in staying if part.new]
        added += [self.files.write_deletes(part) for part in staying if part.is_hit]
        cleanup.delete(self.files.io, set(self.files.written) - {file.file_path for file in added})
        needed = {part.file.file_path for part in staying}
        needed |= {file.file_path for part in staying if not part.is_hit for file in part.delete_files}
        return Delta(added, [file for file in self.contents.files() if file.file_path not in needed])

    def _filled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns old rows with the defaults of the new columns filled in."""
        for id_, text in self.write.schema_update.initial_defaults.items():
            if (column := self.layout.column(id_)).label not in batch.schema.names:
                continue
            fill = typed(pa.array([text], STRING), column.type)
            if fill.misfits is not None:
                raise TableError(
                    f"The default of column {column.name} does not fit {column.type}.", "Reload the table."
                )
            batch = with_column(batch, column.label, pa.repeat(fill.values[0], batch.num_rows))
        return batch
