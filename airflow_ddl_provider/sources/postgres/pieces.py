"""Chooses how much of the log each peek reads.

The server gathers a whole peek in temporary files before it sends any of it, which calls for small pieces. But each
peek reads the log again from the slot's restart point, and the server makes such a point only every 15 seconds.
"""

from __future__ import annotations

from dataclasses import dataclass

from airflow_ddl_provider.sources.postgres import metering
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.slot import ReplicationSlot

SMALLEST_BYTES, LARGEST_BYTES = 16 << 20, 128 << 20
"""The stretch of log in a peek that is not metered. Between the two it is a share of the log that is read again."""
_REREAD_TIMES = 2

METERED_BYTES = 64 << 20
"""The most changes in a metered peek, apart from a large transaction."""
_PADDING = 1.06
"""The statistics count the log without its padding and page headers."""

_FEW_ENTRIES = 10
"""Gets past a stretch in which nothing commits. The message at a peek's start may come again, so one would not do."""


@dataclass(frozen=True)
class Piece:
    upto: int
    entries: int | None
    is_metered: bool = False


def _lacks_toast(before: list[int], now: list[int]) -> bool:
    """Returns whether two counts show that the log between them has few values of TOAST tables."""
    written, toasted, reported, relations = (new - old for old, new in zip(before, now, strict=True))
    # A procedure that commits in a loop reports nothing until it ends, and DROP or TRUNCATE can discard counts.
    return abs(toasted) <= SMALLEST_BYTES and written - _PADDING * reported <= LARGEST_BYTES and not relations


class Pieces:
    """Divides the log from a position up to `end`."""

    def __init__(self, slot: ReplicationSlot, position: SlotPosition, end: int) -> None:
        self.slot, self.end = slot, end
        self.counted = position.get("counted")
        self._may_meter = False
        # An older count only errs on the safe side, so short cycles need not ask.
        if not slot.publication and (self.counted is None or not 0 <= end - self.counted[0] <= SMALLEST_BYTES):
            before, now = self.counted, metering.counters(slot)
            self.counted = now and [end, *now]
            self._may_meter = bool(before and self.counted and _lacks_toast(before, self.counted))
        self._span: int | None = end - position["lsn"]
        """How much log a metered peek may cover. It is None after a stretch in which nothing committed."""
        self._decoded = 0

    def next(self, start: int, entries: int | None, is_limit_firm: bool) -> Piece:
        """Returns the piece that begins at `start`. With no limit on the `entries`, it is all the rest."""
        # A publication keeps other tables out of the temporary files, so the number of entries bounds those.
        if entries is None or self.slot.publication or self.end - start <= SMALLEST_BYTES:
            return Piece(self.end, entries)
        if self._span is None:
            return Piece(self.end, min(entries, _FEW_ENTRIES))
        if not self._may_meter:
            share = (start - self.slot.restart_point()) // _REREAD_TIMES
            return Piece(min(self.end, start + min(max(share, SMALLEST_BYTES), LARGEST_BYTES)), entries)
        upto = min(self.end, start + self._span)
        _, self._decoded = metering.decoded(self.slot.connection, self.slot.name)
        if upto - start <= METERED_BYTES:
            return Piece(upto, entries)
        # A peek that stops after a large transaction leaves the next one to decode all of that again.
        return Piece(upto, entries if is_limit_firm else None, is_metered=True)

    def was_too_large(self) -> None:
        self._span = METERED_BYTES

    def was_read(self, is_stuck: bool) -> None:
        if is_stuck:
            self._span = None
        elif self._span is None:
            self._span = METERED_BYTES
        elif self._may_meter:
            # The next stretch is as long as would fill three quarters of a piece, were it like this one.
            size = metering.decoded(self.slot.connection, self.slot.name)[1] - self._decoded
            span = 3 * self._span * METERED_BYTES // max(4 * size, METERED_BYTES)
            self._span = max(span, METERED_BYTES)
