"""Deletes files. If a commit may refer to a file, the catalog must first show that no snapshot uses it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from pyarrow.fs import FileSelector, FileType
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.targets.iceberg.failures import FileLost, file_name
from airflow_ddl_provider.targets.iceberg.snapshots import Contents

log = logging.getLogger(__name__)


def may_delete(table: Table) -> bool:
    """Whether the table owns its files. `gc.enabled=false` says that other tables may share them."""
    return table.properties.get("gc.enabled", "true").lower() == "true"


def delete(io: FileIO, paths: Iterable[str]) -> None:
    """Deletes files without asking the catalog. Use it only for files that no commit can refer to."""
    for path in paths:
        with suppress(FileNotFoundError):
            io.delete(path)


def delete_unused(table: Table, paths: Collection[str], after: int = 0) -> int:
    """Refreshes the table, and deletes those of the files that it does not use. Returns how many were deleted.

    `after` is a sequence number that the table had before the files were written. Earlier snapshots are not read.
    """

    def possible_users() -> list[Snapshot]:
        current = table.metadata.current_snapshot_id
        return [
            s for s in table.snapshots() if not after or (s.sequence_number or 0) > after or s.snapshot_id == current
        ]

    return len(delete_unless_in(table, paths, possible_users) or ())


def delete_unless_in(
    table: Table, paths: Collection[str], snapshots: Callable[[], Iterable[Snapshot]]
) -> list[str] | None:
    """Refreshes the table, and deletes the files that neither its metadata nor any of `snapshots()` uses.

    The snapshots are read in their order, until every file has been found in one. Returns the deleted files, or None
    if it may delete none.
    """
    if not paths:
        return []
    if not may_delete(table.refresh()):
        return None
    metadata = table.metadata
    used = [table.metadata_location, *(entry.metadata_file for entry in metadata.metadata_log)]
    used += [file.statistics_path for file in (*metadata.statistics, *metadata.partition_statistics)]
    used += [snapshot.manifest_list for snapshot in table.snapshots()]
    # Compare file names, which are unique, because engines write one path in several ways, such as s3:// and s3a://.
    names = set(map(file_name, paths)) - set(map(file_name, used))
    metadata_files = {name for name in names if name.endswith(".metadata.json")}
    try:
        names = metadata_files | _not_in(table.io, snapshots(), names - metadata_files)
    except FileLost as lost:
        log.warning("%s: no file is deleted, because %s.", ".".join(table.name()), lost.cause)
        return None
    # Manifest lists go last. If we are killed, one that is left tells the next upkeep to look at every file.
    unused = sorted((path for path in paths if file_name(path) in names), key=is_manifest_list)
    delete(table.io, unused)
    return unused


def _not_in(io: FileIO, snapshots: Iterable[Snapshot], names: set[str]) -> set[str]:
    """Returns the names of the files that none of the snapshots has."""
    missing, read = set(names), set[str]()
    for snapshot in snapshots:
        if not missing:
            break
        contents = Contents(io, snapshot)
        for manifest in contents.manifests:
            if manifest.manifest_path not in read:
                read.add(manifest.manifest_path)
                missing.discard(file_name(manifest.manifest_path))
                missing.difference_update(file_name(e.data_file.file_path) for e in contents.entries(manifest))
    return missing


def is_manifest_list(path: str) -> bool:
    return file_name(path).startswith("snap-")


def listing(io: FileIO, location: str) -> dict[str, float]:
    """Returns each file in a table's data and metadata folders, with the store's time of its last write."""
    arrow = io if isinstance(io, PyArrowFileIO) else PyArrowFileIO(io.properties)
    scheme, host, folder = arrow.parse_location(location, arrow.properties)
    try:
        store = arrow.fs_by_scheme(scheme, host)
        return {
            location + file.path.removeprefix(folder): file.mtime_ns / 1e9
            for part in ("data", "metadata")
            for file in store.get_file_info(FileSelector(f"{folder}/{part}", allow_not_found=True, recursive=True))
            if file.type == FileType.File and file.mtime_ns is not None
        }
    except OSError as error:
        # Arrow gives the errors of S3 only as text.
        if not (isinstance(error, PermissionError) or "ACCESS_DENIED" in str(error)):
            raise
        raise TableError(
            f"We may not list the folder {location}, so the files in it that no table uses cannot be deleted.",
            "Give the target's role the right to list it, which is s3:ListBucket in S3, and try again.",
        ) from None
