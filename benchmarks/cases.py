"""The cases. Each gives figures, and checks every result, the peers' too, against the source."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from statistics import median
from timeit import timeit

import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog

from benchmarks import workload
from benchmarks.bench import Figure, catalog_of, check, check_duckdb, check_iceberg, check_postgres, read_iceberg, url
from tests.support.duckdb import DuckdbTarget
from tests.support.postgres import PostgresTarget

ROWS, CHANGES = 1_000_000, 200_000
LABELS = {"iceberg": "Iceberg", "postgres": "PostgreSQL"}


def load(bench, source, kind):
    with bench.world(source, kind) as world:
        result = bench.sync(world)
        check(world)
        return result


def loads(bench):
    with ExitStack() as stack:
        source = bench.source(stack, ROWS)
        # dlt does not pin a session's settings, and the tests' role has awkward ones.
        source.sql(f"ALTER ROLE {source.role} RESET ALL")

        def peer(target, **environment):
            folder = str(bench.folder / bench.name())
            arguments = {"source": url(source), "target": target, "folder": folder}
            return bench.timed("dlt_load", bench.peers, environment, **arguments)["seconds"]

        def peer_into_iceberg():
            bucket = bench.folder / bench.name()
            seconds = peer(bucket.as_uri())
            check_iceberg(source, max(bucket.rglob("orders/metadata/*.metadata.json")))
            return seconds

        def peer_into_postgres():
            with closing(PostgresTarget(bench.name(), bench.folder, bench.servers)) as target:
                target.sql(f"ALTER ROLE {target.role} RESET ALL")
                seconds = peer(url(target), DATA_WRITER__DISABLE_COMPRESSION="true")
                check_postgres(source, target, "dlt.orders")
                return seconds

        for kind, other, times in (("iceberg", peer_into_iceberg, 1.8), ("postgres", peer_into_postgres, 2.5)):
            ours = bench.median(lambda kind=kind: load(bench, source, kind)["seconds"])
            yield Figure(f"Load into {LABELS[kind]}", ours, bench.median(other), "dlt with connectorx", 1 / times)


def duckdb_load(bench):
    with ExitStack() as stack:
        source = bench.source(stack, ROWS)
        source.sql(f"ALTER ROLE {source.role} RESET ALL")

        def peer():
            target = DuckdbTarget(bench.name(), bench.folder, bench.servers)
            arguments = {"source": url(source), "target": str(target.path), "folder": str(bench.folder / bench.name())}
            seconds = bench.timed("dlt_load", bench.peers, **arguments)["seconds"]
            check_duckdb(source, target, "dlt.orders")
            return seconds

        ours = bench.median(lambda: load(bench, source, "duckdb")["seconds"])
        yield Figure("Load into DuckDB", ours, bench.median(peer), "dlt with connectorx", 1)


def changes(bench):
    runs = [_one_batch(bench) for _ in range(bench.runs)]
    seconds = {name: median(run[name] for run in runs) for name in runs[0]}
    yield Figure("200,000 changes into PostgreSQL", seconds["postgres"], seconds["native"], "native subscription", 1.4)
    yield Figure("200,000 changes into Iceberg", seconds["iceberg"], seconds["upsert"], "pyiceberg upsert", 1 / 5)


def _one_batch(bench):
    with ExitStack() as stack:
        source = bench.source(stack, ROWS)
        worlds = {kind: stack.enter_context(bench.world(source, kind)) for kind in LABELS}
        for world in worlds.values():
            world.hook.sync()
        native = _Native(bench, stack, source)
        # The loads' log is no part of the batch, and native is past it too.
        bench.pass_log(source, worlds.values())
        before = worlds["iceberg"].target.table("orders").scan().to_arrow()
        with source.connect() as connection:
            workload.change(connection, CHANGES)
        seconds = {}
        for kind, world in worlds.items():
            seconds[kind] = bench.sync(world)["seconds"]
            check(world)
        # Native stops at the batch's last row, so it goes last. A cycle after it would read its writes in the log too.
        seconds["native"] = native.catch_up()
        return seconds | {"upsert": _upsert(bench, source, before, worlds["iceberg"])}


class _Native:
    def __init__(self, bench, stack, source):
        self.source = source
        self.target = stack.enter_context(closing(PostgresTarget(bench.name(), bench.folder, bench.servers)))
        source.sql("CREATE PUBLICATION everything FOR TABLE orders")
        source.sql("SELECT pg_create_logical_replication_slot('native', 'pgoutput')")
        self.target.sql(f"CREATE TABLE orders ({workload.COLUMNS})")
        self.target.sql(
            f"CREATE SUBSCRIPTION native CONNECTION '{url(source)}' PUBLICATION everything "
            "WITH (create_slot = false, binary = false)"
        )
        stack.callback(self.target.sql, "DROP SUBSCRIPTION native")
        _wait(lambda: self.target.sql("SELECT srsubstate FROM pg_subscription_rel") in ([("r",)], [("s",)]))
        self.target.sql("ALTER SUBSCRIPTION native DISABLE")
        _wait(lambda: not self._worker())
        self._pass_log()

    def _pass_log(self):
        """Moves the slot's restart point past the first copy, whose log is on the source's server too."""
        slot = "FROM pg_replication_slots WHERE slot_name = 'native'"
        _wait(lambda: self.source.sql(f"SELECT NOT active {slot}") == [(True,)])
        [(copied,)] = self.source.sql("SELECT pg_current_wal_lsn()::text")

        def is_past():
            self.source.sql("CHECKPOINT")
            self.source.sql("SELECT pg_replication_slot_advance('native', pg_current_wal_lsn())")
            return self.source.sql(f"SELECT restart_lsn >= '{copied}' {slot}") == [(True,)]

        _wait(is_past)

    def _worker(self):
        return self.target.sql("SELECT 1 FROM pg_stat_subscription WHERE pid IS NOT NULL")

    def catch_up(self):
        [(last,)] = self.source.sql("SELECT max(id) FROM orders")
        self.source.sql("CHECKPOINT")
        self.target.sql("ALTER SUBSCRIPTION native ENABLE")
        # The clock starts with the worker, which the launcher may take seconds to start.
        _wait(self._worker)
        started = time.perf_counter()
        _wait(lambda: self.target.sql("SELECT 1 FROM orders WHERE id = %s", [last]))
        seconds = time.perf_counter() - started
        check_postgres(self.source, self.target)
        self.target.sql("ALTER SUBSCRIPTION native DISABLE")
        return seconds


def _wait(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "the native subscription is stuck"
        time.sleep(0.01)


def _upsert(bench, source, before, world):
    """pyiceberg is handed the changed rows and the deleted keys ready made."""
    folder = bench.folder / bench.name()
    folder.mkdir()
    settings = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": folder.as_uri()}
    catalog = load_catalog("peer", **settings)
    catalog.create_namespace("public")
    after = world.target.table("orders").scan().to_arrow()
    catalog.create_table("public.orders", before.schema).append(before)
    changed = after.filter((pc.field("id") > ROWS) | (pc.field("status") == "changed"))
    pq.write_table(changed, folder / "rows.parquet")
    deleted = before["id"].filter(pc.invert(pc.is_in(before["id"], after["id"].combine_chunks()))).to_pylist()
    result = bench.timed("upsert", catalog=settings, rows=str(folder / "rows.parquet"), deleted=json.dumps(deleted))
    check_iceberg(source, catalog.load_table("public.orders").metadata_location)
    return result["seconds"]


def small_changes(bench):
    with ExitStack() as stack:
        source = bench.source(stack, ROWS)
        world, connection = stack.enter_context(bench.world(source, "iceberg")), stack.enter_context(source.connect())

        def size():
            return sum(path.stat().st_size for path in world.target.warehouse.rglob("*") if path.is_file())

        def scan(of):
            arguments = {"catalog": catalog_of(of.target), "name": f"{of.name}_target"}
            return bench.median(lambda: bench.timed("scan", **arguments)["seconds"])

        def query(of):
            metadata = of.target.table("orders").metadata_location
            return bench.median(lambda: timeit(lambda: read_iceberg(metadata), number=1))

        world.hook.sync()
        loaded = size()
        for cycle in range(1, 301):
            workload.change(connection, 1_000, seed=cycle)
            world.hook.sync()
            if cycle == 1:
                yield Figure("Written by 1,000 changes", (size() - loaded) / 1e6, loaded / 1e6, "the table", 0.01, "MB")
            # The upkeep DAG runs hourly beside a cycle every five minutes. The last run is half an hour ago.
            if cycle % 12 == 6:
                world.hook.maintain()
        check(world)
        with bench.world(source, "iceberg") as fresh:
            fresh.hook.sync()
            yield Figure("Scan after 300 cycles, by DuckDB", query(world), query(fresh), "a fresh load", 2)
            yield Figure("Scan after 300 cycles, by pyiceberg", scan(world), scan(fresh), "a fresh load", None)


def scale(bench):
    results, altering = {}, {}
    for rows in (1_000, ROWS, 10 * ROWS):
        with ExitStack() as stack:
            source = bench.source(stack, rows)
            for kind in LABELS:
                with bench.world(source, kind) as world:
                    results[kind, rows] = bench.sync(world)
                    check(world)
                    altering[kind, rows] = bench.median(lambda world=world: _migrate(world))
    for kind, label in LABELS.items():
        big, usual = results[kind, 10 * ROWS], results[kind, ROWS]
        against = "1,000,000 rows"
        yield Figure(
            f"Load of 10,000,000 rows into {label}, per million", big["seconds"] / 10, usual["seconds"], against, 1.3
        )
        yield Figure("  its peak memory", big["megabytes"], usual["megabytes"], against, 1.5, "MB")
        yield Figure(
            "  add, rename and drop a column", altering[kind, 10 * ROWS], altering[kind, 1_000], "1,000 rows", 1.25
        )


def _migrate(world):
    seconds = 0
    for migration in ("ADD plain int", "RENAME plain TO renamed", "DROP renamed"):
        world.source.sql(f"ALTER TABLE orders {migration}")
        started = time.perf_counter()
        written = [change.written for change in world.hook.sync()]
        seconds += time.perf_counter() - started
        assert not any(written) and sum(world.loads().values()) == 1
        copied, present = (side.columns("orders").keys() for side in (world.target, world.source))
        # A dropped column may be kept.
        assert present <= copied and ("plain" in copied) == ("plain" in present), f"the copy missed {migration}"
    return seconds


def migrations(bench):
    """How long ALTER TABLE waits during a load, while an application writes. A write that fails ends the run."""
    with ExitStack() as stack:
        source = bench.source(stack, 10 * ROWS)
        world, pool = stack.enter_context(bench.world(source, "iceberg")), stack.enter_context(ThreadPoolExecutor())
        loading, waits = pool.submit(bench.sync, world), []

        def write():
            with source.connect() as connection:
                while not loading.done():
                    workload.change(connection, 100, seed=len(waits))
                    time.sleep(0.1)

        writing = pool.submit(write)
        while not wait([loading], timeout=4).done:
            started = time.perf_counter()
            source.sql(f"ALTER TABLE orders ALTER note SET DEFAULT '{len(waits)}'")
            waits.append(time.perf_counter() - started)
        loading.result()
        writing.result()
        world.hook.sync()
        check(world)
    yield Figure(
        f"Longest wait of {len(waits)} ALTERs during a load of 10,000,000 rows", max(waits), 2, "the promise", 1
    )


def idle(bench):
    seconds = {}
    for tables in (10, 1_000):
        with ExitStack() as stack:
            source = bench.source(stack)
            for number in range(tables):
                source.sql(f"CREATE TABLE t{number} ({workload.COLUMNS})")
            world = stack.enter_context(bench.world(source, "iceberg"))
            world.hook.sync()
            seconds[tables] = bench.median(lambda world=world: bench.sync(world)["seconds"])
    yield Figure("Idle cycle over 1,000 tables", seconds[1_000], seconds[10], "10 tables", max(3, 2 / seconds[10]))


CASES = {case.__name__: case for case in (loads, duckdb_load, changes, small_changes, scale, migrations, idle)}
