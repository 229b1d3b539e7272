"""What a cycle costs for a large backlog, and for many tables with few changes each."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchmarks.bench import Figure, check
from tests.support.releases import export_first_release

FEW_KEYS, MANY_KEYS = 200_000, 2_000_000
TABLES = 300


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
    folders = [Path(__file__).parents[1], export_first_release(bench.folder / bench.name())]
    for kind, label in (("postgres", "PostgreSQL"), ("iceberg", "Iceberg")):
        with ExitStack() as stack:
            sides = [stack.enter_context(_many_tables(bench, kind, folder)) for folder in folders]
            # The two take turns, so that both meet the same machine.
            runs = [[cycle() for cycle in sides] for _ in range(bench.runs)]
        ours, theirs = map(median, zip(*runs, strict=True))
        what = f"{TABLES} tables with five changed rows each into {label}: CPU for a table"
        yield Figure(what, ours, theirs, "release 0.1.0", 0.5, "ms")


@contextmanager
def _many_tables(bench, kind, folder):
    """Loads the tables with the code in this folder. Gives a call that changes them, and returns the ms a table."""
    with ExitStack() as stack:
        source, tables = bench.source(stack), [f"t{number}" for number in range(TABLES)]
        for table in tables:
            source.sql(
                f"CREATE TABLE {table} (id int PRIMARY KEY, quantity int, note text);"
                f"INSERT INTO {table} SELECT n, 0, md5(n::text) FROM generate_series(1, 100) n"
            )
        world = stack.enter_context(bench.world(source, kind))

        def sync(rows):
            subscription = world.hook.subscription.model_dump_json(exclude_defaults=True)
            arguments = {"subscription": subscription, "folder": str(folder), "written": [rows] * TABLES}
            return bench.timed("release", environment={"PYTHONPATH": str(folder)}, **arguments)

        def cycle():
            source.sql(";".join(f"UPDATE {table} SET quantity = quantity + 1 WHERE id <= 5" for table in tables))
            return 1000 * sync(5)["cpu_seconds"] / TABLES

        sync(100)
        yield cycle
        world.assert_equal()


CASES = {"backlog": backlog, "many_tables": many_tables}
