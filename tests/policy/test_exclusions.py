"""What is excluded stays excluded, whatever it or its table is renamed to."""

import pytest

from airflow_ddl_provider import TableOptions
from tests.policy.helpers import change, events, names, places_holding, start, state

SECRET = "hunter2-secret"


@pytest.fixture
def leaks(caplog, capfd):

    def find(world):
        logged = caplog.text + "".join(capfd.readouterr())
        assert "Loaded" in logged
        found = places_holding(world.target, SECRET) + places_holding(world.ledger, SECRET)
        return found + (["the log"] if SECRET in logged else [])

    return find


def hiding(world, *columns, table="t"):
    return {"overrides": {world.source.qualify(table): TableOptions(exclude_columns=columns or ["pw"])}}


def start_hiding(world, *tables, columns="a int, pw text", values=f"10, '{SECRET}'"):
    start(world, *tables, columns=columns, values=values, **hiding(world))


def test_the_search_finds_a_value_that_is_not_excluded(world, leaks):
    start(world, values=f"10, '{SECRET}'")
    assert leaks(world)


def test_on_postgres_an_exclusion_follows_its_column_and_table(world, leaks):
    world.configure(range_megabytes=0.02)
    start_hiding(world)
    change(world, "ALTER TABLE t RENAME pw TO hash", "ALTER TABLE t RENAME TO u", "UPDATE u SET hash = hash || '!'")
    change(world, "ALTER TABLE u RENAME a TO x; ALTER TABLE u RENAME hash TO a; ALTER TABLE u REPLICA IDENTITY FULL")
    change(world, f"ALTER TABLE u ADD pw text DEFAULT '{SECRET}'", "DELETE FROM u WHERE id = 1")
    world.sql(f"INSERT INTO u SELECT generate_series(3, 900), 1, '{SECRET}'; ALTER TABLE u ALTER x TYPE bigint")
    world.hook.sync(run_loads=False)
    for ref in world.hook.pending_ranges():
        world.hook.load_range(ref)
    assert (state(world, "u"), leaks(world)) == ("loading", [])
    world.sync()
    assert (state(world, "u"), names(world, "u"), leaks(world)) == ("active", {"id", "x"}, [])


def test_an_exclusion_lasts_through_a_stay_outside_the_subscription_and_a_lost_ledger(pg, leaks):
    start_hiding(pg, "t")
    change(pg, "CREATE SCHEMA away; ALTER TABLE t SET SCHEMA away")
    change(pg, "ALTER TABLE away.t RENAME pw TO hash; ALTER TABLE away.t RENAME TO u")
    change(pg, "ALTER TABLE away.u SET SCHEMA public")
    assert (state(pg, "u"), names(pg, "u")) == ("active", {"id", "a"})
    pg.hook.teardown()
    change(pg, "ALTER TABLE u RENAME hash TO other")
    assert (state(pg, "u"), names(pg, "u"), leaks(pg)) == ("active", {"id", "a"}, [])


def test_an_excluded_table_stays_excluded_under_a_new_name_until_it_is_named(pg, leaks):
    pg.sql(f"CREATE TABLE tmp_x AS SELECT '{SECRET}' AS pw")
    start(pg, exclude=["public.tmp_*"])
    change(pg, "ALTER TABLE tmp_x RENAME TO x")
    assert (pg.states(), len(events(pg, "excluded"))) == ({"public.t": "active"}, 1)
    pg.sql("DROP TABLE t; ALTER TABLE x RENAME TO t")
    assert [plan.action for plan in pg.hook.plan()] == ["error"]
    pg.sync()
    assert (state(pg), leaks(pg)) == ("error", [])
    pg.subscribe(tables=["public.t"], exclude=["public.tmp_*"])
    pg.sync()
    assert (state(pg), pg.target.rows("t", "pw")) == ("active", [(SECRET,)])


def test_a_table_that_is_replaced_by_a_copy_with_other_names_waits(pg, leaks):
    start_hiding(pg)
    change(pg, "CREATE TABLE n AS SELECT id, a, pw AS hash FROM t; DROP TABLE t; ALTER TABLE n RENAME TO t")
    assert (state(pg), leaks(pg)) == ("awaiting_approval", [])


RENAME_COLUMN, RENAME_TABLE = "ALTER TABLE t RENAME pw TO hash", "ALTER TABLE t RENAME TO u"


