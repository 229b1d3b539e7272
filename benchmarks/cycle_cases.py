"""What a cycle costs for a large backlog, and for many tables with few changes each."""

import time
from contextlib import ExitStack

from benchmarks.bench import Figure, check

FEW_KEYS, MANY_KEYS = 200_000, 2_000_000
TABLES = 300
#: The worker's CPU for each table, in ms, that the goal is to halve.
BASELINES = {"postgres": ("PostgreSQL", 12), "iceberg": ("Iceberg", 34)}


def backlog(bench):
    few, many = (bench.median(lambda keys=keys: _backlog_seconds(bench, keys)) for keys in (FEW_KEYS, MANY_KEYS))
    yield Figure(f"{MANY_KEYS:,} changed keys into PostgreSQL", many, few, f"{FEW_KEYS:,} keys", 11)


def _backlog_seconds(bench, keys):
    with ExitStack() as stack:
        source = bench.source(stack, keys)
        world = stack.enter_context(bench.world(source, "postgres"))
        world.hook.sync()
        bench.pass_log(source, [world])
        source.sql("UPDATE orders SET quantity = quantity + 1")
        seconds = bench.sync(world)["seconds"]
        check(world)
        assert world.loads() == {"public.orders": 1}
        return seconds


def many_tables(bench):
    for kind, (label, baseline) in BASELINES.items():
        what = f"{TABLES} tables with five changed rows each into {label}: CPU for a table"
        yield Figure(what, _milliseconds_a_table(bench, kind), baseline, "a fixed baseline", 0.5, "ms")


def _milliseconds_a_table(bench, kind):
    with ExitStack() as stack:
        source, tables = bench.source(stack), [f"t{number}" for number in range(TABLES)]
        for table in tables:
            source.sql(
                f"CREATE TABLE {table} (id int PRIMARY KEY, quantity int, note text);"
                f"INSERT INTO {table} SELECT n, 0, md5(n::text) FROM generate_series(1, 100) n"
            )
        world = stack.enter_context(bench.world(source, kind))
        world.hook.sync()

        def one_cycle():
            source.sql(";".join(f"UPDATE {table} SET quantity = quantity + 1 WHERE id <= 5" for table in tables))
            hook, started = world.hook, time.process_time()
            changes = hook.sync()
            seconds = time.process_time() - started
            assert [change.written for change in changes] == [5] * TABLES
            return 1000 * seconds / TABLES

        milliseconds = bench.median(one_cycle)
        world.assert_equal()
        return milliseconds


CASES = {"backlog": backlog, "many_tables": many_tables}
