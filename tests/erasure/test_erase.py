"""`erase` leaves nothing of a person in any target, and everyone else as they were."""

import hmac
import json
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.errors import Busy, InvalidRequest, TableError
from airflow_ddl_provider.targets.iceberg import backups, cleanup
from airflow_ddl_provider.targets.iceberg.target import IcebergTarget
from airflow_ddl_provider.targets.sql.stepwise import Stepwise
from tests.erasure.helpers import SOFT, holding, kept_copy, people
from tests.policy.helpers import events, loads, start, state
from tests.support.hashes import use_key


def counts(erasure):
    return erasure.removed, erasure.rewritten, erasure.removed_from_copies, erasure.unmatched


def dying_after(function):
    def die(*arguments, **options):
        function(*arguments, **options)
        raise KeyboardInterrupt

    return die


def faults(world, *tables):
    """The oracle expects the deleted rows and the kept values that it has seen."""
    world._oracle.forget_copies()
    world.forget_versions()
    return world.faults(*tables)


@pytest.mark.parametrize("target", ["iceberg", "postgres", "sqlite", "mysql", "duckdb"])
def test_nothing_of_the_people_is_left_and_the_others_are_unchanged(make_world, target):
    world = make_world(source="postgres", target=target)
    people(world, **({"partition_by": ["name"]} if target == "iceberg" else {}))
    world.change("UPDATE t SET name = 'CAT-name' WHERE id IN (4, 6)")
    if target == "mysql":
        # The kept copy must move along.
        world.subscribe(overrides=world.subscription.overrides, target_schema=f"{world.name}_elsewhere")
        world.sync()
    if target == "mysql" and world.target.sql("SELECT version() LIKE '%MariaDB%'")[0][0]:
        world.target.sql(f"ANALYZE TABLE {world.target.qualify('t')} PERSISTENT FOR ALL")
    elif target == "mysql":
        world.target.sql(f"ANALYZE TABLE {world.target.qualify('t')} UPDATE HISTOGRAM ON name, phone")
    elif target == "postgres":
        world.target.sql("ANALYZE")
    # The copy has not heard of this yet.
    world.sql("DELETE FROM t WHERE id = 6; UPDATE t SET name = 'name4' WHERE id = 4")
    columns = ("id", "name", "phone", "deleted", "synced")
    before, kept, loaded = world.target.rows("t", *columns), kept_copy(world), loads(world)
    assert all(holding(world.target, value) for value in ("ANN-name", "ANN-fax", "BOB-phone", "BOB-name", "CAT-name"))

    erasure = world.hook.erase("public.t", [1, " 02", 6, 4, 999])

    assert counts(erasure) == (2, 2, 4, {5: 999})
    assert [holding(world.target, value) for value in ("ANN-", "BOB-", "CAT-")] == [[], [], []]
    after = world.target.rows("t", *columns)
    assert [row for row in after if row[0] not in (2, 4)] == [row for row in before if row[0] not in (1, 2, 4, 6)]
    assert after[0][:4] == (2, "nobody", None, None) and after[0][4] > before[1][4]
    assert kept_copy(world) == [row for row in kept if row[0] not in (1, 2, 4, 6)] and len(kept) == 40
    [event] = events(world, "erased")
    assert (event.actor, event.message) == (world.hook.actor, erasure.summary) and "999" not in event.message

    assert counts(world.hook.erase("public.t", [2])) == (0, 0, 0, {})
    assert world.target.rows("t", *columns) == after
    assert faults(world) == []
    world.settle("UPDATE t SET name = 'new' WHERE id = 7")
    assert [row[0] for row in world.target.rows("t", "id")] == [n for n in range(2, 41) if n != 6]
    assert loads(world) == loaded and world.hook.verify()[0].ok


