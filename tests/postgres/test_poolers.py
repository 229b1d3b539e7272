"""PgBouncer in front of the source, the target, the ledger and an Iceberg catalog; and a role's time-outs."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing

import pytest

from airflow_ddl_provider.drivers import postgres
from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.hooks.connections import endpoint, open_ledger
from airflow_ddl_provider.model.errors import Busy, SetupError
from tests.contract.test_ledgers import HOLD_THE_LEASE
from tests.policy.helpers import places_holding
from tests.support.extra_databases import make_database, settle  # noqa: F401
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import PostgresDatabase
from tests.support.server import ServerMissingError

TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, i interval, f float8, gone text);
    INSERT INTO t SELECT n, '-1 days -02:00:00', 0.1::float8 + 0.2, 'hush' FROM generate_series(1, 300) n
"""
TRACES = """
    SELECT name || '=' || setting FROM pg_settings
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'
    UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooler(request):
    def start(fields, mode="transaction", **settings):
        try:
            started = PgBouncer(fields, pool_mode=mode, **settings)
        except ServerMissingError as error:
            pytest.skip(str(error))
        request.addfinalizer(started.remove)
        started.start()
        return started

    return start


@pytest.fixture
def behind(pooler):
    def move(world, role, mode="transaction", **settings):
        started = pooler(getattr(world, role).connection, mode, **settings)
        world.change_connection(role, port=started.port)
        return started

    return move


def seen_by_others(pool, sessions):
    """What clients find in so many of the pool's server sessions, held at once."""
    with ExitStack() as stack:
        clients = [stack.enter_context(pool.connect()) for _ in range(sessions)]
        for client in clients:
            client.execute("BEGIN")
        return {postgres.backend_pid(client): set(client.execute(TRACES)) for client in clients}


def test_a_target_and_a_ledger_behind_a_pooler_work_and_leave_no_trace(make_world, behind):
    world = make_world(target="postgres", ledger="postgres")
    pools = [behind(world, role, default_pool_size=3, server_round_robin=1) for role in ("target", "ledger")]
    before = [seen_by_others(pool, 3) for pool in pools]
    world.configure(range_megabytes=0.02)
    settle(world, TABLE)
    world.target.sql("CLUSTER t USING t_pkey")
    settle(world, "ALTER TABLE t DROP gone, ADD d date DEFAULT '2020-02-01'; UPDATE t SET i = i * 2 WHERE id < 9")
    assert [result.ok for result in world.hook.verify()] == [True]
    world.hook.purge(["public.t"])
    world.assert_equal()
    assert places_holding(world.target, "hush") == []
    assert world.target.sql("SELECT indisclustered FROM pg_index WHERE indrelid = 't'::regclass") == [(True,)]
    assert [seen_by_others(pool, 3) for pool in pools] == before


def test_one_server_session_is_enough_for_a_target_and_an_error_leaves_no_trace(make_world, behind):
    world = make_world(target="postgres")
    pool = behind(world, "target", default_pool_size=1)
    before = seen_by_others(pool, 1)
    settle(world, TABLE)
    world.target.sql(f"CREATE VIEW v AS SELECT id FROM t; ALTER VIEW v OWNER TO {world.target.role}")
    settle(world, "ALTER TABLE t ALTER id TYPE bigint")
    world.target.sql("ALTER TABLE t ADD CONSTRAINT small CHECK (f < 1)")
    world.sql("UPDATE t SET f = 2")
    world.sync()
    assert "small" in world.reason("t")
    assert seen_by_others(pool, 1) == before


@pytest.mark.parametrize(
    ("size", "round_robin", "busy_clients"), [(1, 0, 0), (4, 0, 0), (2, 1, 0), (3, 1, 0), (4, 0, 12)]
)
def test_a_source_behind_a_transaction_pooler_is_refused_before_anything_is_set(
    make_world, behind, size, round_robin, busy_clients
):
    world = make_world(target="sqlite")
    world.sql(TABLE)
    pool, done = behind(world, "source", default_pool_size=size, server_round_robin=round_robin), threading.Event()
    before = seen_by_others(pool, size)

    def work():
        with pool.connect() as client:
            while not done.is_set():
                client.execute("SELECT pg_sleep(0.001)")

    clients = [threading.Thread(target=work) for _ in range(busy_clients)]
    for client in clients:
        client.start()
    try:
        with pytest.raises(SetupError, match="pooler, such as PgBouncer"):
            world.sync()
        for _ in range(10):
            with pytest.raises(SetupError, match="pool_mode = transaction"):
                postgres.connect(endpoint(f"{world.name}_source"))
    finally:
        done.set()
        for client in clients:
            client.join()
    assert seen_by_others(pool, size) == before
    assert world.source.slots() == {}


