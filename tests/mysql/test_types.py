"""Every MySQL type arrives whole, as a column and as a key, by a load and by the log."""

import re

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.drivers.mysql import BATCH_BYTES
from airflow_ddl_provider.engine.conform import Conformer
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.sources.mysql.snapshot import MysqlSnapshot
from tests.mysql.samples import COMPARED, SAMPLES, SHAPES
from tests.support.mysql import numbers
from tests.support.postgres_samples import SAMPLES as POSTGRES_SAMPLES
from tests.support.postgres_samples import SETUP
from tests.test_types import insert, with_arrays

EVERY_TARGET = pytest.mark.parametrize("target_kind", ["iceberg", "postgres", "sqlite", "mysql"])
ALL_SAMPLES = {type_: values for group in SAMPLES.values() for type_, values in group.items()}


def as_sql(samples):
    return {type_: list(map(str, values)) for type_, values in samples.items()}


def load_and_follow(world, columns):
    definitions = ", ".join(f"c{n} {type_} NULL" for n, type_ in enumerate(columns))
    world.sql(f"CREATE TABLE t (id int PRIMARY KEY, {definitions})")
    insert(world, columns, first_id=0)
    world.sync()
    world.assert_equal()
    insert(world, columns, first_id=100)
    world.sql("UPDATE t SET id = id + 200 WHERE id < 100")
    world.sync()
    world.assert_equal()
    assert sum(world.loads().values()) == 1
    assert [item.ok for item in world.hook.verify()] == [True]


@EVERY_TARGET
def test_values_arrive_whole(world, monkeypatch):
    load_and_follow(world, as_sql(ALL_SAMPLES))
    # With the key last, every other value in the log must be stepped over to reach it.
    world.sql(f"ALTER TABLE t MODIFY id int NOT NULL AFTER c{len(ALL_SAMPLES) - 1}")
    world.sql("UPDATE t SET id = id + 1000")
    monkeypatch.delattr(Reader, "whole")
    world.sync()
    world.assert_equal()


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_large_rows_after_small_ones_arrive_whole_in_bounded_batches(world, monkeypatch):
    sizes, convert = [], Conformer.rows
    monkeypatch.setattr(Conformer, "rows", lambda self, batch: sizes.append(batch.nbytes) or convert(self, batch))
    world.sql(f"""
        CREATE TABLE t (id int PRIMARY KEY, a longtext CHARACTER SET latin1, b longtext, at datetime(3));
        INSERT INTO t SELECT seq, 'é', NULL, IF(seq > 1, '2020-10-10 10:00:00', NULL) FROM {numbers(1, 700)};
        INSERT INTO t SELECT seq, repeat('é', 30000), '', '2020-10-10 10:00:00.010' FROM {numbers(701, 1150)}
    """)
    world.sync()
    assert len(sizes) > 1 and max(sizes) < 2 * BATCH_BYTES
    # In UTF-8 this value is larger than max_allowed_packet, which no function of the server's would return.
    world.sql("INSERT INTO t VALUES (0, repeat(_latin1 0xE9, 9000000), 'x', NULL)")
    world.sync()
    rows = sorted(world.target.read(world.source.qualify("t")))
    assert rows[0] == (0, "é" * 9_000_000, "x", None)
    world.settle("DELETE FROM t WHERE id = 0")


def key_tables(world, group):
    tables = {}
    for number, (type_, values) in enumerate(SAMPLES[group].items()):
        if type_ in SHAPES or type_ in ("json", "vector(2)"):
            continue
        key = "k(50)" if re.search("text|blob", type_) else "k"
        rows = [f"({value}, {n})" for n, value in enumerate(values) if not re.search(r", \d{5,}\)", str(value))]
        world.sql(f"CREATE TABLE k{number} (k {type_} NOT NULL, n int, PRIMARY KEY ({key}))")
        world.sql(f"INSERT IGNORE INTO k{number} VALUES {', '.join(rows)}")
        tables[f"{world.source.schema}.k{number}"] = type_
    return tables


@pytest.mark.slow
@pytest.mark.parametrize("group", SAMPLES)
@pytest.mark.parametrize("target_kind", ["postgres", "mysql"])
def test_any_type_that_can_be_a_key_is_followed_through_the_log(world, group, monkeypatch):
    tables = key_tables(world, group)
    world.sync()
    read_whole, whole = set(), Reader.whole
    monkeypatch.setattr(Reader, "whole", lambda self: read_whole.add(self.table.full_name) or whole(self))
    for change in ("UPDATE {} SET n = n + 100", "DELETE FROM {} WHERE n <> 101"):
        world.sql(";".join(map(change.format, tables)))
        world.sync()
        world.assert_equal()
    assert read_whole == {table for table, type_ in tables.items() if any(part in type_ for part in COMPARED)}
    assert world.loads() == dict.fromkeys(tables, 1)


