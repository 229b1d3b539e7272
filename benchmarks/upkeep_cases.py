"""What many small cycles cost in Iceberg: room in the warehouse, and files opened by cycles and by upkeep."""

import os
import random
import time
from contextlib import ExitStack, contextmanager
from statistics import mean

from airflow_ddl_provider import TableOptions
from benchmarks.bench import Figure
from tests.iceberg.helpers import opened_files
from tests.support.iceberg import _duckdb

ROWS = 100_000
CYCLES = 300
DAYS = 365
HOUR = 12
"""The cycles between two runs of upkeep."""


def _checksum(world, row, snapshot_id=None):
    """Returns the checksum of the copy of t as DuckDB reads it, now or at an earlier snapshot."""
    travel = f", snapshot_from_id = {snapshot_id}" if snapshot_id else ""
    scan = f"iceberg_scan('{world.target.table('t').metadata_location}'{travel})"
    return _duckdb().execute(f"SELECT count(*), sum(('0x' || left(md5({row}), 8))::bigint) FROM {scan}").fetchone()


def _source_checksum(world, row):
    return world.source.sql(f"SELECT count(*), sum(('x' || left(md5({row}), 8))::bit(32)::bigint) FROM t")[0]


@contextmanager
def _loaded(bench, rows, partitioned=False):
    """Yields a world whose table t has been loaded. Afterwards checks the copy, and its first snapshot."""
    with ExitStack() as stack:
        source = bench.source(stack)
        source.sql("CREATE TABLE t (id bigint PRIMARY KEY, n int, v text)")
        source.sql(f"INSERT INTO t SELECT n, n, md5(n::text) FROM generate_series(1, {rows}) n")
        if partitioned:
            # The days have nothing to do with the keys, so the bounds of a file's keys rule out no file.
            source.sql(f"ALTER TABLE t ADD day date; UPDATE t SET day = date '2025-01-01' + abs(hashint4(n)) % {DAYS}")
        source.sql("VACUUM ANALYZE t")
        world = stack.enter_context(bench.world(source, "iceberg"))
        if partitioned:
            world.subscribe(overrides={"public.t": TableOptions(partition_by=["day(day)"])})
        world.hook.sync()
        row = f"concat_ws('|', id, n, v{', day' if partitioned else ''})"
        first, loaded = world.target.table("t").current_snapshot().snapshot_id, _source_checksum(world, row)
        yield world
        assert _checksum(world, row) == _source_checksum(world, row), "the copy differs from the source"
        assert _checksum(world, row, first) == loaded, "the first snapshot differs from what was loaded"


def _update(world, rows, count, seed):
    """Updates random rows, and returns how many files the cycle has opened."""
    chosen = ", ".join(map(str, random.Random(seed).sample(range(1, rows + 1), count)))
    world.source.sql(f"UPDATE t SET v = md5(v) WHERE id IN ({chosen})")
    with opened_files() as opened:
        assert [change.written for change in world.hook.sync()] == [count]
    return len(opened)


def _files(world):
    return [path for path in world.target.warehouse.rglob("*") if path.is_file()]


def long_history(bench):
    opened = []
    with _loaded(bench, ROWS) as world:
        loaded = sum(path.stat().st_size for path in _files(world))
        for cycle in range(1, CYCLES + 1):
            _update(world, ROWS, 5, cycle)
            if cycle % HOUR == 0:
                # Upkeep looks for orphans only among files that are three days old.
                for path in _files(world):
                    os.utime(path, (time.time() - 4 * 86_400,) * 2)
                with opened_files() as paths:
                    world.hook.maintain()
                opened.append(len(paths))
        size = sum(path.stat().st_size for path in _files(world))
    yield Figure("The warehouse after 300 cycles of five rows", size / 1e6, loaded / 1e6, "the table", 8, "MB")
    late, early = mean(opened[-5:]), mean(opened[1:6])
    yield Figure("Opened by a run of upkeep after 300 cycles", late, early, "after 48", 1.25, "files")


def day_partitions(bench):
    small, large = _partitioned_cycles(bench, 200_000, 24), _partitioned_cycles(bench, 2_000_000, 6)
    # The first cycle opens a third as many, because it finds no delete file and no file of an earlier cycle.
    early, late = mean(small[1:6]), mean(small[-5:])
    yield Figure("Opened by 1,000 updates over 365 partitions, cycles 20 to 24", late, early, "2 to 6", 1.1, "files")
    yield Figure("  with 2,000,000 rows, cycles 2 to 6", mean(large[1:]), early, "200,000 rows", 1.1, "files")


def _partitioned_cycles(bench, rows, cycles):
    with _loaded(bench, rows, partitioned=True) as world:
        # This joins the files that the ranges of a load have written to each partition. No upkeep follows.
        world.hook.maintain()
        return [_update(world, rows, 1_000, cycle) for cycle in range(cycles)]


CASES = {case.__name__: case for case in (long_history, day_partitions)}
