"""Connections keep their TLS, secrets and values stay out of sight, names stay text, and limits refuse clearly."""

import logging
import os
import subprocess
from pathlib import Path

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.engine import limits
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.errors import SetupError
from tests.promises.marked_history import OUTSIDER, MarkedHistory
from tests.promises.workers import Worker
from tests.support import leaks
from tests.support.contract import quote
from tests.support.hashes import hashed, use_key
from tests.support.keyless import Reads

SEEDS = range(int(os.environ.get("SOAK") or 1))
HASH_KEY = "hush-pepper"

HOSTILE = [
    "q\"uote's",
    "semi;colon -- x",
    "per%cent %s %(x)s",
    "{{ 7 * 7 }}",
    "../../up",
    "new\nline",
    "表 таблица",
    "a.b",
]


@pytest.mark.slow
def test_sslmode_is_honoured_on_every_connection(make_world, tmp_path):
    world = make_world(target="postgres", ledger="postgres", settings={"postgres": {"log_connections": "on"}})
    server = world.source.server
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 2000)")
    for role in ("source", "target", "ledger"):
        world.change_connection(role, extra={"sslmode": "require"})
        with pytest.raises(SetupError, match="SSL"):
            world.sync()
        world.change_connection(role)
    data = server._folder / "data"
    key, certificate = data / "server.key", data / "server.crt"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", *options], check=True, capture_output=True)
    os.chown(key, data.stat().st_uid, data.stat().st_gid)
    key.chmod(0o600)
    server.stop()
    server.settings["ssl"] = "on"
    (server._folder / "log").write_text("")
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        # A connection that lost its extras would fall back on this.
        patch.setenv("PGSSLMODE", "disable")
        for role in ("source", "target", "ledger"):
            getattr(world, role).reconnect()
            world.change_connection(role, extra={"sslmode": "require"})
        world.configure(range_megabytes=0.04)
        world.sync()
        world.hook.verify()
        world.assert_equal()
    log = (server._folder / "log").read_text()
    ours = [line for line in log.splitlines() if f"connection authorized: user={world.name}" in line]
    assert len(ours) > 6 and all("SSL enabled" in line for line in ours)


def test_no_password_and_no_value_but_a_key_is_shown(world, target_kind, caplog):
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (77, 'hush-one')")
    world.sync()
    if target_kind != "iceberg":
        world.target.sql(
            "CREATE UNIQUE INDEX ON t (v)" if target_kind == "postgres" else "CREATE UNIQUE INDEX i ON t (v)"
        )
    world.sql("INSERT INTO t VALUES (78, 'hush-one')")
    world.sync()
    shown = [world.hook.status(), world.hook.plan(), world.hook.verify(), world.hook.check()]
    world.subscribe(overrides={"public.t": TableOptions(types={"v": "integer"})})
    world.sync()
    assert "id = 7" in world.reason("t") and "id = 7" in caplog.text
    shown += [world.hook.status(), world.hook.events(), caplog.text]
    stored = b"".join(path.read_bytes() for path in Path(world.ledger.connection["host"]).parent.glob("*ledger*"))
    for secret in ("hush", world.source.connection["password"]):
        assert secret not in str(shown) and secret.encode() not in stored


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("source_kind", "target_kind", "add"),
    [("postgres", "iceberg", "perform"), ("postgres", "postgres", "review"), ("sqlite", "sqlite", "perform")],
)
def test_no_byte_holds_what_is_excluded_hashed_filtered_or_waiting(world, add, seed, monkeypatch, caplog):
    has_ids = world.source.schema == "public"
    history = MarkedHistory(world.source, f"{add}{seed}", has_ids, waiting=add == "review")
    protected = {"excluded": ["*password*"], "hashed": ["*email*", "log?n"]}
    use_key(monkeypatch, HASH_KEY)
    reads = Reads(monkeypatch)
    world.configure(range_megabytes=0.012)
    caplog.set_level(logging.DEBUG, "airflow_ddl_provider")

    def subscribe():
        options = TableOptions(
            exclude_columns=protected["excluded"],
            hash_columns=protected["hashed"],
            where=f"tenant <> '{OUTSIDER}'",
            deleted_at="_gone_at",
        )
        overrides = {"*": options, world.source.qualify("events"): TableOptions(deleted_at=False)}
        world.subscribe(hash_key_conn_id="pepper", policy=Policy(add=add), overrides=overrides)

    def search(settled=False):
        shown = str([world.hook.status(), world.hook.events(), world.hook.plan(), caplog.text]).encode()
        # The page shows the filter.
        assert leaks.marked(leaks.pages_of(world.subscription)).keys() == {OUTSIDER}, history.done
        assert not leaks.marked(leaks.stored_by(world.target) | {"what people see": shown}), history.done
        # The ledger holds the subscription, and keys until they are done with.
        allowed = {OUTSIDER} if settled else {OUTSIDER, "hush-key"}
        assert leaks.marked(leaks.stored_by(world.ledger)).keys() <= allowed, history.done

    def settle():
        """Runs a cycle, and answers what it asks as someone would who knows the source."""
        world.hook.sync()
        if waiting := [table for table, state in world.states().items() if state == "awaiting_approval"]:
            search()
            # Only a person can tell which column is which, where there are no ids.
            for name, kind in (item for table in history.tables for item in table.columns.items()):
                protected.get(kind, []).extend([] if has_ids else [name])
            subscribe()
            world.hook.sync()
            if waiting := [table for table in waiting if world.states()[table] == "awaiting_approval"]:
                world.hook.approve(waiting)
                world.hook.sync()
        for table in history.tables:
            assert world.states()[world.source.qualify(table.name)] == "active", "\n".join(
                [world.reason(table.name), *history.done]
            )

    subscribe()
    settle()
    for event in history.random.sample(["cycle", "kill", "lost ledger", "reload", "killed reload"], 5):
        history.write()
        history.migrate()
        history.write()
        history.done.append(event)
        if event == "lost ledger":
            world.ledger.close()
            for path in world.ledger.path.parent.glob(f"{world.ledger.path.name}*"):
                path.unlink()
        if "reload" in event:
            # A table that waits for a person would stage nothing.
            settle()
            world.hook.request(Verb.RELOAD, "*")
        if "kill" in event:
            staged = event == "killed reload" and has_ids
            worker = Worker(world, at="after Target.stage" if staged else history.random.randint(1, 8))
            assert worker.join() or not staged, "the kill was to leave a staged range behind"
            search()
        settle()
        search(settled=True)

    assert [item.ok for item in world.hook.verify()] == [True] * 3
    assert "events" in reads.appended or not has_ids
    for table in history.tables:
        keys = world.source.sql(f"SELECT {table.key} FROM {table.name} WHERE {table.tenant} = 'ours'")
        live = [key for key, gone in world.target.rows(table.name, table.key, "_gone_at") if gone is None]
        assert live == sorted(hashed(key, HASH_KEY) for (key,) in keys)
    # The search can find values: it finds those that may be copied, in each kind of file.
    places = leaks.marked(leaks.stored_by(world.target), rb"open-")["open-"]
    assert {Path(place).suffix for place in places} >= (
        {".parquet", ".avro"} if hasattr(world.target, "warehouse") else set()
    )


