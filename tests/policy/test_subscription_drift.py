"""A change to the subscription is drift too, with a plan."""

import shutil

import pytest

from airflow_ddl_provider import Policy, TableOptions
from tests.policy.helpers import change, events, loads, names, start, state
from tests.support.world import World

EDITS = {
    "column_out": (TableOptions(exclude_columns=["b"]), "column b is now excluded", 1),
    "new_type": (TableOptions(types={"a": "text"}), "column a is now to be", 2),
    "new_key": (TableOptions(key=["id", "a"]), "the key changed from (id) to (id, a)", 2),
    "column_name": (TableOptions(column_names={"a": "b", "b": "a"}), "column a is now to be b", 1),
    "table_name": (TableOptions(target_name="elsewhere"), "the target table is now to be public.elsewhere", 1),
}


def test_each_option_is_planned_approved_and_taken_back(world):
    policy = Policy(mode="on_demand")
    start(world, *EDITS, columns="a int NOT NULL, b text", policy=policy)
    world.subscribe(policy=policy, overrides={f"public.{name}": options for name, (options, *_) in EDITS.items()})
    plans = {plan.table: plan for plan in world.hook.plan()}
    world.sync()
    assert set(world.states().values()) == {"awaiting_approval"}
    world.hook.approve("*")
    world.sync()
    world.assert_equal()
    for name, (_, words, times) in EDITS.items():
        assert words in "; ".join(map(str, plans[f"public.{name}"].changes))
        assert loads(world, name) == times, name
    assert "public.table_name" not in world.target.tables()
    world.subscribe()
    world.sync()
    world.assert_equal()


def test_a_table_leaves_with_its_target_intact_and_is_reloaded_when_it_comes_back(pg):
    start(pg, "t", "other")
    pg.subscribe(tables=["public.other"])
    assert [str(change) for plan in pg.hook.plan() for change in plan.changes] == [
        "table public.t is no longer subscribed"
    ]
    change(pg, "DELETE FROM t WHERE id = 1")
    assert (pg.states(), len(pg.target.rows("t")), pg.hook.plan()) == ({"public.other": "active"}, 2, [])
    pg.subscribe()
    assert [plan.action for plan in pg.hook.plan()] == ["reload"]
    pg.sync()
    pg.assert_equal()


def test_what_was_ignored_is_caught_up_when_the_policy_follows_again(world):
    start(world, columns="a int, b text, n numeric(5,1)", values="1, 'x', 1", policy=Policy.ibm_cdc())
    change(world, "ALTER TABLE t ADD c int DEFAULT 3, ALTER n TYPE numeric(7,3); ALTER TABLE t RENAME b TO z")
    change(world, "UPDATE t SET n = 1.125, c = id")
    world.subscribe()
    world.sync()
    world.assert_equal()
    assert names(world) == {"id", "a", "z", "n", "c"}


def test_capture_can_change_either_way(pg):
    start(pg, "t", "other")
    for number, capture in enumerate(["compare", "log"]):
        pg.subscribe(overrides={"public.t": TableOptions(capture=capture)})
        change(pg, f"UPDATE t SET a = {number}")
        pg.assert_equal()


@pytest.mark.parametrize("source_kind", ["postgres", "sqlite"])
@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_connection_that_reaches_another_source_brings_its_rows_and_keeps_exclusions(
    world, source_kind, tmp_path, servers
):
    start(world, overrides={world.source.qualify("t"): TableOptions(exclude_columns=["b"])})
    with World(tmp_path, servers, source=source_kind, target="sqlite") as other:
        other.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b text); INSERT INTO t VALUES (7, 70, 'secret')")
        world.change_connection("source", **other.source.connection)
        # Slots are named per server, and a test has only one.
        if source_kind == "postgres":
            world.sql("SELECT pg_drop_replication_slot(%s)", [*world.source.slots()])
        assert [plan.action for plan in world.hook.plan()] == ["reload"]
        world.sync()
        assert (state(world), world.target.rows("t")) == ("active", [(7, 70)])


def test_a_connection_that_reaches_another_target_loads_it(pg, tmp_path, servers):
    start(pg)
    with World(tmp_path, servers, source="sqlite", target="postgres") as other:
        pg.change_connection("target", **other.target.connection)
        pg.sync()
        assert other.target.rows("public.t") == pg.target.rows("t") != []
    assert len(events(pg, "target_drift")) == 1


def test_options_under_a_new_name_are_laid_over_the_old_ones(pg):
    overrides = {"public.t": TableOptions(target_name="people", column_names={"a": "age"})}
    start(pg, overrides=overrides)
    change(pg, "ALTER TABLE t RENAME TO old", "CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (5, 5)")
    pg.subscribe(overrides=overrides | {"public.old": TableOptions(target_name="people_old")})
    pg.sync()
    assert pg.states() == {"public.old": "active", "public.t": "active"}
    assert (pg.target.rows("people"), pg.target.rows("people_old", "age")) == ([(5, 5)], [(10,), (10,)])


@pytest.mark.parametrize("typo", [{"types": {"nope": "text"}}, {"exclude_columns": ["nope"]}, {"key": ["nope"]}])
def test_a_passing_typo_costs_no_reload(pg, typo):
    start(pg)
    pg.subscribe(overrides={"public.t": TableOptions(**typo)})
    change(pg, "UPDATE t SET a = 1 WHERE id = 1")
    change(pg, "DELETE FROM t WHERE id = 2")
    assert state(pg) == "error"
    pg.subscribe()
    pg.sync()
    pg.assert_equal()
    assert loads(pg) == 1


def test_another_sqlite_file_is_drift_and_a_moved_one_is_not(lite, tmp_path):
    start(lite, policy=Policy(mode="on_demand"))
    moved = lite.source.path.rename(tmp_path / "moved.db")
    lite.change_connection("source", host=str(moved))
    lite.hook.sync()
    assert (state(lite), loads(lite)) == ("active", 1)
    lite.change_connection("source", host=str(shutil.copy(moved, tmp_path / "other.db")))
    lite.hook.sync()
    assert (state(lite), "another database" in lite.reason("t")) == ("awaiting_approval", True)
    lite.hook.approve("*")
    lite.hook.sync()
    lite.hook.sync()
    assert (state(lite), loads(lite)) == ("active", 2)
