"""Changed keys from CD tables, and what they do not show."""

import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import SetupError
from tests.support import leaks
from tests.support.extra_databases import settle
from tests.support.hashes import hashed, use_key

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(4)); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
REGISTER = '"ASN"."IBMSNAP_REGISTER"'


@pytest.fixture
def world(captured):
    world = captured()
    settle(world, TABLE)
    return world


def loads(world):
    return world.loads()["public.t"]


def test_only_rows_that_capture_has_reached_are_read(world):
    world.source.captures = False
    world.sql("UPDATE t SET v = 'late' WHERE id = 2")
    assert world.sync() == []
    world.source.capture()
    assert [change.written for change in settle(world)] == [1]
    assert loads(world) == 1


@pytest.mark.parametrize("updates", ["before", "plain"])
def test_a_changed_key_leaves_no_twin_however_updates_are_captured(captured, updates):
    world = captured()
    world.source.registers = False
    world.sql(TABLE)
    world.source.register("t", updates)
    settle(world, "SELECT 1")
    settle(world, "UPDATE t SET id = 50 WHERE id = 2; INSERT INTO t VALUES (3, 'c')")
    assert loads(world) == 1
    assert ["CHG_UPD_TO_DEL_INS" in problem.remedy for problem in world.hook.check()] == [True] * (updates == "plain")


def test_a_load_by_ranges_and_look_ups_by_a_key_of_many_types(captured):
    world = captured(target="postgres")
    world.configure(range_megabytes=0.02)
    settle(
        world,
        """
        CREATE TYPE price AS DECIMAL(9,2);
        CREATE TABLE t (
            d date, b VARCHAR(4) FOR BIT DATA, p price, ts timestamp, v int, PRIMARY KEY (d, b, p, ts)
        );
        INSERT INTO t SELECT '2020-01-01'::date + g % 2, int4send(g % 3), g / 4.0, '2020-01-01 00:00:00.5', g
        FROM generate_series(1, 600) g
        """,
    )
    assert any("in 4 ranges" in event.message for event in world.hook.events())
    changes = settle(world, "UPDATE t SET v = -v WHERE v > 100; DELETE FROM t WHERE v = 50")
    assert [(change.written, change.deleted) for change in changes] == [(500, 1)]


def test_ddl_needs_no_reload_and_no_change_to_a_cd_table_that_holds_only_the_key(world):
    world.sql('ALTER TABLE "ASN"."CD_t" DROP v')
    settle(world, "ALTER TABLE t ADD extra int")
    settle(world, "ALTER TABLE t ALTER v TYPE varchar(40)", "UPDATE t SET v = 'a longer value', extra = 1 WHERE id = 2")
    settle(world, "COMMENT ON TABLE t IS 'a remark'")
    assert loads(world) == 1


@pytest.mark.parametrize("platform", ["zos", "luw"])
def test_a_column_that_is_another_under_its_old_name_is_read_again(captured, platform):
    world = captured(platform)
    settle(world, TABLE)
    settle(world, "ALTER TABLE t DROP v; ALTER TABLE t ADD v varchar(4) DEFAULT 'new'")
    settle(world, "ALTER TABLE t DROP v; ALTER TABLE t ADD v varchar(9) DEFAULT 'wider'")
    settle(world, "ALTER TABLE t DROP v; ALTER TABLE t ADD v varchar(9) DEFAULT 'third'; COMMENT ON TABLE t IS 'too'")


def test_a_truncate_leaves_no_cd_row_and_is_noticed(world):
    settle(world, "CREATE TABLE keyless (v int); INSERT INTO keyless VALUES (1)")
    settle(world, "TRUNCATE t, keyless; INSERT INTO t VALUES (3, 'c')")


def test_a_truncate_is_noticed_though_the_first_rows_are_back_or_were_changed_before(world):
    fill = "INSERT INTO t SELECT generate_series(1, {}), 'a' ON CONFLICT DO NOTHING"
    settle(world, fill.format(40))
    settle(world, "TRUNCATE t", fill.format(30))
    settle(world, "TRUNCATE t", fill.format(10))
    settle(world, "UPDATE t SET v = 'b' WHERE id = 1", "TRUNCATE t")


def test_a_change_to_the_first_row_has_no_other_read(world):
    world.target.sql("UPDATE t SET v = 'seen' WHERE id = 2")
    world.sql("DELETE FROM t WHERE id = 1")
    world.sync()
    assert world.target.rows("t") == [(2, "seen")]


def test_a_partition_that_leaves_in_the_cycle_of_an_added_column_takes_its_rows(world):
    settle(world, "INSERT INTO t SELECT generate_series(3, 40)")
    unlogged = "SET LOCAL session_replication_role = replica; DELETE FROM t WHERE id > 30"
    settle(world, unlogged, "ALTER TABLE t ADD extra int")
    assert loads(world) == 1


def test_an_excluded_key_stays_out_of_the_ledger(captured):
    world = captured()
    world.subscribe(overrides={"public.t": TableOptions(key=["n"], exclude_columns=["id"])})
    settle(world, "CREATE TABLE t (id varchar(9) PRIMARY KEY, n int); INSERT INTO t VALUES ('hunter2', 1)")
    settle(world, "UPDATE t SET n = 2")
    assert not any(b"hunter2" in path.read_bytes() for path in world.ledger.path.parent.glob("*ledger*"))


