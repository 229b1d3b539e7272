"""What every source must do. The SQL is standard, one statement at a time, so that any database can run it."""

from contextlib import closing

import pytest

from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.sources import open_source


@pytest.fixture
def world(any_source):
    any_source.sql("CREATE TABLE t (id INTEGER NOT NULL, v VARCHAR(30), n INTEGER NOT NULL, PRIMARY KEY (id))")
    insert(any_source, "t", "1, 'one', 10", "2, NULL, 20", "3, 'it''s, \"x\"', 30")
    return any_source


def insert(world, table, *rows):
    for row in rows:
        world.sql(f"INSERT INTO {table} VALUES ({row})")


def sync(world):
    changes = world.sync()
    world.assert_equal()
    return changes


def test_a_snapshot_gives_the_catalog_and_the_rows_as_text(world):
    subscription = world.subscribe()
    with closing(open_source(endpoint(subscription.source_conn_id), subscription)) as source, source.snapshot() as now:
        listed = [table for table in now.listing() if table.full_name == world.source.qualify("t")]
        [table] = now.describe(listed, {})
        rows = [tuple(row.values()) for batch in now.rows(table, table.columns) for row in batch.to_pylist()]
        assert now.count(table) == now.measure(table).rows == 3
    assert [(column.name, column.type.kind, column.nullable) for column in table.columns] == [
        ("id", Kind.INTEGER, False),
        ("v", Kind.TEXT, True),
        ("n", Kind.INTEGER, False),
    ]
    assert [column.name for column in table.key_columns] == ["id"]
    assert sorted(rows) == [("1", "one", "10"), ("2", None, "20"), ("3", 'it\'s, "x"', "30")]


def test_only_the_rows_that_changed_are_written(world):
    sync(world)
    insert(world, "t", "4, '', 40")
    world.sql("UPDATE t SET v = 'two' WHERE id = 2")
    world.sql("DELETE FROM t WHERE id = 3")
    assert [(change.written, change.deleted) for change in sync(world)] == [(2, 1)]
    assert sync(world) == []
    assert sum(world.loads().values()) == 1


def test_a_row_whose_key_changes_leaves_no_twin(world):
    world.sql("CREATE TABLE c (a VARCHAR(10) NOT NULL, b INTEGER NOT NULL, v INTEGER, PRIMARY KEY (b, a))")
    insert(world, "c", "'x', 1, 0", "'y', 1, 0", "'x', 2, 0")
    sync(world)
    world.sql("UPDATE c SET a = 'z' WHERE a = 'y'")
    world.sql("UPDATE c SET v = 1 WHERE b = 2")
    sync(world)
    assert world.target.rows("c") == [("x", 1, 0), ("x", 2, 1), ("z", 1, 0)]


def test_a_table_with_no_key_keeps_its_duplicates(world):
    world.sql("CREATE TABLE bag (v INTEGER)")
    insert(world, "bag", "1", "1", "2", "NULL")
    sync(world)
    insert(world, "bag", "1")
    world.sql("DELETE FROM bag WHERE v = 2")
    sync(world)
    assert world.target.rows("bag") == [(1,), (1,), (1,), (None,)]


def test_an_added_column_fills_old_rows_and_a_dropped_one_is_kept(world):
    sync(world)
    world.sql("ALTER TABLE t ADD tier INTEGER DEFAULT 5")
    sync(world)
    world.sql("ALTER TABLE t DROP COLUMN v")
    world.sql("UPDATE t SET n = 11 WHERE id = 1")
    sync(world)
    assert world.target.rows("t", "id", "v", "n")[0] == (1, "one", 11)


def test_a_table_that_is_dropped_stays_and_one_that_returns_is_reloaded(world):
    world.sql("CREATE TABLE other (id INTEGER NOT NULL, PRIMARY KEY (id))")
    sync(world)
    world.sql("DROP TABLE t")
    sync(world)
    assert world.states()[world.source.qualify("t")] == "dropped"
    assert len(world.target.rows("t")) == 3
    world.sql("CREATE TABLE t (id INTEGER NOT NULL, PRIMARY KEY (id))")
    insert(world, "t", "9")
    sync(world)
    assert world.target.rows("t", "id") == [(9,)]


def test_a_suspended_table_catches_up(world):
    sync(world)
    world.hook.suspend([world.source.qualify("t")])
    world.sql("DELETE FROM t WHERE id = 1")
    world.sync()
    assert len(world.target.rows("t")) == 3
    world.hook.resume([world.source.qualify("t")])
    sync(world)
    assert sum(world.loads().values()) == 1


def test_verify_finds_nothing_in_a_right_copy(world):
    sync(world)
    assert [(item.ok, item.rows) for item in world.hook.verify()] == [(True, 3)]
