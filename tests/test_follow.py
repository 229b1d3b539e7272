"""`follow`: cycles that start when the source has changed, and what goes on meanwhile."""

import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.engine import following, loads
from airflow_ddl_provider.ledger import session, store
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.errors import InvalidRequest, SetupError
from airflow_ddl_provider.model.states import now
from airflow_ddl_provider.targets.sql.target import SqlTarget
from airflow_ddl_provider.triggers.tables import CaughtUpTrigger
from tests.support.airflow_server import wait_for

HOUR = timedelta(hours=1)


@contextmanager
def followed(world, **arguments):
    """Follows in a thread. Yields a list that gets each cycle's changes and failure."""
    stop, cycles = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(world.hook.follow, HOUR, stop=stop, on_cycle=lambda *c: cycles.append(c), **arguments)
        try:
            wait_for(lambda: cycles or run.done(), "the first cycle")
            yield cycles
        finally:
            stop.set()
            run.result()


def falls_quiet(cycles):
    def is_quiet():
        count = len(cycles)
        time.sleep(1)
        return count == len(cycles)

    assert any(is_quiet() for _ in range(15)), "its own writes wake it"


def written(cycles, table):
    return sum(c.written for changes, _ in list(cycles) for c in changes if c.table.endswith(f".{table}"))


@pytest.fixture(autouse=True)
def no_cycle_by_the_clock(monkeypatch):
    monkeypatch.setattr(following, "ROUND_SECONDS", HOUR.total_seconds())


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_rows_ddl_and_requests_wake_it_and_its_own_writes_on_the_same_server_do_not(make_world, kind):
    world = make_world(source=kind, target=kind, ledger=kind)
    for table in ("t", "strict", "compared"):
        world.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, a int)")
    t, strict, compared = map(world.source.qualify, ("t", "strict", "compared"))
    world.subscribe(overrides={compared: TableOptions(capture="compare")})
    world.sync()
    world.subscribe(
        overrides={compared: TableOptions(capture="compare"), strict: TableOptions(policy=Policy(mode="on_demand"))}
    )
    with followed(world) as cycles:
        falls_quiet(cycles)
        world.source.sql("INSERT INTO compared VALUES (1, 1)")
        world.source.sql("INSERT INTO t VALUES (1, 1)")
        wait_for(lambda: written(cycles, "t"), "the row")
        falls_quiet(cycles)
        assert not written(cycles, "compared"), "it is read whole, so only by the clock"

        world.source.sql("ALTER TABLE strict ADD b int DEFAULT 7")
        wait_for(lambda: world.states()[strict] == "awaiting_approval", "the plan")
        world.hook.approve(strict)
        wait_for(lambda: world.states()[strict] == "active", "the approved plan")
        world.source.sql("CREATE TABLE late (id int PRIMARY KEY)")
        world.hook.request(Verb.RELOAD, t)
        wait_for(lambda: world.loads()[t] == 2 and world.loads()[world.source.qualify("late")], "the loads")
    assert not any(failure for _, failure in cycles)
    world.forget_versions()
    world.assert_equal()


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_a_caller_who_waits_gets_the_lease_before_a_follower_gets_it_again(make_world, kind):
    world, order = make_world(source="sqlite", target="sqlite", ledger=kind), []

    def take(ledger, who, queue):
        with ledger.lease("shop", 60, queue):
            order.append(who)

    def someone_waits():
        try:
            with ledger.database.lock("shop.queue", 0):
                return False
        except TimeoutError:
            return True

    with world.hook.open_ledger() as ledger, ThreadPoolExecutor(1) as pool:
        with ledger.lease("shop", 60, queue=True):
            caller = pool.submit(take, ledger, "caller", False)
            wait_for(someone_waits, "the caller to wait")
        take(ledger, "follower", True)
        caller.result()
    assert order == ["caller", "follower"]


