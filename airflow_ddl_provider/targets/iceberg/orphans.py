"""Removes the files that nothing refers to, such as those of a killed worker."""

from __future__ import annotations

import time
import zlib
from collections.abc import Collection
from datetime import timedelta

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from airflow_ddl_provider.targets.iceberg import cleanup
from airflow_ddl_provider.targets.iceberg.failures import file_name
from airflow_ddl_provider.targets.iceberg.stamps import OWN_FOLDER

ORPHAN_AGE = timedelta(days=3)
"""A younger file may belong to a commit that is still being prepared."""
CHECKED = "metadata/ddl_provider-checked-files.zlib"
"""Names the old files that the last run found in use. It can only spare a file, so losing it costs only time."""


def has_own_folder(table: Table) -> bool:
    return table.properties.get(OWN_FOLDER) == table.location()


def remove(table: Table, spared: Collection[str], expired: Collection[Snapshot]) -> int:
    """Deletes the old files in the table's own folder that nothing refers to. `expired` is what this run removed."""
    if not (has_own_folder(table) and cleanup.may_delete(table)):
        return 0
    cutoff, spared_names = time.time() - ORPHAN_AGE.total_seconds(), set(map(file_name, spared))
    written_at, record = cleanup.listing(table.io, table.location()), f"{table.location()}/{CHECKED}"
    old = {
        path: name
        for path, at in written_at.items()
        if at <= cutoff
        and path.endswith((".parquet", ".avro", ".metadata.json"))
        and (name := file_name(path)) not in spared_names
    }
    checked = recorded = _read(table, record) if record in written_at else set()
    known = {file_name(snapshot.manifest_list) for snapshot in (*table.snapshots(), *expired)}
    if any(map(cleanup.is_manifest_list, {*recorded, *old.values()} - known)):
        # Another engine's expiry, or one of ours that was cut short, may have left files that were in use.
        checked = set()

    def likeliest_first() -> list[Snapshot]:
        return sorted(table.snapshots(), key=lambda s: (file_name(s.manifest_list) in checked, s.sequence_number or 0))

    deleted = cleanup.delete_unless_in(table, [path for path in old if old[path] not in checked], likeliest_first)
    if deleted is None:
        return 0
    # A metadata file leaves the table's log with no expiry, and finding that out reads nothing.
    in_use = {old[path] for path in old.keys() - deleted if not path.endswith(".json")}
    if in_use != recorded:
        with table.io.new_output(record).create(overwrite=True) as output:
            output.write(zlib.compress("\n".join(sorted(in_use)).encode()))
    return len(deleted)


def forget(table: Table) -> None:
    """Makes the next run look at every old file again."""
    cleanup.delete(table.io, [f"{table.location()}/{CHECKED}"])


def _read(table: Table, path: str) -> set[str]:
    try:
        with table.io.new_input(path).open() as stream:
            return set(zlib.decompress(stream.read()).decode().splitlines())
    except (FileNotFoundError, zlib.error):
        return set()