@pytest.mark.slow
@pytest.mark.parametrize("group", SAMPLES)
def test_any_type_that_can_be_a_key_can_bound_a_range(world, group):
    world.configure(range_megabytes=0.006)
    key_tables(world, group)
    world.sync()
    world.assert_equal()


def test_dense_whole_numbers_are_cut_into_ranges_with_no_scan(world, monkeypatch):
    monkeypatch.delattr(MysqlSnapshot, "_stepped_bounds")
    world.configure(range_megabytes=0.006)
    tables = {
        "highest": ("bigint unsigned", f"{2**64 - 1} - CAST(seq - 1 AS UNSIGNED)", ""),
        "padded": ("int(8) zerofill", "seq", ""),
        "negative": ("int", "100 - CAST(seq AS SIGNED)", ""),
        "parted": ("int", "seq", "PARTITION BY HASH (id) PARTITIONS 3"),
    }
    for name, (type_, key, options) in tables.items():
        world.sql(f"CREATE TABLE {name} (id {type_} PRIMARY KEY) {options}")
        world.sql(f"INSERT INTO {name} SELECT {key} FROM {numbers(1, 1000)}; ANALYZE TABLE {name}")
    world.hook.sync(run_loads=False)
    assert {ref.table for ref in world.hook.pending_ranges() if ref.number} == set(map(world.source.qualify, tables))
    world.sync()
    world.assert_equal()


@EVERY_TARGET
def test_zero_dates_become_null_and_are_counted_where_the_target_has_none(world, target_kind):
    def counts():
        return [event.message for event in world.hook.events() if event.kind == "value_mapped"]

    world.sql("SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, d date NOT NULL, ts timestamp NOT NULL)")
    world.sql("INSERT INTO t VALUES (1, '0000-00-00', 0), (2, '2021-00-09', 0), (3, '2021-01-09', '2021-01-09')")
    world.sync()
    after_load = counts()
    world.sql("INSERT INTO t SELECT id + 10, d, ts FROM t")
    world.sync()
    world.assert_equal()
    if target_kind in ("sqlite", "mysql"):
        assert world.target.rows("t", "d")[::2] == [("0000-00-00",), ("2021-00-09",), ("2021-01-09",)]
        assert counts() == []
    else:
        assert world.target.rows("t", "d") == [("2021-01-09",)] * 2 + [(None,)] * 4
        assert [message.partition(" dates")[0] for message in after_load] == ["In column d, 2", "In column ts, 2"]
        assert counts() == after_load * 2


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_zero_date_in_a_key_is_refused_until_the_column_is_text(world):
    world.sql("SET sql_mode = ''; CREATE TABLE t (d date PRIMARY KEY); INSERT INTO t VALUES ('0000-00-00')")
    world.sync()
    assert "Column d" in world.reason("t")
    world.subscribe(overrides={world.source.qualify("t"): TableOptions(types={"d": "text"})})
    world.sync()
    assert world.target.rows("t") == [("0000-00-00",)]


def fits_mysql(type_, text):
    special = type_.startswith(("real", "double", "numeric(", "price", "small_price")) and re.search("NaN|Inf", text)
    return not special and not (type_.startswith(("date", "timestamp")) and re.search(r"BC|^\d{5}", text))


@pytest.mark.parametrize("group", POSTGRES_SAMPLES)
def test_postgres_values_arrive_whole_in_mysql(make_world, group):
    world = make_world(source="postgres", target="mysql")
    world.sql(SETUP)
    samples = {type_: [t for t in texts if fits_mysql(type_, t)] for type_, texts in POSTGRES_SAMPLES[group].items()}
    samples.pop("numeric(38,38)", None)
    load_and_follow(world, with_arrays(samples))


def test_a_decimal_that_is_too_fine_for_mysql_arrives_as_text(make_world):
    world = make_world(source="postgres", target="mysql")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v numeric(38,38)); INSERT INTO t VALUES (1, 1e-38)")
    world.sync()
    assert world.target.rows("t", "v") == [(f"0.{'0' * 37}1",)]


def test_a_value_that_mysql_cannot_hold_is_refused_and_the_remedy_works(make_world):
    world = make_world(source="postgres", target="mysql")
    values = {"a": ("float8", "NaN"), "b": ("date", "0044-03-15 BC"), "c": ("numeric(5,2)", "NaN")}
    for table, (type_, value) in values.items():
        world.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, v {type_}); INSERT INTO {table} VALUES (7, '{value}')")
    world.sync()
    assert all("id = 7" in world.reason(table) and 'types={"v": "text"}' in world.reason(table) for table in values)
    world.subscribe(overrides={f"public.{table}": TableOptions(types={"v": "text"}) for table in values})
    world.sync()
    assert [world.target.rows(table, "v") for table in values] == [[(value,)] for _, value in values.values()]
