"""The `fs` target: its files, replayed into an empty database, give the source's rows."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import SetupError, TableError

MIGRATIONS = [
    "INSERT INTO t VALUES (3, E'it''s \\\\ :x\\n\\\\.\\r\\n-- é', 0.1, '\\x00ff'), (4, NULL, 'NaN', '')",
    "ALTER TABLE t ADD tier int NOT NULL DEFAULT 5; UPDATE t SET v = 'B' WHERE id = 2",
    "ALTER TABLE t RENAME v TO w; DELETE FROM t WHERE id = 4",
    "ALTER TABLE t DROP b; UPDATE t SET id = 30 WHERE id = 1",
    "ALTER TABLE t ALTER tier TYPE bigint USING tier * 10000000000",
    "ALTER TABLE t ALTER tier TYPE text; ALTER TABLE t ALTER f TYPE numeric(5, 2)",
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tier, id)",
    "UPDATE t SET id = id + 100",
    'ALTER TABLE t RENAME TO "../u\n;"',
    "CREATE TABLE bag (v int); INSERT INTO bag VALUES (1), (1), (2)",
    "DELETE FROM bag WHERE v = 2",
]

DIE_AT_A_RENAME = """
import os, pathlib, signal, sys
from airflow_ddl_provider import Subscription
from airflow_ddl_provider.hooks import SubscriptionHook

real, left = pathlib.Path.replace, [int(sys.argv[2])]
def replace(path, target):
    left[0] -= 1
    if left[0] < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(path, target)
