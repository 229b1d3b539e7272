"""A keyless table that got only INSERTs takes its new rows from the log, exactly once. In any doubt it is compared."""

import os
import random
import signal
import sqlite3
import threading
from contextlib import closing
from itertools import count

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.engine import stamps
from airflow_ddl_provider.sources.postgres import inserts, log
from airflow_ddl_provider.sources.postgres.slot import ReplicationSlot
from airflow_ddl_provider.targets.sql.target import SqlTarget
from tests.promises.workers import BESIDE, Worker
from tests.support.contract import quote
from tests.support.files import PostgresFiles
from tests.support.hashes import hashed, use_key
from tests.support.keyless import Reads, ways
from tests.support.postgres_samples import SAMPLES, SETUP
from tests.support.registry import TARGETS

TABLE = "CREATE TABLE t (n int, v text); INSERT INTO t VALUES (1, 'a')"
INSERT = "INSERT INTO t VALUES (1, 'a'), (2, NULL)"
both_plugins = pytest.mark.parametrize("publication", [None, "p"])


@pytest.fixture
def target_kind():
    return "sqlite"


@pytest.fixture
def reads(monkeypatch):
    return Reads(monkeypatch)


def start(world, statements=TABLE, publication=None, **settings):
    world.sql(statements)
    if publication:
        world.sql("CREATE PUBLICATION p FOR ALL TABLES")
    world.subscribe(publication=publication, **settings)
    world.sync()


def long(*values):
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


@pytest.mark.parametrize("target_kind", ["iceberg", *long("postgres", "mysql", "duckdb", "db2_stand_in")])
def test_each_target_gets_the_rows_with_no_read_of_the_table(world, reads):
    start(world, f"{TABLE}; ALTER TABLE t ADD gone int DEFAULT 5", overrides={"*": TableOptions(synced_at="_at")})
    assert reads.of(world, INSERT) == ways("t")
    world.settle("ALTER TABLE t DROP gone", INSERT)
    world.sql(INSERT)
    world.hook.plan()
    assert reads.of(world) == ways("t")
    assert world.loads() == {"public.t": 1}
    # Only a checksum that has taken in the new rows shows the copy to be behind, and not damaged.
    world.sql(INSERT)
    [verification] = world.hook.verify()
    assert verification.ok and verification.behind
    assert reads.of(world) == ways(scanned="t")


def test_sql_files_get_only_the_new_rows(make_world, reads, monkeypatch):
    monkeypatch.setitem(TARGETS, "files", PostgresFiles)
    start(world := make_world(target="files"))
    assert reads.of(world, INSERT) == ways("t")
    # The table is then as it was when it was last written whole.
    assert reads.of(world, "DELETE FROM t WHERE ctid <> '(0,1)'") == ways(scanned="t")


@pytest.mark.parametrize("publication", [None, *long("p")])
@pytest.mark.parametrize("target_kind", ["postgres"])
def test_every_type_has_the_text_that_a_select_gives(world, reads, publication):
    groups = {group: dict(types) for group, types in SAMPLES.items()}
    groups["figures"] = groups.pop("numbers")
    groups["composite"] = {"place": groups["user_defined"].pop("place")}
    groups["strings"]["text"] = [*groups["strings"]["text"], "null", "true", "unchanged-toast-datum", "' c1[text]:'x"]
    columns = {group: ", ".join(f"c{n} {type_}" for n, type_ in enumerate(types)) for group, types in groups.items()}
    start(world, SETUP + ";".join(f"CREATE TABLE {quote(group)} ({columns[group]})" for group in groups), publication)
    for group, types in groups.items():
        for n in range(max(map(len, types.values())) + 1):
            row = [values[n] if n < len(values) else None for values in types.values()]
            world.source.sql(f"INSERT INTO {quote(group)} VALUES ({', '.join(['%s'] * len(row))})", row)
    doubtful = {"composite", "references"}
    assert reads.of(world) == {"appended": groups.keys() - doubtful, "scanned": doubtful}


