"""No file that a commit uses is deleted, and a purge deletes all the others."""

import json
from contextlib import closing

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.errors import Problem, TableError
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.iceberg import cleanup
from airflow_ddl_provider.targets.iceberg.commits import IcebergCommit
from airflow_ddl_provider.targets.iceberg.target import IcebergTarget
from tests.iceberg.helpers import (
    age,
    churn,
    compact_as_another_engine,
    live,
    local,
    on_disk,
    set_properties,
    stage_all_ranges,
    start,
)
from tests.policy.helpers import places_holding
from tests.promises.workers import Worker


@pytest.mark.parametrize("since", ["a rename", "a new table in its folder", "another load"])
def test_discarding_a_load_that_was_published_after_all_deletes_nothing(world, monkeypatch, since):
    writes, commit = [], IcebergTarget.commit
    monkeypatch.setattr(IcebergTarget, "commit", lambda self, write: writes.append(write) or commit(self, write))
    world.configure(range_megabytes=0.04)
    start(world)
    if since == "another load":
        world.hook.reload(["public.t"])
    else:
        world.sql("ALTER TABLE t RENAME TO u")
        world.sync()
    if since == "a new table in its folder":
        # A REST catalog's default folder is the table's name, and a renamed table keeps its folder.
        renamed = world.target.table("u")
        renamed.catalog.create_table((*renamed.name()[:-1], "t"), renamed.schema(), renamed.location())
    files, staged = on_disk(world), writes[0].staged
    with closing(open_target(endpoint(world.subscription.target_conn_id))) as target:
        target.discard(staged)
        target.withdraw(staged.handle, staged.receipts[0])
    assert on_disk(world) == files
    world.sync()
    world.assert_equal()


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_first_load_that_was_published_into_a_table_with_another_folder_keeps_its_files(world):
    create_hush(world, staged=True)
    world.sync()
    table = world.target.table("t")
    table.catalog.drop_table(table.name())
    world.sql("UPDATE t SET v = 'new'")
    stage_all_ranges(world)
    table.catalog.register_table(("public", "t"), table.metadata_location)
    assert Worker(world, at="after Target.commit").join()
    world.sync()
    world.assert_equal()


@pytest.mark.parametrize("first", [True, False], ids=["first load", "reload"])
def test_a_load_that_is_given_up_leaves_no_file(world, first):
    world.configure(range_megabytes=0.04)
    world.sql("CREATE TABLE t AS SELECT n AS id, md5(n::text) AS v FROM generate_series(1, 1000) n")
    world.sql("ALTER TABLE t ADD PRIMARY KEY (id)")
    if not first:
        world.sync()
        world.sql("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED")
    before = on_disk(world)
    stage_all_ranges(world)
    assert on_disk(world) > before
    world.hook.teardown()
    assert on_disk(world) == before


def test_a_publication_that_arrives_after_its_load_was_given_up_fails(world, monkeypatch):
    world.configure(range_megabytes=0.04)
    start(world)
    world.sql("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED")
    stage_all_ranges(world)
    late = []

    def time_out(commit):
        late.append(commit)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(IcebergCommit, "send", time_out)
        with pytest.raises(Problem, match="TimeoutError"):
            world.sync()
    world.hook.teardown()
    with pytest.raises(Exception, match=r"(?i)requirement failed"):
        late[0].send()
    assert len(world.target.rows("t")) == 1000


def test_a_late_publication_over_someone_elses_write_finds_its_files(world, monkeypatch):
    world.configure(range_megabytes=0.04)
    start(world)
    world.target.table("t").delete("id = 1")
    world.sql("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED")
    stage_all_ranges(world)
    late = []

    def time_out(commit):
        late.append(commit)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(IcebergCommit, "send", time_out)
        with pytest.raises(Problem, match="TimeoutError"):
            world.sync()
    world.hook.teardown()
    late[0].send()
    assert len(world.target.rows("t")) == 1000


def test_a_table_that_is_moved_away_during_its_reload_keeps_its_files(world):
    world.configure(range_megabytes=0.04)
    start(world)
    world.sql("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED")
    stage_all_ranges(world)
    table = world.target.table("t")
    table.catalog.create_namespace("backup")
    moved = table.catalog.rename_table(table.name(), ("backup", "t"))
    world.sync()
    age(world)
    world.hook.maintain()
    assert moved.scan().to_arrow().num_rows == 1000
    world.assert_equal()


