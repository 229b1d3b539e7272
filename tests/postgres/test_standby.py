"""Loads and verify from a real streaming standby."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.model.states import now
from airflow_ddl_provider.sources.postgres import snapshot
from airflow_ddl_provider.sources.postgres import standby as reading
from tests.support.standbys import RANGE_MEGABYTES, TABLES, add_standby, read_from, writes

pytestmark = pytest.mark.slow


@pytest.fixture
def world(make_world):
    world = make_world(target="sqlite", settings={"postgres": {"log_statement": "all"}})
    world.configure(range_megabytes=RANGE_MEGABYTES)
    world.sql(TABLES)
    world.subscribe(read_conn_id="replica")
    return world


@pytest.fixture
def standby(world, monkeypatch):
    standby = add_standby(world)
    read_from(world, monkeypatch, standby)
    return standby


def bulk_reads(server):
    """Returns the table of each statement that read a range or a whole table."""
    return re.findall(r'COPY \(SELECT t\..* FROM "public"\."(\w+)" t WHERE true', server.log())


def test_a_load_from_a_lagging_standby_ends_equal_and_spares_the_primary(world, standby, monkeypatch):
    standby.sql("SELECT pg_wal_replay_pause()")
    standby.wait_for("SELECT pg_get_wal_replay_pause_state() = 'paused'")
    # No backlog will hold these keys, so a range that was read too early would stay wrong.
    world.sql("UPDATE big SET pad = 'late'; UPDATE small SET n = 7")
    with monkeypatch.context() as patch:
        patch.setattr(reading, "WAIT_SECONDS", 0.2)
        world.sync()
        assert world.hook.pending_ranges() == []
    assert set(world.states().values()) == {"loading"}
    for status in world.hook.status():
        assert "The standby replica has yet to replay" in status.reason
        assert status.unhealthy_reason(timedelta(hours=1)) is None
        assert "standby replica" in status.unhealthy_reason(timedelta(hours=1), now() + timedelta(hours=2))

    standby.set(recovery_min_apply_delay="300ms")
    standby.sql("SELECT pg_wal_replay_resume()")
    with writes(world):
        first, second, *_ = world.hook.pending_ranges()
        assert world.hook.load_range(first).rows
        world.sql("ALTER TABLE big ALTER n TYPE bigint USING n + 1000, ADD tier int DEFAULT 5")
        world.hook.load_range(second)
        world.sync()
    world.settle()
    assert [event.table for event in world.hook.events() if event.kind == "load_restarted"] == ["public.big"]

    loaded = len(bulk_reads(standby))
    assert all(result.ok for result in world.hook.verify())
    world.target.sql("UPDATE small SET n = -1")
    assert [result.repaired for result in world.hook.verify("public.small", repair=True)] == [True]
    world.assert_equal()
    assert set(bulk_reads(standby)[:loaded]) == set(bulk_reads(standby)[loaded:]) == {"big", "small"}
    assert bulk_reads(world.source.server) == []

    # A standby cannot read an unlogged table.
    world.sql("CREATE UNLOGGED TABLE cache (id int PRIMARY KEY); INSERT INTO cache VALUES (1)")
    world.subscribe(read_conn_id="replica", overrides={"public.cache": TableOptions(capture="compare")})
    world.sync()
    assert [(result.ok, result.skipped) for result in world.hook.verify("public.cache")] == [(True, None)]


def test_a_read_gives_way_to_replay_and_survives_a_conflict(world, standby, monkeypatch):
    standby.set(max_standby_streaming_delay=-1)
    assert ["hot_standby_feedback" in p.remedy for p in world.hook.check() if "replica" in p.cause] == [True]
    world.hook.sync(run_loads=False)
    assert world.states() == {"public.big": "loading", "public.small": "active"}
    interruptions, unchanged = [], snapshot.PostgresSnapshot._require_unchanged

    def interrupted(self, *arguments, **options):
        if interruptions:
            interruptions.pop()()
        unchanged(self, *arguments, **options)

    def migrate():
        world.sql("LOCK big; CREATE TABLE migrated (id int PRIMARY KEY)")
        # Replay would wait for ever for the lock that our read still holds.
        standby.catch_up()

    def vacuum():
        standby.set(max_standby_streaming_delay=0)
        for statement in ("UPDATE big SET n = n + 1", "VACUUM (TRUNCATE false) big", "UPDATE small SET n = 1"):
            world.sql(statement)
        standby.catch_up()

    monkeypatch.setattr(reading.StandbySnapshot, "_require_unchanged", interrupted)
    for interruption, ref in zip([migrate, vacuum], world.hook.pending_ranges(), strict=False):
        interruptions.append(interruption)
        assert world.hook.load_range(ref).rows
        assert not interruptions
    assert "conflict with recovery" in standby.log()
    world.settle()

    # Changed rows need no standby.
    standby.stop()
    world.settle("UPDATE small SET n = 2")
    world.hook.reload("public.small")
    assert world.states()["public.small"] == "loading"
    assert "The standby replica cannot be used" in world.reason("small")
    standby.start()
    world.settle()


def test_no_range_shows_a_commit_that_still_waits_at_the_primary(world, standby, monkeypatch):
    world.hook.sync(run_loads=False)
    primary = world.source.server
    primary.set(synchronous_standby_names="absent")
    with ThreadPoolExecutor(1) as pool, world.source.connect() as writer:
        pool.submit(writer.execute, "UPDATE big SET n = 1")
        try:
            standby.wait_for("SELECT min(n) = 1 FROM big", database=world.source.database)
            with monkeypatch.context() as patch:
                patch.setattr(reading, "WAIT_SECONDS", 0.2)
                world.sync()
            assert "shows a commit that still waits at the primary" in world.reason("big")
        finally:
            primary.set(synchronous_standby_names="")
    world.settle()


def test_only_a_standby_of_the_source_is_read(world, standby, make_world, monkeypatch):
    world.subscribe(read_conn_id="replica", tables=["public.small"])
    other = make_world(target="sqlite")

    def assert_refused(words):
        world.sync()
        assert world.states() == {"public.small": "error"}
        assert words in world.reason("small")
        assert any(words in problem.cause for problem in world.hook.check())

    read_from(world, monkeypatch, other.source.server, **other.source.connection)
    assert_refused("is not a copy of the source")
    read_from(world, monkeypatch, world.source.server)
    assert_refused("is not a standby")
    read_from(world, monkeypatch, standby)
    world.settle()

    standby.sql("SELECT pg_promote()")
    [result] = world.hook.verify()
    assert "has been promoted" in result.skipped
    world.hook.reload("public.small")
    assert_refused("has been promoted")


def test_a_source_that_is_not_postgresql_has_no_standby(make_world):
    world = make_world(source="sqlite", target="sqlite")
    world.subscribe(read_conn_id=f"{world.name}_target")
    with pytest.raises(SetupError, match="only a PostgreSQL source"):
        world.sync()
