"""Spark, with its default settings, reads every type and every kind of change, and does upkeep on our tables."""

import itertools
import json
import os
import subprocess
from collections import Counter
from decimal import Decimal
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from airflow_ddl_provider import TableOptions
from tests.compat.test_upgrade import first_release  # noqa: F401
from tests.erasure.helpers import people
from tests.iceberg.helpers import churn, start
from tests.mysql.test_types import ALL_SAMPLES, as_sql, load_and_follow
from tests.policy.helpers import change
from tests.support.iceberg import plain_rows
from tests.support.iceberg_rest import java_folder
from tests.support.postgres_samples import SAMPLES, SETUP
from tests.support.scenario import play
from tests.test_types import check_load_and_log, with_arrays

SCENARIOS = Path(__file__).parents[1] / "scenarios"
CHANGES = [
    *(f"postgres/{name}" for name in ("rows", "keyless", "truncate", "load_in_ranges", "key_changed", "key_types")),
    *(f"postgres/{name}" for name in ("add_column", "drop_column", "drop_column_performed", "nullability")),
    *(f"postgres/{name}" for name in ("rename_column", "rename_key_column", "rename_table", "odd_names")),
    *(f"postgres/{name}" for name in ("type_without_rewrite", "type_rewritten")),
    *(f"sqlite/{name}" for name in ("declared_types", "values_outgrow_columns", "blob_becomes_text", "columns")),
    "mysql/change_type",
]


class Spark:
    def __init__(self, folder):
        java, (reading, writing) = java_folder(), os.pipe()
        script, classpath = Path(__file__).parent / "java/spark_session.py", (java / "classpath").read_text().strip()
        self._folder, self._numbers, self._replies = folder, itertools.count(), os.fdopen(reading)
        self._process = subprocess.Popen(
            [java / "venv/bin/python", script, classpath, f"/dev/fd/{writing}"],
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            cwd=folder,
            env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": ""},
            text=True,
        )
        os.close(writing)

    def ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        reply = json.loads(self._replies.readline())
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def read(self, metadata_file):
        """Returns the names of a table's columns, and its rows in Arrow."""
        into = self._folder / f"rows{next(self._numbers)}"
        return self.ask(table=metadata_file, into=str(into)), pq.read_table(into)

    def close(self):
        self._process.communicate()
        self._replies.close()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = Spark(tmp_path_factory.mktemp("spark"))
    yield session
    session.close()


@pytest.fixture
def make_lake(make_world, spark):
    """Makes worlds in which every check of the target is made on the rows that Spark reads."""
    read_once = cache(spark.read)

    def make(source="postgres", ledger="sqlite"):
        world = make_world(source=source, target="iceberg", ledger=ledger)
        target = world.target

        def read(table):
            columns, (names, rows) = target.describe(table), read_once(target.table(table).metadata_location)
            assert names == [column.name for column in columns]
            return plain_rows(rows, columns)

        target.read = read
        return world

    return make


@pytest.mark.parametrize("group", SAMPLES)
def test_every_postgres_type(make_lake, group):
    world = make_lake()
    world.sql(SETUP)
    check_load_and_log(world, "iceberg", with_arrays(SAMPLES[group]))


def test_spark_sums_the_decimals_and_unnests_the_lists(make_lake, spark):
    world = make_lake()
    world.settle("""
        CREATE TABLE t (id int PRIMARY KEY, fee numeric, tip money, tags text[], rates numeric[]);
        INSERT INTO t VALUES (1, 999.75, 1000, '{a,"b,c"}', '{0.5,NULL}'), (2, 1, -0.05, '{}', NULL)
    """)
    for fee, total in [("1250", "2249.750000000"), ("1250.0000000001", "2249.75000000010000000000")]:
        world.settle(f"UPDATE t SET fee = {fee}, tags = '{{a}}', rates = '{{2}}' WHERE id = 2")
        table = world.target.table("t").metadata_location
        [[most, *sums]] = spark.ask(table=table, sql="SELECT max(fee), sum(fee), sum(tip) FROM t")
        assert (Decimal(most), sums) == (Decimal(fee), [total, "999.95"])
    tags = "SELECT tag, count(*) FROM t LATERAL VIEW explode(tags) AS tag GROUP BY 1 ORDER BY 1"
    assert spark.ask(table=table, sql=tags) == [["a", 2], ["b,c", 1]]
    assert spark.ask(table=table, sql="SELECT sum(r) FROM t LATERAL VIEW explode(rates) AS r") == [["2.500000000"]]


def test_every_mysql_type(make_lake):
    load_and_follow(make_lake("mysql"), as_sql(ALL_SAMPLES))