@pytest.mark.parametrize("target", ["iceberg", "postgres", "sqlite"])
def test_keys_are_compared_as_the_source_compares_them(make_world, target):
    world, id_ = make_world(source="postgres", target=target), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    world.sql("CREATE EXTENSION citext")
    world.sql(rf"""
        CREATE TABLE t (u uuid, c char(5), at timestamptz, n numeric, d numeric(6, 2), day date, b bytea, yes boolean,
            PRIMARY KEY (u, c, at, n, d, day, b, yes));
        INSERT INTO t SELECT '{id_}', c, '2024-01-02 03:04:05.5+00', 1.50, 10, '2024-02-03', '\x00ff', true
        FROM unnest('{{ab,cd,ef,gh}}'::text[]) c;
        CREATE TABLE mail (address citext PRIMARY KEY); INSERT INTO mail VALUES ('Ann@x.org'), ('Bob@x.org');
        CREATE TABLE exact (address text PRIMARY KEY); INSERT INTO exact VALUES ('Ann'), ('ann'), ('ANN')
    """)
    world.subscribe(overrides={"*": TableOptions(**SOFT)})
    world.sync()
    world.change("DELETE FROM t WHERE c <> 'ef'; DELETE FROM exact; UPDATE mail SET address = lower(address)")
    moment = datetime(2024, 1, 2, 3, 4, 5, 500000, UTC)
    keys = [
        (id_.upper(), "ab", "2024-01-02T05:04:05.500+02:00", "1.5", "10", "2024-02-03", "00FF", "TRUE"),
        (uuid.UUID(id_), "cd      ", moment, Decimal("1.500"), 10.0, date(2024, 2, 3), b"\0\xff", True),
        [f"{{{id_}}}", "ef", "2024-01-02 03:04:05.5", 1.5, "1e1", "2024-02-03", r"\x00ff", "t"],
        (id_, "gh", moment, 15, 10, "2024-02-03", "00ff", True),
    ]
    assert counts(world.hook.erase("public.t", keys)) == (2, 0, 0, {4: keys[3]})
    assert [c.rstrip() for (c,) in world.target.rows("t", "c")] == ["ef", "gh"]
    assert counts(world.hook.erase("public.mail", "ANN@X.ORG")) == (1, 0, 0, {})
    assert world.target.rows("mail", "address") == [("Bob@x.org",), ("ann@x.org",), ("bob@x.org",)]
    erasure = world.hook.erase("public.exact", ["ann"])
    assert (erasure.removed, erasure.similar) == (1, 2) and "letter case" in erasure.summary
    assert world.target.rows("exact", "address") == [("ANN",), ("Ann",)]


def test_a_mysql_key_follows_its_collation(make_world):
    world = make_world(source="mysql", target="sqlite")
    world.sql("CREATE TABLE t (id varchar(20) COLLATE utf8mb4_general_ci, n int, v text, PRIMARY KEY (id, n))")
    world.sql("INSERT INTO t VALUES ('Ann', 1, 'ANN-1'), ('Bob', 1, 'BOB-1'), ('Bob', 2, 'other')")
    world.subscribe(overrides={"*": TableOptions(**SOFT)})
    world.sync()
    world.sql("DELETE FROM t WHERE id = 'ann'; UPDATE t SET v = NULL WHERE n = 1")
    assert counts(world.hook.erase(world.source.qualify("t"), [("aNN", 1), ("bob", "1")])) == (1, 1, 0, {})
    assert world.target.rows("t", "id", "v") == [("Bob", "other"), ("Bob", None)]


def test_a_hashed_key_is_given_in_the_clear(make_world, monkeypatch):
    world, digest = make_world(), hmac.digest(b"a long and secret pepper", b"ann@x.org", "sha256").hex()
    connection = {"conn_type": "generic", "password": "a long and secret pepper"}
    monkeypatch.setenv("AIRFLOW_CONN_PEPPER", json.dumps(connection))
    world.sql("CREATE TABLE t (email text PRIMARY KEY, v text); INSERT INTO t VALUES ('ann@x.org', 'a'), ('b', 'b')")
    world.subscribe(hash_key_conn_id="pepper", overrides={"*": TableOptions(hash_columns=["email"], **SOFT)})
    world.sync()
    world.source.sql("DELETE FROM t WHERE v = 'a'; UPDATE t SET v = 'new'")
    monkeypatch.setenv("AIRFLOW_CONN_PEPPER", json.dumps(connection | {"password": "another long and secret one"}))
    with pytest.raises(InvalidRequest, match="not with the present hash key"):
        world.hook.erase("public.t", ["ann@x.org"])
    monkeypatch.setenv("AIRFLOW_CONN_PEPPER", json.dumps(connection))
    assert holding(world.target, digest)
    assert counts(world.hook.erase("public.t", ["ann@x.org", "b"])) == (1, 1, 0, {})
    assert holding(world.target, digest) == [] and world.target.rows("t", "v") == [("new",)]


