"""Db2 as a target. The stand-in refuses what each platform's ALTER cannot do, and writes before LUW's REORG."""

import pytest

from airflow_ddl_provider import Policy
from airflow_ddl_provider.engine.planning import Planner
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.targets.sql.generic.target import GenericTarget
from tests.policy import test_sync_columns
from tests.support.extra_databases import settle
from tests.support.ibm import driver
from tests.support.interruptions import survives_every_interruption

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


def fitted(world):
    settle(world, TABLE)
    world.target.sql("""
        GRANT SELECT ON t TO PUBLIC; GRANT UPDATE ON t TO pg_monitor WITH GRANT OPTION;
        CREATE INDEX theirs ON t (v DESC, n)
    """)
    world.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (must); ALTER TABLE t RENAME v TO w")


def assert_fitted(world):
    assert world.target.sql("""
        SELECT has_table_privilege('public', 't', 'SELECT'), has_table_privilege('pg_monitor', 't', 'DELETE'),
            has_table_privilege('pg_monitor', 't', 'UPDATE WITH GRANT OPTION'), pg_get_indexdef('theirs'::regclass)
    """) == [(True, False, True, "CREATE INDEX theirs ON public.t USING btree (w DESC, n)")]


def die_once_after(monkeypatch, beginning):
    run_steps = GenericTarget.run_steps

    def dying(self, steps, identifier):
        run_steps(self, steps, identifier)
        if steps[0].statement.startswith(beginning):
            monkeypatch.setattr(GenericTarget, "run_steps", run_steps)
            raise TransientError("Killed.")

    monkeypatch.setattr(GenericTarget, "run_steps", dying)


@pytest.mark.parametrize("platform", ["luw", "zos", "ibm_i"])
def test_a_copy_waits_for_what_it_would_lose_and_gives_back_grants_and_indexes_after_a_crash(
    into_db2, platform, monkeypatch
):
    world = into_db2(platform)
    fitted(world)
    world.target.sql("""
        CREATE VIEW report AS SELECT n FROM t; CREATE INDEX computed ON t ((n + 1));
        CREATE TRIGGER fired BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        ALTER TABLE t ADD CONSTRAINT sane CHECK (n > 0), ALTER n SET DEFAULT 1
    """)
    world.sync()
    assert "would lose index public.computed, view public.report, trigger fired" in world.reason("t")
    assert "constraint sane, the default of n." in world.reason("t")
    world.target.sql("DROP VIEW report; DROP INDEX computed; DROP TRIGGER fired ON t")
    world.target.sql("ALTER TABLE t DROP CONSTRAINT sane, ALTER n DROP DEFAULT")
    die_once_after(monkeypatch, 'DROP TABLE "public"."t"')
    world.sync()
    settle(world)
    assert_fitted(world)


def test_a_grant_that_cannot_be_given_back_is_named_and_the_rest_are(into_db2, monkeypatch):
    world = into_db2("luw")
    fitted(world)
    world.target.sql("GRANT DELETE ON t TO pg_signal_backend")
    monkeypatch.setitem(driver._QUERIES, "pg_signal_backend", "gone_by_now")
    world.sync()
    assert 'GRANT DELETE ON "public"."t" TO ROLE "pg_signal_backend"' in world.reason("t")
    settle(world)
    assert_fitted(world)


def test_an_index_lasts_when_its_column_is_replaced(into_db2):
    world = into_db2("luw")
    settle(world, TABLE)
    world.target.sql("CREATE INDEX theirs ON t (n)")
    settle(world, "ALTER TABLE t ALTER n TYPE varchar(9)")
    assert world.target.sql("SELECT to_regclass('theirs') IS NOT NULL") == [(True,)]


def test_a_table_whose_alter_was_cut_short_is_not_taken_for_idle(into_db2, monkeypatch):
    monkeypatch.setattr(Planner, "sample_idle_targets", lambda *_: ())
    world = into_db2("luw")
    settle(world, TABLE)
    world.sql("ALTER TABLE t ADD tier int DEFAULT 5")
    die_once_after(monkeypatch, "ALTER TABLE")
    world.sync()
    settle(world)


def test_deleted_rows_and_times_last_through_the_copies_that_zos_needs(into_db2):
    test_sync_columns.test_deleted_rows_and_times_last_through_new_types_and_keys(into_db2("zos"))
