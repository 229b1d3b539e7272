"""Upkeep at the source costs no reload, and the statements that look like it still leave the copy equal."""

import re
from pathlib import Path

import psycopg
import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.plan import Action
from tests.support import upkeep

PUBLICATIONS = [None, "FOR TABLE t, u", "FOR ALL TABLES"]
TABLES = """
    CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL); INSERT INTO t SELECT n, n FROM generate_series(1, 60) n;
    CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u SELECT n, n FROM generate_series(1, 60) n
"""
PARTITIONED = """
    CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL) PARTITION BY HASH (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO t SELECT n, n FROM generate_series(1, 60) n
"""
SWAP_TABLES = "ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u"
SWAP_COLUMNS = "ALTER TABLE t RENAME id TO x; ALTER TABLE t RENAME v TO id; ALTER TABLE t RENAME x TO v"
UNLOGGED, LOGGED = "ALTER TABLE t SET UNLOGGED", "ALTER TABLE t SET LOGGED"
REPACK = "pg_repack --table t"


@pytest.fixture
def target_kind():
    return "sqlite"


def start(world, setup=TABLES, publication=None, **settings):
    upkeep.prepare(world)
    world.sql(setup)
    if publication:
        world.sql(f"CREATE PUBLICATION p {publication}")
    world.subscribe(**{"tables": ["public.*", "archive.*"], "publication": publication and "p"} | settings)
    world.sync()


def cost(world, *history):
    """Runs a history and a cycle that must leave the copies equal. Returns what it read, and the rows written."""
    loads = world.loads()
    for statement in history:
        upkeep.run(world, statement)
    with upkeep.reads() as found:
        changes = world.sync()
    world.assert_equal()
    return {"reload"} if world.loads() - loads else found, sum(change.written for change in changes)


def writes(table, n):
    """Returns statements that write two rows and delete one."""
    return (
        f"INSERT INTO {table} VALUES ({1000 + n}, 0); UPDATE {table} SET v = v + 1 WHERE id = 60; "
        f"DELETE FROM {table} WHERE id = {n}"
    )


def test_each_statement_in_the_manual_costs_what_the_manual_says(world):
    words = {
        "Nothing.": set(),
        "A count.": {"count"},
        "The table's keys.": {"keys"},
        "The partition.": {"part"},
        "A reload.": {"reload"},
    }
    section = (Path(__file__).parents[2] / "docs" / "cycle.md").read_text().partition("## What a statement costs")[2]
    rows = [line.split(" | ") for line in section.partition("\n#")[0].splitlines() if line.startswith("| `")]
    assert len(rows) > 20
    setup = """
        CREATE TYPE mood AS ENUM ('new');
        CREATE TABLE orders (id int PRIMARY KEY, total int, note varchar(9), status mood);
        INSERT INTO orders SELECT n, n, 'x', 'new' FROM generate_series(1, 50) n;
        CREATE TABLE events (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
        CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (100); INSERT INTO events VALUES (1, 1);
        CREATE TABLE events_2 (LIKE events); INSERT INTO events_2 VALUES (100, 1)
    """
    start(world, setup, exclude=["public.events_*"])
    [(oid,)] = world.sql("SELECT 'orders'::regclass::oid")
    insert = (
        "DO $$ BEGIN EXECUTE format('INSERT INTO %s (id) VALUES (pg_current_xact_id()::text::int + 100)', "
        f"{oid}::regclass); END $$"
    )
    for statements, reads, *_ in rows:
        found, written = cost(world, insert, *re.findall("`(.+?)`", statements), insert)
        assert found == words[reads.partition(".")[0] + "."], statements
        assert "reload" in found or "DEFAULT" in statements or written == 2 + ("part" in found), statements


