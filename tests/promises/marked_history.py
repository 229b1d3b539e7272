"""A random history of some tables, whose every value says whether it may be copied: `open-7`, or `hush-hashed-7`."""

import random
from dataclasses import dataclass, field
from itertools import count

OUTSIDER = "hush-literal"
"""The tenant whose rows are filtered out."""
_NAMES = {"excluded": "Password", "hashed": "Email", "waiting": "extra", "open": "note"}


@dataclass
class MarkedTable:
    name: str
    key: str = "login"
    tenant: str = "tenant"
    columns: dict = field(default_factory=dict)
    """The other columns by their present names, each with the kind of its values."""
    rows: list = field(default_factory=list)


class MarkedHistory:
    def __init__(self, source, seed, has_ids, waiting):
        self.sql, self.random, self.numbers, self.has_ids = source.sql, random.Random(seed), count(1), has_ids
        self.added_kinds = ["excluded", "hashed", "waiting" if waiting else "open"]
        self.tables = [MarkedTable("a"), MarkedTable("b")]
        self.fresh, self.done = set(), []
        for table in self.tables:
            table.columns = {self._name(kind): kind for kind in ("open", "hashed", "excluded", "open", "hashed")}
            columns = ", ".join(f'"{name}" text' for name in table.columns)
            self._run(f"CREATE TABLE {table.name} (login varchar(40) PRIMARY KEY, tenant text, {columns})")
            self._insert(table, 80)
        #: It has no key, and is only ever inserted into.
        self.events = MarkedTable("events", columns={self._name(kind): kind for kind in _NAMES if kind != "waiting"})
        columns = ", ".join(f'"{name}" text' for name in self.events.columns)
        self._run(f"CREATE TABLE events (tenant text, login text, {columns})")

    def _run(self, statement):
        self.done.append(statement[:120])
        self.sql(statement)

    def _name(self, kind=None):
        return f"{_NAMES.get(kind, 'c')}_{next(self.numbers)}"

    def _value(self, kind):
        return f"'{'open' if kind == 'open' else f'hush-{kind}'}-{next(self.numbers)}'"

    def _values(self, table):
        """Returns the columns of a row that is filtered out, or more often is not."""
        out = self.random.random() < 0.3
        values = {name: self._value("filtered" if out else kind) for name, kind in table.columns.items()}
        return {table.tenant: f"'{OUTSIDER}'" if out else "'ours'"} | values

    def _insert(self, table, rows):
        keys = [self._value("key") for _ in range(rows)]
        table.rows += keys
        names = ", ".join(f'"{name}"' for name in (table.key, table.tenant, *table.columns))
        values = ", ".join(f"({key}, {', '.join(self._values(table).values())})" for key in keys)
        self._run(f"INSERT INTO {table.name} ({names}) VALUES {values}")

    def write(self):
        columns = ["key", *self.events.columns.values()]
        ours, theirs = (", ".join(map(self._value, kinds)) for kinds in (columns, ["filtered"] * len(columns)))
        self._run(f"INSERT INTO events VALUES ('ours', {ours}), ('{OUTSIDER}', {theirs})")
        for table in self.tables:
            self._insert(table, 3)
            gone, *changed = self.random.sample(table.rows, 4)
            table.rows.remove(gone)
            self._run(f"DELETE FROM {table.name} WHERE {table.key} = {gone}")
            for key in changed:
                values = ", ".join(f'"{name}" = {value}' for name, value in self._values(table).items())
                self._run(f"UPDATE {table.name} SET {values} WHERE {table.key} = {key}")

    def migrate(self):
        """Makes up to three changes. A new column keeps its name until a cycle has seen it, or nothing could tell."""
        self.fresh.clear()
        steps = [self._rename, self._rename, self._swap, self._add, self._add, self._drop]
        steps += [self._rename_key, self._retype, self._rename_table, self._swap_tables] if self.has_ids else []
        for step in self.random.sample(steps, 3 if self.has_ids else 1):
            step(self.random.choice(self.tables))

    def _some(self, table, number=1):
        return self.random.sample([name for name in table.columns if name not in self.fresh], number)

    def _move(self, table, old, new):
        self._run(f'ALTER TABLE {table.name} RENAME COLUMN "{old}" TO "{new}"')
        table.columns = {new if name == old else name: kind for name, kind in table.columns.items()}

    def _rename(self, table):
        self._move(table, *self._some(table), self._name())

    def _swap(self, table):
        one, other = self._some(table, 2)
        for old, new in ((one, "parked"), (other, one), ("parked", other)):
            self._move(table, old, new)

    def _rename_key(self, table):
        key, tenant = self._name(), self._name()
        self._move(table, table.key, key)
        self._move(table, table.tenant, tenant)
        table.key, table.tenant = key, tenant

    def _add(self, table):
        kind = self.random.choice(self.added_kinds)
        table.columns[name := self._name(kind)] = kind
        self.fresh.add(name)
        self._run(f'ALTER TABLE {table.name} ADD "{name}" text DEFAULT {self._value(kind)}')

    def _drop(self, table):
        if len(table.columns) > 4:
            del table.columns[name := self._some(table)[0]]
            self._run(f'ALTER TABLE {table.name} DROP "{name}"')

    def _retype(self, table):
        self._run(f'ALTER TABLE {table.name} ALTER "{self._some(table)[0]}" TYPE varchar({50 + next(self.numbers)})')

    def _rename_table(self, table, name=None):
        old, table.name = table.name, name or self._name()
        self._run(f"ALTER TABLE {old} RENAME TO {table.name}")

    def _swap_tables(self, _):
        one, other = self.tables
        first, second = one.name, other.name
        for table, name in ((one, "parked"), (other, first), (one, second)):
            self._rename_table(table, name)
