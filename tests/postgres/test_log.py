"""Cases of PostgreSQL's log that a scenario file cannot hold: they need a second connection, or a look at the slot."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_ddl_provider.model.errors import TransientError

one_target = pytest.mark.parametrize("target_kind", ["sqlite"])


def start(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'first')")
    world.subscribe(tables=["public.t"])
    world.sync()


def log_end(world):
    return world.sql("SELECT pg_current_wal_insert_lsn() - '0/0'")[0][0]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def test_a_late_commit_is_not_left_behind(world):
    start(world)
    with world.source.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO t VALUES (1)")
        world.sql("INSERT INTO t VALUES (2)")
        world.sync()
        assert world.target.rows("t", "id") == [(0,), (2,)]
    world.sync()
    assert world.target.rows("t", "id") == [(0,), (1,), (2,)]
    assert world.loads() == {"public.t": 1}


@pytest.mark.slow
def test_a_commit_that_is_in_the_log_but_not_yet_visible_is_not_lost(make_world):
    # A commit that waits for a standby is in that state for as long as it waits.
    settings = {"synchronous_standby_names": "absent", "synchronous_commit": "local"}
    world = make_world(settings={"postgres": settings})
    start(world)
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with world.source.connect() as writer, ThreadPoolExecutor() as pool:
        writer.execute("SET synchronous_commit = on")
        pool.submit(writer.execute, "INSERT INTO t VALUES (1)")
        try:
            wait_until(lambda: world.sql(f"SELECT pid {waiting}"))
            world.sync()
            assert world.target.rows("t", "id") == [(0,)]
        finally:
            world.sql(f"SELECT pg_cancel_backend(pid) {waiting}")
    world.sync()
    assert world.target.rows("t", "id") == [(0,), (1,)]


def test_a_locked_table_stops_no_other_and_catches_up(world):
    world.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    world.sync()
    world.sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")
    with world.source.connect() as migration, migration.transaction():
        migration.execute("ALTER TABLE a ADD v int DEFAULT 5")
        world.sync()
        world.assert_equal("b")
        assert world.states()["public.a"] != "error"
    world.sync()
    assert world.target.rows("a") == [(1, 5)]


def test_the_slot_moves_on_when_only_other_tables_are_written(world):
    start(world)
    world.sql("CREATE TABLE busy AS SELECT generate_series(1, 20000) AS n")
    written = log_end(world)
    world.sync()
    (confirmed,) = world.source.slots().values()
    assert confirmed >= written


def test_a_suspended_table_does_not_hold_the_slot_and_catches_up_without_a_reload(world):
    start(world)
    world.hook.suspend(["public.t"])
    world.sql("INSERT INTO t VALUES (1); DELETE FROM t WHERE id = 0")
    written = log_end(world)
    world.sync()
    (confirmed,) = world.source.slots().values()
    assert confirmed >= written
    assert world.target.rows("t", "id") == [(0,)]

    world.hook.resume(["public.t"])
    world.sync()
    world.assert_equal()
    assert world.loads() == {"public.t": 1}


@pytest.mark.parametrize("accident", ["dropped", "recreated", "advanced"])
def test_changes_that_the_slot_has_lost_are_made_good(world, accident):
    start(world)
    (slot,) = world.source.slots()
    world.sql("UPDATE t SET v = 'never seen in the log'")
    if accident == "advanced":
        world.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [slot])
    else:
        world.sql("SELECT pg_drop_replication_slot(%s)", [slot])
    if accident == "recreated":
        world.sql("SELECT pg_create_logical_replication_slot(%s, 'test_decoding')", [slot])
    world.sync()
    world.assert_equal()


@pytest.mark.slow
def test_a_slot_that_the_server_gave_up_is_replaced(make_world):
    world = make_world(settings={"postgres": {"max_slot_wal_keep_size": "1MB"}})
    start(world)
    for step in range(3):
        world.sql(f"INSERT INTO t VALUES ({step + 1}); SELECT pg_switch_wal()")
    world.sql("CHECKPOINT")
    assert world.sql("SELECT wal_status FROM pg_replication_slots") == [("lost",)]
    world.sync()
    world.assert_equal()


@one_target
def test_a_stretch_of_log_that_cannot_be_read_is_passed_with_a_reload(world):
    start(world)
    world.sql(f"ALTER ROLE {world.source.role} SET temp_file_limit = '64kB'")
    world.sql("CREATE TABLE busy AS SELECT repeat('x', 1000) FROM generate_series(1, 30000); UPDATE t SET v = 'new'")
    world.sync()
    world.assert_equal()
    [event] = [event for event in world.hook.events() if event.severity == "critical"]
    assert "temp_file_limit" in event.message


@pytest.mark.slow
@one_target
def test_a_value_too_large_to_decode_in_any_table_is_passed_with_a_reload(world):
    start(world)
    world.sql("CREATE SCHEMA other; CREATE TABLE other.blobs (v bytea COMPRESSION lz4); UPDATE t SET v = 'new'")
    world.sql("INSERT INTO other.blobs SELECT convert_to(repeat(repeat('x', 1000), 540000), 'UTF8')")
    world.sync()
    world.assert_equal()
    [event] = [event for event in world.hook.events() if event.severity == "critical"]
    assert "cannot decode its own log" in event.message


@one_target
def test_values_of_other_tables_are_neither_logged_nor_stored(world, caplog):
    start(world)
    world.sql("CREATE TABLE vault (k text PRIMARY KEY); INSERT INTO vault VALUES ('crown-jewels'); DELETE FROM t")
    world.sync()
    world.assert_equal()
    assert "1 deleted" in caplog.text
    assert "crown-jewels" not in caplog.text
    files = list(world.ledger.path.parent.glob("*.db*"))
    assert world.ledger.path in files
    assert [path for path in files if b"crown-jewels" in path.read_bytes()] == []


@one_target
def test_nothing_is_created_in_the_source_but_a_slot_which_teardown_drops(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keyless (v int); INSERT INTO t VALUES (1)")
    catalogs = ("pg_class", "pg_namespace", "pg_trigger", "pg_event_trigger", "pg_publication", "pg_proc")
    everything = " UNION ".join(f"SELECT oid, xmin::text FROM {catalog}" for catalog in catalogs) + " ORDER BY 1"
    before = world.sql(everything)
    world.sync()
    assert world.sql(everything) == before
    assert len(world.source.slots()) == 1

    world.hook.teardown()
    assert world.source.slots() == {}
    assert world.target.rows("t") == [(1,)]


@pytest.mark.slow
def test_one_transaction_updates_a_hundred_thousand_composite_keys(world):
    world.sql("CREATE TABLE t (a int, b int, v int, PRIMARY KEY (a, b))")
    world.sql("INSERT INTO t SELECT n, n, 0 FROM generate_series(1, 100000) n")
    world.sync()
    world.sql("UPDATE t SET v = 1")
    world.sync()
    world.assert_equal()


@pytest.mark.slow
def test_an_asynchronous_commit_is_not_missed_and_a_promotion_is_noticed(make_world):
    world = make_world(target="sqlite", settings={"postgres": {"synchronous_commit": "off"}})
    start(world)
    # With this server's WAL writer stopped, only our marker brings the commit to the disk.
    [(writer,)] = world.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    os.kill(writer, signal.SIGSTOP)
    try:
        world.sql("INSERT INTO t VALUES (1)")
        world.sync()
    finally:
        os.kill(writer, signal.SIGCONT)
    world.assert_equal()
    server = world.source.server
    server.stop()
    (server._folder / "data" / "standby.signal").touch()
    server.start()
    world.source.reconnect()
    world.sql("SELECT pg_promote()")
    world.sync()
    world.assert_equal()
    # This server has kept both its slot and all of its log.
    assert [event.kind for event in world.hook.events() if event.table is None] == ["failover"]
    assert world.loads() == {"public.t": 1}


@one_target
@pytest.mark.parametrize("setting", ["client_encoding = LATIN1", "quote_all_identifiers = on", "search_path = public"])
def test_the_settings_of_the_role_change_nothing(world, setting):
    world.sql("CREATE TABLE t (id text PRIMARY KEY, n int, r regclass); INSERT INTO t VALUES ('é表', 1, 't')")
    world.sql(f"ALTER ROLE {world.source.role} SET {setting}")
    world.sync()
    world.sql("UPDATE t SET n = 2")
    world.sync()
    world.assert_equal()


@one_target
def test_a_slot_that_someone_else_is_reading_is_waited_for(world):
    start(world)
    [slot], server = world.source.slots(), world.source.server
    with server.connect(world.source.database, replication="database") as reader:
        reader.pgconn.send_query(f"START_REPLICATION SLOT {slot} LOGICAL 0/0".encode())
        wait_until(lambda: world.sql("SELECT 1 FROM pg_replication_slots WHERE active AND slot_name = %s", [slot]))
        world.sql("INSERT INTO t VALUES (1)")
        with pytest.raises(TransientError, match="is active"):
            world.sync()
        reader.close()
    wait_until(lambda: not world.sql("SELECT 1 FROM pg_replication_slots WHERE active AND slot_name = %s", [slot]))
    world.sync()
    world.assert_equal()
    assert world.loads() == {"public.t": 1}


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_rows_may_trade_the_values_of_a_unique_index_in_the_target(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v int, old text); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')")
    world.sync()
    world.target.sql("CREATE UNIQUE INDEX ON t (v); ALTER TABLE t ADD tens int GENERATED ALWAYS AS (v * 10) STORED")
    world.sql("ALTER TABLE t DROP old; UPDATE t SET v = 3 - v; INSERT INTO t VALUES (3, 3)")
    world.sync()
    assert world.target.rows("t") == [(1, 2, "a", 20), (2, 1, "b", 10), (3, 3, None, 30)]


@one_target
@pytest.mark.parametrize("encoding", ["WIN1252", "SQL_ASCII"])
def test_in_another_encoding_keys_are_followed_and_an_odd_byte_stops_no_other_table(world, encoding):
    database = world.source.database
    world.sql("UPDATE pg_database SET encoding = pg_char_to_encoding(%s) WHERE datname = %s", [encoding, database])
    with world.source.server.connect(database, client_encoding="UTF8") as application:
        application.execute('CREATE TABLE odd (k text PRIMARY KEY); CREATE TABLE "é" ("clé" text PRIMARY KEY, v int)')
        application.execute("""INSERT INTO "é" VALUES ('œuf', 1)""")
        world.hook.sync()
        application.execute("""INSERT INTO odd VALUES (E'caf\\x81'); UPDATE "é" SET v = 2""")
        world.hook.sync()
        assert world.target.rows("é") == [("œuf", 2)]
        assert world.states() == {"public.odd": "error", "public.é": "active"}
        application.execute("DELETE FROM odd")
        world.hook.sync()
    assert world.states()["public.odd"] == "active"
    assert world.loads()["public.é"] == 1


@one_target
def test_no_slot_is_left_behind_by_a_move_to_another_database_or_to_comparing(world, make_world):
    other = make_world(target="sqlite")
    start(world)
    world.change_connection("source", **other.source.connection)
    world.sync()
    assert (len(world.source.slots()), len(other.source.slots())) == (0, 1)
    world.subscribe(capture="compare")
    world.sync()
    assert not other.source.slots()
