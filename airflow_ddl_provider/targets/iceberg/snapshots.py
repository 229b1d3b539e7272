"""Reads and writes snapshots. pyiceberg writes no delete files, so this module puts the manifests together itself."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
)
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries

from airflow_ddl_provider.model.errors import ReloadNeeded, TableError
from airflow_ddl_provider.targets.iceberg.failures import file_lost
from airflow_ddl_provider.targets.iceberg.files import Files, Part
from airflow_ddl_provider.targets.iceberg.manifests import read_entries, read_list, write_list, write_manifest
from airflow_ddl_provider.targets.iceberg.partitions import is_bound

MAX_MANIFESTS = 12
"""Above this number, a commit that adds or removes files merges the manifests into one of each kind."""
SHORT_MANIFEST_FILES = 32
"""A manifest of so few files is merged into the next of its kind. Each costs every reader and every cycle a request."""


class Contents:
    """The files of a snapshot. Its manifests are read only if something asks for them."""

    def __init__(self, io: FileIO, snapshot: Snapshot | None, tolerant: bool = False) -> None:
        """With `tolerant`, skips unreadable files instead of raising ReloadNeeded. Use it to replace all rows."""
        self._io, self._tolerant = io, tolerant
        self.snapshot = snapshot
        self.damaged = False
        self.lost_rows: list[str] = []
        """The missing files that listed data files."""
        self.manifests: list[ManifestFile] = []
        self._entries: dict[str, list[ManifestEntry]] = {}
        if snapshot:
            with self._reading(snapshot.manifest_list, lists_rows=True):
                self.manifests = read_list(io, snapshot.manifest_list)

    @contextmanager
    def _reading(self, path: str, lists_rows: bool) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, EOFError):
            if not self._tolerant:
                raise file_lost(path) from None
            self.damaged = True
            self.lost_rows += [path] if lists_rows else []

    def entries(self, manifest: ManifestFile) -> list[ManifestEntry]:
        if (path := manifest.manifest_path) not in self._entries:
            entries = []
            with self._reading(path, lists_rows=manifest.content == ManifestContent.DATA):
                entries = read_entries(self._io, manifest)
            self._entries[path] = entries
        return self._entries[path]

    @property
    def has_delete_files(self) -> bool:
        deletes = (manifest for manifest in self.manifests if manifest.content == ManifestContent.DELETES)
        return any(manifest.has_added_files() or manifest.has_existing_files() for manifest in deletes)

    def files(self) -> list[DataFile]:
        return [entry.data_file for manifest in self.manifests for entry in self.entries(manifest)]

    def parts(self) -> list[Part]:
        deletes, data = DeleteFileIndex(), []
        for entry in (entry for manifest in self.manifests for entry in self.entries(manifest)):
            file = entry.data_file
            if file.content == DataFileContent.EQUALITY_DELETES or file.file_format != FileFormat.PARQUET:
                if not self._tolerant:
                    raise ReloadNeeded("the target table has equality deletes, or files that are not Parquet")
                if file.content != DataFileContent.DATA:
                    continue
                raise TableError(
                    "The target table has kept columns in data files that are not Parquet.",
                    "Rewrite its files as Parquet with another engine.",
                )
            if file.content == DataFileContent.DATA:
                data.append(entry)
            else:
                deletes.add_delete_file(entry, file.partition)
        parts = []
        for entry in data:
            file, sequence = entry.data_file, entry.sequence_number or 0
            parts.append(Part(file, list(deletes.for_data_file(sequence, file, file.partition)), sequence))
        return parts


@dataclass
class Delta:
    added: list[DataFile] = field(default_factory=list)
    removed: list[DataFile] = field(default_factory=list)
    traceless: bool = False
    """Write every manifest anew, with no entry for a removed file. Such an entry has its partition's values."""


