"""A table's states, and the history that is kept of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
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
