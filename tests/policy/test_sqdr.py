"""StarQuest SQDR's ALTER processing. test_matrix.py crosses its When with its What."""

import re

import pytest

from airflow_ddl_provider import Policy, TableOptions
from tests.policy.helpers import as_owner, change, events, loads, names, start, state


def test_each_setting_defers_to_the_subscription_and_then_to_the_service(pg):
    pg.configure(add="ignore", drop="PERFORM", rename="ignore")
    own = {"public.own": TableOptions(policy=Policy(add="perform", rename="ignore"))}
    start(pg, "own", "plain", policy=Policy(rename="perform"), overrides=own)
    change(pg, *(f"ALTER TABLE {t} ADD c int, DROP a; ALTER TABLE {t} RENAME b TO z" for t in ("own", "plain")))
    assert names(pg, "own") == {"id", "b", "c"}
    assert names(pg, "plain") == {"id", "z"}


def test_on_demand_lets_a_person_inspect_the_change_and_edit_it_by_policy(pg):
    start(pg, policy=Policy(mode="on_demand"))
    change(pg, "ALTER TABLE t ADD c int, DROP b")
    assert pg.hook.plan()[0].statements == ('ALTER TABLE "public"."t" ADD COLUMN "c" integer',)
    pg.subscribe(policy=Policy(mode="on_demand", add="ignore", drop="perform"))
    pg.sync()
    assert pg.hook.plan()[0].statements == ('ALTER TABLE "public"."t" DROP COLUMN "b"',)
    pg.hook.approve("public.t")
    pg.sync()
    assert (state(pg), names(pg)) == ("active", {"id", "a"})


def test_add_gives_a_nullable_column_and_an_ignored_drop_keeps_the_data_and_lifts_not_null(world):
    start(world, columns="a int NOT NULL", values="10")
    change(world, "ALTER TABLE t DROP a, ADD c int", "INSERT INTO t VALUES (3, 7)")
    assert [column.name for column in world.target.describe("t") if column.nullable] == ["a", "c"]
    assert world.target.rows("t") == [(1, 10, None), (2, 10, None), (3, None, 7)]


def test_modify_covers_type_precision_scale_and_nullability(pg):
    start(pg, columns="a int, p numeric(5,1), s numeric(5,1), n int", values="1, 1.5, 2.5, 1")
    change(
        pg,
        "ALTER TABLE t ALTER a TYPE text, ALTER p TYPE numeric(9,1), ALTER s TYPE numeric(5,2), ALTER n SET NOT NULL",
    )
    pg.assert_equal()
    assert [(c.type, c.nullable) for c in pg.target.describe("t")][1:] == [
        ("text", True),
        ("numeric(9,1)", True),
        ("numeric(5,2)", True),
        ("integer", False),
    ]


@pytest.mark.parametrize("mode", ["off", "stop"])
def test_changing_a_column_that_is_not_replicated_does_nothing_at_all(pg, mode):
    options = {"public.t": TableOptions(exclude_columns=["b", "c"])}
    start(pg, columns="b varchar(3), c int", values="'x', 1", policy=Policy(mode=mode), overrides=options)
    told = events(pg)
    change(pg, "ALTER TABLE t ALTER b TYPE varchar(9), ALTER b SET NOT NULL, DROP c", "INSERT INTO t VALUES (3, 'y')")
    pg.assert_equal()
    assert events(pg) == told


def test_only_the_replication_key_calls_for_a_new_baseline(pg):
    start(pg, "t", "parent", policy=Policy(incompatible="suspend"))
    change(pg, "ALTER TABLE t ADD UNIQUE (id, a), ADD FOREIGN KEY (id) REFERENCES parent")
    pg.assert_equal()
    assert len(pg.hook.history("public.t")[-1].table.constraints) == 2
    assert (
        pg.target.sql("SELECT contype FROM pg_constraint WHERE conrelid = 't'::regclass AND contype IN ('u', 'f')")
        == []
    )
    change(pg, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a, id)")
    assert (state(pg), loads(pg)) == ("refresh_required", 1)
    pg.subscribe(policy=Policy(incompatible="reload"))
    pg.sync()
    pg.assert_equal()


def test_a_column_added_at_a_position_is_followed(lite):
    start(lite)
    change(
        lite,
        "CREATE TABLE n (first int, id int PRIMARY KEY, a int, between_ text, b text)",
        "INSERT INTO n SELECT 7, id, a, 'm', b FROM t; DROP TABLE t; ALTER TABLE n RENAME TO t",
    )
    lite.assert_equal()
    assert lite.target.rows("t", "first", "between_", "b") == [(7, "m", "x")] * 2


def test_use_existing_table_never_alters_its_columns_or_types(pg):
    as_owner(pg, "CREATE TABLE t (id bigint PRIMARY KEY, b varchar(20), own text DEFAULT 'mine')")
    as_owner(pg, "INSERT INTO t VALUES (1, 'stale', 'kept'), (9, 'gone', 'gone')")
    before = pg.target.describe("t")
    start(pg, existing="use", policy=Policy(drop="perform"))
    assert pg.target.rows("t") == [(1, "x", "kept"), (2, "x", "mine")]
    assert "Column a is not copied" in events(pg, "note")[0].message
    change(
        pg, "ALTER TABLE t ADD c int, ALTER b TYPE varchar(5)", "ALTER TABLE t RENAME b TO z", "UPDATE t SET z = 'y'"
    )
    change(pg, "ALTER TABLE t DROP z")
    assert (state(pg), pg.target.describe("t")) == ("active", before)
    assert pg.target.rows("t") == [(1, "y", "kept"), (2, "y", "mine")]


def test_use_existing_table_creates_one_that_is_missing(world):
    start(world, existing="use")
    world.assert_equal()


def test_a_tightening_that_the_destination_lacks_succeeds_with_zero_statements(make_world):
    world = make_world(target="sqlite")
    start(world, existing="use")
    change(world, "ALTER TABLE t ALTER a SET NOT NULL")
    world.assert_equal()
    assert world.target.columns("t")["a"].nullable
    assert "with 0 statements" in events(world, "altered")[-1].message


def test_events_give_the_number_of_statements_and_the_time_taken(pg):
    start(pg)
    change(pg, "ALTER TABLE t ADD c int, ADD d int")
    assert re.search(r"with 2 statements in \d+\.\d\d s", events(pg, "altered")[-1].message)