@pytest.mark.parametrize("publication", [None, *long("p")])
def test_only_tables_with_nothing_but_inserts_go_unread(world, reads, publication, monkeypatch):
    monkeypatch.setattr(inserts, "MAX_BYTES", 100_000)
    monkeypatch.setattr(inserts, "_BATCH_BYTES", 1_000)
    swap = "ALTER TABLE t RENAME n TO x; ALTER TABLE t RENAME v TO n; ALTER TABLE t RENAME x TO v"
    plain = {
        "saved": f"{INSERT}; SAVEPOINT s; {INSERT}; ROLLBACK TO s; {INSERT}; RELEASE s",
        "copied": "COPY t (n) FROM PROGRAM 'seq 100'",
        "toasted": "INSERT INTO t SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 500) n",
    }
    doubtful = {
        "updated": f"{INSERT}; UPDATE t SET v = 'b' WHERE n = 2",
        "deleted": f"DELETE FROM t; {INSERT}",
        "truncated": f"{INSERT}; TRUNCATE t; {INSERT}",
        "widened": f"{INSERT}; ALTER TABLE t ADD w int DEFAULT 3",
        "swapped": f"{swap}; INSERT INTO t VALUES (7, '8'); {swap}",
        "renamed": f"{INSERT}; ALTER TABLE t RENAME TO x; INSERT INTO x VALUES (9); ALTER TABLE x RENAME TO t",
        "bulk": "INSERT INTO t SELECT n, 'a' FROM generate_series(1, 20000) n",
    }
    tables = (f"{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL".replace(" t ", f" {name} ") for name in plain | doubtful)
    start(world, ";".join(tables), publication)
    for name, statements in (plain | doubtful).items():
        world.sql(f"BEGIN; {statements} ; COMMIT".replace(" t;", " t ;").replace(" t ", f" {name} "))
    found = reads.of(world)
    assert found["appended"] == plain.keys() and found["scanned"] == doubtful.keys()


def test_a_value_that_a_cast_would_change_means_a_comparison(world, reads):
    start(world, "CREATE TABLE t (v xml)")
    # Each time that it is printed, it loses a line.
    assert reads.of(world, "INSERT INTO t VALUES ('\n\n\n<a/>')") == ways(scanned="t")


@both_plugins
def test_parts_with_other_column_orders_and_odd_names(world, reads, publication):
    odd = quote("a%b: 'c\"[é]")
    tables = f"""
        CREATE TABLE parts (n int, v text) PARTITION BY LIST (n);
        CREATE TABLE one (v text, n int); ALTER TABLE parts ATTACH PARTITION one DEFAULT;
        CREATE TABLE parent (n int, v text); CREATE TABLE child (own int, v text, n int);
        ALTER TABLE child INHERIT parent;
        CREATE TABLE {odd} ({odd} text, "%s" bool); CREATE TABLE made (n int, m int GENERATED ALWAYS AS (n + 1) STORED)
    """
    start(world, tables, publication)
    rows = f"""
        INSERT INTO parts VALUES (1, '2'); INSERT INTO parent VALUES (3, '4'); INSERT INTO child VALUES (5, '6', 7);
        INSERT INTO {odd} VALUES ('é', false); INSERT INTO made VALUES (1)
    """
    # A publication leaves out generated columns.
    assert reads.of(world, rows)["scanned"] == ({"made"} if publication else set())


def test_a_partition_that_came_and_went_under_its_roots_name(world, reads):
    world.sql("CREATE TABLE t (n int, v text) PARTITION BY LIST (n); CREATE TABLE a PARTITION OF t FOR VALUES IN (1)")
    world.sql("CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)")
    world.subscribe(publication="p")
    world.sync()
    assert reads.of(world, "CREATE TABLE b PARTITION OF t DEFAULT", INSERT, "DROP TABLE b") == ways(scanned="t")


@both_plugins
def test_a_transaction_counts_once_in_the_first_snapshot_that_sees_it(world, reads, publication, monkeypatch):
    start(world, publication=publication)
    monkeypatch.setattr(log, "PIECE_ENTRIES", 4)
    real = log.LogReader.__init__
    with world.source.connect() as slow:

        def commit_unseen(*arguments):
            monkeypatch.setattr(log.LogReader, "__init__", real)
            slow.execute("COMMIT")
            real(*arguments)

        slow.execute("BEGIN; INSERT INTO t VALUES (3, 'slow')")
        assert [change.written for change in world.change(INSERT)] == [2]
        monkeypatch.setattr(log.LogReader, "__init__", commit_unseen)
        assert [change.written for change in world.change(INSERT, INSERT)] == [4]
    assert reads.appended == ["t", "t"]
    assert reads.of(world, INSERT) == ways("t")


def test_a_transaction_that_is_read_twice_counts_once(world, reads, monkeypatch):
    start(world)
    peek, peeks = log.LogReader._peek, count()

    def blocked_at_first(reader, *bounds):
        start_lsn, entries = reader.position["lsn"], (yield from peek(reader, *bounds))
        if not next(peeks):
            # This is what a transaction does that is in the log before it is visible, as under a synchronous standby.
            reader.position["lsn"], reader.blocked = start_lsn, True
        return entries

    monkeypatch.setattr(log, "PIECE_ENTRIES", 4)
    monkeypatch.setattr(log.LogReader, "_peek", blocked_at_first)
    assert reads.of(world, INSERT, INSERT) == ways("t") and next(peeks) == 2


