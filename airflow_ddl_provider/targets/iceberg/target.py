"""The Iceberg target: finding tables, staging, and committing with the stamp."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import pyarrow as pa
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, SetupError, TableError, TransientError
from airflow_ddl_provider.model.layout import (
    InspectedTable,
    SchemaUpdate,
    Stamp,
    TableIdentifier,
    TableLayout,
    TargetColumn,
)
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import Converted, canonical, typed
from airflow_ddl_provider.targets.base import Replace, Staged, Target, Write, Written, marker_name, overtaken
from airflow_ddl_provider.targets.iceberg import (
    backups,
    cleanup,
    loads,
    names,
    orphans,
    partitions,
    properties,
    schemas,
    stamps,
    upkeep,
)
from airflow_ddl_provider.targets.iceberg.catalogs import Tables, is_glue, is_local
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit, files_of
from airflow_ddl_provider.targets.iceberg.failures import FileLost, translated
from airflow_ddl_provider.targets.iceberg.files import POSITION
from airflow_ddl_provider.targets.iceberg.loads import Handle
from airflow_ddl_provider.targets.iceberg.merge import Merge
from airflow_ddl_provider.targets.iceberg.snapshots import Contents


class IcebergTarget(Target):
    name_limit = 255
    parallel = keeps_versions = True
    stores_deleted_keys = False

    @cached_property
    def tables(self) -> Tables:
        return Tables(self.endpoint, self.read_only)

    @property
    def local(self) -> bool:  # type: ignore[override]
        return is_local(self.endpoint)

    def close(self) -> None:
        if tables := self.__dict__.pop("tables", None):
            tables.cache.clear()
            tables.catalog.close()

    def normalize_identifier(self, name: str) -> str:
        return name.lower() if is_glue(self.endpoint) else name

    def map_type(self, type_: Type, key: bool) -> Type:
        return schemas.map_type(type_)

    def map_chosen_type(self, type_: Type, key: bool) -> Type:
        return schemas.nearest(type_)

    def preferred_types(self, logical: Type) -> list[Type]:
        return schemas.preferred_types(logical)

    def keeps(self, existing: Type, source: Type) -> bool:
        return existing.kind == source.kind == Kind.TIME

    def promotes(self, old: Type, new: Type) -> bool:
        return schemas.promotes(old, new)

    def refuses(self, layout: TableLayout) -> str | None:
        for column in layout.replicated:
            if column.type.kind == Kind.OTHER:
                return f"its column {column.name} is of type {column.type}, which we do not write. Exclude the column."
        return names.refusal(layout, is_glue(self.endpoint)) or partitions.refusal(layout)

    def foresee(self, schema_update: SchemaUpdate) -> None:
        names.require_readable_by_spark(schema_update)
        identifier = (schema_update.before or schema_update.after).identifier
        with self._errors(identifier):
            if (table := self.tables.find(identifier)) is not None:
                stamps.require_version_2(identifier, table)

    def statements(self, schema_update: SchemaUpdate) -> list[str]:
        return [*schemas.statements(schema_update), *properties.statements(schema_update)]

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        return typed(texts, type_)

    def decode(self, values: pa.Array, type_: Type) -> pa.Array:
        return canonical(values, type_)

    def _errors(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        return translated(identifier, self.endpoint.conn_id)

    def _existing(self, identifier: TableIdentifier) -> Table:
        if (table := self.tables.find(identifier)) is None:
            raise TableError(f"The Iceberg table {identifier} is gone.", "Run a cycle, which loads it anew.")
        return table

    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None:
        with self._errors(identifier):
            table = self.tables.find(identifier)
            return stamps.found_at(identifier, table) if table else None

    def stamped(self, schema: str) -> list[InspectedTable]:
        with self._errors(TableIdentifier(schema, "")):
            catalog, namespace = self.tables.catalog, self.tables.namespace(schema)
            if not catalog.namespace_exists(namespace):
                return []
            identifiers = [TableIdentifier(schema, name[-1]) for name in catalog.list_tables(namespace)]
        stamped = []
        for identifier in identifiers:
            # Other people's tables may be closed to us, or not be Iceberg tables at all.
            with suppress(TableError):
                if (found := self.inspect(identifier)) and found.stamp:
                    # Glue lists names in lower case.
                    spelled = found.stamp.layout.identifier
                    if self.tables.catalog_name(spelled) == self.tables.catalog_name(identifier):
                        found = replace(found, layout=replace(found.layout, identifier=spelled))
                    stamped.append(found)
        return stamped

    def read_marker(self, schema: str, subscription: str) -> str | None:
        if not names.is_namespace(schema):
            return None
        with self._errors(TableIdentifier(schema, "")):
            return self.tables.namespace_property(schema, marker_name(subscription))

    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        if not names.is_namespace(schema):
            raise TableError(f"{schema} cannot be the name of a namespace.")
        with self._errors(TableIdentifier(schema, "")):
            self.tables.ensure_namespace(schema)
            self.tables.set_namespace_property(schema, marker_name(subscription), marker)
        if self.read_marker(schema, subscription) != marker:
            raise TableError(f"The catalog keeps no properties of the namespace {schema}.")

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        with self._errors(layout.identifier):
            table = self._existing(layout.identifier)
            files = files_of(table)
            try:
                for part in Contents(table.io, table.current_snapshot()).parts():
                    yield from (batch.drop_columns(POSITION) for batch in files.read(part, columns))
            except FileLost:
                _require_unchanged(layout.identifier, table)
                raise

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        names.require_readable_by_spark(schema_update)
        with self._errors(schema_update.after.identifier):
            return to_json(loads.begin(self.tables, load_id, schema_update))

    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        with self._errors(layout.identifier):
            return loads.stage(self.tables, from_json(Handle, handle), layout, rows)

    def creation_handle(self, write: Write) -> str:
        return to_json(Handle(write.stamp.token, write.schema_update.after.identifier, ""))

    def discard(self, staged: Staged) -> None:
        handle = from_json(Handle, staged.handle)
        with self._errors(handle.identifier):
            loads.discard(self.tables, handle, staged.receipts)

    def withdraw(self, handle: str, receipt: str) -> None:
        load = from_json(Handle, handle)
        with self._errors(load.identifier):
            loads.withdraw(self.tables, load, receipt)

    def commit(self, write: Write) -> Written:
        names.require_readable_by_spark(write.schema_update)
        with self._errors(write.schema_update.after.identifier):
            try:
                return self._commit(write)
            except FileLost:
                if not isinstance(write.operation, Replace) or write.operation.load:
                    raise
            # The write has every row, so it can do without the old files.
            return self._commit(replace(write, operation=Replace(write.patch.rows, load=True), optional=False))

    def _commit(self, write: Write) -> Written:
        layout = write.schema_update.after
        handle = from_json(Handle, write.staged.handle) if write.staged else None
        if write.found is None:
            if handle and handle.sequence:
                # The load's folder is that of the old table, whose files a new one would take for its own orphans.
                raise ReloadNeeded("the target table was moved or dropped during the load")
            self.tables.require_same_catalog_name(write.stamp)
            table, creation = self.tables.begin_creation(layout, handle.location if handle else None, write.stamp.token)
        else:
            table, creation = self._fenced(write.found), None
        stamps.require_version_2(layout.identifier, table)
        replacing = handle is not None or (isinstance(write.operation, Replace) and write.operation.load)
        try:
            files = files_of(table, self.tables.fit(layout), write.schema_update.before)
            commit = IcebergCommit(table, files, creation, tolerant=replacing)
            with commit.preparing():
                staged = loads.staged_files(commit.files, write.staged) if write.staged else None
                delta, written = Merge(commit, write, staged, handle.began_at if handle else None).run()
                if not written.committed:
                    return written
                # Every commit adds a snapshot, even an empty one: only that makes a stale writer's commit fail.
                commit.add_snapshot(delta)
                _add_stamp(commit, write, handle)
                if creation is not None:
                    loads.require_kept(layout.identifier, files, delta.added)
                if write.found and write.found.layout.identifier != layout.identifier:
                    # No catalog renames and commits at once. After a crash in between, the stamp is found there.
                    commit.table = self.tables.rename(table, layout.identifier)
        except FileLost:
            _require_unchanged(layout.identifier, table)
            raise
        commit.send()
        self.tables.cache.forget(table.name())
        if handle and (unused := set(loads.staged_paths(write.staged)) - {file.file_path for file in delta.added}):
            # The commit stands, whatever becomes of these files.
            with suppress(Problem), self._errors(layout.identifier):
                cleanup.delete_unused(self._existing(layout.identifier), unused, handle.sequence)
        return written

    def _fenced(self, found: InspectedTable) -> Table:
        table = self.tables.find(found.layout.identifier, cached=True)
        # A file that has been lost since `found` fails the commit, which reads it.
        if table is None or stamps.found_at(found.layout.identifier, table, bool(found.disturbed)) != found:
            raise overtaken(found.layout.identifier)
        return table

    def require_erasable(self, identifier: TableIdentifier, backup_tables: Sequence[str], spared: bool = False) -> None:
        with self._errors(identifier):
            table = self._existing(identifier)
            stamps.require_version_2(identifier, table)
            if others := [name for name in table.refs() if name != MAIN_BRANCH and name not in backup_tables]:
                raise TableError(
                    f"The tags or branches {', '.join(others)} of {identifier} hold earlier versions of it.",
                    "Remove them, and try again.",
                )
            if not cleanup.may_delete(table):
                raise TableError(
                    f"{identifier} has the property gc.enabled=false, which forbids deleting its files.",
                    "If no other table shares them, remove the property, and try again.",
                )

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        self.require_erasable(identifier, backup_tables)
        self._erase_history(identifier, ())

    def erase_history(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        self.require_erasable(identifier, backup_tables)
        self._erase_history(identifier, backup_tables)

    def _erase_history(self, identifier: TableIdentifier, tags: Sequence[str]) -> None:
        with self._errors(identifier):
            table = self._existing(identifier)
            if stamps.found_at(identifier, table).disturbed:
                raise TransientError(f"Someone else changed {identifier} meanwhile.", "Run a cycle, then try again.")
            upkeep.erase_history(table, tags)

    def backup_layout(self, identifier: TableIdentifier, name: str) -> TableLayout | None:
        with self._errors(identifier):
            return backups.layout_of(identifier, self._existing(identifier), name)

    def read_backup(
        self, identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn]
    ) -> Iterator[pa.RecordBatch]:
        with self._errors(identifier):
            yield from backups.read(self._existing(identifier), name, columns)

    def remove_from_backup(
        self, identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn], rows: Spool
    ) -> None:
        with self._errors(identifier):
            backups.remove(identifier, self._existing(identifier), name, columns, rows)

    def read_history(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        with self._errors(layout.identifier):
            yield from backups.read_history(self._existing(layout.identifier), columns)

    def maintain(self, stamp: Stamp, keep: timedelta, staged: Staged | None) -> str | None:
        identifier = stamp.layout.identifier
        with self._errors(identifier):
            table = self.tables.find(identifier)
            found = stamps.found_at(identifier, table) if table else None
            # Whatever is amiss with the table is for the next cycle to mend.
            if not (table and found and found.stamp) or found.disturbed or found.stamp.table_uid != stamp.table_uid:
                return None
            stamps.require_version_2(identifier, table)
            try:
                if not (compacted := upkeep.compact(table, found.layout)):
                    upkeep.vouch(table)
                expired = upkeep.expire(table.refresh(), keep, dict(found.stamp.layout.properties))
                done = {
                    "files compacted": compacted,
                    "snapshots expired": len(expired),
                    "orphan files removed": orphans.remove(table.refresh(), loads.staged_paths(staged), expired),
                }
            except ReloadNeeded as error:
                _require_unchanged(identifier, table)
                raise TableError(f"{identifier} cannot be read: {error.cause}.", "Reload the table.") from None
        return ", ".join(f"{count} {what}" for what, count in done.items() if count) or None

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        catalog = self.tables.catalog
        if isinstance(catalog, MetastoreCatalog) and not catalog.properties.get("warehouse"):
            cause = f"Connection {self.endpoint.conn_id} names no warehouse for new tables."
            return [SetupError(cause, 'Add "warehouse" to its extra.')]
        return []


def _require_unchanged(identifier: TableIdentifier, table: Table) -> None:
    """Raises TransientError if the table has a new snapshot, since a missing file may then only have expired."""
    before = table.metadata.current_snapshot_id
    if before is not None and table.refresh().metadata.current_snapshot_id != before:
        raise overtaken(identifier)


def _add_stamp(commit: IcebergCommit, write: Write, handle: Handle | None) -> None:
    before, after = write.schema_update.before, write.schema_update.after
    asked, dropped = properties.changes(before, after)
    ours = {stamps.STAMP: stamps.encode(write.stamp), stamps.PARTITIONED: "true" if after.partition else "false"}
    ours |= {stamps.LOAD: handle.load_id} if handle else {}
    commit.set_properties(asked | schemas.properties(write.stamp) | ours)
    uncommented = before and before.comment and not after.comment
    commit.remove_properties([stamps.PLACEHOLDER, *dropped, *(["comment"] if uncommented else [])])
    if write.schema_update.backup_table and commit.contents.snapshot:
        commit.set_ref(write.schema_update.backup_table, SnapshotRefType.TAG, commit.contents.snapshot.snapshot_id)
