"""A column of another type than its natural one: nothing is rounded, no two keys become one, and verify agrees."""

import pyarrow as pa
import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.engine.recasting import recast
from airflow_ddl_provider.model.types import parse_type
from airflow_ddl_provider.rows.values import STRING
from tests.policy.helpers import change, events, places_holding, start, state


def fitting(old, new, texts, is_key):
    values = recast(pa.array([*texts, None], STRING), parse_type(old), parse_type(new), is_key).to_pylist()
    return [text for text, value in zip(texts, values, strict=False) if value is not None]


@pytest.mark.parametrize(
    ("old", "new", "texts"),
    [
        ("bigint", "double", ["9007199254740992", "9007199254740993"]),
        ("bigint", "double", ["1152921504606846976", "1152921504606847000"]),
        ("decimal", "real", ["0.1", "0.100000000001"]),
        ("text", "double", ["0", "-0", "0.0", "0e1"]),
        ("text", "integer", ["1", "01"]),
        ("text", "decimal", ["1.5", "1.50", "01.5"]),
        ("text", "decimal(5,2)", ["1.50", "1.5"]),
        ("text", "boolean", ["t", "true", "1"]),
        ("text", "date", ["9999-12-31", "infinity", "9999-12-31 00:00"]),
        ("text", "uuid", ["a0000000-0000-0000-0000-000000000000", "A0000000-0000-0000-0000-000000000000"]),
        ("text", "jsonb", ['{"a": 1}', '{"a":1}', '{"a": 1.0}']),
    ],
)
def test_of_keys_that_would_become_one_only_the_first_fits(old, new, texts):
    assert fitting(old, new, texts, is_key=True) == texts[:1]


def test_only_a_decimal_is_rounded_to_a_float():
    texts = ["16777216", "16777217"]
    assert fitting("decimal", "real", texts, is_key=False) == texts
    assert fitting("integer", "real", texts, is_key=False) == texts[:1]
    assert fitting("text", "real", [*texts, "0.10", "NaN"], is_key=False) == ["16777216", "0.10", "NaN"]


def test_a_key_that_would_be_rounded_is_an_error_that_names_it(lake):
    lake.sql("CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (9007199254740992), (9007199254740993)")
    lake.subscribe(overrides={"public.t": TableOptions(types={"id": "double"})})
    lake.sync()
    assert (state(lake), "id = 9007199254740993" in lake.reason("t")) == ("error", True)


RECASTS = [
    ("int", "1", "decimal(10,2)"),
    ("int", "1", "boolean"),
    ("float8", "1e20", "decimal"),
    ("date", "2020-01-01", "timestamp"),
    ("date", "infinity", "timestamptz"),
    ("text", "10:00:00.50", "time"),
    ("text", "A0000000-0000-0000-0000-00000000000B", "uuid"),
    ("json", r'{"bb":[1.50,1e2,-0,null,true],"é":"\u00e9\n\u0001\/","c":1,"c":{}}', "jsonb"),
]


def test_verify_agrees_with_overridden_types_and_still_finds_a_difference(pg):
    start(
        pg,
        columns=", ".join(f"c{n} {old}" for n, (old, _, _) in enumerate(RECASTS)),
        values=", ".join(f"'{value}'" for _, value, _ in RECASTS),
        overrides={"public.t": TableOptions(types={f"c{n}": new for n, (_, _, new) in enumerate(RECASTS)})},
    )
    assert pg.hook.verify()[0].ok
    for n, (_, _, new) in enumerate(RECASTS):
        expected = pg.sql(f"SELECT c{n}::{new}::text FROM t")
        assert pg.target.sql(f"SELECT c{n}::text FROM t") == expected
    pg.target.sql("UPDATE t SET c7 = '{}' WHERE id = 2")
    assert pg.hook.verify()[0].keys == (("2",),)


def test_verify_agrees_with_columns_whose_change_of_type_was_ignored(pg):
    start(pg, columns="a numeric(10,2), b char(3)", values="1, 'x'", policy=Policy.ibm_cdc())
    change(pg, "ALTER TABLE t ALTER a TYPE numeric(12,4), ALTER b TYPE varchar(3)")
    assert pg.hook.verify()[0].ok


@pytest.mark.parametrize(("target", "copies"), [("sqlite", 1), ("postgres", 0)])
def test_kept_values_outlive_a_new_scale_of_the_key(make_world, target, copies):
    world = make_world(target=target)
    change(world, "CREATE TABLE t (id numeric(6,0) PRIMARY KEY, a int, b text); INSERT INTO t VALUES (1, 1, 'KEPT')")
    change(world, "ALTER TABLE t DROP b")
    change(world, "ALTER TABLE t ALTER id TYPE numeric(10,2)")
    assert (state(world), len(events(world, "kept_aside"))) == ("active", copies)
    assert ("_ddl_t__kept_1" if copies else "t") in places_holding(world.target, "KEPT")


def test_a_sqlite_boolean_is_an_integer_before_it_has_a_value(lite):
    start(lite, columns="flag BOOLEAN", values="NULL")
    change(lite, "UPDATE t SET flag = 1")
    assert (events(lite, "change_type"), lite.target.rows("t", "flag")) == ([], [(1,), (1,)])
