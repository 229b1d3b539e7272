"""Crashes and refusals in the middle of a change, in databases whose DDL commits by itself."""

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.targets.sql.merging import Merger
from tests.support.ibm import driver

TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, n text, v varchar(4), secret int);
    INSERT INTO t VALUES (1, '10', 'a', 0), (2, '20', 'b', 0)
"""


@pytest.mark.parametrize("target", ["mysql", "db2_stand_in"])
def test_a_kill_after_the_alter_loses_no_deleted_row_and_no_new_time(make_world, monkeypatch, target):
    def killed_after(migration):
        def die(*_):
            raise KeyboardInterrupt

        world.sql(migration)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Merger, "apply", die)
            world.sync()
        world.forget_versions()
        world.settle()

    world = make_world(source="postgres", target=target)
    world.subscribe(overrides={"*": TableOptions(synced_at="at", deleted_flag="gone")})
    world.settle(TABLE)
    world.settle("DELETE FROM t WHERE id = 2")
    before = world.target.rows("t", "id", "at")
    killed_after("ALTER TABLE t ALTER n TYPE int USING n::int")
    assert world.target.rows("t", "id", "n", "gone") == [(1, 10, False), (2, 20, True)]
    assert world.target.rows("t", "id", "at")[0] == before[0]
    killed_after("ALTER TABLE t ADD tier int DEFAULT 5")
    assert world.target.rows("t", "id", "at")[0] > before[0]


@pytest.mark.parametrize(
    ("migration", "refused", "is_given_up"),
    [
        ("ALTER TABLE t RENAME v TO w", "RENAME COLUMN", False),
        ("ALTER TABLE t ALTER v TYPE varchar(9), ADD more int; UPDATE t SET v = 'too long'", "SET DATA TYPE", True),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)", 'DROP TABLE "public"."t"', True),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)", 'CREATE TABLE "public"."t"', False),
    ],
    ids=["a rename", "a new type", "the start of a copy", "the end of a copy"],
)
def test_a_refusal_half_way_is_shown_and_the_change_goes_on_once_it_is_mended(
    make_world, monkeypatch, migration, refused, is_given_up
):
    def own_tables():
        return world.target.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE '_ddl_%' ORDER BY 1")

    world = make_world(source="postgres", target="db2_stand_in")
    world.settle(TABLE)
    # Dropping this column is the step that has run.
    world.subscribe(overrides={"public.t": TableOptions(exclude_columns=["secret"])})
    world.sql(migration)
    with monkeypatch.context() as patch:
        patch.setitem(driver._QUERIES, refused, "REFUSED")
        for _ in range(2):
            world.sync()
            assert world.states() == {"public.t": "error"} and "REFUSED" in world.reason("t")
            assert ("half done" not in world.reason("t")) == is_given_up
        assert not is_given_up or own_tables() == [("_ddl_table_stamps",)]
    world.settle()
    assert "secret" not in world.target.columns("t") and own_tables() == [("_ddl_table_stamps",)]
