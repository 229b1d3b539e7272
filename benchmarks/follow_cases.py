"""`follow` with 200 tables: its lag under pgbench, and what it costs while the source is idle.

DDL_BENCH_FOLLOW_SECONDS=1200 runs pgbench for 20 minutes, and also reports memory, connections and the ledger's size.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import mean, median, quantiles

import psutil

from benchmarks.bench import SERVER, Figure
from tests.support.postgres import PostgresSource
from tests.support.servers import Servers
from tests.support.world import World

TABLES, RATE, MB = 200, 300, 2**20
SECONDS = int(os.environ.get("DDL_BENCH_FOLLOW_SECONDS", "30"))
IDLE_SECONDS = 60 if SECONDS >= 300 else min(SECONDS, 20)
_BALANCES = """SELECT (SELECT sum(abalance) FROM public.pgbench_accounts),
    (SELECT sum(tbalance) FROM public.pgbench_tellers), (SELECT sum(bbalance) FROM public.pgbench_branches)"""
_NEWEST = "SELECT max(hid) FROM public.pgbench_history"
_CHECKSUM = "SELECT count(*), sum(hashtext(t::text)) FROM public.{} t"
_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"


def _pgbench():
    folders = [os.environ.get("DDL_TEST_POSTGRES", ""), *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    return shutil.which("pgbench", path=os.pathsep.join([*filter(None, folders), os.environ["PATH"]]))


def _start(stack, *command):
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(process.kill)
    return process


def _cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def _await_copy(world, follower):
    deadline = time.monotonic() + 120
    while world.target.sql(_NEWEST) != world.source.sql(_NEWEST):
        assert follower.poll() is None, "the follower has ended"
        assert time.monotonic() < deadline, world.hook.health()
        time.sleep(0.05)


def _footprint(world, follower):
    size = 0
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            size += Path(world.ledger.connection["host"] + suffix).stat().st_size
    return psutil.Process(follower.pid).memory_info().rss / MB, world.source.sql(_CONNECTIONS)[0][0], size / MB


def _watch(world, follower, load):
    """Reads the target while the load runs. Returns the lags, the reads whose balances disagree, and footprints."""
    first_seen, footprints, torn, reads = [], [], 0, 0
    with world.target.connect() as target:
        while load.poll() is None:
            [(newest, at)] = target.execute(f"SELECT ({_NEWEST}), extract(epoch FROM clock_timestamp())::float8")
            first_seen.append((newest, at))
            if len(first_seen) % 10 == 0:
                assert follower.poll() is None, "the follower has ended"
                torn, reads = torn + (len(set(target.execute(_BALANCES).fetchone())) > 1), reads + 1
                footprints.append(_footprint(world, follower))
            time.sleep(0.025)
    assert load.returncode == 0, "pgbench has failed"
    _await_copy(world, follower)
    first_seen.append((world.target.sql(_NEWEST)[0][0], time.time()))
    # One client commits in the order of `hid`, so a row has arrived once the newest one is at least as new.
    sightings, lags, newest = iter(first_seen), [], 0
    for hid, written in world.source.sql("SELECT hid, written FROM pgbench_history WHERE hid > 1 ORDER BY hid"):
        while newest < hid:
            newest, at = next(sightings)
        lags.append(at - written)
    return lags, torn, reads, footprints


def follow(bench):
    with ExitStack() as stack:
        # A server of its own, with autovacuum on as it is by default. Every commit leaves a dead stamp.
        servers = stack.enter_context(Servers(postgres=SERVER | {"autovacuum": "on"}))
        source = PostgresSource(bench.name(), bench.folder, servers)
        stack.callback(source.close)
        with source.connect() as connection:
            info = connection.info
            address = f"postgresql://{info.user}:{info.password}@{info.host}:{info.port}/{info.dbname}"
        subprocess.run([_pgbench(), "--initialize", "--quiet", address], check=True, capture_output=True)
        source.sql(
            "ALTER TABLE pgbench_history ADD hid bigserial PRIMARY KEY, "
            "ADD written float8 DEFAULT extract(epoch FROM clock_timestamp())"
        )
        for n in range(TABLES - 4):
            source.sql(f"CREATE TABLE t{n} (id int PRIMARY KEY, name text, amount numeric(12, 2), at timestamptz)")
        world = stack.enter_context(World(bench.folder, servers, source, "postgres"))
        world.hook.sync()
        follower = _start(stack, Path(sys.executable).with_name("airflow-ddl"), "sync", world.name, "--follow")
        source.sql("INSERT INTO pgbench_history (delta) VALUES (0)")
        _await_copy(world, follower)
        time.sleep(2)
        before = _cpu_seconds(follower)
        time.sleep(IDLE_SECONDS)
        idle = _cpu_seconds(follower) - before

        load = _start(stack, _pgbench(), "--no-vacuum", f"--rate={RATE}", f"--time={SECONDS}", address)
        lags, torn, reads, footprints = _watch(world, follower, load)
        follower.send_signal(signal.SIGTERM)
        assert follower.wait() == 0
        for table in ("accounts", "tellers", "branches", "history"):
            checksum = _CHECKSUM.format(f"pgbench_{table}")
            assert world.target.sql(checksum) == source.sql(checksum), f"pgbench_{table} differs from the source"
    what = f"follow, {TABLES} tables, {len(lags) / SECONDS:.0f} transactions a second"
    yield Figure(f"{what}: median lag", median(lags), 1, "a second", 0.5)
    yield Figure(f"{what}: 99th percentile", quantiles(lags, n=100)[-1], 1, "a second", 2)
    yield Figure(f"{what}: the balances disagree", torn, reads, "all reads", 0, "reads")
    yield Figure(f"follow, {TABLES} idle tables: CPU", idle, IDLE_SECONDS, "the time", 0.05)
    if SECONDS >= 300:
        quarter = len(footprints) // 4
        for n, (name, unit) in enumerate([("memory", "MB"), ("connections", "open"), ("the ledger", "MB")]):
            # Each cycle opens and closes connections, so their median would jump by a whole one.
            early, late = (mean(each[n] for each in footprints[k * quarter :][:quarter]) for k in (1, 3))
            yield Figure(f"{what}: {name} in the last quarter", late, early, "the second quarter", 1.15, unit)


CASES = {"follow": follow}