def test_every_sqlite_type(make_lake):
    world = make_lake("sqlite")
    world.sql("CREATE TABLE t (id integer PRIMARY KEY, i int, r real, s text, b blob, yes boolean, at time, anything)")
    change(world, "INSERT INTO t VALUES (1, -9223372036854775808, 0.1, 'é', x'00ff', 1, '01:02:03', 1)")
    world.assert_equal()
    change(world, "INSERT INTO t VALUES (2, 0, 1e308, '', x'', 0, NULL, 'a'); INSERT INTO t (id) VALUES (3)")
    world.assert_equal()


@pytest.mark.parametrize("name", CHANGES)
def test_every_kind_of_change(make_lake, name):
    play(SCENARIOS / f"{name}.sql", make_lake(name.partition("/")[0]), "iceberg")


def test_partitions_upkeep_and_a_purge(make_lake):
    world = make_lake()
    world.sql("""
        CREATE TABLE t (id int PRIMARY KEY, yes boolean, at timestamptz, old text);
        INSERT INTO t SELECT n, n % 3 = 0, timestamptz '1969-12-30' + n * interval '1 hour', n
        FROM generate_series(1, 99) n
    """)
    world.configure(snapshot_days=0)
    for partition_by in (["day(at)", "yes"], ["bucket(4, id)"]):
        world.subscribe(overrides={"public.t": TableOptions(partition_by=partition_by)})
        world.sync()
        change(world, "UPDATE t SET yes = NOT yes WHERE id % 7 = 0; DELETE FROM t WHERE id = (SELECT min(id) FROM t)")
        world.assert_equal()
    world.hook.maintain()
    world.assert_equal()
    change(world, "ALTER TABLE t DROP old")
    world.hook.purge(["public.t"])
    world.assert_equal()


def test_an_erased_table_and_its_kept_copy(make_lake, spark):
    world = make_lake()
    people(world, partition_by=["name"])
    others = world.target.rows("t")[2:]
    world.hook.erase("public.t", [1, 2])
    assert world.target.rows("t")[1:] == others
    table = world.target.table("t").metadata_location
    assert spark.ask(table=f"{table}#tag__ddl_t__kept_1", sql="SELECT min(id), count(fax) FROM t") == [[3, 38]]


@pytest.mark.parametrize("meanwhile", ["nothing", "a write", "a rollback"])
def test_sparks_compactions_and_expiry_cause_a_reload_only_if_they_hide_a_change(make_lake, spark, meanwhile):
    world = make_lake(ledger="postgres")
    login, connection = world.ledger.connection, world.target.connection
    connection["host"] = "postgresql+psycopg://{login}:{password}@{host}:{port}/{schema}".format(**login)
    connection["extra"]["type"] = "sql"
    world.change_connection("target")
    start(world)
    churn(world, 2)
    lake = f"{world.name}_target"
    settings = {
        f"spark.sql.catalog.{lake}{name}": value
        for name, value in {
            "": "org.apache.iceberg.spark.SparkCatalog",
            ".type": "jdbc",
            ".uri": "jdbc:postgresql://{host}:{port}/{schema}".format(**login),
            ".jdbc.user": login["login"],
            ".jdbc.password": login["password"],
            ".warehouse": connection["extra"]["warehouse"],
        }.items()
    }

    def call(procedure, arguments):
        spark.ask(settings=settings, sql=f"CALL {lake}.system.{procedure}(table => 'public.t', {arguments})")

    if meanwhile == "a write":
        spark.ask(settings=settings, sql=f"UPDATE {lake}.public.t SET v = 'theirs' WHERE id = 7")
    elif meanwhile == "a rollback":
        call("rollback_to_snapshot", f"snapshot_id => {world.target.table('t').current_snapshot().parent_snapshot_id}")
    for _ in range(3):
        call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    operations = Counter(snapshot.summary.operation.value for snapshot in world.target.table("t").snapshots())
    assert operations["replace"] >= 3
    call("expire_snapshots", "older_than => TIMESTAMP '2999-01-01 00:00:00'")
    assert len(world.target.table("t").snapshots()) == 1
    churn(world, 1)
    world.assert_equal()
    assert world.loads() == {"public.t": 1 if meanwhile == "nothing" else 2}


def test_the_upgrade_steps_make_a_table_of_the_first_release_readable(make_lake, first_release):  # noqa: F811
    world = make_lake()
    world.sql("CREATE TABLE paused (id int PRIMARY KEY)")
    for table, type_, value in [("flags", "boolean", "true"), ("shifts", "time", "01:02:03.5")]:
        world.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, c {type_}); INSERT INTO {table} VALUES (1, '{value}')")
    world.subscribe()
    first_release(world)
    change(world, "INSERT INTO flags VALUES (2, false); INSERT INTO shifts VALUES (2, '04:05')")
    assert set(world.loads().values()) == {1}
    for table, words in [("flags", "(?i)encoding"), ("shifts", "does not support time")]:
        with pytest.raises(AssertionError, match=words):
            world.target.read(table)
    world.hook.reload(["public.flags"])
    world.subscribe(overrides={"public.shifts": TableOptions(types={"c": "text"})})
    world.sync()
    world.assert_equal("flags", "shifts")