@pytest.mark.parametrize("target", ["iceberg", "postgres"])
def test_the_ledger_and_a_load_give_up_the_key_while_the_table_is_suspended(make_world, target):
    world = make_world(source="postgres", target=target)
    world.sql("CREATE TABLE t (id text PRIMARY KEY, v text, n text)")
    world.sql("INSERT INTO t SELECT 'k' || n, repeat(md5(n::text), 4) FROM generate_series(1, 900) n")
    world.sql("INSERT INTO t VALUES ('ANN-key', 'ANN'); ANALYZE t")
    world.subscribe(overrides={"*": TableOptions(types={"n": "integer"})})
    world.sync()
    world.change("UPDATE t SET n = 'x' WHERE id = 'ANN-key'")
    assert "ANN-key" in world.reason("t")
    world.change("UPDATE t SET n = NULL, v = 'ANN-value' WHERE id = 'ANN-key'")
    if target == "postgres":
        world.target.sql(f"UPDATE {world.target.qualify('t')} SET v = 'damaged' WHERE id = 'ANN-key'")
        assert world.hook.verify()[0].keys == (("ANN-key",),)
    world.configure(range_megabytes=0.05)
    world.hook.request(Verb.RELOAD, "public.t")
    world.hook.sync(run_loads=False)
    assert all(world.hook.load_range(ref).receipt for ref in world.hook.pending_ranges()) and state(world) == "loading"
    world.hook.suspend("public.t")
    world.change("DELETE FROM t WHERE id IN ('ANN-key', 'k1')")
    assert {"_ddl_backlog", "_ddl_events"} <= set(holding(world.ledger, "ANN-")) and holding(world.target, "ANN-value")

    assert counts(world.hook.erase("public.t", ["ANN-key"])) == (1, 0, 0, {})

    assert holding(world.ledger, "ANN-") == holding(world.target, "ANN-") == []
    assert any("column n in a row of public.t does not fit" in event.message for event in events(world))
    assert state(world) == "suspended" and "_ddl_backlog" in holding(world.ledger, "'k1'")
    world.hook.resume("public.t")
    world.settle()


def test_a_first_load_gives_up_what_it_has_staged_even_without_a_receipt(make_world, monkeypatch):
    world = make_world()
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    world.sql("INSERT INTO t SELECT n, 'name' || n || repeat('.', 99) FROM generate_series(1, 900) n; ANALYZE t")
    world.configure(range_megabytes=0.05)
    world.hook.sync(run_loads=False)
    first, second, *_ = world.hook.pending_ranges()
    world.hook.load_range(second)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(IcebergTarget, "stage", dying_after(IcebergTarget.stage))
        world.hook.load_range(first)
    world.sql("DELETE FROM t WHERE id = 1")
    assert holding(world.target, "name1.")
    world.hook.erase("public.t", [1])
    assert holding(world.target, "name1.") == []
    world.settle()


def test_a_table_that_is_dropped_unsubscribed_or_in_error(make_world):
    world = make_world(source="sqlite", target="postgres")
    for name in ("dropped", "left", "broken"):
        world.sql(f'CREATE TABLE "{name}" (id integer PRIMARY KEY, v text)')
        world.sql(f"""INSERT INTO "{name}" VALUES (1, 'ANN-{name}'), (2, 'BOB-{name}')""")
    short = {"main.broken": TableOptions(types={"v": "varchar(12)"})}
    world.subscribe(overrides=short)
    world.sync()
    world.subscribe(overrides=short, exclude=["main.left"])
    world.target.sql(f"CREATE VIEW seen AS SELECT v FROM {world.target.qualify('dropped')}; ANALYZE")
    world.target.sql(f"ALTER VIEW seen OWNER TO {world.target.role}; GRANT SELECT ON seen TO PUBLIC")
    world.target.sql(f"GRANT CREATE ON SCHEMA public TO {world.target.role}")
    world.change("DROP TABLE dropped; UPDATE broken SET v = iif(id = 1, 'nobody', 'much too long a text')")
    assert world.states() == {"main.dropped": "dropped", "main.broken": "error"}
    assert counts(world.hook.erase("main.dropped", [1, 2])) == (2, 0, 0, {})
    assert counts(world.hook.erase("main.left", [1])) == (1, 0, 0, {})
    assert counts(world.hook.erase("main.broken", [1])) == (0, 1, 0, {})
    assert holding(world.target, "ANN-") == holding(world.target, "BOB-dropped") == []
    with pytest.raises(InvalidRequest, match="The value of column v in a row of"):
        world.hook.erase("main.broken", [2])
    assert world.target.sql("SELECT count(*), has_table_privilege('public', 'seen', 'SELECT') FROM seen") == [(0, True)]
    world.target.sql(f"ALTER TABLE {world.target.qualify('dropped')} DROP v CASCADE")
    with pytest.raises(InvalidRequest, match="No cycle writes it any more"):
        world.hook.erase("main.dropped", [1])
    world.subscribe()
    world.settle()


def test_a_row_that_has_left_the_filter_goes_and_comes_back_if_that_is_undone(make_world):
    world = make_world(source="sqlite", target="sqlite")
    start(world, overrides={"main.t": TableOptions(where="a = 10")})
    world.sql("UPDATE t SET a = 11 WHERE id = 1")
    assert counts(world.hook.erase("main.t", [1])) == (1, 0, 0, {})
    world.settle("UPDATE t SET a = 10")
    world.subscribe(overrides={"main.t": TableOptions(where="a = 12")})
    with pytest.raises(InvalidRequest, match="its row filter has changed"):
        world.hook.erase("main.t", [2])
    assert world.target.rows("t", "id") == [(1,), (2,)]


