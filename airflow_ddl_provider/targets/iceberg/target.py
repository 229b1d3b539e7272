"""The Iceberg target: tables, stamps and commits."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import sqlalchemy as sa
from pyiceberg import exceptions as errors
from pyiceberg.catalog import Catalog, MetastoreCatalog
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation
from requests import ConnectionError as NetworkError
from requests import Timeout

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, Retry, SetupError, Trouble
from airflow_ddl_provider.model.layout import Found, Layout, Place, Reshape, Slot, Stamp
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import Converted, typed
from airflow_ddl_provider.targets.base import Staged, Target, Write, Written, overtaken
from airflow_ddl_provider.targets.iceberg import schemas
from airflow_ddl_provider.targets.iceberg.files import POSITION, Files
from airflow_ddl_provider.targets.iceberg.merge import Merge
from airflow_ddl_provider.targets.iceberg.snapshots import Contents, paths_of, write_snapshot

STAMP = f"{schemas.PREFIX}stamp"
SNAPSHOT = f"{schemas.PREFIX}snapshot"
LOAD = f"{schemas.PREFIX}load"

_NEW_TABLE = {"format-version": "2", "write.metadata.delete-after-commit.enabled": "true"}
_LOST_RACE = (errors.CommitFailedException, errors.TableAlreadyExistsError)
_PASSING = (
    errors.CommitStateUnknownException,
    errors.ServerError,
    errors.ServiceUnavailableError,
    NetworkError,
    Timeout,
    ConnectionError,
    TimeoutError,
    sa.exc.OperationalError,
    sqlite3.OperationalError,
)


@dataclass(frozen=True)
class _Handle:
    load_id: str
    place: Place
    """Where the table is while it is loaded, or is to be."""
    location: str


class IcebergTarget(Target):
    name_limit = 255

    @cached_property
    def catalog(self) -> Catalog:
        catalog: Catalog = self.endpoint.connect()
        return catalog

    def close(self) -> None:
        if catalog := self.__dict__.pop("catalog", None):
            catalog.close()

    def holds(self, type_: Type, key: bool) -> Type:
        return schemas.holds(type_)

    def promotes(self, old: Type, new: Type) -> bool:
        return schemas.promotes(old, new)

    def refuses(self, layout: Layout) -> str | None:
        # A namespace becomes a folder of the warehouse.
        if not all(re.fullmatch(r"[^/\\?#%\x00-\x1f]+", level) for level in layout.place.schema.split(".")):
            return f"{layout.place.schema} cannot be the name of a namespace. Choose another with target_schema."
        for slot in layout.fed:
            if slot.type.kind == Kind.OTHER:
                return f"its column {slot.name} is of type {slot.type}, which we do not write. Exclude the column."
        return None

    def statements(self, reshape: Reshape) -> list[str]:
        return list(schemas.statements(reshape))

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        return typed(texts, type_)

    @contextmanager
    def _errors(self, place: Place) -> Iterator[None]:
        try:
            yield
        except Problem:
            raise
        except _LOST_RACE:
            raise overtaken(place) from None
        except _PASSING as error:
            raise Retry(f"The Iceberg table {place} cannot be reached now: {_words(error)}.") from None
        except Exception as error:
            # Catalogs and file systems raise exceptions of every kind, and one table's must not stop the others.
            raise Trouble(
                f"Iceberg refused the work on {place}: {_words(error)}.",
                f"Check the catalog and the warehouse of connection {self.endpoint.conn_id}, and our rights in them.",
            ) from None

    def _load(self, place: Place) -> Table | None:
        try:
            return self.catalog.load_table(_identifier(place))
        except (errors.NoSuchTableError, errors.NoSuchNamespaceError):
            return None

    def inspect(self, place: Place) -> Found | None:
        with self._errors(place):
            if (table := self._load(place)) is None:
                return None
            return _found(place, table)

    def stamped(self, schema: str) -> list[Found]:
        with self._errors(Place(schema, "")):
            if not self.catalog.namespace_exists(schema):
                return []
            places = [Place(schema, identifier[-1]) for identifier in self.catalog.list_tables(schema)]
        stamped = []
        for place in places:
            # Other people's tables may be closed to us, or not be Iceberg tables at all.
            with suppress(Trouble):
                stamped += [found] if (found := self.inspect(place)) and found.stamp else []
        return stamped

    def read(self, layout: Layout, slots: Sequence[Slot]) -> Iterator[pa.RecordBatch]:
        with self._errors(layout.place):
            table = self.catalog.load_table(_identifier(layout.place))
            files = _files(table, table.schema())
            for part in Contents(table.io, table.current_snapshot()).parts():
                yield from (batch.drop_columns(POSITION) for batch in files.read(part, slots))

    def _ensure_namespace(self, schema: str) -> None:
        if not self.catalog.namespace_exists(schema):
            self.catalog.create_namespace_if_not_exists(schema)

    def _unborn(self, layout: Layout, location: str | None, unique: str) -> tuple[Table, list[update.TableUpdate]]:
        """A table that the catalog does not have yet, and the updates that create it."""
        self._ensure_namespace(layout.place.schema)
        schema = schemas.schema_of(layout, None)
        if location is None and isinstance(self.catalog, MetastoreCatalog):
            # Its default folder is the bare name, which may hold "../", or be that of a table that has been renamed.
            folder = Place(layout.place.schema, f"{re.sub('[^A-Za-z0-9_]', '_', layout.place.name)[:80]}-{unique[:12]}")
            location = self.catalog.create_table_transaction(_identifier(folder), schema).table_metadata.location
        transaction = self.catalog.create_table_transaction(
            _identifier(layout.place), schema, location, properties=dict(_NEW_TABLE)
        )
        return transaction._table, list(transaction._updates)

    def begin_load(self, load_id: str, reshape: Reshape) -> str:
        with self._errors(reshape.after.place):
            place = (reshape.before or reshape.after).place
            table = self._load(place) or self._unborn(reshape.after, None, load_id)[0]
            return to_json(_Handle(load_id, place, table.location()))

    def _staging(self, handle: _Handle, layout: Layout | None) -> Files:
        table = self._load(handle.place)
        schema = schemas.schema_of(layout, table.schema() if table else None) if layout else Schema()
        if table is not None:
            return _files(table, schema)
        if layout and not isinstance(self.catalog, MetastoreCatalog):
            # A REST catalog may hand out the credentials for the location.
            return _files(self._unborn(layout, handle.location, handle.load_id)[0], schema)
        io = load_file_io(self.catalog.properties, handle.location)
        return Files(io, load_location_provider(handle.location, {}), schema, {})

    def stage(self, handle: str, layout: Layout, number: int, rows: Spool) -> str:
        with self._errors(layout.place):
            files = self._staging(from_json(_Handle, handle), layout)
            return json.dumps([file.file_path for file in files.write(rows, layout.fed)])

    def discard(self, staged: Staged) -> None:
        handle = from_json(_Handle, staged.handle)
        with self._errors(handle.place):
            table = self._load(handle.place)
            if table is None or table.properties.get(LOAD) != handle.load_id:
                self._staging(handle, None).remove(_staged_paths(staged))

    def withdraw(self, handle: str, receipt: str) -> None:
        staging = from_json(_Handle, handle)
        with self._errors(staging.place):
            self._staging(staging, None).remove(json.loads(receipt))

    def commit(self, write: Write) -> Written:
        layout = write.reshape.after
        handle = from_json(_Handle, write.staged.handle) if write.staged else None
        with self._errors(layout.place):
            requirements: list[update.TableRequirement]
            if write.found is None:
                table, updates = self._unborn(layout, handle.location if handle else None, write.stamp.token)
                requirements = [update.AssertCreate()]
            else:
                table, updates = self._fenced(write.found), []
                requirements = _unchanged(table)
            files = _files(table, schemas.schema_of(layout, table.schema()))
            try:
                written = self._prepare(table, files, write, updates)
                if handle:
                    updates.append(update.SetPropertiesUpdate(updates={LOAD: handle.load_id}))
                if write.found and write.found.layout.place != layout.place:
                    # No catalog renames and commits at once. After a crash in between, the stamp is found there.
                    self._ensure_namespace(layout.place.schema)
                    table = self.catalog.rename_table(_identifier(write.found.layout.place), _identifier(layout.place))
            except BaseException:
                files.remove(files.written)
                raise
            if written.committed:
                self._commit(table, requirements, updates, files)
                files.remove(files.spent)
            return written

    def _commit(
        self,
        table: Table,
        requirements: Sequence[update.TableRequirement],
        updates: Sequence[update.TableUpdate],
        files: Files,
    ) -> None:
        try:
            # Not through a transaction: that would try again after losing a race, and add the same rows twice.
            response = self.catalog.commit_table(table, tuple(requirements), tuple(updates))
        except _LOST_RACE:
            files.remove(files.written)
            raise
        if isinstance(self.catalog, MetastoreCatalog):
            with suppress(OSError):
                self.catalog._delete_old_metadata(table.io, table.metadata, response.metadata)

    def _fenced(self, found: Found) -> Table:
        table = self._load(found.layout.place)
        if table is None or _found(found.layout.place, table) != found:
            raise overtaken(found.layout.place)
        if table.format_version != 2:
            raise Trouble(
                f"The Iceberg table {found.layout.place} is of format version {table.format_version}.",
                "We write version 2: upgrade it, or choose another name with TableOptions(target_name=...).",
            )
        return table

    def _prepare(self, table: Table, files: Files, write: Write, updates: list[update.TableUpdate]) -> Written:
        """Write the files of a commit, and add its updates."""
        metadata, current = table.metadata, table.current_snapshot()
        if files.spec_id not in metadata.specs():
            spec = PartitionSpec(spec_id=files.spec_id)
            updates.append(update.AddPartitionSpecUpdate(spec=spec))
            metadata = metadata.model_copy(update={"partition_specs": [*metadata.partition_specs, spec]})
        schema_id = metadata.current_schema_id
        if files.schema != table.schema() or files.schema.identifier_field_ids != table.schema().identifier_field_ids:
            schema_id = max(schema.schema_id for schema in metadata.schemas) + 1
            updates.append(update.AddSchemaUpdate(schema_=files.schema.model_copy(update={"schema_id": schema_id})))
            updates.append(update.SetCurrentSchemaUpdate(schema_id=-1))
        try:
            staged = [files.describe(path) for path in _staged_paths(write.staged)] if write.staged else None
        except FileNotFoundError:
            raise ReloadNeeded("a file of the load is gone") from None
        contents = Contents(table.io, current)
        delta, written = Merge(files, contents, write, staged).run()
        files.spent = {file.file_path for file in staged or ()} - {file.file_path for file in delta.added}
        if write.optional and not (written.written or written.deleted):
            return Written(committed=False)
        # Every commit adds a snapshot, even an empty one: only that makes a stale writer's commit fail.
        summary = {f"{schemas.PREFIX}subscription": write.stamp.subscription}
        snapshot = write_snapshot(files, metadata, contents, delta, schema_id, summary)
        updates.append(update.AddSnapshotUpdate(snapshot=snapshot))
        updates.append(_ref(MAIN_BRANCH, SnapshotRefType.BRANCH, snapshot.snapshot_id))
        if write.reshape.aside and current:
            updates.append(_ref(write.reshape.aside, SnapshotRefType.TAG, current.snapshot_id))
        ours = {STAMP: to_json(write.stamp), SNAPSHOT: str(snapshot.snapshot_id)}
        updates.append(update.SetPropertiesUpdate(updates=schemas.properties(write.stamp) | ours))
        before = write.reshape.before
        if before and before.comment and not write.reshape.after.comment and "comment" in table.properties:
            updates.append(update.RemovePropertiesUpdate(removals=["comment"]))
        return written

    def erase(self, place: Place, asides: Sequence[str]) -> None:
        with self._errors(place):
            table = self.catalog.load_table(_identifier(place))
            current = table.current_snapshot()
            assert current is not None
            if others := [name for name in table.refs() if name != MAIN_BRANCH and name not in asides]:
                raise Trouble(
                    f"The tags or branches {', '.join(others)} of {place} hold earlier versions of it.",
                    "Remove them, and purge again.",
                )
            old = [snapshot for snapshot in table.snapshots() if snapshot.snapshot_id != current.snapshot_id]
            doomed = paths_of(table.io, old) - paths_of(table.io, [current])
            updates: list[update.TableUpdate] = [
                update.RemoveSnapshotRefUpdate(ref_name=name) for name in table.refs() if name != MAIN_BRANCH
            ]
            if old:
                updates.append(update.RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id for snapshot in old]))
            files = _files(table, table.schema())
            # Data files first: if we die here, the old snapshots still list whatever is left to erase.
            files.remove(path for path in doomed if path.endswith(".parquet"))
            self._commit(table, _unchanged(table), updates, files)
            files.remove(doomed)

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        catalog = self.catalog
        if isinstance(catalog, MetastoreCatalog) and not catalog.properties.get("warehouse"):
            cause = f"Connection {self.endpoint.conn_id} names no warehouse for new tables."
            return [SetupError(cause, 'Add "warehouse" to its extra.')]
        return []


def _identifier(place: Place) -> tuple[str, ...]:
    return (*place.schema.split("."), place.name)


def _words(error: BaseException) -> str:
    # Arrow's messages quote values.
    shown = type(error).__name__ if isinstance(error, pa.ArrowException) else getattr(error, "orig", error)
    return str(shown).partition("\n")[0] or type(error).__name__


def _found(place: Place, table: Table) -> Found:
    stamp = from_json(Stamp, table.properties[STAMP]) if STAMP in table.properties else None
    layout = schemas.layout_of(place, table.schema(), table.metadata.last_column_id)
    return Found(layout, stamp, enforces_key=False, disturbed=_disturbance(table) if stamp else None)


def _disturbance(table: Table) -> str | None:
    """Properties outlive a rollback, so the stamp counts only if compactions alone have followed its snapshot."""
    ours, at = int(table.properties.get(SNAPSHOT, 0)), table.metadata.current_snapshot_id
    while at != ours:
        snapshot = table.snapshot_by_id(at) if at is not None else None
        if snapshot is None or snapshot.summary is None or snapshot.summary.operation != Operation.REPLACE:
            return "the target table was rolled back, or someone else wrote to it"
        at = snapshot.parent_snapshot_id
    return None


def _files(table: Table, schema: Schema) -> Files:
    specs = table.specs()
    plain = next((id_ for id_, spec in specs.items() if not spec.fields), max(specs, default=-1) + 1)
    return Files(table.io, table.location_provider(), schema, table.properties, plain)


def _unchanged(table: Table) -> list[update.TableRequirement]:
    metadata = table.metadata
    return [
        update.AssertTableUUID(uuid=metadata.table_uuid),
        update.AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=metadata.current_snapshot_id),
        update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
        update.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id),
    ]


def _ref(name: str, kind: SnapshotRefType, snapshot_id: int) -> update.SetSnapshotRefUpdate:
    return update.SetSnapshotRefUpdate.model_validate({"ref-name": name, "type": kind, "snapshot-id": snapshot_id})


def _staged_paths(staged: Staged) -> list[str]:
    return [path for receipt in staged.receipts for path in json.loads(receipt)]
