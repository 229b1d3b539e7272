"""What the cases share: a server, worlds on it, timing, and checks against the source."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import workload
from tests.support.duckdb import DuckdbTarget
from tests.support.iceberg import _duckdb
from tests.support.postgres import PostgresSource
from tests.support.servers import Servers
from tests.support.world import World

# PostgreSQL's own defaults, where the tests' server has settings that only make tests quick.
SERVER = {"fsync": "on", "full_page_writes": "on", "shared_buffers": "128MB", "max_wal_size": "8GB"}
PEER_SETTINGS = {"RUNTIME__DLTHUB_TELEMETRY": "false"}


@dataclass(frozen=True)
class Figure:
    what: str
    ours: float
    other: float
    against: str
    goal: float | None
    """The most that `ours / other` may be, if there is a goal."""
    unit: str = "s"

    @property
    def ratio(self):
        return self.ours / self.other


class Bench(ExitStack):
    def __init__(self, peers, runs):
        super().__init__()
        self.peers, self.runs, self._names = peers, runs, 0
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ddl-bench-")))
        self.servers = self.enter_context(Servers(postgres=SERVER))

    def name(self):
        self._names += 1
        return f"bench{self._names}"

    def source(self, stack, rows=None):
        source = PostgresSource(self.name(), self.folder, self.servers)
        stack.callback(source.close)
        if rows is not None:
            with source.connect() as connection:
                workload.create(connection, rows)
        return source

    def world(self, source, target):
        world = World(self.folder, self.servers, source=source, target=target)
        world.callback(lambda: world.hook.teardown())
        return world

    def median(self, measure):
        return median(measure() for _ in range(self.runs))

    def timed(self, work, python=sys.executable, environment=None, **arguments):
        with self.servers.postgres.connect() as connection:
            connection.execute("CHECKPOINT")
        command = [python, Path(__file__).with_name("timed.py"), work]
        variables = os.environ | PEER_SETTINGS | (environment or {})
        done = subprocess.run(command, input=json.dumps(arguments), env=variables, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{work} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def sync(self, world):
        result = self.timed("product", subscription=world.hook.subscription.model_dump_json())
        assert set(world.states().values()) == {"active"}, world.hook.status()
        return result

    def pass_log(self, source, worlds):
        """Runs idle cycles past the log of the loads, since the targets are on the source's server."""
        for _ in range(2):
            source.sql("CHECKPOINT")
            for world in worlds:
                world.hook.sync()


def url(database):
    return "postgresql://{login}:{password}@{host}:{port}/{schema}".format(**database.connection)


def catalog_of(target):
    return {"uri": target.connection["host"], **target.connection["extra"]}


def check_postgres(source, target, table="public.orders"):
    expected = source.sql(workload.checksum("orders", workload.POSTGRES))
    assert target.sql(workload.checksum(table, workload.POSTGRES)) == expected, f"{table} differs from the source"


def read_iceberg(metadata):
    return _duckdb().execute("SELECT * FROM iceberg_scan(?)", [metadata]).to_arrow_table()


def check_iceberg(source, metadata):
    found = _duckdb().execute(workload.checksum(f"iceberg_scan('{metadata}')", workload.DUCKDB)).fetchall()
    assert found == source.sql(workload.checksum("orders", workload.POSTGRES)), f"{metadata} differs from the source"


def check_duckdb(source, target, table="public.orders"):
    expected = source.sql(workload.checksum("orders", workload.POSTGRES))
    assert target.sql(workload.checksum(table, workload.DUCKDB)) == expected, f"{table} differs from the source"


def query(world, statement):
    """Runs `statement(table, dialect)` on the copy of `orders`, with DuckDB if it is in Iceberg."""
    if not hasattr(world.target, "catalog"):
        return world.target.sql(statement("public.orders", workload.POSTGRES))
    table = f"iceberg_scan('{world.target.table('orders').metadata_location}')"
    return _duckdb().execute(statement(table, workload.DUCKDB)).fetchall()


def check(world):
    if hasattr(world.target, "catalog"):
        check_iceberg(world.source, world.target.table("orders").metadata_location)
    elif isinstance(world.target, DuckdbTarget):
        check_duckdb(world.source, world.target)
    else:
        check_postgres(world.source, world.target)
