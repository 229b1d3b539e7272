"""Runs the scenario files of tests/scenarios, whose README gives the format."""

import ast
import re
from collections import Counter

import airflow_ddl_provider

DIRECTIVE = re.compile(r"-- (?:on (?P<targets>[a-z0-9, ]+): )?(?P<word>[a-z][a-z-]*)(?: (?P<rest>.*))?")


def play(path, world, target_kind):
    player = _Player(world)
    statement = ""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            if not statement and (directive := DIRECTIVE.fullmatch(line)):
                if not directive["targets"] or target_kind in _names(directive["targets"]):
                    getattr(player, directive["word"].replace("-", "_"))(directive["rest"] or "")
            elif statement or (line and not line.startswith("--")):
                statement += line + "\n"
                if line.endswith(";") and statement.count("$$") % 2 == 0:
                    player.execute(statement)
                    statement = ""
        except Exception as error:
            error.add_note(f"at {path.name}:{number}: {line}")
            raise
    assert not statement, f"{path.name} ends inside a statement"
    player.finish()


class _Player:
    """One method for each directive."""

    def __init__(self, world):
        self._world = world
        self._last_states = None
        self._loaded = Counter()
        self._unsynced = False

    def execute(self, statement):
        self._unsynced = True
        self._world.sql(re.sub(r"(?<!:):reader\b", lambda _: self._world.source.role, statement))

    def finish(self):
        assert self._last_states is not None, "the scenario never syncs"
        assert not self._unsynced, "the scenario ends with SQL that no sync follows"
        try:
            self.sync(self._last_states)
            self.no_reload("")
        except Exception as error:
            error.add_note("in the idle cycle after the last line")
            raise

    def subscribe(self, arguments):
        names = {name: getattr(airflow_ddl_provider, name) for name in ("Policy", "TableOptions")}
        self._world.subscribe(**eval(f"dict({arguments})", names | {"schema": self._world.source.schema}))

    def configure(self, options):
        self._world.configure(**_pairs(options))

    def call(self, text):
        method, tables = text.split(" ", 1)
        getattr(self._world.hook, method)(self._tables(tables))

    def sync(self, states):
        world = self._world
        before = world.loads()
        world.sync()
        self._loaded, self._last_states, self._unsynced = world.loads() - before, states, False

        named = {world.source.qualify(table): state for table, state in _pairs(states).items()}
        actual = world.states()
        for table in named.keys() | actual.keys():
            allowed = [named[table]] if table in named else ["active", "dropped"]
            assert actual.get(table) in allowed, f"{table} is {actual.get(table)}: {world.reason(table)}"
        active = {table for table, state in actual.items() if state == "active"}
        if tables := active | (set(world.subscribed()) - named.keys()):
            world.assert_equal(*sorted(tables))

    def reason(self, text):
        table, words = text.split(": ", 1)
        assert words in self._world.reason(table)

    def no_reload(self, tables):
        assert not [table for table in self._loaded if not tables or table in self._tables(tables)]

    def reloaded(self, tables):
        assert set(self._tables(tables)) <= set(self._loaded)

    def tables(self, names):
        target = self._world.target
        assert sorted(target.split(table)[1] for table in target.tables()) == sorted(_names(names))

    def columns(self, text):
        table, names = text.split(": ", 1)
        assert sorted(self._world.target.columns(table)) == sorted(_names(names))

    def kinds(self, text):
        table, kinds = text.split(": ", 1)
        target = self._world.target
        expected = {name: target.kind_for(kind) for name, kind in _pairs(kinds).items()}
        assert {name: target.columns(table)[name].kind for name in expected} == expected

    def required(self, text):
        table, names = text.split(": ", 1)
        columns = self._world.target.describe(table)
        assert {column.name for column in columns if not column.nullable} == set(_names(names))

    def rows(self, text):
        table, names, rows = re.fullmatch(r"(.+?)\((.+?)\):(.*)", text).groups()
        expected = [row if isinstance(row, tuple) else (row,) for row in ast.literal_eval(f"[{rows}]")]
        assert Counter(self._world.target.rows(table, *_names(names))) == Counter(expected)

    def _tables(self, text):
        return [self._world.source.qualify(name) for name in _names(text)]


def _names(text):
    return text.split(", ") if text else []


def _pairs(text):
    return dict(pair.split("=") for pair in _names(text))