@pytest.mark.parametrize("source_kind", ["sqlite"])
@pytest.mark.parametrize(
    "cycles",
    [
        pytest.param([[RENAME_COLUMN, RENAME_TABLE]], id="at_once"),
        pytest.param([[RENAME_COLUMN], [RENAME_TABLE, "UPDATE u SET a = 1"]], id="column_first"),
        pytest.param(
            [[RENAME_TABLE], ["ALTER TABLE u RENAME pw TO x"], ["ALTER TABLE u RENAME x TO hash"]], id="twice"
        ),
        pytest.param([[RENAME_TABLE], ["ALTER TABLE u RENAME pw TO hash"]], id="table_first"),
    ],
)
def test_on_sqlite_what_may_be_an_excluded_column_of_a_renamed_table_waits(world, leaks, cycles):
    start_hiding(world)
    for statements in cycles:
        change(world, *statements)
    world.hook.reload("main.u")
    assert (state(world, "u"), leaks(world)) == ("awaiting_approval", [])
    assert "hash" in world.reason("u")
    world.subscribe(**hiding(world, "hash", table="u"))
    world.sync()
    if state(world, "u") == "awaiting_approval":
        world.hook.approve("main.u")
        world.sync()
    world.assert_equal()
    assert leaks(world) == []


@pytest.mark.parametrize(
    "statements",
    [
        pytest.param("RENAME pw TO x; RENAME note TO pw; RENAME x TO note", id="swapped_with_another"),
        pytest.param("DROP note; RENAME pw TO note", id="takes_the_name_of_a_dropped_one"),
        pytest.param("RENAME note TO memo; RENAME pw TO note", id="takes_the_name_of_a_renamed_one"),
        pytest.param("RENAME pw TO hash; ADD pw text", id="its_name_is_used_again"),
    ],
)
def test_on_sqlite_an_excluded_column_under_a_familiar_name_waits(lite, leaks, statements):
    start_hiding(lite, columns="note text, pw text", values=f"'hello', '{SECRET}'")
    change(lite, *(f"ALTER TABLE t {statement}" for statement in statements.split(";")))
    lite.sync()
    assert (state(lite), leaks(lite)) == ("awaiting_approval", [])


@pytest.mark.parametrize(
    "statements",
    [
        pytest.param("DROP TABLE other; ALTER TABLE t RENAME TO other", id="over_another"),
        pytest.param(
            "ALTER TABLE other RENAME TO x; ALTER TABLE t RENAME TO other; ALTER TABLE x RENAME TO t", id="swapped"
        ),
        pytest.param("DROP TABLE other; ALTER TABLE tmp_x RENAME TO other", id="excluded_table_over_another"),
        pytest.param("ALTER TABLE tmp_x RENAME TO x", id="excluded_table"),
    ],
)
def test_on_sqlite_a_table_with_secrets_under_another_name_waits(lite, leaks, statements):
    lite.sql(f"CREATE TABLE other (id int PRIMARY KEY, a int); CREATE TABLE tmp_x AS SELECT 1 id, '{SECRET}' token")
    start(lite, columns="pw text", values=f"'{SECRET}'", exclude=["main.tmp_*"], **hiding(lite))
    change(lite, statements)
    lite.sync()
    assert "awaiting_approval" in lite.states().values()
    assert leaks(lite) == []


def test_on_sqlite_dropping_an_excluded_column_needs_nobody_and_an_innocent_new_one_only_approval(lite):
    start(lite, columns="a int, pw text, pin text", values="1, 'x', 'y'", **hiding(lite, "pw", "pin"))
    change(lite, "ALTER TABLE t DROP pin", "UPDATE t SET a = 2 WHERE id = 1")
    lite.assert_equal()
    change(lite, "ALTER TABLE t DROP pw", "ALTER TABLE t ADD c int")
    lite.hook.approve("main.t")
    lite.sync()
    lite.assert_equal()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"overrides": {"public.users": TableOptions(exclude_columns=["pasword"])}}, "Did you mean password?"),
        ({"overrides": {"public.user": TableOptions(exclude_columns=["password"])}}, "matches no table"),
        ({"exclude": ["public.Users"]}, "but for its letter case"),
    ],
    ids=["column", "table", "letter_case"],
)
def test_a_misspelt_exclusion_is_an_error_and_copies_nothing(pg, settings, words):
    start(pg, "users", columns="password text", values=f"'{SECRET}'", **settings)
    assert (state(pg, "users"), pg.target.tables()) == ("error", [])
    assert words in pg.reason("users")


def test_a_column_that_becomes_excluded_leaves_the_target_and_after_purge_its_files(world):
    start(world, columns="a int, pw text", values=f"10, '{SECRET}'")
    world.subscribe(**hiding(world))
    world.sync()
    assert names(world) == {"id", "a"}
    if hasattr(world.target, "catalog"):
        current = [task.file.file_path.removeprefix("file://") for task in world.target.table("t").scan().plan_files()]
        assert current
        assert not set(current) & set(places_holding(world.target, SECRET))
    world.hook.purge("public.t")
    assert places_holding(world.target, SECRET) == []


