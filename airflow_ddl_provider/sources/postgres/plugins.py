"""Finds the table and the key of a log entry, for each of the two output plugins."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_ddl_provider.drivers import literal
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.sources.postgres import decoding, fingerprint, log, pgoutput
from airflow_ddl_provider.sources.postgres.encoding import Encoding
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of
from airflow_ddl_provider.sources.postgres.inserts import Inserts
from airflow_ddl_provider.sources.postgres.log import LOST_ROWS, RECOUNT, LogReader, Mark, Watch, Watched
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.renames import Renames
from airflow_ddl_provider.sources.postgres.slot import ReplicationSlot

_MANY_ENTRIES = 1_000
_MARKS = {b"BEGIN": Mark.BEGIN, b"COMMIT": Mark.BETWEEN, b"message: transactional: 0": Mark.BETWEEN}


class _PluginReader(LogReader):
    def __init__(
        self, slot: ReplicationSlot, snapshot: str, position: SlotPosition, watched: Watched, encoding: Encoding
    ) -> None:
        super().__init__(slot, snapshot, position, watched, encoding)
        self.inserts = Inserts(encoding, position.get("horizons", []) if self.earlier else [], self.now)

    def keep_inserts(self, tables: Mapping[str, Sequence[Column]]) -> None:
        for watch in self.watches:
            if columns := tables.get(watch.table.id):
                self.inserts.keep(watch.before, watch.table, columns)

    def begin(self, xid: int) -> None:
        self.inserts.begin(xid)


class TestDecodingReader(_PluginReader):
    """Reads `test_decoding`, whose entries give a table's name as it was at the time."""

    def __init__(
        self, slot: ReplicationSlot, snapshot: str, position: SlotPosition, watched: Watched, idle: Connection
    ) -> None:
        encoding = Encoding(idle)
        super().__init__(slot, snapshot, position, watched, encoding)
        # Renaming a schema locks no table, so a transaction that is open now may have logged the old name.
        if any(fingerprint.moved(before, table, "schema_xmin") for before, table in watched):
            self.position["loose_until"] = self.marker.xid
        self.loose = self.position["loose_until"] >= (self.earlier.xmin if self.earlier else 1)
        self.by_name: dict[tuple[str, str], list[Watch]] = defaultdict(list)
        self.chunks: dict[tuple[str, str], list[tuple[Watch, str]]] = defaultdict(list)
        """Maps the name of a table of compressed rows to the chunk that they belong to."""

        self.names: set[tuple[bytes, bytes]] = set()

        def name_of(relation: dict[str, Any]) -> tuple[str, str]:
            self.names.add(name := (encoding.logged(relation["schema"]), encoding.logged(relation["name"])))
            return self._name(*name)

        self.renames = Renames(idle, self.watches, self.since, self.now.xmax, name_of)
        self.rewrites = any(watch.repacked for watch in self.watches)
        self.repacked = [(w, encoding.logged(leaf["name"])) for w in self.watches for leaf in w.repacked]
        for watch in self.watches:
            for oid, leaf in facts_of(watch.table)["leaves"].items():
                if not self.renames.follows(watch, oid):
                    self.by_name[name_of(leaf)].append(watch)
                if compressed := leaf.get("compressed"):
                    self.chunks[name_of(compressed)].append((watch, oid))
        self.routes: dict[tuple[bytes, ...], tuple[list[Watch], list[tuple[Watch, str]]]] = {}
        self.shortcuts: dict[bytes, list[bytes]] = {}
        """Maps the beginning of an entry whose first number is known to be a whole key to the list for that key."""

    def _name(self, schema: bytes, table: bytes) -> tuple[str, str]:
        # The catalog gave an escape for each byte that is no letter, so escape all that may be one.
        schema_name, table_name = (name.decode("ascii", "backslashreplace") for name in (schema, table))
        return "" if self.loose else schema_name, table_name

    def begin(self, xid: int) -> None:
        super().begin(xid)
        if self.renames.pending:
            for watch, name in self.renames.begin(xid):
                self.by_name[name].append(watch)
                self.routes.clear()

    def condition(self) -> str:
        # A name with an escape may stand for other bytes in the log.
        if self.loose or self.renames.pending or any(b"\\x" in part for name in self.names for part in name):
            return "true"
        beginnings = ",".join(rf"\\x{text.hex()}" for name in self.names for text in decoding.beginnings(*name))
        tests = [
            "substr(data, 1, 6) <> 'table '",
            f"substr(data, 1, position(':' IN data)) = ANY ({literal('{' + beginnings + '}')}::bytea[])",
        ]
        return " OR ".join([*tests, "position(': TRUNCATE:' IN data) > 0"] if self.repacked else tests)

    def advice(self, log_bytes: int) -> str:
        others = self.decoded - self.received
        if log_bytes < log.ADVICE_BYTES or others < max(_MANY_ENTRIES, self.received):
            return ""
        return (
            f"In {log_bytes >> 20:,} MB of log, the source decoded {others:,} changes to tables that this cycle did "
            "not need. A publication of the subscribed tables would spare it that work. Create one and set publication "
            "on the subscription, which reloads every table once."
        )

    def data(self) -> str:
        return "CASE WHEN substr(data, 1, 6) = 'table ' THEN data ELSE substr(data, 1, 25) END"

    def gather(self, entry: bytes, wanted: bool) -> int | Mark | None:
        simple = decoding.simple(entry)
        if simple and wanted and (keys := self.shortcuts.get(simple[1])) is not None:
            keys.append(simple[2])
            return 1
        if (start := decoding.head(entry)) is None:
            if wanted:
                for watch, table in self.repacked:
                    if decoding.may_truncate(entry, table):
                        watch.notes.add(LOST_ROWS)
            return _MARKS.get(entry)
        if not wanted:
            return 0
        name = start.group(1, 2)
        if name not in self.routes:
            known = self._name(*map(decoding.unquoted, name))
            self.routes[name] = self.by_name.get(known, []), self.chunks.get(known, [])
        watches, chunks = self.routes[name]
        for watch, chunk in chunks:
            watch.add_compressed(chunk, start[3] == b"INSERT")
        if self.renames.pending:
            known = self._name(*map(decoding.unquoted, name))
            watches = [*watches, *self.renames.route(entry, start, known)]
        for watch in watches:
            if kept := self.inserts.tables.get(watch.table.id):
                # For a time after a schema is altered, entries are routed by the table's name alone.
                is_own = tuple(map(decoding.unquoted, name)) in kept.leaves
                self.inserts.add(watch.table.id, decoding.inserted(entry, start) if is_own else None)
            if watch.checks_names and not _has_usual_names(watch, entry, start):
                watch.search()
                continue
            watch.add(None if watch.instead else decoding.keys(entry, start, watch.columns), start[3] == b"UPDATE")
            alone = len(watches) == 1 and not (chunks or self.renames.pending)
            if simple and alone and watch.is_plain and decoding.begins_with(entry, start, watch.columns):
                self.shortcuts[simple[1]] = watch.keys
        return len(watches)


