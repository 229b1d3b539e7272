"""A SQLite source is read without getting in the application's way, and with no trust in its declarations."""

import sqlite3
from contextlib import closing

import pytest

from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.sources.sqlite import SqliteSnapshot


@pytest.fixture
def world(make_world):
    return make_world(source="sqlite", target="sqlite")


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_writer_is_not_blocked_while_we_read_and_its_row_waits_for_the_next_cycle(world, monkeypatch, mode):
    world.sql(f"PRAGMA journal_mode = {mode}")
    world.sql("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)")
    rows = Conformer.rows

    def write_meanwhile(conformer, batch):
        with closing(sqlite3.connect(world.source.connection["host"], timeout=0, isolation_level=None)) as application:
            application.execute("INSERT OR IGNORE INTO t VALUES (2)")
        return rows(conformer, batch)

    monkeypatch.setattr(Conformer, "rows", write_meanwhile)
    world.sync()
    assert world.target.rows("t") == [(1,)]
    world.sync()
    assert world.target.rows("t") == [(1,), (2,)]


def test_the_catalog_and_the_rows_are_of_one_instant(world, monkeypatch):
    world.sql("PRAGMA journal_mode = wal")
    world.sql("CREATE TABLE t (id integer PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    rows = SqliteSnapshot.rows
    monkeypatch.setattr(SqliteSnapshot, "rows", lambda *a: (world.sql("UPDATE t SET v = 'text'"), rows(*a))[1])
    world.sync()
    assert world.target.rows("t") == [(1, 1)]


def test_a_key_that_is_null_in_every_row_is_no_key(world):
    world.sql("CREATE TABLE t (k text PRIMARY KEY, v int); INSERT INTO t VALUES (NULL, 1), (NULL, 2)")
    world.sync()
    world.assert_equal()
