"""Rows enter and leave a filtered copy, from every source and by every way of reading."""

from datetime import timedelta

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.sources.postgres import snapshot
from airflow_ddl_provider.targets.sql.merging import SqlMerger
from tests.policy.helpers import events, places_holding
from tests.support.duckdb import DuckdbSource
from tests.support.files import SqliteFiles
from tests.support.hashes import use_key

TABLE = "CREATE TABLE t (id int PRIMARY KEY, tenant int, v varchar(20))"
ROWS = "INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 3, 'hidden'), (4, NULL, 'hidden'), (5, 1, 'e'), (6, 2, 'f')"


def subscribe(world, where, policy=None, **options):
    world.subscribe(overrides={"*": TableOptions(where=where, **options)}, policy=policy or Policy())


def marks(world):
    return {id_: bool(gone) for id_, gone in world.target.rows("t", "id", "gone")}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("postgres", "postgres"),
        ("mysql", "mysql"),
        ("sqlite", "sqlite"),
        ("generic", "sqlite"),
        ("db2", "sqlite"),
        ("informix", "iceberg"),
    ],
)
def test_rows_that_leave_are_removed_and_deleted_ones_are_marked(source, target, make_world, request):
    if source in ("db2", "informix"):
        world = request.getfixturevalue("captured" if source == "db2" else "compared")(
            "zos" if source == "db2" else source, target
        )
    else:
        database = request.getfixturevalue("make_database")(DuckdbSource) if source == "generic" else source
        world = make_world(source=database, target=target)
    world.sql(TABLE)
    # Were the parentheses around it lost, the OR would let other keys in.
    where = "TENANT <> 3 -- not theirs\r\n AND lower(v) NOT LIKE '%:x ?%' OR v = 'vip';"
    subscribe(world, where, deleted_flag="gone", exclude_columns=["tenant"])
    world.settle(ROWS)
    assert marks(world) == {1: False, 2: False, 5: False, 6: False}
    world.settle(
        "UPDATE t SET tenant = 3, v = 'hidden' WHERE id = 1",
        "DELETE FROM t WHERE id IN (2, 4)",
        "UPDATE t SET v = 'vip' WHERE id = 3",
    )
    assert marks(world) == {2: True, 3: False, 5: False, 6: False}
    world.sql("UPDATE t SET tenant = NULL WHERE id = 5")
    world.hook.request(Verb.RELOAD, "*")
    world.settle("INSERT INTO t VALUES (7, 1, 'g'), (8, 1, 'h'), (9, 1, 'a:x ?')")
    assert marks(world) == {2: True, 3: False, 6: False, 7: False, 8: False}
    assert [(result.rows, result.ok) for result in world.hook.verify()] == [(4, True)]
    subscribe(world, "tenant = 1", deleted_flag="gone", exclude_columns=["tenant"])
    world.settle("DELETE FROM t WHERE id IN (6, 8)", "ALTER TABLE t ADD w int")
    assert marks(world) == {7: False, 9: False}
    assert "removed 1 soft-deleted row." in events(world, "filtered")[0].message
    world.settle("DELETE FROM t WHERE id = 9")
    subscribe(world, None, deleted_flag="gone", exclude_columns=["tenant"])
    world.settle()
    assert marks(world) == {1: False, 3: False, 5: False, 7: False, 9: True}


