"""What a MySQL target cannot do or hold is worked around, or told before anything is changed."""

import pytest

from airflow_ddl_provider import Policy
from airflow_ddl_provider.targets.sql import mysql_width
from tests.support.mysql_server import ORACLE_MYSQLD

KEY_SETTINGS = ["sql_require_primary_key", "sql_generate_invisible_primary_key"]


@pytest.fixture
def world(make_world):
    return make_world(source="postgres", target="mysql")


def sync(world):
    world.sync()
    world.assert_equal()


def add_full_columns(world, prefix, count, length):
    """Each value is as long as it can be, in characters of four bytes."""
    names = [f"{prefix}{n}" for n in range(count)]
    world.sql(f"ALTER TABLE t {', '.join(f'ADD {name} varchar({length})' for name in names)}")
    world.sql(f"UPDATE t SET {', '.join(f'{name} = repeat(chr(128512), {length})' for name in names)}")


def long_columns(world):
    return [column.name for column in world.target.describe("t") if column.type == "longtext"]


@pytest.mark.parametrize(("count", "length", "lengthened"), [(41, 50, 2), (65, 255, 2), (150, 63, 142)])
def test_a_wide_table_gets_as_many_long_columns_as_it_takes(world, count, length, lengthened):
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    add_full_columns(world, "c", count, length)
    sync(world)
    assert len(long_columns(world)) == lengthened
    world.sql("UPDATE t SET id = 2")
    assert world.hook.plan() == []
    sync(world)


def test_migrations_take_a_table_past_the_limit_with_no_reload(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    add_full_columns(world, "c", 39, 50)
    sync(world)
    assert long_columns(world) == []
    add_full_columns(world, "d", 2, 50)
    sync(world)
    assert long_columns(world) == ["d0", "d1"]
    for migration in [
        "ALTER TABLE t ADD e varchar(50) NOT NULL DEFAULT 'C:\\tmp''é', ADD f text DEFAULT 'C:\\tmp''é😀'",
        "ALTER TABLE t ALTER c0 TYPE varchar(63), ALTER c1 TYPE varchar(63), ALTER d0 TYPE varchar(60)",
        "ALTER TABLE t DROP c2, DROP d1; ALTER TABLE t RENAME d0 TO g",
    ]:
        world.sql(migration)
        sync(world)
    assert {"g", "d1", "e"} < set(long_columns(world))
    assert world.loads() == {"public.t": 1}


def test_a_table_that_the_server_has_accepted_keeps_its_types(world, monkeypatch):
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    add_full_columns(world, "c", 64, 255)
    with monkeypatch.context() as patch:
        patch.setattr(mysql_width, "fitted", lambda schema_update: schema_update)
        sync(world)
    world.sql("UPDATE t SET c0 = 'x'; ALTER TABLE t RENAME c1 TO d")
    sync(world)
    assert (long_columns(world), world.loads()) == ([], {"public.t": 1})


def test_a_table_with_more_columns_than_a_row_can_hold_is_told_in_the_plan(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY)")
    sync(world)
    world.sql(f"ALTER TABLE t {', '.join(f'ADD c{n} numeric(65)' for n in range(300))}")
    [plan] = world.hook.plan()
    assert (plan.action, "exclude_columns" in plan.next_step) == ("error", True)


@pytest.mark.parametrize("setting", KEY_SETTINGS if ORACLE_MYSQLD else ["innodb_force_primary_key"])
def test_a_server_that_requires_primary_keys_takes_every_table(make_world, setting):
    world = make_world(source="postgres", target="mysql", ledger="mysql")
    world.sql("CREATE TABLE older (v int); INSERT INTO older VALUES (1)")
    world.sync()
    for database in (world.target, world.ledger):
        database.sql(f"SET GLOBAL {setting} = ON")
    try:
        for migration in [
            "CREATE TABLE t (my_row_id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 2, 3), (2, 3, 4)",
            "CREATE TABLE bag (a int, b int); INSERT INTO bag VALUES (1, 1), (1, 1), (1, 2); DELETE FROM t WHERE a = 2",
            "ALTER TABLE bag DROP b; ALTER TABLE t DROP b; ALTER TABLE older ADD w int; INSERT INTO t VALUES (5, 5)",
            "DELETE FROM bag WHERE ctid = '(0,1)'; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)",
            "ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE older ADD PRIMARY KEY (v)",
        ]:
            world.sql(migration)
            sync(world)
        assert world.hook.plan() == []
        assert world.target.sql("SELECT * FROM public.older") == [(1, None)]
        assert "target_drift" not in {event.kind for event in world.hook.events()}
    finally:
        for database in (world.target, world.ledger):
            database.sql(f"SET GLOBAL {setting} = OFF")


OBSTACLES = {
    "right": ("REVOKE ALTER ON *.* FROM {role}", "ALTER TABLE t ADD c int", "may not alter"),
    "foreign key": (
        "CREATE TABLE public.mine (id int PRIMARY KEY, CONSTRAINT link FOREIGN KEY (id) REFERENCES t (id))",
        "ALTER TABLE t ALTER id TYPE bigint",
        "foreign key link",
    ),
    "generated column": ("ALTER TABLE public.t ADD g int AS (a + 1)", "ALTER TABLE t DROP a", "generated column g"),
    "view of a column": (
        "CREATE VIEW public.v AS SELECT x.a FROM public.t x",
        "ALTER TABLE t RENAME a TO c",
        "public.v",
    ),
    "view of a table": ("CREATE VIEW public.v AS SELECT a FROM public.t", "ALTER TABLE t RENAME TO u", "public.v"),
}


@pytest.mark.parametrize(("obstacle", "migration", "words"), OBSTACLES.values(), ids=list(OBSTACLES))
def test_the_plan_names_what_is_in_the_way_and_the_remedy_works(world, obstacle, migration, words):
    world.target.sql(f"GRANT SHOW VIEW ON *.* TO {world.target.role}")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 10, 20)")
    world.subscribe(policy=Policy(drop="perform"))
    sync(world)
    world.target.sql(obstacle.format(role=world.target.role))
    world.sql(migration)
    [plan] = world.hook.plan()
    assert (plan.action, words in plan.cause) == ("error", True)
    world.target.sql(plan.next_step.partition(" run ")[2].partition(";")[0])
    sync(world)


