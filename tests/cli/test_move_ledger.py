"""`move-ledger`, between real ledgers."""

import json
import threading
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count

import pytest

from airflow_ddl_provider.hooks import connections
from airflow_ddl_provider.ledger import moving
from airflow_ddl_provider.ledger.database import Database
from airflow_ddl_provider.ledger.records import Request, Verb
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import Busy, SetupError
from tests.support.registry import LEDGERS
from tests.support.servers import ServerMissingError


@pytest.fixture
def new_ledger(tmp_path, servers, monkeypatch):
    """Makes an empty database, and returns the id of its connection."""
    made = []

    def make(world, kind="sqlite"):
        name = f"{world.name}_new{len(made)}"
        try:
            made.append(LEDGERS[kind](name, tmp_path, servers))
        except ServerMissingError as error:
            pytest.skip(str(error))
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}".upper(), json.dumps(made[-1].connection))
        return name

    yield make
    for database in made:
        database.close()


def opened(conn_id):
    return closing(Ledger(connections.endpoint(conn_id)))


def switch(world, conn_id):
    """Makes this the ledger that the world's hooks and the commands use."""
    world._use_own_ledger = lambda: world.configure(ledger_conn_id=conn_id)
    world._use_own_ledger()


def contents(ledger, name):
    session = ledger.preview(name)
    return {
        "header": session.header,
        "records": session.records,
        "statuses": ledger.statuses(name),
        "backlog": dict(session.backlog),
        "keys": {uid: list(session.keys(record)) for uid, record in session.records.items()},
        "ranges": [ledger.ranges(record.load.id) for record in session.records.values() if record.load],
        "history": {uid: (ledger.versions(uid), ledger.samples(uid)) for uid in session.records},
        "requests": ledger.queued(name),
        "unemitted": ledger.unemitted(name, 10),
        "events": [replace(event, id=0) for event in ledger.events(name) if event.kind != "ledger_moved"],
        "unsent": [event.message for event in ledger.unnotified(name) if event.kind != "ledger_moved"],
    }


def test_a_ledger_in_mid_work_moves_through_every_database_with_no_reload(make_world, new_ledger, cli):
    world = make_world(target="sqlite")
    world.configure(range_megabytes=0.02)
    world.sql("""CREATE TABLE "é" (id text PRIMARY KEY, v int); INSERT INTO "é" VALUES ('😀', 1)""")
    world.sync()
    world.change('ALTER TABLE "é" ADD w int')
    world.hook.suspend("public.é")
    world.sql('UPDATE "é" SET v = 2; CREATE TABLE big (id int PRIMARY KEY)')
    world.sql("INSERT INTO big SELECT generate_series(1, 2000)")
    world.hook.sync(run_loads=False)
    first, *left = world.hook.pending_ranges()
    world.hook.load_range(first)
    name, old = world.name, f"{world.name}_ledger"
    with opened(old) as ledger:
        [paused] = [uid for uid, status in ledger.statuses(name).items() if status.state == "suspended"]
        ledger.request(name, [Request(Verb.RESUME, paused, "ann")])
        ledger.mark_notified(name, ledger.events(name)[2].id)
        before, ids = contents(ledger, name), [event.id for event in ledger.events(name)]
    assert all(before.values()) and left

    for kind in ("postgres", "mysql", "sqlite"):
        new = new_ledger(world, kind)
        with opened(old) as stale:
            assert cli("move-ledger", "--to", new, "--yes", "--json").data == {"subscriptions": [name], "to": new}
            # Even a process that opened the old ledger before the move is refused.
            with pytest.raises(SetupError, match=f"has moved to connection {new}"):
                stale.request(name, [Request(Verb.RELOAD, paused, "ann")])
            with pytest.raises(SetupError, match=f"has moved to connection {new}"), stale.lease("another", 0):
                pass
        with pytest.raises(SetupError, match=f"ledger_conn_id = {new}"):
            world.sync()
        with opened(new) as ledger:
            assert contents(ledger, name) == before
            assert [event.id for event in ledger.events(name)][: len(ids)] == ids
        switch(world, old := new)

    assert world.hook.pending_ranges() == left
    world.settle()
    assert world.loads() == {"public.é": 1, "public.big": 1}
    assert [event.kind for event in world.hook.events() if event.table is None] == ["ledger_moved"] * 3


