"""The contract of a target."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta

import pyarrow as pa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, TransientError
from airflow_ddl_provider.model.layout import (
    InspectedTable,
    SchemaUpdate,
    Stamp,
    TableIdentifier,
    TableLayout,
    TargetCapabilities,
    TargetColumn,
)
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import Converted


@dataclass(frozen=True)
class Staged:
    handle: str
    receipts: Sequence[str]


@dataclass(frozen=True)
class Patch:
    """Changes some rows, by their keys. The others stay as they are."""

    rows: Spool = field(default_factory=Spool)
    """Rows to insert, or to write over those of the same key. A table with no key gets them all as further rows."""
    deleted: Spool = field(default_factory=Spool)
    """Keys to delete, none of which is in `rows`."""
    present: Spool | None = None
    """Every key of the source table, if rows with other keys must be deleted too."""

    @property
    def is_empty(self) -> bool:
        return not (self.rows.rows or self.deleted.rows) and self.present is None


@dataclass(frozen=True)
class Replace:
    """Makes the table hold these rows and no others. A target may write only those that differ."""

    rows: Spool = field(default_factory=Spool)
    load: bool = False
    """Whether this is a load, which must not rely on anything that the table holds now."""


@dataclass(frozen=True)
class Publish:
    """Makes the table hold the rows that a load has staged, with the changes that were made meanwhile."""

    staged: Staged
    patch: Patch = field(default_factory=Patch)


Operation = Patch | Replace | Publish


@dataclass(frozen=True)
class Write:
    """One commit to one table. Batches are encoded, and their columns are named by `TargetColumn.label`.

    In every operation, a column that only the target has keeps its value in the rows whose key stays.

    The target fills the sync columns, with the time in `stamp.synced_at`. A row that is inserted, or whose replicated
    values differ, takes that time in `synced_at`. With soft deletes, a row that the operation would delete stays: it
    takes the time in `synced_at` and `deleted_at`, and true in `deleted_flag`, unless it is marked already. A marked
    row whose key returns is unmarked, and takes the time in `synced_at`. A live row has NULL and false.
    The rows that a first load has staged may instead have the earlier time at which it began.

    The order is: `drop_deleted`, the schema update, `restored`, `removed`, the operation, `touch_all`.
    """

    found: InspectedTable | None
    """The table as `inspect` gave it. The commit fails with TransientError if its stamp is no longer that one."""
    stamp: Stamp
    schema_update: SchemaUpdate
    operation: Operation = field(default_factory=Patch)
    scrub: bool = False
    """Leave no value of a removed column in the files that the table now has."""
    vacuum: bool = False
    """Leave no deleted row, and no earlier version of a row, in the files that the table now has."""
    count: int | None = None
    """How many live rows there must be afterwards. If there are not, the commit fails with ReloadNeeded."""
    optional: bool = False
    """Commit nothing, not even the stamp, if no row differs."""
    drop_deleted: bool = False
    """Delete for good the rows that `schema_update.before` has marked as deleted."""
    restored: Spool = field(default_factory=Spool)
    """Whole rows, with every column of the new layout, to insert or to write over those of the same key as they are.

    They carry what no source has, such as soft-deleted rows, over a change that the target cannot make in place.
    """
    removed: Spool = field(default_factory=Spool)
    """Keys to delete for good, even with soft deletes. The operation has no row with any of them."""
    touch_all: bool = False
    """Give every row, deleted or not, the commit's time in `synced_at`."""
    repeats_keys: bool = False
    """The table may hold a key of the patch twice, so finding one row with it does not end the search."""

    @property
    def patch(self) -> Patch:
        """The rows and keys that travel with the write. A `Replace` has only rows."""
        match self.operation:
            case Replace(rows):
                return Patch(rows)
            case Publish(patch=patch):
                return patch
        return self.operation

    @property
    def staged(self) -> Staged | None:
        """The staging area that the write publishes, if it does."""
        return self.operation.staged if isinstance(self.operation, Publish) else None

    @property
    def has_all_rows(self) -> bool:
        return not isinstance(self.operation, Patch)

    @property
    def spooled_bytes(self) -> int:
        patch = self.patch
        return patch.rows.bytes + patch.deleted.bytes + (patch.present.bytes if patch.present else 0)

    def require_count(self, count: int) -> None:
        if count != self.count:
            raise ReloadNeeded(f"the target would hold {count:,} rows, and the source has {self.count:,}")


@dataclass(frozen=True)
class Written:
    written: int = 0
    """Rows inserted or updated."""
    deleted: int = 0
    committed: bool = True
    warnings: tuple[str, ...] = ()
    """What a person must be told, such as that kept values went with a lost file."""
    dropped_deleted: int = 0
    """The soft-deleted rows that a new row filter removed. The engine counts them."""


@dataclass(frozen=True)
class RecreatedViews:
    names: tuple[str, ...] = ()
    """Each as schema.view, after the views that it reads."""
    before: tuple[str, ...] = ()
    """The statements that run before the table's own."""
    after: tuple[str, ...] = ()


def marker_name(subscription: str) -> str:
    """Returns the name under which a subscription's marker is stored. No copy has a name with this prefix."""
    return f"{OWN_PREFIX}deployment_{hashlib.sha256(subscription.encode()).hexdigest()[:16]}"


def overtaken(identifier: TableIdentifier) -> TransientError:
    return TransientError(f"Another writer committed to {identifier} first.")


