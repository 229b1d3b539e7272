"""A cycle reads the catalog and the stamps of many target tables at once, and writes the ledger for all at once."""

import pytest

from airflow_ddl_provider.targets.sql import postgres_catalog
from airflow_ddl_provider.targets.sql.postgres import PostgresTarget

TABLES = ["a.t", "b.t", "a.u", "b.u", 'a."it\'s {0}"']


def fill(world):
    world.sql("CREATE SCHEMA a; CREATE SCHEMA b")
    for number, table in enumerate(TABLES):
        world.sql(
            f"CREATE TABLE {table} (id int PRIMARY KEY, v int, own{number} int);"
            f"INSERT INTO {table} VALUES (1, 1), (2, 2)"
        )
    world.subscribe(tables=["a.*", "b.*"])
    world.sync()


def swap_values(world):
    world.sql(";".join(f"UPDATE {table} SET v = 3 - v" for table in TABLES))


def test_tables_are_described_in_groups_and_each_by_its_own_facts(make_world, monkeypatch):
    world = make_world(target="postgres")
    fill(world)
    loads, queries, query = world.loads(), [], PostgresTarget.query
    world.target.sql("CREATE UNIQUE INDEX ON b.u (v)")
    swap_values(world)
    with monkeypatch.context() as patch:
        patch.setattr(PostgresTarget, "query", lambda target, text: queries.append(text) or query(target, text))
        assert [change.written for change in world.hook.sync()] == [2] * len(TABLES)
    # Each of the two schemas is read for the plans and for the commit. Only b.u needs a look at its indexes.
    assert sum("format_type" in text for text in queries) == 4
    assert sum("ANY (indkey)" in text for text in queries) == 1
    world.assert_equal()
    assert world.loads() == loads

    monkeypatch.setattr(postgres_catalog, "TABLES_PER_QUERY", 2)
    world.target.sql("ALTER TABLE a.u DROP v; ALTER TABLE a.u ADD v int")
    swap_values(world)
    world.sync()
    world.assert_equal()
    assert world.loads() - loads == {"a.u": 1}


@pytest.mark.long
@pytest.mark.parametrize("ledger", ["postgres", "mysql"])
def test_a_ledger_on_a_server_takes_many_tables_in_one_flush(make_world, ledger):
    world = make_world(target="postgres", ledger=ledger)
    fill(world)
    swap_values(world)
    assert [change.written for change in world.hook.sync()] == [2] * len(TABLES)
    world.assert_equal()
    assert not world.hook.sync()
