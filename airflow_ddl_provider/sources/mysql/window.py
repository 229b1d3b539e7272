"""Reads the statements in the log between the last cycle and this snapshot.

The catalog is outside the snapshot, and an instant ALTER or a rename shows through it. So the log is read on to its
end, and a table that a later statement names is not to be trusted.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

from airflow_ddl_provider.drivers import Endpoint, mysql
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.sources.mysql import binlog, server
from airflow_ddl_provider.sources.mysql.binlog import BinlogEvent, BinlogOffset
from airflow_ddl_provider.sources.mysql.gtids import gtid_of, gtid_set
from airflow_ddl_provider.sources.mysql.history import Fold, History
from airflow_ddl_provider.sources.mysql.position import BinlogPosition
from airflow_ddl_provider.sources.mysql.statements import Effect, effect_of
from airflow_ddl_provider.sources.mysql.tokens import Name

_XA = re.compile(r"XA (END|COMMIT|ROLLBACK) (X'\w*',X'\w*',\d+)")
_RECENT_XA = 16


class SnapshotVisibility:
    """Tells which transactions a snapshot sees. Creating the object begins the snapshot."""

    def __init__(self, session: mysql.Session) -> None:
        # MySQL names no position for a snapshot, but what had been executed before it is surely visible.
        self._executed = None if session.is_mariadb else gtid_set(session.query("SELECT @@gtid_executed")[0][0])
        session.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        self.end = _snapshot_end(session) if session.is_mariadb else None

    def misses(self, event: BinlogEvent) -> bool:
        if self._executed is None:
            return self.end is not None and event.at >= self.end
        if (gtid := gtid_of(event)) is None:
            return False
        origin, number = gtid
        return not any(number in numbers for numbers in self._executed.get(origin, ()))


def _snapshot_end(session: mysql.Session) -> BinlogOffset | None:
    status: dict[str, str] = {}
    # SHOW STATUS promises no isolation from other sessions' own, and a wrong position would lose rows: ask twice.
    for _ in range(10):
        earlier = status
        status = session.variables("binlog_snapshot_file", "binlog_snapshot_position", of="SESSION STATUS")
        if status == earlier:
            break
    file = status.get("binlog_snapshot_file")
    return BinlogOffset.of(file, status["binlog_snapshot_position"]) if file else None


def position_at(event: BinlogEvent) -> BinlogPosition:
    """Returns the position just after an event. The event is read again later, to prove that the log is the same."""
    return {"file": event.at.file, "offset": event.at.offset, "proof": event.proof}


def offset_of(position: BinlogPosition) -> BinlogOffset:
    return BinlogOffset.of(position["file"], position["offset"])


class Window:
    def __init__(
        self, endpoint: Endpoint, host: str, position: BinlogPosition, known: Sequence[Table], fold: Fold
    ) -> None:
        self.endpoint, self.host, self.position, self.known, self.fold = endpoint, host, position, known, fold
        self.history = self.new_history()
        self.prepared = {xid: BinlogOffset(*offset) for xid, offset in position.get("prepared", {}).items()}
        """Where each XA transaction that has not ended begins. Its rows are logged long before they are visible."""
        self.committed: list[BinlogOffset | None] = []
        """Where each committed XA transaction begins, or None if that was before we began to read."""
        self.start = self.scanned = offset_of(position)
        self._last_seen = BinlogPosition(file=position["file"], offset=position["offset"], proof=position["proof"])
        self._began = self.start
        self._later: list[Effect] = []
        self._log_end: BinlogOffset | None = None

    @property
    def is_first(self) -> bool:
        """Whether no snapshot was taken at the window's start. Its statements then do not continue the known tables."""
        return "ids" not in self.position

    def events(self, start: BinlogOffset) -> Generator[BinlogEvent, None, None]:
        """Reads the log of the server on which the snapshot is open."""
        return binlog.read(self.endpoint, start, self.host)

    def new_history(self) -> History:
        if self.is_first:
            return History(ids_by_name(self.known, self.fold), self.known, self.fold)
        return History({(schema, name): id_ for schema, name, id_ in self.position["ids"]}, self.known, self.fold)

    @property
    def seen(self) -> BinlogOffset:
        """Returns the offset of the last event that the snapshot certainly sees."""
        return offset_of(self._last_seen)

    def advance(self, visibility: SnapshotVisibility) -> None:
        """Replays the statements that this snapshot sees, and notes those that came later."""
        self._later, self._log_end = [], None
        last, beyond = None, False
        with closing(self.events(self.seen)) as events:
            if next((event.proof for event in events), None) != self._last_seen["proof"]:
                raise TransientError("The source's binlog was replaced a moment ago.")
            self.scanned = self.seen
            for event in events:
                self.scanned = event.at
                if beyond := beyond or visibility.misses(event):
                    self._note_later(event)
                else:
                    self._replay(last := event)
        if last:
            self._last_seen = position_at(last)

    def _replay(self, event: BinlogEvent) -> None:
        if event.kind in binlog.BEGINNINGS:
            self._began = event.at
        elif event.kind in binlog.QUERIES:
            query = binlog.query_of(event)
            if not (xa := _XA.match(query.text)):
                if not self.is_first:
                    self.history.apply(effect_of(query), event.at)
            elif xa[1] == "END":
                self.prepared[xa[2]] = self._began
            elif xa[1] == "COMMIT":
                self.committed.append(self.prepared.pop(xa[2], None))
            else:
                self.prepared.pop(xa[2], None)

    def _note_later(self, event: BinlogEvent) -> None:
        if event.kind in binlog.QUERIES:
            effect = effect_of(binlog.query_of(event))
            if effect.tables or effect.dropped_schema is not None:
                self._later.append(effect)

    def catch_up(self, session: mysql.Session) -> None:
        """Reads on to the end of the log."""
        if (end := server.log_end(session)) != self._log_end:
            with closing(self.events(self.scanned)) as events:
                next(events, None)
                for event in events:
                    self.scanned = event.at
                    self._note_later(event)
            self._log_end = end

    def named_later(self, name: Name) -> bool:
        name = self.fold(name)
        return any(
            name in map(self.fold, [*effect.tables, (effect.dropped_schema or "", name[1])]) for effect in self._later
        )

    def reshaped_later(self, names: Iterable[Name]) -> bool:
        """Returns whether a statement after the snapshot may have renamed these tables or their columns."""
        reshaping = (effect for effect in self._later if effect.alteration or effect.renames)
        return not set(map(self.fold, names)).isdisjoint(self.fold(name) for e in reshaping for name in e.tables)

    def next_position(self, ids: dict[Name, str]) -> BinlogPosition:
        return {
            **self._last_seen,
            "received": self.position.get("received"),
            "ids": [[*name, id_] for name, id_ in ids.items() if id_ != ".".join(name)],
            "prepared": {xid: list(offset) for xid, offset in self.prepared.items()},
            # XA COMMIT is logged a moment before it shows, so the last few are read once more.
            "recent": [list(offset) for offset in self.committed[-_RECENT_XA:] if offset],
        }


def ids_by_name(known: Sequence[Table], fold: Fold) -> dict[Name, str]:
    return {fold((table.schema, table.name)): table.id for table in known}
