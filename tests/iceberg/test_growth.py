"""What a cycle or a run of upkeep reads and rewrites follows the change, not the table or its history."""

import pyarrow as pa
import pytest
from pyiceberg.table.snapshots import Operation

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.targets.iceberg import cleanup, files, merge
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit, fence, files_of
from airflow_ddl_provider.targets.iceberg.schemas import layout_of
from airflow_ddl_provider.targets.iceberg.snapshots import Delta
from tests.iceberg.helpers import age, churn, live, local, on_disk, opened_files, start


def lists_read_by_upkeep(world):
    with opened_files() as paths:
        world.hook.maintain()
    return {path for path in paths if cleanup.is_manifest_list(path)}


def add_snapshots(world, count):
    for _ in range(count):
        fence(world.target.table("t"))


def in_any_snapshot(world):
    table = world.target.table("t")
    tasks = [task for s in table.snapshots() for task in table.scan(snapshot_id=s.snapshot_id).plan_files()]
    return {file.file_path for task in tasks for file in (task.file, *task.delete_files)}


def test_upkeep_joins_small_files_and_leaves_a_much_larger_one(world):
    start(world)
    [loaded], _ = live(world)
    for id_ in (1, 2):
        world.change(f"UPDATE t SET v = 'x' WHERE id = {id_}")
    world.hook.maintain()
    data, _ = live(world)
    assert loaded in data and len(data) == 2
    world.assert_equal()


def test_a_partition_that_compresses_well_is_compacted_once(world, monkeypatch):
    monkeypatch.setattr(files, "PARTITIONING_BYTES", 50_000)
    world.configure(range_megabytes=0.1)
    world.subscribe(overrides={"*": TableOptions(partition_by=["region"])})
    world.change(
        "CREATE TABLE t (id int PRIMARY KEY, region int, v text)",
        "INSERT INTO t SELECT n, n % 2, repeat('x', 1000) FROM generate_series(1, 400) n; ANALYZE t",
    )
    assert len(live(world)[0]) > 4
    world.hook.maintain()
    compacted, _ = live(world)
    world.hook.maintain()
    assert live(world)[0] == compacted and len(compacted) == 2
    world.assert_equal()


@pytest.mark.usefixtures("on_sql_catalog")
def test_orphan_removal_reads_a_snapshot_once_and_still_finds_every_orphan(world):
    start(world)
    churn(world, 2)
    world.hook.maintain()
    add_snapshots(world, 3)
    age(world)
    assert len(lists_read_by_upkeep(world)) >= 4
    assert lists_read_by_upkeep(world) == {world.target.table("t").current_snapshot().manifest_list}
    needed, table = on_disk(world), world.target.table("t")
    local(f"{table.location()}/data/stray.parquet").write_text("left by a worker that was killed")
    age(world)
    world.hook.maintain()
    assert on_disk(world) == needed == in_any_snapshot(world)
    # pyiceberg's expiry deletes no file.
    table.maintenance.expire_snapshots().by_ids([s.snapshot_id for s in table.snapshots()[:-1]]).commit()
    world.hook.maintain()
    assert on_disk(world) == live(world)[0] < needed


@pytest.mark.usefixtures("on_sql_catalog")
def test_the_files_of_a_snapshot_that_lost_its_manifest_list_go_with_it(world):
    start(world, 10)
    world.change("UPDATE t SET v = 'x'")
    age(world)
    world.hook.maintain()
    local(world.target.table("t").snapshots()[0].manifest_list).unlink()
    world.configure(snapshot_days=0)
    world.hook.maintain()
    assert on_disk(world) == live(world)[0]


def test_expiry_reads_only_the_ends_of_the_history_and_spares_a_file_that_came_back(world):
    options = TableOptions(properties={"history.expire.min-snapshots-to-keep": "9"})
    world.subscribe(overrides={"*": options})
    world.configure(snapshot_days=0)
    start(world)
    [first] = IcebergCommit(table := world.target.table("t"), files_of(table)).contents.files()
    world.change("UPDATE t SET v = 'x'")
    add_snapshots(world, 2)
    # Another engine adds the first file again, and then removes it.
    with table.refresh().transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(first)
    commit = IcebergCommit(table.refresh(), files_of(table))
    commit.add_snapshot(Delta(removed=[first]), Operation.REPLACE)
    commit.send()
    add_snapshots(world, 4)
    assert len(lists_read_by_upkeep(world)) <= 4
    assert len(world.target.table("t").snapshots()) == 9
    assert on_disk(world) == in_any_snapshot(world) > {first.file_path}


@pytest.mark.parametrize("options", [{}, {"deleted_at": "gone"}], ids=["plain", "soft deletes"])
def test_an_update_opens_only_the_file_that_has_its_row(world, options):
    world.subscribe(overrides={"*": TableOptions(partition_by=["day(at)"], **options)})
    world.change(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, v text)",
        "INSERT INTO t SELECT n, timestamptz '2020-01-01' + n % 5 * interval '1 day' FROM generate_series(1, 100) n",
    )
    world.change("UPDATE t SET v = 'x' WHERE id IN (10, 90)")
    with opened_files() as paths:
        world.change("UPDATE t SET v = 'y' WHERE id = 50")
    assert sorted(path.endswith("-deletes.parquet") for path in paths if path.endswith(".parquet")) == [False, True]
    world.settle("UPDATE t SET at = at + '1 day' WHERE id IN (10, 11); DELETE FROM t WHERE id IN (50, 52)")


def test_scattered_updates_leave_one_short_file_in_each_partition(world, monkeypatch):
    monkeypatch.setattr(merge, "MANY_PARTITIONS", 2)
    world.subscribe(overrides={"*": TableOptions(partition_by=["bucket(3, id)"])})
    start(world)
    loaded, _ = live(world)
    churn(world, 3)
    assert loaded < (data := live(world)[0]) and len(data) == 6
    world.assert_equal()


def test_a_repair_removes_a_second_row_with_the_same_key(world):
    start(world, 100)
    table = world.target.table("t")
    commit, layout = IcebergCommit(table, files_of(table)), layout_of(None, table.schema(), 0)
    rows = pa.record_batch([pa.array([7], pa.int32()), ["again"]], [column.label for column in layout.columns])
    commit.add_snapshot(Delta(commit.files.write([rows], layout.columns)), Operation.REPLACE)
    commit.send()
    [result] = world.hook.verify(repair=True)
    assert result.repaired
    world.assert_equal()


@pytest.mark.usefixtures("on_sql_catalog")
def test_infinity_and_its_stand_in_are_replaced_in_both_their_files(world):
    world.subscribe(overrides={"*": TableOptions(partition_by=["region"])})
    world.change(
        "CREATE TABLE t (until date PRIMARY KEY, region int)", "INSERT INTO t VALUES ('infinity', 1), ('9999-12-31', 2)"
    )
    assert len(live(world)[0]) == 2
    world.change("DELETE FROM t WHERE region = 1")
    assert world.target.rows("t", "region") == [(2,)]
