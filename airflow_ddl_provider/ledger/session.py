"""One subscription's part of the ledger, as the holder of its lease changes it."""

from __future__ import annotations

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

import pyarrow as pa
import sqlalchemy as sa

from airflow_ddl_provider.ledger import fence
from airflow_ddl_provider.ledger import tables as t
from airflow_ddl_provider.ledger.database import Database
from airflow_ddl_provider.ledger.records import (
    Batch,
    Load,
    RangeResult,
    Request,
    Staging,
    SubscriptionHeader,
    Version,
    new_id,
)
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.erasure import without_keys
from airflow_ddl_provider.model.errors import Busy
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import SYSTEM, Event, Severity, State
from airflow_ddl_provider.model.wording import with_type_names
from airflow_ddl_provider.rows.matching import distinct

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHUNK = 500
_SMALL_BATCH_KEYS = 10_000
FOLD_BATCHES = 20
_SAMPLES_KEPT = timedelta(days=3)
_SEVERITY = {
    State.ERROR: Severity.ERROR,
    State.REFRESH_REQUIRED: Severity.ERROR,
    State.AWAITING_APPROVAL: Severity.WARNING,
    State.SUSPENDED: Severity.WARNING,
    State.DROPPED: Severity.WARNING,
}
_HELD_KEY_BYTES = 4 << 20
_IN_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)

# A cycle runs these for every table, and building a statement costs more than running it.
_OF_RECORD = t.records.c.uid == sa.bindparam("of")
_ADD_RECORD, _ADD_BATCH = t.records.insert(), t.backlog.insert()
_UPDATE_RECORD = t.records.update().where(_OF_RECORD)
_UPDATE_HELD_HEADER = t.subscriptions.update().where(
    t.subscriptions.c.name == sa.bindparam("of"), t.subscriptions.c.holder == sa.bindparam("held_by")
)
# A table that waits keeps its place, but its value must differ from what an emitting task has read.
_NOTE_CHANGE = _UPDATE_RECORD.values(changed_at=sa.func.coalesce(t.records.c.changed_at + 0.001, sa.bindparam("now")))
_ADD_SAMPLE = t.samples.insert().values(
    lag=sa.bindparam("now", type_=sa.Double) - sa.select(t.records.c.synced_at).where(_OF_RECORD).scalar_subquery()
)


