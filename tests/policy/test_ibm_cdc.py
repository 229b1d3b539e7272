"""IBM CDC Replication's DDL resiliency."""

import pytest

from airflow_ddl_provider import Policy
from tests.policy.helpers import change, events, loads, names, start, state
from tests.support.world import World

RESILIENT = Policy.ibm_cdc()


def coded(world):
    return [event for event in world.hook.events() if event.code]


def test_an_added_column_is_left_out_and_mirroring_goes_on(world):
    start(world, policy=RESILIENT)
    change(world, "ALTER TABLE t ADD c int DEFAULT 4", "INSERT INTO t VALUES (3, 30, 'z', 5)")
    assert (state(world), names(world)) == ("active", {"id", "a", "b"})
    assert world.target.rows("t")[-1] == (3, 30, "z")
    assert [event.code for event in coded(world)] == [9523]


def test_an_altered_column_leaves_the_target_unchanged_and_cut_values_are_counted(pg):
    start(pg, columns="b varchar(3)", values="'x'", policy=RESILIENT)
    change(pg, "ALTER TABLE t ALTER b TYPE varchar(9)", "INSERT INTO t VALUES (3, 'abcdef'), (4, 'ééééé'), (5, 'ok')")
    assert pg.target.columns("t")["b"].type == "character varying(3)"
    assert pg.target.rows("t")[2:] == [(3, "abc"), (4, "ééé"), (5, "ok")]
    assert [event.code for event in coded(pg)] == [9524]
    assert [event.message for event in events(pg, "unfit")] == [
        "In column b, 2 values that did not fit were truncated."
    ]


def test_a_dropped_column_stays_and_new_rows_get_the_targets_default(pg):
    start(pg, policy=RESILIENT)
    pg.target.sql("ALTER TABLE t ALTER b SET DEFAULT 'none'")
    change(pg, "ALTER TABLE t DROP b", "INSERT INTO t VALUES (3, 30); UPDATE t SET a = 11 WHERE id = 1")
    assert pg.target.rows("t") == [(1, 11, "x"), (2, 10, "x"), (3, 30, "none")]
    assert [event.code for event in coded(pg)] == [9525]


def test_the_target_is_never_altered(world):
    start(world, columns="a int NOT NULL, b text NOT NULL, c int", values="10, 'x', 1", policy=RESILIENT)
    before = world.target.describe("t")
    world.sql("ALTER TABLE t DROP a, ADD d int, ALTER c TYPE bigint, ALTER b DROP NOT NULL")
    world.sql("ALTER TABLE t RENAME b TO z; INSERT INTO t VALUES (3, NULL, 3, 3)")
    assert [plan.statements for plan in world.hook.plan()] == [()]
    world.sync()
    assert world.target.describe("t") == before
    assert world.target.rows("t") == [(1, 10, "x", 1), (2, 10, "x", 1), (3, None, None, 3)]


def test_stop_halts_the_whole_subscription_until_it_is_resumed(pg):
    start(pg, "t", "other", policy=Policy.ibm_cdc(mode="stop"))
    change(pg, "ALTER TABLE t DROP b", "DELETE FROM other")
    pg.sync()
    assert set(pg.states().values()) == {"suspended"}
    assert len(pg.target.rows("other")) == 2
    assert [(event.table, event.code) for event in coded(pg)] == [("public.t", 9525), ("public.t", 9526)]
    pg.hook.resume("*")
    pg.sync()
    pg.assert_equal()
    assert loads(pg) == loads(pg, "other") == 1
    change(pg, "ALTER TABLE other DROP b")
    assert set(pg.states().values()) == {"suspended"}


def test_a_refresh_that_finds_the_definition_out_of_date_takes_the_new_one_and_is_critical(pg):
    start(pg, policy=RESILIENT)
    pg.hook.reload("public.t")
    assert coded(pg) == []
    pg.sql("ALTER TABLE t ADD c int")
    pg.hook.reload("public.t")
    assert [(event.code, event.severity) for event in coded(pg)] == [(9523, "info"), (9505, "critical")]
    assert (state(pg), loads(pg)) == ("active", 3)


@pytest.mark.parametrize("policy", [Policy(), RESILIENT, Policy.data_gate()], ids=["default", "ibm_cdc", "data_gate"])
def test_every_event_names_the_kind_of_ddl_the_table_and_the_column(pg, policy):
    start(pg, columns="price int, note text", policy=policy)
    change(pg, "ALTER TABLE t ADD size int, DROP note, ALTER price TYPE bigint")
    told = {event.code: event.message for event in coded(pg)}
    assert told == {
        9523: "Column size (integer) was added, in public.t.",
        9524: "Column price changed type from integer to bigint, in public.t.",
        9525: "Column note was dropped, in public.t.",
    }


def test_ddl_while_one_of_two_subscriptions_is_stopped_needs_no_manual_step(world, tmp_path, servers):
    start(world)
    with World(tmp_path, servers, source=world.source, target="postgres") as stopped:
        stopped.sync()
        for statement in ("ADD c int DEFAULT 1", "RENAME b TO z", "DROP a", "RENAME c TO a2"):
            change(world, f"ALTER TABLE t {statement}", "INSERT INTO t SELECT max(id) + 1 FROM t")
        world.assert_equal()
        stopped.sync()
        stopped.assert_equal()
        assert loads(world) == loads(stopped) == 1


def test_check_names_what_the_source_lacks(pg):
    pg.sql(f"CREATE TABLE t (id int PRIMARY KEY); ALTER ROLE {pg.source.role} NOREPLICATION")
    [problem] = [problem for problem in pg.hook.check() if pg.source.role in problem.cause]
    pg.sql(problem.remedy.removeprefix("Run "))
    assert problem.cause not in [left.cause for left in pg.hook.check()]
