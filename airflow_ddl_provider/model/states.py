"""A table's states, and the history that is kept of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum


class State(StrEnum):
    LOAD_PENDING = "load_pending"
    LOADING = "loading"
    ACTIVE = "active"
    AWAITING_APPROVAL = "awaiting_approval"
    REFRESH_REQUIRED = "refresh_required"
    SUSPENDED = "suspended"
    ERROR = "error"
    DROPPED = "dropped"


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

    @property
    def reason(self) -> str:
        return f"{self.cause} {self.next_step}".strip()

    def lag(self, at: datetime | None = None) -> timedelta | None:
        """How far the target may be behind the source."""
        return None if self.synced_at is None or self.state == State.DROPPED else (at or now()) - self.synced_at

    def ailment(self, max_lag: timedelta, at: datetime | None = None) -> str | None:
        """Why the table counts as unhealthy. One that waits for a person by design does not."""
        if self.state in (State.ERROR, State.REFRESH_REQUIRED):
            return self.reason
        if self.state not in (State.ACTIVE, State.LOAD_PENDING, State.LOADING):
            return None
        since = self.synced_at if self.state == State.ACTIVE else self.moved_at
        if since is None or (behind := (at or now()) - since) <= max_lag:
            return None
        what = "It is behind by" if self.state == State.ACTIVE else "Its load has not moved for"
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
    skipped: str | None = None
    """Why it could not be compared."""

    @property
    def ok(self) -> bool:
        return self.skipped is None and not self.differing
