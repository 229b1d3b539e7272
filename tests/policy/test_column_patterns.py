"""Patterns in `exclude_columns` catch columns of any letter case, age and later name."""

import pytest

from airflow_ddl_provider import TableOptions


def columns(world, table):
    return [column.name for column in world.target.describe(table)]


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_pattern_catches_present_kept_and_later_columns_and_holds_them_through_renames(world):
    world.sql(
        'CREATE TABLE t (id int PRIMARY KEY, "PassWord" text, old_password text, last_password text, v text);'
        "INSERT INTO t VALUES (1, 'a', 'b', 'c', 'd'); CREATE TABLE plain (id int PRIMARY KEY)"
    )
    world.sync()
    world.change("ALTER TABLE t DROP old_password", "ALTER TABLE t ADD old_password text")
    assert "old_password__dropped_1" in columns(world, "t")
    world.subscribe(overrides={"*": TableOptions(exclude_columns=["*password", "no_such_*"])})
    world.change("ALTER TABLE t DROP last_password")
    assert columns(world, "t") == ["id", "v"]
    world.change("ALTER TABLE t ADD new_password text DEFAULT 'e'", 'ALTER TABLE t RENAME "PassWord" TO pin')
    world.change("ALTER TABLE t RENAME new_password TO code", "ALTER TABLE t RENAME TO u")
    assert world.target.rows("u") == [(1, "d")]
    assert set(world.states().values()) == {"active"}
    assert world.loads().total() == 2


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_new_exclusion_removes_the_kept_columns_that_had_its_name(world):
    world.sql(
        "CREATE TABLE t (id int PRIMARY KEY, ssn text, pin text, v text); INSERT INTO t VALUES (1, 'a', 'b', 'c')"
    )
    world.subscribe(overrides={"public.t": TableOptions(column_names={"pin": "code"})})
    world.sync()
    world.change("ALTER TABLE t DROP ssn, DROP pin, DROP v", "ALTER TABLE t ADD ssn text")
    assert set(columns(world, "t")) == {"id", "ssn__dropped_1", "code", "v", "ssn"}
    world.subscribe(overrides={"public.t": TableOptions(column_names={"pin": "code"}, exclude_columns=["ssn", "pin"])})
    world.sync()
    assert (world.states(), columns(world, "t")) == ({"public.t": "active"}, ["id", "v"])
