"""A mistake gets its cause and its remedy in words, loses nothing, and stops no other table."""

import traceback

import pyarrow as pa
import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import SetupError
from tests.support.servers import free_port

TWO_TABLES = """
    CREATE TABLE a (id int PRIMARY KEY, v text); INSERT INTO a VALUES (1, 'a');
    CREATE TABLE b (id int PRIMARY KEY, v text); INSERT INTO b VALUES (1, 'b');
"""
WRONG_PASSWORD = "not-the-password"

one_target = pytest.mark.parametrize("target_kind", ["sqlite"])


def assert_refused(world, *words):
    """Both sync() and check() tell of the trouble in these words, and neither shows a password."""
    with pytest.raises(SetupError) as refusal:
        world.sync()
    problems = world.hook.check()
    assert all(problem.cause and problem.remedy for problem in problems)
    checked = " ".join(f"{problem.cause} {problem.remedy}" for problem in problems)
    for word in words:
        assert word in str(refusal.value)
        assert word in checked
    shown = checked + "".join(traceback.format_exception(refusal.value))
    for password in (WRONG_PASSWORD, world.source.connection.get("password"), world.target.connection.get("password")):
        assert not password or password not in shown


def create_foreign_table(world, target_kind):
    if target_kind == "iceberg":
        rows = pa.table({"id": [7], "v": ["theirs"]})
        world.target.catalog.create_namespace("public")
        world.target.catalog.create_table("public.a", rows.schema).append(rows)
    else:
        world.target.sql("CREATE TABLE a (id int PRIMARY KEY, v text); INSERT INTO a VALUES (7, 'theirs')")
        if target_kind == "postgres":
            world.target.sql(f"ALTER TABLE a OWNER TO {world.target.role}")


@one_target
@pytest.mark.parametrize("field", ["source_conn_id", "target_conn_id"])
def test_undefined_connection(world, field):
    world.sql(TWO_TABLES)
    world.subscribe(**{field: "no_such_connection"})
    assert_refused(world, "no_such_connection")


@pytest.mark.parametrize("target_kind", ["postgres"])
@pytest.mark.parametrize("role", ["source", "target"])
@pytest.mark.parametrize("field", ["password", "schema", "port"])
def test_wrong_connection(world, role, field):
    world.sql(TWO_TABLES)
    wrong = {"password": WRONG_PASSWORD, "schema": "no_such_database", "port": free_port()}
    world.change_connection(role, **{field: wrong[field]})
    assert_refused(world, f"{world.name}_{role}")

    world.change_connection(role)
    world.sync()
    world.assert_equal()


@one_target
@pytest.mark.parametrize("role", ["source", "target"])
def test_connection_that_is_no_database(world, role):
    world.sql(TWO_TABLES)
    world.change_connection(role, conn_type="smtp")
    assert_refused(world, f"{world.name}_{role}", "smtp")


@one_target
@pytest.mark.parametrize("source_kind", ["sqlite"])
def test_missing_sqlite_source_is_not_taken_for_an_empty_one(world, tmp_path):
    typo = tmp_path / "typo.db"
    world.change_connection("source", host=str(typo))
    assert_refused(world, "typo.db")
    assert not typo.exists()