def write_snapshot(
    files: Files, metadata: TableMetadata, contents: Contents, delta: Delta, schema_id: int, operation: Operation | None
) -> Snapshot:
    """Writes the manifests of the snapshot that follows `contents`, and returns that snapshot uncommitted."""
    snapshot_id, parent = metadata.new_snapshot_id(), contents.snapshot
    if contents.damaged:
        # All rows are being replaced. Start from an empty table, because the lost files cannot be listed as removed.
        contents, delta, operation = Contents(files.io, None), Delta(delta.added), Operation.OVERWRITE
    gone = {file.file_path for file in delta.removed}
    merged = _to_merge(contents.manifests, delta)
    if delta.traceless:
        merged = {manifest.manifest_path for manifest in contents.manifests}
    manifests: list[ManifestFile] = []
    groups: dict[tuple[ManifestContent, int], list[ManifestEntry]] = defaultdict(list)

    def entry(file: DataFile, status: ManifestEntryStatus, old: ManifestEntry | None) -> None:
        if delta.traceless and status == ManifestEntryStatus.DELETED:
            return
        groups[_kind(file)].append(
            ManifestEntry.from_args(
                status=status,
                snapshot_id=old.snapshot_id if old and status == ManifestEntryStatus.EXISTING else snapshot_id,
                sequence_number=old and old.sequence_number,
                file_sequence_number=old and old.file_sequence_number,
                data_file=_without_bounds(file) if status == ManifestEntryStatus.DELETED else file,
            )
        )

    for manifest in contents.manifests:
        if not is_bound(metadata.specs()[manifest.partition_spec_id], files.schema):
            # Its files are all being removed, and readers could not interpret their partitions any more.
            continue
        if manifest.manifest_path in merged or (
            gone and any(old.data_file.file_path in gone for old in contents.entries(manifest))
        ):
            for old in contents.entries(manifest):
                removed = old.data_file.file_path in gone
                entry(old.data_file, ManifestEntryStatus.DELETED if removed else ManifestEntryStatus.EXISTING, old)
        elif manifest.has_added_files() or manifest.has_existing_files():
            manifests.append(manifest)
    for file in delta.added:
        entry(file, ManifestEntryStatus.ADDED, None)
    for (content, spec_id), entries in groups.items():
        if (
            files.options.copy_on_write
            and content == ManifestContent.DELETES
            and all(e.status == ManifestEntryStatus.DELETED for e in entries)
        ):
            # A reader that knows no delete files may refuse even a manifest that says they are gone.
            continue
        output = files.io.new_output(_metadata_path(files, f"{files.prefix}{uuid.uuid4().hex}-m0.avro"))
        manifests.insert(
            0, write_manifest(output, content, metadata.specs()[spec_id], files.schema, snapshot_id, entries)
        )
    sequence_number, parent_id = metadata.next_sequence_number(), parent.snapshot_id if parent else None
    path = _metadata_path(files, f"snap-{snapshot_id}-0-{files.prefix}{uuid.uuid4().hex}.avro")
    write_list(files.io.new_output(path), snapshot_id, parent_id, sequence_number, manifests)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=sequence_number,
        manifest_list=path,
        summary=_summary(delta, contents.snapshot, operation),
        schema_id=schema_id,
    )


def _kind(file: DataFile) -> tuple[ManifestContent, int]:
    """Returns what the files of one manifest have in common."""
    return ManifestContent.DATA if file.content == DataFileContent.DATA else ManifestContent.DELETES, file.spec_id


def _to_merge(manifests: Sequence[ManifestFile], delta: Delta) -> set[str]:
    """Returns the paths of the manifests whose entries go into those that the commit writes."""
    written = set(map(_kind, (*delta.added, *delta.removed)))
    if not written or len(manifests) <= MAX_MANIFESTS:
        manifests = [
            m
            for m in manifests
            if (m.content, m.partition_spec_id) in written
            and (m.added_files_count or 0) + (m.existing_files_count or 0) <= SHORT_MANIFEST_FILES
        ]
    return {manifest.manifest_path for manifest in manifests}


def _without_bounds(file: DataFile) -> DataFile:
    """Returns a removed file's entry without its bounds, which may hold values of a column that is being purged."""
    names = ("content", "file_path", "file_format", "partition", "record_count", "file_size_in_bytes")
    return DataFile.from_args(**{name: getattr(file, name) for name in names})


def _metadata_path(files: Files, name: str) -> str:
    files.written.append(files.locations.new_metadata_location(name))
    return files.written[-1]


def _summary(delta: Delta, parent: Snapshot | None, operation: Operation | None) -> Summary:
    # Counted as if unpartitioned: a summary by partition would copy values into the table's metadata.
    collector = SnapshotSummaryCollector()
    for file in delta.added:
        collector.metrics.add_file(file)
    for file in delta.removed:
        collector.metrics.remove_file(file)
    appending = not delta.removed and all(file.content == DataFileContent.DATA for file in delta.added)
    summary = Summary(Operation.APPEND if appending else Operation.OVERWRITE, **collector.metrics.to_dict())
    summary = update_snapshot_summaries(summary, parent.summary if parent else None)
    return Summary(operation or summary.operation, **summary.additional_properties)


def paths_of(io: FileIO, snapshots: Iterable[Snapshot], tolerant: bool = False) -> set[str]:
    """Returns every file that these snapshots use. With `tolerant`, unreadable manifests are skipped."""
    paths: set[str] = set()
    for snapshot in snapshots:
        paths.add(snapshot.manifest_list)
        contents = Contents(io, snapshot, tolerant)
        fresh = [manifest for manifest in contents.manifests if manifest.manifest_path not in paths]
        paths.update(manifest.manifest_path for manifest in fresh)
        paths.update(entry.data_file.file_path for manifest in fresh for entry in contents.entries(manifest))
    return paths
