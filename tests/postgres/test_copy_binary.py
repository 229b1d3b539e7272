"""A packed batch must store what the server makes of the same texts."""

import psycopg
import pyarrow as pa
import pytest

from airflow_ddl_provider.drivers import postgres
from airflow_ddl_provider.drivers.postgres_binary import pack
from airflow_ddl_provider.drivers.postgres_types import type_of
from airflow_ddl_provider.rows.values import PACKED, STRING

UUID = "123e4567-e89b-12d3-a456-42661417400F"
MOMENTS = ["0001-01-01 00:00:00", "1969-12-31 23:59:59.999999", "2000-01-01 00:00:00.5", "9999-12-31 23:59:59.4"]

# For each type, the texts that are packed, and those that are left for the server to parse or to refuse.
SAMPLES = {
    "boolean": (["t", "f", "1", "0"], ["yes", "2"]),
    "smallint": (["-32768", "32767", "007"], ["32768", "0xFFFF", "1.0", "", "-"]),
    "integer": (["-2147483648", "2147483647"], ["2147483648", " 1"]),
    "bigint": (["-9223372036854775808", "9223372036854775807"], ["9223372036854775808"]),
    "real": (["0.1", "-0", "3.4028235e+38", "1e-45"], ["1e39", "NaN", "-Infinity", "1e-50"]),
    "double precision": (["0.1", "-0", "0", "1.7976931348623157e308", "5e-324"], ["1e309", "Infinity", "1e-400"]),
    "numeric(12,2)": (["0", "-0.00", "-0.01", "10000", "1.5", "9999999999.99"], ["1.005", "NaN", "1e3", ".", "-"]),
    "numeric(20,0)": (["0", "-100000000", "9223372036854775807"], ["18446744073709551615", "-9223372036854775808"]),
    "numeric(30,9)": (["0.000000001", "-1.00001", "9223372.036854775"], ["9223373", "9" * 20]),
    "numeric(38,16)": (["0.0000000000000001", "-922.25"], ["9" * 20, "9" * 45]),
    "numeric(5,-2)": ([], ["12300"]),
    "numeric": ([], ["1.50"]),
    "date": (["0001-01-01", "1582-10-10", "9999-12-31"], ["0000-01-01", "2021-02-30", "infinity", "0044-03-15 BC"]),
    "timestamp without time zone": (MOMENTS, ["2020-01-01 24:00:00", "2020-01-01 00:00:00.1234567", "-infinity"]),
    "timestamp(0) without time zone": (MOMENTS, ["10000-01-01 00:00:00", "2020-01-01 00:00:00+02"]),
    "timestamp with time zone": ([f"{m}+00" for m in MOMENTS], [MOMENTS[1], "0000-12-31 00:00:00+00"]),
    "uuid": ([UUID, UUID.upper()], [UUID.replace("-", ""), UUID[:-2] + "--", UUID[:-1] + "g"]),
    "text": (["", r"\N", "\n\\.\n", "a\tb", "é漢😀"], []),
    "character(3)": (["", "é", "abc  "], []),
    "jsonb": ([], ['{"a": 1}']),
}


@pytest.fixture(scope="module")
def connection(servers):
    with servers.postgres.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'; SET extra_float_digits = 3")
        yield connection


def stored(connection, spelling, batches):
    with connection.transaction(force_rollback=True):
        connection.execute(f"CREATE TEMPORARY TABLE t (id serial, a {spelling}, b {spelling})")
        try:
            postgres.copy_in(connection, "t (a, b)", batches)
        except psycopg.DataError as error:
            return postgres.describe(error)
        return connection.execute("SELECT t::text FROM t ORDER BY id").fetchall()


def batch_of(texts):
    return pa.record_batch({"a": pa.array(texts, STRING), "b": pa.array(texts[::-1], STRING)})


@pytest.mark.parametrize("spelling", SAMPLES)
def test_packing_changes_no_value(connection, spelling):
    (plain, odd), types = SAMPLES[spelling], [type_of(spelling)] * 2
    whole = batch_of([None, *plain, None])
    batches = [whole, whole[1:-1], whole[2:], batch_of([None]), *(batch_of([text]) for text in plain)] if plain else []
    assert all(pack(batch, types).schema.names == [PACKED] for batch in batches)
    for given in (batches, *([*batches, batch_of([text]), *batches] for text in odd)):
        assert stored(connection, spelling, [pack(b, types) for b in given]) == stored(connection, spelling, given)


@pytest.mark.parametrize(("spelling", "text"), [("character varying(2)", "abc"), ("numeric(3,1)", "100")])
def test_a_refused_value_names_its_column(connection, spelling, text):
    packed = pack(batch_of([text]), [type_of(spelling)] * 2)
    assert packed.schema.names == [PACKED]
    assert "in column a (" in stored(connection, spelling, [packed])
