"""Compacts files, expires snapshots and erases a table's history."""

from __future__ import annotations

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import islice

from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.table.update import RemovePartitionStatisticsUpdate, RemoveSnapshotRefUpdate, RemoveSnapshotsUpdate
from pyiceberg.typedef import Record

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import TableLayout
from airflow_ddl_provider.model.table_properties import SNAPSHOT_AGE, SNAPSHOT_COUNT
from airflow_ddl_provider.targets.iceberg import cleanup, orphans
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit, fence, files_of
from airflow_ddl_provider.targets.iceberg.failures import FileLost, file_name
from airflow_ddl_provider.targets.iceberg.files import Part
from airflow_ddl_provider.targets.iceberg.merge import worth_joining
from airflow_ddl_provider.targets.iceberg.properties import FILE_BYTES, number
from airflow_ddl_provider.targets.iceberg.snapshots import Delta, paths_of
from airflow_ddl_provider.targets.iceberg.stamps import ERASING, SNAPSHOT

DELETED_SHARE = 0.02
"""A file is rewritten once this share of its rows is deleted, because each deleted position slows readers down."""
COMPACTION_BYTES = 8 * FILE_BYTES
"""The most that one compaction rewrites. Its work is lost if a cycle commits meanwhile."""
_WITH_VALUES = (".parquet", ".avro", ".metadata.json", ".stats", ".puffin")


def compact(table: Table, layout: TableLayout) -> int:
    """Rewrites small files, and those with many deletes or an old partition spec. Returns how many it replaced."""
    commit = IcebergCommit(table, files_of(table))
    files, parts = commit.files, commit.contents.parts()
    groups: dict[tuple[int, Record], list[Part]] = defaultdict(list)
    for part in parts:
        groups[part.file.spec_id, part.file.partition].append(part)
    chosen: list[Part] = []
    size, small_bytes = 0, min(files.options.file_bytes, FILE_BYTES) // 8
    share = 0 if files.options.copy_on_write else DELETED_SHARE
    for (spec_id, _), group in groups.items():
        moved = spec_id != files.spec.spec_id
        worn = [part for part in group if moved or len(files.gone(part)) > share * part.file.record_count]
        small = [part for part in group if part not in worn and part.file.file_size_in_bytes < small_bytes]
        small = worth_joining(small, sum(map(files.live_rows, worn)))
        # Taking the oldest first keeps ascending keys together, so the new files have narrow bounds.
        for part in sorted(worn + small, key=lambda part: part.sequence):
            if size < COMPACTION_BYTES:
                chosen.append(part)
                size += part.file.file_size_in_bytes
    if not chosen:
        return 0
    with commit.preparing():
        added = files.write((batch for part in chosen for batch in files.read(part, layout.columns)), layout.columns)
        needed = {file.file_path for part in set(parts) - set(chosen) for file in (part.file, *part.delete_files)}
        removed = [file for file in commit.contents.files() if file.file_path not in needed]
        commit.add_snapshot(Delta(added, removed), Operation.REPLACE)
    commit.send()
    return len(removed)


def vouch(table: Table) -> None:
    """Records that other engines' compactions changed no row, while the table's history still proves it."""
    if table.properties[SNAPSHOT] != str(current := table.metadata.current_snapshot_id):
        commit = IcebergCommit(table, files_of(table))
        commit.set_properties({SNAPSHOT: str(current)})
        commit.send()


def expire(table: Table, keep: timedelta, asked: Mapping[str, str]) -> list[Snapshot]:
    """Removes old snapshots with their files, and returns them. `asked`, the options' properties, overrule `keep`."""
    milliseconds = number(asked, SNAPSHOT_AGE) or keep.total_seconds() * 1000
    old = _expired(table, milliseconds, number(asked, SNAPSHOT_COUNT) or 1, int(table.properties[SNAPSHOT]))
    if not (cleanup.may_delete(table) and old):
        return []
    try:
        paths = paths_of(table.io, old)
    except FileLost:
        # What the lost file listed can only be found as orphans.
        orphans.forget(table)
        paths = paths_of(table.io, old, tolerant=True)
    commit = IcebergCommit(table, files_of(table))
    commit.updates.append(RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id for snapshot in old]))
    commit.send()
    newest = max(snapshot.sequence_number or 0 for snapshot in old)
    cleanup.delete_unless_in(table, paths, lambda: _sharing_files(table, newest))
    return old


