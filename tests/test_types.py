"""Every PostgreSQL type arrives whole, in the documented column type, by a load and by the log."""

import psycopg
import pytest
from psycopg.sql import quote as literal

from airflow_ddl_provider import TableOptions
from tests.support.contract import quote
from tests.support.postgres_samples import INTERNAL, SAMPLES, SETUP

DOMAINS = {"price": "numeric(8,2)", "small_price": "numeric(8,2)", "numbers": "integer[]"}
TEXT_ON_POSTGRES = {*SAMPLES["references"], *SAMPLES["user_defined"], *INTERNAL}
ON_ICEBERG = {
    "boolean": "boolean",
    "smallint": "int",
    "integer": "int",
    "bigint": "long",
    "real": "float",
    "double precision": "double",
    "numeric(8,2)": "decimal(8, 2)",
    "numeric(12,2)": "decimal(12, 2)",
    "numeric(5,0)": "decimal(5, 0)",
    "numeric(38,0)": "decimal(38, 0)",
    "numeric(38,38)": "decimal(38, 38)",
    "money": "decimal(19, 2)",
    "bytea": "binary",
    "uuid": "uuid",
    "date": "date",
    "timestamp without time zone": "timestamp",
    "timestamp(0) without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
}
ON_SQLITE = {
    **dict.fromkeys(["boolean", "smallint", "integer", "bigint"], "INTEGER"),
    **dict.fromkeys(["real", "double precision"], "REAL"),
    "bytea": "BLOB",
}

only_iceberg = pytest.mark.parametrize("target_kind", ["iceberg"])


def documented_type(source_type, target_kind):
    """Returns a column's type for the samples. Those of `numeric`, `numbers` and the squares outgrow all but text."""
    if target_kind == "iceberg" and source_type.count("[]") == 1:
        return f"list<{documented_type(source_type.removesuffix('[]'), target_kind)}>"
    source_type = DOMAINS.get(source_type, source_type).replace("[][]", "[]")
    if target_kind == "postgres":
        return "text" if source_type.removesuffix("[]") in TEXT_ON_POSTGRES else source_type
    return ON_ICEBERG.get(source_type, "string") if target_kind == "iceberg" else ON_SQLITE.get(source_type, "TEXT")


def with_arrays(samples):
    """SQL expressions by type: the samples, and arrays of them."""
    columns = {}
    for type_, texts in samples.items():
        values = columns[type_] = [f"{literal(text)}::{type_}" for text in texts]
        if type_ in ("int2vector", "oidvector"):  # ARRAY[] would take these for arrays themselves.
            columns[f"{type_}[]"] = ["'{\"1 2\",NULL}'"]
        elif type_ not in DOMAINS:
            square = f"ARRAY[ARRAY[{values[0]}], ARRAY[{values[-1]}]]"
            columns[f"{type_}[]"] = ["'{}'", f"ARRAY[{', '.join(values)}, NULL]"]
            if type_ == next(iter(samples)):
                columns[f"{type_}[][]"] = [square]
    return columns


def insert(world, columns, first_id):
    """One row for each sample, and a last one of NULLs."""
    for row in range(max(map(len, columns.values())) + 1):
        values = [values[row] if row < len(values) else "NULL" for values in columns.values()]
        world.sql(f"INSERT INTO t VALUES ({first_id + row}, {', '.join(values)})")


def check_load_and_log(world, target_kind, columns):
    world.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{quote(type_)} {type_}' for type_ in columns)})")
    insert(world, columns, first_id=0)
    world.sync()
    world.assert_equal()
    held = world.target.columns("t")
    assert {name: held[name].type for name in columns} == {name: documented_type(name, target_kind) for name in columns}

    insert(world, columns, first_id=100)
    world.sql("UPDATE t SET id = id + 200 WHERE id < 100")
    world.sync()
    world.assert_equal()
    assert world.loads() == {"public.t": 1}


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_the_samples_leave_out_no_built_in_type(world):
    world.sql(SETUP)
    sampled = [type_ for group in SAMPLES.values() for type_ in group] + INTERNAL
    left_out = """
        SELECT typname FROM pg_type
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
          AND oid NOT IN (SELECT typarray FROM pg_type) AND oid <> ALL (%s::text[]::regtype[])
    """
    assert world.sql(left_out, [sampled]) == []


