"""Table properties from the options, and copy-on-write."""

import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from airflow_ddl_provider import TableOptions
from tests.iceberg.helpers import churn, delete_files_by_snapshot, live, local, set_properties, stage_all_ranges, start

COPY_ON_WRITE = {"write.merge.mode": "copy-on-write"}


def ask_for(world, properties, **options):
    world.subscribe(overrides={"public.t": TableOptions(properties=properties, **options)})


def planned(world):
    return [statement for plan in world.hook.plan() for statement in plan.statements]


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ({"ddl_provider.stamp": ""}, "our own record"),
        ({"Format-Version": "3"}, "only version 2"),
        ({"write.data.path": "s3://elsewhere"}, "Set the warehouse"),
        ({"s3.secret-access-key": "x"}, "connection's extra"),
        ({"comment": "x"}, "copied from the source"),
        ({"write.merge.mode": "copy_on_write"}, "Choose copy-on-write or merge-on-read"),
        ({"Write.Merge.Mode ": "copy-on-write"}, "Write 'write.merge.mode'"),
        ({"write.format.default": "orc"}, "Choose parquet"),
        ({"gc.enabled": "no"}, "Choose true or false"),
        ({"write.target-file-size-bytes": "128MB"}, "whole number of at least"),
        ({"write.parquet.compression-codec": "gzip", "write.parquet.compression-level": "19"}, "gzip has no level 19"),
    ],
)
def test_a_property_that_cannot_be_set_is_refused_at_parse_time(properties, words):
    with pytest.raises(ValidationError, match=f"(?s)properties.*{words}"):
        TableOptions(properties=properties)


def test_properties_are_set_changed_and_removed_and_those_of_others_stay(world):
    tidy, alter = "write.metadata.delete-after-commit.enabled", 'ALTER TABLE "public"."t"'
    ask_for(world, {"team": "it's", "tier": "1", tidy: "False"})
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    assert planned(world)[1] == f"{alter} SET TBLPROPERTIES ('team' = 'it''s', 'tier' = '1', '{tidy}' = 'false')"
    world.sync()
    assert world.target.table("t").properties.items() >= {"team": "it's", "tier": "1", tidy: "false"}.items()
    set_properties(world, theirs="x")
    ask_for(world, {"tier": "2"})
    assert planned(world) == [
        f"{alter} SET TBLPROPERTIES ('{tidy}' = 'true', 'tier' = '2')",
        f"{alter} UNSET TBLPROPERTIES ('team')",
    ]
    world.settle("INSERT INTO t VALUES (2)")
    table = world.target.table("t")
    assert [table.properties.get(name) for name in ("team", "tier", tidy, "theirs")] == [None, "2", "true", "x"]
    assert (len(table.snapshots()), planned(world), world.loads()) == (2, [], {"public.t": 1})


def test_the_writer_and_upkeep_follow_the_properties(world):
    world.configure(range_megabytes=1, snapshot_days=0)
    sizes = {"write.target-file-size-bytes": "100000", "write.parquet.row-group-size-bytes": "70000"}
    ask_for(world, sizes | {"write.parquet.compression-codec": "GZIP", "history.expire.min-snapshots-to-keep": "2"})
    start(world, 20_000)
    footers = [pq.read_metadata(local(path)) for path in live(world)[0]]
    assert {footer.row_group(0).column(0).compression for footer in footers} == {"GZIP"}
    assert max(local(path).stat().st_size for path in live(world)[0]) < 170_000
    assert max(footer.num_row_groups for footer in footers) > 1
    churn(world, 2)
    world.hook.maintain()
    assert len(world.target.table("t").snapshots()) == 2
    ask_for(world, {"history.expire.max-snapshot-age-ms": "3600000"})
    world.settle()
    world.hook.maintain()
    assert len(world.target.table("t").snapshots()) > 2


def test_with_copy_on_write_no_snapshot_has_a_delete_file(world):
    world.configure(range_megabytes=0.02)
    ask_for(world, COPY_ON_WRITE, partition_by=["bucket(2, id)"])
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text, old int)")
    world.sql("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 500) n; ANALYZE t")
    stage_all_ranges(world)
    world.settle("UPDATE t SET v = 'during the load' WHERE id = 1; DELETE FROM t WHERE id = 2")
    world.settle("UPDATE t SET v = 'later' WHERE id = 3; DELETE FROM t WHERE id = 499; ALTER TABLE t DROP old")
    world.settle("ALTER TABLE t DROP CONSTRAINT t_pkey")
    world.settle("DELETE FROM t WHERE id = 4")
    world.hook.maintain()
    counts = delete_files_by_snapshot(world)
    assert len(counts) >= 4 and not any(counts)
    world.assert_equal()


def test_turning_copy_on_write_on_rewrites_only_the_files_that_have_deletes(world):
    start(world)
    [hit] = live(world)[0]
    churn(world, 1)
    before = live(world)[0]
    ask_for(world, COPY_ON_WRITE)
    world.settle()
    assert before - live(world)[0] == {hit}
    assert delete_files_by_snapshot(world) == [0, 2, 0]
    ask_for(world, {})
    world.settle("DELETE FROM t WHERE id = 7")
    assert live(world)[1] and world.loads() == {"public.t": 1}
    # The property counts whoever has set it.
    set_properties(world, **COPY_ON_WRITE)
    world.hook.maintain()
    assert delete_files_by_snapshot(world)[-1] == 0
    world.assert_equal()
