"""Patterns in `overrides`, and placeholders in the names of copies."""

import pytest
from pydantic import ValidationError

from airflow_ddl_provider import Policy, Subscription, TableOptions
from tests.policy.helpers import change, events, names, places_holding, start, state

SECRET = "hunter2-secret"
COLUMNS = {"columns": "a int, b int, pw text", "values": f"1, 2, '{SECRET}'"}


def test_an_exact_name_wins_over_a_later_pattern_which_wins_over_an_earlier_one(pg):
    pg.sql("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
    overrides = {
        "public.dim_x": TableOptions(column_names={"a": "exact"}, exclude_columns=["b"]),
        "*": TableOptions(column_names={"a": "first"}, exclude_columns=["pw"], key=["id", "a"]),
        "public.dim_*": TableOptions(column_names={"a": "second"}),
    }
    start(pg, "t", "dim_x", "dim_y", overrides=overrides, **COLUMNS)
    assert set(pg.states().values()) == {"active"}
    assert {table: names(pg, table) for table in ("other", "t", "dim_x", "dim_y")} == {
        "other": {"id"},
        "t": {"id", "first", "b"},
        "dim_x": {"id", "exact"},
        "dim_y": {"id", "second", "b"},
    }


def test_an_exclusion_under_a_pattern_lasts_through_renames_swaps_and_a_lost_ledger(pg):
    overrides = {
        "public.user*": TableOptions(exclude_columns=["pw"], column_names={"a": "aa"}),
        "public.t": TableOptions(exclude_columns=["b"]),
    }
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, b int)")
    start(pg, "users", "users_2", overrides=overrides, **COLUMNS)
    change(
        pg, "ALTER TABLE users RENAME pw TO x; ALTER TABLE users RENAME TO people", "ALTER TABLE users_2 RENAME pw TO y"
    )
    assert names(pg, "people") == {"id", "a", "b"}
    change(pg, "DROP TABLE t; ALTER TABLE users_2 RENAME TO t")
    pg.hook.approve("public.t")
    pg.sync()
    assert (state(pg, "t"), names(pg, "t")) == ("active", {"id", "a"})
    pg.hook.teardown()
    change(pg, "UPDATE people SET a = 5")
    assert (state(pg, "people"), names(pg, "people")) == ("active", {"id", "a", "b"})
    assert places_holding(pg.target, SECRET) + places_holding(pg.ledger, SECRET) == []


def test_a_column_that_no_matched_table_has_is_a_typo_and_an_idle_pattern_is_warned_of_once(lite):
    overrides = {
        "main.t*": TableOptions(exclude_columns=["pww"]),
        "main.nothing*": TableOptions(exclude_columns=["pw"]),
        "main.harmless*": TableOptions(policy=Policy(mode="off")),
    }
    lite.sql("CREATE TABLE u (id int PRIMARY KEY)")
    start(lite, "t1", "t2", overrides=overrides, **COLUMNS)
    assert lite.states() == {"main.t1": "error", "main.t2": "error", "main.u": "active"}
    assert "main.t* name a column pww, which none of the tables that it matches has. Did you mean pw?" in lite.reason(
        "t1"
    )
    assert places_holding(lite.target, SECRET) == []
    lite.subscribe(overrides=overrides | {"main.t*": TableOptions(exclude_columns=["pw"])})
    lite.sync()
    assert set(lite.states().values()) == {"active"}
    assert ["main.nothing*" in event.message for event in events(lite, "unmatched_pattern")] == [True]


def test_false_turns_off_a_sync_column_that_a_pattern_gives(lite):
    lite.sql("CREATE TABLE bare (n int)")
    overrides = {"*": TableOptions(synced_at="at", deleted_flag="gone")}
    start(lite, overrides=overrides)
    assert state(lite, "bare") == "error"
    lite.subscribe(overrides=overrides | {"main.bare": TableOptions(deleted_flag=False)})
    lite.settle()
    assert (names(lite, "bare"), names(lite)) == ({"n", "at"}, {"id", "a", "b", "at", "gone"})


def test_a_misspelt_key_does_not_cost_a_table_its_deleted_rows(lite):
    soft = TableOptions(deleted_flag="gone")
    start(lite, overrides={"main.t": soft})
    lite.change("DELETE FROM t WHERE id = 1")
    for key in ("main.tt", "mian.*"):
        lite.subscribe(overrides={key: soft})
        lite.sync()
        assert lite.target.rows("t", "id") == [(1,), (2,)]
        assert state(lite) == "error" and key in lite.reason("t")
    lite.subscribe(overrides={"main.t*": soft, "later.*": soft})
    lite.settle()
    lite.subscribe(overrides={"main.t": TableOptions(deleted_flag=False), "later.*": soft})
    lite.settle()
    assert lite.target.rows("t", "id") == [(2,)]


def test_placeholders_name_the_copies_and_follow_renames_as_the_policy_says(world):
    world.sql("CREATE SCHEMA crm")
    overrides = {
        "*": TableOptions(target_name="{schema}__{table}"),
        "crm.*": TableOptions(policy=Policy(rename="ignore")),
    }
    start(world, "t", "crm.t", tables=["public.*", "crm.*"], target_schema="raw_{schema}", overrides=overrides)
    change(world, "ALTER TABLE t RENAME TO u; ALTER TABLE crm.t RENAME TO u", "DELETE FROM crm.u WHERE id = 1")
    assert [problem for problem in world.hook.check() if "raw_" in problem.cause] == []
    world.hook.teardown()
    change(world, "DELETE FROM u WHERE id = 2")
    assert world.states() == {"crm.u": "active", "public.u": "active"}
    assert world.target.rows("raw_public.public__u") == [(1, 10, "x")]
    assert world.target.rows("raw_crm.crm__t") == [(2, 10, "x")]


def test_two_tables_that_get_one_name_do_not_share_a_copy(pg):
    pg.sql("CREATE SCHEMA crm")
    start(pg, "crm.t", "t", tables=["public.*", "crm.*"], target_schema="raw_{table}")
    assert pg.states() == {"crm.t": "active", "public.t": "error"}
    assert "raw_t.t, which the target cannot tell from that of crm.t" in pg.reason("t")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_schema": "raw_{database}"}, r"(?s)target_schema.*unknown placeholder; use \{schema\} and \{table\}"),
        ({"target_schema": "raw_{schema"}, "unknown placeholder"),
        ({"overrides": {"*": {"target_name": "{table.name}"}}}, r"(?s)target_name.*unknown placeholder"),
        (
            {"overrides": {"public.*": {"target_name": "t"}}},
            r"every table of public\.\* one target_name; put \{table\}",
        ),
        ({"overrides": {"*": {"deleted_at": "x", "key": []}}}, "need a key"),
        ({"overrides": {"*": {"deleted_at": "x", "synced_at": "X"}}}, "a name of their own"),
        ({"target_conn_id": "db", "target_schema": "{schema}"}, "target_schema must be given"),
    ],
)
def test_a_mistake_in_names_fails_when_the_file_is_parsed(settings, message):
    with pytest.raises(ValidationError, match=message):
        Subscription(**{"name": "s", "source_conn_id": "db", "target_conn_id": "lake", "tables": ["*"]} | settings)
