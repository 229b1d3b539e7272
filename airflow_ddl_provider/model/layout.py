"""A target table's layout, its stamp, and the update from one layout to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Annotated, Literal, Protocol

from pydantic import AfterValidator

from airflow_ddl_provider.model.formats import STAMP_FORMAT, require_known_format
from airflow_ddl_provider.model.held_columns import HeldColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX, Table
from airflow_ddl_provider.model.types import BYTES, Kind, Type


@dataclass(frozen=True)
class TableIdentifier:
    schema: str
    """Empty in a target that has no schemas."""
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Role(Enum):
    """Where the values of a target column come from."""

    REPLICATED = auto()
    """They are copied from a source column."""
    KEPT = auto()
    """They were copied from a source column that has since been dropped."""
    USER = auto()
    """Someone else added the column to the target, and fills it."""
    SYNC = auto()
    """We fill it, to tell when the row changed or was deleted."""


SyncKind = Literal["synced_at", "deleted_at", "deleted_flag"]
"""The kinds of sync column, each named as the option that asks for it."""
MARKS: tuple[SyncKind, ...] = ("deleted_at", "deleted_flag")
"""The kinds that mark a row as deleted."""


@dataclass(frozen=True)
class TargetColumn:
    """A column of a target table."""

    id: int
    field_id: int
    """Identifies the stored values. It changes when they cannot be promoted to a new type, and must be read again."""
    name: str
    type: Type
    nullable: bool = True
    comment: str | None = None
    source: str | None = None
    """The id of the source column that it copies, if it is replicated."""
    foreign: bool = False
    """With `source`, this is how `role` is stored. Only `evolution` sets the two; everything else reads `role`."""
    sync: SyncKind | None = None
    origin: int | None = None
    """Of a kept column that holds the values which another column's new type could not: the id of that column."""
    hashed: str | None = None
    """If it holds hashes: the fingerprint of their key."""

    @property
    def role(self) -> Role:
        if self.sync:
            return Role.SYNC
        if self.source is not None:
            return Role.REPLICATED
        return Role.USER if self.foreign else Role.KEPT

    @property
    def label(self) -> str:
        """Returns the column's name in a batch of rows."""
        return str(self.id)


@dataclass(frozen=True)
class Partition:
    transform: str
    """As Iceberg spells it: identity, day, bucket[16]."""
    column_id: int


@dataclass(frozen=True)
class TableLayout:
    identifier: TableIdentifier
    columns: tuple[TargetColumn, ...]
    key: tuple[int, ...] = ()
    comment: str | None = None
    constraints: tuple[str, ...] = ()
    last_id: int = 0
    partition: tuple[Partition, ...] = ()
    key_name: str | None = field(default=None, compare=False)
    """The name of the primary key's constraint, where the target has one."""
    properties: tuple[tuple[str, str], ...] = ()
    """The Iceberg table properties that the options ask for, sorted by name."""

    def column(self, id_: int) -> TargetColumn:
        return next(column for column in self.columns if column.id == id_)

    @property
    def key_columns(self) -> list[TargetColumn]:
        return [self.column(id_) for id_ in self.key]

    @property
    def key_labels(self) -> list[str]:
        return [column.label for column in self.key_columns]

    @property
    def has_hashed_key(self) -> bool:
        """Whether the copy's keys are of no use for finding rows at the source."""
        return any(column.hashed for column in self.key_columns)

    def having(self, role: Role) -> list[TargetColumn]:
        return [column for column in self.columns if column.role == role]

    @property
    def replicated(self) -> list[TargetColumn]:
        """The columns that take their values from the source."""
        return self.having(Role.REPLICATED)

    def sync_column(self, kind: SyncKind) -> TargetColumn | None:
        return next((column for column in self.columns if column.sync == kind), None)

    @property
    def marks(self) -> list[TargetColumn]:
        """The sync columns that mark a row as deleted."""
        return [column for column in self.columns if column.sync in MARKS]

    @property
    def soft_deletes(self) -> bool:
        """Whether a row that the source deletes stays in the table, marked."""
        return bool(self.marks)

    @property
    def target_only(self) -> list[TargetColumn]:
        """The kept columns and the user's, whose values no reload can bring back."""
        return [column for column in self.columns if column.role in (Role.KEPT, Role.USER)]