@pytest.mark.parametrize(
    ("target_kind", "publication"), [("iceberg", None), ("postgres", PUBLICATIONS[1]), ("sqlite", PUBLICATIONS[2])]
)
def test_upkeep_under_writes_writes_only_the_changed_rows(world, publication):
    start(world, publication=publication, policy=Policy(auto_reload_max_rows=10))
    histories = [
        ["VACUUM FULL t", "CLUSTER t USING t_pkey", "ALTER TABLE t SET TABLESPACE cold"],
        ["REINDEX TABLE CONCURRENTLY t", "ALTER TABLE t ALTER id SET STATISTICS 500"],
        ["GRANT SELECT (id, v) ON t TO PUBLIC", "ALTER TABLE t OWNER TO keeper", "VACUUM FULL t"],
        *([] if publication == "FOR ALL TABLES" else [[REPACK]]),
    ]
    for n, history in enumerate(histories, 1):
        found, written = cost(world, writes("t", n), *history, writes("t", n + 10))
        assert (found - {"count"}, written) == (set(), 3), history
    assert cost(world, writes("t", 20), "ALTER TABLE t RENAME TO a", writes("a", 21)) == ({"count"}, 3)
    assert cost(world, f"{writes('a', 22)}; ALTER TABLE a SET SCHEMA archive; {writes('archive.a', 23)}") == (
        {"count"},
        3,
    )
    names = ["ALTER TABLE archive.a RENAME TO b", writes("archive.b", 25), "ALTER TABLE archive.b RENAME TO c"]
    found, written = cost(world, writes("archive.a", 24), *names, writes("archive.c", 26))
    assert (found, written) == ({"count"} if publication else {"part", "keys"}, 4)


@pytest.mark.parametrize("publication", [None, "FOR TABLE t WITH (publish_via_partition_root)"])
def test_upkeep_of_partitions_reads_none_of_them_again(world, publication):
    start(world, f"{PARTITIONED}; REVOKE ALL ON t1 FROM {world.source.role}", publication)
    histories = [
        ["VACUUM FULL t"],
        ["CLUSTER t1 USING t1_pkey", "ALTER TABLE t0 SET TABLESPACE cold", "REINDEX TABLE CONCURRENTLY t"],
        ["ALTER TABLE t OWNER TO keeper; ALTER TABLE t0 OWNER TO keeper; ALTER TABLE t1 OWNER TO keeper"],
        *([] if publication else [["pg_repack --table t0 --table t1"]]),
        ["ALTER TABLE t0 RENAME TO even", "ALTER TABLE t1 SET SCHEMA archive"],
    ]
    for n, history in enumerate(histories, 1):
        assert cost(world, writes("t", n), *history, writes("t", n + 10)) == ({"count"}, 3), history
    assert "reload" not in cost(world, "TRUNCATE even", "ANALYZE even")[0]
    hidden = ["ALTER TABLE archive.t1 SET UNLOGGED", "UPDATE t SET v = 0", "ALTER TABLE archive.t1 SET LOGGED"]
    assert "reload" not in cost(world, *hidden, "GRANT SELECT ON archive.t1 TO keeper")[0]


@pytest.mark.parametrize("publication", PUBLICATIONS)
def test_what_looks_like_upkeep_leaves_the_copy_equal(world, publication):
    start(world, publication=publication)
    refill = "INSERT INTO t SELECT n, n FROM generate_series(1, 60) n ON CONFLICT DO NOTHING"
    histories = [
        ["ALTER TABLE t ALTER v TYPE int USING v + 1", "VACUUM FULL t"],
        ["ALTER TABLE t ALTER v TYPE int USING v + 1", REPACK],
        ["TRUNCATE t; INSERT INTO t VALUES (1, 5)", "VACUUM FULL t"],
        ["TRUNCATE t", "VACUUM FULL t"],
        [SWAP_TABLES, "UPDATE u SET v = -1 WHERE id = 1; UPDATE t SET v = -2 WHERE id = 2", SWAP_TABLES],
        [SWAP_TABLES, "DELETE FROM u WHERE id = 3; DELETE FROM t WHERE id = 4", SWAP_TABLES],
        [f"SAVEPOINT s; {SWAP_TABLES}; UPDATE u SET v = -3 WHERE id = 5; {SWAP_TABLES}".join(["BEGIN; ", "; COMMIT"])],
        [
            "ALTER TABLE t RENAME TO x",
            "UPDATE x SET v = 0 WHERE id = 6",
            "ALTER TABLE x RENAME TO t; CREATE TABLE x ()",
        ],
        ["DROP TABLE x", SWAP_COLUMNS, "UPDATE t SET id = 99 WHERE v = 7", SWAP_COLUMNS],
        ["UPDATE t SET v = 9 WHERE id = 8", "ALTER TABLE t ALTER id SET STATISTICS 1"],
        [SWAP_COLUMNS, "DELETE FROM t WHERE v = 8", SWAP_COLUMNS],
        ["ALTER TABLE t ADD tier int DEFAULT 5", "ALTER TABLE t ALTER tier DROP DEFAULT", "VACUUM FULL t"],
        ["ALTER TABLE t ADD luck float DEFAULT random()", REPACK],
    ]
    if world.source.version >= 17:
        histories += [
            ["ALTER TABLE t ADD twice int GENERATED ALWAYS AS (v * 2) STORED"],
            ["ALTER TABLE t ALTER twice SET EXPRESSION AS (v * 3)", "VACUUM FULL t"],
        ]
    if publication == "FOR TABLE t, u":
        # The proof for pg_repack rests on this refusal.
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
            world.sql(UNLOGGED)
    else:
        histories += [
            [UNLOGGED, change, LOGGED, last]
            for change in ("UPDATE t SET v = v + 1 WHERE id = 1", "DELETE FROM t WHERE id = 1", "DELETE FROM t")
            for last in ["VACUUM FULL t", *([] if publication else [REPACK])]
        ]
    world.subscribe(tables=["public.t", "public.u"], publication=publication and "p")
    for history in histories:
        if world.sql("SELECT 1 FROM t HAVING count(*) < 10"):
            cost(world, refill)
        try:
            cost(world, *history)
        except AssertionError as error:
            error.add_note(f"after {history}")
            raise