def test_a_kept_column_that_becomes_excluded_leaves_the_target(world):
    start(world, columns="a int, pw text")
    change(world, "ALTER TABLE t DROP pw")
    world.subscribe(**hiding(world))
    world.sync()
    assert (state(world), names(world)) == ("active", {"id", "a"})
    change(world, "ALTER TABLE t ADD pw text")
    assert (state(world), names(world)) == ("active", {"id", "a"})


def start_partitioned(world, **settings):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, gone int, pw text) PARTITION BY RANGE (id); ALTER TABLE t DROP gone")
    world.sql("CREATE TABLE half PARTITION OF t DEFAULT PARTITION BY RANGE (id)")
    world.sql(f"CREATE TABLE leaf PARTITION OF half DEFAULT; INSERT INTO t VALUES (1, '{SECRET}')")
    start(world, "other", **settings)


def test_a_detached_partition_keeps_the_excluded_columns_of_its_table(pg, leaks):
    start_partitioned(pg, **hiding(pg))
    change(pg, "ALTER TABLE t RENAME pw TO hash")
    change(pg, "ALTER TABLE t DETACH PARTITION half; DROP TABLE t")
    change(
        pg, "ALTER TABLE half DETACH PARTITION leaf; ALTER TABLE leaf RENAME hash TO x; ALTER TABLE leaf RENAME TO u"
    )
    assert (state(pg, "u"), pg.target.rows("u"), names(pg, "half"), leaks(pg)) == ("active", [(1,)], {"id"}, [])


def test_a_detached_partition_shares_a_misspelt_exclusion(pg, leaks):
    start_partitioned(pg, **hiding(pg, "pwd"))
    change(pg, "ALTER TABLE half DETACH PARTITION leaf")
    assert (state(pg, "leaf"), leaks(pg)) == ("error", [])


def test_a_detached_partition_of_an_excluded_table_stays_out_until_it_is_named(pg, leaks):
    start_partitioned(pg, exclude=["public.t"])
    change(pg, "ALTER TABLE half DETACH PARTITION leaf")
    pg.sync()
    assert (pg.states(), len(events(pg, "excluded")), leaks(pg)) == ({"public.other": "active"}, 1, [])
    pg.subscribe(tables=["public.leaf"], exclude=["public.t"])
    pg.sync()
    pg.assert_equal()


@pytest.mark.parametrize("renamed", ["before", "meanwhile"])
def test_an_exclusion_outlasts_a_detour_to_another_database(pg, make_world, leaks, renamed):
    pg.sql(f"CREATE TABLE secret AS SELECT '{SECRET}' AS pw")
    start(pg, exclude=["public.secret"], capture="compare")
    if renamed == "before":
        change(pg, "ALTER TABLE secret RENAME TO vault")
    pg.change_connection("source", **make_world(target="sqlite").source.connection)
    pg.sync()
    pg.change_connection("source")
    change(pg, "ALTER TABLE IF EXISTS secret RENAME TO vault")
    assert (pg.states(), leaks(pg)) == ({"public.t": "active"}, [])


def test_a_renamed_table_is_excluded_by_whatever_matches_its_old_name_today(pg, leaks):
    pg.sql(f"CREATE TABLE secret AS SELECT '{SECRET}' AS pw")
    start(pg, exclude=["public.secret"])
    change(pg, "ALTER TABLE secret RENAME TO vault")
    pg.subscribe(exclude=["public.secret*"])
    pg.sync()
    assert leaks(pg) == []
    pg.subscribe()
    pg.sync()
    pg.assert_equal()


def test_exclusions_under_each_name_of_a_table_are_checked_and_follow_it(pg, leaks):
    def hide_too(column):
        pg.subscribe(overrides=hiding(pg)["overrides"] | hiding(pg, column, table="u")["overrides"])

    start_hiding(pg)
    change(pg, "ALTER TABLE t RENAME TO u")
    hide_too("tokn")
    change(pg, f"ALTER TABLE u ADD token text; UPDATE u SET token = '{SECRET}'")
    assert "Did you mean token?" in pg.reason("u")
    hide_too("token")
    pg.sync()
    change(pg, "ALTER TABLE u RENAME TO v")
    assert (state(pg, "v"), names(pg, "v"), leaks(pg)) == ("active", {"id", "a"}, [])


@pytest.mark.parametrize("column", ["email", "emails"])
def test_no_key_reaches_the_ledger_once_its_column_is_or_may_be_excluded(pg, leaks, column):
    change(pg, "CREATE TABLE t (email text PRIMARY KEY, a int)")
    pg.subscribe(**hiding(pg, column))
    change(pg, f"INSERT INTO t VALUES ('{SECRET}', 1)")
    assert (state(pg), leaks(pg)) == ("error", [])
