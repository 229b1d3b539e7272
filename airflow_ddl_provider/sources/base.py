"""The contract of a source.

A `Source` opens snapshots. A `Snapshot` is a `CatalogReader` and a `RowReader`. A source whose log we can read also has
a `ChangeLog`, and its snapshots are `LogSnapshot`s.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import Problem, SetupError, TableError, TransientError
from airflow_ddl_provider.model.schema import Column, ResyncReason, Table
from airflow_ddl_provider.model.subscription import Subscription

LogPosition = Any
"""A position in the log, with proof that the log is still the same one. Each source narrows it to its own TypedDict."""

Bound = tuple[str, ...]


class GaveWay(TransientError):
    """A read was ended so that a migration could go ahead. A shorter one might have finished."""


class StandbyUnavailable(TransientError):
    """The standby that serves loads and `verify` is down, or too far behind."""


@dataclass(frozen=True)
class Resync:
    """A reason to read rows of one table again, though the log gives no keys for them."""

    resync_reason: ResyncReason
    detail: str = ""
    """The cause in words; for NEW_PART and RECENT_ROWS, the part as `Parts` takes it."""
    column: str | None = None
    """Set if only this column is concerned. The resync is skipped if the column is excluded."""


@dataclass(frozen=True)
class ChangeBatch:
    """A bounded stretch of the log. Both mappings are by table id."""

    position: LogPosition
    """Where reading continues, once this batch is safe in the ledger."""
    keys: Mapping[str, pa.Table] = field(default_factory=dict)
    """One text column for each column of the key, in the key's order."""
    notes: Mapping[str, Sequence[Resync]] = field(default_factory=dict)
    last: bool = False
    advice: str = ""
    """How the log could be read at less cost to the source, for an event."""


@dataclass(frozen=True)
class Keys:
    keys: pa.Table


@dataclass(frozen=True)
class Range:
    """The keys from `low` up to, but without, `high`, in the source's own order."""

    low: Bound | None
    high: Bound | None


@dataclass(frozen=True)
class Parts:
    parts: Sequence[str]


Selection = Keys | Range | Parts | None

OWN_FUNCTION = "function "
"""Begins each of `Source.filter_facts` that stands for the definition of a user's own function."""


@dataclass(frozen=True)
class Mask:
    """Turns the texts of some columns, in UTF-8 and without padding, into other texts."""

    columns: Collection[str]
    replace: Callable[[list[bytes]], list[bytes]] = field(repr=False)


@dataclass(frozen=True)
class Size:
    """A table's size: exact for a small table, and an estimate for a large one."""

    rows: int
    bytes: int


def failed_filter(table: Table, words: str) -> TableError:
    """Returns the error for a read under a row filter. `words` must not be the server's, which may quote a literal."""
    return TableError(
        f"The source failed to read {table.full_name} under its row filter: {words}.",
        "Select its rows with that condition by hand to see why. Then correct the condition, or the row.",
    )


class CatalogReader(ABC):
    """Reads the definitions of the source's tables."""

    def recall(self, position: LogPosition | None, known: Sequence[Table]) -> None:  # noqa: B027
        """Takes the last cycle's position and tables, before `listing`. MySQL needs them to follow renames."""

    def is_foreign(self, table: Table) -> bool:
        """Returns whether a table's id is from another database. Its absence here then does not prove a drop."""
        return False

    @abstractmethod
    def listing(self) -> list[Table]:
        """Returns every table and view that could be subscribed, without columns."""

    @abstractmethod
    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        """Returns in full those of the tables that still exist. `known` holds what the last cycle saw, by id."""

    def narrowed(self, table: Table, known: Table | None) -> Table:
        """Describes a table anew from the rows that pass its filter, in a source that types columns by their values."""
        return table


