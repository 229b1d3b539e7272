"""What the options of a table cost: the same work with them, and without."""

import json
import os
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

from airflow_ddl_provider import TableOptions
from benchmarks import workload
from benchmarks.bench import Figure, query
from benchmarks.cases import CHANGES, LABELS, ROWS

SYNC_COLUMNS = {"*": TableOptions(synced_at="synced_at", deleted_at="deleted_at", deleted_flag="deleted")}
HASHED = {"*": TableOptions(hash_columns=["note"])}
PEPPER = {"conn_type": "generic", "password": "a key for the benchmark"}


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


def hashing(bench):
    """Hashes `note`, whose values all differ."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, AIRFLOW_CONN_PEPPER=json.dumps(PEPPER)))
        source = bench.source(stack, ROWS)
        expected = {
            False: source.sql(workload.checksum("orders", workload.POSTGRES)),
            True: source.sql(workload.checksum(_with_hashed_note(), workload.POSTGRES)),
        }

        def load(kind, hashed):
            with bench.world(source, kind) as world:
                world.subscribe(hash_key_conn_id="pepper", overrides=HASHED if hashed else {})
                seconds = bench.sync(world)["seconds"]
                assert query(world, workload.checksum) == expected[hashed]
                return seconds

        for kind, label in LABELS.items():
            runs = [(load(kind, True), load(kind, False)) for _ in range(bench.runs)]
            ours, plain = map(median, zip(*runs, strict=True))
            yield Figure(f"Load into {label}, with one column hashed", ours, plain, "without", 2)


def _with_hashed_note():
    """Returns the source table as SQL, with the HMAC of `note` as PostgreSQL works it out."""
    inner, outer = (bytes(b ^ pad for b in PEPPER["password"].encode().ljust(64, b"\0")).hex() for pad in (0x36, 0x5C))
    note = f"encode(sha256('\\x{outer}'::bytea || sha256('\\x{inner}'::bytea || convert_to(note, 'UTF8'))), 'hex')"
    others = "id, customer, quantity, amount, weight, paid, due, placed, token, status, extra"
    return f"(SELECT {others}, {note} AS note FROM orders) orders"


CASES = {case.__name__: case for case in (sync_columns, hashing)}