class LedgerSession:
    """Changes are made in memory, and `flush` writes them in one transaction."""

    def __init__(
        self,
        database: Database,
        name: str,
        leased: bool,
        uids: Collection[str] | None = None,
        parsed: dict[str, TableRecord] | None = None,
    ) -> None:
        """`uids` lets a preview leave out other tables. `parsed` keeps records by their text, for the next session."""
        self.sampled: set[str] = set()
        """The uids of the tables to which this session has added a sample."""
        self.name, self.leased = name, leased
        self._database = database
        self._holder = new_id() if leased else None
        self._statements: list[sa.Executable] = []
        self._parameters: dict[sa.Executable, list[dict[str, object]]] = defaultdict(list)
        """For each statement that is run many times. These run first, so they must not depend on `_statements`."""
        self._retired: list[int] = []
        self._held_keys: dict[int, bytes] = {}
        """The first batches that this session added, by number, so that it need not read them back."""
        self._held_bytes = 0
        self._unlogged: list[Event] = []
        self._taken: set[int] = set()
        self.backlog: dict[str, list[Batch]] = defaultdict(list)
        subscription = t.subscriptions.c.name == name
        with database.transaction() as connection:
            if leased:
                self._take_over(connection)
            header = connection.scalar(sa.select(t.subscriptions.c.header).where(subscription))
            self.header = from_json(SubscriptionHeader, header or "{}")
            records = self._select(t.records, "record")
            if uids is not None and len(uids) <= _CHUNK:
                records = records.where(t.records.c.uid.in_(uids))
            self.records = {record.uid: record for record in _parse(connection.scalars(records), parsed)}
            batches = self._select(t.backlog, "table_uid", "number", "doubt", "detail", "key_count").order_by("number")
            for uid, number, resync_reason, detail, keys in connection.execute(batches):
                self.backlog[uid].append(Batch(number, resync_reason and ResyncReason(resync_reason), detail, keys))
        self._stored = set(self.records)

    def _take_over(self, connection: sa.Connection) -> None:
        here = self._update_header().where(~t.subscriptions.c.holder.startswith(fence.ARRIVING))
        known = connection.execute(here.values(holder=self._holder)).rowcount
        fence.require_writable(connection, self.name)
        if not known:
            connection.execute(t.subscriptions.insert().values(name=self.name, holder=self._holder, header="{}"))

    def _select(self, table: sa.Table, *columns: str) -> sa.Select:
        return sa.select(*(table.c[name] for name in columns)).where(table.c.subscription == self.name)

    def _delete(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> None:
        self._statements.append(table.delete().where(table.c.subscription == self.name, *conditions))

    def _insert(self, table: sa.Table, **values: object) -> None:
        self._statements.append(table.insert().values(subscription=self.name, **values))

    def _update_header(self) -> sa.Update:
        return t.subscriptions.update().where(t.subscriptions.c.name == self.name)

    def flush(self) -> None:
        if self._holder is None:
            return
        with self._database.transaction() as connection:
            # A worker that was frozen, and lost its lock meanwhile, must not write over its successor.
            ours = {"of": self.name, "held_by": self._holder, "header": to_json(self.header)}
            if not connection.execute(_UPDATE_HELD_HEADER, ours).rowcount:
                raise Busy(f"Another cycle has taken over subscription {self.name}.", "That one does the work.")
            added: list[dict[str, object]] = []
            updated: list[dict[str, object]] = []
            for uid, record in self.records.items():
                if record.take_changed() or uid not in self._stored:
                    values = {"record": to_json(record), "status": None if record.hidden else to_json(record.status())}
                    if uid in self._stored:
                        updated.append({"of": uid, **values})
                    else:
                        added.append({"uid": uid, "subscription": self.name, **values})
            for statement, parameters in [(_ADD_RECORD, added), (_UPDATE_RECORD, updated), *self._parameters.items()]:
                if parameters:
                    connection.execute(statement, parameters)
            for chunk in _chunks(self._retired):
                connection.execute(
                    t.backlog.delete().where(t.backlog.c.subscription == self.name, t.backlog.c.number.in_(chunk))
                )
            for statement in self._statements:
                connection.execute(statement)
        for event in self._unlogged:
            level = logging.getLevelNamesMapping()[event.severity.upper()]
            log.log(level, "%s: %s", event.table or self.name, event.message)
        self._stored, self._statements, self._unlogged = set(self.records), [], []
        self._parameters.clear()
        self._retired.clear()

    def add(self, record: TableRecord) -> TableRecord:
        self.records[record.uid] = record
        return record

    def forget(self, record: TableRecord) -> None:
        del self.records[record.uid]
        self.abandon_creations(record)
        self.retire(record)
        self._delete(t.records, t.records.c.uid == record.uid)
        self._delete(t.versions, t.versions.c.table_uid == record.uid)

    def erase(self) -> None:
        """Forgets the whole subscription."""
        self.records.clear()
        for table in (t.records, t.backlog, t.ranges, t.requests, t.events, t.versions, t.samples):
            self._delete(table)
        self._statements.append(t.subscriptions.delete().where(t.subscriptions.c.name == self.name))
        self.flush()

    def add_event(
        self,
        record: TableRecord | None,
        kind: str,
        message: str,
        severity: Severity = Severity.INFO,
        code: int | None = None,
        actor: str = SYSTEM,
    ) -> None:
        event = Event(record.name if record else None, kind, with_type_names(message), severity, code, actor)
        self._unlogged.append(event)
        self._insert(t.events, table_uid=record and record.uid, at=event.at.timestamp(), event=to_json(event))

    def forget_keys(self, record: TableRecord) -> None:
        """Takes the keys of rows out of a table's record and out of its stored events."""
        record.forget_keys()
        with self._database.transaction() as connection:
            rows = connection.execute(self._select(t.events, "id", "event").where(t.events.c.table_uid == record.uid))
            for id_, event in ((id_, from_json(Event, text)) for id_, text in rows):
                if (message := without_keys(event.message)) != event.message:
                    text = to_json(replace(event, message=message))
                    self._statements.append(t.events.update().where(t.events.c.id == id_).values(event=text))

    def set_state(
        self,
        record: TableRecord,
        state: State,
        cause: str = "",
        next_step: str = "",
        actor: str = SYSTEM,
        severity: Severity | None = None,
    ) -> None:
        """Sets a table's state, with one event for each transition."""
        if state != record.state or (state in _SEVERITY and cause != record.cause):
            message = f"Now {state}. {cause} {next_step}".strip()
            self.add_event(record, "state", message, severity or _SEVERITY.get(state, Severity.INFO), actor=actor)
        record.enter(state, cause, next_step)

    def synced(self, uids: Iterable[str], at: datetime) -> None:
        for chunk in _chunks(list(uids)):
            self._statements.append(
                t.records.update().where(t.records.c.uid.in_(chunk)).values(synced_at=at.timestamp())
            )

    def changed(self, record: TableRecord) -> None:
        """Notes a commit that readers can see, until `Ledger.mark_emitted`."""
        self._parameters[_NOTE_CHANGE].append({"of": record.uid, "now": time.time()})

    def add_sample(self, record: TableRecord, rows: int) -> None:
        self.sampled.add(record.uid)
        at = time.time()
        sample = {"subscription": self.name, "table_uid": record.uid, "at": at, "row_count": rows}
        self._parameters[_ADD_SAMPLE].append({"of": record.uid, "now": at, **sample})

    def add_version(self, record: TableRecord, version: Version) -> None:
        at, current = version.at.timestamp(), t.versions.c.superseded_at.is_(None)
        update = t.versions.update().where(t.versions.c.table_uid == record.uid, current)
        self._statements.append(update.values(superseded_at=at))
        self._insert(t.versions, table_uid=record.uid, at=at, version=to_json(version))

    def prune(self, keep: timedelta) -> None:
        """Drops old history. A table's current schema version always stays."""
        before = time.time() - keep.total_seconds()
        self._delete(t.events, t.events.c.at < before)
        self._delete(t.samples, t.samples.c.at < max(before, time.time() - _SAMPLES_KEPT.total_seconds()))
        self._delete(t.versions, t.versions.c.superseded_at < before)

    @property
    def took_requests(self) -> bool:
        return bool(self._taken)

    def take_requests(self) -> list[Request]:
        with self._database.transaction() as connection:
            rows = connection.execute(self._select(t.requests, "id", "request").order_by("id")).all()
        # Those that were taken before stay in the queue until the next flush.
        rows = [row for row in rows if row.id not in self._taken]
        self._taken.update(row.id for row in rows)
        for chunk in _chunks([id_ for id_, _ in rows]):
            self._delete(t.requests, t.requests.c.id.in_(chunk))
        return [from_json(Request, text) for _, text in rows]

    def _append(self, record: TableRecord, batch: Batch, data: bytes | None) -> None:
        self.header.last_batch += 1
        batch = replace(batch, number=self.header.last_batch)
        self.backlog[record.uid].append(batch)
        values = {"doubt": batch.resync_reason, "detail": batch.detail, "key_count": batch.keys, "key_data": data}
        row = {"subscription": self.name, "table_uid": record.uid, "number": batch.number}
        self._parameters[_ADD_BATCH].append({**row, **values})
        if data and self._held_bytes + len(data) <= _HELD_KEY_BYTES:
            self._held_keys[batch.number] = data
            self._held_bytes += len(data)

    def add_resync(self, record: TableRecord, resync_reason: ResyncReason, detail: str = "") -> None:
        self.retire(record, lambda batch: (batch.resync_reason, batch.detail) == (resync_reason, detail))
        self._append(record, Batch(0, resync_reason, detail), None)

    def add_keys(self, record: TableRecord, keys: pa.Table) -> None:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, keys.schema, options=options) as writer:
            writer.write_table(keys)
        self._append(record, Batch(0, None, keys=len(keys)), sink.getvalue().to_pybytes())

    def resyncs(self, record: TableRecord, *kinds: ResyncReason) -> list[Batch]:
        return [batch for batch in self.backlog[record.uid] if batch.resync_reason in kinds]

    def fold_backlogs(self) -> None:
        """Joins each waiting table's small batches of keys, and flushes. Every session reads the list of batches."""

        def is_small(batch: Batch) -> bool:
            return 0 < batch.keys < _SMALL_BATCH_KEYS

        crowded = [r for r in self.records.values() if sum(map(is_small, self.backlog[r.uid])) >= FOLD_BATCHES]
        for record in crowded:
            by_schema: dict[pa.Schema, list[pa.Table]] = defaultdict(list)
            for keys in self.keys(record, is_small):
                by_schema[keys.schema].append(keys)
            self.retire(record, is_small)
            for tables in by_schema.values():
                self.add_keys(record, distinct(pa.concat_tables(tables).combine_chunks()))
            self.flush()

    def keys(self, record: TableRecord, which: Callable[[Batch], bool] = lambda _: True) -> Iterator[pa.Table]:
        """Yields the keys in a table's backlog, which must have been flushed."""
        for chunk in _chunks([batch.number for batch in self.backlog[record.uid] if batch.keys and which(batch)]):
            blobs = [self._held_keys[number] for number in chunk if number in self._held_keys]
            if stored := [number for number in chunk if number not in self._held_keys]:
                with self._database.transaction() as connection:
                    query = self._select(t.backlog, "key_data").where(t.backlog.c.number.in_(stored))
                    blobs[:0] = connection.scalars(query)
            tables = [pa.ipc.open_stream(blob, options=_IN_THIS_THREAD).read_all() for blob in blobs]
            if len(tables) != len(chunk):
                raise Busy(f"Another cycle has taken over subscription {self.name}.", "That one does the work.")
            yield from tables

    def retire(self, record: TableRecord, which: Callable[[Batch], bool] = lambda _: True) -> None:
        numbers = {batch.number for batch in self.backlog[record.uid] if which(batch)}
        self.backlog[record.uid] = [batch for batch in self.backlog[record.uid] if batch.number not in numbers]
        self._retired += sorted(numbers)

    def begin_load(self, record: TableRecord, load: Load) -> None:
        record.begin_load(load)
        for number in range(load.ranges):
            self._insert(t.ranges, load_id=load.id, number=number, table_uid=record.uid)

    def staged(self, load: Load) -> list[RangeResult]:
        """Returns the results of the ranges that are staged by now."""
        with self._database.transaction() as connection:
            texts = connection.scalars(self._select(t.ranges, "result").where(t.ranges.c.load_id == load.id))
            results = [from_json(RangeResult, text) for text in texts if text]
        return [result for result in results if result.receipt is not None]

    def end_load(self, record: TableRecord, published: bool = False) -> None:
        if (load := record.load) is None:
            return
        if not published:
            receipts = [result.receipt for result in self.staged(load)]
            self.header.orphaned_staging.append(Staging(load.handle, tuple(filter(None, receipts))))
        self._delete(t.ranges, t.ranges.c.load_id == load.id)
        record.end_load()

    def abandon_creations(self, record: TableRecord) -> None:
        """Has the files cleared away of the commits that were cut short before they created the table."""
        self.header.orphaned_staging.extend(map(Staging, record.creations.values()))
        record.end_creations(*record.creations)


def _parse(texts: Iterable[str], parsed: dict[str, TableRecord] | None) -> list[TableRecord]:
    """Returns the records. A shallow copy of an earlier one will do, since a record's methods replace its values."""
    if parsed is None:
        return [from_json(TableRecord, text) for text in texts]
    current = {text: parsed.get(text) or from_json(TableRecord, text) for text in texts}
    parsed.clear()
    parsed.update(current)
    return [copy.copy(record) for record in current.values()]


def _chunks(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