def test_hostile_names_stay_text(world, target_kind, tmp_path):
    world.configure(range_megabytes=0.004)
    for name in HOSTILE:
        world.sql(f"CREATE TABLE {quote(name)} ({quote(name)} text PRIMARY KEY, v int)")
        world.sql(f"INSERT INTO {quote(name)} VALUES ($x${name}$x$, 1)")
    world.sync()
    for name in HOSTILE:
        world.sql(f"ALTER TABLE {quote(name)} RENAME v TO {quote(name + '2')}")
        world.sql(f"UPDATE {quote(name)} SET {quote(name)} = {quote(name)} || '!'")
    world.sync()
    world.assert_equal()
    assert all(item.ok for item in world.hook.verify())
    if target_kind == "iceberg":
        folders = {path.parent.parent.parent for path in tmp_path.parent.rglob(f"{world.name}_*/**/*.parquet")}
        assert folders == {world.target.warehouse / "public"}


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_each_limit_is_refused_with_its_figure(world, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1 << 20)
    world.sql("CREATE TABLE wide (a int, b int, c int); CREATE TABLE big (id int PRIMARY KEY, v text)")
    world.sql("INSERT INTO big VALUES (1, ''), (2, repeat('x', 1100000)); CREATE TABLE fine (id int)")
    world.sync()
    assert "3 columns to copy, and the limit is 2" in world.reason("wide")
    assert "id = 2 of public.big is past the limit of 1 MB" in world.reason("big")
    world.assert_equal("fine")
    monkeypatch.setattr(limits, "MAX_TABLES", 2)
    with pytest.raises(SetupError, match="3 tables, and the limit is 2"):
        world.sync()


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_protected_column_that_is_renamed_while_its_table_takes_anothers_name(world, monkeypatch):
    use_key(monkeypatch, HASH_KEY)
    world.sql("""
        CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE b (id int PRIMARY KEY);
        ALTER TABLE a ADD email text DEFAULT 'hush-hashed', ADD password text DEFAULT 'hush-excluded'
    """)
    options = TableOptions(hash_columns=["*email*"], exclude_columns=["*password*"], synced_at="_at")
    world.subscribe(hash_key_conn_id="pepper", overrides={"*": options})
    world.hook.sync()
    world.source.sql("""
        ALTER TABLE a RENAME email TO x; ALTER TABLE a RENAME password TO y;
        ALTER TABLE a RENAME TO parked; ALTER TABLE b RENAME TO a; ALTER TABLE parked RENAME TO b
    """)
    world.hook.sync()
    if waiting := [table for table, state in world.states().items() if state == "awaiting_approval"]:
        world.hook.approve(waiting)
        world.hook.sync()
    assert world.target.rows("b", "x") == [(hashed("hush-hashed", HASH_KEY),)]
    assert not leaks.marked(leaks.stored_by(world.ledger) | leaks.stored_by(world.target))