def test_it_goes_on_through_a_large_load_and_an_outage_and_keeps_few_samples(make_world, monkeypatch):
    world = make_world(target="postgres")
    world.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE big (id int PRIMARY KEY, a text)")
    world.sql("INSERT INTO big SELECT n, md5(n::text) FROM generate_series(1, 6000) n")
    world.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    world.subscribe(publication="everything")
    world.configure(range_megabytes=0.25)
    monkeypatch.setattr(store, "SAMPLES_SHOWN", 1)
    go, load_range = threading.Event(), loads.load_range
    monkeypatch.setattr(loads, "load_range", lambda *arguments: go.wait(400) and load_range(*arguments))
    with followed(world) as cycles:
        falls_quiet(cycles)
        world.source.sql("INSERT INTO t VALUES (1); DELETE FROM big WHERE id = 5")
        wait_for(lambda: written(cycles, "t"), "the row")
        states = world.states()
        go.set()
        assert states == {"public.big": "loading", "public.t": "active"}
        wait_for(lambda: world.states()["public.big"] == "active", "the load")

        database = world.target.connection["schema"]
        with world.target.server.connect() as admin:
            admin.execute(f'ALTER DATABASE "{database}" ALLOW_CONNECTIONS false')
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database])
            world.source.sql("INSERT INTO t VALUES (2)")
            wait_for(lambda: "cycle_failed" in [event.kind for event in world.hook.events()], "the outage")
            assert world.hook.health().failing
            admin.execute(f'ALTER DATABASE "{database}" ALLOW_CONNECTIONS true')
        wait_for(lambda: written(cycles, "t") == 2, "the second row")
        assert world.hook.health().ok
    world.target.reconnect()
    world.forget_versions()
    world.assert_equal()
    assert [e.kind for e in world.hook.events() if "cycle" in e.kind] == ["cycle_failed", "cycle_recovered"]
    with world.hook.open_ledger() as ledger:
        assert [len(ledger.samples(uid, 100)) for uid in ledger.statuses(world.name)] == [1, 1]

    world.change_connection("target", password="wrong")
    with pytest.raises(SetupError):
        world.hook.follow(timedelta())


def test_a_run_stops_rather_than_bring_back_a_column_that_newer_options_exclude(make_world):
    world = make_world(target="sqlite")
    world.settle("CREATE TABLE t (id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 'a')")

    def exclude_once(*_):
        if not world.hook.subscription.overrides:
            world.subscribe(overrides={"public.t": TableOptions(exclude_columns=["secret"])})
            world.hook.sync()
            world.source.sql("INSERT INTO t VALUES (2, 'b')")
        else:
            stop.set()

    stop = threading.Event()
    with pytest.raises(InvalidRequest, match="has run with other options"):
        world.hook.follow(HOUR, stop=stop, on_cycle=exclude_once)
    assert world.target.sql("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("removed", [False, True])
def test_an_outage_does_not_let_a_run_put_its_older_options_back(make_world, removed):
    world, stop, failures = make_world(source="sqlite", target="sqlite"), threading.Event(), []
    world.settle("CREATE TABLE t (id integer PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 'a')")

    def step(_, failure):
        if world.hook.subscription.overrides:
            failures.append(failure)
            world.change_connection("source")
            if not failure:
                stop.set()
            return
        world.subscribe(overrides={"main.t": TableOptions(exclude_columns=["secret"])})
        world.hook.sync()
        if removed:
            world.hook.teardown()
        world.change_connection("source", conn_type="http")

    with pytest.raises(InvalidRequest, match="was removed" if removed else "has run with other options"):
        world.hook.follow(HOUR, timedelta(seconds=0.01), stop=stop, on_cycle=step)
    assert world.target.sql("SELECT * FROM t") == [(1,)]
    assert not failures and not world.hook.health().outage


def test_the_values_that_quick_cycles_change_get_one_event_with_their_sum(make_world):
    world = make_world(target="postgres")
    world.subscribe(policy=Policy(modify="ignore", unfit="truncate"))
    world.settle("CREATE TABLE t (id int PRIMARY KEY, a varchar(1))")
    world.change("ALTER TABLE t ALTER a TYPE varchar(9)")
    with followed(world) as cycles:
        for rows in (1, 2, 3):
            world.source.sql(f"INSERT INTO t VALUES ({rows}, 'long')")
            wait_for(lambda rows=rows: written(cycles, "t") == rows, "the row")
    world.hook.sync()
    events = [event.message for event in world.hook.events() if event.kind == "unfit"]
    assert events == ["In column a, 3 values that did not fit were truncated."]


def test_a_table_slow_to_compare_takes_inserts_at_once_and_other_changes_later(make_world, monkeypatch):
    world = make_world(target="sqlite")
    world.settle("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keyless (a int); INSERT INTO keyless VALUES (0)")
    clock, ahead = time.monotonic, [0.0]
    monkeypatch.setattr(following, "time", SimpleNamespace(monotonic=lambda: clock() + ahead[0], sleep=time.sleep))
    monkeypatch.setattr(following, "SLOW_READ_SECONDS", 1e-9)
    monkeypatch.setattr(following, "_REST_PER_COMPARISON", 1e9)
    monkeypatch.setattr(following, "ROUND_SECONDS", 1000)
    with followed(world) as cycles:
        for rows, change in enumerate(["UPDATE keyless SET a = 1", *["INSERT INTO keyless VALUES (2)"] * 2], 1):
            world.source.sql(f"INSERT INTO t VALUES ({rows}); {change}")
            wait_for(lambda rows=rows: written(cycles, "t") == rows, "the row")
            assert len(world.target.sql("SELECT a FROM keyless WHERE a > 0")) == rows
        since = now().isoformat()
        for rows in (4, 5):
            world.source.sql(f"INSERT INTO t VALUES ({rows}); UPDATE keyless SET a = {rows}")
            wait_for(lambda rows=rows: written(cycles, "t") == rows, "the row")
        sensor = CaughtUpTrigger(world.subscription.model_dump_json(), 1)
        assert sensor.look(world.hook, ["public.t"], since).done
        assert not sensor.look(world.hook, ["public.keyless"], since).done
        assert (5,) not in world.target.sql("SELECT a FROM keyless")
        ahead[0] = 1000
        wait_for(lambda: sensor.look(world.hook, ["public.keyless"], since).done, "the keyless table")
        assert world.target.sql("SELECT a FROM keyless") == [(5,)] * 3


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mysql", marks=pytest.mark.long)])
def test_a_table_that_stays_locked_is_waited_for_only_once(make_world, kind, monkeypatch):
    world, waits = make_world(target=kind), []
    for table in ("t", "locked"):
        world.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, a int); INSERT INTO {table} VALUES (1, 0)")
    world.sync()
    setting = {"postgres": "SHOW lock_timeout", "mysql": "SELECT @@innodb_lock_wait_timeout"}[kind]

    def noting_the_wait(target, write):
        if write.schema_update.after.identifier.name == "locked":
            waits.extend(target.query(setting)[0])
        return fence(target, write)

    fence = SqlTarget.fence
    monkeypatch.setattr(SqlTarget, "fence", noting_the_wait)
    with followed(world) as cycles:
        with closing(world.target.connect()) as holder:
            holder.cursor().execute("BEGIN")
            holder.cursor().execute(f"SELECT * FROM {world.target.schema}.locked FOR UPDATE")
            world.source.sql("UPDATE t SET a = 1; UPDATE locked SET a = 1")
            wait_for(lambda: len(waits) >= 3, "three tries")
            assert written(cycles, "t") == 1 and ".locked cannot be written now" in world.reason("locked")
        wait_for(lambda: written(cycles, "locked"), "the table that was locked")
        first, *retries = waits
        world.source.sql("UPDATE locked SET a = 2")
        wait_for(lambda: written(cycles, "locked") == 2, "the next row")
    assert first not in retries and waits[-1] == first
    world.forget_versions()
    world.assert_equal()


