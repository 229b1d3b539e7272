"""Reads what a table holds apart from its current rows, and takes rows out of a kept copy, which is a tag."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot

from airflow_ddl_provider.model.layout import TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.iceberg import schemas
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit, files_of
from airflow_ddl_provider.targets.iceberg.failures import FileLost
from airflow_ddl_provider.targets.iceberg.files import POSITION, Files, Part
from airflow_ddl_provider.targets.iceberg.lookup import key_filters
from airflow_ddl_provider.targets.iceberg.snapshots import Contents, Delta, write_snapshot


def _schema(table: Table, snapshot: Snapshot) -> Schema:
    return table.schemas().get(-1 if snapshot.schema_id is None else snapshot.schema_id, table.schema())


def _tagged(table: Table, name: str) -> tuple[Snapshot, Files]:
    snapshot = table.snapshot_by_name(name)
    assert snapshot is not None
    return snapshot, replace(files_of(table), schema=_schema(table, snapshot))


def layout_of(identifier: TableIdentifier, table: Table, name: str) -> TableLayout | None:
    snapshot = table.snapshot_by_name(name)
    return schemas.layout_of(identifier, _schema(table, snapshot), 0) if snapshot else None


def read(table: Table, name: str, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
    snapshot, files = _tagged(table, name)
    for part in Contents(table.io, snapshot).parts():
        yield from (batch.drop_columns(POSITION) for batch in files.read(part, columns))


def read_history(table: Table, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
    """Yields the rows of every data file that any snapshot has, even those that are deleted."""
    files, seen = files_of(table), set[str]()
    for snapshot in table.snapshots():
        contents = Contents(table.io, snapshot, tolerant=True)
        fresh = [manifest for manifest in contents.manifests if manifest.manifest_path not in seen]
        seen.update(manifest.manifest_path for manifest in fresh)
        for file in (entry.data_file for manifest in fresh for entry in contents.entries(manifest)):
            if (file.content, file.file_format) == (DataFileContent.DATA, FileFormat.PARQUET):
                with suppress(FileLost):
                    yield from () if file.file_path in seen else files.read(Part(file), columns)
                seen.add(file.file_path)


def remove(identifier: TableIdentifier, table: Table, name: str, key: Sequence[TargetColumn], keys: Spool) -> None:
    """Moves the tag to a snapshot whose files hold neither these rows nor any that were deleted before."""
    snapshot, files = _tagged(table, name)
    columns, contents = schemas.layout_of(identifier, files.schema, 0).columns, Contents(table.io, snapshot)
    commit, parts = IcebergCommit(table, files), contents.parts()
    with commit.preparing():
        added, staying = [], set()
        for part in parts:
            for wanted in key_filters(key, keys):
                part.doomed += [batch[POSITION] for batch in files.read(part, key, wanted)]
            if part.is_hit or part.delete_files:
                its_own = replace(files, spec=table.specs()[part.file.spec_id])
                added += its_own.write(files.read(part, columns), columns)
            else:
                staying.add(part.file.file_path)
        delta = Delta(added, [file for file in contents.files() if file.file_path not in staying], traceless=True)
        moved = write_snapshot(files, table.metadata, contents, delta, files.schema.schema_id, Operation.OVERWRITE)
    commit.requirements.append(update.AssertRefSnapshotId(ref=name, snapshot_id=snapshot.snapshot_id))
    commit.updates.append(update.AddSnapshotUpdate(snapshot=moved))
    commit.set_ref(name, SnapshotRefType.TAG, moved.snapshot_id)
    commit.send()