@pytest.mark.parametrize("target_kind", ["postgres", "iceberg"])
def test_ranges_many_keys_partitions_and_repairs_bring_no_other_row_or_key(world, monkeypatch):
    brought, bring = [], SqlMerger.bring

    def spy(self, name, columns, rows):
        brought.extend(str(batch.to_pylist()) for batch in rows)
        return bring(self, name, columns, rows)

    monkeypatch.setattr(SqlMerger, "bring", spy)
    monkeypatch.setattr(snapshot, "SLICE_KEYS", 50)
    world.configure(range_megabytes=0.02)
    world.sql(
        "CREATE TABLE t (id int PRIMARY KEY, tenant int, v text) PARTITION BY RANGE (id);"
        "CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (8000000);"
        "INSERT INTO t SELECT n, 1, 'shown' FROM generate_series(1, 400) n;"
        "INSERT INTO t SELECT 7777000 + n, 3, 'hidden' FROM generate_series(1, 400) n"
    )
    subscribe(world, "tenant <> 3", deleted_at="gone")
    world.settle()
    world.settle("UPDATE t SET v = v || '!'", "DELETE FROM t WHERE id IN (1, 7777001)")
    monkeypatch.setattr(snapshot, "MANY_PARTITIONS", 1)
    world.hook.request(Verb.RELOAD, "*")
    world.hook.sync(run_loads=False)
    assert len([world.hook.load_range(ref) for ref in world.hook.pending_ranges()]) > 1
    world.settle("UPDATE t SET tenant = 3 WHERE id IN (2, 7777002)", "DELETE FROM t WHERE id IN (3, 7777003)")
    world.settle(
        "CREATE TABLE p2 (LIKE t); INSERT INTO p2 VALUES (8000001, 1, 'shown'), (97777001, 3, 'hidden');"
        "INSERT INTO p2 VALUES (8000002, 1, 'shown');"
        "ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (8000000) TO (MAXVALUE)"
    )
    world.settle(
        "ALTER TABLE t DETACH PARTITION p2; UPDATE p2 SET tenant = 3 WHERE id = 8000001;"
        "ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (8000000) TO (MAXVALUE)"
    )
    assert 8000001 not in marks(world)
    # A row that was marked when its partition left comes back outside the filter.
    world.change("ALTER TABLE t DETACH PARTITION p2; UPDATE p2 SET tenant = 3")
    assert marks(world)[8000002]
    world.change("ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (8000000) TO (MAXVALUE)")
    assert {id_: gone for id_, gone in marks(world).items() if id_ < 5 or id_ > 400} == {1: True, 3: True, 4: False}
    assert world.loads()["public.t"] == 2
    assert places_holding(world.target, "hidden") == []
    assert "7777" not in "".join(brought)
    if hasattr(world.target, "sql"):
        assert brought
        world.target.sql("INSERT INTO public.t (id, tenant, v) VALUES (2, 1, 'stale')")
        assert [(r.differing, r.repaired) for r in world.hook.verify(repair=True)] == [(1, True)]
        assert 2 not in marks(world)
    subscribe(world, "tenant <> 3 AND id < 300", deleted_at="gone")
    world.hook.sync(run_loads=False)
    subscribe(world, "tenant <> 3 AND id < 200", deleted_at="gone")
    world.settle()
    assert (set(marks(world)), len(events(world, "load_restarted"))) == (set(range(4, 200)), 1)


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_filter_tests_clear_values_where_the_copy_has_hashes_even_of_its_key(world, monkeypatch):
    use_key(monkeypatch)
    world.sql(f"{TABLE}; {ROWS}")

    def run(where, hashes, statement):
        options = TableOptions(where=where, hash_columns=hashes, deleted_flag="gone")
        world.subscribe(hash_key_conn_id="pepper", overrides={"*": options})
        world.source.sql(statement)
        world.sync()
        return {v: bool(gone) for v, gone in world.target.rows("t", "v", "gone")}

    run("tenant <> 3", [], "SELECT")
    # The key becomes a hash in the very commit in which one row leaves and another is deleted.
    changes = "UPDATE t SET tenant = 3 WHERE id = {}; DELETE FROM t WHERE id = {}"
    assert run("tenant <> 3", ["id", "tenant"], changes.format(1, 2)) == {"b": True, "e": False, "f": False}
    assert run("tenant <> 3", ["id", "tenant"], changes.format(5, 6)) == {"b": True, "f": True}
    assert run("tenant = 3", ["tenant"], "DELETE FROM t WHERE id = 3") == {"a": False, "e": False}
    assert world.hook.verify()[0].ok


