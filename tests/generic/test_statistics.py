"""A load leaves fresh statistics in a SQL target."""

import pytest

from airflow_ddl_provider.targets.sql.dialect import Dialect

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, n % 3 FROM generate_series(1, 60) n"
ROWS_ESTIMATED = {
    "postgres": "SELECT reltuples FROM pg_class WHERE relname = 't'",
    "db2_stand_in": "SELECT reltuples FROM pg_class WHERE relname = 't'",
    "sqlite": "SELECT CAST(stat AS int) FROM sqlite_stat1 WHERE tbl = 't'",
    "mysql": "SELECT n_rows FROM mysql.innodb_table_stats WHERE database_name = 'public' AND table_name = 't'",
}


@pytest.mark.parametrize("target", ROWS_ESTIMATED)
def test_a_reload_renews_the_statistics(make_world, target):
    world = make_world(source="postgres", target=target)
    world.settle(TABLE)
    if target == "mysql":
        world.target.sql("ALTER TABLE public.t STATS_PERSISTENT = 1, STATS_AUTO_RECALC = 0")
    world.sql("INSERT INTO t VALUES (61, 1), (62, 2)")
    world.hook.reload(["public.t"])
    assert world.target.sql(ROWS_ESTIMATED[target]) == [(62,)]


def test_a_load_stands_if_that_fails(make_world, monkeypatch, caplog):
    monkeypatch.setattr(Dialect, "analyze", lambda target, _: target.execute("ANALYZE no_such_table"))
    make_world(source="postgres", target="postgres").settle(TABLE)
    assert "its statistics were not renewed" in caplog.text
