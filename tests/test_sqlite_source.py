"""A SQLite source is read without getting in the application's way."""

import sqlite3
from contextlib import closing

import pytest

from airflow_ddl_provider.engine.conform import Conformer


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_writer_is_not_blocked_while_we_read_and_its_row_waits_for_the_next_cycle(make_world, monkeypatch, mode):
    world = make_world(source="sqlite", target="sqlite")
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
