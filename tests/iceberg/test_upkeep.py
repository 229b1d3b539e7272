"""Position deletes, compaction, expiry and orphans."""

from pathlib import Path

import pyarrow as pa
import pytest

from airflow_ddl_provider.targets.iceberg import merge
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit
from tests.iceberg.helpers import age, churn, compact_as_another_engine, live, on_disk, set_properties, start


def test_a_change_rewrites_no_data_file_and_small_files_do_not_pile_up(world, monkeypatch):
    monkeypatch.setattr(merge, "MAX_SMALL_FILES", 4)
    monkeypatch.setattr(merge, "SMALL_BYTES", 8_000)
    start(world)
    [loaded], _ = live(world)
    churn(world, 15)
    world.assert_equal()
    data, deletes = live(world)
    assert loaded in data and len(data) <= 6 and len(deletes) == 1


def test_renaming_dropping_and_adding_a_column_touch_no_file(world):
    start(world)
    before = live(world)
    world.sql("ALTER TABLE t RENAME v TO w; ALTER TABLE t ADD x int")
    world.sync()
    world.sql("ALTER TABLE t DROP w")
    world.sync()
    world.assert_equal()
    assert live(world) == before


def test_upkeep_leaves_one_file_and_what_a_tag_needs(world):
    start(world)
    table = world.target.table("t")
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()
    tagged, _ = live(world)
    churn(world, 3)
    before = on_disk(world)
    world.hook.maintain()
    assert on_disk(world) > before
    world.configure(snapshot_days=0)
    world.hook.maintain()
    data, deletes = live(world)
    assert (len(data), deletes) == (1, set())
    assert on_disk(world) == data | tagged
    table = world.target.table("t")
    assert len(table.snapshots()) == 2
    assert table.scan(snapshot_id=table.refs()["audit"].snapshot_id).count() == 1000
    churn(world, 1)
    world.assert_equal()
    assert world.loads() == {"public.t": 1}


@pytest.mark.usefixtures("on_sql_catalog")
def test_orphans_go_once_they_are_old_but_not_the_files_of_a_running_load(world):
    start(world)
    world.configure(range_megabytes=0.04)
    world.sql("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED")
    world.hook.sync(run_loads=False)
    world.hook.load_range(world.hook.pending_ranges()[0])
    needed = on_disk(world)
    orphan = Path(world.target.table("t").location().removeprefix("file://"), "data", "stray.parquet")
    orphan.write_text("left by a worker that was killed")
    world.hook.maintain()
    assert orphan.exists()
    age(world)
    world.hook.maintain()
    assert on_disk(world) == needed
    world.sync()
    world.assert_equal()
    assert world.loads() == {"public.t": 2}


def test_another_engines_compaction_between_cycles_or_during_one_does_no_harm(world, monkeypatch):
    start(world)
    churn(world, 2)
    compact_as_another_engine(world)
    churn(world, 1)
    send = IcebergCommit.send

    def lose_the_race(commit):
        monkeypatch.undo()
        compact_as_another_engine(world)
        send(commit)

    monkeypatch.setattr(IcebergCommit, "send", lose_the_race)
    churn(world, 1)
    world.assert_equal()
    assert world.loads() == {"public.t": 1}


def test_bounds_prune_files_and_hide_no_row(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, s text, n numeric(20, 2), d date, u uuid)")
    world.sql("""
        INSERT INTO t SELECT i, repeat('é', 45) || i, i - 500.5, date '2020-01-01' + i, md5(i::text)::uuid
        FROM generate_series(1, 1000) i
    """)
    world.configure(range_megabytes=0.05)
    world.sync()
    table = world.target.table("t")
    assert len(list(table.scan().plan_files())) > 2
    for condition in ("id = 7", "n = -493.50", "d = '2020-01-08'"):
        assert len(list(table.scan(condition).plan_files())) == 1
        assert table.scan(condition).to_arrow()["id"].to_pylist() == [7]
    assert table.scan(f"s = '{'é' * 45}7'").to_arrow()["id"].to_pylist() == [7]


def test_a_schema_that_comes_back_has_its_old_id_as_a_rest_catalog_would_give_it(world):
    start(world)
    for migration in ("RENAME v TO w", "RENAME w TO v"):
        world.sql(f"ALTER TABLE t {migration}")
        world.sync()
        world.assert_equal()
    assert [snapshot.schema_id for snapshot in world.target.table("t").snapshots()] == [0, 1, 0]


def expire_as_another_engine(world):
    table = world.target.table("t")
    old = [snapshot.snapshot_id for snapshot in table.snapshots() if snapshot != table.current_snapshot()]
    table.maintenance.expire_snapshots().by_ids(old).commit()


@pytest.mark.parametrize("meanwhile", ["nothing", "a write", "a rollback"])
def test_compactions_and_an_expiry_cause_a_reload_only_if_they_hide_a_change(world, meanwhile):
    start(world, 100)
    churn(world, 1)
    table = world.target.table("t")
    if meanwhile == "a write":
        table.append(pa.Table.from_pylist([{"id": -1, "v": "theirs"}], table.schema().as_arrow()))
    elif meanwhile == "a rollback":
        table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()
    for _ in range(2):
        compact_as_another_engine(world)
        compact_as_another_engine(world)
        expire_as_another_engine(world)
    world.sync()
    churn(world, 1)
    world.assert_equal()
    assert world.loads() == {"public.t": 1 if meanwhile == "nothing" else 2}


def test_upkeep_records_foreign_compactions_before_the_proof_of_them_is_gone(world):
    start(world, 100)
    compact_as_another_engine(world)
    compact_as_another_engine(world)
    expire_as_another_engine(world)
    world.hook.maintain()
    for number in range(3):
        set_properties(world, **{"write.metadata.previous-versions-max": "1", "theirs": str(number)})
    churn(world, 1)
    assert world.loads() == {"public.t": 1}


def test_no_file_is_deleted_from_a_table_that_forbids_it(world):
    start(world)
    churn(world, 3)
    set_properties(world, **{"gc.enabled": "false"})
    Path(world.target.table("t").location().removeprefix("file://"), "data", "stray.parquet").write_text("theirs")
    age(world)
    before, snapshots = set(world.target.warehouse.rglob("*")), world.target.table("t").snapshots()
    world.configure(snapshot_days=0)
    world.hook.maintain()
    assert set(world.target.warehouse.rglob("*")) > before
    assert world.target.table("t").snapshots()[:-1] == snapshots
    world.assert_equal()
