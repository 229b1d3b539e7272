"""Checks a copy's sync columns, from two versions of it that were each equal to the source.

A row that was live and is no longer in the source was deleted, and one whose values differ was changed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal, InvalidOperation

KINDS = ("synced_at", "deleted_at", "deleted_flag")
INTEGERS = ("smallint", "integer", "bigint")


@dataclass
class Version:
    """What a copy held when its live rows were the source's."""

    table: str
    #: The source table's identity.
    id: object
    #: The name of each column that the source feeds, with the identity of that column.
    sources: dict
    #: Each column's type in the copy.
    types: dict
    #: The name of each sync column, by its kind.
    sync: dict
    key: tuple
    #: Dictionaries by column name.
    rows: list
    #: How many times the table had been kept aside.
    asides: int = 0
    #: Each name that a column had before, with the identity of the last to have it.
    earlier_names: dict = field(default_factory=dict)
    #: In a source with no ids: the names in statements that have renamed or dropped columns since.
    reshuffled: frozenset = frozenset()
    #: The conditions of its row filter, and the keys of the source's rows that do not meet them.
    where: frozenset = frozenset()
    outside: frozenset = frozenset()

    @property
    def soft(self):
        return "deleted_at" in self.sync or "deleted_flag" in self.sync

    def cell(self, row, kind):
        value = row.get(self.sync.get(kind))
        return value if value is None or kind == "deleted_flag" else moment(value)

    def is_deleted(self, row):
        return is_deleted(row, self.sync)


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=None)


def is_deleted(row, sync):
    return row.get(sync.get("deleted_at")) is not None or bool(row.get(sync.get("deleted_flag")))


def mark_faults(now):
    """Returns, in words, the rows whose sync columns are empty or disagree."""
    faults = []
    for row in now.rows:
        marks = {now.cell(row, "deleted_flag")} if "deleted_flag" in now.sync else set()
        marks |= {now.cell(row, "deleted_at") is not None} if "deleted_at" in now.sync else set()
        if len(marks) > 1 or None in marks:
            faults.append(f"the marks are incomplete in {row}")
        if "synced_at" in now.sync and now.cell(row, "synced_at") is None:
            faults.append(f"synced_at is NULL in {row}")
    return faults