def _has_usual_names(watch: Watch, entry: bytes, start: re.Match[bytes]) -> bool:
    """Returns whether the key's names in an entry stand for the key's columns."""
    old, new = decoding.names(entry, start)
    if old is not None:
        # An old row has only some columns, so their order proves nothing. A wrong old key leaves a row too many.
        watch.notes.add(RECOUNT)
        key = [name for name in watch.leading or () if name in watch.columns]
        if not (old == key or watch.has_usual_names(old)):
            return False
    return new is None or watch.has_usual_names(new)


class PgoutputReader(_PluginReader):
    """Reads `pgoutput`, whose entries carry the table's OID. An earlier message names its columns."""

    def __init__(
        self, slot: ReplicationSlot, snapshot: str, position: SlotPosition, watched: Watched, idle: Connection
    ) -> None:
        super().__init__(slot, snapshot, position, watched, Encoding(None))
        self.by_oid: dict[int, list[Watch]] = defaultdict(list)
        for watch in self.watches:
            for oid in facts_of(watch.table)["relations"]:
                self.by_oid[oid].append(watch)
        self.routes: dict[int, list[tuple[Watch, list[int] | None]]] = {}
        self.columns: dict[int, list[bytes]] = {}

    def data(self) -> str:
        return "CASE WHEN get_byte(data, 0) = ascii('M') THEN substr(data, 1, 2) ELSE data END"

    def gather(self, entry: bytes, wanted: bool) -> int | Mark | None:
        kind = entry[0]
        if kind in (pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE):
            routes = self.routes[pgoutput.oid(entry)] if wanted else []
            for watch, positions in routes:
                if watch.table.id in self.inserts.tables:
                    self.inserts.add(watch.table.id, pgoutput.inserted(entry, self.columns[pgoutput.oid(entry)]))
                if positions is None and watch.checks_names:
                    watch.search()
                else:
                    watch.add(pgoutput.keys(entry, positions) if positions else None, kind == pgoutput.UPDATE)
                    if watch.checks_names and kind != pgoutput.INSERT:
                        # The key may have had another type for a time. A wrong old key leaves a row too many.
                        watch.notes.add(RECOUNT)
            return len(routes)
        if kind == pgoutput.RELATION:
            names, oid = pgoutput.column_names(entry), pgoutput.oid(entry)
            self.columns[oid] = names
            self.routes[oid] = [(watch, _positions(watch, names)) for watch in self.by_oid.get(oid, ())]
        if kind == pgoutput.TRUNCATE and wanted:
            for watch in (watch for oid in pgoutput.truncated(entry) for watch in self.by_oid.get(oid, ())):
                if watch.repacked:
                    watch.notes.add(LOST_ROWS)
        if entry.startswith((b"C", b"M\0")):
            return Mark.BETWEEN
        return Mark.BEGIN if entry.startswith(b"B") else None


def _positions(watch: Watch, names: list[bytes]) -> list[int] | None:
    """Returns where the key's columns are among those of a relation, if that is certain."""
    if not set(watch.columns) <= set(names) or (watch.checks_names and not watch.has_usual_names(names)):
        return None
    return [names.index(name) for name in watch.columns]
