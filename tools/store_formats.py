"""Saves ledgers and stamps as the installed version writes them, into tests/stored. Run it for each release:

.venv/bin/python -m tools.store_formats 0.2.0

Each case gets a folder. A folder that exists is left as it is.
"""

import sys
import tempfile
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import MySQLdb.connections

from tests.support.environment import isolate_airflow
from tests.support.files import SqliteFiles
from tests.support.ibm import driver
from tests.support.servers import Servers
from tests.support.world import World
from tools.database_dumps import Dumps

STORED = Path(__file__).parents[1] / "tests" / "stored"
#: The target and the ledger of each case. The source is SQLite, because a place in a server's log cannot be restored.
CASES = {
    "states": ("sqlite", "sqlite"),
    "stopped": ("sqlite", "sqlite"),
    "stopped_and_resumed": ("sqlite", "sqlite"),
    "postgres": ("postgres", "postgres"),
    "mysql": ("mysql", "mysql"),
    "iceberg": ("iceberg", "sqlite"),
    "files": ("files", "sqlite"),
    "duckdb": ("duckdb", "sqlite"),
    "db2": ("db2_stand_in", "sqlite"),
    "mysql_killed_before_alter": ("mysql", "sqlite"),
    "mysql_killed_before_rename": ("mysql", "sqlite"),
    "mysql_killed_after_rename": ("mysql", "sqlite"),
    "db2_killed_before_alter": ("db2_stand_in", "sqlite"),
    "db2_killed_after_alter": ("db2_stand_in", "sqlite"),
    "db2_killed_after_drop": ("db2_stand_in", "sqlite"),
}


class Killed(BaseException):
    """Ends a cycle without giving it the chance to record a failure."""


@contextmanager
def open_world(case, folder, servers):
    """Yields an empty world with the databases of a case."""
    target, ledger = CASES[case]
    database = SqliteFiles("scripts", folder, servers) if target == "files" else target
    with chdir(folder), World(folder, servers, source="sqlite", target=database, ledger=ledger) as world:
        if target == "files":
            world.callback(database.close)
        if target == "iceberg":
            # Manifests name their files, so only a relative warehouse can be moved.
            world.target.connection["extra"] |= {"type": "sql", "warehouse": "lake"}
            world.target.connection["host"] = f"sqlite:///{folder}/catalog.db"
            world.change_connection("target")
        yield world


def databases(case):
    return zip(("source", "target", "ledger"), ("sqlite", *CASES[case]), strict=True)


def subscribe(world, case=""):
    from airflow_ddl_provider import Policy, TableOptions

    settings = {"name": "stored", "target_schema": "public" if "db2" in case else None}
    if "killed_after_drop" in case:
        return world.subscribe(**settings, overrides={"main.people": TableOptions(key=["id", "pin"])})
    if "killed" in case:
        renamed = {"main.people": TableOptions(column_names={"pin": "code"})}
        return world.subscribe(**settings, overrides=renamed if "rename" in case else {})
    if "stopped" in case:
        return world.subscribe(**settings, policy=Policy(mode="stop"))
    on_demand = TableOptions(policy=Policy(mode="on_demand"))
    overrides = {"main.people": TableOptions(exclude_columns=["pin"]), "main.waiting": on_demand}
    if case != "states":
        return world.subscribe(**settings, overrides=overrides)
    overrides |= dict.fromkeys(["main.approved", "main.rejected", "main.requested"], on_demand)
    overrides["main.suspect"] = overrides["main.people"]
    tables, exclude = ["main.*", "main.typo*"], ["main.secret", "main.left"]
    return world.subscribe(**settings, tables=tables, exclude=exclude, overrides=overrides)


def operator(world):
    from airflow_ddl_provider.hooks import SubscriptionHook

    return SubscriptionHook(world.subscription, actor="operator")


def create(world, *tables):
    for table in tables:
        world.sql(f"CREATE TABLE {table} (id integer PRIMARY KEY, old text, pin text)")
        world.sql(f"INSERT INTO {table} VALUES (1, 'kept', '{table}')")


