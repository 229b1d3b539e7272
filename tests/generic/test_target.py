from contextlib import closing
from dataclasses import replace

import pytest
from alembic.ddl.impl import DefaultImpl
from sqlalchemy.dialects import mssql, oracle

from airflow_ddl_provider import TableOptions, targets
from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import INT32, INT64, TEXT, Kind, Type
from airflow_ddl_provider.targets.sql.generic.statements import MARK, Statements
from airflow_ddl_provider.targets.sql.generic.steps import Stepper
from airflow_ddl_provider.targets.sql.generic.types import DialectTypes
from tests.support.extra_databases import settle
from tests.support.interruptions import survives_every_interruption

through_sqlalchemy = pytest.mark.parametrize("any_target", ["duckdb through SQLAlchemy"], indirect=True)


@pytest.fixture
def world(any_target):
    return any_target


def test_values_at_their_limits_arrive_and_one_that_cannot_is_named(world):
    settle(
        world,
        r"""
        CREATE TABLE t (
            id text PRIMARY KEY, b bool, i bigint, f float8, n numeric(38, 10), any_n numeric, y bytea, u uuid, d date,
            c time, ts timestamp, tz timestamptz, j jsonb
        );
        INSERT INTO t VALUES (
            repeat('k', 2000), true, -9223372036854775808, 'NaN', -0.0000000001, 1e60, '\x00ff', gen_random_uuid(),
            'infinity', '23:59:59.999999', '0001-01-01', '2020-01-01 00:00:00.5+05:30', '{"a": 1}'
        );
        INSERT INTO t (id) VALUES ('')
        """,
    )
    world.sql("UPDATE t SET d = '0044-03-15 BC' WHERE id = ''")
    world.sync()
    assert "column d" in world.reason("t") and "does not fit" in world.reason("t")


def test_a_column_that_stands_before_the_key_is_replaced(world):
    settle(world, "CREATE TABLE t (a text, id int PRIMARY KEY); INSERT INTO t VALUES ('7', 1)")
    settle(world, "ALTER TABLE t ALTER a TYPE int USING a::int")


def test_a_value_that_the_target_rounds_in_silence_is_not_committed(world):
    world.target.sql("CREATE SCHEMA public; CREATE TABLE public.t (id int PRIMARY KEY, ts timestamp_s)")
    world.subscribe(existing="use")
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, ts timestamp); INSERT INTO t VALUES (1, '2020-01-01')")
    world.sql("INSERT INTO t VALUES (2, '2020-01-01 00:00:00.4')")
    world.sync()
    assert "did not keep the values that were written to ts" in world.reason("t")
    assert world.target.rows("t", "id") == [(1,)]


