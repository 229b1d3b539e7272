"""What a few new rows cost in a table with no key, against the table's size."""

import time
from contextlib import ExitStack

from benchmarks.bench import Figure, query

SMALL, LARGE, INSERTS = 20_000, 2_000_000, 100
CYCLES = 5
TARGETS = {"postgres": "PostgreSQL", "iceberg": "Iceberg"}

_ROWS = "SELECT n, n % 1000, md5(n::text) FROM generate_series({}, {}) n"
_SUMMARY = (
    "SELECT count(*), count(DISTINCT id), sum(id * quantity), count(*) FILTER (WHERE note = md5(id::text)) FROM {}"
)


def keyless_inserts(bench):
    for kind, label in TARGETS.items():
        small, large = (_seconds_a_cycle(bench, kind, rows) for rows in (SMALL, LARGE))
        what = f"{INSERTS} inserts into a keyless table of {LARGE:,} rows, into {label}"
        yield Figure(what, large, small, f"{SMALL:,} rows", 2)


def _seconds_a_cycle(bench, kind, rows):
    with ExitStack() as stack:
        source = bench.source(stack)
        source.sql(
            f"CREATE TABLE orders (id bigint, quantity int, note text); INSERT INTO orders {_ROWS.format(1, rows)}"
        )
        world = stack.enter_context(bench.world(source, kind))
        world.hook.sync()
        bench.pass_log(source, [world])

        def one_cycle():
            nonlocal rows
            source.sql(f"INSERT INTO orders {_ROWS.format(rows + 1, rows + INSERTS)}")
            rows += INSERTS
            hook, started = world.hook, time.perf_counter()
            changes = hook.sync()
            seconds = time.perf_counter() - started
            assert [(change.written, change.deleted) for change in changes] == [(INSERTS, 0)]
            return seconds

        # The mean, so that a comparison in any one cycle would show.
        seconds = bench.median(lambda: sum(one_cycle() for _ in range(CYCLES)) / CYCLES)
        assert query(world, lambda table, _: _SUMMARY.format(table)) == source.sql(_SUMMARY.format("orders"))
        return seconds


CASES = {"keyless_inserts": keyless_inserts}