@pytest.mark.parametrize("group", SAMPLES)
def test_values_arrive_whole(world, target_kind, group):
    world.sql(SETUP)
    check_load_and_log(world, target_kind, with_arrays(SAMPLES[group]))


@pytest.mark.parametrize("target_kind", ["postgres"])
@pytest.mark.parametrize("group", SAMPLES)
def test_values_arrive_whole_by_ranges_which_may_pass_them_on_in_binary(world, target_kind, group):
    world.sql(SETUP)
    world.configure(range_megabytes=0.004)
    check_load_and_log(world, target_kind, with_arrays(SAMPLES[group]))


def test_internal_types_arrive_as_text(world, target_kind):
    world.sql("CREATE VIEW one AS SELECT 1")
    tree = "(SELECT ev_action FROM pg_rewrite WHERE ev_class = 'one'::regclass)"
    check_load_and_log(world, target_kind, {type_: [] for type_ in INTERNAL} | {"pg_node_tree": [tree]})


@pytest.mark.slow
@pytest.mark.parametrize("group", SAMPLES)
def test_any_type_that_can_be_a_key_is_followed_through_the_log(world, group):
    world.sql(SETUP)
    tables = []
    for number, (type_, texts) in enumerate(SAMPLES[group].items()):
        table = f"k{number}_{''.join(filter(str.isalnum, type_))}"
        try:
            world.sql(f"CREATE TABLE {table} (k {type_} PRIMARY KEY, n serial)")
        except psycopg.errors.UndefinedObject:  # The type has no order.
            continue
        keys = ", ".join(f"({literal(text)})" for text in texts if len(text) < 1000)
        world.sql(f"INSERT INTO {table} (k) VALUES {keys}")
        tables.append(table)
    world.sync()
    for change in ("UPDATE {} SET n = n + 100", "DELETE FROM {} WHERE n <> 102"):
        world.sql(";".join(map(change.format, tables)))
        world.sync()
        world.assert_equal()
    assert world.loads() == {f"public.{table}": 1 for table in tables}


def test_infinities_change_only_where_the_target_has_none(world, target_kind):
    def events_about_infinity():
        return [event for event in world.hook.events() if "infinit" in event.message.lower()]

    world.sql("CREATE TABLE t (id int PRIMARY KEY, d date, ts timestamp, tz timestamptz)")
    world.sql("INSERT INTO t VALUES (1, 'infinity', 'infinity', '-infinity')")
    world.sync()
    after_load = len(events_about_infinity())
    world.sql("INSERT INTO t VALUES (2, '-infinity', '-infinity', 'infinity')")
    world.sync()

    world.assert_equal()
    if target_kind == "iceberg":
        assert world.target.rows("t", "d") == [("0001-01-01",), ("9999-12-31",)]
        assert 0 < after_load < len(events_about_infinity())
    else:
        assert world.target.rows("t", "d") == [("-infinity",), ("infinity",)]
        assert events_about_infinity() == []


@only_iceberg
@pytest.mark.parametrize("by", ["load", "log"])
@pytest.mark.parametrize(("type_", "value"), [("numeric(5,2)", "NaN"), ("timestamp", "294276-12-31 00:00:00")])
def test_a_value_that_does_not_fit_is_refused_and_the_remedy_works(world, by, type_, value):
    world.sql(f"CREATE TABLE t (id int PRIMARY KEY, reading {type_}); INSERT INTO t VALUES (1, NULL)")
    if by == "log":
        world.sync()
    world.sql(f"INSERT INTO t VALUES (4711, '{value}')")
    world.sync()
    assert world.states() == {"public.t": "error"}
    assert "4711" in world.reason("t")
    assert 'types={"reading": "text"}' in world.reason("t")

    world.subscribe(overrides={"public.t": TableOptions(types={"reading": "text"})})
    world.sync()
    world.assert_equal()
    assert world.target.rows("t") == [(1, None), (4711, value)]


@pytest.mark.parametrize("target_kind", ["postgres", "sqlite"])
def test_sql_targets_hold_what_iceberg_cannot(world):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, d numeric(5,2), t time); INSERT INTO t VALUES (1, 'NaN', '24:00')")
    world.sync()
    assert world.target.rows("t") == [(1, "NaN", "24:00:00")]
