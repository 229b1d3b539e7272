"""Reads the log up to a snapshot, in batches of bounded size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from struct import Struct

import psycopg
import pyarrow as pa

from airflow_ddl_provider.drivers.postgres import copy_chunks, describe
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.model.schema import ResyncReason, Table
from airflow_ddl_provider.rows.matching import distinct
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.base import ChangeBatch, Resync
from airflow_ddl_provider.sources.postgres import decoding, failover, fingerprint, parts, pieces
from airflow_ddl_provider.sources.postgres.encoding import Encoding
from airflow_ddl_provider.sources.postgres.fingerprint import Rewrite
from airflow_ddl_provider.sources.postgres.open_transactions import extended, oldest_unseen
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.slot import TEMP_FILE_LIMIT, ReplicationSlot, fails_for_ever
from airflow_ddl_provider.sources.postgres.visibility import Visibility

Watched = Sequence[tuple[Table, Table]]

PIECE_ENTRIES = 250_000
"""The most entries in one peek. The server gathers a whole peek in temporary files before it sends any of it."""

ADVICE_BYTES = 256 << 20
"""So much log is worth advice on how to read it at less cost."""

_CHUNK_BYTES = 256 << 10
"""Less than a socket holds, so that the server goes on sending while a chunk is parsed."""
# A row of binary COPY: its number of fields, then each field behind its length.
_ROW = Struct(">6xQ4xI4xQI")

_UNREADABLE = Resync(ResyncReason.RELOAD, "a log entry did not show its row's key")
_TOO_LARGE = Resync(
    ResyncReason.RELOAD, "the table was rewritten, and the source cannot decode the rewrites that would show how"
)
RECOUNT, LOST_ROWS = Resync(ResyncReason.RECOUNT), Resync(ResyncReason.LOST_ROWS)


@dataclass
class Watch:
    """Gathers one table's keys."""

    before: Table
    table: Table
    encoding: Encoding
    since: int | None
    """The oldest transaction that may have ended after `before` was seen."""
    keys: list[bytes] = field(default_factory=list)
    """The values of one key after another. A tuple for each would keep the garbage collector busy."""
    notes: set[Resync] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.columns = [self.encoding.logged(column.name) for column in self.table.key_columns]
        self.instead = fingerprint.instead_of_keys(self.before, self.table)
        """If set, the entries' keys are of no use, and any entry of the table causes this resync instead."""
        self.recount = fingerprint.may_lack_old_keys(self.before, self.table)
        self.checks_names = not self.instead and fingerprint.key_altered(self.before, self.table)
        """Whether another column may have had a key column's name, so that an entry's names must be checked."""
        self.leading = self._leading_names() if self.checks_names else None
        self.is_plain = not (self.instead or self.recount or self.checks_names)
        self.is_searched = False
        self.repacked = fingerprint.rewritten(self.table, Rewrite.LOGGED)
        """The leaves with a new file that is proof of nothing. The log must include the rows of rewrites for them."""
        if self.repacked:
            self.notes.add(RECOUNT)
        if fingerprint.rewritten(self.table, Rewrite.UNEXAMINED):
            self.search()

    def _leading_names(self) -> list[bytes] | None:
        """Returns the names of the columns up to the last of the key. None if their order in an entry proves nothing.

        That is so if one of them was added or dropped, and if two columns of a partition may have swapped names.
        """
        if fingerprint.may_have_swapped_names_in_a_part(self.before, self.table):
            return None
        old, new = ([column.id for column in table.columns] for table in (self.before, self.table))
        count = max(map(new.index, self.table.key)) + 1
        return (
            [self.encoding.logged(c.name) for c in self.table.columns[:count]] if old[:count] == new[:count] else None
        )

    def has_usual_names(self, names: list[bytes]) -> bool:
        """Returns whether the names of a whole row's columns put the key's names on the key's columns."""
        return self.leading is not None and names[: len(self.leading)] == self.leading

    def search(self) -> None:
        """Has the source search the table for recent rows, since the log may hide a change to any row."""
        self.is_searched = True
        if self.instead:
            self.notes.add(self.instead)
        elif self.since is None:
            self.notes.add(_UNREADABLE)
        else:
            self.notes |= {Resync(ResyncReason.RECENT_ROWS, parts.recent(self.since)), LOST_ROWS}

    def add(self, keys: list[decoding.Key] | None, is_update: bool) -> None:
        if self.instead or keys is None:
            self.notes.add(self.instead or _UNREADABLE)
            return
        for key in keys:
            self.keys += key
        if is_update and self.recount:
            self.notes.add(RECOUNT)

    def add_compressed(self, chunk: str, is_insert: bool) -> None:
        """Notes a change to a batch of a chunk's compressed rows. Its entry shows no row's key."""
        self.notes.add(Resync(ResyncReason.NEW_PART, chunk))
        if not is_insert:
            self.notes.add(LOST_ROWS)

    def _texts(self, values: list[bytes]) -> pa.Array:
        return pa.array(self.encoding.utf8(values), pa.large_binary()).cast(STRING)

    def take(self) -> tuple[pa.Table | None, list[Resync]]:
        keys, notes = None, list(self.notes)
        if self.keys:
            width = len(self.columns)
            columns = (self.keys[n::width] for n in range(width))
            try:
                keys = distinct(pa.table({str(n): self._texts(values) for n, values in enumerate(columns)}))
            except ValueError:
                notes.append(_UNREADABLE)
        self.keys.clear()
        self.notes.clear()
        return keys, notes


class Mark(Enum):
    BEGIN = auto()
    BETWEEN = auto()
    """No transaction is half read here, so reading can go on from this entry."""


