"""What every target must do, asked of it directly where a cycle cannot bring the case about."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.errors import ReloadNeeded, TransientError
from airflow_ddl_provider.model.layout import SchemaUpdate, TargetColumn
from airflow_ddl_provider.model.types import BOOLEAN, Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.base import Patch, Publish, Replace, Staged, Write


@pytest.fixture
def world(any_target):
    any_target.sql("CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)")
    any_target.sync()
    any_target.assert_equal()
    return any_target


@pytest.fixture
def target(world):
    with closing(open_target(endpoint(world.subscription.target_conn_id))) as opened:
        yield opened


def inspect(world, target):
    return target.inspect(target.identifier(world.target.schema, "t"))


def spool(target, columns, *rows):
    pairs = zip(columns, zip(*rows, strict=True), strict=True)
    batch = {
        column.label: target.encode(pa.array(texts, pa.large_string()), column.type).values for column, texts in pairs
    }
    return Spool([pa.record_batch(batch)])


def write(found, token, operation=None, **fields):
    stamp, layout = replace(found.stamp, token=token, parent=found.stamp.token), found.stamp.layout
    return Write(found, stamp, SchemaUpdate(layout, layout), operation or Patch(), **fields)


def test_rows_and_stamp_are_committed_together(world, target):
    found = inspect(world, target)
    layout = found.stamp.layout
    rows, deleted = (
        spool(target, layout.replicated, ("2", "B", None), ("3", "", "3")),
        spool(target, layout.key_columns, ("1",)),
    )
    written = target.commit(write(found, "next", Patch(rows, deleted)))
    assert (written.written, written.deleted) == (2, 1)
    assert world.target.rows("t") == [(2, "B", None), (3, "", 3)]
    assert inspect(world, target).stamp.token == "next"


def test_of_two_writers_from_one_stamp_only_the_first_commits(world, target):
    found = inspect(world, target)
    target.commit(write(found, "first"))
    with pytest.raises(TransientError):
        target.commit(write(found, "second", Patch(spool(target, found.stamp.layout.replicated, ("1", "stale", "0")))))
    assert inspect(world, target).stamp.token == "first"
    world.assert_equal()


def test_of_two_writers_that_create_a_table_only_the_first_commits(world, target):
    stamp = inspect(world, target).stamp
    with pytest.raises(TransientError):
        target.commit(Write(None, replace(stamp, token="second"), SchemaUpdate(None, stamp.layout), Replace(load=True)))
    world.assert_equal()


def test_a_commit_that_fails_leaves_no_row(world, target):
    if not target.readable:
        assert world.hook.verify()[0].skipped
        return
    found = inspect(world, target)
    with pytest.raises(ReloadNeeded):
        target.commit(
            write(found, "next", Patch(spool(target, found.stamp.layout.replicated, ("3", "c", "3"))), count=99)
        )
    assert inspect(world, target).stamp == found.stamp
    world.assert_equal()


def test_a_range_that_runs_twice_is_there_once_and_unseen_until_published(world, target):
    found = inspect(world, target)
    layout = found.stamp.layout
    handle = target.begin_load("0" * 32, SchemaUpdate(layout, layout))
    first = spool(target, layout.replicated, ("7", "x", "7"), ("8", "y", "8"))
    receipts = [target.stage(handle, layout, 0, first), target.stage(handle, layout, 1, Spool())]
    target.withdraw(handle, target.stage(handle, layout, 0, first))
    world.assert_equal()
    rows, deleted = spool(target, layout.replicated, ("9", "z", "9")), spool(target, layout.key_columns, ("8",))
    staged = Staged(handle, receipts)
    target.commit(write(found, "next", Publish(staged, Patch(rows, deleted))))
    target.discard(staged)
    assert world.target.rows("t") == [(7, "x", 7), (9, "z", 9)]


@pytest.mark.parametrize("megabytes", [128, 0.004], ids=["in the cycle", "by ranges"])
def test_kept_values_last_through_updates_and_a_reload(world, megabytes):
    world.configure(range_megabytes=megabytes)
    world.sql("ALTER TABLE t DROP v; UPDATE t SET n = 9 WHERE id = 1; INSERT INTO t VALUES (3, 3)")
    world.sync()
    world.sql("DELETE FROM t WHERE id = 2")
    world.hook.reload(["public.t"])
    world.assert_equal()
    assert world.target.rows("t", "id", "v", "n") == [(1, "a", 9), (3, None, 3)]


def test_the_table_follows_a_series_of_migrations(world):
    for migration in [
        "ALTER TABLE t ADD tier int NOT NULL DEFAULT 5",
        "ALTER TABLE t RENAME v TO w; UPDATE t SET n = 5",
        "ALTER TABLE t ALTER n TYPE bigint USING n * 10000000000",
        "ALTER TABLE t ALTER tier TYPE text; ALTER TABLE t ALTER w SET NOT NULL",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tier, id)",
        "ALTER TABLE t RENAME TO u",
        "ALTER TABLE u DROP CONSTRAINT t_pkey; INSERT INTO u SELECT * FROM u",
        "TRUNCATE u",
    ]:
        world.sql(migration)
        world.sync()
        world.assert_equal()


def test_a_comparison_that_finds_nothing_commits_nothing(world, target):
    world.subscribe(capture="compare")
    world.sync()
    before = inspect(world, target).stamp
    assert world.sync() == []
    assert inspect(world, target).stamp == before
    world.sql("UPDATE t SET v = 'changed' WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert [(change.written, change.deleted) for change in world.sync()] == [(1, 1)]
    world.assert_equal()


def test_a_new_ledger_takes_over_the_tables_and_their_kept_columns(world):
    world.sql("ALTER TABLE t DROP v")
    world.sync()
    world.hook.teardown()
    world.sql("UPDATE t SET n = 7")
    world.sync()
    world.assert_equal()
    assert world.target.rows("t", "id", "v", "n") == [(1, "a", 7), (2, "b", 7)]


class Commits:
    """Commits to a table `s(id, v)` with sync columns. The time of commit number n is n seconds into 2030."""

    def __init__(self, world, target, *kinds, key=True):
        self.world, self.target, self.number = world, target, 0
        self.stamp = inspect(world, target).stamp
        layout = self.stamp.layout
        self.layout = replace(
            layout,
            identifier=replace(layout.identifier, name="s"),
            columns=(*layout.columns[:2], *map(self.column, kinds)),
            key=layout.key if key else (),
            last_id=9,
        )
        self.before = None

    def column(self, kind):
        id_ = 7 + ["synced_at", "deleted_at", "deleted_flag"].index(kind)
        type_ = self.target.map_type(BOOLEAN if kind == "deleted_flag" else Type(Kind.TIMESTAMPTZ, 6), False)
        return TargetColumn(id_, id_, kind, type_, sync=kind)

    def having(self, *kinds):
        self.layout = replace(self.layout, columns=(*self.layout.replicated, *map(self.column, kinds)))

    def rows(self, *rows):
        return spool(self.target, self.layout.replicated, *((row[0], row[1:]) for row in rows))

    def keys(self, keys):
        return spool(self.target, self.layout.key_columns, *keys)

    def staged(self, *rows):
        handle = self.target.begin_load(f"{self.number:032}", SchemaUpdate(self.before, self.layout))
        return Staged(handle, [self.target.stage(handle, self.layout, 0, self.rows(*rows))])

    def commit(self, operation=None, **fields):
        """Returns the rows afterwards, with each time as the number of its commit."""
        self.number += 1
        time = datetime(2030, 1, 1, 0, 0, self.number, tzinfo=UTC)
        stamp = replace(self.stamp, token=f"commit{self.number}", layout=self.layout, synced_at=time)
        found, update = self.target.inspect(self.layout.identifier), SchemaUpdate(self.before, self.layout)
        self.written = self.target.commit(Write(found, stamp, update, operation or Patch(), **fields))
        self.before = self.layout
        return [
            (f"{id_}{v}", *(_commit_of(cell) if isinstance(cell, str) else cell for cell in cells))
            for id_, v, *cells in self.world.target.rows("s", *(column.name for column in self.layout.columns))
        ]


def _commit_of(time):
    """Returns the number of the commit with this time. A first load may give its rows the time at which it began."""
    return int(time[17:19]) if time.startswith("2030-01-01") else 1


def test_sync_columns_tell_when_each_row_changed_or_was_deleted(world, target):
    table = Commits(world, target, "synced_at", "deleted_at", "deleted_flag")
    commit, rows, keys = table.commit, table.rows, table.keys

    def live(row, at):
        return row, at, None, False

    def gone(row, at):
        return row, at, at, True

    first = Publish(table.staged("1a", "2b", "3x", "9z"), Patch(rows("3c"), keys("9")))
    assert commit(first, count=3) == [live("1a", 1), live("2b", 1), live("3c", 1)]
    expected = [live("1a", 1), live("2B", 2), gone("3c", 2), live("4d", 2)]
    assert commit(Patch(rows("1a", "2B", "4d"), keys("38")), count=3) == expected
    assert (table.written.written, table.written.deleted) == (2, 1)
    assert commit(Patch(deleted=keys("3"), present=keys("124")), optional=True) == expected
    assert not table.written.committed
    expected = [live("1a", 1), gone("2B", 4), live("3c", 4), live("4d", 2)]
    assert commit(Replace(rows("1a", "3c", "4d"), load=True)) == expected
    reload = Publish(table.staged("1a", "3C", "4d"), Patch(rows("5e"), keys("4")))
    assert commit(reload) == [live("1a", 1), gone("2B", 4), live("3C", 5), gone("4d", 5), live("5e", 5)]
    expected = [live("1a", 1), live("3C", 5), gone("4d", 5), gone("5e", 6)]
    assert commit(Patch(present=keys("13")), removed=keys("2")) == expected

    time = "2030-01-01 00:00:03+00"
    restored = spool(target, table.layout.columns, ("3", "r", time, None, "f"), ("6", "r", time, time, "t"))
    expected = [live("1a", 1), live("3r", 3), gone("6r", 3)]
    assert commit(drop_deleted=True, restored=restored, count=2) == expected
    assert commit(touch_all=True) == [live("1a", 8), live("3r", 8), ("6r", 8, 3, True)]


def test_sync_columns_are_added_to_a_table_and_dropped_from_it(world, target):
    table = Commits(world, target, "deleted_at")
    assert table.commit(Replace(table.rows("1a", "2b"), load=True)) == [("1a", None), ("2b", None)]
    assert table.commit(Patch(deleted=table.keys("2"))) == [("1a", None), ("2b", 2)]
    table.having("deleted_at", "deleted_flag", "synced_at")
    assert table.commit(touch_all=True) == [("1a", None, False, 3), ("2b", 2, True, 3)]
    table.having("deleted_flag")
    assert table.commit() == [("1a", False), ("2b", True)]
    table.having("deleted_flag", "deleted_at")
    assert table.commit() == [("1a", False, None), ("2b", True, 5)]
    table.having()
    assert table.commit(drop_deleted=True) == [("1a",)]


def test_the_rows_that_stay_in_a_table_with_no_key_keep_their_synced_at(world, target):
    table = Commits(world, target, "synced_at", key=False)
    table.commit(Replace(table.rows("1a", "1a", "2b", "3c"), load=True))
    assert table.commit(Replace(table.rows("1a", "2b", "2b", "4d"))) == [("1a", 1), ("2b", 1), ("2b", 2), ("4d", 2)]
