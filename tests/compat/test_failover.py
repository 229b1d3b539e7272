"""A real PostgreSQL 17 or later that is killed, and its standby promoted."""

import time
from contextlib import ExitStack

import psycopg
import pytest

from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.sources.postgres import failover
from airflow_ddl_provider.sources.postgres import standby as reading
from tests.support.standbys import RANGE_MEGABYTES, TABLES, add_standby, promote, read_from, writes

ONCE = {"public.big": 1, "public.small": 1}


@pytest.fixture
def world(make_world):
    world = make_world(target="sqlite", settings={})
    if world.source.version < 17:
        pytest.skip("This needs PostgreSQL 17")
    world.configure(range_megabytes=RANGE_MEGABYTES)
    world.sql(TABLES)
    world.subscribe()
    return world


def with_synced_slot(world, hold_back):
    """Gives the source a standby with the documented settings, and runs cycles until it has the slot."""
    standby = add_standby(world)
    if hold_back:
        world.source.server.set(synchronized_standby_slots=standby.slot)
    world.sync()
    standby.set(hot_standby_feedback="on", sync_replication_slots="on")
    for _ in range(100):
        # The server logs such a snapshot every 15 seconds by itself. The slot moves on from one to the next.
        world.sql("SELECT pg_log_standby_snapshot()")
        world.sync()
        if standby.sql("SELECT slot_name FROM pg_replication_slots WHERE synced AND NOT temporary"):
            standby.catch_up()
            return standby
        time.sleep(0.3)
    raise AssertionError(f"The slot never reached the standby.\n{standby.log()}")


def general_events(world):
    return [event for event in world.hook.events() if event.table is None]


def about_failover(world):
    return [problem for problem in world.hook.check() if "synchronized_standby_slots" in str(problem)]


@pytest.mark.parametrize("publication", [None, "p"])
def test_a_primary_that_is_killed_under_writes_causes_no_reload(world, publication):
    world.sql("CREATE PUBLICATION p FOR ALL TABLES")
    world.subscribe(publication=publication)
    standby = with_synced_slot(world, hold_back=True)
    assert about_failover(world) == []
    with writes(world):
        for _ in range(3):
            assert world.change("UPDATE small SET n = n + 1")
        world.source.server.stop()
    promote(world, standby)
    assert world.hook.plan() == []
    with writes(world):
        world.change("ALTER TABLE big ADD tier int DEFAULT 5")
    world.settle()
    assert world.loads() == ONCE
    assert [event.kind for event in general_events(world)] == ["failover"]


@pytest.mark.parametrize("how", ["cycle", "repair"])
def test_a_copied_transaction_that_the_standby_lost_is_undone(world, how):
    standby = with_synced_slot(world, hold_back=False)
    [problem] = about_failover(world)
    assert "sync_replication_slots = on" in problem.remedy
    standby.stop()
    [(lost,)] = world.sql("UPDATE small SET n = -1; SELECT pg_current_xact_id()::text::int")
    if how == "cycle":
        world.sync()
    else:
        world.target.sql("DELETE FROM big WHERE id = 1")
        assert world.hook.verify("public.big", repair=True)[0].repaired
        world.hook.sync(only="public.small")
    assert world.target.rows("small") == [(1, -1)]
    world.source.server.stop()
    standby.start()
    promote(world, standby)
    # The new primary uses the lost transaction ids and log positions again.
    used = [world.sql("UPDATE big SET n = n + 1; SELECT pg_current_xact_id()::text::int")[0][0] for _ in range(8)]
    assert lost in used
    world.settle()
    [event] = general_events(world)
    assert (event.kind, "lacks the end of the log" in event.message) == ("log_lost", True)


@pytest.mark.parametrize("slot_is_behind", [True, False])
def test_without_the_history_only_the_marker_proves_a_failover_safe(world, slot_is_behind):
    standby = with_synced_slot(world, hold_back=True)
    if slot_is_behind:
        standby.set(sync_replication_slots="off")
        standby.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'slotsync worker'")
        world.settle("UPDATE small SET n = 5")
    else:
        [confirmed] = world.source.slots().values()
        standby.wait_for("SELECT confirmed_flush_lsn - '0/0' = %s FROM pg_replication_slots", confirmed)
    world.source.server.stop()
    promote(world, standby)
    # With every sender taken, the server refuses our replication connection.
    with ExitStack() as stack:
        with pytest.raises(psycopg.OperationalError, match="max_wal_senders"):
            while True:
                stack.enter_context(standby.connect(replication="database"))
        world.sync()
    world.assert_equal()
    assert [event.kind for event in general_events(world)] == ["failover" if slot_is_behind else "log_lost"]


def test_a_load_goes_on_unless_a_range_holds_a_lost_transaction(world):
    world.sql("CREATE TABLE other (LIKE big INCLUDING ALL); INSERT INTO other TABLE big")
    standby = with_synced_slot(world, hold_back=True)
    world.hook.request(Verb.RELOAD, ["public.big", "public.other"])
    world.hook.sync(run_loads=False)
    first = {ref.table: ref for ref in world.hook.pending_ranges() if ref.number == 0}
    assert world.hook.load_range(first["public.other"]).rows
    standby.catch_up()
    standby.stop()
    # The setting holds the log back, but not a range's snapshot.
    world.sql("UPDATE big SET n = -1")
    assert world.hook.load_range(first["public.big"]).rows
    world.source.server.stop()
    standby.start()
    promote(world, standby)
    world.settle()
    assert [event.kind for event in general_events(world)] == ["failover"]
    assert [event.table for event in world.hook.events() if event.kind == "load_restarted"] == ["public.big"]


def test_an_older_slot_becomes_a_failover_slot_and_a_dead_standby_hangs_no_cycle(world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(failover, "is_supported", lambda _: False)
        world.sync()
    logical = "SELECT failover FROM pg_replication_slots WHERE slot_type = 'logical'"
    assert world.sql(logical) == [(False,)]
    world.settle("UPDATE small SET n = 1")
    assert world.sql(logical) == [(True,)]
    assert about_failover(world) == []

    world.sql("SELECT pg_create_physical_replication_slot('gone', true)")
    world.source.server.set(synchronized_standby_slots="gone")
    monkeypatch.setattr(failover, "DISCONNECTED_WAIT_SECONDS", 0.1)
    with pytest.raises(SetupError, match="standby of slot gone, which is not connected"):
        world.change("UPDATE small SET n = 2")
    assert "slot gone" in world.hook.health().outage.cause
    assert ["slot gone" in problem.cause for problem in about_failover(world)] == [True]
    world.source.server.set(synchronized_standby_slots="")
    world.settle()
    assert world.loads() == ONCE


def test_a_standby_that_is_ahead_of_the_promoted_one_serves_no_load(world, monkeypatch):
    world.subscribe(tables=["public.small"], read_conn_id="replica")
    promoted, stranded = add_standby(world, "promoted"), add_standby(world, "stranded")
    promoted.catch_up()
    promoted.stop()
    world.sql("UPDATE small SET n = -1; UPDATE big SET n = -1")
    stranded.catch_up()
    world.source.server.stop()
    promoted.start()
    promote(world, promoted)
    read_from(world, monkeypatch, stranded)
    monkeypatch.setattr(reading, "WAIT_SECONDS", 0.1)
    world.sync()
    assert "has not shown yet that it follows the promoted primary" in world.reason("small")
    monkeypatch.setattr(reading, "WAIT_SECONDS", 60)
    read_from(world, monkeypatch, add_standby(world, "new"))
    world.settle()