class RowReader(ABC):
    """Reads the rows of the source's tables.

    Each method sees only the rows that pass `Table.where`.

    Each method raises TableError if a person must act, TransientError if the table is locked or changed after the
    snapshot, and ReloadNeeded if a key cannot be looked up.
    """

    @abstractmethod
    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        """Yields batches of text (see `rows.values`), with columns named by id.

        Trust them only after the last one, because the check for a concurrent ALTER may come at the end.
        """

    @abstractmethod
    def count(self, table: Table) -> int:
        """Returns the exact number of rows."""

    @abstractmethod
    def measure(self, table: Table) -> Size: ...

    def split(self, table: Table, size: Size, pieces: int) -> list[Bound]:
        """Returns rising keys that cut the table into about `pieces` ranges. The table's keys must be logged."""
        return []

    def middle(self, table: Table, range_: Range) -> Bound | None:
        """Returns a key that cuts a range about in half, if one can be found quickly."""
        return None

    def packed(
        self, table: Table, columns: Sequence[Column], range_: Range, mask: Mask | None = None
    ) -> Iterator[pa.RecordBatch] | None:
        """Returns a range as `rows.values.packed` batches, if it can, for a target with the same column types.

        The columns of the mask are text, and hold what it makes of their values.
        """
        return None

    def inserted(self, table: Table, columns: Sequence[Column]) -> Sequence[pa.RecordBatch] | None:
        """Returns, once, the rows that `LogSnapshot.keep_inserts` asked for, exactly as `rows` would give them.

        Returns None unless they are certainly the table's whole change between the last snapshot and this one.
        """
        return None


class Snapshot(CatalogReader, RowReader):
    """The source's catalog and rows at one instant."""

    def point(self) -> str:
        """Returns a point in the log past all that it sees, if a failover can lose such a point and keep the log."""
        return ""


class LogSnapshot(Snapshot):
    """A snapshot of a source that has a `ChangeLog`. It also reads that log, up to the same instant."""

    def keep_inserts(self, tables: Mapping[str, Sequence[Column]]) -> None:
        """Asks `changes` to keep these columns of the rows inserted into these keyless tables, by id, if it can.

        It still reports the tables as touched.
        """

    @abstractmethod
    def changes(self, position: LogPosition, watched: Sequence[tuple[Table, Table]]) -> Iterator[ChangeBatch]:
        """Yields the changes of the transactions that this snapshot is the first to see.

        `watched` gives each table as it was last seen and as it is now. The caller stores each batch before it takes
        the next, and confirms the last.
        """


class ChangeLog(ABC):
    """Gives positions in the source's log of changes, and checks them."""

    @abstractmethod
    def start(self, deployment: str = "") -> LogPosition:
        """Returns a first position. Each transaction is either in the log after it, or in every later snapshot."""

    @abstractmethod
    def lost(self, position: LogPosition) -> str | None:
        """Returns why the log can no longer be read from this position, if so. Changes nothing."""


class RetainedLog(ChangeLog):
    """A log that the server keeps for each deployment, in a replication slot, until we confirm it."""

    @abstractmethod
    def confirm(self, position: LogPosition) -> None:
        """Lets the source discard its log up to this position. It is called in another thread."""

    @abstractmethod
    def retained_bytes(self, position: LogPosition) -> int | None:
        """Returns how much log the position's slot holds back."""

    @abstractmethod
    def slot_name(self, deployment: str) -> str | None:
        """Returns the name of this deployment's slot, if it exists. An empty id asks for that of version 0.1."""

    @abstractmethod
    def move(self, position: LogPosition, deployment: str) -> LogPosition:
        """Gives the position's slot to this deployment, unless someone else has read on from there."""

    @abstractmethod
    def protect(self, position: LogPosition) -> None:
        """Makes the position's slot one that survives a failover, if the server can."""

    @abstractmethod
    def promoted(self, position: LogPosition) -> LogPosition | None:
        """Returns the position on the new primary, if there has been a failover and the position is not `lost`."""

    @abstractmethod
    def abandon(self, position: LogPosition) -> None:
        """Drops the slot of a position that is given up, unless someone else has read on from there."""

    @abstractmethod
    def drop(self, deployment: str) -> None:
        """Drops this deployment's slot."""