def test_a_commit_that_really_loses_a_race_leaves_no_file(world, monkeypatch):
    start(world, 100)
    lost, send = [], IcebergCommit.send

    def lose_the_race(commit):
        monkeypatch.undo()
        lost.extend(commit.files.written)
        compact_as_another_engine(world)
        send(commit)

    monkeypatch.setattr(IcebergCommit, "send", lose_the_race)
    churn(world, 1)
    assert lost and not any(local(path).exists() for path in lost)
    world.assert_equal()


def keep_a_secret(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text, old text); INSERT INTO t VALUES (1, 'a', 'hush')")
    world.sync()
    world.sql("ALTER TABLE t DROP old; INSERT INTO t VALUES (2, 'b')")
    world.sync()


@pytest.mark.parametrize("obstacle", ["audit", "gc.enabled=false"])
def test_a_purge_that_is_refused_changes_nothing(world, obstacle):
    keep_a_secret(world)
    table = world.target.table("t")
    if obstacle == "audit":
        table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()
    else:
        set_properties(world, **{"gc.enabled": "false"})
    before = set(world.target.warehouse.rglob("*"))
    with pytest.raises(TableError, match=obstacle):
        world.hook.purge(["public.t"])
    assert set(world.target.warehouse.rglob("*")) == before
    assert world.target.rows("t", "old") == [("hush",), (None,)]


@pytest.mark.parametrize("dropped", [False, True], ids=["active", "dropped at the source"])
def test_a_purge_erases_the_files_of_a_killed_worker_too(world, monkeypatch, dropped):
    keep_a_secret(world)
    world.sql("UPDATE t SET v = 'c'")
    with monkeypatch.context() as patch:
        patch.setattr(IcebergCommit, "send", lambda _: 1 / 0)
        world.sync()
    world.sync()
    if dropped:
        world.sql("DROP TABLE t")
        world.sync()
    world.hook.purge(["public.t"])
    assert places_holding(world.target, "hush") == []
    assert world.target.rows("t") == [(1, "c"), (2, "c")]
    assert on_disk(world) == live(world)[0]


def test_a_purge_that_dies_after_expiring_the_snapshots_is_finished_by_the_next(world, monkeypatch):
    keep_a_secret(world)
    monkeypatch.setattr(cleanup, "listing", lambda *_: {})
    with monkeypatch.context() as patch:
        patch.setattr(cleanup, "delete_unused", lambda *_: 1 / 0)
        with pytest.raises(TableError):
            world.hook.purge(["public.t"])
    assert places_holding(world.target, "hush")
    world.hook.purge(["public.t"])
    assert places_holding(world.target, "hush") == []
    assert not list(world.target.warehouse.rglob("*-erasing.json"))


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_new_id_for_the_connection_of_a_sql_catalog_makes_no_second_table(world, monkeypatch):
    start(world, 10)
    monkeypatch.setenv("AIRFLOW_CONN_RENAMED", json.dumps(world.target.connection))
    world.subscribe(target_conn_id="renamed")
    world.sync()
    assert world.states() == {"public.t": "error"}
    assert f"Give the connection the id {world.name}_target again" in world.reason("t")
    world.subscribe()
    world.sync()
    world.assert_equal()


def stage_a_first_load(world):
    """Stages rows that the source then loses."""
    create_hush(world, staged=True)
    stage_all_ranges(world)
    world.sql("DELETE FROM t")


def create_hush(world, staged=False):
    world.configure(range_megabytes=0.04 if staged else 100)
    world.sql("CREATE TABLE t AS SELECT n AS id, 'hush' AS v FROM generate_series(1, 3000) n")
    world.sql("ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t")


def in_catalog(world, statement):
    with world.target.catalog.engine.begin() as connection:
        connection.exec_driver_sql(statement)


@pytest.mark.usefixtures("on_sql_catalog")
@pytest.mark.parametrize("staged", [False, True], ids=["one piece", "ranges"])
def test_a_creation_that_the_catalog_refuses_leaves_no_rows(world, monkeypatch, staged):
    create_hush(world, staged)
    write = SqlCatalog._write_metadata
    monkeypatch.setattr(SqlCatalog, "_write_metadata", lambda _, *a, **k: write(*a, **k) or refuse())
    world.sync()
    assert list(world.target.warehouse.rglob("*.metadata.json")) and world.states() == {"public.t": "error"}
    world.sql("DROP TABLE t")
    world.sync()
    assert places_holding(world.target, "hush") == []