@dataclass(frozen=True)
class OptionBindings:
    """Binds the options to a source table and its columns, so that they last through renames."""

    options: str | None = None
    """The first key in `Subscription.overrides` that applies."""
    pinned: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Maps each column name in the options to the ids of the columns that have had that name."""
    excluded_by: str | None = None
    """The pattern in `Subscription.exclude` that has matched it."""
    suspects: tuple[str, ...] = ()
    """Ids of columns that may be an excluded column, or part of an excluded table, under a new name."""
    later: tuple[str, ...] = ()
    """The keys in `Subscription.overrides` that match the table's later names. Each overrides those before it."""
    inherited: tuple[str, ...] = ()
    """The keys in `Subscription.overrides` of a table of which this is or was a partition. Only protections apply."""
    excluded_as: tuple[str, ...] = ()
    """The names under which it, or a table of which it was a partition, was excluded."""

    @property
    def entries(self) -> tuple[str, ...]:
        return (self.options, *self.later) if self.options else ()


@dataclass(frozen=True)
class AppliedFilter:
    """Identifies one condition of a row filter, without its literals."""

    digest: str
    columns: tuple[str, ...]
    """The ids of the source columns that it tests, in its own order."""
    facts: str
    """A digest of what else its outcome depends on, such as collations."""
    functions: str = ""
    """A digest of the definitions of the user's own functions that it calls, which are part of the condition."""


@dataclass(frozen=True)
class Stamp:
    """Says what a target table holds and who wrote it. It is committed together with the table's rows."""

    subscription: str
    table_uid: str
    """The id of the table's record in the ledger. A new ledger gives new ids."""
    token: str
    """Unique to the commit."""
    parent: str | None
    """The token of the commit before."""
    batch: int
    """The last batch of the backlog that has been applied."""
    source: Table
    layout: TableLayout
    bindings: OptionBindings = field(default_factory=OptionBindings)
    excluded: tuple[str, ...] = ()
    version: int = 1
    """Counts the source table's schemas."""
    loaded_version: int = 1
    backup_tables: tuple[str, ...] = ()
    """The copies or tags that hold kept values whose rows could no longer be matched by key."""
    format: Annotated[int, AfterValidator(require_known_format)] = STAMP_FORMAT
    applied_statements: tuple[str, ...] = ()
    """Digests of the schema archive's statements that have run, or that the table was already past."""
    lossy: str | None = None
    """The policy's `unfit`, if it has changed a value since every row was last read."""
    database: str | None = None
    """The identity of the source that the rows came from."""
    deployment: str | None = None
    """The id of the deployment that wrote it, if the source keeps a replication slot."""
    checksum: str | None = None
    """The checksum of the table's rows, if the commit had them all."""
    unfinished: bool = False
    """Whether a target stored it in the middle of a change. The next cycle must look at the table."""
    synced_at: datetime | None = None
    """The time that this commit, or else the last one before it, wrote into the sync columns."""
    former_names: dict[str, int] = field(default_factory=dict)
    """The names that columns have given up, with their ids. If another column takes one, `synced_at` must move."""
    filters: tuple[AppliedFilter, ...] = ()
    """The conditions that its rows were read under."""
    held: tuple[HeldColumn, ...] = ()
    """The columns that wait for review or were rejected."""
    untouched: dict[str, bool] = field(default_factory=dict)
    """The ids of the held columns that were added after the last change of a row, with whether each has a default."""
    source_dropped: bool = False
    """Its source table was dropped or replaced under `new_tables="review"`, so a table of that name is new."""


@dataclass(frozen=True)
class InspectedTable:
    """A table as it stands in the target."""

    layout: TableLayout
    """Its real columns. Their ids mean nothing; `field_id` is 0 in a target that has no field ids."""
    stamp: Stamp | None
    enforces_key: bool = True
    disturbed: str | None = None
    """Why its rows cannot be trusted to be those that the stamp was committed with."""


