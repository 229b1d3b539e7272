"""Many changed rows go into PostgreSQL in one merge and one COPY, if nothing on the table can tell."""

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.engine import reading
from airflow_ddl_provider.sources.postgres import log
from airflow_ddl_provider.targets.sql import postgres, postgres_merging

pytestmark = pytest.mark.parametrize("target_kind", ["postgres"])

CHANGES = """
    INSERT INTO t SELECT n, n, '{}' FROM generate_series(21, 30) n; UPDATE t SET v = -v WHERE id <= 5;
    UPDATE t SET v = v WHERE id = 6; DELETE FROM t WHERE id IN (7, 8, 20, 30); INSERT INTO t VALUES (-1, 0, '[]')
"""


@pytest.fixture
def copied(world, monkeypatch):
    """The tables that were copied into."""
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v numeric(5, 1), j json NOT NULL)")
    world.sql("INSERT INTO t SELECT n, n, '{}' FROM generate_series(1, 20) n")
    tables, real = [], postgres.PostgresTarget.copy_in
    monkeypatch.setattr(postgres_merging, "MANY_ROWS", 3)
    monkeypatch.setattr(reading, "KEYS_PER_QUERY", 7)
    monkeypatch.setattr(postgres.PostgresTarget, "copy_in", lambda *call: tables.append(call[1]) or real(*call))
    return tables


@pytest.mark.parametrize("options", [{}, {"synced_at": "_at", "deleted_flag": "_gone"}], ids=["hard", "soft"])
def test_new_rows_are_copied_straight_in_and_counted(world, copied, options):
    world.subscribe(overrides={"public.t": TableOptions(**options)})
    world.sync()
    copied.clear()
    [change] = world.settle(CHANGES)
    assert (change.written, change.deleted) == (15, 3)
    assert copied[-1] == '"public"."t"'
    world.settle("ALTER TABLE t ADD w int DEFAULT 4; INSERT INTO t SELECT n, n, '{}' FROM generate_series(18, 40) n "
                 "ON CONFLICT (id) DO UPDATE SET v = 0; DELETE FROM t WHERE id = 1")  # fmt: skip
    assert world.loads() == {"public.t": 1}


def test_a_table_with_a_foreign_key_is_merged_in_one_statement(world, copied):
    world.sql("ALTER TABLE t ADD parent int")
    world.sync()
    world.target.sql("ALTER TABLE t ADD FOREIGN KEY (parent) REFERENCES t")
    copied.clear()
    world.settle(CHANGES, "UPDATE t SET parent = 25 WHERE id = 1")
    assert '"public"."t"' not in copied


def test_a_row_that_appears_above_the_highest_key_is_merged(world, copied, monkeypatch):
    world.sync()
    real = postgres_merging.PostgresMerger.merge

    def merge(*call):
        world.target.sql("INSERT INTO t VALUES (25, 0, '[]')")
        return real(*call)

    monkeypatch.setattr(postgres_merging.PostgresMerger, "merge", merge)
    [change] = world.settle(CHANGES)
    assert (change.written, change.deleted) == (15, 3)


def test_a_source_may_name_a_deleted_key_twice(world, copied, monkeypatch):
    monkeypatch.setattr(log, "distinct", lambda keys: keys)
    world.sql("CREATE TABLE u (id text PRIMARY KEY, v int); INSERT INTO u VALUES ('7')")
    world.subscribe(tables=["public.u"], overrides={"public.u": TableOptions(types={"id": "integer"})})
    world.hook.sync()
    world.sql("UPDATE u SET v = 1; DELETE FROM u; INSERT INTO u VALUES ('1'), ('2'), ('3')")
    [change] = world.hook.sync()
    assert (change.written, change.deleted) == (3, 1)
    assert world.target.sql("SELECT id FROM u ORDER BY id") == [(1,), (2,), (3,)]
