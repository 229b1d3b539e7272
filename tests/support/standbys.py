"""A world whose PostgreSQL source has a standby, and an application that keeps writing to it."""

import json
import random
import threading
from contextlib import contextmanager, suppress

import psycopg

from tests.support.postgres_server import PostgresStandby

ROWS = 3000
TABLES = f"""
    CREATE TABLE big (id int PRIMARY KEY, n int, pad text);
    INSERT INTO big SELECT n, 0, repeat('x', 100) FROM generate_series(1, {ROWS}) n;
    CREATE TABLE small (id int PRIMARY KEY, n int); INSERT INTO small VALUES (1, 0)
"""
RANGE_MEGABYTES = 0.12
"""It cuts `big` into about four ranges."""


def add_standby(world, slot="standby", primary=None):
    """Starts a standby that ends with the world."""
    standby = PostgresStandby(primary or world.source.server, slot)
    world.callback(standby.remove)
    standby.start()
    return standby


def read_from(world, monkeypatch, server, **fields):
    """Points the connection `replica` at a server."""
    connection = world.source.connection | {"port": server.port} | fields
    monkeypatch.setenv("AIRFLOW_CONN_REPLICA", json.dumps(connection))


def promote(world, standby):
    """Promotes the standby of a dead primary, and points the source's connection and the test's own at it."""
    standby.sql("SELECT pg_promote()")
    world.source.reconnect()
    # The standby is gone by the time that the world drops its database, so that falls to the old primary.
    world.callback(_return_to, world, world.source.server)
    world.source.server = standby
    world.source.connection["port"] = standby.port
    world.change_connection("source")


def _return_to(world, primary):
    primary.start()
    world.source.server = primary


@contextmanager
def writes(world):
    """Inserts, updates and deletes rows of `big` until the block ends or the server dies."""
    ended, begun, chance = threading.Event(), threading.Event(), random.Random(1)

    def write(connection):
        with connection, suppress(psycopg.OperationalError):
            while not ended.wait(0.01):
                changed, deleted = (chance.randint(1, ROWS + 200) for _ in range(2))
                connection.execute(f"""
                    INSERT INTO big (id, n) VALUES ({changed}, 0) ON CONFLICT (id) DO UPDATE SET n = big.n + 1;
                    DELETE FROM big WHERE id = {deleted}
                """)
                begun.set()

    thread = threading.Thread(target=write, args=(world.source.connect(),))
    thread.start()
    try:
        assert begun.wait(60)
        yield
    finally:
        ended.set()
        thread.join()