def test_a_source_behind_a_session_pooler_works_and_gives_way_to_a_migration(make_world, behind, monkeypatch):
    world = make_world(target="sqlite")
    behind(world, "source", "session")
    settle(world, TABLE)
    rows, migrations = Conformer.rows, ["SET LOCAL lock_timeout = '20s'; ALTER TABLE t ADD c int"]
    monkeypatch.setattr(Conformer, "rows", lambda *a: (migrations and world.sql(migrations.pop()), rows(*a))[1])
    settle(world, "UPDATE t SET i = i * 2")
    assert "c" in world.target.columns("t")


def test_a_lease_behind_a_pooler_keeps_others_out_and_dies_with_its_holder(make_world, behind):
    world = make_world(source="sqlite", target="sqlite", ledger="postgres")
    world.ledger.sql(f"ALTER ROLE {world.ledger.role} SET idle_in_transaction_session_timeout = '1s'")
    pool = behind(world, "ledger")
    command = [sys.executable, "-c", HOLD_THE_LEASE, "shop"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert any("HELD" in line for line in holder.stdout)
        holding = "pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory' AND datname = %s"
        assert world.ledger.sql(f"SELECT backend_xmin FROM {holding}", [world.ledger.database]) == [(None,)]
        for port, wait in [(world.ledger.server.port, 0), (pool.port, 1.2)]:
            world.change_connection("ledger", port=port)
            with closing(open_ledger()) as ledger, pytest.raises(Busy), ledger.lease("shop", wait):
                pass
        holder.kill()
    with closing(open_ledger()) as ledger, ledger.lease("shop", 60) as session:
        session.flush()


@pytest.mark.parametrize("pooled", [True, False], ids=["pooled", "idle_session_timeout"])
def test_an_iceberg_catalog_in_postgres(make_world, make_database, pooler, monkeypatch, pooled):  # noqa: F811
    world, database = make_world(target="iceberg"), make_database(PostgresDatabase)
    if world.target.connection["extra"].get("type") != "sql":
        pytest.skip("The catalog under test is not SQL")
    pool = pooler(database.connection, default_pool_size=1)
    uri = "postgresql+psycopg://{login}:{password}@{host}:{port}/{schema}"
    through_pool = uri.format(**database.connection | {"port": pool.port})
    world.target.connection["host"] = uri.format(**database.connection)
    world.change_connection("target", **{"host": through_pool} if pooled else {})
    before, rows, reads = seen_by_others(pool, 1), Conformer.rows, []
    if not pooled:
        database.sql(f"ALTER ROLE {database.role} SET idle_session_timeout = '1s'")
    monkeypatch.setattr(Conformer, "rows", lambda *a: (reads.append(time.sleep(0 if pooled else 1.3)), rows(*a))[1])
    settle(world, TABLE)
    assert len(reads) == 1
    assert seen_by_others(pool, 1) == before


@pytest.mark.parametrize("mode", [None, "session"])
def test_the_time_outs_of_a_role_do_not_stop_a_slow_load(make_world, behind, monkeypatch, mode):
    world = make_world(target="postgres", ledger="postgres")
    world.sql(TABLE)
    names = "'idle_session_timeout', 'idle_in_transaction_session_timeout', 'statement_timeout', 'transaction_timeout'"
    for role in ("source", "target", "ledger"):
        database = getattr(world, role)
        for (name,) in database.sql(f"SELECT name FROM pg_settings WHERE name IN ({names})"):
            database.sql(f"ALTER ROLE {database.role} SET {name} = '1s'")
        if mode:
            behind(world, role, mode)
    rows, reads = Conformer.rows, []
    monkeypatch.setattr(Conformer, "rows", lambda *a: (reads.append(time.sleep(1.3)), rows(*a))[1])
    settle(world)
    world.target.sql("""
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.2); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION slow()
    """)
    settle(world, "UPDATE t SET f = 1 WHERE id = 1")
    assert len(reads) == 2