@pytest.mark.parametrize(
    "swap",
    [
        "ALTER TYPE mood RENAME VALUE 'a' TO 'x'; ALTER TYPE mood RENAME VALUE 'b' TO 'a';"
        "ALTER TYPE mood RENAME VALUE 'x' TO 'b'",
        "ALTER SCHEMA public RENAME TO x; ALTER SCHEMA other RENAME TO public; ALTER SCHEMA x RENAME TO other",
    ],
    ids=["labels", "schemas"],
)
def test_a_writer_that_was_open_while_names_were_swapped(world, reads, swap):
    world.sql("CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TABLE t (v mood); CREATE SCHEMA other")
    world.sql("CREATE TABLE other.t (v mood); CREATE TABLE steady (id int PRIMARY KEY)")
    with world.source.connect() as slow:
        world.subscribe(tables=["public.steady"])
        world.sync()
        slow.execute("BEGIN; INSERT INTO t VALUES ('a')")
        world.sql(swap)
        world.sync()
        world.subscribe()
        world.settle()
        slow.execute("COMMIT")
    assert reads.of(world, "INSERT INTO t VALUES ('a')") == ways(scanned="t")
    assert reads.of(world, "INSERT INTO t VALUES ('a')") == ways("t")


def test_an_older_backlog_or_a_failed_commit_means_a_comparison(world, reads):
    start(world)
    world.hook.suspend(["public.t"])
    world.change(INSERT)
    world.hook.resume(["public.t"])
    assert reads.of(world, INSERT) == ways(scanned="t")
    world.target.sql("CREATE TRIGGER refuse BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, 'no'); END")
    world.change(INSERT)
    assert world.states() == {"public.t": "error"} and reads.appended == ["t"]
    world.target.sql("DROP TRIGGER refuse")
    assert reads.of(world, INSERT) == ways(scanned="t")
    assert reads.of(world, INSERT) == ways("t")