@pytest.mark.usefixtures("on_sql_catalog")
@pytest.mark.parametrize("then", ["DELETE FROM t", "DROP TABLE t", "teardown"])
def test_a_worker_that_is_killed_before_it_creates_the_table_leaves_no_rows(world, then):
    create_hush(world)
    assert Worker(world, at="before Iceberg.send").join()
    assert places_holding(world.target, "hush")
    if then == "teardown":
        world.hook.teardown()
    else:
        world.sql(then)
        world.sync()
    assert places_holding(world.target, "hush") == []


@pytest.mark.usefixtures("on_sql_catalog")
@pytest.mark.parametrize("staged", [False, True], ids=["one piece", "ranges"])
def test_a_table_that_is_moved_away_before_we_hear_of_its_creation_keeps_its_files(world, staged):
    create_hush(world, staged)
    assert Worker(world, at="after Target.commit").join()
    in_catalog(world, "CREATE TABLE elsewhere AS SELECT * FROM iceberg_tables")
    in_catalog(world, "DELETE FROM iceberg_tables")
    files = on_disk(world)
    world.hook.teardown()
    assert files and on_disk(world) == files


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_creation_that_times_out_keeps_its_files_though_no_table_has_its_name(world, monkeypatch):
    create_hush(world)
    commit_table = SqlCatalog.commit_table

    def land_and_time_out(catalog, table, *arguments):
        monkeypatch.setattr(SqlCatalog, "commit_table", commit_table)
        commit_table(catalog, table, *arguments)
        catalog.rename_table(table.name(), ("public", "moved"))
        raise TimeoutError

    monkeypatch.setattr(SqlCatalog, "commit_table", land_and_time_out)
    world.sync()
    assert len(world.target.rows("t")) == len(world.target.rows("moved")) == 3000


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_worker_whose_folder_was_emptied_meanwhile_creates_no_table_from_it(world, monkeypatch):
    create_hush(world)
    add_snapshot = IcebergCommit.add_snapshot

    def lose_files(commit, *arguments):
        monkeypatch.setattr(IcebergCommit, "add_snapshot", add_snapshot)
        cleanup.delete(commit.files.io, commit.files.written)
        add_snapshot(commit, *arguments)

    monkeypatch.setattr(IcebergCommit, "add_snapshot", lose_files)
    world.sync()
    world.assert_equal()


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_first_commit_with_nowhere_to_write_does_not_hold_up_a_teardown(world):
    create_hush(world)
    world.change_connection("target", extra={"type": "sql"})
    world.sync()
    assert world.states() == {"public.t": "error"}
    world.hook.teardown()
    assert world.states() == {}


def refuse(*_, **__):
    raise PermissionError


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_first_load_that_cannot_be_listed_fails_erase_and_purge_until_it_is_deleted(world, monkeypatch):
    stage_a_first_load(world)
    with monkeypatch.context() as patch:
        patch.setattr(cleanup, "FileSelector", refuse)
        with pytest.raises(Problem, match="may not list"):
            world.hook.erase("public.t", [1])
        world.sync()
        with pytest.raises(Problem, match=r"(?s)staging area.*may not list"):
            world.hook.purge(["public.t"])
    assert places_holding(world.target, "hush")
    world.hook.purge(["public.t"])
    assert places_holding(world.target, "hush") == []


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_purge_gives_up_a_first_load(world):
    stage_a_first_load(world)
    assert places_holding(world.target, "hush")
    world.hook.purge(["public.t"])
    assert places_holding(world.target, "hush") == []
    world.settle("INSERT INTO t VALUES (1, 'new')")


@pytest.mark.usefixtures("on_sql_catalog")
def test_a_teardown_drops_the_slot_and_fails_until_a_first_load_is_deleted(world, monkeypatch):
    stage_a_first_load(world)
    with monkeypatch.context() as patch:
        patch.setattr(cleanup, "FileSelector", refuse)
        with pytest.raises(Problem, match=r"(?s)may not list.*tear down again"):
            world.hook.teardown()
    assert world.sql("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()") == []
    assert places_holding(world.target, "hush")
    world.hook.teardown()
    assert places_holding(world.target, "hush") == []
