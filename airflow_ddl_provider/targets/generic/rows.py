"""Making a table's rows right with the statements that every database has.

Rows are compared here and not in the database, whose collations and large objects make equality its own affair.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic
from airflow_ddl_provider.model.errors import Trouble
from airflow_ddl_provider.model.layout import Layout, Slot
from airflow_ddl_provider.rows.matching import IMAGE, buckets, image, unmatched, with_image
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Written
from airflow_ddl_provider.targets.generic.types import Types, decode

MARKERS_PER_QUERY = 500
ROWS_PER_STATEMENT = 10_000
LOOKED_UP_AT_MOST = 20_000
"""To find more rows than this, reading the table is quicker than looking them up."""
SCANS_AT_MOST = 100
"""Rather than scan a table with no key more often than this for rows to delete, it is written again."""

Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Difference:
    gone: Spool = field(default_factory=Spool)
    changed: Spool = field(default_factory=Spool)
    come: Spool = field(default_factory=Spool)


def _labels(slots: Sequence[Slot]) -> list[str]:
    return [slot.label for slot in slots]


def _imaged(batches: Batches, slots: Sequence[Slot]) -> Iterator[pa.RecordBatch]:
    return (with_image(batch, slots) for batch in batches)


def _lacking(batch: pa.RecordBatch, other: pa.RecordBatch | None) -> pa.RecordBatch:
    return batch if other is None else batch.filter(pc.invert(pc.is_in(batch[IMAGE], other[IMAGE])))


def without(rows: Batches, keys: Batches, key: Sequence[Slot]) -> Iterator[pa.RecordBatch]:
    for mine, theirs in buckets(_imaged(rows, key), _imaged((b.select(_labels(key)) for b in keys), key)):
        if mine is not None:
            yield _lacking(mine, theirs).drop_columns([IMAGE])


class Rows:
    """One table's rows, inside the caller's transaction."""

    def __init__(self, connection: sa.Connection, types: Types, layout: Layout) -> None:
        self.connection, self.types, self.layout = connection, types, layout
        columns = [sa.Column(s.name, types.bound(s.type), key=_bind(s), autoincrement=False) for s in layout.slots]
        self.table = sa.Table(layout.place.name, sa.MetaData(), *columns, schema=layout.place.schema or None)

    def column(self, slot: Slot) -> sa.Column[Any]:
        return self.table.c[_bind(slot)]

    def read(self, slots: Sequence[Slot], *conditions: Any) -> Iterator[pa.RecordBatch]:
        query = sa.select(*map(self.column, slots)).where(*conditions)
        for chunk in generic.columns_of(self.connection.execute(query, execution_options={"stream_results": True})):
            yield pa.record_batch({s.label: decode(values, s) for s, values in zip(slots, chunk, strict=True)})

    def count(self, *conditions: Any) -> int:
        return int(self.connection.scalar(sa.select(sa.func.count()).select_from(self.table).where(*conditions)) or 0)

    def _having(self, keys: Spool) -> Iterator[pa.RecordBatch]:
        """The rows that have exactly these keys."""
        key, slots = self.layout.key_slots, self.layout.fed
        if keys.rows > LOOKED_UP_AT_MOST:
            for held, wanted in buckets(_imaged(self.read(slots), key), _imaged(keys, key)):
                if held is not None and wanted is not None:
                    yield held.filter(pc.is_in(held[IMAGE], wanted[IMAGE])).drop_columns([IMAGE])
            return
        for part in _parts(keys, max(1, MARKERS_PER_QUERY // len(key))):
            columns, values = map(self.column, key), [part[slot.label].to_pylist() for slot in key]
            # A row whose parts each match some key is fetched too, and then left out.
            near = [column.in_(list(dict.fromkeys(some))) for column, some in zip(columns, values, strict=True)]
            wanted = with_image(part, key)[IMAGE]
            for held in self.read(slots, *near):
                yield held.filter(pc.is_in(with_image(held, key)[IMAGE], wanted))

    def _keys(self, *sides: Batches) -> Spool:
        return Spool(batch.select(self.layout.key_labels) for batch in chain(*sides))

    def _difference(self, held: Batches, wanted: Batches) -> Difference:
        key, labels, found = self.layout.key_slots, _labels(self.layout.fed), Difference()
        for old, new in buckets(_imaged(held, key), _imaged(wanted, key)):
            if old is not None:
                found.gone.add(_lacking(old, new).select(_labels(key)))
            if new is not None:
                found.come.add(_lacking(new, old).select(labels))
            if old is not None and new is not None:
                same = pc.is_in(image(old.select(labels).columns), image(new.select(labels).columns))
                found.changed.add(new.filter(pc.is_in(new[IMAGE], old[IMAGE].filter(pc.invert(same)))).select(labels))
        return found

    def merge(self, rows: Batches, deleted: Spool, whole: bool) -> Written:
        """Rows are updated, not replaced, so that kept columns keep their values."""
        key, slots = self.layout.key_slots, self.layout.fed
        held = self.read(slots) if whole else self._having(self._keys(rows, deleted))
        found = self._difference(held, rows)
        self._delete(found.gone)
        values = {_bind(s): sa.bindparam(f"v{s.id}", type_=self.column(s).type) for s in slots if s not in key}
        for part in _parts(found.changed, ROWS_PER_STATEMENT):
            names = [f"{'k' if slot in key else 'v'}{slot.id}" for slot in slots]
            self.connection.execute(self.table.update().where(*self._by_key()).values(values), _records(part, names))
        self.insert(slots, found.come)
        if written := found.changed.rows + found.come.rows:
            sent = Spool(chain(found.changed, found.come))
            self.require_kept(self._having(self._keys(sent)), sent)
        return Written(written, found.gone.rows)

    def keep_only(self, present: Spool) -> int:
        gone = Spool(without(self.read(self.layout.key_slots), present, self.layout.key_slots))
        self._delete(gone)
        return gone.rows

    def match(self, rows: Spool) -> Written:
        """With no key, remove the surplus copies of each row and add the missing ones."""
        slots = self.layout.fed
        surplus, missing = _unmatched(self.read(slots), rows, slots)
        if surplus.rows:
            self._remove(surplus)
        self.insert(slots, missing)
        if surplus.rows or missing.rows:
            self.require_kept(self.read(slots), rows)
        return Written(missing.rows, surplus.rows)

    def _remove(self, surplus: Spool) -> None:
        """No statement names one row. Those that go along with a surplus one are put back, with all their values."""
        every, fed = self.layout.slots, self.layout.fed
        staying = _unmatched(self.read(every), surplus, fed)[0]
        by = [slot for slot in fed if self.types.compares(slot.type)]
        if not (by and staying.rows) or surplus.rows * len(by) > MARKERS_PER_QUERY * SCANS_AT_MOST:
            self.clear()
        else:
            for part in _parts(surplus, max(1, MARKERS_PER_QUERY // len(by))):
                rows = (sa.and_(*(self.column(slot) == row[slot.label] for slot in by)) for row in part.to_pylist())
                self.connection.execute(self.table.delete().where(sa.or_(*rows)))
        if (lost := _unmatched(self.read(every), staying, every)[1]).rows:
            self.insert(every, lost)
            self.require_kept(self.read(every), staying, every)

    def require_kept(self, held: Batches, sent: Spool, slots: Sequence[Slot] = ()) -> None:
        """We do not know what this database rounds, cuts or takes for NULL, so we read back what we wrote."""
        slots = slots or self.layout.fed
        surplus, missing = _unmatched(held, sent, slots)
        if not (surplus.rows or missing.rows):
            return
        names = [slot.name for slot in slots if _unmatched(surplus, missing, [slot])[1].rows]
        raise Trouble(
            f"The target table {self.layout.place} did not keep the values that were written to "
            f"{', '.join(names) or 'it'}, so nothing was committed.",
            "Remove any trigger that changes them, or choose a type that holds them with TableOptions(types=...).",
        )

    def _by_key(self) -> list[Any]:
        return [self.column(slot) == sa.bindparam(f"k{slot.id}") for slot in self.layout.key_slots]

    def _delete(self, keys: Spool) -> None:
        names = [f"k{slot.id}" for slot in self.layout.key_slots]
        for part in _parts(keys, ROWS_PER_STATEMENT):
            self.connection.execute(self.table.delete().where(*self._by_key()), _records(part, names))

    def insert(self, slots: Sequence[Slot], rows: Batches) -> None:
        for part in _parts(rows, ROWS_PER_STATEMENT):
            self.connection.execute(self.table.insert(), _records(part.select(_labels(slots)), list(map(_bind, slots))))

    def clear(self) -> None:
        self.connection.execute(self.table.delete())

    def fill(self, slot: Slot, value: pa.Array) -> None:
        self.connection.execute(self.table.update().values({_bind(slot): value[0].as_py()}))


def _bind(slot: Slot) -> str:
    return f"c{slot.id}"


def _parts(batches: Batches, size: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, size) for batch in batches for start in range(0, batch.num_rows, size))


def _records(batch: pa.RecordBatch, names: list[str]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = batch.rename_columns(names).to_pylist()
    return records


def _unmatched(held: Batches, wanted: Batches, slots: Sequence[Slot]) -> tuple[Spool, Spool]:
    surplus, missing = Spool(), Spool()
    for old, new in buckets(_imaged(held, slots), _imaged(wanted, slots)):
        for spool, left in ((surplus, unmatched(old, new)), (missing, unmatched(new, old))):
            if left is not None:
                spool.add(left.drop_columns([IMAGE]))
    return surplus, missing
