"""What each release stored opens whole, and causes no reload."""

import json
import sqlite3
from contextlib import ExitStack, closing

import pytest

from airflow_ddl_provider.hooks.connections import endpoint, open_ledger
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.layout import Stamp
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.base import marker_name
from tests.support.servers import ServerMissingError
from tools.database_dumps import Dumps
from tools.store_formats import STORED, databases, open_world, subscribe

every_release = pytest.mark.parametrize("release", sorted(path.name for path in STORED.iterdir()))
#: The files at the top of a release's folder, which only the first has.
first_release = pytest.mark.parametrize("release", ["0.1.0"])
DATABASES = ["postgres", "mysql", "iceberg", "files", "duckdb", "db2"]
STATES = {
    "main.approved": "awaiting_approval",
    "main.dropped": "dropped",
    "main.marked_error": "error",
    "main.marked_refresh": "refresh_required",
    "main.paused": "suspended",
    "main.people": "active",
    "main.rejected": "suspended",
    "main.requested": "awaiting_approval",
    "main.suspect": "awaiting_approval",
    "main.typo*": "error",
    "main.waiting": "awaiting_approval",
}


@pytest.fixture
def restored(tmp_path, servers, release):
    """Makes a world from the files of a case."""
    with ExitStack() as stack:

        def make(case):
            try:
                world = stack.enter_context(open_world(case, tmp_path, servers))
            except ServerMissingError as error:
                pytest.skip(str(error))
            for role, kind in databases(case):
                Dumps(world, STORED / release / case).restore(role, kind)
            subscribe(world, case)
            return world

        yield make


@every_release
@pytest.mark.parametrize("case", DATABASES)
def test_every_kind_of_target_and_ledger_goes_on_where_it_was(restored, case):
    world = restored(case)
    loads, events = world.loads(), world.hook.events()
    assert {"main.paused", "main.people", "main.waiting"} <= set(loads)
    assert [version.number for version in world.hook.history("main.people")] == [1, 2]
    world.sync()
    states = world.states()
    assert [states[f"main.{table}"] for table in ("paused", "people", "waiting")] == [
        "suspended",
        "active",
        "awaiting_approval",
    ]
    assert world.target.rows("paused") == [(1, "kept", "paused")]
    assert "extra" not in world.target.columns("waiting")

    world.hook.approve("main.waiting")
    world.hook.resume("main.paused")
    world.sql("INSERT INTO people VALUES (2, 'p')")
    world.sync()
    world.assert_equal("paused", "waiting")
    assert (world.states()["main.people"], world.target.rows("people")) == ("active", [(1, "kept"), (2, None)])
    assert world.loads() == loads
    assert world.hook.events()[: len(events)] == events


@every_release
@pytest.mark.parametrize("case", ["states", *DATABASES])
def test_a_waiting_plan_can_be_approved_before_any_new_cycle(restored, case):
    world = restored(case)
    loads = world.loads()
    world.hook.approve("main.waiting")
    world.sync()
    world.assert_equal("waiting")
    assert world.loads() == loads


@every_release
def test_every_table_keeps_its_state_and_its_reason(restored):
    world = restored("states")
    assert world.states() == STATES
    held = [table for table in STATES if table not in ("main.approved", "main.requested")]
    reasons, loads, seen = [world.reason(table) for table in held], world.loads(), len(world.hook.events())
    for table in ("marked_error", "marked_refresh", "rejected", "left"):
        world.sql(f"INSERT INTO {table} (id) VALUES (2)")
    world.sync()
    assert world.states() == STATES | {"main.approved": "active", "main.requested": "active"}
    assert [world.reason(table) for table in held] == reasons
    assert {event.table for event in world.hook.events()[seen:]} == {"main.approved", "main.requested"}
    world.assert_equal("approved", "requested")
    for table in ("marked_error", "marked_refresh", "rejected", "left", "dropped"):
        assert world.target.rows(table) == [(1, "kept", table)]
    assert list(world.target.columns("suspect")) == ["id", "old"]
    assert not [table for table in world.target.tables() if "secret" in table]
    assert world.loads() == loads


@every_release
def test_a_table_that_was_held_back_can_be_released(restored):
    world = restored("states")
    world.hook.resume("main.rejected")
    world.hook.reload(["main.marked_error", "main.marked_refresh"])
    world.sql("CREATE TABLE typo (id integer PRIMARY KEY)")
    world.sync()
    world.hook.approve("main.rejected")
    world.sync()
    world.assert_equal("rejected", "marked_error", "marked_refresh", "typo")
    assert "main.typo*" not in world.states()


@every_release
@pytest.mark.parametrize("case", ["stopped", "stopped_and_resumed"])
def test_a_stopped_subscription_stays_stopped_until_it_is_resumed(restored, case):
    world = restored(case)
    loads = world.loads()
    if case == "stopped":
        world.sync()
        assert world.states() == {"main.changed": "suspended", "main.other": "suspended"}
        assert "A schema change of main.changed stopped the subscription" in world.reason("other")
        assert world.target.rows("other") == [(1, "kept", "other")]
        world.hook.resume("main.*")
    world.sync()
    world.assert_equal()
    assert world.loads() == loads


