"""Builds and sends one commit to one table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pyiceberg import exceptions as errors
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.table import Table, update
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation

from airflow_ddl_provider.model.layout import TableLayout
from airflow_ddl_provider.targets.iceberg import cleanup, partitions, properties, schemas
from airflow_ddl_provider.targets.iceberg.failures import LOST_RACE, is_refusal
from airflow_ddl_provider.targets.iceberg.files import Files
from airflow_ddl_provider.targets.iceberg.snapshots import Contents, Delta, write_snapshot
from airflow_ddl_provider.targets.iceberg.stamps import PARTITIONED, SNAPSHOT


def files_of(table: Table, layout: TableLayout | None = None, before: TableLayout | None = None) -> Files:
    """Returns a reader and writer of the table's files: as it is, or as it will be once `layout` follows `before`."""
    schema = schemas.schema_of(layout, table.schema()) if layout else table.schema()
    was_ours = table.properties.get(PARTITIONED) == "true"
    spec = partitions.spec_for(table.metadata, layout, schema, was_ours) if layout else table.spec()
    settings = properties.after_commit(table.properties, before, layout) if layout else table.properties
    locations = load_location_provider(table.location(), settings)
    return Files(table.io, locations, schema, settings, spec, table.metadata.table_uuid.hex[-12:])


class IcebergCommit:
    def __init__(
        self, table: Table, files: Files, creation: list[update.TableUpdate] | None = None, tolerant: bool = False
    ) -> None:
        """Begins a commit. `creation` holds the updates that create a new table. `tolerant` is passed to Contents."""
        self.table, self.files = table, files
        self._creating = creation is not None
        self._snapshot_id: int | None = None
        self.updates: list[update.TableUpdate] = list(creation or ())
        self.contents = Contents(table.io, table.current_snapshot(), tolerant)
        metadata = table.metadata
        self.requirements: list[update.TableRequirement] = [update.AssertCreate()]
        if creation is None:
            self.requirements = [
                update.AssertTableUUID(uuid=metadata.table_uuid),
                update.AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=metadata.current_snapshot_id),
                update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
                update.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id),
                update.AssertDefaultSpecId(default_spec_id=metadata.default_spec_id),
            ]

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Deletes the files written so far if the block raises, since the commit will then not be sent."""
        try:
            yield
        except BaseException:
            cleanup.delete(self.files.io, self.files.written)
            raise

    def add_snapshot(self, delta: Delta, operation: Operation | None = None) -> None:
        """Adds a snapshot and records it as ours. The table also gets the schema and partition spec of `files`."""
        metadata, schema, spec = self.table.metadata, self.files.schema, self.files.spec
        # A REST catalog reuses the id of an equal schema, so the snapshot must refer to that id.
        same = [known.schema_id for known in (self.table.schema(), *metadata.schemas) if schemas.same(known, schema)]
        schema_id = same[0] if same else max(known.schema_id for known in metadata.schemas) + 1
        if not same:
            self.updates.append(update.AddSchemaUpdate(schema_=schema.model_copy(update={"schema_id": schema_id})))
        if schema_id != metadata.current_schema_id:
            self.updates.append(update.SetCurrentSchemaUpdate(schema_id=schema_id if same else -1))
        if spec.spec_id not in metadata.specs():
            self.updates.append(update.AddPartitionSpecUpdate(spec=spec))
            self.updates.append(update.SetDefaultSpecUpdate(spec_id=-1))
            metadata = metadata.model_copy(update={"partition_specs": [*metadata.partition_specs, spec]})
        elif spec.spec_id != metadata.default_spec_id:
            self.updates.append(update.SetDefaultSpecUpdate(spec_id=spec.spec_id))
        snapshot = write_snapshot(self.files, metadata, self.contents, delta, schema_id, operation)
        self._snapshot_id = snapshot.snapshot_id
        self.updates.append(update.AddSnapshotUpdate(snapshot=snapshot))
        self.set_ref(MAIN_BRANCH, SnapshotRefType.BRANCH, snapshot.snapshot_id)
        self.set_properties({SNAPSHOT: str(snapshot.snapshot_id)})

    def set_ref(self, name: str, kind: SnapshotRefType, snapshot_id: int) -> None:
        fields = {"ref-name": name, "type": kind, "snapshot-id": snapshot_id}
        self.updates.append(update.SetSnapshotRefUpdate.model_validate(fields))

    def set_properties(self, values: dict[str, str]) -> None:
        self.updates.append(update.SetPropertiesUpdate(updates=values))

    def remove_properties(self, names: Sequence[str]) -> None:
        if present := [name for name in names if name in self.table.properties]:
            self.updates.append(update.RemovePropertiesUpdate(removals=present))

    def send(self) -> None:
        catalog = self.table.catalog
        try:
            # A pyiceberg transaction would retry after a conflict, and so add the same rows twice.
            response = catalog.commit_table(self.table, tuple(self.requirements), tuple(self.updates))
        except LOST_RACE:
            if self._has_landed():
                return
            raise
        except Exception as error:
            # No upkeep would find the files of a table that was never created. The refusal is what to report.
            with suppress(Exception):
                if self._creating and is_refusal(error) and not catalog.table_exists(self.table.name()):
                    cleanup.delete(self.files.io, self.files.written)
            raise
        if isinstance(catalog, MetastoreCatalog) and cleanup.may_delete(self.table):
            with suppress(OSError):
                catalog._delete_old_metadata(self.table.io, self.table.metadata, response.metadata)

    def _has_landed(self) -> bool:
        """Whether a refused commit was in fact applied. Deletes the commit's files if it can never be applied.

        A client or proxy may repeat a call whose reply was lost. The catalog then refuses the second call.
        """
        try:
            now = self.table.catalog.load_table(self.table.name())
        except errors.NoSuchTableError:
            return False
        if self._snapshot_id is not None and now.snapshot_by_id(self._snapshot_id):
            return True
        before, after = self.table.metadata, now.metadata
        same_table = after.table_uuid == before.table_uuid
        if self._creating or (same_table and after.current_snapshot_id != before.current_snapshot_id):
            cleanup.delete_unused(now, self.files.written, before.next_sequence_number() - 1)
        return False


def fence(table: Table, traceless: bool = False) -> None:
    """Commits a snapshot that changes no row, so that any commit of ours that began earlier fails."""
    commit = IcebergCommit(table, files_of(table))
    with commit.preparing():
        commit.add_snapshot(Delta(traceless=traceless), Operation.REPLACE)
    commit.send()
