"""The target's DDL commits by itself. Whatever comes between an ALTER and its rows, the next cycle ends right."""

import json
import multiprocessing
import os
import signal
from contextlib import closing
from itertools import count

import pytest

from airflow_ddl_provider import Policy
from airflow_ddl_provider.engine.planning import Planner
from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.targets.sql.mysql import MysqlTarget
from tests.promises import workers  # noqa: F401 - sets up a fork server that has imported everything


@pytest.fixture
def world(make_world):
    world = make_world(source="postgres", target="mysql")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 10, 20), (2, 11, 21)")
    return world


def sync(world):
    world.sync()
    world.assert_equal()


def _sync_and_die(environment, subscription, beginnings, number):
    os.environ.update(environment)
    execute, passed = MysqlTarget.execute, count(1)

    def fatal(self, statement):
        changed = execute(self, statement)
        if statement.startswith(beginnings) and next(passed) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return changed

    MysqlTarget.execute = fatal
    SubscriptionHook(subscription).sync()


def killed_after(world, beginnings, number=1):
    """Runs a cycle in a process that is killed after the target's nth such statement. False if there were fewer."""
    subscription = world.hook.subscription
    arguments = dict(os.environ), subscription, beginnings, number
    process = multiprocessing.get_context("forkserver").Process(target=_sync_and_die, args=arguments)
    process.start()
    process.join(300)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def test_a_kill_between_an_alter_and_its_rows_is_finished_with_no_reload(world):
    sync(world)
    world.sql("ALTER TABLE t RENAME a TO spare; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME spare TO b")
    world.sql("ALTER TABLE t ADD c int; UPDATE t SET c = 7 WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert killed_after(world, ("ALTER TABLE",))
    assert world.target.rows("t", "id", "a", "b", "c") == [(1, 20, 10, None), (2, 21, 11, None)]
    sync(world)
    assert world.target.rows("t", "id", "a", "b", "c") == [(1, 20, 10, 7)]
    assert world.loads() == {"public.t": 1}
    assert "target_drift" not in {event.kind for event in world.hook.events()}


def test_looking_finishes_no_alter_that_a_killed_cycle_left(world):
    def target():
        return world.target.sql("SHOW CREATE TABLE public.t"), world.target.sql("SELECT * FROM public._ddl_stamps")

    sync(world)
    usual = [problem.cause for problem in world.hook.check()]
    world.sql("ALTER TABLE t ADD c int DEFAULT 5")
    assert killed_after(world, ("ALTER TABLE",))
    before = target()
    [plan] = world.hook.plan()
    assert (plan.action, plan.next_step) == ("wait", "The next cycle finishes it.")
    assert [problem.cause for problem in world.hook.check()] == usual
    assert target() == before
    sync(world)


def test_an_alter_that_the_first_release_stored_and_did_not_run_is_finished(world, monkeypatch):
    def die(self, statements, identifier):
        raise KeyboardInterrupt

    sync(world)
    world.sql(r"ALTER TABLE t ADD c varchar(20) DEFAULT 'C:\tmp''\'")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MysqlTarget, "run_ddl", die)
        world.sync()
    [(marks,)] = world.target.sql("SELECT marks FROM public._ddl_stamps WHERE name = 't'")
    intent = json.loads(json.loads(marks)["_intent"])
    # What version 0.1.0 stored at this point.
    assert intent["catalog"] == "1b072608aa82fe8dde4ed14f949029463faa8bdf911dc9a085fd6c7b7ac6516e"
    assert intent["steps"][0]["statement"].endswith(r"NULL DEFAULT 'C:\tmp''\'")
    sync(world)
    assert world.target.rows("t", "c") == [("C:\\tmp'\\",)] * 2
    assert world.loads() == {"public.t": 1}


def test_a_marker_is_stored_apart_from_the_copies(world):
    sync(world)
    with closing(MysqlTarget(endpoint(f"{world.name}_target"))) as target:
        assert target.read_marker("fresh", "shop") is None
        for schema, marker in [("fresh", "a" * 64), ("public", "b"), ("public", None)]:
            target.write_marker(schema, "shop", marker)
            assert (target.read_marker(schema, "shop"), target.read_marker(schema, "Shop")) == (marker, None)
        assert [found.layout.identifier.name for found in target.stamped("public")] == ["t"]


MIGRATIONS = {
    "rename, default, NOT NULL": "ALTER TABLE {old} RENAME TO {new}; ALTER TABLE {new} ADD c{n} int DEFAULT {n}; "
    "ALTER TABLE {new} ADD d{n} int; UPDATE {new} SET d{n} = id; ALTER TABLE {new} ALTER d{n} SET NOT NULL",
    "a new key, and a kept column": "ALTER TABLE t ADD k{n} serial; ALTER TABLE t DROP CONSTRAINT t_pkey; "
    "ALTER TABLE t ADD PRIMARY KEY (k{n}); ALTER TABLE t DROP IF EXISTS b",
    "a new table in ranges": "CREATE TABLE n{n} (id int PRIMARY KEY); INSERT INTO n{n} SELECT generate_series(1, 99)",
}


@pytest.mark.slow
@pytest.mark.parametrize("migration", MIGRATIONS)
def test_a_kill_after_any_statement_that_commits(world, migration):
    sync(world)
    if "ranges" in migration:
        world.configure(range_megabytes=0.007)
    for n in count(1):
        world.sql(MIGRATIONS[migration].format(n=n, old=f"t{n - 1 or ''}", new=f"t{n}"))
        killed = killed_after(world, ("ALTER", "CREATE TABLE", "RENAME", "DROP TABLE", "COMMIT"), n)
        sync(world)
        if not killed:
            break
    assert n > 5
    assert "stamp_mismatch" not in {event.kind for event in world.hook.events()}


