"""Db2 Datalake's rules of schema evolution, on Iceberg. In place means that the column keeps its field id."""

import json

import pyarrow as pa
import pytest

from airflow_ddl_provider import Policy, TableOptions
from tests.policy.helpers import change, events, loads, start, state

STRICT = Policy(incompatible="error")


def field(world, table="t", name="v"):
    return world.target.table(table).schema().find_field(name)


def recorded(world, name):
    return json.loads(world.target.table("t").properties[f"ddl_provider.{name}"])


@pytest.mark.parametrize(
    ("old", "new", "value", "iceberg"),
    [
        pytest.param("int", "bigint", "1", "long", id="int_to_long"),
        pytest.param("real", "float8", "0.1", "double", id="float_to_double"),
        pytest.param("numeric(5,2)", "numeric(9,2)", "1.25", "decimal(9, 2)", id="decimal_precision_up"),
        pytest.param("varchar(9)", "varchar(30)", "'abc'", "string", id="longer_string"),
        pytest.param("varchar(9)", "varchar(3)", "'abc'", "string", id="shorter_string"),
        pytest.param("timestamp(0)", "timestamp(6)", "'2020-01-01'", "timestamp", id="finer_timestamp"),
        pytest.param("timestamp(6)", "timestamp(1)", "'2020-01-01 0:0:0.26'", "timestamp", id="coarser_timestamp"),
    ],
)
def test_is_changed_in_place(lake, old, new, value, iceberg):
    start(lake, columns=f"v {old}", values=value, policy=STRICT)
    before = field(lake).field_id
    change(lake, f"ALTER TABLE t ALTER v TYPE {new}")
    lake.assert_equal()
    assert (field(lake).field_id, str(field(lake).field_type)) == (before, iceberg)
    assert recorded(lake, "declared_types")["v"] == lake.source.columns("t")["v"].type


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("numeric(5,1)", "numeric(9,2)", id="decimal_scale"),
        pytest.param("numeric(9,1)", "numeric(5,1)", id="decimal_narrowed"),
        pytest.param("bigint", "int", id="long_to_int"),
        pytest.param("float8", "real", id="double_to_float"),
        pytest.param("int", "text", id="another_family"),
    ],
)
def test_is_incompatible(lake, old, new):
    start(lake, columns=f"v {old}", values="1", policy=STRICT)
    before = field(lake).field_id
    change(lake, f"ALTER TABLE t ALTER v TYPE {new}")
    assert "cannot promote v" in lake.reason("t")
    lake.hook.reload("public.t")
    lake.assert_equal()
    assert field(lake).field_id != before


def test_a_timestamp_finer_than_microseconds_is_unfit(make_world):
    world = make_world(source="sqlite")
    options = {"main.t": TableOptions(types={"v": "timestamp"})}
    start(world, columns="v text", values="'2020-01-01 00:00:00.123456789'", overrides=options)
    assert "does not fit" in world.reason("t")
    world.subscribe(overrides=options, policy=Policy(unfit="truncate"))
    world.sync()
    assert world.target.rows("t", "v") == [("2020-01-01 00:00:00.123456",)] * 2


INFORMATION = """
    ALTER TABLE t ALTER v SET NOT NULL, ADD CONSTRAINT u UNIQUE (id, v), ADD CONSTRAINT c CHECK (v > 0),
        ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES t;
    COMMENT ON TABLE t IS 'Things'; COMMENT ON COLUMN t.v IS 'Worth'
"""


def assert_informed(world):
    assert (field(world).required, field(world).doc) == (True, "Worth")
    assert world.target.table("t").properties["comment"] == "Things"
    assert recorded(world, "primary_key") == ["id"]
    assert recorded(world, "constraints") == ["c: CHECK (v)", "f: FOREIGN KEY (id) REFERENCES t", "u: UNIQUE (id, v)"]


def test_nullability_comments_and_constraints_are_schema_docs_and_properties(lake):
    start(lake, columns="v int", values="1", policy=STRICT)
    change(lake, INFORMATION)
    assert_informed(lake)
    change(lake, "ALTER TABLE t ALTER v DROP NOT NULL; COMMENT ON TABLE t IS NULL; COMMENT ON COLUMN t.v IS NULL")
    assert (field(lake).required, field(lake).doc) == (False, None)
    assert "comment" not in lake.target.table("t").properties
    assert loads(lake) == 1


def test_partitioning_changes_by_partition_evolution(lake):
    def partitioned(*fields):
        lake.subscribe(overrides={"public.t": TableOptions(partition_by=fields)})
        change(lake, "INSERT INTO t SELECT max(id) + 1, '2021-02-03' FROM t")
        lake.assert_equal()
        table = lake.target.table("t")
        return [f"{f.transform}({table.schema().find_column_name(f.source_id)})" for f in table.spec().fields]

    start(lake, columns="at date", values="'2020-01-01'")
    assert partitioned("Month( at )", "bucket(4, id)") == ["month(at)", "bucket[4](id)"]
    lake.sql("ALTER TABLE t RENAME at TO day")
    assert partitioned("at") == ["identity(day)"]
    assert partitioned() == []
    assert (loads(lake), len(events(lake, "subscription_change"))) == (1, 3)


def test_someone_elses_table_takes_only_nullability_comments_and_constraints(lake):
    lake.target.catalog.create_namespace("public")
    schema = pa.schema([("id", pa.int64()), ("v", pa.int32()), pa.field("w", pa.int32(), metadata={"doc": "Theirs"})])
    lake.target.catalog.create_table("public.t", schema)
    start(lake, columns="v int, w int", values="1, 2", existing="use", policy=Policy(drop="perform"))
    assert field(lake, name="w").doc == "Theirs"
    change(lake, INFORMATION, "ALTER TABLE t ALTER v TYPE bigint, ADD c int, DROP w")
    assert state(lake) == "active"
    assert_informed(lake)
    assert [(column.name, column.type) for column in lake.target.describe("t")] == [
        ("id", "long"),
        ("v", "int"),
        ("w", "int"),
    ]


def test_access_control_is_neither_copied_nor_disturbed(pg):
    start(pg)
    pg.sql(f"GRANT SELECT (a) ON t TO PUBLIC; CREATE POLICY theirs ON t TO {pg.source.role} USING (true)")
    pg.target.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY ours ON t USING (id = 1)")
    change(pg, "ALTER TABLE t ALTER b TYPE int USING 1")
    pg.assert_equal()
    assert pg.target.sql("SELECT polname, relrowsecurity FROM pg_policy JOIN pg_class c ON c.oid = polrelid") == [
        ("ours", True)
    ]
    assert pg.target.sql("SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attacl IS NOT NULL") == []
