"""Stores the stamp in a table's properties, and checks whether it still describes the table's rows."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator
from contextlib import suppress

from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import InspectedTable, Stamp, TableIdentifier
from airflow_ddl_provider.targets.iceberg import schemas
from airflow_ddl_provider.targets.iceberg.failures import file_lost

STAMP = f"{schemas.PREFIX}stamp"
SNAPSHOT = f"{schemas.PREFIX}snapshot"
"""The snapshot that the stamp was committed with, or a later one that has the same rows."""
LOAD = f"{schemas.PREFIX}load"
"""The last load that was published."""
PARTITIONED = f"{schemas.PREFIX}partitioned"
OWN_FOLDER = f"{schemas.PREFIX}own_folder"
"""The location, if we made it for this table alone. An orphan file in it can then only be ours."""
PLACEHOLDER = f"{schemas.PREFIX}placeholder"
"""Marks a table that we created empty, until its first load is committed."""
ERASING = f"{schemas.PREFIX}erasing"
"""The path of a list of the files that a purge has yet to delete."""

PLAIN_STAMP_BYTES = 100_000
"""A larger stamp is compressed, because Glue limits a property to 512,000 bytes."""
_COMPRESSED = "zlib:"


def encode(stamp: Stamp) -> str:
    text = to_json(stamp)
    if len(raw := text.encode()) <= PLAIN_STAMP_BYTES:
        return text
    return _COMPRESSED + base64.b64encode(zlib.compress(raw)).decode()


def stamp_of(table: Table) -> Stamp | None:
    if (text := table.properties.get(STAMP)) is None:
        return None
    if text.startswith(_COMPRESSED):
        text = zlib.decompress(base64.b64decode(text.removeprefix(_COMPRESSED))).decode()
    return from_json(Stamp, text)


def found_at(identifier: TableIdentifier, table: Table, check_files: bool = True) -> InspectedTable:
    lost = _lost_manifest_list(table) if check_files else None
    stamp = stamp_of(table)
    layout = schemas.layout_of(identifier, table.schema(), table.metadata.last_column_id)
    return InspectedTable(
        layout, stamp, enforces_key=False, disturbed=(lost or _foreign_change(table)) if stamp else None
    )


def require_version_2(identifier: TableIdentifier, table: Table) -> None:
    if table.format_version != 2:
        upgrade = "Set its property format-version to 2"
        recreate = "A table cannot go back to version 2. Move it away, so that it is created anew"
        raise TableError(
            f"The Iceberg table {identifier} is of format version {table.format_version}, and we write only version 2.",
            f"{upgrade if table.format_version == 1 else recreate}, "
            "or choose another name with TableOptions(target_name=...).",
        )


def _lost_manifest_list(table: Table) -> str | None:
    while STAMP in table.properties and (snapshot := table.current_snapshot()):
        if table.io.new_input(snapshot.manifest_list).exists():
            break
        # The snapshot may have been replaced and expired since the table was loaded.
        if table.refresh().metadata.current_snapshot_id == snapshot.snapshot_id:
            return file_lost(snapshot.manifest_list).cause
    return None


def _foreign_change(table: Table) -> str | None:
    """Returns why the rows may differ from the stamp, or None if only compactions have followed its snapshot.

    The stamp alone cannot show this, because a rollback leaves the table's properties as they are.
    """
    ours, at = int(table.properties.get(SNAPSHOT, 0)), table.metadata.current_snapshot_id
    history = _History(table)
    while at != ours:
        snapshot = history.snapshot(at) if at is not None else None
        if snapshot is None or snapshot.summary is None or snapshot.summary.operation != Operation.REPLACE:
            return "the target table was rolled back, or someone else wrote to it"
        at = snapshot.parent_snapshot_id
    return None


class _History:
    """Finds snapshots by id. Expired ones are read from the table's earlier metadata files."""

    def __init__(self, table: Table) -> None:
        self._versions = _versions(table)
        self._known: dict[int, Snapshot] = {}

    def snapshot(self, id_: int) -> Snapshot | None:
        """Returns a snapshot with its parent's id. pyiceberg clears that id in later metadata if the parent expires."""
        while id_ not in self._known and (metadata := next(self._versions, None)):
            self._known |= {s.snapshot_id: s for s in metadata.snapshots if s.parent_snapshot_id is not None}
        return self._known.get(id_)


def _versions(table: Table) -> Iterator[TableMetadata]:
    """Yields the table's metadata, newest first, back to the commit of its stamp."""
    yield table.metadata
    for entry in reversed(table.metadata.metadata_log):
        with suppress(FileNotFoundError, PermissionError):
            metadata = FromInputFile.table_metadata(table.io.new_input(entry.metadata_file))
            if metadata.properties.get(SNAPSHOT) != table.properties.get(SNAPSHOT):
                return
            yield metadata
