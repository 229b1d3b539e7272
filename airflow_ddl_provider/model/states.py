"""A table's states, and the history that is kept of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from airflow_ddl_provider.model.held_columns import HeldColumn, waiting_names, waiting_sentence


class State(StrEnum):
    LOAD_PENDING = "load_pending"
    LOADING = "loading"
    ACTIVE = "active"
    AWAITING_APPROVAL = "awaiting_approval"
    REFRESH_REQUIRED = "refresh_required"
    SUSPENDED = "suspended"
    ERROR = "error"
    DROPPED = "dropped"


class Listing(StrEnum):
    """How a record's name relates to the subscription."""

    SUBSCRIBED = "subscribed"
    HIDDEN = "hidden"
    """The table is not subscribed. Its record is kept for its exclusions or its target table."""
    UNMATCHED = "unmatched"
    """The subscription has this name or pattern, and no table matches it."""


class Pause(StrEnum):
    NONE = "none"
    SUSPENDED = "suspended"
    """A person suspended the table, or rejected its plan."""
    STOPPED = "stopped"
    """A schema change stopped the subscription under `mode="stop"`."""
    RELEASED = "released"
    """A person resumed the table after a stop. The changes that it has by now cause no second stop."""


@dataclass(frozen=True)
class Hold:
    """What keeps cycles from working on a table. Each part is lifted separately."""

    listing: Listing = Listing.SUBSCRIBED
    pause: Pause = Pause.NONE
    mark: State | None = None
    """The state that a person or a failed repair gave the table. A reload or a repair clears it."""


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


SYSTEM = "system"
"""The actor of whatever no person asked for."""


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Event:
    table: str | None
    """None for what concerns the whole subscription."""
    kind: str
    message: str
    severity: Severity = Severity.INFO
    code: int | None = None
    actor: str = SYSTEM
    at: datetime = field(default_factory=now)
    id: int | None = None
    """Given by the ledger, in rising order."""


@dataclass(frozen=True)
class TableStatus:
    table: str
    state: State
    cause: str = ""
    next_step: str = ""
    target: str | None = None
    synced_at: datetime | None = None
    """When the last snapshot that the target is known to equal was taken."""
    moved_at: datetime | None = None
    """When it last changed state, or its load last finished a range."""
    ranges_done: int = 0
    ranges: int = 0
    damage: str = ""
    """What a verification found wrong with the copy, until it is repaired, reloaded or found right."""
    waits_until: datetime | None = None
    """When the load window opens, if the table's load waits for it."""
    held_columns: tuple[HeldColumn, ...] = ()
    """The columns that wait for review, were rejected, or are admitted and not copied yet."""

    @property
    def waiting_columns(self) -> tuple[str, ...]:
        return waiting_names(self.held_columns)

    @property
    def reason(self) -> str:
        return " ".join(filter(None, (self.cause, self.next_step, waiting_sentence(self.waiting_columns))))

    def lag(self, at: datetime | None = None) -> timedelta | None:
        """How far the target may be behind the source."""
        return None if self.synced_at is None or self.state == State.DROPPED else (at or now()) - self.synced_at

    def unhealthy_reason(self, max_lag: timedelta, at: datetime | None = None) -> str | None:
        """Why the table counts as unhealthy. One that waits for a person by design does not."""
        if self.state in (State.ERROR, State.REFRESH_REQUIRED):
            return self.reason
        if self.state == State.ACTIVE and self.damage:
            return f"Its copy was found damaged. {self.damage} Verify with repair, or reload the table."
        if self.state not in (State.ACTIVE, State.LOAD_PENDING, State.LOADING):
            return None
        # A first load that waits for the window has no `synced_at`, and so is never late.
        lags = self.state == State.ACTIVE or self.waits_until is not None
        since = self.synced_at if lags else self.moved_at
        if since is None or (behind := (at or now()) - since) <= max_lag:
            return None
        what = "It is behind by" if lags else "Its load has not moved for"
        behind = timedelta(seconds=int(behind.total_seconds()))
        return f"{what} {behind}, which is more than max_lag. {self.reason}".strip()


@dataclass(frozen=True)
class Verification:
    """The outcome of comparing one table row by row."""

    table: str
    rows: int = 0
    differing: int = 0
    keys: tuple[tuple[str, ...], ...] = ()
    """The first of the keys that differ, as text."""
    repaired: bool = False
    """It was wrong, and a second comparison after the repair found it right."""
    skipped: str | None = None
    """Why it could not be compared."""
    fault: str | None = None
    """What is wrong with the copy, if its wrong rows cannot be counted. It may be unreadable, for example."""
    behind: bool = False
    """The source has changed since the last cycle, so the copy was judged by the checksum of what that cycle wrote."""
    caught_up: bool = False
    """A cycle had to write rows before they could be compared, and no checksum had vouched for them."""
    repair_failure: str | None = None
    """Why a repair that was tried did not make it right."""

    @property
    def damaged(self) -> bool:
        """Whether the copy was found wrong, even if it has been repaired since."""
        return bool(self.differing or self.fault)

    @property
    def ok(self) -> bool:
        return self.skipped is None and not self.damaged

    @property
    def summary(self) -> str:
        """Returns the outcome in plain words, without the table's name or any key."""
        if self.skipped is not None:
            return f"Not compared. {self.skipped}"
        if self.repaired:
            return f"Repaired, and checked again. {self._damage(past=True)}"
        if self.repair_failure:
            return f"{self._damage(past=False)} The repair failed. {self.repair_failure}"
        if self.damaged:
            return self._damage(past=False)
        if self.behind:
            words = "The copy holds exactly what the last cycle wrote, and the source has changed since."
        elif self.rows > 1:
            words = f"All {self.rows:,} rows equal the source's."
        else:
            words = "Its one row equals the source's." if self.rows else "It is empty, as the source is."
        if self.caught_up:
            words += " A cycle had to update it first, and would have overwritten any damage in the rows that it wrote."
        return words

    def _damage(self, past: bool) -> str:
        if self.fault:
            return self.fault
        rows, verb = ("1 row", "differs") if self.differing == 1 else (f"{self.differing:,} rows", "differ")
        words = f"{rows} {'differed' if past else verb} from the source, which has {self.rows:,}"
        if self.behind:
            return f"The copy was changed after the last cycle: {words}, counting rows that the source changed since."
        return f"{words}."