@one_target
@pytest.mark.parametrize("source_kind", ["sqlite"])
def test_sqlite_source_that_is_another_kind_of_file(world, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("These are not the tables that you are looking for.\n" * 20)
    world.change_connection("source", host=str(notes))
    assert_refused(world, "not a database")


@pytest.mark.slow
def test_wal_level_not_logical(make_world):
    world = make_world(target="sqlite", settings={"postgres": {"wal_level": "replica"}})
    world.sql(TWO_TABLES)
    assert_refused(world, "wal_level", "logical", "restart")
    assert world.target.tables() == []

    world.subscribe(capture="compare")
    world.sync()
    world.assert_equal()


@one_target
def test_role_may_not_read_the_log(world):
    world.sql(f"{TWO_TABLES} ALTER ROLE {world.source.role} NOREPLICATION")
    assert_refused(world, "ALTER ROLE", world.source.role, "REPLICATION")
    assert world.target.tables() == []


@pytest.mark.parametrize("when", ["before the first load", "later"])
def test_missing_grant_stops_one_table_until_it_is_given(world, when):
    world.sql(TWO_TABLES)
    if when == "later":
        world.sync()
    world.sql(f"REVOKE SELECT ON a FROM {world.source.role}; INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)")
    world.sync()
    world.assert_equal("b")
    assert world.states()["public.a"] == "error"
    assert "GRANT SELECT" in world.reason("a")
    assert world.source.role in world.reason("a")
    assert any("GRANT SELECT" in problem.remedy for problem in world.hook.check())

    world.sql(f"GRANT SELECT ON a TO {world.source.role}")
    world.sync()
    world.assert_equal()
    assert world.loads() == {"public.a": 1, "public.b": 1}


@one_target
def test_missing_grant_on_the_schema(world):
    world.sql(f"CREATE SCHEMA s; CREATE TABLE s.t (id int); REVOKE USAGE ON SCHEMA s FROM {world.source.role}")
    world.subscribe(tables=["s.*"])
    world.sync()
    assert world.states() == {"s.t": "error"}
    assert "GRANT USAGE" in world.reason("s.t")


@one_target
def test_rows_hidden_by_row_security_are_not_taken_for_deleted(world):
    world.sql(TWO_TABLES)
    world.sync()
    world.sql("ALTER TABLE a ENABLE ROW LEVEL SECURITY; UPDATE a SET v = 'hidden'")
    world.sync()
    assert world.states() == {"public.a": "error", "public.b": "active"}
    assert "BYPASSRLS" in world.reason("a")
    assert world.target.rows("a") == [(1, "a")]


@one_target
@pytest.mark.parametrize("source_kind", ["postgres", "sqlite"])
def test_pattern_that_matches_nothing(world):
    world.sql(TWO_TABLES)
    schema = world.source.schema
    world.subscribe(tables=[f"{schema}.a", f"{schema}.order*"])
    world.sync()
    assert world.states() == {f"{schema}.a": "active", f"{schema}.order*": "error"}
    assert "match" in world.reason("order*")

    world.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    world.sync()
    assert world.states() == {f"{schema}.a": "active", f"{schema}.orders": "active"}


def test_target_table_that_is_not_ours_is_left_alone_until_the_user_says(world, target_kind):
    world.sql(TWO_TABLES)
    create_foreign_table(world, target_kind)
    world.sync()
    world.assert_equal("b")
    assert world.states()["public.a"] == "error"
    assert "existing" in world.reason("a")
    assert world.target.rows("a") == [(7, "theirs")]

    world.subscribe(existing="replace")
    world.sync()
    world.assert_equal()


def test_target_table_of_another_subscription_is_not_ours(world):
    world.sql(TWO_TABLES)
    world.sync()
    world.sql("DELETE FROM a")
    world.subscribe(name="second", tables=["public.a"])
    world.sync()
    assert world.states() == {"public.a": "error"}
    assert world.name in world.reason("a")
    assert world.target.rows("a") == [(1, "a")]


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_value_that_does_not_fit_holds_back_its_table_and_skips_no_row(world):
    world.sql(f"{TWO_TABLES} ALTER TABLE a ADD amount numeric(5, 2)")
    world.sync()
    world.sql("INSERT INTO a VALUES (2, 'fits', 1), (3, 'does not', 'NaN'); INSERT INTO b VALUES (2)")
    world.sync()
    world.assert_equal("b")
    assert world.states()["public.a"] == "error"
    assert "amount" in world.reason("a")
    assert world.target.rows("a", "id") == [(1,)]

    world.sql("UPDATE a SET amount = 0 WHERE id = 3")
    world.sync()
    world.assert_equal()
    assert world.loads()["public.a"] == 1


@one_target
def test_names_that_the_target_cannot_tell_apart(world):
    world.sql(f'{TWO_TABLES} ALTER TABLE a ADD "V" int')
    world.sync()
    assert world.states() == {"public.a": "error", "public.b": "active"}
    assert "column_names" in world.reason("a")
    assert world.target.tables() == ["main.b"]

    world.subscribe(overrides={"public.a": TableOptions(column_names={"V": "big_v"})})
    world.sync()
    world.assert_equal()


@one_target
def test_excluded_column_that_never_existed(world):
    world.sql(TWO_TABLES)
    world.subscribe(overrides={"public.a": TableOptions(exclude_columns=["pasword"])})
    world.sync()
    assert world.states() == {"public.a": "error", "public.b": "active"}
    assert "pasword" in world.reason("a")
    assert world.target.tables() == ["main.b"]


@pytest.mark.parametrize("source_kind", ["sqlite"])
@pytest.mark.parametrize("target_kind", ["postgres"])
def test_text_with_a_zero_byte_does_not_fit_postgres(world):
    world.sql(TWO_TABLES)
    world.sql("INSERT INTO a VALUES (4711, ?)", ["before\0after"])
    world.sync()
    assert world.states() == {"main.a": "error", "main.b": "active"}
    assert "4711" in world.reason("a")
