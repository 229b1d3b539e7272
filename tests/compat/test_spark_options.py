"""Spark reads tables that have sync columns, copy-on-write and each codec."""

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.targets.iceberg import names
from tests.compat.test_spark import make_lake, spark  # noqa: F401
from tests.iceberg.helpers import live, start


def test_sync_columns_then_copy_on_write_in_each_codec(make_lake):  # noqa: F811
    world = make_lake()
    start(world, 9)
    world.change("DELETE FROM t WHERE id = 9")
    sync = {"synced_at": "_synced_at", "deleted_at": "_deleted_at", "deleted_flag": "_is_deleted"}
    for number, codec in enumerate(["zstd", "snappy", "gzip", "uncompressed"], 1):
        mode = "copy-on-write" if number > 2 else "merge-on-read"
        properties = {"write.parquet.compression-codec": codec, "write.merge.mode": mode}
        world.subscribe(overrides={"public.t": TableOptions(properties=properties, **sync)})
        world.change(f"DELETE FROM t WHERE id = {number}")
        rows = world.target.rows("t", "id", "_is_deleted", "_deleted_at", "_synced_at")
        assert [(id_, flag) for id_, flag, _, _ in rows] == [(id_, id_ <= number) for id_ in range(1, 9)]
        assert all(synced and deleted == (synced if flag else None) for _, flag, deleted, synced in rows)
        assert bool(live(world)[1]) == (number == 2)


def test_spark_could_not_read_a_flag_named_as_its_own_column(make_lake, monkeypatch):  # noqa: F811
    world = make_lake()
    monkeypatch.setattr(names, "require_readable_by_spark", lambda _: None)
    world.subscribe(overrides={"public.t": TableOptions(deleted_flag="_deleted")})
    start(world, 3)
    world.change("DELETE FROM t WHERE id = 2")
    with pytest.raises(AssertionError, match="names reserved for Iceberg metadata columns"):
        world.target.read("t")
