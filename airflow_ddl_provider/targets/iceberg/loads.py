"""Stages the ranges of a load as data files, which no snapshot lists until the load is published."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.table.locations import load_location_provider

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import ReloadNeeded, TransientError
from airflow_ddl_provider.model.layout import Role, SchemaUpdate, TableIdentifier, TableLayout
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Staged
from airflow_ddl_provider.targets.iceberg import cleanup, partitions, schemas, stamps, sync_columns
from airflow_ddl_provider.targets.iceberg.catalogs import Tables
from airflow_ddl_provider.targets.iceberg.commits import fence, files_of
from airflow_ddl_provider.targets.iceberg.failures import FileLost, file_name
from airflow_ddl_provider.targets.iceberg.files import Files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Handle:
    load_id: str
    identifier: TableIdentifier
    """The table's name during the load, or the name that a new table will get."""
    location: str
    """Empty for a first commit that stages nothing. Its folder is named after `load_id`."""
    sequence: int = 0
    """The table's sequence number when the load began."""
    began_at: datetime | None = None
    """The time that staged rows have in `synced_at`."""


@dataclass(frozen=True)
class _Receipt:
    paths: tuple[str, ...]
    spec: str
    """The signature of the partition spec that the files were written with."""


def begin(tables: Tables, load_id: str, schema_update: SchemaUpdate) -> Handle:
    identifier = (schema_update.before or schema_update.after).identifier
    table = tables.find(identifier) or tables.begin_creation(schema_update.after, None, load_id)[0]
    stamps.require_version_2(identifier, table)
    return Handle(load_id, identifier, table.location(), table.metadata.next_sequence_number() - 1, datetime.now(UTC))


def stage(tables: Tables, handle: Handle, layout: TableLayout, rows: Spool) -> str:
    """Writes one range, and returns its receipt."""
    if (table := tables.load(handle.identifier)) is not None:
        files = files_of(table, layout)
    else:
        schema = schemas.schema_of(layout, None)
        spec = partitions.spec_for(None, layout, schema, False)
        properties = dict(layout.properties)
        locations = load_location_provider(handle.location, properties)
        files = Files(
            tables.io_before_creation(handle.identifier, handle.location), locations, schema, properties, spec
        )
    stamped = (sync_columns.stamped(batch, layout, handle.began_at) for batch in rows)
    paths = tuple(file.file_path for file in files.write(stamped, [*layout.replicated, *layout.having(Role.SYNC)]))
    return to_json(_Receipt(paths, partitions.signature(files.spec)))


def withdraw(tables: Tables, handle: Handle, receipt: str) -> None:
    """Deletes the files of a range whose receipt the ledger did not accept."""
    table, paths = tables.load(handle.identifier), _paths([receipt])
    if table is not None and _is_table_of(table, handle, paths):
        cleanup.delete_unused(table, paths, handle.sequence)
    else:
        _discard_without_table(tables, handle, paths)


def discard(tables: Tables, handle: Handle, receipts: Sequence[str]) -> None:
    """Deletes the files of an abandoned load, unless the table shows that the load was published after all."""
    if handle.sequence and not receipts:
        return
    table = tables.find(handle.identifier)
    if table is not None and table.properties.get(stamps.LOAD) == handle.load_id:
        return
    if _empty_own_folder(tables, handle) or not (paths := _paths(receipts)):
        return
    if table is not None and _is_table_of(table, handle, paths):
        if _void_pending_commits(handle.identifier, table):
            cleanup.delete_unused(table, paths, handle.sequence)
    elif not handle.sequence:
        # If the table existed and has been renamed, its upkeep removes the files later as orphans.
        _discard_without_table(tables, handle, paths)


def _empty_own_folder(tables: Tables, handle: Handle) -> bool:
    """Deletes the files in the folder of a table that was never created, where no table's upkeep would find them.

    Returns False if there is no such folder, because the catalog chose it or the table has it.
    """
    folder = handle.location or tables.own_folder(handle.identifier, handle.load_id)
    if handle.sequence or not (folder and folder.endswith(f"-{handle.load_id[:12]}")):
        return False
    table = tables.load(handle.identifier)
    if table is not None and folder in (table.location(), table.properties.get(stamps.OWN_FOLDER)):
        return False
    io = table.io if table else tables.io_before_creation(handle.identifier, folder)
    paths = cleanup.listing(io, folder)
    # A commit in one piece was not sent if its metadata file is missing, which we write before we call the catalog.
    evidence = ".avro" if handle.location else ".metadata.json"
    if any(path.endswith(".avro") for path in paths) and any(path.endswith(evidence) for path in paths):
        # The table may have been created, and moved since. Or this ledger is a clone, and the table another's.
        log.warning(
            "The rows in %s stay, since a table may have that location. If none has, delete the folder.", folder
        )
    else:
        cleanup.delete(io, paths)
    return True


def _is_table_of(table: Table, handle: Handle, paths: Sequence[str]) -> bool:
    """Whether the files were staged for this table. A REST catalog may give a new table a renamed one's folder."""
    if table.location() != handle.location:
        return False
    prefix = files_of(table).prefix
    return table.properties.get(stamps.OWN_FOLDER) == handle.location or all(prefix in file_name(p) for p in paths)


def _void_pending_commits(identifier: TableIdentifier, table: Table) -> bool:
    """Makes any commit of ours that is still in flight fail. Returns False if the table is no longer ours to write."""
    found = stamps.found_at(identifier, table)
    if not found.stamp or found.disturbed or table.format_version != 2:
        return False
    fence(table)
    return True


def _discard_without_table(tables: Tables, handle: Handle, paths: Sequence[str]) -> None:
    """Deletes staged files whose table cannot be found, unless a manifest is new enough to refer to them."""
    table = tables.load(handle.identifier)
    io = table.io if table else tables.io_before_creation(handle.identifier, handle.location)
    written_at = cleanup.listing(io, handle.location)
    times = [written_at[path] for path in paths if path in written_at]
    if times and not any(path.endswith(".avro") and at >= min(times) for path, at in written_at.items()):
        cleanup.delete(io, paths)


def require_kept(identifier: TableIdentifier, files: Files, added: Sequence[DataFile]) -> None:
    """Raises TransientError if a new table's folder has been emptied, by a cycle that took this worker for dead."""
    paths = {file.file_path for file in added}
    oldest = next((path for path in (*files.written, *paths) if path in paths), None)
    if oldest and not files.io.new_input(oldest).exists():
        raise TransientError(f"The files for the new table {identifier} were deleted before it could be created.")


def _paths(receipts: Sequence[str]) -> list[str]:
    return [path for receipt in receipts for path in from_json(_Receipt, receipt).paths]


def staged_paths(staged: Staged | None) -> list[str]:
    return _paths(staged.receipts) if staged else []


def staged_files(files: Files, staged: Staged) -> list[DataFile]:
    if any(from_json(_Receipt, receipt).spec != partitions.signature(files.spec) for receipt in staged.receipts):
        raise ReloadNeeded("the target table was partitioned anew during the load")
    try:
        return [files.describe(path) for path in staged_paths(staged)]
    except FileLost:
        raise ReloadNeeded("a file of the load is gone") from None
