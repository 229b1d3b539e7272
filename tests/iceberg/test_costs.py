"""A few changed rows cost few requests, and a look-up by UUID reads little."""

from collections import Counter

import pyarrow.parquet as pq
import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.targets.iceberg import files, merge, properties
from tests.iceberg.helpers import churn, live, start
from tests.support.s3 import CountingS3


@pytest.mark.slow
@pytest.mark.usefixtures("on_sql_catalog")
def test_small_files_in_s3_take_one_request_and_their_loss_is_noticed(world):
    with CountingS3() as server:
        world.target.connection["extra"] |= server.properties
        world.change_connection("target")
        start(world, 100)
        server.reset()
        churn(world, 2)
        assert "POST" not in dict(server.requests)
        assert (
            max(Counter(path for method, path in server.requests if method == "GET" and ".json" in path).values()) == 1
        )
        heads, gets = (Counter(path for method, path in server.requests if method == m) for m in ("HEAD", "GET"))
        assert heads == gets
        table = world.target.table("t")
        for manifest in table.current_snapshot().manifests(table.io):
            assert manifest.manifest_length == len(table.io.new_input(manifest.manifest_path))
        table.io.delete(min(live(world)[1]))
        churn(world, 1)
        rows = world.target.table("t").scan().to_arrow().to_pylist()
        assert sorted(tuple(row.values()) for row in rows) == world.sql("SELECT * FROM t ORDER BY id")
        assert world.loads() == {"public.t": 2}
        world.sync()
        table.io.delete(table.refresh().metadata_location)
        world.sync()
        assert "metadata file" in world.reason("t")


@pytest.mark.parametrize("key", ["id", "id, n"])
def test_a_uuid_key_is_looked_for_in_one_row_group(world, monkeypatch, key):
    monkeypatch.setattr(properties, "SORTED_GROUP_ROWS", 100)
    monkeypatch.setattr(files, "SORTING_BYTES", 1 << 20)
    world.sql(f"CREATE TABLE t (id uuid, n int, v text, PRIMARY KEY ({key}))")
    world.settle("INSERT INTO t SELECT md5(n::text)::uuid, n FROM generate_series(1, 1000) n")
    groups, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *given, **how: groups.append(given[1]) or read(*given, **how)
    )
    world.change("UPDATE t SET v = 'x' WHERE n = 7")
    assert len(groups) == 1
    world.settle("UPDATE t SET v = 'y' WHERE n % 9 = 0; DELETE FROM t WHERE n % 50 = 1")
    world.hook.maintain()
    groups.clear()
    world.change("DELETE FROM t WHERE n = 8")
    assert len(groups) == 1
    world.assert_equal()


@pytest.mark.parametrize(
    "options",
    [TableOptions(partition_by=["bucket(4, id)"]), TableOptions(properties={"write.target-file-size-bytes": "65536"})],
    ids=["partitions", "file size"],
)
def test_files_that_were_folded_are_not_folded_again_in_every_cycle(world, monkeypatch, options):
    monkeypatch.setattr(files, "PARTITIONING_BYTES", 200_000)
    monkeypatch.setattr(merge, "MAX_SMALL_FILES", 3)
    monkeypatch.setattr(merge, "MAX_TINY_FILES", 100)
    world.configure(range_megabytes=0.2)
    world.subscribe(overrides={"*": options}, max_parallel_reads=1)
    world.change(
        "CREATE TABLE t (id int PRIMARY KEY, v bytea)",
        "INSERT INTO t SELECT n, sha512(n::text::bytea) FROM generate_series(1, 9000) n",
    )
    world.change("INSERT INTO t VALUES (0)")
    before = {task.file.file_path for task in world.target.table("t").scan().plan_files()}
    world.change("INSERT INTO t VALUES (-1)")
    assert before <= {task.file.file_path for task in world.target.table("t").scan().plan_files()}