class Target(TargetCapabilities, ABC):
    """One target. Connects when first used, and raises SetupError if it cannot.

    A method that works on a table raises TableError if a person must act, and TransientError if trying again may do.
    """

    parallel = False
    """Whether several connections can write to it at once."""
    local = False
    """Whether a commit waits for no server, so that small commits gain nothing from running at once."""
    commits_together = False
    """Whether `commit_together` can put several tables into one transaction."""
    single_process = False
    """Whether only one process can have it open. The ranges of a load then go into one task."""
    keeps_versions = False
    """Whether each commit leaves files behind, so that `follow` commits only once a minute by default."""
    stages_packed = False
    """Whether `stage` takes packed rows from a source of its own dialect."""
    readable = True
    """Whether its rows can be read back, and so counted and verified."""
    stores_deleted_keys = True
    """Whether the keys that a commit deletes leave the worker, even those that the table does not hold."""
    read_only = False
    """Set by a caller with no lease. `inspect` then raises TransientError rather than finish a crashed commit."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def identifier(self, schema: str, name: str) -> TableIdentifier:
        return TableIdentifier(schema, name)

    def normalize_identifier(self, name: str) -> str:
        return name

    def sets_nullable(self, nullable: bool, externally_managed: bool) -> bool:
        return True

    def refuses(self, layout: TableLayout) -> str | None:
        option = "partition_by" if layout.partition else "properties" if layout.properties else None
        return f"{option} is for Iceberg targets only. Leave it out." if option else None

    def identity(self) -> str | None:
        """Equals `Source.identity` where the two are one database. None if that cannot be told."""
        return None

    def close(self) -> None:
        """Closes every connection."""

    @abstractmethod
    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        """Converts a column of text (see `rows.values`) to the form that this target writes for one of its types."""

    def decode(self, values: pa.Array, type_: Type) -> pa.Array:
        """Converts a column that `read` gave back to text, so that `encode` would give the same values again."""
        return values

    @abstractmethod
    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None: ...

    def expecting(self, identifiers: Iterable[TableIdentifier]) -> AbstractContextManager[None]:
        """Surrounds work that will look at these tables in turn, so that the target may read many of them at once."""
        return nullcontext()

    @abstractmethod
    def stamped(self, schema: str) -> list[InspectedTable]:
        """Returns the tables of a schema that carry a stamp."""

    @abstractmethod
    def read_marker(self, schema: str, subscription: str) -> str | None:
        """Returns what `write_marker` stored in a schema for a subscription."""

    @abstractmethod
    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        """Stores up to 64 ASCII characters in a schema, apart from any copy, and creates the schema if it is missing.

        None removes them. Raises TableError if the schema cannot hold them.
        """

    def foresee(self, schema_update: SchemaUpdate) -> None:
        """Raises TableError if the target would refuse this change to an existing table. It changes nothing."""

    def recreated_views(self, schema_update: SchemaUpdate) -> RecreatedViews:
        """Returns the views that a commit of this change would drop and create again. It changes nothing.

        Raises TableError, which names the view, if one stands in the way and cannot be created again.
        """
        return RecreatedViews()

    @abstractmethod
    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        """Yields these columns of every row, encoded. Soft-deleted rows are among them."""

    @abstractmethod
    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        """Prepares a staging area that readers of the table do not see, and returns its handle."""

    @abstractmethod
    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        """Stores one range, and returns its receipt. Several workers may do so at once, even for the same range."""

    def creation_handle(self, write: Write) -> str | None:
        """Returns a handle by which `discard` finds what is left if this commit is cut short before the table exists.

        This does not reach the target. A commit that raises TableError deletes what it can by itself.
        """
        return None

    @abstractmethod
    def discard(self, staged: Staged) -> None:
        """Removes a staging area, if it is still there and has not been published."""

    def withdraw(self, handle: str, receipt: str) -> None:
        """Removes a second copy of a range, in a target where `stage` makes one."""

    @abstractmethod
    def commit(self, write: Write) -> Written:
        """Commits the schema change, the rows and the stamp: all of them or none."""

    def commit_together(self, writes: Sequence[Write], wait: bool) -> Sequence[Written | TransientError | None]:
        """Commits in one transaction those writes that change only rows, and returns the outcome of each write.

        None says that it is left for `commit`, because it does more or has failed. With an error, the table was
        locked, or the transaction as a whole has failed, or its end is unknown. Without `wait`, no lock is waited for.
        """
        return [None] * len(writes)

    def require_erasable(self, identifier: TableIdentifier, backup_tables: Sequence[str], spared: bool = False) -> None:
        """Raises TableError if `erase` would refuse, or with `spared` if `erase_history` would. It changes nothing."""

    @abstractmethod
    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        """Removes these backup tables, and every trace of values that the table no longer holds."""

    def erase_history(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        """Removes every trace of values that neither the table nor these backup tables hold any longer.

        This method and the next three are for targets that are `readable`.
        """
        raise NotImplementedError

    def backup_layout(self, identifier: TableIdentifier, name: str) -> TableLayout | None:
        """Returns the columns of one of the table's backup tables, or None if it is gone."""
        raise NotImplementedError

    def read_backup(
        self, identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn]
    ) -> Iterator[pa.RecordBatch]:
        """Yields these columns of `backup_layout` for every row, encoded."""
        raise NotImplementedError

    def remove_from_backup(
        self, identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn], rows: Spool
    ) -> None:
        """Deletes from a backup table the rows that have these values, which `read_backup` gave."""
        raise NotImplementedError

    def read_history(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        """Yields these columns of the rows in the table's earlier versions, if the target keeps any."""
        return iter(())

    def maintain(self, stamp: Stamp, keep: timedelta, staged: Staged | None) -> str | None:
        """Keeps a table quick and small, sparing what a running load has staged. Returns what was done, in words.

        `keep` is how long earlier versions of the table stay readable.
        """
        return None

    @abstractmethod
    def check(self, schemas: Sequence[str]) -> list[Problem]:
        """Returns what is missing for writing to these schemas."""
