"""`airflow-ddl sync --follow` under writes, while it is killed and while its servers crash."""

import itertools
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.airflow_server import wait_for
from tests.support.registry import LEDGERS, SOURCES, TARGETS
from tests.support.servers import Servers
from tests.support.world import World

BOOKS = ("debits", "credits")
_amounts = itertools.count(1)


def open_books(world):
    for book in BOOKS:
        world.sql(f"CREATE TABLE {book} (id int PRIMARY KEY, amount int)")
    world.sql("CREATE TABLE journal (amount int)")
    world.sync()


def book(world):
    """Commits one transaction that inserts, updates and deletes."""
    n = next(_amounts)
    changes = f"INSERT INTO {{0}} VALUES ({n}, {n}); UPDATE {{0}} SET amount = amount + 1 WHERE id % 7 = {n % 7}; "
    changes += f"DELETE FROM {{0}} WHERE id = {n - 20} AND id % 2 = 0"
    world.source.sql(f"BEGIN; {'; '.join(map(changes.format, BOOKS))}; INSERT INTO journal VALUES ({n}); COMMIT")
    return n


@contextmanager
def follower(world, *options):
    command = [Path(sys.executable).with_name("airflow-ddl"), "sync", world.name, "--follow", *options]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def book_until_copied(world, process):
    first = book(world)

    def is_copied():
        assert process.poll() is None, "the run has ended"
        book(world)
        return (first,) in world.target.rows("journal")

    wait_for(is_copied, "a new row")


def require_equal_with_no_reload(world, process):
    book_until_copied(world, process)
    last = book(world)
    wait_for(lambda: all((last,) in world.target.rows(table, "id") for table in BOOKS), "the last rows")
    wait_for(lambda: (last,) in world.target.rows("journal"), "the last entry")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    world.forget_versions()
    world.assert_equal()
    assert set(world.loads().values()) == {1}


@pytest.mark.parametrize(("source", "target"), [("postgres", "postgres"), ("mysql", "iceberg"), ("mysql", "mysql")])
def test_kills_lose_nothing(make_world, source, target):
    world = make_world(source=source, target=target)
    open_books(world)
    options = ["--interval", "1s"] if target == "iceberg" else []
    for seconds in (0.1, 0.4, 1.1):
        with follower(world, *options) as process:
            book_until_copied(world, process)
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                book(world)
                time.sleep(0.01)
        if target != "iceberg":
            sums = ", ".join(f"(SELECT sum(amount) FROM {world.target.schema}.{table})" for table in BOOKS)
            assert len(set(world.target.sql(f"SELECT {sums}")[0])) == 1
    with follower(world, *options) as process:
        require_equal_with_no_reload(world, process)


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_run_outlives_a_crash_of_each_of_its_servers(tmp_path, kind):
    with ExitStack() as stack:
        databases = {}
        for role, registry in {"source": SOURCES, "target": TARGETS, "ledger": LEDGERS}.items():
            durable = {"innodb_flush_log_at_trx_commit": 1}
            servers = stack.enter_context(Servers(mysql=durable, mysql_for_targets=durable))
            databases[role] = registry[kind](f"crashing_{role}", tmp_path, servers)
        world = stack.enter_context(World(tmp_path, None, **databases))
        open_books(world)
        process = stack.enter_context(follower(world))

        def count(kind):
            return sum(event.kind == kind for event in world.hook.events())

        for role, database in databases.items():
            book_until_copied(world, process)
            book(world)
            database.server.stop()
            if role != "source":
                book(world)
            if role == "ledger":
                time.sleep(5)
            else:
                wait_for(lambda: world.hook.health().failing and count("cycle_failed"), f"the outage of the {role}")
            database.server.start()
            database.reconnect()
            book_until_copied(world, process)
            wait_for(lambda: world.hook.health().ok, f"the recovery of the {role}")
        assert count("cycle_failed") == count("cycle_recovered") >= 1
        require_equal_with_no_reload(world, process)
