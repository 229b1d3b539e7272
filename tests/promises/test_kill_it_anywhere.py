"""Any task may die, freeze or run twice. The next cycle ends right, and readers never see half a job."""

import os
import random
import signal
import threading
from itertools import count

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.ledger.records import Verb
from tests.promises.workers import BESIDE, STEPS, Worker
from tests.support.sync_columns import moment

pytestmark = pytest.mark.slow

ACCOUNTS, TOTAL = 300, 300 * 100
KILLS = 200 if os.environ.get("SOAK") else 25


def open_accounts(world, sync_columns=False):
    world.sql("CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL, pad text, code int)")
    world.sql("INSERT INTO accounts SELECT n, 100, repeat('x', 50), n FROM generate_series(1, %s) n", [ACCOUNTS])
    if sync_columns:
        world.subscribe(overrides={"*": TableOptions(synced_at="_at", deleted_at="_gone_at", deleted_flag="_gone")})


def replace_account(number):
    """Returns a statement that deletes one account, and opens or revives another with its money."""
    return f"UPDATE accounts SET id = -id WHERE abs(id) = {number % 7 + 1}"


def transfer(number):
    giver, taker = number % ACCOUNTS + 1, (number * 7 + 3) % ACCOUNTS + 1
    return (
        f"UPDATE accounts SET balance = balance - 5 WHERE abs(id) = {giver};"
        f"UPDATE accounts SET balance = balance + 5 WHERE abs(id) = {taker}"
    )


def assert_whole(world):
    marks = ["_gone"] if world.subscription.overrides else []
    balances = [balance for balance, *gone in world.target.rows("accounts", "balance", *marks) if not any(gone)]
    assert (len(balances), sum(balances)) == (ACCOUNTS, TOTAL)


@pytest.mark.parametrize("work", ["alter", "reload by ranges"])
def test_a_kill_at_each_point_loses_nothing_and_causes_no_further_reload(world, target_kind, work):
    # Each kind of work meets sync columns in some targets, and none in the others.
    sync_columns = (work == "alter") == (target_kind == "sqlite")
    open_accounts(world, sync_columns)
    world.settle()
    world.configure(range_megabytes=0.025)
    killed_at = set()
    for number in count():
        before = world.loads()["public.accounts"]
        world.sql(transfer(number))
        world.sql(replace_account(number))
        retype = f"ALTER code TYPE {'int' if number % 2 else 'real'}"
        world.sql(f"ALTER TABLE accounts {f'ADD c{number} int DEFAULT 1' if work == 'alter' else retype}")
        worker = Worker(world, at=number or BESIDE)
        if not worker.join():
            break
        killed_at.add([point for point in worker.passed if point != BESIDE][-1] if number else BESIDE)
        assert_whole(world)
        world.sql(transfer(-number))
        world.sync()
        world.assert_equal()
        assert world.loads()["public.accounts"] - before <= (work != "alter")
    steps = {"Book.flush", "Source.confirm", "Target.commit"}
    steps |= {"Target.begin_load", "Target.stage", "Ledger.report_range"} if work != "alter" else set()
    assert steps <= set(STEPS) and {f"after {step}" for step in steps} <= killed_at


@pytest.mark.parametrize("point", ["after Slot.start", "after Target.stage", "after Target.commit"])
def test_a_kill_in_the_first_load(world, point):
    open_accounts(world, sync_columns=point == "after Target.stage")
    world.configure(range_megabytes=0.025)
    assert Worker(world, at=point).join()
    world.sql(transfer(1))
    world.sync()
    world.assert_equal()
    assert len(world.source.slots()) == 1


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_a_kill_between_renaming_an_iceberg_table_and_committing_to_it(world):
    open_accounts(world)
    world.sync()
    world.sql("ALTER TABLE accounts RENAME TO wallets")
    assert Worker(world, at="before Iceberg.send").join()
    world.sync()
    world.assert_equal()
    assert world.target.tables() == ["public.wallets"]


@pytest.mark.parametrize("ledger_kind", ["postgres"])
@pytest.mark.parametrize("then", ["a new value", "the old value again"])
def test_a_frozen_worker_that_wakes_after_its_lease_has_passed_on_changes_nothing(world, then):
    open_accounts(world)
    world.sync()
    world.sql("UPDATE accounts SET pad = 'stale'")
    frozen = Worker(world, at="before Target.commit", how=signal.SIGSTOP)
    try:
        frozen.reach("before Target.commit")
        world.ledger.sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_locks WHERE locktype = 'advisory'")
        world.sql("UPDATE accounts SET pad = %s", ["new" if then == "a new value" else "x" * 50])
        world.sync()
    finally:
        os.kill(frozen.process.pid, signal.SIGCONT)
    frozen.join()
    assert frozen.passed[-1] == "raised Busy"
    world.assert_equal()


@pytest.mark.parametrize("target_kind", ["iceberg", "postgres"])
def test_money_is_conserved_under_writers_kills_and_overlapping_runs(world):
    open_accounts(world, sync_columns=True)
    world.sync()
    model = {}

    def refresh_model():
        """Does what an incremental model does, and requires it to equal the copy."""
        rows = world.target.rows("accounts", "id", "_at", "balance", "_gone")
        last = max((moment(row[1]) for row in model.values()), default=None)
        model.update({row[0]: row for row in rows if last is None or moment(row[1]) > last})
        assert sorted(model.values()) == rows

    world.configure(range_megabytes=0.025)
    chance, stop = random.Random(7), threading.Event()

    def write():
        with world.source.connect() as connection:
            for number in count():
                connection.execute(f"{transfer(number)}; {replace_account(number)}")
                if stop.wait(0.005):
                    return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        kills = 0
        while kills < KILLS:
            if chance.random() < 0.2:
                world.hook.request(Verb.RELOAD, ["public.accounts"])
            workers = [Worker(world, at=chance.randint(1, 14)) for _ in range(2)]
            assert_whole(world)
            kills += sum(worker.join() for worker in workers)
            assert_whole(world)
            refresh_model()
    finally:
        stop.set()
        writer.join()
    world.sync()
    world.assert_equal()
    refresh_model()
