"""Protections and filters stay with their columns when tables take each other's names."""

from itertools import count

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.sources.postgres import log
from tests.support import leaks

SWAP = ["ALTER TABLE a RENAME TO parked", "ALTER TABLE b RENAME TO a", "ALTER TABLE parked RENAME TO b"]


@pytest.fixture
def target_kind():
    return "sqlite"


def run(world, *statements):
    for statement in statements:
        world.source.sql(statement)
    world.hook.sync()


def approve(world):
    if waiting := [table for table, state in world.states().items() if state == "awaiting_approval"]:
        world.hook.approve(waiting)
        world.hook.sync()


def leaked(world):
    return leaks.marked(leaks.stored_by(world.ledger) | leaks.stored_by(world.target))


def test_a_filter_follows_its_column_while_the_table_takes_anothers_name(world):
    for name in "ab":
        world.sql(f"CREATE TABLE {name} (id int PRIMARY KEY, tenant text, note text)")
    world.sql("INSERT INTO a VALUES (1, 'ours', 'open'), (2, 'hush-filtered', 'ours')")
    world.subscribe(overrides={"*": TableOptions(where="tenant = 'ours'")})
    run(world)
    run(world, "ALTER TABLE a RENAME tenant TO x", "ALTER TABLE a RENAME note TO tenant", *SWAP)
    approve(world)
    assert world.target.rows("b", "id") == [(1,)] and not leaked(world)


def test_a_renamed_column_stays_excluded_while_its_table_is_parked_under_a_used_name(world):
    create = "CREATE TABLE a (id int PRIMARY KEY, password text); INSERT INTO a VALUES (1, 'hush-excluded')"
    world.subscribe(tables=["public.a"], overrides={"*": TableOptions(exclude_columns=["*password*"])})
    run(world, create)
    run(world, "ALTER TABLE a RENAME TO old", create)
    approve(world)
    run(world, "ALTER TABLE a RENAME password TO y")
    run(world, "DROP TABLE old", "ALTER TABLE a RENAME TO old")
    run(world, "ALTER TABLE old RENAME TO a")
    approve(world)
    assert world.states() == {"public.a": "active"} and not leaked(world)


def test_a_renamed_column_stays_excluded_if_the_cycle_that_sees_a_swap_fails_half_way(world, monkeypatch):
    peek, peeks = log.LogReader._peek, count()

    def failing_once(reader, piece):
        if next(peeks) == 1:
            raise TransientError("The connection was lost.")
        return peek(reader, piece)

    world.subscribe(overrides={"*": TableOptions(exclude_columns=["*password*"])})
    run(world, "CREATE TABLE a (id int PRIMARY KEY, password text)", "CREATE TABLE b (id int PRIMARY KEY)")
    run(world, "ALTER TABLE a RENAME password TO y")
    monkeypatch.setattr(log, "PIECE_ENTRIES", 2)
    monkeypatch.setattr(log.LogReader, "_peek", failing_once)
    run(world, *(f"INSERT INTO a VALUES ({n}, 'hush-excluded')" for n in range(2)), *SWAP)
    approve(world)
    assert next(peeks) > 2 and len(world.target.rows("b")) == 2 and not leaked(world)


def test_the_default_of_a_column_that_may_be_an_excluded_one_is_not_stored(world):
    def create(name):
        add = f"ALTER TABLE a ADD {name} varchar(20) DEFAULT 'hush-excluded'"
        return "CREATE TABLE a (id int PRIMARY KEY)", "INSERT INTO a VALUES (1)", add

    world.subscribe(overrides={"*": TableOptions(exclude_columns=["*password*"])})
    run(world, *create("password"))
    run(world, "DROP TABLE a", *create("y"))
    assert list(world.states().values()) == ["awaiting_approval"] and not leaked(world)
    run(world, "CREATE TABLE b (id int PRIMARY KEY, y varchar(20))")
    run(world, *SWAP)
    assert world.states()["public.b"] == "awaiting_approval" and not leaked(world)


@pytest.mark.long
@pytest.mark.parametrize("source_kind", ["mysql"])
def test_nor_does_the_plan_hold_it_that_would_add_the_column(world):
    world.subscribe(overrides={"*": TableOptions(exclude_columns=["*password*"])})
    run(world, "CREATE TABLE a (id int PRIMARY KEY, password text)", "INSERT INTO a VALUES (1, NULL)")
    run(world, "ALTER TABLE a DROP password", "ALTER TABLE a ADD y varchar(20) DEFAULT 'hush-excluded'")
    assert list(world.states().values()) == ["awaiting_approval"] and not leaked(world)
    approve(world)
    assert world.target.rows("a", "y") == [("hush-excluded",)]
