"""Decides whether a copy is right, by a fresh read of both sides."""

import re
import reprlib
from collections import Counter

from tests.support.contract import ZeroDate
from tests.support.converted_types import conversion
from tests.support.kept_columns import CopyContents, kept_faults
from tests.support.sync_columns import Step, Version, is_deleted, mark_faults

SET_ASIDE = re.compile(r".+__dropped_\d+", re.DOTALL)
EXAMPLES = 3


class Oracle:
    """Compares a copy with its source. What the source has dropped is compared with the copy at its last check."""

    def __init__(self, source, target):
        self._source = source
        self._target = target
        self._seen = set()
        self._last_right = {}
        self._names = {}
        #: The tables that a cycle may have written since their last check, and those whose source then changed again.
        self._cycled, self._changed_again = set(), set()
        #: The last right version of each copy that has sync columns, by the name of its source table.
        self._versions = {}

    def cycle_runs(self):
        self._cycled |= self._last_right.keys()

    def source_changes(self):
        self._changed_again |= self._cycled

    def forget_copies(self):
        """Stops requiring what the copies held so far, as after a purge."""
        self._last_right.clear()

    @property
    def has_versions(self):
        return bool(self._versions)

    def forget_versions(self):
        """Stops requiring what the sync columns said so far, as after changes that the oracle has not seen."""
        self._versions.clear()

    def columns_may_be_replaced(self, statements):
        """Notes which names prove nothing any more, in the tables whose columns have no ids."""
        for table, version in self._versions.items():
            if not isinstance(version.id, int) and re.search(rf"\b{re.escape(table.rpartition('.')[2])}\b", statements):
                words = re.findall(r'"([^"]+)"|(\w+)', statements)
                version.reshuffled |= {(quoted or bare).casefold() for quoted, bare in words}

    def remember_columns(self):
        """Notes the source's columns. Only one that was noted, and has gone since, may stay behind in a copy."""
        self._seen |= {(table, column) for table in self._source.tables() for column in self._source.describe(table)}

    def tables_were_renamed(self):
        """In a source with no ids, a copy may then have taken along the kept columns of any table."""
        self._seen |= {(table, column) for table in self._source.tables() for _, column in self._seen}

    def tables_may_be_replaced(self):
        """Forgets the copies of tables that have no id, since the same name may then be another table's."""
        self._last_right = {table: copy for table, copy in self._last_right.items() if isinstance(table, int)}
        self._versions = {table: copy for table, copy in self._versions.items() if isinstance(copy.id, int)}

    def faults(
        self,
        table,
        copy,
        *,
        excluded=(),
        renamed=None,
        retyped=(),
        key=None,
        keeps=True,
        sync=None,
        asides=0,
        glance=False,
        where=(),
    ):
        """Returns what is wrong with the target table `copy` as a copy of `table`, in words. Empty if nothing is.

        `sync` has the names of the sync columns by their kinds, and `asides` counts the times that the table was kept
        aside. `where` has the conditions of its row filter.

        A `glance` is at a copy that may be behind: only its sync columns are judged, if a cycle has written it.
        """
        every = self._target.columns(copy)
        if not every:
            return [] if glance else [f"the target has no table {copy}"]
        sync = sync or {}
        held = {name: column for name, column in every.items() if name not in sync.values()}
        condition = " AND ".join(f"({text.strip().rstrip(';')}\n)" for text in where) or "1 = 1"
        columns, rows = self._source.describe(table), self._source.cells(table, condition)
        wanted = {
            (renamed or {}).get(column.name, column.name): (column, [row[position] for row in rows])
            for position, column in enumerate(columns)
            if column.name not in excluded
        }
        faults = [f"column {name} is missing" for name in (*wanted, *sync.values()) if name not in every]
        faults += self._stray_columns(table, columns, [held[name] for name in held if name not in wanted])
        converted = {n: conversion(c, held[n], self._target.stored) for n, (c, _) in wanted.items() if n in held}
        for name, (column, cells) in wanted.items():
            allowed = {self._target.kind_for(kind) for kind in self._source.kinds(column, cells)}
            if name in held and column.name not in retyped and not converted[name] and held[name].kind not in allowed:
                faults.append(f"column {name} is {held[name].type}, not {' or '.join(sorted(allowed))}")
        if faults:
            return [] if glance else faults
        expected = zip(
            *(self._values(cells, held[name].kind, converted[name]) for name, (_, cells) in wanted.items()), strict=True
        )
        rows, positions = self._target.read(copy), [list(held).index(name) for name in wanted]
        named = [dict(zip(every, row, strict=True)) for row in rows] if sync else []
        if sync:
            rows = [tuple(row[name] for name in held) for row in named if not is_deleted(row, sync)]
        actual = Counter(tuple(row[at] for at in positions) for row in rows)
        if faults := _row_faults(list(wanted), Counter(expected), actual):
            return [] if glance else faults
        keyless, key = key == (), key or self._source.primary_key(table)
        version = Version(
            table,
            columns[0].identity[0],
            {name: column.identity for name, (column, _) in wanted.items()},
            {name: column.type for name, column in every.items()},
            sync,
            tuple(name for name, (column, _) in wanted.items() if column.name in key and not keyless),
            named,
            asides,
        )
        if where and version.soft:
            outside = self._source.cells(table, f"CASE WHEN {condition} THEN 1 ELSE 0 END = 0")
            places = {name: columns.index(wanted[name][0]) for name in version.key}
            keys = (self._values([row[at] for row in outside], held[n].kind, converted[n]) for n, at in places.items())
            version.where, version.outside = frozenset(where), frozenset(zip(*keys, strict=True))
        if (faults := self._sync_faults(version, keeps, glance)) or glance:
            return faults
        contents = CopyContents(
            {name: wanted[name][0].identity if name in wanted else None for name in held},
            tuple(
                (name, column.identity, held[name].type) for name, (column, _) in wanted.items() if column.name in key
            ),
            rows,
        )
        return self._kept_faults(table, columns[0].identity[0], copy, contents) if keeps else []

    def _sync_faults(self, now, keeps, glance):
        if not now.sync:
            self._versions.pop(now.table, None)
            return []
        # A copy stays with its name if another table takes that, and else follows its table to a new name.
        moved = (old for old in self._versions.values() if old.id == now.id and self._is_vacated(old.table))
        before = self._versions.get(now.table) or next(moved, None)
        if glance and (before is None or (before.table, before.types, before.rows) == (now.table, now.types, now.rows)):
            return []
        if before is None:
            # Earlier versions may have been forgotten, but the copy still knows which names its columns have had.
            now.earlier_names = dict.fromkeys(column.name for table, column in self._seen if table == now.table)
        if faults := mark_faults(now) or (Step(before, now, keeps, self._target.write_only).faults() if before else []):
            return [f"sync columns: {fault}" for fault in faults[:EXAMPLES]]
        self._versions.pop(before and before.table, None)
        self._versions[now.table] = now
        return []

    def _is_vacated(self, table):
        return table not in self._source.tables()

    def _kept_faults(self, table, table_id, copy, contents):
        name, old_copy = self._names.get(table_id, (table, copy))
        taken = old_copy != copy and (table, copy) in self._names.values()
        self._names[table_id], before = (table, copy), self._last_right.get(table_id)
        if before and taken and self._is_vacated(name) and (stayed := self._target.columns(old_copy)):
            # The new name had another table's copy already, so the old copy stays as it is.
            if lost := before.sources.keys() - stayed.keys():
                return [f"the copy {old_copy}, which stays, has lost {sorted(lost)}"]
        elif before and (name == table or self._is_vacated(name)):
            one_change = table_id not in self._changed_again
            if faults := kept_faults(before, contents, one_change=one_change):
                return faults
        self._last_right[table_id] = contents
        self._cycled.discard(table_id)
        self._changed_again.discard(table_id)
        return []

    def _values(self, cells, kind, convert=None):
        if convert:
            return [None if cell is None else convert(cell) for cell in cells]
        return [None if cell is None else self._stored(self._source.value(cell, kind), kind) for cell in cells]

    def _stored(self, value, kind):
        lost = isinstance(value, ZeroDate) and not self._target.holds_zero_dates
        return None if lost else self._target.stored(value, kind)

    def _stray_columns(self, table, columns, extra):
        present = {column.identity for column in columns}
        owners = {owner for owner, _ in present}
        dropped = {
            column.name
            for name, column in self._seen
            if (name == table or column.identity[0] in owners) and column.identity not in present
        }
        # Where several tables have had one of this table's names, the copy has kept the columns of each.
        for former in {table, *(name for name, column in self._seen if column.identity[0] in owners)}:
            seen = [column for name, column in self._seen if name == former]
            if len({column.identity[0] for column in seen}) > 1:
                dropped |= {column.name for column in seen}
        for column in extra:
            if column.name not in dropped and not SET_ASIDE.fullmatch(column.name):
                yield f"column {column.name} is in the copy, and was not dropped at the source"
            elif not column.nullable:
                yield f"the kept column {column.name} is NOT NULL"


def _row_faults(names, expected, actual):
    missing, surplus = list((expected - actual).elements()), list((actual - expected).elements())
    if not missing and not surplus:
        return []
    # In a wide table, show the first column and those at fault.
    shown = [
        position
        for position in range(len(names))
        if position == 0 or Counter(row[position] for row in missing) != Counter(row[position] for row in surplus)
    ]
    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 80

    def examples(rows):
        return "; ".join(", ".join(f"{names[at]}={brief.repr(row[at])}" for at in shown) for row in rows[:EXAMPLES])

    sides = {"missing from the copy": missing, "only in the copy": surplus}
    return [f"{len(rows)} rows {where}, such as {examples(rows)}" for where, rows in sides.items() if rows]