def test_sql_files_name_no_key_that_they_never_had(make_world, make_database):
    world = make_world(source="postgres", target=make_database(SqliteFiles))
    world.sql(TABLE)
    subscribe(world, "tenant <> 3")
    world.settle(ROWS)
    world.change("UPDATE t SET tenant = 3 WHERE id = 1", "INSERT INTO t VALUES (7777, 3, 'hidden')")
    world.change("DELETE FROM t WHERE id IN (2, 7777)")
    text = "".join(path.read_text() for path in world.target.folder.glob("*.sql"))
    assert ("DELETE" in text, "7777" in text, "hidden" in text, "INSERT" in text) == (True, False, False, False)
    world.assert_equal()


def test_a_new_filter_waits_like_any_plan_and_an_approval_is_for_that_filter_alone(pg, caplog):
    pg.sql(TABLE)
    policy = Policy(mode="on_demand")
    subscribe(pg, "v <> 'first'", policy)
    pg.settle(ROWS)
    subscribe(pg, "v  <>  'first' /* the same */", policy)
    assert pg.hook.plan() == []
    subscribe(pg, "v NOT IN ('hidden', 's3cret')", policy)
    pg.change("INSERT INTO t VALUES (7, 3, 'hidden')")
    assert (pg.states(), len(pg.target.rows("t"))) == ({"public.t": "awaiting_approval"}, 6)
    assert "until this plan has run the copy holds rows" in pg.reason("t")
    pg.hook.approve("*")
    subscribe(pg, "v NOT IN ('hidden', 's3cret', 'a')", policy)
    pg.change()
    assert pg.states() == {"public.t": "awaiting_approval"}
    plans = repr(pg.hook.plan())
    pg.hook.approve("*")
    pg.settle()
    assert pg.target.rows("t", "id") == [(2,), (5,), (6,)]
    assert "s3cret" not in f"{plans} {events(pg)} {caplog.text}"
    assert places_holding(pg.target, "s3cret") == []
    assert pg.hook.verify(older_than=timedelta(0))[0].ok


def test_rows_that_sqlite_leaves_out_decide_neither_a_type_nor_the_key(lite):
    lite.sql("CREATE TABLE t (id int PRIMARY KEY, tenant int, n int)")
    subscribe(lite, "tenant = 1", deleted_flag="gone")
    lite.change("INSERT INTO t VALUES (1, 1, 1), (2, 1, 2), (NULL, 3, 'text'), ('x', 3, x'00')")
    lite.change("UPDATE t SET tenant = 3, n = 'text' WHERE id = 2")
    assert (lite.states(), lite.target.rows("t", "id", "n")) == ({"main.t": "active"}, [(1, 1)])
    assert lite.hook.verify()[0].ok


def test_mysql_reads_quotes_and_backslashes_as_the_application_does(make_world):
    world = make_world(source="mysql", target="sqlite")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, `the v` varchar(20) COLLATE utf8mb4_bin)")
    subscribe(world, r"""`THE V` NOT IN ("it's", 'a\\b', 'q\'"', 'up') AND `the v` NOT LIKE '5\%%' # why""")
    world.settle(r"""INSERT INTO t VALUES (1, 'it''s'), (2, 'a\\b'), (3, 'q''"'), (4, '5%'), (5, '55'), (6, 'UP')""")
    assert world.target.rows("t", "id") == [(5,), (6,)]
    world.settle("ALTER TABLE t MODIFY `the v` varchar(20) COLLATE utf8mb4_general_ci")
    assert world.target.rows("t", "id") == [(5,)]
    world.filters = {world.source.qualify("t"): ["id = 5"]}
    world.settle("ALTER TABLE t RENAME COLUMN `the v` TO w", "INSERT INTO t VALUES (7, 'up')")
    for where, cause in [('w = "w"', "double quotes"), ("w REGEXP 's3cret('", "under its row filter: error")]:
        subscribe(world, where)
        world.change()
        assert cause in world.reason("t")
        assert "s3cret" not in world.reason("t")