def test_a_table_that_left_the_published_schema_for_a_time_is_reloaded_and_a_renamed_one_is_not(world):
    start(world, publication="FOR TABLES IN SCHEMA public")
    assert cost(world, "ALTER TABLE t RENAME TO a", "ALTER TABLE a OWNER TO keeper") == (set(), 0)
    away = ["ALTER TABLE a SET SCHEMA archive", "UPDATE archive.a SET v = 0", "ALTER TABLE archive.a SET SCHEMA public"]
    assert cost(world, *away)[0] == {"reload"}
    assert cost(world, "pg_repack --table a")[0] == {"reload"}
    assert "FOR TABLE" in [event.message for event in world.hook.events() if event.kind == "loaded"][-1]


def test_a_waiting_table_keeps_the_default_that_upkeep_erases(world):
    start(world)
    world.hook.suspend("public.t")
    world.change("ALTER TABLE t ADD tier int DEFAULT 5")
    world.change("VACUUM FULL t")
    world.change("ALTER TABLE t ADD later int DEFAULT 6")
    world.hook.resume("public.t")
    assert cost(world)[0] == set()


def test_a_table_with_no_old_row_and_one_with_column_grants_need_no_reload(world):
    grants = f"REVOKE ALL ON u FROM {world.source.role}; GRANT SELECT (id, v) ON u TO {world.source.role}"
    start(world, f"{TABLES}; {grants}; CREATE TABLE empty (id int PRIMARY KEY, v int)")
    assert cost(world, "UPDATE t SET v = 0", "VACUUM FULL t, u, empty") == ({"count"}, 60)
    assert "reload" not in cost(world, "ALTER TABLE u RENAME TO x", writes("x", 1), "ALTER TABLE x RENAME TO u")[0]


@pytest.mark.parametrize("publication", [None, "FOR ALL TABLES"])
def test_a_rewrite_that_is_open_across_a_snapshot_or_followed_by_a_lock_is_judged_rightly(world, publication):
    start(world, publication=publication)
    with world.source.connect() as other:
        other.execute(f"BEGIN; SAVEPOINT s; {UNLOGGED}; UPDATE t SET v = 0; {LOGGED}; RELEASE s")
        world.sql("UPDATE u SET v = 1")
        world.hook.drain()
        other.execute("COMMIT")
        cost(world, "VACUUM FULL t")

        world.sql("VACUUM FULL t")
        other.execute("BEGIN; LOCK t")
        world.hook.drain()
        other.execute(f"{writes('t', 1)}; COMMIT")
        found, written = cost(world)
        assert ("reload" not in found, written) == (True, 2)