def test_a_copy_that_a_restored_ledger_does_not_know_is_not_passed_over(make_world):
    world = make_world(source="sqlite", target="sqlite")
    world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    world.hook.suspend("main.t")
    world.hook.resume("main.t")
    with closing(sqlite3.connect(world.ledger.path)) as ledger, closing(sqlite3.connect(":memory:")) as backup:
        ledger.backup(backup)
        world.sync()
        backup.backup(ledger)
    with pytest.raises(InvalidRequest, match="that the ledger does not know"):
        world.hook.erase("main.t", [1])
    world.sync()
    assert counts(world.hook.erase("main.t", [1])) == (0, 0, 0, {})


def test_it_refuses_and_changes_nothing(make_world, tmp_path):
    world = make_world()
    world.sql("CREATE TABLE keyless (v text)")
    start(world, "t", "rekeyed")
    world.change("ALTER TABLE rekeyed DROP b")
    world.change("ALTER TABLE rekeyed DROP id, ADD id serial PRIMARY KEY")
    world.change("DELETE FROM t WHERE id = 1")

    def refused(table, keys, words, kind=InvalidRequest):
        files, history = set(world.target.warehouse.rglob("*")), events(world)
        with pytest.raises(kind, match=words):
            world.hook.erase(table, keys)
        assert (set(world.target.warehouse.rglob("*")), events(world)) == (files, history)

    refused("public.keyless", ["x"], "has no key")
    refused("public.rekeyed", [1], "kept copy _ddl_rekeyed__kept_1 may hold these rows")
    refused("public.*", [1], "not the name of one table")
    refused("t", [1], "Did you mean public.t")
    refused("public.t", [], "No key")
    refused("public.t", [1, (1, 2)], "Key number 2 is not a key")
    refused("public.t", [None], "Key number 1 is not a key")
    refused("public.t", [1, "1; DROP TABLE t"], "Key number 2 does not fit")
    table = world.target.table("t")
    table.manage_snapshots().create_tag(table.snapshots()[0].snapshot_id, "audit").commit()
    refused("public.t", [1], "tags or branches audit", TableError)
    table.manage_snapshots().remove_tag("audit").commit()
    world.configure(lease_wait_seconds=0)
    with world.hook.open_ledger() as ledger, ledger.lease(world.name, 0), pytest.raises(Busy):
        world.hook.erase("public.t", [1])
    world.sql("ALTER TABLE t ALTER b TYPE varchar(9)")
    refused("public.t", [1, 2], "its columns have changed")
    assert counts(world.hook.erase("public.t", [1])) == (0, 0, 0, {}), "earlier snapshots had the row"
    world.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)")
    refused("public.t", [1], "Its key or its row filter has changed")
    world.change_connection("target", conn_type="fs", extra={"path": str(tmp_path), "dialect": "sqlite"})
    refused("public.t", [1], "SQL files may hold")


def test_it_can_be_killed_at_each_step_and_run_again(make_world, monkeypatch):
    world = make_world()
    people(world)
    others, loaded = world.target.rows("t")[2:], loads(world)

    steps = [(IcebergTarget, "commit"), (LedgerSession, "forget_keys"), (backups, "remove")]
    for owner, name in steps:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, dying_after(getattr(owner, name)))
            world.hook.erase("public.t", [1, 2])
        world.hook.sync()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cleanup, "delete_unused", dying_after(lambda *_: None))
        world.hook.erase("public.t", [1, 2])
    assert holding(world.target, "ANN-") and not events(world, "erased")
    world.hook.erase("public.t", [1, 2])
    assert holding(world.target, "ANN-") == holding(world.target, "BOB-") == []
    assert world.target.rows("t")[1:] == others and len(kept_copy(world)) == 38
    world.hook.maintain()
    world.hook.sync()
    assert faults(world) == [] and loads(world) == loaded


@pytest.mark.parametrize("step", ["_fence", "_drop"])
def test_the_rows_that_a_killed_commit_set_aside_do_not_outlast_a_rename(make_world, monkeypatch, step):
    def die(*_):
        raise KeyboardInterrupt

    world = make_world(source="postgres", target="mysql")
    world.subscribe(overrides={"*": TableOptions(**SOFT)})
    world.change("CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t VALUES (1, 'ANN-name', 1)")
    world.change("DELETE FROM t")
    use_key(monkeypatch)
    world.subscribe(hash_key_conn_id="pepper", overrides={"*": TableOptions(hash_columns=["n"], **SOFT)})
    world.sql("ALTER TABLE t RENAME TO u")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepwise, step, die)
        world.hook.sync()
    assert any("_ddl_restored_" in table for table in holding(world.target, "ANN-"))
    world.change("ALTER TABLE u RENAME TO w")
    world.sync()
    assert world.hook.erase("public.w", [1]).removed == 1
    assert holding(world.target, "ANN-") == []
