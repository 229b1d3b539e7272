"""What the options of a table cost: the same work with them, and without."""

from contextlib import ExitStack
from statistics import median

from airflow_ddl_provider import TableOptions
from benchmarks import workload
from benchmarks.bench import Figure, query
from benchmarks.cases import CHANGES, LABELS, ROWS

SYNC_COLUMNS = {"*": TableOptions(synced_at="synced_at", deleted_at="deleted_at", deleted_flag="deleted")}


def sync_columns(bench):
    runs = [_load_and_change(bench) for _ in range(bench.runs)]
    for work in ("Load", "200,000 changes"):
        for kind, label in LABELS.items():
            ours, plain = (median(run[work, kind, marked] for run in runs) for marked in (True, False))
            yield Figure(f"{work} into {label}, with sync columns and soft deletes", ours, plain, "without", 1.25)


def _load_and_change(bench):
    with ExitStack() as stack:
        source, worlds, seconds = bench.source(stack, ROWS), {}, {}
        for kind in LABELS:
            for marked in (False, True):
                world = worlds[kind, marked] = stack.enter_context(bench.world(source, kind))
                world.subscribe(overrides=SYNC_COLUMNS if marked else {})
                seconds["Load", kind, marked] = bench.sync(world)["seconds"]
        bench.pass_log(source, worlds.values())
        with source.connect() as connection:
            workload.change(connection, CHANGES)
        expected = source.sql(workload.checksum("orders", workload.POSTGRES))
        for (kind, marked), world in worlds.items():
            seconds["200,000 changes", kind, marked] = bench.sync(world)["seconds"]
            live = "{} WHERE NOT deleted" if marked else "{}"
            assert (
                query(world, lambda table, dialect, live=live: workload.checksum(live.format(table), dialect))
                == expected
            )
            if marked:
                # The deletes hit only rows of the load, so the copy has every row that was ever inserted.
                assert query(world, lambda table, _: f"SELECT count(*) FROM {table}") == [(ROWS + CHANGES // 2,)]
        return seconds


CASES = {case.__name__: case for case in (sync_columns,)}
