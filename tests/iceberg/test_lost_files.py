"""A table whose files are gone is mended, and says what was lost."""

import pytest
from pyiceberg.manifest import ManifestContent

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import Problem
from tests.iceberg.helpers import churn, live, local, start
from tests.policy.helpers import events

FILES = ["data file", "cut data file", "delete file", "manifest", "delete manifest", "manifest list"]


def lose(world, what):
    table = world.target.table("t")
    snapshot = table.current_snapshot()
    data, deletes = live(world)
    manifests = {m.content: m.manifest_path for m in snapshot.manifests(table.io)}
    largest = max(data, key=lambda path: local(path).stat().st_size)
    path = {
        "data file": largest,
        "cut data file": largest,
        "delete file": min(deletes, default=None),
        "manifest": manifests[ManifestContent.DATA],
        "delete manifest": manifests.get(ManifestContent.DELETES),
        "manifest list": snapshot.manifest_list,
    }[what]
    local(path).write_bytes(b"PAR1") if what == "cut data file" else local(path).unlink()


@pytest.mark.parametrize("what", FILES)
def test_a_reload_mends_the_table_and_tells_of_kept_values_that_are_lost(world, what):
    world.configure(range_megabytes=0.01 if what in ("manifest", "delete file") else 128)
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text, old text)")
    world.sql("INSERT INTO t SELECT n, md5(n::text), 'first' FROM generate_series(1, 100) n")
    world.sync()
    world.sql("UPDATE t SET old = 'second' WHERE id = 1")
    world.sync()
    world.sql("ALTER TABLE t DROP old; UPDATE t SET v = 'x' WHERE id = 2")
    world.sync()
    before = world.target.rows("t", "id", "old")
    lose(world, what)
    world.hook.reload(["public.t"])
    world.assert_equal()
    after, told = world.target.rows("t", "id", "old"), events(world, "files_lost")
    if what.startswith("delete"):
        assert (after, told) == (before, [])
    elif what.startswith("manifest"):
        assert after == before
        assert "kept columns old were taken from an earlier snapshot" in told[0].message
    else:
        assert after[:2] == before[:2] and {old for _, old in after[2:]} == {None}
        assert "kept columns old are lost" in told[0].message
    world.configure(snapshot_days=0)
    world.hook.maintain()
    [snapshot] = world.target.table("t").snapshots()
    assert snapshot.summary["total-records"] == "100"
    world.assert_equal()


@pytest.mark.parametrize("capture", ["log", "compare"])
@pytest.mark.parametrize("what", ["data file", "manifest"])
def test_a_cycle_that_misses_a_file_mends_the_table(world, capture, what):
    world.subscribe(capture=capture)
    start(world, 100)
    lose(world, what)
    churn(world, 1)
    world.assert_equal()


def test_deleted_rows_and_lists_outlive_a_lost_manifest_of_deletes(world):
    world.subscribe(overrides={"public.t": TableOptions(synced_at="at", deleted_flag="gone")})
    world.sql("CREATE TABLE t (id int PRIMARY KEY, tags text[], fee numeric)")
    world.settle("INSERT INTO t SELECT n, ARRAY[n::text, NULL], n / 4.0 FROM generate_series(1, 9) n")
    world.settle("DELETE FROM t WHERE id = 1; UPDATE t SET tags = '{}' WHERE id = 2; UPDATE t SET fee = fee")
    before = world.target.rows("t")
    lose(world, "delete manifest")
    world.hook.reload(["public.t"])
    assert world.target.rows("t") == before and len(before) == 9
    assert events(world, "files_lost") == []


def test_an_idle_table_without_its_manifest_list_is_reloaded(world):
    start(world, 10)
    lose(world, "manifest list")
    world.sync()
    world.assert_equal()


def test_upkeep_that_misses_a_file_says_so(world):
    start(world, 100)
    # Upkeep rewrites the file once more than 2% of it is deleted.
    churn(world, 2)
    lose(world, "data file")
    with pytest.raises(Problem, match=r"is gone or damaged\. Reload the table"):
        world.hook.maintain()
