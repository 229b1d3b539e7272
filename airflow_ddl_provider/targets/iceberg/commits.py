"""One commit to one table: its files, its updates and what it requires of the table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyiceberg import exceptions as errors
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.table import Table, update
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation

from airflow_ddl_provider.model.layout import Layout
from airflow_ddl_provider.targets.iceberg import partitions, schemas
from airflow_ddl_provider.targets.iceberg.files import Files
from airflow_ddl_provider.targets.iceberg.snapshots import Contents, Delta, write_snapshot

STAMP = f"{schemas.PREFIX}stamp"
SNAPSHOT = f"{schemas.PREFIX}snapshot"
"""The snapshot that the stamp was committed with."""
LOAD = f"{schemas.PREFIX}load"
"""The last load that was published."""
PARTITIONED = f"{schemas.PREFIX}partitioned"
OWN_FOLDER = f"{schemas.PREFIX}own_folder"
"""A location that we made for this table alone, so that a stray file in it can only be ours."""

LOST_RACE = (errors.CommitFailedException, errors.TableAlreadyExistsError)


def files_of(table: Table, layout: Layout | None = None) -> Files:
    """For writing the table as it is, or as it is to be."""
    schema = schemas.schema_of(layout, table.schema()) if layout else table.schema()
    was_ours = table.properties.get(PARTITIONED) == "true"
    spec = partitions.spec_for(table.metadata, layout, schema, was_ours) if layout else table.spec()
    return Files(table.io, table.location_provider(), schema, table.properties, spec)


class Commit:
    def __init__(self, table: Table, files: Files, creation: list[update.TableUpdate] | None = None) -> None:
        """`creation` is given for a table that the catalog does not have yet."""
        self.table, self.files = table, files
        self.updates: list[update.TableUpdate] = list(creation or ())
        self.contents = Contents(table.io, table.current_snapshot())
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
        """Removes the files written so far, if the commit is not going to be tried."""
        try:
            yield
        except BaseException:
            self.files.remove(self.files.written)
            raise

    def add_snapshot(self, delta: Delta, operation: Operation | None = None) -> None:
        """The schema and the spec of `files` become the table's, with a snapshot that the stamp vouches for."""
        metadata, schema, spec = self.table.metadata, self.files.schema, self.files.spec
        # A REST catalog would give a schema that it already has that one's id, which the snapshot must name.
        same = [known.schema_id for known in (self.table.schema(), *metadata.schemas) if known == schema]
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
        self.updates.append(update.AddSnapshotUpdate(snapshot=snapshot))
        self.set_ref(MAIN_BRANCH, SnapshotRefType.BRANCH, snapshot.snapshot_id)
        self.set_properties({SNAPSHOT: str(snapshot.snapshot_id)})

    def set_ref(self, name: str, kind: SnapshotRefType, snapshot_id: int) -> None:
        fields = {"ref-name": name, "type": kind, "snapshot-id": snapshot_id}
        self.updates.append(update.SetSnapshotRefUpdate.model_validate(fields))

    def set_properties(self, properties: dict[str, str]) -> None:
        self.updates.append(update.SetPropertiesUpdate(updates=properties))

    def send(self) -> None:
        catalog = self.table.catalog
        try:
            # Not through a transaction: that would try again after losing a race, and add the same rows twice.
            response = catalog.commit_table(self.table, tuple(self.requirements), tuple(self.updates))
        except LOST_RACE:
            self.files.remove(self.files.written)
            raise
        if isinstance(catalog, MetastoreCatalog):
            with suppress(OSError):
                catalog._delete_old_metadata(self.table.io, self.table.metadata, response.metadata)
