"""Db2 as a target. The stand-in refuses what each platform's ALTER cannot do, and writes before LUW's REORG."""

import pytest

from airflow_ddl_provider import Policy
from tests.support.interruptions import survives_every_interruption
from tests.support.unlisted import settle

TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, n int, v varchar(4), must int NOT NULL, gone int);
    INSERT INTO t VALUES (1, 1, 'é☃', 1, 1)
"""


def statements(world, migration):
    world.sql(migration)
    [plan] = world.hook.plan()
    settle(world)
    return [statement.replace('"', "") for statement in plan.statements]


@pytest.mark.parametrize("platform", ["luw", "zos", "ibm_i"])
def test_each_platform_gets_only_the_statements_that_it_has(into_db2, platform):
    world = into_db2(platform)
    world.subscribe(policy=Policy(drop="perform"))
    settle(world, TABLE)
    assert statements(world, "ALTER TABLE t ALTER n SET NOT NULL, ALTER must DROP NOT NULL") == []
    widened = statements(world, "ALTER TABLE t ALTER v TYPE varchar(9); UPDATE t SET must = NULL")
    assert widened == [
        "ALTER TABLE public.t ALTER COLUMN v SET DATA TYPE VARCHAR(36)" + " CCSID 1208" * (platform == "ibm_i")
    ]
    reorganized = statements(world, "ALTER TABLE t ALTER n TYPE bigint")[1:]
    assert reorganized == ["CALL SYSPROC.ADMIN_CMD('REORG TABLE public.t')"] * (platform == "luw")
    statements(world, "ALTER TABLE t DROP gone; ALTER TABLE t RENAME v TO w; UPDATE t SET n = 2")
    assert list(world.target.columns("t")) == ["id", "n", "w", "must"]


def test_values_arrive_and_one_that_db2_lacks_is_named(into_db2):
    world = into_db2("zos")
    settle(
        world,
        r"""
        CREATE TABLE t (
            id text PRIMARY KEY, b bool, f float8, n numeric(31, 2), y bytea, u uuid, d date, c time(0), tz timestamptz
        );
        INSERT INTO t VALUES (
            'k', true, 0.1, 1e28, '\x00ff', gen_random_uuid(), 'infinity', '01:02:03', '2020-01-01 00:00:00.5+05:30'
        )
        """,
    )
    world.sql("UPDATE t SET f = 'NaN'")
    world.sync()
    assert "column f" in world.reason("t") and "does not fit" in world.reason("t")


@pytest.mark.slow
def test_a_crash_before_or_after_any_alter_or_reorg_is_finished(into_db2, monkeypatch):
    survives_every_interruption(into_db2("luw"), monkeypatch, statements=6)


def test_check_finds_that_tables_cannot_be_created(into_db2):
    world = into_db2("luw")
    world.sql(TABLE)
    world.subscribe(capture="compare")
    assert world.hook.check() == []
    world.target.sql("ALTER SCHEMA public OWNER TO postgres")
    assert any("create tables in it" in problem.remedy for problem in world.hook.check())
