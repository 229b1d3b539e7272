"""What the Iceberg tests share."""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from pyiceberg.io.pyarrow import PyArrowFile
from pyiceberg.table.snapshots import Operation

from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit, files_of
from airflow_ddl_provider.targets.iceberg.schemas import layout_of
from airflow_ddl_provider.targets.iceberg.snapshots import Delta


def start(world, rows=1000):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    world.sql("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, %s) n", [rows])
    world.sync()


def churn(world, cycles):
    for number in range(cycles):
        world.sql("UPDATE t SET v = random() WHERE id %% 50 = %s", [number])
        world.sync()


def live(world):
    """The data files and the delete files of the current snapshot."""
    tasks = list(world.target.table("t").scan().plan_files())
    return {task.file.file_path for task in tasks}, {file.file_path for task in tasks for file in task.delete_files}


def delete_files_by_snapshot(world):
    """For each snapshot, oldest first, how many manifests of delete files and how many such files it lists."""
    table, counts = world.target.table("t"), []
    for snapshot in table.snapshots():
        manifests = snapshot.manifests(table.io)
        entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io, False)]
        counts.append(sum(m.content != 0 for m in manifests) + sum(e.data_file.content != 0 for e in entries))
    return counts


def on_disk(world):
    return {path.as_uri() for path in world.target.warehouse.rglob("*.parquet")}


@contextmanager
def opened_files():
    """Yields a list, which gets the path of each file that is opened for reading."""
    paths, open_ = [], PyArrowFile.open
    with patch.object(PyArrowFile, "open", lambda file, *a, **k: paths.append(file.location) or open_(file, *a, **k)):
        yield paths


def age(world):
    long_ago = time.time() - 30 * 86_400
    for path in world.target.warehouse.rglob("*"):
        os.utime(path, (long_ago, long_ago))


def compact_as_another_engine(world):
    """A `replace` snapshot that leaves the table's properties alone."""
    table = world.target.table("t")
    commit, slots = IcebergCommit(table, files_of(table)), layout_of(None, table.schema(), 0).columns
    rows = (batch for part in commit.contents.parts() for batch in commit.files.read(part, slots))
    commit.add_snapshot(Delta(commit.files.write(rows, slots), commit.contents.files()), Operation.REPLACE)
    commit.updates.pop()
    commit.send()


def local(uri):
    return Path(uri.removeprefix("file://"))


def set_properties(world, **properties):
    with world.target.table("t").transaction() as transaction:
        transaction.set_properties(properties)


def stage_all_ranges(world):
    """Begins the loads that are owed, and stages their ranges without publishing them."""
    world.hook.sync(run_loads=False)
    ranges = world.hook.pending_ranges()
    assert len(ranges) > 1
    for ref in ranges:
        world.hook.load_range(ref)
