"""Compaction, snapshot expiry and orphan files."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import timedelta

from pyarrow.fs import FileSelector, FileType
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.table.update import RemoveSnapshotRefUpdate, RemoveSnapshotsUpdate
from pyiceberg.typedef import Record

from airflow_ddl_provider.model.layout import Layout
from airflow_ddl_provider.targets.iceberg.commits import OWN_FOLDER, SNAPSHOT, Commit, files_of
from airflow_ddl_provider.targets.iceberg.files import FILE_BYTES, Part
from airflow_ddl_provider.targets.iceberg.snapshots import Delta, paths_of

DELETED_SHARE = 0.02
"""A file is written again once this much of it is deleted: readers pay for each position."""
COMPACTION_BYTES = 8 * FILE_BYTES
"""The most that one compaction rewrites, since any cycle that commits meanwhile makes it void."""
ORPHAN_AGE = timedelta(days=3)
"""A younger file may belong to a commit that is still being prepared."""


def compact(table: Table, layout: Layout) -> int:
    """Returns the number of files replaced."""
    commit = Commit(table, files_of(table))
    files, parts = commit.files, commit.contents.parts()
    groups: dict[tuple[int, Record], list[Part]] = defaultdict(list)
    for part in parts:
        groups[part.file.spec_id, part.file.partition].append(part)
    chosen: list[Part] = []
    size = 0
    for (spec_id, _), group in groups.items():
        moved = spec_id != files.spec.spec_id
        worn = [part for part in group if moved or len(files.gone(part)) > DELETED_SHARE * part.file.record_count]
        small = [part for part in group if part not in worn and part.file.file_size_in_bytes < FILE_BYTES // 8]
        # Oldest first, which keeps rising keys together, and so their bounds narrow.
        for part in sorted(worn + small, key=lambda part: part.sequence) if worn or len(small) > 1 else ():
            if size < COMPACTION_BYTES:
                chosen.append(part)
                size += part.file.file_size_in_bytes
    if not chosen:
        return 0
    with commit.preparing():
        added = files.write((batch for part in chosen for batch in files.read(part, layout.slots)), layout.slots)
        needed = {file.file_path for part in set(parts) - set(chosen) for file in (part.file, *part.delete_files)}
        removed = [file for file in commit.contents.files() if file.file_path not in needed]
        commit.add_snapshot(Delta(added, removed), Operation.REPLACE)
    commit.send()
    return len(removed)


def expire(table: Table, keep: timedelta) -> int:
    if old := _expired(table, keep, int(table.properties[SNAPSHOT])):
        doomed = paths_of(table.io, old)
        commit = Commit(table, files_of(table))
        commit.updates.append(RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id for snapshot in old]))
        commit.send()
        # Read afresh, because someone may have tagged a snapshot meanwhile.
        commit.files.remove(doomed - paths_of(table.io, table.refresh().snapshots()))
    return len(old)


def erase_history(table: Table) -> None:
    """Leave only the current snapshot, and its files."""
    # Orphans go whatever their age. The snapshot that follows voids any compaction that has lost a file by that.
    remove_orphans(table, (), timedelta(0))
    commit = Commit(table, files_of(table))
    commit.add_snapshot(Delta(), Operation.REPLACE)
    commit.send()
    table.refresh()
    old = [snapshot for snapshot in table.snapshots() if snapshot.snapshot_id != table.metadata.current_snapshot_id]
    doomed = paths_of(table.io, old) - paths_of(table.io, filter(None, [table.current_snapshot()]))
    commit = Commit(table, files_of(table))
    commit.updates += [RemoveSnapshotRefUpdate(ref_name=name) for name in table.refs() if name != MAIN_BRANCH]
    commit.updates += [RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id for snapshot in old])] if old else []
    # Data files first: if we die here, the old snapshots still list whatever is left to erase.
    commit.files.remove(path for path in doomed if path.endswith(".parquet"))
    commit.send()
    commit.files.remove(doomed)


def _expired(table: Table, keep: timedelta, stamped: int) -> list[Snapshot]:
    """Old snapshots that no tag or branch needs. Those since the stamp's stay, because they vouch for the stamp."""
    spared = {stamped}
    for name, ref in table.refs().items():
        spared.add(ref.snapshot_id)
        if name != MAIN_BRANCH and ref.snapshot_ref_type == "branch":
            spared |= {s.snapshot_id for s in ancestors_of(table.snapshot_by_id(ref.snapshot_id), table.metadata)}
    snapshots, before = table.snapshots(), (time.time() - keep.total_seconds()) * 1000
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


def remove_orphans(table: Table, spared: Collection[str], age: timedelta = ORPHAN_AGE) -> int:
    if table.properties.get(OWN_FOLDER) != table.location():
        return 0
    orphans = list(_orphans(table, spared, age))
    files_of(table).remove(orphans)
    return len(orphans)


def _orphans(table: Table, spared: Collection[str], age: timedelta) -> Iterator[str]:
    """Files in the table's folder that nothing refers to. They are told by their names, which are unique."""
    metadata = table.metadata
    needed = {*paths_of(table.io, table.snapshots()), *spared, table.metadata_location}
    needed |= {entry.metadata_file for entry in metadata.metadata_log}
    needed |= {file.statistics_path for file in (*metadata.statistics, *metadata.partition_statistics)}
    names = {path.rpartition("/")[2] for path in needed}
    io = table.io if isinstance(table.io, PyArrowFileIO) else PyArrowFileIO(table.io.properties)
    scheme, host, folder = io.parse_location(metadata.location, io.properties)
    for file in io.fs_by_scheme(scheme, host).get_file_info(FileSelector(folder, recursive=True)):
        ours = file.type == FileType.File and file.base_name.endswith((".parquet", ".avro", ".metadata.json"))
        if ours and file.base_name not in names and file.mtime_ns / 1e9 <= time.time() - age.total_seconds():
            yield metadata.location + file.path.removeprefix(folder)
