"""Random rows, migrations, policies, pauses, reloads and kills. After every cycle each table is active and equal, or
in the state that its policy says. Some histories have sync columns, which the oracle judges too. `make soak` runs it
SOAK times as long.
"""

import os
import random
import sqlite3
from collections import Counter
from functools import partial
from itertools import count, product

import duckdb
import MySQLdb
import psycopg
import pytest
from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from airflow_ddl_provider import Policy, TableOptions
from tests.promises import workers
from tests.promises.histories import HISTORIES, quote
from tests.support.files import PostgresFiles, SqliteFiles
from tests.support.ibm.stand_ins import CapturedSource, StandInTarget
from tests.support.keyless import Reads
from tests.support.registry import SOURCES, TARGETS, USUAL_TARGETS
from tests.support.world import World

SOAK = int(os.environ.get("SOAK", "1"))
PAIRS = [
    *product(["postgres", "sqlite"], USUAL_TARGETS),
    ("mysql", "iceberg"),
    ("postgres", "mysql"),
    ("postgres", "duckdb"),
]
#: These get fewer steps, unless SOAK is set.
BRIEF_PAIRS = [
    *product(["duckdb", "db2_stand_in", "db2_luw", "informix_stand_in"], ["sqlite"]),
    *product(["postgres"], ["db2_stand_in", "db2_zos", "postgres_files"]),
    ("sqlite", "sqlite_files"),
]
UNLISTED_SOURCES = {"db2_luw": partial(CapturedSource, platform="luw")}
UNLISTED_TARGETS = {
    "db2_zos": partial(StandInTarget, platform="zos"),
    "postgres_files": PostgresFiles,
    "sqlite_files": SqliteFiles,
}

#: Each policy, with the states that it may put a table in, and the call that lets the table go on.
POLICIES = [
    (Policy(), {}),
    (Policy(), {}),
    (Policy(drop="perform"), {}),
    (Policy(mode="on_demand"), {"awaiting_approval": "approve"}),
    (Policy(mode="off"), {"refresh_required": "reload"}),
    (Policy(mode="stop"), {"suspended": "resume"}),
    (Policy(incompatible="suspend", auto_reload_max_rows=5), {"refresh_required": "reload"}),
    (Policy.data_gate(), {"error": "reload"}),
]

#: A history with sync columns begins with the first of these, and now and then takes another.
SYNC_COLUMNS = [
    {"synced_at": "_at", "deleted_at": "_gone_at", "deleted_flag": "_gone"},
    {"synced_at": "_at", "deleted_at": "_gone_at"},
    {"synced_at": "Loaded At", "deleted_flag": "_gone"},
    {"deleted_at": "gone_since"},
    {"synced_at": "_at"},
]
#: Hypothesis begins with the plainest history. These pairs have sync columns in the next, and the others in that one.
SYNC_PAIRS = [
    *product(["postgres"], ["iceberg", "postgres", "mysql", "db2_stand_in"]),
    *product(["sqlite"], ["sqlite", "sqlite_files"]),
]
#: The sources whose keys the oracle knows.
KEYED_SOURCES = ("postgres", "sqlite", "mysql")


