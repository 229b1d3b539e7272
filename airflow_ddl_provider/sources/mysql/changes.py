"""Turns the row events of a window into changed keys, and into resyncs for what no row event shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import takewhile

import pyarrow as pa

from airflow_ddl_provider.drivers import mysql
from airflow_ddl_provider.model.schema import ResyncReason, Table
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.base import ChangeBatch, Resync
from airflow_ddl_provider.sources.mysql import binlog, images
from airflow_ddl_provider.sources.mysql.binlog import BinlogEvent, BinlogOffset
from airflow_ddl_provider.sources.mysql.cascades import Cause
from airflow_ddl_provider.sources.mysql.images import TableMap
from airflow_ddl_provider.sources.mysql.position import BinlogPosition
from airflow_ddl_provider.sources.mysql.statements import effect_of
from airflow_ddl_provider.sources.mysql.tokens import Name
from airflow_ddl_provider.sources.mysql.window import Window

PIECE_BYTES = 4 << 20
_ANY_TABLE = ("", "")
_TOUCHED, _LOST_ROWS = Resync(ResyncReason.TOUCHED), Resync(ResyncReason.LOST_ROWS)


class Changes:
    """Reads the window a second time, now that the catalog has told which tables, keys and foreign keys matter."""

    def __init__(self, window: Window, watched: Sequence[tuple[Table, Table]]) -> None:
        self.window, self.history = window, window.new_history()
        self.tables = {now.id: now for _, now in watched}
        self.children: dict[Name, set[tuple[str, Cause]]] = defaultdict(set)
        for before, now in watched:
            for schema, name, columns, only_deletes in (*before.facts.get("causes", ()), *now.facts["causes"]):
                cause = Cause(schema, name, tuple(columns), only_deletes)
                self.children[window.fold((schema, name))].add((now.id, cause))
        self.notes: dict[str, dict[Resync, None]] = defaultdict(dict)
        self.keys: dict[str, set[tuple[bytes, ...]]] = defaultdict(set)
        self.size = 0
        self.maps: dict[bytes, tuple[bytes, TableMap]] = {}

    def batches(self, until: BinlogOffset, position: BinlogPosition) -> Iterator[ChangeBatch]:
        """Yields the batches. Only the last moves the position, whose ids belong with this snapshot's catalog."""
        window = self.window
        for id_, table in self.tables.items():
            self.notes[id_] = dict.fromkeys(window.history.tables[id_].resyncs(table))
        if self.tables:
            for event in self._events(until):
                self._take(event)
                if self.size > PIECE_BYTES:
                    yield self._piece(window.position, last=False)
        yield self._piece(position, last=True)

    def _events(self, until: BinlogOffset) -> Iterator[BinlogEvent]:
        window = self.window
        recent = [BinlogOffset(*offset) for offset in window.position.get("recent", ())]
        for offset in (*recent, *window.committed):
            if offset is None:
                self._touch_all()
            elif offset <= window.start:
                yield from self._prepared(offset)
        if until > window.start:
            with closing(window.events(window.start)) as events:
                next(events, None)
                for event in events:
                    yield event
                    if event.at >= until:
                        return

    def _prepared(self, offset: BinlogOffset) -> Iterator[BinlogEvent]:
        """Yields the row events of an XA transaction that an earlier cycle passed while it was not yet visible."""
        try:
            with closing(self.window.events(offset)) as events:
                yield from takewhile(lambda event: event.kind != binlog.XA_PREPARE, events)
        except binlog.Error as error:
            if mysql.code_of(error) != binlog.UNREADABLE:
                raise
            self._touch_all()

    def _touch_all(self) -> None:
        for id_ in self.tables:
            self.notes[id_][_TOUCHED] = None

    def _take(self, event: BinlogEvent) -> None:
        if event.kind in images.ROWS:
            self._rows(event, self.maps[event.body[:6]][1])
        elif event.kind == binlog.TABLE_MAP:
            if self.maps.get(event.body[:6], (b"",))[0] != event.body:
                self.maps[event.body[:6]] = event.body, TableMap(event.body)
        elif event.kind in binlog.QUERIES:
            effect = effect_of(binlog.query_of(event))
            self.history.apply(effect, event.at)
            if effect.anywhere:
                self._touch_all()
            # A parent's rows may be logged under names, or cascade by keys, that neither catalog has.
            for name in effect.tables:
                for child, _ in self.children.get(self.window.fold(name), ()):
                    self.notes[child][_TOUCHED] = None
        elif event.kind not in binlog.BOOKKEEPING:
            self._touch_all()

    def _rows(self, event: BinlogEvent, map_: TableMap) -> None:
        name = map_.schema, map_.name
        if event.kind not in images.INSERTS:
            for parent in (self.window.fold(name), _ANY_TABLE):
                for child, cause in self.children.get(parent, ()):
                    note = _LOST_ROWS if cause.only_deletes else _TOUCHED
                    if note not in self.notes[child] and _cascades(event, map_, cause):
                        self.notes[child][note] = None
        table = self.tables.get(self.history.id_of(name))
        if table is None:
            return
        try:
            keys = list(self._keys(event, map_, table))
        except images.UNDECODABLE:
            self.notes[table.id][_TOUCHED] = None
        else:
            held = self.keys[table.id]
            before = len(held)
            held.update(keys)
            self.size += (len(held) - before) * (16 + max(sum(map(len, key)) for key in keys)) if keys else 0

    def _keys(self, event: BinlogEvent, map_: TableMap, table: Table) -> Iterator[tuple[bytes, ...]]:
        if not table.keys_logged:
            raise ValueError("it has no key that we can read")
        names = {id_: name for name, id_ in self.history.tables[table.id].ids.items()}
        places = [map_.index(names[id_]) for id_ in table.key]
        old: images.Image = {}
        for number, image in enumerate(map_.images(event, places)):
            if event.kind in images.UPDATES:
                # A minimal new image holds only the columns that were set.
                image = old = old | image if number % 2 else image
            key = tuple(value for place in places if (value := image[place]) is not None)
            if len(key) < len(places):
                raise ValueError("a key is NULL")
            yield key

    def _piece(self, position: BinlogPosition, last: bool) -> ChangeBatch:
        keys = {}
        for id_, raw in self.keys.items():
            try:
                keys[id_] = _decoded(self.tables[id_], raw)
            except images.UNDECODABLE:
                self.notes[id_][_TOUCHED] = None
        self.keys, self.size = defaultdict(set), 0
        notes = {id_: list(notes) for id_, notes in self.notes.items() if notes and last}
        return ChangeBatch(position, keys, notes, last)


def _cascades(event: BinlogEvent, map_: TableMap, cause: Cause) -> bool:
    if not cause.table:
        return True
    if not cause.columns or event.kind in images.DELETES:
        return not cause.columns and event.kind in images.DELETES
    try:
        rows = list(map_.images(event, [map_.index(name) for name in cause.columns]))
    except images.UNDECODABLE:
        return True
    return any(old | new != old for old, new in zip(rows[::2], rows[1::2], strict=True))


def _decoded(table: Table, keys: set[tuple[bytes, ...]]) -> pa.Table:
    columns = {}
    for column, values in zip(table.key_columns, zip(*keys, strict=True), strict=True):
        decode = images.decoder(column.type, table.facts["forms"][column.id]["charset"])
        assert decode is not None
        columns[column.id] = mysql.standard(pa.array(map(decode, values), STRING), column.type)
    return pa.table(columns)
