"""What other people do to our target tables, and tables that are not ours."""

import pyarrow as pa
import pytest
from pyiceberg.types import LongType, StringType

from airflow_ddl_provider import Policy
from tests.policy.helpers import as_owner, change, events, names, start, state
from tests.support.world import World

MEDDLING = {
    "dropped": "DROP TABLE {t}",
    "column_dropped": "ALTER TABLE {t} DROP b",
    "column_renamed": "ALTER TABLE {t} RENAME b TO z",
    "column_retyped": "ALTER TABLE {t} ALTER a TYPE text USING 'no'",
    "column_replaced": "ALTER TABLE {t} DROP b, ADD b text",
    "tightened": "ALTER TABLE {t} ALTER b SET NOT NULL",
    "loosened": "ALTER TABLE {t} ALTER a DROP NOT NULL; UPDATE {t} SET a = NULL",
    "unkeyed": "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey; INSERT INTO {t} SELECT * FROM {t}",
}


def test_a_postgres_table_that_someone_altered_is_mended_even_when_idle(pg):
    start(pg, *MEDDLING, columns="a int NOT NULL, b text")
    for name, statement in MEDDLING.items():
        pg.target.sql(statement.format(t=name))
    assert len(pg.hook.plan()) == len(MEDDLING)
    pg.sync()
    assert set(pg.states().values()) == {"active"}
    for name in MEDDLING:
        assert pg.target.rows(name, "id", "a", "b") == [(1, 10, "x"), (2, 10, "x")], name
        assert [pg.target.columns(name)[column].nullable for column in "ab"] == [False, True], name
    assert pg.hook.plan() == []


def test_an_iceberg_table_that_someone_altered_or_wrote_to_is_mended(lake):
    tables = ["dropped", "column_dropped", "column_retyped", "column_replaced", "emptied"]
    start(lake, *tables)
    lake.target.catalog.drop_table("public.dropped")
    for name in ("column_dropped", "column_replaced"):
        lake.target.table(name).update_schema().delete_column("b").commit()
    lake.target.table("column_replaced").update_schema().add_column("b", StringType()).commit()
    lake.target.table("column_retyped").update_schema().update_column("a", LongType()).commit()
    lake.target.table("emptied").delete()
    lake.sync()
    lake.assert_equal()
    assert lake.hook.plan() == []


def test_a_column_that_someone_added_stays_through_reloads_and_purge(pg):
    start(pg)
    pg.target.sql("ALTER TABLE t ADD own text; UPDATE t SET own = 'mine'")
    change(pg, "UPDATE t SET a = 11")
    pg.hook.reload("public.t")
    pg.hook.purge("public.t")
    assert pg.target.rows("t", "a", "own") == [(11, "mine")] * 2


def test_target_drift_is_reported_and_left_alone_where_the_mode_says_so(pg):
    start(pg, policy=Policy(mode="off"))
    pg.target.sql("ALTER TABLE t DROP b")
    change(pg, "DELETE FROM t")
    assert (state(pg), pg.target.rows("t")) == ("refresh_required", [(1, 10), (2, 10)])
    assert "removed column b" in events(pg, "target_drift")[0].message


def test_views_grants_and_indexes_survive_a_reload(pg):
    start(pg)
    pg.target.sql("CREATE VIEW v AS SELECT id, a FROM t; CREATE INDEX i ON t (a); GRANT SELECT ON t TO PUBLIC")
    pg.configure(range_megabytes=0.02)
    change(pg, "TRUNCATE t; INSERT INTO t SELECT generate_series(1, 1500), 1; ALTER TABLE t ALTER b TYPE int USING 1")
    pg.assert_equal()
    assert pg.target.sql(
        "SELECT (SELECT count(*) FROM v), to_regclass('i') IS NOT NULL, has_table_privilege('public', 't', 'SELECT')"
    ) == [(1500, True, True)]


def test_a_materialized_view_that_blocks_an_alter_is_named_in_an_error_that_clears_when_it_is_gone(pg):
    start(pg)
    pg.target.sql("CREATE MATERIALIZED VIEW report AS SELECT a FROM t")
    change(pg, "ALTER TABLE t ALTER a TYPE bigint")
    assert state(pg) == "error"
    assert "view public.report" in pg.reason("t")
    pg.target.sql("DROP MATERIALIZED VIEW report")
    pg.sync()
    pg.assert_equal()


def foreign_table(world):
    if hasattr(world.target, "catalog"):
        rows = pa.table({"id": ["one"], "own": ["mine"]})
        world.target.catalog.create_namespace("public")
        world.target.catalog.create_table("public.t", rows.schema).append(rows)
    else:
        as_owner(world, "CREATE TABLE t AS SELECT 'one' AS id, 'mine' AS own")


def test_a_table_that_is_not_ours_is_untouched_until_it_may_be_replaced(world):
    foreign_table(world)
    start(world)
    assert (state(world), world.target.rows("t")) == ("error", [("one", "mine")])
    world.subscribe(existing="replace")
    world.sync()
    world.assert_equal()
    assert names(world) == {"id", "a", "b"}
    assert "and loses its rows and these columns: own" in events(world, "target_drift")[0].message


def test_two_subscriptions_never_take_turns_at_one_table(pg, tmp_path, servers):
    start(pg, existing="replace")
    with World(tmp_path, servers, source=pg.source, target=pg.target) as rival:
        rival.sync()
        assert f"belongs to subscription {pg.name}" in rival.reason("t")
        rival.subscribe(existing="replace")
        rival.sync()
        change(pg, "DELETE FROM t")
        assert f"now belongs to subscription {rival.name}" in pg.reason("t")


def test_a_used_table_matches_names_as_its_database_does_and_feeds_a_column_that_it_gains(lite):
    lite.target.sql("CREATE TABLE t (ID INTEGER PRIMARY KEY, A INTEGER)")
    start(lite, existing="use")
    lite.target.sql("ALTER TABLE t ADD b TEXT")
    lite.sync()
    assert lite.target.rows("t") == [(1, 10, "x"), (2, 10, "x")]


@pytest.mark.parametrize(
    ("theirs", "words"),
    [("a int", "has no column id"), ("id int, a date", "does not fit"), ("id int, own int NOT NULL", "own")],
    ids=["no_key", "wrong_type", "required_column"],
)
def test_a_used_table_that_cannot_take_the_rows_is_an_error(pg, theirs, words):
    as_owner(pg, f"CREATE TABLE t ({theirs})")
    start(pg, existing="use")
    assert (state(pg), pg.target.rows("t")) == ("error", [])
    assert words in pg.reason("t")
