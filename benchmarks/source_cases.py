"""What a cycle costs a PostgreSQL source: for the log of other tables, and for keys in many partitions."""

import threading
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from airflow_ddl_provider.sources.postgres.plugins import TestDecodingReader
from benchmarks import workload
from benchmarks.bench import Figure, check

MB = 2**20
TRANSACTIONS, ROWS_EACH, ROW_BYTES = 100, 2_000, 10_000
PARTITIONS = 1_000
_ROWS_READ = "SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_user_tables WHERE relname LIKE 'part%'"


@contextmanager
def _temporary_files(source):
    """Yields a list that gets the size of the server's temporary files, every 10 ms."""
    sizes, stop = [0], threading.Event()

    def watch():
        with source.connect() as connection:
            while not stop.wait(0.01):
                sizes.append(int(connection.execute("SELECT sum(size) FROM pg_ls_tmpdir()").fetchone()[0] or 0))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield sizes
    finally:
        stop.set()
        thread.join()


def unsubscribed_log(bench):
    what, largest = "2 GB of log on an unsubscribed table", ROWS_EACH * ROW_BYTES / MB
    sent, files = _unsubscribed(bench, TRANSACTIONS, checkpoints=False)
    yield Figure(f"{what}: sent to the worker", sent, TRANSACTIONS * largest, "its rows", 0.001, "MB")
    yield Figure(f"{what}: temporary files", files, largest, "the largest transaction", 1.1, "MB")
    # A checkpoint makes a restart point, as the server would by itself if 15 seconds passed between transactions.
    _, files = _unsubscribed(bench, TRANSACTIONS // 5, checkpoints=True)
    yield Figure("  of 400 MB, with a restart point every 20 MB", files, largest, "the largest transaction", 1.1, "MB")


def _unsubscribed(bench, transactions, checkpoints):
    """Returns the megabytes that the worker received, and the most that the server had in temporary files."""
    with ExitStack() as stack:
        source = bench.source(stack, 1_000)
        source.sql("CREATE TABLE noise (v text); ALTER TABLE noise ALTER v SET STORAGE EXTERNAL")
        world = stack.enter_context(bench.world(source, "postgres"))
        world.subscribe(tables=["public.orders"])
        world.hook.sync()
        for n in range(transactions):
            source.sql(f"INSERT INTO noise SELECT repeat('x', {ROW_BYTES}) FROM generate_series(1, {ROWS_EACH})")
            source.sql(f"UPDATE orders SET quantity = quantity + 1 WHERE id = {n + 1}; TRUNCATE noise")
            if checkpoints:
                source.sql("CHECKPOINT")
        received, gather = [], TestDecodingReader.gather

        def measured(self, entry, wanted):
            received.append(len(entry))
            return gather(self, entry, wanted)

        with _temporary_files(source) as sizes, patch.object(TestDecodingReader, "gather", measured):
            world.hook.sync()
        check(world)
        assert any("A publication" in event.message for event in world.hook.events())
    return sum(received) / MB, max(sizes) / MB


def source_partitions(bench):
    small, large = (_rows_read(bench, rows) for rows in (100_000, 1_000_000))
    what = "1,000 keys over 1,000 source partitions: read of 1,000,000 rows"
    yield Figure(what, large, small, "of 100,000", 1.1, "rows")


def _rows_read(bench, rows):
    with ExitStack() as stack:
        source, each = bench.source(stack), rows // PARTITIONS
        source.sql(f"CREATE TABLE orders ({workload.COLUMNS}) PARTITION BY RANGE (id)")
        for n in range(PARTITIONS):
            source.sql(f"CREATE TABLE part{n} PARTITION OF orders FOR VALUES FROM ({n * each}) TO ({(n + 1) * each})")
        source.sql(f"INSERT INTO orders SELECT {workload.ROW} FROM generate_series(0::bigint, {rows - 1}) n")
        source.sql("ANALYZE orders")
        world = stack.enter_context(bench.world(source, "postgres"))
        world.hook.sync()
        source.sql(f"UPDATE orders SET status = 'changed' WHERE id % {each} = 7")
        before = _settled_reads(source)
        world.hook.sync()
        read = _settled_reads(source) - before
        check(world)
        assert read >= PARTITIONS, "the statistics have missed the cycle"
        return read


def _settled_reads(source):
    """Returns how many rows were read of the partitions. A session reports its share when it ends."""
    source.reconnect()
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    while source.sql(others) != [(0,)]:
        time.sleep(0.1)
    return source.sql(_ROWS_READ)[0][0]


CASES = {case.__name__: case for case in (unsubscribed_log, source_partitions)}
