"""The position in a replication slot that the ledger stores."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from airflow_ddl_provider.sources.postgres.open_transactions import Horizon


class StoredMarker(TypedDict):
    lsn: int
    text: str
    xid: int


class SlotPosition(TypedDict):
    """PostgreSQL's `LogPosition`. Users have stored these keys, so a new one must be `NotRequired`."""

    identity: str
    """The server's system identifier, its timeline in hex and the slot's name, joined by slashes."""
    deployment: NotRequired[str]
    reader: str
    """The publication that the slot is read through. It is empty if there is none."""
    lsn: int
    marker: StoredMarker
    """The last message of ours in the log."""
    seen: str | None
    """The snapshot up to which the log has been read, or None before the first."""
    loose_until: int
    """Transactions up to this id may have logged their tables under other names."""
    horizons: NotRequired[list[Horizon]]
    undecodable: NotRequired[str]
    """Why the server cannot decode the log after `lsn`."""
    advised: NotRequired[bool]
    """Whether an event has advised a publication."""
    counted: NotRequired[list[int]]
    """A place in the log, and the server's statistics when the log ended there. They size the next peeks."""