def test_a_load_by_ranges_goes_on_through_upkeep_and_starts_again_after_a_rewrite(world):
    start(world, f"{TABLES}; INSERT INTO t SELECT n, n FROM generate_series(61, 2000) n", tables=["public.t"])
    world.configure(range_megabytes=0.02)
    for statement, restarts in [("VACUUM FULL t", 0), (REPACK, 0), ("ALTER TABLE t ALTER v TYPE int USING 7", 1)]:
        waiting = [statement]
        world.hook.reload("public.t", progress=lambda *_, w=waiting: w and upkeep.run(world, w.pop()))
        world.assert_equal()
        assert not waiting
        assert sum(event.kind == "load_restarted" for event in world.hook.events()) == restarts


@pytest.mark.parametrize("target_kind", ["postgres", "iceberg"])
def test_a_search_during_a_load_keeps_its_ranges(world):
    start(world, f"{TABLES}; INSERT INTO t SELECT n, n FROM generate_series(61, 2000) n", tables=["public.t"])
    world.configure(range_megabytes=0.05)
    world.hook.request(Verb.RELOAD, ["public.t"])
    world.hook.sync(run_loads=False)
    for ref in world.hook.pending_ranges():
        assert world.hook.load_range(ref).rows
    world.sql("ALTER TABLE t RENAME TO x; UPDATE x SET id = -id WHERE id < 3; ALTER TABLE x RENAME TO t")
    with upkeep.reads() as found:
        world.sync()
    world.assert_equal()
    assert found == {"part", "keys"}


@pytest.mark.parametrize("publication", [None, "FOR TABLE t"])
def test_swapped_names_do_not_hide_a_key_in_a_partition_with_another_order_of_columns(world, publication):
    setup = """
        CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL) PARTITION BY RANGE (id);
        CREATE TABLE t0 (v int NOT NULL, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t0 DEFAULT;
        INSERT INTO t VALUES (1, 1), (2, 2)
    """
    start(world, setup, publication, tables=["public.t"])
    assert "reload" not in cost(world, SWAP_COLUMNS, "UPDATE t SET id = 99 WHERE v = 1", SWAP_COLUMNS)[0]


@pytest.mark.parametrize("publication", [None, "FOR TABLE t"])
def test_a_row_that_is_deleted_while_its_key_has_another_type_leaves_the_copy(world, publication):
    setup = "CREATE TABLE t (id timestamptz PRIMARY KEY); INSERT INTO t VALUES ('2020-01-01 Z'), ('2020-01-02 Z')"
    start(world, setup, publication, tables=["public.t"])
    # Under UTC neither ALTER rewrites the table.
    retype = "SET timezone = 'UTC'; ALTER TABLE t ALTER id TYPE {}".format
    cost(world, retype("timestamp"), "DELETE FROM t WHERE id = '2020-01-01'", retype("timestamptz"))


def test_a_plan_tells_upkeep_from_a_rewrite(world):
    start(world, tables=["public.t"])
    for history, reloads in [(["VACUUM FULL t"], False), ([REPACK], False), ([UNLOGGED, LOGGED], True)]:
        for statement in history:
            upkeep.run(world, statement)
        assert any(plan.action == Action.RELOAD for plan in world.hook.plan()) == reloads
        assert ("reload" in cost(world)[0]) == reloads


def test_a_huge_rewrite_of_another_table_reloads_only_the_table_in_doubt(world):
    start(world, f"{TABLES}; CREATE TABLE big AS SELECT repeat('x', 1500) v FROM generate_series(1, 400)")
    world.subscribe(tables=["public.t", "public.u"])
    world.sql(f"ALTER ROLE {world.source.role} SET work_mem = '64kB'")
    world.sql(f"ALTER ROLE {world.source.role} SET temp_file_limit = '200kB'")
    assert cost(world, "ALTER TABLE big ALTER v TYPE text USING v || 'y'", "VACUUM FULL t") == (set(), 0)
    cost(world, "ALTER TABLE big ALTER v TYPE text USING v || 'y'", REPACK)
    assert (world.loads()["public.t"], world.loads()["public.u"]) == (2, 1)


def test_the_tables_of_pg_repack_are_not_copied(world):
    setup = f"{TABLES}; CREATE SCHEMA repack; CREATE TABLE repack.table_1 AS TABLE t; CREATE TABLE repack.log_1 (v int)"
    start(world, setup, tables=["*.*"], overrides={"public.t": TableOptions(exclude_columns=["v"])})
    assert set(world.states()) == {"public.t", "public.u"}
