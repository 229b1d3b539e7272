"""The plain values that the ledger stores: loads, batches, requests, versions and the subscription's header."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from airflow_ddl_provider.model.column_types import RequiredType
from airflow_ddl_provider.model.health import Outage
from airflow_ddl_provider.model.layout import AppliedFilter, TableLayout
from airflow_ddl_provider.model.schema import ResyncReason, Table
from airflow_ddl_provider.model.states import State, now
from airflow_ddl_provider.model.subscription import Subscription


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Staging:
    """Where a load's ranges are in the target. Both fields are read by the target alone."""

    handle: str
    receipts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Load:
    """A load by ranges, from its planning until it is published."""

    id: str
    table: Table
    layout: TableLayout
    handle: str
    batch: int
    """The backlog's last batch when it began. Later ones are applied when it is published."""
    bounds: tuple[tuple[str, ...], ...]
    rows: int
    """An estimate."""
    point: str = ""
    """The point in the source's log that a standby must have replayed before it serves a range."""
    filters: tuple[AppliedFilter, ...] = ()

    @property
    def ranges(self) -> int:
        return len(self.bounds) + 1


@dataclass
class Tally:
    """Values that were changed on their way into the target, by column."""

    infinities: dict[str, int] = field(default_factory=dict)
    nulled: dict[str, int] = field(default_factory=dict)
    truncated: dict[str, int] = field(default_factory=dict)
    zero_dates: dict[str, int] = field(default_factory=dict)

    def add(self, other: Tally) -> None:
        for name, counts in vars(other).items():
            for column, count in counts.items():
                getattr(self, name)[column] = getattr(self, name).get(column, 0) + count


@dataclass(frozen=True)
class RangeResult:
    """A range that is staged, or why it is not."""

    receipt: str | None = None
    rows: int = 0
    tally: Tally = field(default_factory=Tally)
    cause: str = ""
    remedy: str = ""
    points: tuple[str, ...] = ()
    """How far in the source's log each of its snapshots saw. A failover may lose that much."""
    waiting: str = ""
    """Why the standby cannot serve the range yet. Unlike a `cause`, it may pass by itself."""
    required_types: tuple[RequiredType, ...] = ()
    """The types that its values need. The load starts again with them."""


@dataclass(frozen=True)
class Batch:
    """An entry of a table's backlog: changed keys, or a reason to read rows again."""

    number: int
    resync_reason: ResyncReason | None
    detail: str = ""
    keys: int = 0


class Verb(StrEnum):
    RELOAD = "reload"
    SUSPEND = "suspend"
    RESUME = "resume"
    APPROVE = "approve"
    REJECT = "reject"
    MARK_ERROR = "mark_error"
    MARK_REFRESH_REQUIRED = "mark_refresh_required"
    CANCEL = "cancel"
    ADMIT_COLUMN = "admit_column"
    REJECT_COLUMN = "reject_column"


COLUMN_VERBS = {Verb.APPROVE: Verb.ADMIT_COLUMN, Verb.REJECT: Verb.REJECT_COLUMN}
"""For each answer to a plan, the same answer to a column."""
COLUMN_EVENTS = {Verb.ADMIT_COLUMN: "column_admitted", Verb.REJECT_COLUMN: "column_rejected"}
"""The kind of the event that each answer to a column leaves."""


@dataclass(frozen=True)
class Request:
    """What a person asked for, until a holder of the lease takes it up."""

    verb: Verb
    table_uid: str
    actor: str
    detail: str = ""
    """The plan's digest or the column that is answered about, the reason for a mark, or the verb to take back."""
    at: datetime | None = None


@dataclass(frozen=True)
class Accepted:
    """Who made a request that has been taken up, and what the table goes back to if it is taken back."""

    actor: str
    at: datetime | None
    state: State
    cause: str
    next_step: str
    marked: State | None


@dataclass(frozen=True)
class Version:
    """One entry of a table's schema history."""

    number: int
    table: Table
    changes: tuple[str, ...]
    statements: tuple[str, ...]
    at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Sample:
    """One commit to a target table."""

    at: datetime
    rows: int
    lag: float | None
    """Seconds that the table was behind just before."""


@dataclass(frozen=True)
class FinishedLoad:
    at: datetime
    rows: int
    seconds: float


@dataclass
class SubscriptionHeader:
    """What is known of a subscription as a whole."""

    definition: Subscription | None = None
    position: dict[str, Any] | None = None
    last_batch: int = 0
    searched: bool = False
    """The target has been searched for tables that an earlier ledger of this subscription wrote."""
    last_sampled: str = ""
    """The last idle table whose target was looked at."""
    orphaned_staging: list[Staging] = field(default_factory=list)
    """Staging areas that are to be removed from the target."""
    cycled_at: datetime | None = None
    """When the last whole cycle finished."""
    retained_bytes: int | None = None
    unsearched: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The target's schemas that could not be searched yet, each with the cause and its remedy."""
    one_database: bool = False
    """The source and the target were one database when the target was last reached."""
    backup_tables: tuple[str, ...] = ()
    """The backup tables of target tables that are gone. Their names stay taken."""
    deployment: str | None = None
    """The id after which the replication slot is named. The target's marker overrules it."""
    marked_schemas: tuple[str, ...] = ()
    """The target's schemas that hold the marker."""
    outage: Outage | None = None
    unknown_types: tuple[str, ...] = ()
    """The keys of `type_map` of which an event has said that they name no type."""
    idle_patterns: tuple[str, ...] = ()
    """The patterns in `overrides` of which an event has said that they match no table."""