@every_release
@pytest.mark.parametrize("case", ["mysql_killed_before_rename", "mysql_killed_after_rename"])
def test_an_alter_that_was_cut_short_is_finished_with_no_reload(restored, case):
    world = restored(case)
    loads = world.loads()
    world.sync()
    world.assert_equal()
    assert world.target.rows("people", "id", "code") == [(1, "people")]
    assert world.loads() == loads


@every_release
@pytest.mark.parametrize(
    ("case", "reloads"),
    [("db2_killed_before_alter", 0), ("db2_killed_after_alter", 1), ("mysql_killed_before_alter", 1)],
)
def test_an_alter_whose_rows_were_not_written_reloads_no_more_than_its_release_would(restored, case, reloads):
    world = restored(case)
    world.sync()
    assert world.states() == {"main.people": "active"}
    assert list(world.target.columns("people")) == ["id", "old", "pin", "a", "b"]
    assert world.target.rows("people") == [(1, "kept", "people", 7, None)]
    assert world.loads()["main.people"] <= 1 + reloads


@first_release
def test_a_copy_that_was_cut_short_is_finished_with_its_index_and_grant(restored):
    world = restored("db2_killed_after_drop")
    world.sync()
    world.assert_equal()
    assert world.target.sql("""
        SELECT pg_get_indexdef('theirs'::regclass), has_table_privilege('public', 'people', 'SELECT'),
            (SELECT count(*) FROM pg_tables WHERE tablename LIKE '%copy%')
    """) == [("CREATE INDEX theirs ON public.people USING btree (id DESC)", True, 0)]


@first_release
def test_the_stamps_of_other_databases_are_read_in_their_old_form_until_a_commit_converts_them(restored):
    def own_tables():
        return world.target.sql("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '_ddl%'")

    world = restored("duckdb")
    entry = {"now": {"stamp": None, "at": {"schema": "main", "name": "x"}}, "marks": None, "then": None, "litter": []}
    world.target.sql("INSERT INTO _ddl_stamps VALUES (?, 'marker', ?)", [marker_name("other"), json.dumps(entry)])
    with closing(open_target(endpoint(world.subscription.target_conn_id))) as target:
        stamps = {found.stamp.token for found in target.stamped("main")}
        assert (len(stamps), target.read_marker("main", "other"), own_tables()) == (3, "marker", [("_ddl_stamps",)])
        target.write_marker("main", "another", "new")
        assert {found.stamp.token for found in target.stamped("main")} == stamps
        assert (target.read_marker("main", "other"), own_tables()) == ("marker", [("_ddl_table_stamps",)])


def restore(database, path):
    with closing(sqlite3.connect(database.connection["host"])) as connection:
        connection.executescript(path.read_text())


@first_release
def test_a_subscription_goes_on_where_it_was(make_world, release):
    world = make_world(source="sqlite", target="sqlite")
    for role in ("source", "target", "ledger"):
        restore(getattr(world, role), STORED / release / f"{role}.sql")
    subscribe(world)
    assert world.states() == {"main.paused": "suspended", "main.people": "active", "main.waiting": "awaiting_approval"}
    loads = world.loads()
    world.hook.approve(["main.waiting"])
    world.hook.resume(["main.paused"])
    world.sql("INSERT INTO people VALUES (2, 'p')")
    world.sync()
    world.assert_equal("paused", "waiting")
    assert world.target.rows("people") == [(1, "kept"), (2, None)]
    assert world.loads() == loads


@first_release
def test_the_ledger_of_a_postgres_source_and_its_iceberg_stamp_still_agree(make_world, release):
    world = make_world(source="sqlite", target="sqlite")
    restore(world.ledger, STORED / release / "ledger_of_postgres.sql")
    with closing(open_ledger()) as ledger:
        session = ledger.preview("stored")
        records = {record.name: record for record in session.records.values()}
        [keys] = session.keys(records["public.paused"])
    assert keys.column(0).to_pylist() == ["2"]
    assert records["public.people"].stamp == from_json(Stamp, (STORED / release / "iceberg_stamp.json").read_text())
    assert [slot.name for slot in records["public.people"].stamp.layout.target_only] == ["old"]


@first_release
def test_a_stamp_is_written_with_every_key_that_the_release_wrote(release):
    def keys(value, path=""):
        items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        return {path}.union(*(keys(inner, f"{path}/{key}") for key, inner in items))

    text = (STORED / release / "iceberg_stamp.json").read_text()
    assert keys(json.loads(text)) <= keys(json.loads(to_json(from_json(Stamp, text))))


@first_release
def test_a_stamp_of_a_later_format_stops_its_table_and_is_left_alone(make_world, release):
    world = make_world(source="sqlite", target="sqlite")
    for role in ("source", "target", "ledger"):
        restore(getattr(world, role), STORED / release / f"{role}.sql")
    subscribe(world)
    later = "json_remove(json_set(stamp, '$.format', 2), '$.layout')"
    world.target.sql(f"UPDATE _ddl_stamps SET stamp = {later} WHERE name = 'people'")
    world.sql("DELETE FROM people")
    world.sync()
    assert "stamp of format 2, which a later version" in world.reason("people")
    assert (world.states()["main.people"], world.target.rows("people")) == ("error", [(1, "kept")])
