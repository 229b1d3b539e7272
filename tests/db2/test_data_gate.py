"""What Db2 Data Gate does on each kind of change, over the z/OS catalog. Each change has a table of its own."""

import pytest

from airflow_ddl_provider import Policy
from airflow_ddl_provider.engine import loads
from tests.support.extra_databases import settle
from tests.support.ibm.stand_ins import CapturedSource, StandInTarget

TABLE = """
    CREATE TABLE {t} (id int PRIMARY KEY, n int, v varchar(4), doc CLOB(1M), cost price);
    INSERT INTO {t} VALUES (1, 1, 'a', 'text', 1.5), (2, 2, 'b', NULL, NULL)
"""
# The change, and the restriction that stops it.
CHANGES = {
    "add_one": ("ADD a int", None),
    "add_several": ("ADD a int DEFAULT 5, ADD b date", None),
    "add_a_type_the_target_lacks": ("ADD a DECFLOAT(34) DEFAULT 'NaN'", None),
    "change_type": ("ALTER n TYPE bigint, ALTER v TYPE varchar(40)", None),
    "key_type": ("ALTER id TYPE bigint", "key_change"),
    "key_columns": ("DROP CONSTRAINT key_columns_pkey, ADD PRIMARY KEY (n, id)", "key_change"),
    "add_distinct": ("ADD a price", "distinct_type"),
    "change_distinct": ("ALTER cost TYPE DECIMAL(11,2)", "distinct_type"),
    "add_blob": ("ADD a BLOB(1M)", "large_object"),
    "add_clob": ("ADD a CLOB(1M)", "large_object"),
    "add_dbclob": ("ADD a DBCLOB(1M)", "large_object"),
    "change_lob": ("ALTER doc TYPE DBCLOB(1M)", "large_object"),
    "two_kinds": ("ADD a int, ALTER n TYPE bigint", "mixed_changes"),
    "drop_column": ("DROP v", "drop_column"),
    "add_rowid": ("ADD a ROWID NOT NULL DEFAULT uuid_send(gen_random_uuid())", "add_rowid"),
}


def changed(world):
    settle(world, "CREATE TYPE price AS DECIMAL(9,2)", ";".join(TABLE.format(t=table) for table in CHANGES))
    for table, (change, _) in CHANGES.items():
        world.sql(f"ALTER TABLE {table} {change}; UPDATE {table} SET n = 7 WHERE id = 2")
    world.sync()


@pytest.fixture
def world(captured):
    world = captured()
    world.subscribe(policy=Policy.data_gate())
    return world


@pytest.mark.slow
def test_the_preset_alters_or_stops_each_table_and_a_reload_is_all_that_a_stopped_one_needs(world):
    changed(world)
    stopped = {table: restriction for table, (_, restriction) in CHANGES.items() if restriction}
    world.assert_equal(*(CHANGES.keys() - stopped.keys()))
    assert world.loads()["public.add_one"] == world.loads()["public.change_type"] == 1
    states = world.states()
    for table, restriction in stopped.items():
        assert states[f"public.{table}"] == "error" and restriction in world.reason(table), table
    world.hook.reload([f"public.{table}" for table in stopped])
    world.assert_equal()


@pytest.mark.slow
def test_our_default_follows_them_all(captured):
    world = captured()
    changed(world)
    world.assert_equal()
    assert world.target.rows("drop_column", "v") == [("a",), ("b",)]
    assert world.target.columns("add_rowid")["a"].kind == "bytes"


@pytest.mark.long
def test_the_256th_version_since_the_load_stops_the_table_though_db2s_own_number_has_wrapped(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, v varchar(1)); INSERT INTO t VALUES (1, 'a')")
    hook = world.hook
    for length in range(2, 257):
        world.source.execute(f"ALTER TABLE t ALTER v TYPE varchar({length})")
        hook.sync()
    world.assert_equal()
    world.sql("ALTER TABLE t ALTER v TYPE varchar(300)")
    assert world.sql("SELECT version FROM sysibm.systables WHERE name = 't'")[0][0] < 10
    world.sync()
    assert world.states() == {"public.t": "error"} and "too_many_versions" in world.reason("t")
    world.hook.reload(["public.t"])
    settle(world, "ALTER TABLE t ALTER v TYPE varchar(301)")


@pytest.mark.parametrize(("policy", "state"), [(Policy.data_gate(), "error"), (Policy(), "active")])
def test_a_change_while_the_table_is_being_loaded(world, monkeypatch, policy, state):
    def begin_and_alter(*arguments):
        begin(*arguments)
        world.sql("ALTER TABLE t ADD a int DEFAULT 1")
        monkeypatch.setattr(loads, "begin", begin)

    begin = loads.begin
    monkeypatch.setattr(loads, "begin", begin_and_alter)
    world.subscribe(policy=policy)
    world.configure(range_megabytes=0.002)
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)")
    world.sync()
    assert world.states() == {"public.t": state}
    if state == "error":
        assert "while the table is being loaded" in world.reason("t")
        world.hook.reload(["public.t"])
    world.assert_equal()


@pytest.mark.slow
def test_a_lock_time_out_in_a_busy_target_is_tried_again(make_database, make_world):
    world = make_world(source=make_database(CapturedSource, "zos"), target=make_database(StandInTarget, "luw"))
    world.subscribe(policy=Policy.data_gate())
    settle(world, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    world.sql("ALTER TABLE t ADD a int")
    with world.target.connect() as reader, reader.transaction():
        reader.execute("SELECT * FROM t")
        world.sync()
        assert world.states() == {"public.t": "active"} and "cannot be written now" in world.reason("t")
    settle(world)
    assert world.loads() == {"public.t": 1}