def _sharing_files(table: Table, sequence: int) -> list[Snapshot]:
    """Returns snapshots that together use every file which the table still has from this sequence number or before.

    A later snapshot of ours has only new files beside its parent's, so it need not be read. Other engines may add an
    old file again, and so may we after a rollback, when the parent is not the snapshot just before.
    """
    prefix, numbers = files_of(table).prefix, {s.snapshot_id: s.sequence_number or 0 for s in table.snapshots()}
    return [
        s
        for s in table.snapshots()
        if numbers[s.snapshot_id] <= sequence
        or numbers.get(s.parent_snapshot_id or 0) != numbers[s.snapshot_id] - 1
        or prefix not in file_name(s.manifest_list)
        or s.snapshot_id == table.metadata.current_snapshot_id
    ]


def erase_history(table: Table, tags: Collection[str] = ()) -> None:
    """Removes every snapshot but the current one and those of these tags, and deletes the files that none uses."""
    paths = _older_files(table)
    fence(table, traceless=True)
    table.refresh()
    spared = {name: ref.snapshot_id for name, ref in table.refs().items() if name == MAIN_BRANCH or name in tags}
    old = [snapshot for snapshot in table.snapshots() if snapshot.snapshot_id not in spared.values()]
    paths |= {file.statistics_path for file in (*table.metadata.statistics, *table.metadata.partition_statistics)}
    paths |= paths_of(table.io, old, tolerant=True)
    if unfinished := table.properties.get(ERASING):
        with suppress(FileNotFoundError), table.io.new_input(unfinished).open() as stream:
            paths |= {unfinished, *json.loads(stream.read())}
    # Save the paths first. If we crash after removing the snapshots, the next purge deletes the files on this list.
    pending = table.location_provider().new_metadata_location(f"{uuid.uuid4()}-erasing.json")
    with table.io.new_output(pending).create(overwrite=True) as output:
        output.write(json.dumps(sorted(paths)).encode())
    commit = IcebergCommit(table, files_of(table))
    commit.set_properties({ERASING: pending})
    for statistics in table.metadata.partition_statistics:
        commit.updates.append(RemovePartitionStatisticsUpdate(snapshot_id=statistics.snapshot_id))
    commit.updates += [RemoveSnapshotRefUpdate(ref_name=name) for name in table.refs() if name not in spared]
    commit.updates += [RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id for snapshot in old])] if old else []
    commit.send()
    if paths and not cleanup.delete_unused(table, paths):
        raise TableError(f"The earlier files of {'.'.join(table.name())} could not be deleted.", "Try again.")
    earlier = (entry.metadata_file for entry in table.metadata.metadata_log)
    cleanup.delete(table.io, [path for path in earlier if _names_partitions(table, path)])
    commit = IcebergCommit(table, files_of(table))
    commit.remove_properties([ERASING])
    commit.send()
    cleanup.delete(table.io, [pending])


def _names_partitions(table: Table, path: str) -> bool:
    """Returns whether a metadata file has values: those of a summary by partition, as other engines can write."""
    try:
        snapshots = FromInputFile.table_metadata(table.io.new_input(path)).snapshots
    except FileNotFoundError:
        return False
    return any(
        name.startswith("partitions.") for s in snapshots if s.summary for name in s.summary.additional_properties
    )


def _older_files(table: Table) -> set[str]:
    """Returns the table's files that are older than its current snapshot, including those of killed workers.

    A younger file may belong to a compaction that is still running.
    """
    own, prefix, snapshot = orphans.has_own_folder(table), files_of(table).prefix, table.current_snapshot()
    written_at = cleanup.listing(table.io, table.location())
    cutoff = written_at.get(snapshot.manifest_list, time.time()) if snapshot else 0
    return {
        path
        for path, at in written_at.items()
        if at <= cutoff and path.endswith(_WITH_VALUES) and (own or prefix in file_name(path))
    }


def _expired(table: Table, milliseconds: float, at_least: int, stamped: int) -> list[Snapshot]:
    """Returns the old snapshots that no tag or branch needs. The stamp's snapshot and all later ones are kept."""
    spared = {
        stamped,
        *(s.snapshot_id for s in islice(ancestors_of(table.current_snapshot(), table.metadata), at_least)),
    }
    for name, ref in table.refs().items():
        spared.add(ref.snapshot_id)
        if name != MAIN_BRANCH and ref.snapshot_ref_type == "branch":
            spared |= {s.snapshot_id for s in ancestors_of(table.snapshot_by_id(ref.snapshot_id), table.metadata)}
    snapshots, before = table.snapshots(), time.time() * 1000 - milliseconds
    ours = next((s.sequence_number or 0 for s in snapshots if s.snapshot_id == stamped), 0)
    # A snapshot's age counts from when it was replaced: a reader may have begun on it just before.
    replaced_at = {s.parent_snapshot_id: s.timestamp_ms for s in snapshots}
    return [
        s
        for s in snapshots
        if s.snapshot_id not in spared
        and (s.sequence_number or 0) < ours
        and replaced_at.get(s.snapshot_id, s.timestamp_ms) <= before
    ]
