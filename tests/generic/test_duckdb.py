"""What is particular to DuckDB as a target: bulk writes, and a file that one process at a time can open."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.operators.loads import PlanLoadOperator
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.sql import duckdb
from airflow_ddl_provider.targets.sql.generic.rows import RowMerger
from tests.support.extra_databases import settle

HOLD = "import duckdb, sys; file = duckdb.connect(sys.argv[1], read_only=True); print('open', flush=True); input()"


@pytest.fixture
def target_kind():
    return "duckdb"


@contextmanager
def open_in_another_process(world):
    command = [sys.executable, "-c", HOLD, world.target.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "open\n"
        try:
            yield
        finally:
            process.communicate("\n")


def target_with(world, monkeypatch, **fields):
    monkeypatch.setitem(os.environ, "AIRFLOW_CONN_DUCK", json.dumps(world.target.connection | fields))
    return closing(open_target(endpoint("duck")))


@pytest.mark.parametrize("megabytes", [128, 0.02], ids=["in the cycle", "by ranges"])
def test_every_type_is_written_in_bulk(world, monkeypatch, megabytes):
    for method in ("copy_in", "upsert", "remove"):
        monkeypatch.setattr(RowMerger, method, None)
    monkeypatch.setattr(duckdb, "BYTES_PER_INSERT", 1)
    world.configure(range_megabytes=megabytes)
    settle(
        world,
        r"""
        CREATE TABLE "a ""t"" ?" (
            id int PRIMARY KEY, b bool, s smallint, i bigint, f real, n numeric(38, 10), any_n numeric, y bytea, u uuid,
            d date, c time, ts timestamp, tz timestamptz, j jsonb, "$1 {} :v" varchar(9)
        );
        INSERT INTO "a ""t"" ?" SELECT n, true, 1, -9223372036854775808, 'NaN', -0.0000000001, 1e60, '\x00ff',
            gen_random_uuid(), '0001-01-01', '23:59:59.999999', now(), '2020-01-01 00:00:00.5+05:30', '{"a": 1}', 'é'
        FROM generate_series(1, 200) n
        """,
    )
    [change] = settle(world, """UPDATE "a ""t"" ?" SET f = NULL WHERE id < 3; DELETE FROM "a ""t"" ?" WHERE id = 9""")
    assert (change.written, change.deleted) == (2, 1)
    assert [result.differing for result in world.hook.verify()] == [0]


def test_a_change_that_a_collation_hides_is_written(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    world.target.sql("ALTER TABLE public.t ALTER v TYPE text COLLATE NOCASE")
    settle(world, "UPDATE t SET v = 'A'")
    assert world.target.rows("t") == [(1, "A")]


def test_the_sign_of_a_zero_is_no_damage(world):
    settle(
        world,
        "CREATE TABLE t (id int PRIMARY KEY, f float8)",
        "INSERT INTO t SELECT n, (ARRAY['0', '-0'])[n % 2 + 1]::float8 FROM generate_series(1, 1000) n",
    )
    settle(world, "UPDATE t SET f = -f WHERE id < 3")
    assert [result.differing for result in world.hook.verify()] == [0]


@pytest.mark.parametrize("name", ["v", "RowId"])
def test_deleting_one_of_two_equal_rows_leaves_the_users_values_in_the_other(world, name):
    settle(world, f'CREATE TABLE t ("{name}" int); INSERT INTO t VALUES (1), (1), (2)')
    world.target.sql("ALTER TABLE public.t ADD own text[]; UPDATE public.t SET own = ['a', NULL]")
    world.sql("DELETE FROM t WHERE ctid = '(0,1)'")
    world.sync()
    # A column named rowid hides DuckDB's own. The rows are then read back, and the changed value is noticed.
    state, count = ("active", 2) if name == "v" else ("error", 3)
    assert world.target.sql("SELECT own FROM public.t") == [(["a", None],)] * count
    assert world.states() == {"public.t": state}


def test_a_refused_row_undoes_the_ddl_too_and_its_value_is_not_shown(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'secret'), (2, 'b')")
    world.target.sql("CREATE UNIQUE INDEX theirs ON public.t (v)")
    world.sql("ALTER TABLE t ADD w int; UPDATE t SET v = 'secret'")
    world.sync()
    assert "refused the change" in world.reason("t") and "secret" not in world.reason("t")
    assert world.target.rows("t") == [(1, "secret"), (2, "b")]


def test_a_locked_file_is_a_passing_failure(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    world.sql("INSERT INTO t VALUES (2)")
    with open_in_another_process(world), pytest.raises(SetupError, match="Another process has the target's file open"):
        world.hook.sync()
    assert world.states() == {"public.t": "active"}
    settle(world)
    assert world.loads() == {"public.t": 1}


def test_the_file_is_open_only_during_a_call(world, monkeypatch):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    with target_with(world, monkeypatch) as target:
        identifier = target.identifier("public", "t")
        with open_in_another_process(world):
            pass
        layout = target.inspect(identifier).stamp.layout
        batches = target.read(layout, layout.columns)
        assert next(batches).num_rows == 1
        with open_in_another_process(world):
            pass


def test_the_ranges_of_a_load_go_into_one_task(world, monkeypatch):
    settle(world, "CREATE TABLE t AS SELECT generate_series(1, 1000) AS id; ALTER TABLE t ADD PRIMARY KEY (id)")
    world.configure(range_megabytes=0.02)
    task = PlanLoadOperator(task_id="plan", subscription=world.subscription, tables=["public.t"])
    monkeypatch.setattr(task, "report", lambda *_: None)
    [ranges] = task.work(world.hook, {"params": {}, "ti": SimpleNamespace(run_id="r", xcom_push=lambda *_: None)})
    assert len(ranges) > 1


def test_the_limits_in_the_connections_extra_hold(world, monkeypatch):
    extra = {"threads": 1, "settings": {"memory_limit": "64MiB"}}
    with target_with(world, monkeypatch, extra=extra) as target:
        settings = target.connection.exec_driver_sql("SELECT current_setting('threads'), current_setting('max_memory')")
        assert settings.one() == (1, "64.0 MiB")


def test_a_database_in_memory_is_refused(world, monkeypatch):
    with target_with(world, monkeypatch, host="") as target, pytest.raises(SetupError, match="names no file"):
        target.check(["public"])


def test_a_schema_with_the_name_of_the_file_is_refused_with_a_remedy(world):
    world.subscribe(target_schema=world.target.path.stem.upper())
    world.sql("CREATE TABLE t (id int PRIMARY KEY)")
    world.sync()
    assert "Rename the file, or choose another schema" in world.reason("t")
