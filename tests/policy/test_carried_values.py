"""What becomes of a copy's own values and times when their column takes another type, or a hash."""

import pyarrow as pa
import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.engine.source_texts import source_texts
from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.model.types import BYTES, Kind, Type
from airflow_ddl_provider.rows.values import STRING
from tests.support.hashes import use_key


def subscribe(world, **options):
    world.subscribe(overrides={"*": TableOptions(**options)}, hash_key_conn_id="pepper")


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    use_key(monkeypatch)


def test_a_row_takes_a_new_time_if_its_value_reads_otherwise_in_the_new_type(lake):
    types = {"list": "int[]", "bytes": "bytea", "flag": "boolean", "amount": "money", "number": "numeric"}
    values = {"list": "'{1,2}'", "bytes": "'ab'", "flag": "true", "amount": "1.5", "number": "1.5"}
    lake.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{name} {type_}' for name, type_ in types.items())})")
    for id_, (name, value) in enumerate(values.items()):
        lake.sql(f"INSERT INTO t (id, {name}) VALUES ({id_}, {value})")
    subscribe(lake, synced_at="at")
    lake.settle()

    def moved(*statements):
        before = set(lake.target.rows("t", "id", "at"))
        lake.settle(*statements)
        return sorted(id_ for id_, _ in set(lake.target.rows("t", "id", "at")) - before)

    assert moved("INSERT INTO t (id, list, number) VALUES (9, '{{1},{2}}', 1e-15)") == [0, 9]
    subscribe(lake, synced_at="at", types={"bytes": "text", "flag": "text", "amount": "text"})
    assert moved() == [1, 2, 3]


def test_a_row_that_leaves_the_filter_as_its_decimal_key_becomes_text_is_removed(make_world):
    world = make_world()
    world.sql("CREATE TABLE t (id numeric PRIMARY KEY, tenant int); INSERT INTO t VALUES (1.50, 1), (2.50, 1)")
    subscribe(world, where="tenant = 1", deleted_flag="gone")
    world.settle()
    subscribe(world, where="tenant = 1", deleted_flag="gone", types={"id": "text"})
    world.change("UPDATE t SET tenant = 3 WHERE id = 1.5")
    assert world.target.rows("t", "id", "gone") == [("2.50", False)]


POSTGRES = {
    "numeric": ["1.5", "100", "0"],
    "numeric(38,9)": ["1.5"],
    "numeric(6,2)": ["1.5"],
    "numeric[]": ["{1.5,20,NULL}"],
    "money": ["-1234567.5", "0.05"],
    "money[]": ["{1234.5,1}"],
    "float8": ["1e15", "123456789012345", "0.00001", "0.0001", "1.5e300", "NaN", "-Infinity", "-0", "100"],
    "real": ["1e6", "100000", "1234567", "0.1"],
    "float8[]": ["{1e-7,2}"],
    "boolean": ["t"],
    "bytea": ["ab"],
    "char(4)": ["ab"],
    "char(4)[]": ["{ab}"],
    "time": ["01:02:03.5"],
    "timestamptz": ["2020-01-01 01:02:03.5+02"],
    "timestamp[]": ['{"2020-01-01 01:02:03.5"}'],
}
MYSQL = {
    "decimal(6,2)": ["1.5"],
    "bigint unsigned": ["10"],
    "double": ["1e15", "1e14", "0.00001", "1e-16", "1.5e300", "100"],
    "float": ["0.1", "1e6"],
    "boolean": ["1"],
    "bit(1)": ["\1"],
    "datetime(3)": ["2020-01-01 01:02:03.5", "2020-01-01 01:02:03"],
    "timestamp(6) NULL": ["2020-01-01 01:02:03.5"],
    "time(3)": ["01:02:03.5"],
}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("postgres", "iceberg"),
        pytest.param("postgres", "sqlite", marks=pytest.mark.long),
        pytest.param("postgres", "mysql", marks=pytest.mark.long),
        pytest.param("mysql", "iceberg", marks=pytest.mark.long),
        pytest.param("mysql", "postgres", marks=pytest.mark.long),
    ],
)
def test_a_deleted_row_gets_the_hash_of_the_text_that_the_source_had(make_world, source, target):
    world = make_world(source=source, target=target)
    cases = [(type_, v) for type_, values in (MYSQL if source == "mysql" else POSTGRES).items() for v in values]
    # These targets cannot hold such floats.
    lacking = {"mysql": ("NaN", "-Infinity", "-0"), "sqlite": ("-0",)}.get(target, ())
    cases = [case for case in cases if case[1] not in lacking]
    names = [f"c{number}" for number in range(len(cases))]
    world.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {t}' for n, (t, _) in enumerate(cases))})")
    row = ", ".join(f"'{value}'" for _, value in cases)
    subscribe(world, deleted_flag="gone")
    world.change(f"INSERT INTO t VALUES (1, {row}), (2, {row})")
    world.change("DELETE FROM t WHERE id = 2")
    subscribe(world, deleted_flag="gone", hash_columns=["c*"])
    world.sync()
    live, deleted = (row[1:] for row in sorted(world.target.rows("t", "id", *names)))
    assert {len(value) for value in live} == {64}
    assert not (differing := [case for case, a, b in zip(cases, live, deleted, strict=True) if a != b]), str(differing)


def test_a_kept_number_is_hashed_without_the_zeros_of_the_target(lake):
    lake.sql("CREATE TABLE t (id int PRIMARY KEY, a numeric, b numeric); INSERT INTO t VALUES (1, 1.5, 1.5)")
    lake.settle()
    lake.settle("ALTER TABLE t DROP b")
    subscribe(lake, hash_columns=["a", "b*"])
    lake.sync()
    [(live, kept)] = lake.target.rows("t", "a", "b")
    assert kept == live and len(live) == 64


def test_vectors_and_geometries_get_back_the_texts_of_their_extensions():
    def spelled(text, held, logical):
        column = Column("1", "c", Type(Kind.OTHER, dialect="postgresql"), logical=logical)
        return source_texts(pa.array([text, None], STRING), held, column).to_pylist()

    real, geometry = Type(Kind.FLOAT, 32), Type(Kind.BYTES, native="geometry")
    vector = Type(Kind.LIST, element=real, native="vector")
    assert spelled("{1,0.00001}", Type(Kind.LIST, element=real), vector) == ["[1,1e-05]", None]
    assert spelled("\\x01f0", BYTES, geometry) == ["01F0", None]
    arrays = Type(Kind.LIST, element=BYTES), Type(Kind.LIST, element=geometry)
    assert spelled(r'{"\\x0a","\\x0b"}', *arrays) == ["{0A:0B}", None]