def test_a_hashed_key_is_no_witness_in_the_ledger_and_a_truncate_is_still_noticed(captured, monkeypatch):
    world = captured()
    use_key(monkeypatch)
    world.subscribe(hash_key_conn_id="pepper", overrides={"public.t": TableOptions(hash_columns=["id"])})
    world.change("CREATE TABLE t (id varchar(9) PRIMARY KEY, n int); INSERT INTO t VALUES ('hush-a', 1), ('hush-b', 1)")
    assert [change.written for change in world.change("UPDATE t SET n = 2 WHERE id = 'hush-a'")] == [1]
    assert dict(world.target.rows("t")) == {hashed("hush-a"): 2, hashed("hush-b"): 1}
    assert not leaks.marked(leaks.stored_by(world.ledger))
    world.change("TRUNCATE t")
    assert world.target.rows("t") == []


def test_pruning_costs_a_reload_only_if_it_passes_our_position(world):
    def prune():
        world.source.execute(f"""
            DELETE FROM "ASN"."CD_t";
            UPDATE "ASN"."IBMSNAP_PRUNE_SET" SET synchpoint = (SELECT max(synchpoint) FROM {REGISTER})
        """)

    world.sql("""
        INSERT INTO "ASN"."IBMSNAP_PRUNE_SET" VALUES ('DB', 'Q', 'S', '');
        INSERT INTO "ASN"."IBMSNAP_PRUNCNTL" VALUES ('DB', 'Q', 'S', '', 'public', 't')
    """)
    settle(world, "UPDATE t SET v = 'read'")
    prune()
    settle(world, "UPDATE t SET v = 'next'")
    assert loads(world) == 1
    world.sql("UPDATE t SET v = 'lost'")
    prune()
    settle(world)
    assert loads(world) == 2

    world.sql("UPDATE t SET v = 'aged'")
    world.sql(f'DELETE FROM "ASN"."CD_t"; UPDATE {REGISTER} SET cd_old_synchpoint = cd_new_synchpoint')
    settle(world)
    assert loads(world) == 3


def test_a_position_that_is_older_than_the_retention_limit_is_not_trusted(world):
    world.sql('UPDATE "ASN"."IBMSNAP_CAPPARMS" SET retention_limit = 10')
    world.source.execute(f"UPDATE {REGISTER} SET synchtime = synchtime - interval '20 minutes'")
    settle(world)
    world.sql("UPDATE t SET v = 'aged' WHERE id = 2")
    settle(world, 'DELETE FROM "ASN"."CD_t"')
    assert loads(world) == 2


def test_the_position_of_a_ccd_table_is_not_taken_for_captures(world):
    settle(world, f"INSERT INTO {REGISTER} (source_table, global_record, synchpoint) VALUES ('ccd', 'N', '\\xff')")
    settle(world, "UPDATE t SET v = 'next' WHERE id = 2")


def test_a_capture_that_has_stopped_is_not_taken_for_a_quiet_source(world):
    world.source.execute(f"UPDATE {REGISTER} SET synchtime = synchtime - interval '2 hours'")
    with pytest.raises(SetupError, match="Start the Capture program"):
        world.sync()
    world.source.capture()
    settle(world)


def test_each_table_whose_changes_are_not_all_captured_says_what_mends_it(world):
    names = ["inactive", "narrow", "forbidden"]
    settle(world, *(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in names))
    world.source.registers = False
    world.sql(f"""
        CREATE TABLE unregistered (id int PRIMARY KEY);
        UPDATE {REGISTER} SET state = 'I' WHERE source_table = 'inactive';
        UPDATE {REGISTER} SET chgonly = 'Y' WHERE source_table = 'narrow';
        ALTER TABLE narrow ADD v int;
        REVOKE SELECT ON "ASN"."CD_forbidden" FROM {world.source.role};
        INSERT INTO sysibm.syspendingddl VALUES ('public', 't', 'T', 'DROP COLUMN')
    """)
    world.sync()
    assert [table for table, state in world.states().items() if state != "error"] == ["public.t"]
    problems = [str(problem) for problem in world.hook.check()]
    for table, words in {
        "unregistered": 'ALTER TABLE "public"."unregistered" DATA CAPTURE CHANGES',
        "inactive": "CAPSTART",
        "narrow": "SET CHGONLY = 'N'",
        "forbidden": 'GRANT SELECT ON "ASN"."CD_forbidden"',
        "t": "waits for a REORG: DROP COLUMN",
    }.items():
        assert any(problem.startswith(f"public.{table} ") and words in problem for problem in problems), table


@pytest.mark.parametrize("platform", ["luw", "ibm_i"])
def test_with_no_cd_tables_nothing_is_scanned_unasked(compared, platform):
    world = compared(platform)
    world.sql(TABLE)
    world.subscribe(capture=None)
    with pytest.raises(SetupError, match="capture='compare'"):
        world.sync()
