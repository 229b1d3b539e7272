"""The rules of the sync columns: which ones a table has, and the time that a commit writes into them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import (
    MARKS,
    Role,
    SchemaUpdate,
    Stamp,
    SyncKind,
    TableLayout,
    TargetCapabilities,
    TargetColumn,
)
from airflow_ddl_provider.model.types import BOOLEAN, Kind, Type

TIME = Type(Kind.TIMESTAMPTZ, 6)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def sync_type(kind: SyncKind) -> Type:
    return BOOLEAN if kind == "deleted_flag" else TIME


@dataclass
class SyncColumnEvolver:
    """Adds, renames and removes a table's sync columns, so that they are those that the options name."""

    names: Mapping[SyncKind, str]
    capabilities: TargetCapabilities
    ids: Iterator[int]
    externally_managed: bool
    changes: list[str] = field(default_factory=list)
    rereads: list[str] = field(default_factory=list)

    def require_free(self, table: str, copied: Iterable[str]) -> None:
        """Raises TableError unless each name fits the target, and differs from the others and from those `copied`."""
        normalize = self.capabilities.normalize_identifier
        taken = {normalize(name): name for name in copied}
        kinds: dict[str, SyncKind] = {}
        for kind, name in self.names.items():
            choose = f"Choose another name with TableOptions({kind}=...)"
            if clash := taken.get(normalize(name)):
                raise TableError(
                    f"{table} has a column {clash}, and {kind} asks for a column of that name too.",
                    f"{choose}, or rename the source's column with column_names, or exclude it.",
                )
            if (other := kinds.setdefault(normalize(name), kind)) != kind:
                raise TableError(f"In the target of {table}, {other} and {kind} are one column, {name}.", f"{choose}.")
            if len(name.encode()) > (limit := self.capabilities.name_limit):
                raise TableError(f"The name {name} is longer than the {limit} bytes that {table} allows.", f"{choose}.")

    def evolve(self, columns: Sequence[TargetColumn]) -> list[TargetColumn]:
        was_soft = any(column.sync in MARKS for column in columns)
        result = [new for column in columns if (new := self._next(column, column.sync) if column.sync else column)]
        for kind, name in self.names.items():
            if all(column.sync != kind for column in result):
                self.changes.append(f"column {name} is now to hold {kind}")
                result = self._adopted(result, kind) if self.externally_managed else [*result, self._new(kind)]
        if was_soft and not any(column.sync in MARKS for column in result):
            self.changes.append("soft deletes are now off, so the rows that are marked as deleted are removed for good")
        return result

    def _next(self, column: TargetColumn, kind: SyncKind) -> TargetColumn | None:
        name, normalize = self.names.get(kind), self.capabilities.normalize_identifier
        if self.externally_managed:
            if name and normalize(name) == normalize(column.name):
                return column
            self.changes.append(f"column {column.name} is no longer to hold {kind}")
            return replace(column, sync=None, foreign=True)
        if name is None:
            self.changes.append(f"{kind} is now off, so column {column.name} is dropped")
            return None
        if name != column.name:
            self.changes.append(f"column {column.name} is now to be {name} in the target")
        return replace(column, name=name)

    def _new(self, kind: SyncKind) -> TargetColumn:
        id_ = next(self.ids)
        return TargetColumn(id_, id_, self.names[kind], self.capabilities.map_type(sync_type(kind), False), sync=kind)

    def _adopted(self, columns: Sequence[TargetColumn], kind: SyncKind) -> list[TargetColumn]:
        """Returns the columns of someone else's table, of which the one with the option's name is now ours to fill."""
        name, normalize = self.names[kind], self.capabilities.normalize_identifier
        wanted = self.capabilities.map_type(sync_type(kind), False)
        kinds = {wanted.kind, Kind.TIMESTAMP} if wanted.kind == Kind.TIMESTAMPTZ else {wanted.kind}
        found = next((c for c in columns if c.role == Role.USER and normalize(c.name) == normalize(name)), None)
        # MySQL's catalog does not tell a boolean from a small integer.
        type_ = found and (wanted if found.type.native == wanted.native else found.type)
        if not (found and type_ and type_.kind in kinds and (found.nullable or kind != "deleted_at")):
            raise TableError(
                f"{kind} needs a nullable column {name} of type {wanted} in the target table, "
                "and existing='use' forbids making one.",
                f"Add it there, or choose another name with TableOptions({kind}=...).",
            )
        if kind in MARKS:
            self.rereads.append(f"the marks in the target's column {name} must be checked against the source")
        return [replace(c, type=type_, sync=kind, foreign=False) if c is found else c for c in columns]