def test_a_move_that_is_killed_anywhere_leaves_one_live_ledger_and_can_be_finished(shop, new_ledger, monkeypatch):
    class Killed(BaseException):
        pass

    def is_live(conn_id):
        with suppress(SetupError), opened(conn_id) as ledger, ledger.lease(shop.name, 0) as session:
            live = bool(session.records)
            if not live:
                session.erase()
            return live
        return False

    def move(old, new, transactions=None):
        numbers, transaction = count(), Database.transaction

        def mortal(database):
            # Nothing works after the kill, not even the clean-up.
            if transactions is not None and next(numbers) >= transactions:
                raise Killed
            return transaction(database)

        with moving.opened(*map(connections.endpoint, (old, new))) as begun, monkeypatch.context() as patch:
            patch.setattr(Database, "transaction", mortal)
            begun.run(0, "ann")

    old, seen = f"{shop.name}_ledger", set()
    for transactions in count():
        new = new_ledger(shop)
        with suppress(Killed):
            move(old, new, transactions)
        seen.add(live := (is_live(old), is_live(new)))
        move(old, new)
        assert (is_live(old), is_live(new)) == (False, True)
        switch(shop, old := new)
        if live == (False, True):
            break
    assert seen == {(True, False), (False, False), (False, True)}
    shop.settle("UPDATE orders SET note = 'moved'")
    assert set(shop.loads().values()) == {1}


def test_a_move_waits_for_a_running_cycle_or_changes_nothing(shop, new_ledger, cli):
    old, new = f"{shop.name}_ledger", new_ledger(shop)
    with opened(old) as ledger, moving.opened(*map(connections.endpoint, (old, new))) as move:
        with ledger.lease(shop.name, 0), pytest.raises(Busy, match="Nothing has moved"):
            move.run(0, "ann")
        with opened(new) as other:
            assert other.headers() == {}
        with ledger.lease(shop.name, 0) as session:
            (thread := threading.Thread(target=move.run, args=(60, "ann"))).start()
            with pytest.raises(SetupError, match="is being moved"):
                while thread.is_alive():
                    with opened(old):
                        pass
            session.add_event(None, "note", "The cycle's last words.")
            session.flush()
        thread.join()
    switch(shop, new)
    assert [event.kind for event in shop.hook.events()][-2:] == ["note", "ledger_moved"]


def test_a_ledger_with_subscriptions_of_its_own_takes_only_other_names(shop, make_world, cli, monkeypatch):
    other = make_world(source="sqlite", target="sqlite", ledger="postgres")
    other.settle("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    new, theirs, ours = f"{other.name}_ledger", other.hook.events(), shop.hook.events()

    def refusal(*arguments):
        outcome = cli("move-ledger", "--to", *arguments)
        assert outcome.code == 3
        return outcome.err

    monkeypatch.setenv("AIRFLOW_CONN_ALIAS", json.dumps(shop.ledger.connection))
    assert "this same ledger" in refusal("alias", "--yes")
    assert "no connection absent" in refusal("absent", "--yes")
    assert "add --yes" in refusal(new)
    with opened(new) as ledger, ledger.lease(shop.name, 0) as session:
        assert f"already has subscription {shop.name}" in refusal(new, "--yes")
        session.erase()
    with opened(f"{shop.name}_ledger") as ledger:
        ledger.mark_notified(shop.name, ours[-2].id)

    assert cli("move-ledger", "--to", new, "--yes").code == 0
    assert f"has moved to connection {new}" in cli("status").err
    switch(shop, new)
    with opened(new) as ledger:
        assert [event.kind for event in ledger.unnotified(shop.name)] == [ours[-1].kind, "ledger_moved"]
    assert other.hook.events() == theirs
    other.settle("ALTER TABLE t ADD v TEXT")
    shop.settle("UPDATE orders SET note = 'moved'")
    assert set(shop.loads().values()) == {1}


def test_the_default_ledger_can_be_moved_after_the_executor_has_changed(shop, new_ledger, cli, monkeypatch, tmp_path):
    new = new_ledger(shop)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
    switch(shop, "")
    assert "nothing to move" in cli("move-ledger", "--to", new, "--yes").err
    shop.sync()
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
    assert "move-ledger" in cli("status").err
    assert cli("move-ledger", "--to", new, "--yes").code == 0
    switch(shop, new)
    assert set(shop.states().values()) == {"active"}