class LogWatch(ABC):
    """Tells when a cycle is worth running. It writes nothing, and what it misses waits for a later cycle."""

    @abstractmethod
    def before_cycle(self) -> None:
        """Notes that a cycle is about to take its snapshot."""

    @abstractmethod
    def head(self) -> object:
        """Returns, at little cost, a value that changes whenever anyone commits on the server."""

    @abstractmethod
    def has_changes(self, position: LogPosition, tables: Sequence[Table]) -> bool:
        """Returns whether DDL, or a change to these tables, may have come since the cycle. An idle cycle's own
        writes never count, even if the ledger and the target are on this server."""


class Source(ABC):
    """One source database, for one subscription. Connects when first used, and raises SetupError if it cannot."""

    has_ids: bool = False
    """Whether the ids of tables and columns last through renames."""
    change_log: ChangeLog | None = None
    """None for a source whose tables can only be compared. If it is set, `snapshot` gives a `LogSnapshot`."""
    reads_standbys: bool = False
    knows_volatility: bool = False
    """Whether `filter_facts` judges a filter's functions. If not, only well-known ones are allowed."""

    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        if endpoint.standby and not self.reads_standbys:
            raise SetupError(
                f"Subscription {subscription.name} has a read_conn_id, which only a PostgreSQL source can have, and "
                f"connection {endpoint.conn_id} is of type {endpoint.conn_type}.",
                "Leave read_conn_id out.",
            )
        self.endpoint = endpoint
        self.subscription = subscription

    @property
    def has_log(self) -> bool:
        return self.change_log is not None

    @property
    @abstractmethod
    def sql_dialect(self) -> str:
        """Returns the name of its SQL, as sqlglot or SQLAlchemy has it."""

    def filter_facts(self, table: Table, calls: Sequence[tuple[str, str, int]]) -> list[str]:
        """Returns what decides which rows pass `Table.where`, beyond their values and types.

        `calls` has its functions, each with its schema and number of arguments. Raises TableError for a bad one.
        """
        return []

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Snapshot]: ...

    def bulk_snapshot(self, point: str) -> AbstractContextManager[Snapshot]:
        """Opens a snapshot for a load or `verify`, on the standby if there is one, that sees all before `point`.

        An empty point means now. Raises StandbyUnavailable, or TableError if the standby is not this source's.
        """
        return self.snapshot()

    def watch(self) -> LogWatch | None:
        """Returns a watch on the log, if the source has one. Without it, `follow` runs cycles by the clock."""
        return None

    def point_of(self, position: LogPosition | None) -> str:
        """Returns the point in the log that the snapshot had reached from which the position came."""
        return ""

    def has_lost(self, points: Collection[str]) -> bool:
        """Returns whether a failover may have lost a transaction before one of these points."""
        return False

    @abstractmethod
    def check(self, tables: Iterable[Table], log: bool) -> list[Problem]:
        """Returns what is missing for reading these tables and, if `log` is set, the log."""

    def close(self) -> None:  # noqa: B027 - a source may hold nothing between snapshots
        """Closes every connection."""

    def identity(self) -> str | None:
        """Returns an id that equals `Target.identity` if the two are one database, or None if it has none."""
        return None

    def has_left(self, identity: str) -> bool:
        """Returns whether an earlier identity is another database's, for a source whose table ids do not show that."""
        return False

    def unreadable(self, table: Table) -> TableError | None:
        """Returns why a table could not be described, if so."""
        return None

    def unchanged(self, before: Table, now: Table) -> bool:
        """Returns whether the fingerprints prove that no row has changed, which spares a comparison."""
        return False

    def renamed(self, before: Table, now: Table) -> bool:
        """Returns whether a table that vanished is provably one that appeared, for a source that has no ids."""
        return False

    def resyncs(self, before: Table, now: Table) -> list[Resync]:
        """Compares two fingerprints of a table, and returns the changes of values that the log does not show."""
        return []