def commit_time(
    layout: TableLayout, capabilities: TargetCapabilities, clock: datetime, earlier: Iterable[datetime | None]
) -> datetime | None:
    """Returns the time for a commit's sync columns. It is later than all `earlier` ones, even as the target stores it.

    A table with no sync column keeps the latest of those, in case it gets one again.
    """
    last = max(filter(None, earlier), default=None)
    if not (columns := layout.having(Role.SYNC)):
        return last
    sizes = [column.type.size for column in columns if column.type.kind in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ)]
    digits = min([capabilities.time_digits, *(size for size in sizes if size is not None)])
    tick = timedelta(microseconds=10 ** (6 - digits))
    time = max(clock, last + tick) if last else clock
    return (time - (time - _EPOCH) % tick).astimezone(UTC)


@dataclass(frozen=True)
class Stranded:
    """Says what a schema update would lose of the copy's rows, any of which may be deleted or about to be."""

    columns: frozenset[int] = frozenset()
    """The columns with a value that their new type cannot hold."""
    rows: bool = False
    """Whether some row cannot be carried at all, as when it has no value of its own in the new key."""


def loses_values(update: SchemaUpdate) -> bool:
    """Returns whether the target cannot take its old rows, or some of their columns, through the update by itself."""
    return update.before is not None and bool(update.clear or update.rebuilt)


def taken_up(update: SchemaUpdate) -> list[TargetColumn]:
    """Returns the sync columns that an existing table gains: those added, and those adopted from its owner."""
    had = {column.id for column in update.before.having(Role.SYNC)} if update.before else set()
    return [column for column in update.after.having(Role.SYNC) if update.before and column.id not in had]


def without_sync_columns(update: SchemaUpdate) -> SchemaUpdate:
    """Returns the update as far as it concerns the source's values."""
    columns = tuple(column for column in update.after.columns if not column.sync)
    defaults = {id_: text for id_, text in update.initial_defaults.items() if not update.after.column(id_).sync}
    return replace(update, after=replace(update.after, columns=columns), initial_defaults=defaults)


def former_names(stamp: Stamp | None, after: TableLayout) -> dict[str, int]:
    """Returns the names that the table's columns have given up, each with the column that had it last."""
    if stamp is None or after.sync_column("synced_at") is None:
        return {}
    borne = {column.name for column in after.columns}
    return {name: id_ for name, id_ in _bearers(stamp).items() if name not in borne}


def _bearers(stamp: Stamp) -> dict[str, int]:
    return stamp.former_names | {column.name: column.id for column in stamp.layout.columns if not column.sync}


def touch_reason(
    update: SchemaUpdate, stamp: Stamp | None, capabilities: TargetCapabilities, converted: bool
) -> str | None:
    """Returns why every row must take a new `synced_at`: the update changes values where no comparison shows it.

    `converted` says that a person's statements give the rows their values before they are compared.
    """
    if update.before is None or update.after.sync_column("synced_at") is None:
        return None
    carried = stamp is not None and capabilities.readable and bool(update.after.key)
    if update.clear and not carried:
        return None
    # A crash may have come between the target's rename and its commit, so the stamp's name counts.
    if stamp and stamp.layout.identifier != update.after.identifier:
        return "the copy takes a name under which later times may have been read"
    added, bearers = {column.id for column in update.added}, _bearers(stamp) if stamp else {}
    for column in taken_up(update):
        if column.sync == "synced_at" or (column.sync == "deleted_flag" and column.id in added):
            return f"column {column.name} is new"
    for column in update.after.replicated:
        if column.id in update.initial_defaults:
            return f"a default fills column {column.name}"
        if bearers.get(column.name, column.id) != column.id:
            return f"the name {column.name} passes to another column"
    if update.rehashed:
        return f"the hashing of column {update.rehashed[0][1].name} changes"
    if update.rebuilt and not carried:
        return f"the old values of {update.rebuilt[0][1].name} cannot be matched with the new ones"
    return "the schema archive's statements set values" if converted else None