class Machine(RuleBasedStateMachine):
    def __init__(self, world, source_kind, target_kind, tally):
        super().__init__()
        self.world, self.source_kind, self.target_kind, self.tally = world, source_kind, target_kind, tally

    @initialize(number=st.integers(0, 2**32))
    def begin(self, number):
        self.chance = random.Random(number)
        self.history = HISTORIES[self.source_kind](self.world.source, self.chance)
        self.policy, self.ways_on = self.chance.choice(POLICIES)
        self.sync_columns = self._sync_columns(number)
        self.subscribe(self.sync_columns[0] if self.sync_columns else {})
        self.world.configure(range_megabytes=self.chance.choice([128, 0.004]))
        self.world.sql("CREATE TABLE steady (id int PRIMARY KEY)")
        self.execute([self.history.create] * 3 + [self.history.dml] * 8)
        if has_events := self.source_kind == "postgres" and not {"deleted_at", "deleted_flag"} & self.options.keys():
            self.world.sql("CREATE TABLE events (id int, a text)")
        self.cycle()
        if has_events:
            self.insert_then_cycle()

    def _sync_columns(self, number):
        chosen = number % 2 if SOAK > 1 else bool(number) == ((self.source_kind, self.target_kind) in SYNC_PAIRS)
        self.tally["histories"] += 1
        is_last_chance = self.tally["histories"] == 2 * SOAK and not self.tally["with sync"]
        if not (chosen or is_last_chance) or self.source_kind not in KEYED_SOURCES:
            return []
        # SQL files cannot be read back, so they take no soft deletes.
        return SYNC_COLUMNS[-1:] if self.target_kind.endswith("_files") else SYNC_COLUMNS

    def subscribe(self, options):
        note(f"{self.policy!r}, {options}")
        self.options = options
        self.world.subscribe(policy=self.policy, overrides={"*": TableOptions(**options)} if options else {})

    def execute(self, makers):
        for make in makers:
            statement = make()
            kind = "DML" if statement.startswith(("INSERT", "UPDATE", "DELETE")) else "DDL"
            try:
                self.world.sql(statement)
            except (psycopg.Error, sqlite3.Error, MySQLdb.Error, duckdb.Error):
                self.tally[f"refused {kind}"] += 1
                continue
            finally:
                if "RENAME TO" in statement and self.source_kind != "postgres":
                    self.world._oracle.tables_were_renamed()
            note(statement)
            self.tally[kind] += 1

    def write(self):
        if self.sync_columns and self.chance.random() < 0.15:
            self.subscribe(self.chance.choice(self.sync_columns))
        self.execute(self.chance.choices([self.history.dml, self.history.ddl], k=self.chance.randint(1, 7)))

    def active(self):
        return sorted(table for table, state in self.world.states().items() if state == "active")

    @rule()
    def write_then_cycle(self):
        self.write()
        self.cycle()

    @precondition(lambda self: self.source_kind == "postgres")
    @rule()
    def insert_then_cycle(self):
        self.execute([partial(self.history.insert, table) for table in self.world.source.tables()])
        self.cycle()

    @rule()
    def write_twice_then_cycle(self):
        self.write()
        self.world.hook.drain()
        self.write_then_cycle()

    @rule(point=st.integers(1, 12))
    def crash(self, point):
        self.write()
        note(f"a cycle that is killed at point {point}")
        self.tally["kills"] += workers.Worker(self.world, at=point).join()
        self.write_then_cycle()

    @rule()
    def pause_one(self):
        for table in self.chance.sample(self.active(), min(1, len(self.active()))):
            note(f"suspend {table}")
            self.world.hook.suspend([table])
            self.write()
            self.world.sync()
            self.write()
            self.world.hook.resume([name for name, state in self.world.states().items() if state == "suspended"])
        self.cycle()

    @rule()
    def reload_one(self):
        self.write()
        note("reload")
        self.world.hook.reload(self.active()[-1:])
        self.cycle()

    def cycle(self):
        world = self.world
        for _ in range(6):
            note("sync")
            world.sync()
            self.tally["cycles"] += 1
            self.tally["with sync"] += bool(self.options)
            present = {table for table in world.subscribed() if world.source.describe(table)}
            states = {table: state for table, state in world.states().items() if table in present}
            if active := [table for table, state in states.items() if state == "active"]:
                world.assert_equal(*active)
            held = {table: state for table, state in states.items() if state != "active"}
            assert states.keys() == present
            if not held:
                return
            for table, state in held.items():
                if state == "error" and self.options and "no key" in world.reason(table):
                    self.execute([partial("DROP TABLE {}".format, quote(table.partition(".")[2]))])
                # It may wait for the name of a table that the policy holds back.
                elif state != "load_pending":
                    assert state in self.ways_on, f"{table} is {state}: {world.reason(table)}"
                    getattr(world.hook, self.ways_on[state])([table])
        raise AssertionError({table: world.reason(table) for table in held})

    def teardown(self):
        self.world.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source_kind", "target_kind"),
    [pytest.param(*pair, marks=pytest.mark.long if pair[1] == "duckdb" else ()) for pair in PAIRS + BRIEF_PAIRS],
)
def test_every_history_ends_right(tmp_path, servers, source_kind, target_kind, record_property, monkeypatch):
    for registry, unlisted in ((SOURCES, UNLISTED_SOURCES), (TARGETS, UNLISTED_TARGETS)):
        for kind, database in unlisted.items():
            monkeypatch.setitem(registry, kind, database)
    tally, folders, reads = Counter(), count(), Reads(monkeypatch)

    @seed(f"{source_kind} {target_kind} {SOAK}")
    def machine():
        folder = tmp_path / str(next(folders))
        folder.mkdir()
        return Machine(World(folder, servers, source=source_kind, target=target_kind), source_kind, target_kind, tally)

    length = settings(
        max_examples=2 * SOAK,
        stateful_step_count=2 if SOAK == 1 and (source_kind, target_kind) in BRIEF_PAIRS else 10,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    try:
        run_state_machine_as_test(machine, settings=length)
    finally:
        record_property("pair", f"{source_kind} into {target_kind}")
        record_property("tally", dict(tally))
    assert tally["cycles"] and (tally["with sync"] or source_kind not in KEYED_SOURCES)
    assert reads.appended or source_kind != "postgres"
    for kind in ("DML", "DDL"):
        assert tally[kind] > tally[f"refused {kind}"], f"the source refused too many statements: {tally}"