@through_sqlalchemy
def test_a_table_that_someone_put_in_the_place_of_ours_is_left_alone(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    world.target.sql("DROP TABLE public.t; CREATE TABLE public.t (id int PRIMARY KEY); INSERT INTO public.t VALUES (7)")
    world.sql("INSERT INTO t VALUES (2)")
    world.sync()
    assert "not created by us" in world.reason("t")
    assert world.target.rows("t") == [(7,)]


def test_a_wider_key_keeps_kept_values_and_the_index_that_a_user_made(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, v int, gone text); INSERT INTO t VALUES (1, 1, 'kept')")
    world.target.sql("CREATE INDEX theirs ON public.t (v)")
    settle(world, "ALTER TABLE t DROP gone, ALTER id TYPE bigint; INSERT INTO t VALUES (5000000000, 2)")
    assert world.target.rows("t") == [(1, 1, "kept"), (5000000000, 2, None)]
    assert world.target.sql("SELECT index_name, table_name FROM duckdb_indexes()") == [("theirs", "t")]


@through_sqlalchemy
def test_purge_finds_a_kept_copy_after_the_table_has_moved_to_another_schema(world):
    def copies():
        return world.target.sql("SELECT schema_name FROM duckdb_tables() WHERE table_name LIKE '%kept%'")

    settle(world, "CREATE TABLE t (v int, gone text); INSERT INTO t VALUES (1, 'kept')")
    settle(world, "ALTER TABLE t DROP gone")
    world.subscribe(target_schema="elsewhere")
    settle(world)
    assert copies() == [("elsewhere",)]
    world.hook.purge(["public.t"])
    assert copies() == []


@pytest.mark.long
@through_sqlalchemy
def test_with_no_alter_and_ddl_that_commits_by_itself_a_crash_anywhere_loses_nothing(world, monkeypatch):
    def unknown(dialect):
        return known(dialect) if dialect.name != "duckdb" else {}[dialect.name]

    known = DefaultImpl.get_by_dialect
    monkeypatch.setattr(DefaultImpl, "get_by_dialect", unknown)
    survives_every_interruption(world, monkeypatch, statements=8, also_before=False)
    assert not world.target.sql("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '_ddl_copy%'")


def test_check_tries_to_create_a_table_and_leaves_nothing(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY)")
    world.subscribe(capture="compare")
    assert world.hook.check() == []
    assert world.target.sql("SELECT table_name FROM duckdb_tables()") == []
    world.subscribe(capture="compare", target_schema="information_schema")
    [problem] = world.hook.check()
    assert "create tables" in problem.remedy


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (
            mssql,
            [
                "EXEC sp_rename 's.t.v', w, 'COLUMN'",
                "ALTER TABLE s.t ALTER COLUMN w BIGINT NULL",
                "ALTER TABLE s.t ADD ts DATETIME2 NULL",
            ],
        ),
        (
            oracle,
            [
                "ALTER TABLE s.t RENAME COLUMN v TO w",
                "ALTER TABLE s.t MODIFY w NUMBER(19)",
                "ALTER TABLE s.t ADD ts TIMESTAMP",
            ],
        ),
    ],
    ids=["SQL Server", "Oracle"],
)
def test_other_dialects_get_their_own_statements_and_types(module, expected):
    dialect = module.dialect()
    holds = DialectTypes(dialect).map_type
    key, value = TargetColumn(1, 1, "id", holds(TEXT, True), False), TargetColumn(2, 2, "v", holds(INT32, False))
    before = TableLayout(TableIdentifier("s", "t"), (key, value), (1,))
    wider = replace(value, name="w", type=holds(INT64, False))
    after = replace(before, columns=(key, wider, TargetColumn(3, 3, "ts", holds(Type(Kind.TIMESTAMP, 6), False))))
    assert [step.statement for step in Stepper(Statements(dialect), SchemaUpdate(before, after)).steps] == expected
    assert key.type.size == 450


@pytest.fixture
def reflected(make_world, monkeypatch):
    """PostgreSQL written to as any other database, because DuckDB has no grants."""
    monkeypatch.delitem(targets._BY_CONN_TYPE, "postgres")
    return make_world(source="sqlite", target="postgres")


def test_grants_views_and_indexes_last_through_a_copy_or_stop_it(reflected):
    world = reflected
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, v int, w int); INSERT INTO t VALUES (1, 2, 30), (2, 3, 41)")
    world.target.sql("""
        GRANT SELECT ON main.t TO PUBLIC; GRANT UPDATE (w) ON main.t TO pg_monitor WITH GRANT OPTION;
        CREATE UNIQUE INDEX plain ON main.t (w DESC, v); CREATE INDEX computed ON main.t ((v + 1));
        CREATE TRIGGER fired BEFORE UPDATE ON main.t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        CREATE VIEW report AS SELECT v FROM main.t;
        ALTER TABLE main.t ADD CONSTRAINT sane CHECK (v > 0), ALTER v SET DEFAULT 1
    """)
    world.sql("DROP TABLE t; CREATE TABLE t (id int, v int PRIMARY KEY, x int)")
    world.sql("INSERT INTO t VALUES (1, 2, 30), (2, 3, 41)")
    for words, mend in [
        ("would lose index computed, trigger fired", "DROP INDEX main.computed; DROP TRIGGER fired ON main.t"),
        ("constraint sane, the default of v", "ALTER TABLE main.t DROP CONSTRAINT sane, ALTER v DROP DEFAULT"),
        ("depends on it: view public.report", "DROP VIEW report"),
    ]:
        world.sync()
        assert words in world.reason("t")
        world.target.sql(mend)
    settle(world)
    assert world.target.sql("""
        SELECT has_table_privilege('public', 'main.t', 'SELECT'), has_table_privilege('pg_monitor', 'main.t', 'UPDATE'),
            has_column_privilege('pg_monitor', 'main.t', 'x', 'UPDATE WITH GRANT OPTION'),
            pg_get_indexdef('main.plain'::regclass)
    """) == [(True, False, True, "CREATE UNIQUE INDEX plain ON main.t USING btree (x DESC, v)")]