@dataclass(frozen=True)
class SchemaUpdate:
    """Everything that a commit does to a target table, apart from writing rows."""

    before: TableLayout | None
    after: TableLayout
    initial_defaults: dict[int, str] = field(default_factory=dict)
    """Maps the id of an added column to the text of the value that old rows take."""
    backup_table: str | None = None
    """If set, the old table is first copied or tagged under this name."""
    clear: bool = False
    """Whether all old rows are deleted, because no key links them to new ones."""
    externally_managed: bool = False
    """The table is managed by someone else: its primary key is not ours to change."""
    backup_tables: tuple[str, ...] = ()
    """The backups made so far, which move with the table to another schema. Some may have been purged."""
    custom_ddl: tuple[str, ...] = ()
    """A person's statements, which run in place of those that would add, drop, rename and retype columns."""
    appended: tuple[str, ...] = ()
    """A person's statements that change no column, such as an index. They run after ours."""
    custom_ddl_source: str = ""
    """The file and lines that `custom_ddl` or `appended` come from."""

    @property
    def pairs(self) -> list[tuple[TargetColumn, TargetColumn]]:
        """Returns each surviving column as a pair: before and after."""
        old = {column.id: column for column in self.before.columns} if self.before else {}
        return [(old[column.id], column) for column in self.after.columns if column.id in old]

    @property
    def added(self) -> list[TargetColumn]:
        survivors = {new.id for _, new in self.pairs}
        return [column for column in self.after.columns if column.id not in survivors]

    @property
    def removed(self) -> list[TargetColumn]:
        survivors = {new.id for _, new in self.pairs}
        return [column for column in self.before.columns if column.id not in survivors] if self.before else []

    @property
    def rebuilt(self) -> list[tuple[TargetColumn, TargetColumn]]:
        """Returns the pairs whose values the target cannot take along to their new type."""
        return [(old, new) for old, new in self.pairs if old.field_id != new.field_id]

    @property
    def rehashed(self) -> list[tuple[TargetColumn, TargetColumn]]:
        """Returns the pairs whose hashing begins, ends or takes another key."""
        return [(old, new) for old, new in self.pairs if old.hashed != new.hashed]

    @property
    def newly_hashed(self) -> list[TargetColumn]:
        return [new for old, new in self.rehashed if not old.hashed]

    @property
    def may_restore(self) -> bool:
        """Whether the commit may put old rows back, which then lack the values that only the source has."""
        return bool(self.after.having(Role.SYNC) or (self.after.target_only and self.rehashed))

    @property
    def ends_soft_deletes(self) -> bool:
        return self.before is not None and self.before.soft_deletes and not self.after.soft_deletes

    @property
    def rekeyed(self) -> bool:
        """Whether the key has other columns, or values that are not comparable with the old ones."""
        if self.before is None:
            return False
        return [s.field_id for s in self.before.key_columns] != [s.field_id for s in self.after.key_columns]

    def renames(self) -> list[tuple[str, str]]:
        """Returns the column renames in an order that works, through temporary names where two would collide."""
        moves = [(old.name, new.name, new.id) for old, new in self.pairs if old.name != new.name]
        taken = {old.casefold() for old, _, _ in moves}
        parked = [(old, f"{OWN_PREFIX}{id_}", new) for old, new, id_ in moves if new.casefold() in taken]
        return [
            *((old, temporary) for old, temporary, _ in parked),
            *((old, new) for old, new, _ in moves if new.casefold() not in taken),
            *((temporary, new) for _, temporary, new in parked),
        ]


class TargetCapabilities(Protocol):
    """What a target can do. No method needs a connection."""

    name_limit: int
    """The longest name, in bytes."""
    runs_sql: bool = False
    """Whether it runs `SchemaUpdate.custom_ddl`."""
    readable: bool = True
    """Whether its rows can be read back, and so counted and verified."""
    time_digits: int = 6
    """How many digits of a second its timestamps are sure to hold, where their types do not say fewer."""

    def quoted(self, *parts: str) -> str:
        """Quotes a name for the statements in `SchemaUpdate.custom_ddl`. Empty parts are left out."""
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)

    def identifier(self, schema: str, name: str) -> TableIdentifier:
        """Returns the target's identifier for a table of this schema and name."""

    def normalize_identifier(self, name: str) -> str:
        """Returns a form of the name that is equal for names which the target cannot tell apart."""

    def map_type(self, type_: Type, key: bool) -> Type:
        """Returns the target's type for a source type, with `native` set."""

    def map_chosen_type(self, type_: Type, key: bool) -> Type:
        """Returns the target's type for one that the user has chosen in `TableOptions.types`."""
        return self.map_type(type_, key)

    def preferred_types(self, logical: Type) -> Sequence[Type]:
        """Returns types that suit a `Column.logical` or a number of any size better than text does, the best first."""
        return [self.map_type(BYTES, False)] if logical.kind == Kind.BYTES else []

    def keeps(self, existing: Type, source: Type) -> bool:
        """Returns whether an existing column keeps this target type, though a new column would get another."""
        return False

    def unfitted(self, layout: TableLayout) -> TableLayout:
        """Returns a table's layout with the types that its columns had before `fitted` changed them."""
        return layout

    def fitted(self, schema_update: SchemaUpdate) -> SchemaUpdate:
        """Returns the change with other types for some columns, where a row would be too wide for the target."""
        return schema_update

    def promotes(self, old: Type, new: Type) -> bool:
        """Returns whether ALTER can take a column from one target type to the other, keeping its values."""

    def sets_nullable(self, nullable: bool, externally_managed: bool) -> bool:
        """Returns whether the target can make an existing column nullable, or else NOT NULL."""

    def refuses(self, layout: TableLayout) -> str | None:
        """Returns why the target cannot hold a table of this layout, and the remedy, if so."""

    def statements(self, schema_update: SchemaUpdate) -> Sequence[str]:
        """Returns the statements that the target runs for this update."""