pathlib.Path.replace = replace
SubscriptionHook(Subscription.model_validate_json(sys.argv[1])).sync()
"""


class Files:
    """Points a world's target connection at a folder, and replays that into the world's target database."""

    def __init__(self, world, folder, dialect):
        self.world, self.folder, self.dialect, self.replayed = world, folder, dialect, []
        folder.mkdir()
        world.change_connection("target", conn_type="fs", extra={"path": str(folder), "dialect": dialect})

    def names(self):
        return sorted(path.name for path in self.folder.glob("*.sql"))

    def sync(self):
        self.world.sync()
        return self.replay()

    def replay(self):
        assert self.names()[: len(self.replayed)] == self.replayed
        new, target = self.names()[len(self.replayed) :], self.world.target
        if self.dialect == "sqlite":
            with closing(sqlite3.connect(target.connection["host"], isolation_level=None)) as connection:
                for name in new:
                    connection.executescript((self.folder / name).read_bytes().decode())
        elif new:
            files = [f"--file={self.folder / name}" for name in new]
            done = target.server.psql(target.database, "--set=ON_ERROR_STOP=1", *files)
            assert done.returncode == 0, done.stderr
        self.replayed += new
        self.world.assert_equal()
        return new


@pytest.fixture(params=["postgresql", "sqlite"])
def files(request, make_world, tmp_path, source_kind):
    world = make_world(source=source_kind, target=request.param.removesuffix("ql"))
    return Files(world, tmp_path / "out", request.param)


def create(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text, f float8, b bytea)")
    world.sql("INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b')")


@pytest.mark.parametrize("megabytes", [128, 0.004], ids=["in the cycle", "by ranges"])
def test_replaying_the_files_gives_the_source_through_migrations_and_a_reload(files, megabytes):
    files.world.configure(range_megabytes=megabytes)
    create(files.world)
    files.sync()
    for number, migration in enumerate(MIGRATIONS):
        files.world.sql(migration)
        files.sync()
        if number == 3:
            files.world.hook.reload(["public.t"])
            files.replay()
            assert (3, b"\x00\xff") in files.world.target.rows("t", "id", "b")
    assert {path.parent for path in files.folder.parent.rglob("*.sql")} == {files.folder}


def test_a_schema_change_is_transaction_minus_one_ahead_of_the_first_row_that_needs_it(files):
    create(files.world)
    files.sync()
    files.world.sql("ALTER TABLE t ADD extra int; INSERT INTO t (id, extra) VALUES (5, 6)")
    change, rows = files.sync()
    assert change.endswith("_tx_-1.sql") and not rows.endswith("_tx_-1.sql")
    text = (files.folder / change).read_text()
    assert text.startswith("-- Schema change") and "ADD COLUMN" in text and "INSERT" not in text
    assert files.sync() == []


def test_a_detached_partition_leaves(files):
    files.world.sql("""
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
        INSERT INTO p VALUES (1), (2)
    """)
    files.sync()
    files.world.sql("DROP TABLE p1")
    files.sync()
    assert files.world.target.rows("p") == [(2,)]


@pytest.mark.parametrize("source_kind", ["sqlite"])
def test_a_compared_table_gives_only_the_rows_that_differ(files):
    files.world.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, f real)")
    files.world.sql("INSERT INTO t VALUES (1, 'steady', 1e-300), (2, 'b', 0.3), (3, 'c', 9e999)")
    files.sync()
    files.world.sql("UPDATE t SET v = 'B' WHERE id = 2; DELETE FROM t WHERE id = 3")
    [name] = files.sync()
    assert "steady" not in (files.folder / name).read_text()
    assert files.sync() == []


@pytest.mark.slow
@pytest.mark.parametrize("files", ["postgresql"], indirect=True)
@pytest.mark.parametrize("renames", [0, 2])
def test_a_commit_is_whole_or_absent_after_a_kill(files, renames):
    create(files.world)
    files.sync()
    files.world.sql("ALTER TABLE t ADD n int NOT NULL DEFAULT 1; INSERT INTO t (id) VALUES (7)")
    command = [sys.executable, "-c", DIE_AT_A_RENAME, files.world.subscription.model_dump_json(), str(renames)]
    assert subprocess.run(command, capture_output=True).returncode == -9
    assert all((files.folder / name).read_text().endswith("COMMIT;\n") for name in files.names())
    assert len(files.sync()) == 2


def test_purge_names_the_files_that_may_hold_kept_values(files):
    create(files.world)
    files.sync()
    files.world.sql("ALTER TABLE t DROP v")
    files.sync()
    with pytest.raises(TableError, match="Delete them once they have been replayed"):
        files.world.hook.purge(["public.t"])
    files.replay()
    assert "v" not in files.world.target.columns("t")
    [event] = [event for event in files.world.hook.events() if event.kind == "purged"]
    assert "but their values remain: v." in event.message


def test_a_wrong_folder_or_dialect_is_named(files):
    create(files.world)
    files.world.change_connection("target", conn_type="fs", extra={"path": str(files.folder), "dialect": "cobol"})
    with pytest.raises(SetupError, match="cobol"):
        files.world.sync()
    files.world.change_connection("target", conn_type="fs", extra={"path": str(files.folder / "nowhere")})
    with pytest.raises(SetupError, match="nowhere"):
        files.world.sync()


def test_synced_at_moves_in_the_rows_that_changed_and_what_files_cannot_do_is_refused(files):
    world = files.world
    create(world)
    world.sql("CREATE TABLE bag (v int); CREATE TABLE soft (id int PRIMARY KEY)")
    options = {"public.*": TableOptions(synced_at="at"), "public.soft": TableOptions(deleted_flag="gone")}
    world.subscribe(overrides=options)
    world.assert_equal = lambda: None
    files.sync()
    assert "Leave out synced_at" in world.reason("bag") and "Leave out deleted_at" in world.reason("soft")
    [(_, first), (_, also_first)] = world.target.rows("t", "id", "at")
    world.sql("UPDATE t SET v = 'B' WHERE id = 2")
    world.hook.reload(["public.t"])
    files.replay()
    [(_, second), unchanged] = world.target.rows("t", "v", "at")
    assert unchanged == ("a", first) and first == also_first < second
    world.sql("ALTER TABLE t ADD tier int DEFAULT 5")
    files.sync()
    assert [at > second for (at,) in world.target.rows("t", "at")] == [True, True]
    assert [name for name in files.names() if "_t-" not in name] == []