def test_a_right_that_show_grants_leaves_out_still_counts(world):
    """A grant on a database holds for every account of that name whose host it matches."""
    role = world.target.role
    other, password = f"{role}@'127.0.0.1'", world.target.connection["password"]
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    sync(world)
    world.target.sql(f"GRANT ALL ON public.* TO {role}; CREATE USER {other} IDENTIFIED BY '{password}'")
    world.target.sql(f"GRANT SELECT ON *.* TO {other}")
    try:
        world.sql("ALTER TABLE t ADD c int")
        sync(world)
    finally:
        world.target.sql(f"DROP USER {other}")


def test_a_view_stops_no_change_that_leaves_it_right(world):
    world.target.sql(f"GRANT SHOW VIEW ON *.* TO {world.target.role}")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, price int, b int); INSERT INTO t VALUES (1, 10, 0)")
    sync(world)
    world.target.sql("CREATE VIEW public.v AS SELECT id, price FROM public.t")
    world.sql("ALTER TABLE t ADD new int; UPDATE t SET new = 99; ALTER TABLE t DROP price")
    world.sql("ALTER TABLE t RENAME new TO price; ALTER TABLE t RENAME b TO c")
    sync(world)
    assert world.target.sql("SELECT * FROM public.v") == [(1, 99)]


@pytest.mark.mariadb
@pytest.mark.parametrize("cycles_between", [0, 2])
def test_a_generated_column_is_not_left_reading_a_column_that_was_swapped_out(world, cycles_between):
    generate = "ALTER TABLE public.t ADD g int AS (price + 1)"
    world.sql("CREATE TABLE t (id int PRIMARY KEY, price int, new int); INSERT INTO t VALUES (1, 10, 10)")
    sync(world)
    world.target.sql(generate)
    world.sql("ALTER TABLE t RENAME price TO old")
    for _ in range(cycles_between):
        world.sql("UPDATE t SET new = new + 1")
        world.sync()
        assert world.target.sql("SELECT g FROM public.t WHERE old = 10") == [(11,)]
    world.sql("ALTER TABLE t RENAME new TO price; UPDATE t SET price = 99")
    world.sync()
    assert "generated column g would go on reading" in world.reason("t")
    world.target.sql("ALTER TABLE public.t DROP g")
    sync(world)
    world.target.sql(generate)
    assert world.target.sql("SELECT g FROM public.t") == [(100,)]


def test_an_integer_outside_an_unsigned_or_narrow_column_meets_the_policy(world):
    world.target.sql("""
        CREATE DATABASE public;
        CREATE TABLE public.t (id int PRIMARY KEY, u bigint unsigned, t tinyint, m mediumint, d decimal(5) unsigned)
    """)
    world.subscribe(existing="use")
    world.change("""
        CREATE TABLE t (id int PRIMARY KEY, u numeric(21), t int, m int, d int);
        INSERT INTO t VALUES (1, 0, -128, -8388608, 0), (2, 18446744073709551615, 127, 8388607, 99999)
    """)
    fitting = [(1, "0", -128, -(2**23), "0"), (2, str(2**64 - 1), 127, 2**23 - 1, "99999")]
    assert world.target.rows("t") == fitting
    world.change("INSERT INTO t VALUES (3, -1, -129, -8388609, -1), (4, 18446744073709551616, 128, 8388608, 100000)")
    assert "column u" in world.reason("t") and "does not fit" in world.reason("t")
    world.subscribe(existing="use", policy=Policy(unfit="null"))
    world.sync()
    assert world.target.rows("t") == [*fitting, (3, None, None, None, None), (4, None, None, None, None)]