@through_sqlalchemy
def test_a_copy_that_would_lose_something_is_foreseen_and_refused(world):
    cases = {
        "a": ("v int DEFAULT 7", "the default of v"),
        "b": ("v int, twice int AS (v * 2)", "twice"),
        "c": ("v int CHECK (v > 0)", "constraint"),
        "d": ("v int UNIQUE", "constraint"),
        "e": ("v int REFERENCES public.other (id)", "constraint"),
        "f": ("v int, own text COLLATE NOCASE", "collation"),
    }
    settle(world, *(f"CREATE TABLE {table} (id int PRIMARY KEY, v int)" for table in cases))
    world.target.sql("CREATE TABLE public.other (id int PRIMARY KEY)")
    for table, (theirs, _) in cases.items():
        world.target.sql(f"""
            DROP TABLE public.{table}; CREATE TABLE public.{table} (id int PRIMARY KEY, {theirs});
            COMMENT ON TABLE public.{table} IS '{MARK}'
        """)
        world.sql(f"ALTER TABLE {table} ALTER id TYPE bigint")
    definitions = "SELECT sql FROM duckdb_tables() ORDER BY 1"
    before, foreseen = world.target.sql(definitions), {plan.table: plan.reason for plan in world.hook.plan()}
    world.sync()
    for table, (_, words) in cases.items():
        assert world.reason(table) == foreseen[f"public.{table}"]
        assert words in world.reason(table).partition("would lose")[2]
    assert world.target.sql(definitions) == before


def test_a_replaced_column_waits_for_its_default_and_a_swap_for_a_view(make_world, monkeypatch):
    monkeypatch.delitem(targets._BY_CONN_TYPE, "postgres")
    world = make_world(source="postgres", target="postgres")
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, a text, b int, c int); INSERT INTO t VALUES (1, '1', 2, 3)")
    world.target.sql("ALTER TABLE t ALTER a SET DEFAULT '0', ALTER c SET DEFAULT 0; CREATE VIEW v AS SELECT b FROM t")
    world.sql("ALTER TABLE t ALTER a TYPE int USING a::int, DROP b; ALTER TABLE t RENAME c TO b")
    for words, mend in [
        ("would lose the default of a.", "ALTER TABLE t ALTER a DROP DEFAULT"),
        ("view public.v would go on reading the old column as b__dropped_1", "DROP VIEW v"),
    ]:
        world.sync()
        assert words in world.reason("t")
        world.target.sql(mend)
    settle(world)


@through_sqlalchemy
def test_a_view_that_looks_its_columns_up_by_name_reads_the_one_that_was_swapped_in(world):
    settle(world, "CREATE TABLE t (id int PRIMARY KEY, b int, c int); INSERT INTO t VALUES (1, 2, 3)")
    world.target.sql("CREATE VIEW v AS SELECT b FROM public.t")
    settle(world, "ALTER TABLE t DROP b; ALTER TABLE t RENAME c TO b")
    assert world.target.sql("FROM v") == [(3,)]


@pytest.mark.parametrize("target", ["duckdb", "db2_stand_in", "postgres"])
def test_rows_are_restored_around_a_generated_column(make_world, monkeypatch, target):
    monkeypatch.delitem(targets._BY_CONN_TYPE, "postgres")
    world = make_world(source="postgres", target=target)
    # DuckDB cannot add such a column to a table.
    first = "CREATE SCHEMA public" if target == "duckdb" else f"SET LOCAL ROLE {world.target.role}"
    world.target.sql(f"""
        {first};
        CREATE TABLE public.t (
            id int NOT NULL PRIMARY KEY, "at" timestamp, gone timestamp,
            "it's twice" int GENERATED ALWAYS AS (id * 2) {"" if target == "duckdb" else "STORED"}
        )
    """)
    world.subscribe(existing="use", overrides={"*": TableOptions(deleted_at="gone")})
    world.change("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    world.change("DELETE FROM t WHERE id = 2")
    world.subscribe(existing="use", overrides={"*": TableOptions(deleted_at="at")})
    world.sync()
    assert world.states() == {"public.t": "active"}, world.reason("t")
    assert world.target.sql("""SELECT "it's twice" FROM public.t WHERE "at" IS NOT NULL""") == [(4,)]


def test_a_stamp_is_found_whatever_the_letter_case_of_its_tables_name(reflected):
    settle(reflected, 'CREATE TABLE "Orders" (id int PRIMARY KEY)')
    with closing(targets.open_target(endpoint(reflected.hook.subscription.target_conn_id))) as target:
        found = [*target.stamped("main"), target.inspect(TableIdentifier("main", "ORDERS"))]
    assert [table and table.stamp.layout.identifier.name for table in found] == ["Orders", "Orders"]