def test_the_backlog_of_a_waiting_table_does_not_grow_by_a_batch_for_each_cycle(make_world, monkeypatch):
    monkeypatch.setattr(session, "FOLD_BATCHES", 3)
    world = make_world(target="sqlite")
    world.settle("CREATE TABLE t (a int, b text, PRIMARY KEY (a, b)); INSERT INTO t VALUES (0, 'x')")
    world.hook.suspend("public.t")
    for change in ("INSERT INTO t VALUES (1, 'x')", "UPDATE t SET b = 'y' WHERE a = 1", "DELETE FROM t WHERE a = 0"):
        world.sql(change)
        world.hook.follow(timedelta())
    with world.hook.open_ledger() as ledger:
        assert [batch.keys for backlog in ledger.preview(world.name).backlog.values() for batch in backlog] == [3]
    world.hook.resume("public.t")
    world.settle()
    assert world.loads() == {"public.t": 1}


def test_a_source_with_no_log_is_compared_by_the_clock(make_world):
    world, began = make_world(source="sqlite", target="sqlite"), []
    world.sql("CREATE TABLE t (id integer PRIMARY KEY)")
    world.hook.follow(timedelta(seconds=0.7), on_cycle=lambda *_: began.append(1))
    assert len(began) == 1
    with followed(world, interval=timedelta(seconds=0.2)) as cycles:
        world.source.sql("INSERT INTO t VALUES (1)")
        wait_for(lambda: written(cycles, "t"), "the row")
    with pytest.raises(TypeError, match="duration must be a timedelta"):
        world.hook.follow(60)


def test_the_command_follows_until_sigterm_and_leaves_its_assets_for_airflow(make_world):
    world = make_world(target="sqlite")
    world.settle("CREATE TABLE t (id int PRIMARY KEY)")
    with world.hook.open_ledger() as ledger:
        ledger.mark_emitted(ledger.unemitted(world.name, 10))
        command = [Path(sys.executable).with_name("airflow-ddl"), "sync", world.name, "--follow", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                for rows in (1, 2):
                    world.sql(f"INSERT INTO t VALUES ({rows})")
                    wait_for(lambda n=rows: len(world.target.rows("t")) == n or process.poll() is not None, "the row")
            finally:
                process.send_signal(signal.SIGTERM)
            out, errors = process.communicate()
        assert process.returncode == 0, errors
        assert [(change["table"], change["written"]) for change in json.loads(out)["changes"]] == [("public.t", 2)]
        assert [table.status.table for table in ledger.unemitted(world.name, 10)] == ["public.t"]
