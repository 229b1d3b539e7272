"""Chooses how much of the log each peek reads.

The server gathers a whole peek in temporary files before it sends any of it, which calls for small pieces. But each
peek reads the log again from the slot's restart point, and the server makes such a point only every 15 seconds.

A peek can be limited by a number of entries or by a stretch of log, but not by its size. Entries are the cheaper limit,
since page images, indexes and other databases yield none. But with TOASTed values, an entry can be of any size.
"""

from __future__ import annotations

from dataclasses import dataclass

import psycopg

from airflow_ddl_provider.drivers.postgres import Connection, is_transient
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.slot import ReplicationSlot

SMALLEST_BYTES, USUAL_BYTES = 16 << 20, 128 << 20
_MOST_REREAD_TIMES = 16

_TOAST_CHUNK_BYTES = 2_000
_PADDING = 1.06
"""The statistics count the log without its padding and page headers."""

# Under REPLICA IDENTITY FULL, an update or delete logs the old row's TOASTed values without writing them again.
_COUNTERS = """
SELECT (SELECT sum(pg_stat_get_tuples_inserted(oid)) FROM pg_class WHERE relkind = 't'), wal_bytes, (
    SELECT sum(pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid)) FROM pg_class
    WHERE oid = 'pg_class'::regclass OR (relreplident = 'f' AND pg_stat_get_blocks_fetched(reltoastrelid) > 0)
) FROM pg_stat_wal WHERE current_setting('track_counts')::bool
"""

_FEW_ENTRIES = 10
"""Gets past a stretch in which nothing commits. The message at a peek's start may come again, so one would not do."""


@dataclass(frozen=True)
class Piece:
    upto: int
    entries: int | None


def stretch(reread: int) -> int:
    """Returns how much new log a peek may cover, if it must first read `reread` bytes again."""
    # An open transaction holds the restart point back. Pieces of a fixed size would then take quadratic time.
    return max(SMALLEST_BYTES, min(reread // 2, USUAL_BYTES), reread // _MOST_REREAD_TIMES)


def counters(connection: Connection) -> list[int]:
    """Returns what sessions have reported: bytes put into TOAST tables, bytes logged, and changes of unknown size.

    Those are changes to relations, and to rows that are logged whole and may have TOASTed values.
    The list is empty if the server keeps no such statistics.
    """
    try:
        found = connection.execute(_COUNTERS).fetchone()
    except psycopg.Error as error:
        if is_transient(error):
            raise
        return []
    return [_TOAST_CHUNK_BYTES * int(found[0]), int(found[1]), int(found[2])] if found else []


def _lacks_toast(before: list[int], now: list[int]) -> bool:
    """Returns whether two counts show that the log between them has few values of TOAST tables."""
    if min(len(before), len(now)) <= 1:
        return False
    written, toasted, reported, unsized = (new - old for old, new in zip(before, now, strict=True))
    # A procedure that commits in a loop reports nothing until it ends, and DROP or TRUNCATE can discard counts.
    return abs(toasted) <= SMALLEST_BYTES and written - _PADDING * reported <= USUAL_BYTES and not unsized


class Pieces:
    """Divides the log from a position up to `end`."""

    def __init__(self, slot: ReplicationSlot, position: SlotPosition, end: int) -> None:
        self.slot, self.end = slot, end
        self.counted = before = position.get("counted") or []
        # A publication keeps other tables out of the temporary files.
        self._entries_suffice = bool(slot.publication)
        # An older count only errs on the safe side, so short cycles need not ask.
        if not (slot.publication or (before and 0 <= end - before[0] <= SMALLEST_BYTES)):
            self.counted = [end, *counters(slot.connection)]
            self._entries_suffice = _lacks_toast(before, self.counted)

    def next(self, start: int, entries: int | None, is_stuck: bool) -> Piece:
        """Returns the piece that begins at `start`. With no limit on the `entries`, it is all the rest."""
        if entries is None or self._entries_suffice or self.end - start <= SMALLEST_BYTES:
            return Piece(self.end, entries)
        if is_stuck:
            return Piece(self.end, min(entries, _FEW_ENTRIES))
        return Piece(min(self.end, start + stretch(start - self.slot.restart_point())), entries)