@pytest.mark.parametrize(
    "bar", ["REVOKE pg_read_all_data FROM {}", "ALTER ROLE {} NOBYPASSRLS"], ids=["grant", "policy"]
)
def test_the_log_gives_no_row_that_a_select_would_not(world, bar):
    role = world.source.role
    world.sql(f"{TABLE}; REVOKE SELECT ON t FROM {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    start(world, f"GRANT pg_read_all_data TO {role}; ALTER ROLE {role} BYPASSRLS")
    world.change(bar.format(role), INSERT)
    assert world.states() == {"public.t": "error"} and len(world.target.rows("t")) == 1


def test_filters_exclusions_and_hashes_apply(world, reads, monkeypatch):
    use_key(monkeypatch, "pepper")
    table = """
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE EXTENSION citext; CREATE TABLE t (n int, email text, land text COLLATE blind, city citext)
    """
    where = "land = 'no' AND city = 'oslo' AND n % 2 = 1"
    options = TableOptions(where=where, exclude_columns=["land"], hash_columns=["email"])
    start(world, table, overrides={"*": options}, hash_key_conn_id="pepper", policy=Policy(add="review"))
    world.change("ALTER TABLE t ADD held text; INSERT INTO t VALUES (0)")
    reads.scanned.clear()
    world.change(
        "INSERT INTO t VALUES (1, 'a', 'NO', 'Oslo', 'x'), (2, 'b', 'no', 'oslo', 'x'), (3, 'c', NULL, '', '')"
    )
    assert not world.change("INSERT INTO t VALUES (5, 'd', 'se', 'oslo')")
    assert world.target.rows("t") == [(1, hashed("a", "pepper"), "Oslo")]
    assert (reads.appended, reads.scanned) == (["t", "t"], [])


@both_plugins
@pytest.mark.parametrize("encoding", ["WIN1252", *long("SQL_ASCII")])
def test_text_in_another_encoding(world, reads, publication, encoding):
    database = world.source.database
    world.sql("UPDATE pg_database SET encoding = pg_char_to_encoding(%s) WHERE datname = %s", [encoding, database])
    with world.source.server.connect(database, client_encoding="UTF8") as application:
        application.execute('CREATE TABLE t ("é" text); CREATE PUBLICATION p FOR ALL TABLES')
        world.subscribe(publication=publication)
        world.hook.sync()
        application.execute("INSERT INTO t VALUES ('é€')")
        world.hook.sync()
    assert world.target.rows("t") == [("é€",)] and reads.appended == ["t"]


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_the_rows_commit_together_with_other_tables(world, reads, monkeypatch):
    start(world, f"{TABLE}; CREATE TABLE k (id int PRIMARY KEY)")
    monkeypatch.setattr(SqlTarget, "commit", None)
    assert reads.of(world, f"{INSERT}; INSERT INTO k VALUES (1)") == ways("t")
    assert world.target.sql("SELECT t.xmin = k.xmin FROM t, k WHERE n = 2") == [(True,)]


@pytest.mark.long
def test_a_kill_at_each_point_neither_loses_nor_repeats_a_row(world):
    start(world)
    for number in count():
        world.sql(INSERT)
        if not Worker(world, at=number or BESIDE).join():
            break
        world.settle(INSERT)
    assert number > 4 and world.loads() == {"public.t": 1}


@pytest.mark.long
@pytest.mark.parametrize("ledger_kind", ["postgres"])
def test_a_frozen_worker_cannot_add_its_rows_again(world):
    start(world)
    world.sql(INSERT)
    frozen = Worker(world, at="before Target.commit", how=signal.SIGSTOP)
    try:
        frozen.reach("before Target.commit")
        world.ledger.sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_locks WHERE locktype = 'advisory'")
        world.settle(INSERT)
    finally:
        os.kill(frozen.process.pid, signal.SIGCONT)
    frozen.join()
    world.settle(INSERT)


@pytest.mark.long
@pytest.mark.parametrize(("publication", "target_kind"), [(None, "postgres"), ("p", "sqlite")])
def test_concurrent_writers_kills_and_overlapping_runs(world, reads, publication, monkeypatch):
    start(world, publication=publication)
    monkeypatch.setattr(log, "PIECE_ENTRIES", 10)
    stop, chance = threading.Event(), random.Random(16)

    def write(seed):
        own = random.Random(seed)
        with world.source.connect() as connection:
            for number in count():
                connection.execute(f"BEGIN; INSERT INTO t VALUES ({number}, '{seed}'); SAVEPOINT s")
                stopped = stop.wait(own.choice([0.002, 0.01, 0.15]))
                connection.execute(f"INSERT INTO t VALUES (0, 'undone'); ROLLBACK TO s; {INSERT}")
                connection.execute(own.choice(["COMMIT"] * 4 + ["ROLLBACK"]))
                if stopped:
                    return

    writers = [threading.Thread(target=write, args=[seed]) for seed in range(3)]
    for writer in writers:
        writer.start()
    try:
        for _ in range(4):
            for worker in [Worker(world, at=chance.randint(1, 7)) for _ in range(2)]:
                worker.join()
            for _ in range(4):
                world.hook.sync()
            # A later comparison would mend a wrong copy, so judge it now, by each row's transaction.
            copied = world.target.rows("t")
            own_rows = [row for row in copied if row[1] in ("0", "1", "2")]
            assert len(set(own_rows)) == len(own_rows) and len(copied) == 3 * len(own_rows) + 1
            for seed in "012":
                numbers = [n for n, v in own_rows if v == seed]
                query = "SELECT n FROM t WHERE v = %s AND n <= %s ORDER BY n"
                assert sorted(numbers) == [n for (n,) in world.source.sql(query, [seed, max(numbers, default=-1)])]
    finally:
        stop.set()
        for writer in writers:
            writer.join()
    assert len(reads.appended) >= 8
    assert not reads.of(world)["scanned"]


@pytest.mark.parametrize("drains", [0, 2])
def test_a_restored_ledger_does_not_take_a_later_commit_for_its_own(world, monkeypatch, drains):
    start(world)
    # The slot stays behind, as it does when the source crashes before its next checkpoint.
    monkeypatch.setattr(ReplicationSlot, "advance", lambda *_: None)
    world.target.sql("CREATE TRIGGER refuse BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, 'no'); END")
    world.change(INSERT)
    world.target.sql("DROP TRIGGER refuse")
    with closing(sqlite3.connect(world.ledger.path)) as ledger, closing(sqlite3.connect(":memory:")) as backup:
        ledger.backup(backup)
        world.settle(INSERT)
        backup.backup(ledger)
    # The ledger's batches then catch up with the stamp's before it sees the target.
    for _ in range(drains):
        world.sql(INSERT)
        with monkeypatch.context() as patch:
            patch.setattr(stamps, "recover", lambda *_: None)
            world.hook.drain()
    world.settle()
    assert world.loads() == {"public.t": 2}