def leave_stamps(world, case):
    """Leaves a kept column, an exclusion, a plan that waits, and a suspended table with a backlog."""
    create(world, "people", "waiting", "paused")
    subscribe(world, case)
    world.sync()
    operator(world).suspend("main.paused")
    world.sql("ALTER TABLE people DROP old; ALTER TABLE waiting ADD extra integer; INSERT INTO paused (id) VALUES (2)")
    world.sync()


def leave_states(world, case):
    """Leaves a table in each state that a person or a policy can put it in, and a request that no cycle has seen."""
    altered = ("approved", "rejected", "requested")
    create(world, *altered, "marked_error", "marked_refresh", "secret", "left", "dropped")
    world.subscribe(name="stored", exclude=["main.secret"])
    world.sync()
    create(world, "suspect")
    leave_stamps(world, case)
    for table in altered:
        world.sql(f"ALTER TABLE {table} ADD extra integer")
    world.sql("DROP TABLE dropped; ALTER TABLE suspect RENAME pin TO code")
    world.sync()
    hook = operator(world)
    hook.request("mark_error", "main.marked_error", "The totals look wrong.")
    hook.request("mark_refresh_required", "main.marked_refresh")
    hook.approve("main.approved")
    hook.reject("main.rejected")
    hook.sync(only="main.people")
    # While a cycle holds the lease, a request waits in the ledger.
    with lease_held():
        hook.approve("main.requested")


@contextmanager
def lease_held():
    from airflow_ddl_provider.hooks.connections import open_ledger

    with closing(open_ledger()) as ledger, ledger.lease("stored", 0):
        yield


def leave_stop(world, case):
    """Leaves a subscription that a schema change has stopped, and perhaps resumes it without running a cycle."""
    create(world, "changed", "other")
    subscribe(world, case)
    world.sync()
    world.sql("ALTER TABLE changed ADD extra integer; INSERT INTO other (id) VALUES (2)")
    world.sync()
    if "resumed" in case:
        operator(world).resume("main.*")


def leave_half_an_alter(world, case):
    """Kills a cycle just before or just after the target runs its first ALTER TABLE, or DROP TABLE in a copy."""
    create(world, "people")
    subscribe(world, case.replace("rename", "alter").replace("drop", "alter"))
    world.sync()
    subscribe(world, case)
    if "alter" in case:
        world.sql("ALTER TABLE people DROP old")
        world.sql("ALTER TABLE people ADD a integer DEFAULT 7; ALTER TABLE people ADD b text")
    if "drop" in case:
        world.target.sql("CREATE INDEX theirs ON people (id DESC); GRANT SELECT ON people TO PUBLIC")
    fatal = "DROP TABLE" if "drop" in case else "ALTER TABLE"
    owner, method = (MySQLdb.connections.Connection, "query") if "mysql" in case else (driver.Cursor, "execute")
    run = getattr(owner, method)

    def run_or_die(self, statement, *parameters):
        if fatal not in str(statement)[:20]:
            return run(self, statement, *parameters)
        if "after" in case:
            run(self, statement, *parameters)
            getattr(self, "_connection", self).commit()
        raise Killed

    with patch.object(owner, method, run_or_die), suppress(Killed):
        world.sync()
        raise AssertionError(f"the cycle ran no {fatal}")


def store(case, folder, servers):
    by_word = {"states": leave_states, "stopped": leave_stop, "killed": leave_half_an_alter}
    leave = next((function for word, function in by_word.items() if word in case), leave_stamps)
    with tempfile.TemporaryDirectory() as scratch, open_world(case, Path(scratch), servers) as world:
        leave(world, case)
        for role, kind in databases(case):
            Dumps(world, folder).save(role, kind)


if __name__ == "__main__":
    isolate_airflow()
    with Servers() as shared:
        for name in CASES:
            if not (STORED / sys.argv[1] / name).exists():
                store(name, STORED / sys.argv[1] / name, shared)
