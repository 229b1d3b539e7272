"""Upkeep of a large table under writes, and random mixes of upkeep and its look-alikes, with the real pg_repack."""

import random
import threading
from contextlib import contextmanager, suppress

import psycopg
import pytest

from airflow_ddl_provider import Policy
from tests.compat.test_upgrade import first_release  # noqa: F401
from tests.promises.histories import PostgresHistory
from tests.support import upkeep
from tests.support.iceberg import _duckdb

ROWS = 2_000_000
CHECKSUM = "SELECT count(*), sum(id), sum((id::bigint * 7919 + v::bigint * 104729) % 1000003 * (id % 97)) FROM {}"
STATEMENTS = [
    "VACUUM FULL t",
    "CLUSTER t USING t_pkey",
    "pg_repack --table t --no-order",
    "REINDEX TABLE CONCURRENTLY t",
    "ALTER TABLE t OWNER TO keeper",
    "ALTER TABLE t SET TABLESPACE cold",
    "ALTER TABLE t ALTER id SET STATISTICS 500",
    "GRANT SELECT ON t TO keeper; GRANT UPDATE (id, v) ON t TO keeper",
    "ALTER TABLE t RENAME TO renamed",
    "ALTER TABLE renamed SET SCHEMA archive",
]


@contextmanager
def writing(source, oid, chance):
    """Inserts, updates and deletes rows in a thread, under whichever name the table has. Yields the keys written."""
    keys, stop, failures = set(), threading.Event(), []

    def write(connection):
        updated, deleted, new = chance.randint(1, ROWS), chance.randint(1, ROWS), chance.randint(ROWS + 1, 2**30)
        [(name,)] = connection.execute("SELECT %s::oid::regclass::text", (oid,))
        with suppress(psycopg.errors.UndefinedTable):
            connection.execute(
                f"UPDATE {name} SET v = v + 1 WHERE id = {updated}; DELETE FROM {name} WHERE id = {deleted}; "
                f"INSERT INTO {name} VALUES ({new}, 0) ON CONFLICT DO NOTHING"
            )
            keys.update((updated, new))

    def go_on(connection):
        try:
            while not stop.wait(0.05):
                write(connection)
        except psycopg.Error as error:
            failures.append(error)

    with source.connect() as connection:
        write(connection)
        thread = threading.Thread(target=go_on, args=(connection,))
        thread.start()
        try:
            yield keys
        finally:
            stop.set()
            thread.join()
        write(connection)
    assert not failures


def test_upkeep_of_a_large_table_under_writes_reloads_nothing_and_writes_no_unchanged_row(make_world):
    plain = make_world(target="postgres")
    source = plain.source
    published = make_world(source=source, target="iceberg")
    upkeep.prepare(plain)
    source.sql(f"CREATE TABLE t AS SELECT n AS id, 0 AS v FROM generate_series(1, {ROWS}) n")
    source.sql("ALTER TABLE t ADD PRIMARY KEY (id); CREATE PUBLICATION p FOR TABLE t")
    [(oid,)] = source.sql("SELECT 't'::regclass::oid")
    for world, publication in ((plain, None), (published, "p")):
        policy = Policy(auto_reload_max_rows=1_000)
        world.subscribe(tables=["*.*"], publication=publication, policy=policy)
        world.hook.sync()
    [(loaded,)] = plain.target.sql("SELECT pg_current_xact_id()::text")
    chance, changed = random.Random(0), set()
    for statement in STATEMENTS:
        with writing(source, oid, chance) as keys:
            upkeep.run(plain, statement)
        changed |= keys
        for world in (plain, published):
            with upkeep.reads() as found:
                changes = world.hook.sync()
            assert found <= {"count"}, statement
            assert 0 < sum(change.written for change in changes) <= len(keys), statement
            assert (list(world.states().values()), world.loads().total()) == (["active"], 1), statement
    expected = source.sql(CHECKSUM.format("archive.renamed"))
    assert plain.target.sql(CHECKSUM.format("archive.renamed")) == expected
    location = published.target.table("archive.renamed").metadata_location
    assert _duckdb().execute(CHECKSUM.format(f"iceberg_scan('{location}')")).fetchall() == expected
    rewritten = plain.target.sql(f"SELECT id FROM archive.renamed WHERE xmin::text::bigint > {loaded}")
    assert {id_ for (id_,) in rewritten} <= changed


@pytest.mark.parametrize("publication", [None, "FOR ALL TABLES", "FOR TABLE t1, t2, t3"])
def test_random_mixes_of_upkeep_and_its_look_alikes_end_equal(make_world, publication):
    world, chance = make_world(target="sqlite"), random.Random(str(publication))
    for table in ("t1", "t2", "t3"):
        world.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, a int)")
    if publication:
        world.sql(f"CREATE PUBLICATION p {publication}")
    world.subscribe(publication=publication and "p")
    history = PostgresHistory(world.source, chance)

    def step():
        table, second = chance.sample(["t1", "t2", "t3"], 2)
        swap = (
            f"ALTER TABLE {table} RENAME TO x; ALTER TABLE {second} RENAME TO {table}; ALTER TABLE x RENAME TO {second}"
        )
        rare = [
            [f"TRUNCATE {table}"],
            [f"ALTER TABLE {table} ALTER a TYPE int USING a + 1"],
            [f"ALTER TABLE {table} ADD c{chance.getrandbits(20)} int DEFAULT 3"],
            [f"ALTER TABLE {table} SET UNLOGGED", history.dml(), history.dml(), f"ALTER TABLE {table} SET LOGGED"],
            [swap, history.dml(), history.dml(), swap],
            [
                f"ALTER TABLE {table} REPLICA IDENTITY NOTHING",
                history.dml(),
                f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT",
            ],
        ]
        kept = chance.choice(history._upkeep(table, *chance.sample(["id", "a"], 2)))
        return chance.choice(
            [[history.dml()]] * 4 + [[kept]] * 3 + [[f"pg_repack --table {table}"], chance.choice(rare)]
        )

    for _ in range(20):
        statements = [statement for _ in range(chance.randint(2, 7)) for statement in step()]
        for statement in statements:
            with suppress(psycopg.Error):
                upkeep.run(world, statement)
        world.sync()
        assert not world.faults(), statements


@pytest.mark.parametrize("publication", [None, "FOR TABLES IN SCHEMA public"])
def test_fingerprints_of_the_first_release_show_upkeep_as_that(make_world, first_release, publication):  # noqa: F811
    world = make_world(target="sqlite")
    for table in ("t", "paused"):
        world.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, v int); INSERT INTO {table} VALUES (1, 1), (2, 2)")
    if publication:
        world.sql(f"CREATE PUBLICATION p {publication}")
    world.subscribe(publication=publication and "p")
    first_release(world)
    world.hook.resume("public.paused")
    world.settle("UPDATE t SET v = 0 WHERE id = 1", "VACUUM FULL t", "REINDEX TABLE CONCURRENTLY t")
    assert world.loads() == {"public.t": 1, "public.paused": 1}