def test_a_table_whose_old_rows_were_not_filled_is_not_taken_for_idle(world, monkeypatch):
    sync(world)
    world.sql("ALTER TABLE t ADD c int GENERATED ALWAYS AS (a + b) STORED")
    assert killed_after(world, ("ALTER TABLE",))
    monkeypatch.setattr(Planner, "sample_idle_targets", lambda self, idle: [])
    sync(world)


def test_our_alter_gives_way_to_a_reader_and_comes_back(world):
    sync(world)
    world.sql("ALTER TABLE t ADD c int; UPDATE t SET c = 1")
    with closing(world.target.connect()) as reader:
        reader.cursor().execute("BEGIN")
        reader.cursor().execute("SELECT * FROM public.t")
        world.sync()
        assert "tried again" in world.reason("t")
        assert list(world.target.columns("t")) == ["id", "a", "b"]
    sync(world)
    assert world.loads() == {"public.t": 1}


def test_a_refused_alter_does_not_stand_in_the_way_of_another_plan(world):
    sync(world)
    world.target.sql("ALTER TABLE public.t ADD CHECK (a < b)")
    world.subscribe(policy=Policy(drop="perform"))
    world.sql("ALTER TABLE t DROP b; UPDATE t SET a = 0")
    world.sync()
    assert world.states() == {"public.t": "error"}
    world.subscribe()
    sync(world)
    assert world.target.rows("t") == [(1, 0, 20), (2, 0, 21)]


def test_views_and_indexes_last_through_a_reload_and_purge_erases(world):
    sync(world)
    world.target.sql("CREATE INDEX mine ON public.t (a); CREATE VIEW public.v AS SELECT a FROM public.t")
    world.sql("ALTER TABLE t ALTER a TYPE bigint USING a * 2; ALTER TABLE t DROP b")
    sync(world)
    world.hook.purge(["public.t"])
    assert world.target.sql("SELECT * FROM public.v ORDER BY a") == [(20,), (22,)]
    assert world.target.sql("SELECT a FROM public.t FORCE INDEX (mine) WHERE a = 20") == [(20,)]
    assert list(world.target.columns("t")) == ["id", "a"]


def test_a_table_that_someone_put_in_place_of_ours_is_left_alone(world):
    sync(world)
    world.target.sql("DROP TABLE public.t")
    world.target.sql("CREATE TABLE public.t (id int PRIMARY KEY, a int, b int) SELECT 9 id, 9 a, 9 b")
    world.sql("DELETE FROM t")
    world.sync()
    assert "not created by us" in world.reason("t")
    assert world.target.rows("t") == [(9, 9, 9)]


@pytest.mark.parametrize("existing", ["use", "replace"])
def test_an_existing_table_can_be_taken_over_once_it_has_transactions(world, existing):
    world.target.sql(
        "CREATE DATABASE public; CREATE TABLE public.t (id int PRIMARY KEY, a bigint, b int) ENGINE=MyISAM"
    )
    world.target.sql("INSERT INTO public.t VALUES (9, 9, 9)")
    world.subscribe(existing=existing)
    world.sync()
    assert "ENGINE=InnoDB" in world.reason("t")
    world.target.sql("ALTER TABLE public.t ENGINE=InnoDB")
    sync(world)
    world.sql("UPDATE t SET a = 0; ALTER TABLE t ADD c int")
    world.sync()
    assert world.target.rows("t", "id", "a") == [(1, 0), (2, 0)]


def test_a_column_that_was_added_with_a_default_can_be_kept(world):
    sync(world)
    world.sql("ALTER TABLE t ADD c int DEFAULT 5, ADD s text DEFAULT 'x', ADD n int NOT NULL DEFAULT 6")
    sync(world)
    world.sql("ALTER TABLE t DROP c, DROP s, DROP n; INSERT INTO t VALUES (3, 0, 0)")
    sync(world)
    assert world.target.rows("t", "id", "c", "s", "n") == [(1, 5, "x", 6), (2, 5, "x", 6), (3, None, None, None)]


def test_keyless_rows_that_differ_in_the_last_digit_of_a_double_are_told_apart(world):
    world.sql("CREATE TABLE bag (x float8, kept int)")
    world.sql("INSERT INTO bag VALUES (-1.2345678901234567e-100, 1), (-1.234567890123457e-100, 2)")
    sync(world)
    world.sql("ALTER TABLE bag DROP kept")
    sync(world)
    world.sql("DELETE FROM bag WHERE x = -1.234567890123457e-100")
    sync(world)
    assert world.target.rows("bag", "kept") == [(1,)]


def test_an_error_quotes_no_value(world):
    world.sql("ALTER TABLE t ADD s varchar(20)")
    sync(world)
    world.target.sql("CREATE UNIQUE INDEX mine ON public.t (s)")
    world.sql("UPDATE t SET s = 'confidential'")
    world.sync()
    assert "unique index" in world.reason("t")
    assert "confidential" not in world.reason("t")


def test_a_row_that_is_too_large_to_send_names_the_setting(world):
    world.sql("ALTER TABLE t ADD s text; UPDATE t SET s = repeat('x', 17000000) WHERE id = 1")
    world.sync()
    assert world.states() == {"public.t": "error"}
    assert "Raise the target's max_allowed_packet" in world.reason("t")
