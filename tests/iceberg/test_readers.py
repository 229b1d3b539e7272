"""What other engines need of our tables, as far as it can be checked without them."""

import pyarrow.parquet as pq
import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.targets.iceberg import schemas
from airflow_ddl_provider.targets.iceberg.target import IcebergTarget
from tests.iceberg.helpers import local, on_disk
from tests.policy.helpers import change, loads, start


def test_data_pages_are_of_version_1(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, b boolean)")
    change(world, "INSERT INTO t SELECT n, n % 2 = 0 FROM generate_series(1, 9) n")
    change(world, "UPDATE t SET b = NOT b WHERE id = 1")
    assert len(on_disk(world)) == 3
    for path in map(local, on_disk(world)):
        group, content = pq.read_metadata(path).row_group(0), path.read_bytes()
        for column in map(group.column, range(group.num_columns)):
            # A page's header begins with its type, in Thrift: 0 is DATA_PAGE, and 6 is DATA_PAGE_V2.
            assert content[column.data_page_offset :][:2] == b"\x15\x00"


def time_type(world):
    return world.target.columns("t")["c"].type


def test_a_new_time_column_is_text_unless_time_is_chosen(world):
    start(world, columns="c time", values="'24:00'")
    assert world.target.rows("t", "c") == [("24:00:00",)] * 2
    world.subscribe(overrides={"public.t": TableOptions(types={"c": "time"})})
    world.sync()
    assert 'types={"c": "text"}' in world.reason("t")
    change(world, "UPDATE t SET c = '01:02:03.5'")
    assert time_type(world) == "time"
    world.assert_equal()


def test_a_time_column_that_exists_keeps_its_type_until_text_is_chosen(world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(IcebergTarget, "map_type", lambda _, type_, key: schemas.nearest(type_))
        start(world, columns="c time(3)", values="'01:02:03.5'")
    change(world, "UPDATE t SET c = '04:05' WHERE id = 1", "ALTER TABLE t ADD d time, ALTER c TYPE time(6)")
    assert (time_type(world), world.target.columns("t")["d"].type, loads(world)) == ("time", "string", 1)
    world.hook.reload(["public.t"])
    world.hook.teardown()
    world.sync()
    assert time_type(world) == "time"
    assert world.target.rows("t", "c") == [("01:02:03.5",), ("04:05:00",)]
    world.subscribe(overrides={"public.t": TableOptions(types={"c": "text"})})
    world.sync()
    assert time_type(world) == "string"
    world.assert_equal()


@pytest.mark.parametrize("name", ["a_x20b", "__filename", "_deleted"])
@pytest.mark.parametrize("added", [False, True], ids=["created", "added"])
def test_a_name_that_a_reader_cannot_take_is_refused_and_the_remedy_works(world, name, added):
    start(world, columns='"a b" int' + ("" if added else f", {name} int"), values="1" if added else "1, 2")
    if added:
        change(world, f"ALTER TABLE t ADD {name} int DEFAULT 2")
    assert world.states() == {"public.t": "error"}
    assert name in world.reason("t") and "column_names" in world.reason("t")
    world.subscribe(overrides={"public.t": TableOptions(column_names={name: "other"})})
    world.sync()
    world.assert_equal()


def test_a_flag_that_spark_reserves_is_refused_and_the_remedy_works(world):
    world.subscribe(overrides={"public.t": TableOptions(deleted_flag="_deleted")})
    change(world, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    assert 'TableOptions(deleted_flag="_is_deleted")' in world.reason("t") and not on_disk(world)
    world.subscribe(overrides={"public.t": TableOptions(deleted_flag="_is_deleted")})
    world.sync()
    assert world.target.rows("t") == [(1, False)]


def test_the_order_of_a_keys_columns_makes_no_new_schema(world):
    world.sql("CREATE TABLE t (id int, tenant int, v int, PRIMARY KEY (tenant, id))")
    for number in range(3):
        change(world, f"INSERT INTO t VALUES ({number}, 1, 1)")
        world.assert_equal()
    schema = world.target.table("t").schema()
    assert len(world.target.table("t").schemas()) == 1
    assert schemas.same(schema, schema.model_copy(update={"identifier_field_ids": schema.identifier_field_ids[::-1]}))
