"""Reading the log up to a snapshot, in bounded pieces."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

import psycopg
import pyarrow as pa

from airflow_ddl_provider.model.errors import Retry
from airflow_ddl_provider.model.schema import Doubt, Table
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.base import Note, Piece, Position
from airflow_ddl_provider.sources.postgres import decoding, fingerprint
from airflow_ddl_provider.sources.postgres.slot import PEEK_FAILURES, Slot

PIECE_ENTRIES = 250_000
"""The server gathers a whole peek in temporary files before it sends any of it."""


@dataclass(frozen=True)
class Visibility:
    """Which transactions a snapshot sees."""

    xmin: int
    xmax: int
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Visibility:
        xmin, xmax, running = text.split(":")
        return cls(int(xmin), int(xmax), frozenset(int(xid) for xid in running.split(",") if xid))

    def sees(self, logged_xid: int) -> bool:
        # The log gives only the low 32 bits: take the nearest transaction id that has them.
        xid = self.xmax + (logged_xid - self.xmax + 2**31) % 2**32 - 2**31
        return xid < self.xmax and xid not in self.running


@dataclass
class Watch:
    """Gathers one table's keys."""

    before: Table
    table: Table
    keys: list[decoding.Key] = field(default_factory=list)
    notes: set[Note] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.columns = [column.name.encode() for column in self.table.key_columns]
        self.instead: Note | None = None
        """What any entry means, if its key is of no use."""
        if not self.table.keys_logged:
            self.instead = Note(Doubt.TOUCHED)
        elif fingerprint.entries_unsafe(self.before, self.table):
            self.instead = Note(Doubt.RELOAD, "its key or replica identity was altered while rows were changing")
        # The replica identity may have been switched off and on again, which hides the old key of an UPDATE.
        self.recount = fingerprint.moved(self.before, self.table, "class_xmin")

    def take(self) -> tuple[pa.Table | None, list[Note]]:
        keys, notes = None, list(self.notes)
        if self.keys:
            columns = zip(*dict.fromkeys(self.keys), strict=True)
            keys = pa.table({str(n): pa.array(values, STRING) for n, values in enumerate(columns)})
        self.keys, self.notes = [], set()
        return keys, notes


_UNREADABLE = Note(Doubt.RELOAD, "a log entry did not show its row's key")
_RECOUNT = Note(Doubt.RECOUNT)


class LogReader:
    """Each transaction is read once: in the cycle whose snapshot is the first to see it."""

    def __init__(self, slot: Slot, snapshot: str, position: Position, watched: Sequence[tuple[Table, Table]]) -> None:
        self.slot = slot
        self.snapshot = snapshot
        self.now = Visibility.parse(snapshot)
        self.earlier = Visibility.parse(position["seen"]) if position["seen"] else None
        self.marker = slot.mark()
        self.position: Position = position | {"marker": vars(self.marker)}
        self.watches = [Watch(before, table) for before, table in watched]
        # Renaming a schema locks no table, so a transaction that is open now may have logged the old name.
        if any(fingerprint.moved(before, table, "schema_xmin") for before, table in watched):
            self.position["loose_until"] = self.marker.xid
        self.loose = self.position["loose_until"] >= (self.earlier.xmin if self.earlier else 1)
        self.by_name: dict[tuple[bytes, bytes], list[Watch]] = defaultdict(list)
        for watch in self.watches:
            for leaf in watch.table.facts["leaves"].values():
                self.by_name[self._name(leaf["schema"].encode(), leaf["name"].encode())].append(watch)
        self.blocked = False
        """A transaction that the snapshot cannot see has been met. The position must stay before it."""

    def _name(self, schema: bytes, table: bytes) -> tuple[bytes, bytes]:
        return b"" if self.loose else schema, table

    def pieces(self) -> Iterator[Piece]:
        limit: int | None = PIECE_ENTRIES
        while True:
            start = self.position["lsn"]
            self.slot.advance(start)
            try:
                entries = yield from self._peek(limit)
            except psycopg.Error as error:
                if error.sqlstate not in PEEK_FAILURES:
                    raise
                if limit is None or limit == 1 or error.sqlstate == "54000":
                    self.slot.drop()
                    raise Retry(
                        f"The source cannot decode its own log ({error.diag.message_primary}), so we left it behind.",
                        "Every table will be reloaded.",
                    ) from None
                limit = max(1, limit // 20)
                continue
            if limit is None or entries < limit or self.position["lsn"] >= self.marker.lsn:
                break
            yield self._piece()
            if self.blocked or self.position["lsn"] == start:
                limit, self.blocked = None, False
        lsn = self.position["lsn"] if self.blocked else self.marker.lsn
        self.position |= {"lsn": lsn, "seen": self.snapshot}
        yield self._piece(last=True)

    def _piece(self, last: bool = False) -> Piece:
        taken = {watch.table.id: watch.take() for watch in self.watches if watch.keys or watch.notes}
        keys = {id_: table for id_, (table, _) in taken.items() if table is not None}
        return Piece(dict(self.position), keys, {id_: notes for id_, (_, notes) in taken.items() if notes}, last)

    def _peek(self, limit: int | None) -> Generator[Piece, None, int]:
        connection = self.slot.connection
        data = "data"
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            data = "convert(data, getdatabaseencoding(), 'UTF8')"
        statement = (
            "COPY (SELECT (lsn - '0/0')::int8, xid::text::int8, "
            f"CASE WHEN substr(data, 1, 6) = 'table ' THEN {data} ELSE substr(data, 1, 25) END "
            f"FROM {self.slot.peek(self.marker.lsn, limit)}) TO STDOUT (FORMAT binary)"
        )
        entries, gathered, reached, wanted = 0, 0, self.position["lsn"], False
        routes: dict[tuple[bytes, bytes], list[Watch]] = {}
        with connection.cursor().copy(statement.encode()) as copy:
            copy.set_types(["int8", "int8", "bytea"])
            for lsn, xid, entry in copy.rows():
                entries += 1
                if start := decoding.head(entry):
                    if wanted:
                        name = start[1], start[2]
                        if name not in routes:
                            routes[name] = self.by_name.get(self._name(*map(decoding.unquoted, name)), [])
                        for watch in routes[name]:
                            _gather(watch, entry, start)
                            gathered += 1
                        if gathered >= 2 * PIECE_ENTRIES:
                            gathered = 0
                            yield self._piece()
                elif entry == b"BEGIN":
                    visible = self.now.sees(xid)
                    self.blocked |= not visible
                    wanted = visible and not (self.earlier and self.earlier.sees(xid))
                elif not self.blocked and (entry == b"COMMIT" or entry == b"message: transactional: 0"):
                    reached = max(reached, lsn)
        self.position["lsn"] = reached
        return entries


def _gather(watch: Watch, entry: bytes, start: re.Match[bytes]) -> None:
    if watch.instead:
        watch.notes.add(watch.instead)
    elif (keys := decoding.keys(entry, start, watch.columns)) is None:
        watch.notes.add(_UNREADABLE)
    else:
        watch.keys += keys
        if watch.recount and start[3] == b"UPDATE":
            watch.notes.add(_RECOUNT)
