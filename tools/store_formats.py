"""Writes a ledger and stamps as this version stores them, into a new folder of tests/stored. Run it for each release:

.venv/bin/python -m tools.store_formats 0.1.0
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.environment import isolate_airflow
from tests.support.servers import Servers
from tests.support.world import World

STORED = Path(__file__).parents[1] / "tests" / "stored"


def subscribe(world):
    from airflow_ddl_provider import Policy, TableOptions

    schema = world.source.schema
    overrides = {
        f"{schema}.people": TableOptions(exclude_columns=["pin"]),
        f"{schema}.waiting": TableOptions(policy=Policy(mode="on_demand")),
    }
    world.subscribe(name="stored", overrides=overrides)


def live(world):
    """Leaves a kept column, an exclusion, a plan that waits, and a suspended table with a backlog."""
    from airflow_ddl_provider.hooks import SubscriptionHook

    for table in ("people", "waiting", "paused"):
        world.sql(f"CREATE TABLE {table} (id integer PRIMARY KEY, old text, pin text)")
        world.sql(f"INSERT INTO {table} VALUES (1, 'kept', 'p')")
    subscribe(world)
    world.sync()
    SubscriptionHook(world.subscription, actor="operator").suspend([world.source.qualify("paused")])
    world.sql("ALTER TABLE people DROP old; ALTER TABLE waiting ADD extra integer; INSERT INTO paused (id) VALUES (2)")
    world.sync()


def dump(database, path):
    with closing(sqlite3.connect(database.connection["host"])) as connection:
        path.write_text("\n".join(connection.iterdump()) + "\n")


if __name__ == "__main__":
    isolate_airflow()
    folder = STORED / sys.argv[1]
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, Servers() as servers:
        with World(Path(scratch), servers, source="sqlite", target="sqlite") as world:
            live(world)
            for role in ("source", "target", "ledger"):
                dump(getattr(world, role), folder / f"{role}.sql")
        with World(Path(scratch), servers, source="postgres", target="iceberg") as world:
            live(world)
            dump(world.ledger, folder / "ledger_of_postgres.sql")
            (folder / "iceberg_stamp.json").write_text(world.target.table("people").properties["ddl_provider.stamp"])
