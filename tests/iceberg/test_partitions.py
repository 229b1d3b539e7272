"""`partition_by`, and partition evolution."""

import pytest

from airflow_ddl_provider import Policy, TableOptions


def subscribe(world, *partition_by, **settings):
    world.subscribe(overrides={"public.t": TableOptions(partition_by=partition_by)}, **settings)


def start(world, *partition_by, **settings):
    world.sql("""
        CREATE TABLE t (id int PRIMARY KEY, region text, at timestamptz, n numeric(6, 2), u uuid, f float8);
        INSERT INTO t SELECT i, nullif('../' || i % 3, '../0'), timestamptz '1969-12-30' + i * interval '20 min',
            i % 2, md5(i::text)::uuid FROM generate_series(1, 300) i
    """)
    subscribe(world, *partition_by, **settings)
    world.sync()


def change(world):
    world.sql("UPDATE t SET region = 'x', at = at + '1 day' WHERE id % 10 = 0; DELETE FROM t WHERE id % 13 = 0")
    world.sync()
    world.assert_equal()


def assert_filters_miss_nothing(world):
    for condition in ("region = '../1'", "region is null", "at < '1970-01-01T00:00:00+00:00'", "id = 7", "n = 1.00"):
        found = world.target.table("t").scan(condition).to_arrow()["id"].to_pylist()
        assert sorted(found) == [id_ for (id_,) in world.sql(f"SELECT id FROM t WHERE {condition} ORDER BY id")]


@pytest.mark.parametrize("megabytes", [128, 0.03], ids=["in the cycle", "by ranges"])
@pytest.mark.parametrize(
    "partition_by",
    [("region", "day(at)"), ("bucket(4, id)", "n"), ("truncate(2, region)", "Month(at)", "bucket(2, u)")],
)
def test_rows_are_partitioned_and_move_between_partitions(world, partition_by, megabytes):
    world.configure(range_megabytes=megabytes)
    start(world, *partition_by)
    change(world)
    table = world.target.table("t")
    assert len(table.spec().fields) == len(partition_by)
    assert len({task.file.partition for task in table.scan().plan_files()}) > 2
    assert_filters_miss_nothing(world)


def test_the_partitioning_evolves_with_no_reload_and_upkeep_moves_old_files(world):
    start(world)
    for partition_by in (["region"], ["day(at)"], []):
        subscribe(world, *partition_by)
        change(world)
        assert_filters_miss_nothing(world)
        world.hook.maintain()
        table = world.target.table("t")
        assert len(table.spec().fields) == len(partition_by)
        assert {task.file.spec_id for task in table.scan().plan_files()} == {table.spec().spec_id}
        world.assert_equal()
    assert world.loads() == {"public.t": 1}


@pytest.mark.parametrize("migration", ["RENAME n TO m", "ALTER n TYPE text", "DROP n"])
def test_a_column_that_partitions_the_table_is_migrated(world, migration):
    start(world, "n", policy=Policy(drop="perform"))
    world.sql(f"ALTER TABLE t {migration}")
    world.sync()
    change(world)


@pytest.mark.parametrize("partition_by", ["day(region)", "f"])
def test_a_transform_that_does_not_suit_the_column_is_refused(world, partition_by):
    start(world, partition_by)
    assert "partition_by" in world.reason("t")


def test_other_targets_refuse_it(make_world):
    world = make_world(target="sqlite")
    start(world, "region")
    assert "Iceberg targets only" in world.reason("t")