class LogReader(ABC):
    """Reads each transaction once: in the cycle whose snapshot is the first to see it."""

    def __init__(
        self, slot: ReplicationSlot, snapshot: str, position: SlotPosition, watched: Watched, encoding: Encoding
    ) -> None:
        self.slot = slot
        self.snapshot = snapshot
        self.now = Visibility.parse(snapshot)
        self.earlier = Visibility.parse(position["seen"]) if position["seen"] else None
        self.marker = slot.mark()
        self.horizons = extended(position.get("horizons", []), snapshot, self.marker.xid)
        self.position: SlotPosition = position | {"marker": self.marker.stored(), "horizons": self.horizons}
        self.since = oldest_unseen(self.earlier, self.now) if self.earlier else None
        self.watches = [Watch(before, table, encoding, self.since) for before, table in watched]
        self.rewrites = False
        """Whether the log is to include the rows that ALTER TABLE rewrites, of every table in the database."""
        self.decoded = self.received = 0
        """How many entries the server has decoded, and how many of those it has sent."""
        self.blocked = False
        """Whether we have met a transaction that the snapshot cannot see. The position must stay before it."""

    @abstractmethod
    def data(self) -> str:
        """Returns the SQL expression that selects an entry."""

    def condition(self) -> str:
        """Returns the SQL condition that the entries of the watched tables meet, and all that change no row."""
        return "true"

    def advice(self, log_bytes: int) -> str:
        """Returns how this much log could have been read at less cost, if it could."""
        return ""

    @abstractmethod
    def gather(self, entry: bytes, wanted: bool) -> int | Mark | None:
        """Collects a change's keys if they are `wanted`, and returns how many. For other entries, returns a mark."""

    def begin(self, xid: int) -> None:  # noqa: B027 - only a plugin that gives names needs it
        """Notes that the entries of a transaction follow, which this snapshot is the first to see."""

    def batches(self) -> Iterator[ChangeBatch]:
        limit: int | None = PIECE_ENTRIES
        first, is_stuck = self.position["lsn"], False
        plan = pieces.Pieces(self.slot, self.position, self.marker.lsn)
        # Every batch stores the marker, so a failover to a standby that lacks it would reload every table.
        failover.await_standbys(self.slot.connection, self.slot.name, self.marker.lsn)
        while True:
            start = self.position["lsn"]
            self.slot.advance(start)
            piece = plan.next(start, limit, is_stuck)
            try:
                entries = yield from self._peek(piece)
            except psycopg.Error as error:
                if not fails_for_ever(error):
                    raise
                if self.rewrites and (limit in (None, 1) or error.sqlstate != TEMP_FILE_LIMIT):
                    # Another table's rewrite may be the cause, which must not cost every table a reload.
                    self.rewrites, limit = False, PIECE_ENTRIES
                    for watch in (watch for watch in self.watches if watch.repacked):
                        watch.notes.add(_TOO_LARGE)
                    continue
                if limit is None or limit == 1 or error.sqlstate != TEMP_FILE_LIMIT:
                    # The next cycle finds this in the ledger, tells it in an event, and replaces the slot.
                    self.position["undecodable"] = cause = f"the source cannot decode its own log ({describe(error)})"
                    yield self._piece()
                    raise TransientError(f"We must start afresh: {cause}.", "Every table will be reloaded.") from None
                limit = max(1, limit // 20)
                continue
            is_full = piece.entries is not None and entries >= piece.entries
            if (piece.upto == self.marker.lsn and not is_full) or self.position["lsn"] >= self.marker.lsn:
                break
            yield self._piece()
            is_stuck = self.position["lsn"] == start
            if self.blocked or (is_stuck and is_full):
                limit, self.blocked = None, False
        lsn = self.position["lsn"] if self.blocked else self.marker.lsn
        self.position |= {"lsn": lsn, "seen": self.snapshot, "counted": plan.counted}
        if advice := "" if self.position.get("advised") else self.advice(lsn - first):
            self.position["advised"] = True
        yield replace(self._piece(last=True), advice=advice)

    def _piece(self, last: bool = False) -> ChangeBatch:
        taken = {watch.table.id: watch.take() for watch in self.watches if watch.keys or watch.notes}
        keys = {id_: table for id_, (table, _) in taken.items() if table is not None}
        return ChangeBatch(self.position.copy(), keys, {id_: notes for id_, (_, notes) in taken.items() if notes}, last)

    def _peek(self, piece: pieces.Piece) -> Generator[ChangeBatch, None, int]:
        peek = self.slot.peek(piece.upto, piece.entries, self.rewrites)
        query = f"SELECT lsn, xid, ordinality, {self.data()} FROM {peek} WITH ORDINALITY WHERE {self.condition()}"
        entries, gathered, reached, wanted, gather = 0, 0, self.position["lsn"], False, self.gather
        unpack, head = _ROW.unpack_from, _ROW.size
        for chunk, count in copy_chunks(self.slot.connection, query, _CHUNK_BYTES):
            self.received += count
            rows, end = bytes(chunk), 0
            for _ in range(count):
                lsn, xid, entries, length = unpack(rows, end)
                end += head + length
                outcome = gather(rows[end - length : end], wanted)
                if type(outcome) is int:
                    gathered += outcome
                elif outcome is Mark.BEGIN:
                    visible = self.now.sees(xid)
                    self.blocked |= not visible
                    wanted = visible and not (self.earlier and self.earlier.sees(xid))
                    if wanted:
                        self.begin(xid)
                elif outcome is Mark.BETWEEN and not self.blocked:
                    reached = max(reached, lsn)
            if gathered >= 2 * PIECE_ENTRIES:
                gathered = 0
                yield self._piece()
        self.position["lsn"] = reached
        self.decoded += entries
        return entries
