"""The position in the binlog that the ledger stores."""

from __future__ import annotations

from typing import Any, NotRequired, TypedDict


class BinlogPosition(TypedDict):
    """MySQL's `LogPosition`. Users have stored these keys, so a new one must be `NotRequired`."""

    file: str
    offset: int
    proof: str
    """Tells the event that ends here from one at the same offset of another log."""
    received: NotRequired[str | None]
    """The result of `server.received_unlogged` when the position was begun."""
    ids: NotRequired[list[list[str]]]
    """The schema, name and id of each table whose id is not its name. A first position has no such key."""
    prepared: NotRequired[dict[str, list[Any]]]
    """The `BinlogOffset` at which each XA transaction that has not ended begins."""
    recent: NotRequired[list[list[Any]]]
    """The `BinlogOffset` at which each of the last committed XA transactions begins."""