class Step:
    """The step from one version of a copy to the next. `keeps` says that dropped columns stay in the copy."""

    def __init__(self, before, now, keeps, write_only=False):
        self.before, self.now, self.keeps = before, now, keeps
        names = {identity: name for name, identity in before.sources.items()}
        #: Each column's name in the version before, if it was there.
        self.was = {
            name: names.get(identity) if before.id == now.id else name if name in before.sources else None
            for name, identity in now.sources.items()
        }
        earlier = before.earlier_names | before.sources
        #: The names that another column has taken.
        self.passed_on = [
            name
            for name, was in self.was.items()
            if name in earlier and was != name and (was is None or earlier[name] != now.sources[name])
        ]
        now.earlier_names = earlier
        self.retyped = {name for name, was in self.was.items() if was and before.types[was] != now.types[name]}
        rekeyed = {self.was[name] for name in now.key} != set(before.key)
        rebuilt = any(not _is_wider(before.types[self.was[name]], now.types[name]) for name in self.retyped)
        self.unmatched = write_only and (rekeyed or rebuilt)
        self.timed = "synced_at" in before.sync and "synced_at" in now.sync
        self.last = max((before.cell(row, "synced_at") for row in before.rows), default=None) if self.timed else None

    def faults(self):
        before, now = self.before, self.now
        if not now.key:
            return self._keyless_faults()
        old_key = [self.was[name] for name in now.key]
        if before.reshuffled & {name.casefold() for name in (*now.key, *before.key)}:
            return []
        spell = _loose if self.retyped & set(now.key) else lambda value: value
        old, new = defaultdict(list), defaultdict(list)
        for row in before.rows:
            if now.soft or not before.is_deleted(row):
                old[tuple(spell(row.get(name)) for name in old_key)].append(row)
        for row in now.rows:
            new[tuple(spell(row[name]) for name in now.key)].append(row)
        outside, narrowed = {tuple(map(spell, key)) for key in now.outside}, not now.where <= before.where
        left = [row for key, rows in new.items() if narrowed or key in outside for row in rows if now.is_deleted(row)]
        faults = [f"the row {row} is marked as deleted, and the filter should have removed it" for row in left]
        for key, rows in old.items():
            if (narrowed or key in outside) and not new.get(key):
                continue
            if len(rows) == 1 and new.get(key):
                faults += min((self._row_faults(rows[0], row) for row in new[key]), key=len)
            elif now.soft and now.asides == before.asides:
                faults.append(f"the deleted row {rows[0]} is lost, and the table was not kept aside")
        for row in (row for key, rows in new.items() if key not in old for row in rows):
            if now.is_deleted(row):
                faults.append(f"the deleted row {row} was never in the copy")
            elif self.timed and not self._is_new(row):
                faults.append(f"synced_at is not new in the inserted row {row}")
        return faults

    def _is_new(self, row):
        return self.last is None or self.now.cell(row, "synced_at") > self.last

    def _row_faults(self, old, new):
        before, now, faults = self.before, self.now, []
        if now.is_deleted(new):
            faults += [f"the deleted row {new} has lost its {name}, {old[name]!r}" for name in self._lost(old, new)]
            times = before.cell(old, "deleted_at"), now.cell(new, "deleted_at")
            if None not in times and times[0] != times[1]:
                faults.append(f"deleted_at has moved from {times[0]} in {new}")
            elif self.last and times[0] is None and times[1] and not self.last < times[1] <= now.cell(new, "synced_at"):
                faults.append(f"deleted_at is not the time of the deletion in {new}")
        if self.timed:
            changed, stayed = self._changed(old, new), before.cell(old, "synced_at") == now.cell(new, "synced_at")
            if changed is False and not stayed:
                faults.append(f"synced_at has moved in the unchanged row {new}")
            elif not self._is_new(new) and (changed or not stayed):
                faults.append(f"synced_at is not new in {new}, which was {old}")
        return faults

    def _lost(self, old, new):
        """Yields the columns whose last values a deleted row has neither in their place nor in a kept column."""
        successors = {was: name for name, was in self.was.items()}
        kept = [_loose(new[name]) for name in new if name not in self.now.sources or self.before.reshuffled]
        for name in old.keys() - self.before.sync.values():
            exact = name in successors and not self.before.reshuffled
            if exact and successors[name] not in self.retyped:
                held = new[successors[name]] == old[name]
            elif exact:
                held = _loose(old[name]) in (_loose(new[successors[name]]), *kept)
            else:
                held = old[name] is None or not self.keeps or _loose(old[name]) in kept
            if not held:
                yield name

    def _changed(self, old, new):
        """Returns whether a reader sees other values in the row. None if that is a matter of opinion."""
        before, now = self.before, self.now
        if before.is_deleted(old) != now.is_deleted(new):
            return True
        if any(kind not in before.sync and now.cell(new, kind) is not None for kind in now.sync):
            return True
        if any(name in old and _loose(old[name]) != _loose(new[name]) for name in now.sources):
            return True
        if before.reshuffled:
            return None
        pairs = [(name, old.get(was), new[name]) for name, was in self.was.items()]
        differing = [(name, *values) for name, *values in pairs if values[0] != values[1]]
        if any(name not in self.retyped or _loose(one) != _loose(other) for name, one, other in differing):
            return True
        return None if differing or self.passed_on or self.unmatched or before.table != now.table else False

    def _keyless_faults(self):
        before, now = self.before, self.now
        if not self.timed or before.key or before.sources != now.sources or self.retyped or before.reshuffled:
            return []
        if before.table != now.table and all(map(self._is_new, now.rows)):
            return []

        def counted(rows):
            return Counter(tuple(row[name] for name in now.sources) for row in rows)

        same = counted(before.rows) & counted(now.rows)
        unmoved = counted([row for row in now.rows if not self._is_new(row)])
        return [] if unmoved == same else [f"synced_at is wrong in {list((unmoved - same) + (same - unmoved))}"]


def _is_wider(old, new):
    """Returns whether the new type is plainly a wider one, which a copy takes in place."""
    if old in INTEGERS and new in INTEGERS:
        return INTEGERS.index(old) < INTEGERS.index(new)
    return old.startswith("character varying") and new == "text"


def _loose(value):
    """Returns a form that a value keeps when its column takes another type."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    try:
        return text if text is None else Decimal(str(text))
    except InvalidOperation:
        return text
