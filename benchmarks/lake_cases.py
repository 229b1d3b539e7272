"""What a change costs in Iceberg: memory, requests to S3, and bytes read from the lake."""

import random
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from statistics import mean

from airflow_ddl_provider import TableOptions
from benchmarks.bench import Figure
from tests.support.iceberg import _duckdb
from tests.support.s3 import CountingS3

WIDE_ROWS = 100_000
UUID_ROWS = 2_000_000
CYCLES = 12

_ROW = "concat_ws('|', id, n, v)"
_ONE_CYCLE = """
import sys
from airflow_ddl_provider import Subscription
from airflow_ddl_provider.hooks import SubscriptionHook

changes = SubscriptionHook(Subscription.model_validate_json(sys.argv[1])).sync()
assert [change.written for change in changes] == [5]
"""


def _check(world, scan):
    """Compares the copy of t, as DuckDB's expression `scan` gives it, with the source."""
    [expected] = world.source.sql(f"SELECT count(*), sum(('x' || left(md5({_ROW}), 8))::bit(32)::bigint) FROM t")
    found = _duckdb().execute(f"SELECT count(*), sum(('0x' || left(md5({_ROW}), 8))::bigint) FROM {scan}").fetchone()
    assert found == expected, "the copy differs from the source"


def _create(source, key_type, key, value, rows):
    source.sql(f"CREATE TABLE t (id {key_type} PRIMARY KEY, n int, v text)")
    source.sql(f"INSERT INTO t SELECT {key}, n, {value} FROM generate_series(1, {rows}) n")
    source.sql("ANALYZE t")


def wide_changes(bench):
    usual, large = (_peak_megabytes(bench, rows) for rows in (WIDE_ROWS, 10 * WIDE_ROWS))
    yield Figure("Peak memory for 1 GB of changed rows into Iceberg", usual, 600, "the limit", 1, "MB")
    yield Figure("  for 10 GB", large, usual, "1 GB", 1.25, "MB")
    marked = _peak_megabytes(bench, WIDE_ROWS, synced_at="_synced_at", deleted_at="_deleted_at")
    yield Figure("  for 1 GB, with sync columns and soft deletes", marked, 600, "the limit", 1, "MB")


def _peak_megabytes(bench, rows, **options):
    with ExitStack() as stack:
        source = bench.source(stack)
        _create(source, "bigint", "n", "'short'", rows)
        # The source stores the values in a fraction of the time. The worker gets the same bytes.
        source.sql("ALTER TABLE t ALTER v SET COMPRESSION lz4")
        world = stack.enter_context(bench.world(source, "iceberg"))
        world.subscribe(overrides={"*": TableOptions(**options)})
        world.hook.sync()
        source.sql("UPDATE t SET v = repeat(md5(n::text), 320)")
        megabytes = bench.sync(world)["megabytes"]
        _check(world, f"iceberg_scan('{world.target.table('t').metadata_location}')")
        return megabytes


@contextmanager
def _in_s3(bench, key_type, key, rows):
    """Yields a world whose table t has been loaded into moto's S3, and that server. Checks the copy afterwards."""
    with ExitStack() as stack:
        source, s3 = bench.source(stack), stack.enter_context(CountingS3())
        _create(source, key_type, key, "md5(n::text)", rows)
        world = stack.enter_context(bench.world(source, "iceberg"))
        world.target.connection["extra"] |= s3.properties
        world.change_connection("target")
        world.hook.sync()
        yield world, s3
        _duckdb().register("copy_of_t", world.target.table("t").scan().to_arrow())
        _check(world, "copy_of_t")


def _update_five(world, s3, rows, seed):
    """Updates five random rows, and resets the server's counters."""
    chosen = ", ".join(map(str, random.Random(seed).sample(range(1, rows + 1), 5)))
    world.source.sql(f"UPDATE t SET v = md5(v) WHERE n IN ({chosen})")
    s3.reset()


def s3_requests(bench):
    counts = []
    with _in_s3(bench, "bigint", "n", 100_000) as (world, s3):
        # After so many cycles each deletes an old metadata file, as every cycle of a long-lived table does.
        earlier = int(world.target.table("t").properties.get("write.metadata.previous-versions-max", 100))
        for cycle in range(earlier):
            _update_five(world, s3, 100_000, cycle)
            world.hook.sync()
        for cycle in range(earlier, earlier + CYCLES):
            _update_five(world, s3, 100_000, cycle)
            # A new process, as an Airflow task has. `bench.sync` would add the requests of its `check()`.
            subscription = world.hook.subscription.model_dump_json()
            subprocess.run([sys.executable, "-c", _ONE_CYCLE, subscription], check=True, stdout=subprocess.DEVNULL)
            counts.append(len(s3.requests))
            assert "DELETE" in dict(s3.requests)
    yield Figure("Requests to S3 for five changed rows", mean(counts), 25, "the limit", 1, "requests")


def uuid_keys(bench):
    read = []
    with _in_s3(bench, "uuid", "md5('key' || n)::uuid", UUID_ROWS) as (world, s3):
        size = int(world.target.table("t").current_snapshot().summary["total-files-size"])
        for cycle in range(5):
            _update_five(world, s3, UUID_ROWS, cycle)
            assert [change.written for change in world.hook.sync()] == [5]
            read.append(s3.bytes_sent)
    yield Figure("Read by five updates of random UUID keys", mean(read) / 1e6, size / 1e6, "the table", 0.05, "MB")


CASES = {case.__name__: case for case in (wide_changes, s3_requests, uuid_keys)}
