"""Lists and decimals in Iceberg, and the values that outgrow them."""

from decimal import Decimal

import pytest

from airflow_ddl_provider import Policy, TableOptions
from tests.policy.helpers import events, loads, start, state

TINY, THIRD = "0.0000000001", "0." + "3" * 30


@pytest.fixture
def target_kind():
    return "iceberg"


def types(world, table="t"):
    return {name: column.type for name, column in world.target.columns(table).items() if name != "id"}


def test_lists_and_amounts_follow_changes_defaults_and_drops_with_no_reload(world):
    world.sql("""
        CREATE TYPE mood AS ENUM ('fine', 'so, so');
        CREATE TABLE keyless (tags text[], n int[]);
        INSERT INTO keyless VALUES ('{a}', '{1}'), ('{a}', '{1}'), ('{}', '{NULL}'), ('{""}', '{}'), (NULL, NULL)
    """)
    columns = "fee numeric, tip money, tags text[] NOT NULL, ids uuid[], n int[]"
    start(world, columns=columns, values="999.75, -0.05, '{a,\"b,c\"}', ARRAY[gen_random_uuid()], '{1,NULL}'")
    world.settle(
        "UPDATE t SET fee = 1250.000000000000, tip = 1234.5, tags = '{a,NULL}' WHERE id = 2",
        "UPDATE keyless SET n = '{}' WHERE n = '{NULL}'; DELETE FROM keyless WHERE ctid = '(0,1)'",
    )
    totals = world.target.query("t", "SELECT max(fee), sum(fee), sum(tip) FROM t")
    assert totals == [(1250, Decimal("2249.75"), Decimal("1234.45"))]
    counts = world.target.query("t", "SELECT tag, count(*) FROM t, unnest(tags) u(tag) GROUP BY 1 ORDER BY 1")
    assert counts == [("a", 2), ("b,c", 1), (None, 1)]
    world.settle("""
        ALTER TABLE t DROP ids, ADD moods mood[] NOT NULL DEFAULT '{"so, so"}', ADD rate numeric DEFAULT 0.5,
            ADD cost money DEFAULT -1234.5, ADD days date[] DEFAULT '{}', ADD rates numeric[] DEFAULT '{1.5,NULL}'
    """)
    world.settle("ALTER TABLE t ADD later int", "UPDATE t SET later = 1 WHERE id = 1")
    assert loads(world) == 1
    assert all(result.ok for result in world.hook.verify())

    world.subscribe(policy=Policy(incompatible="error"))
    world.settle("ALTER TABLE t ALTER n TYPE bigint[], ADD odd numeric DEFAULT 1e-10")
    assert types(world) == {
        "fee": "decimal(38, 9)",
        "tip": "decimal(19, 2)",
        "tags": "list<string>",
        "ids": "list<uuid>",
        "n": "list<long>",
        "moods": "list<string>",
        "rate": "decimal(38, 9)",
        "cost": "decimal(19, 2)",
        "days": "list<date>",
        "rates": "list<decimal(38, 9)>",
        "later": "int",
        "odd": "decimal(38, 20)",
    }
    assert [len(ids) for (ids,) in world.target.rows("t", "ids")] == [1, 1]


def test_a_value_that_outgrows_its_column_changes_the_type_until_auto_asks_again(world):
    columns = "fee numeric, big numeric, rates numeric[], grid int[], zero int[]"
    start(world, columns=columns, values="1.5, 1e20, '{1}', '{1}', '{1}'", policy=Policy(unfit="null"))
    world.settle(f"UPDATE t SET fee = {TINY}, big = {TINY}, rates = '{{{TINY}}}' WHERE id = 1")
    assert list(types(world).values())[:3] == ["decimal(38, 20)", "string", "list<decimal(38, 20)>"]
    assert "column fee in the row with id = 1" in events(world, "outgrown")[0].message
    assert "fee has outgrown decimal(38, 9)" in events(world, "change_type")[0].message
    world.settle("UPDATE t SET fee = 'NaN', rates = '{Infinity}', grid = '{{1},{2}}', zero = '[0:0]={1}' WHERE id = 1")
    as_text = dict.fromkeys(["fee", "big", "grid", "zero"], "string") | {"rates": "list<string>"}
    assert (types(world), loads(world)) == (as_text, 3)

    world.sql("UPDATE t SET fee = 1, grid = '{}'")
    world.hook.teardown()
    world.settle()
    assert types(world) == as_text

    world.subscribe(type_map={"numeric": "auto", "array": "auto"})
    world.settle()
    assert types(world) == as_text | {"fee": "decimal(38, 9)", "grid": "list<int>"}
    before = loads(world), len(events(world, "outgrown"))
    world.settle("UPDATE t SET fee = 2")
    assert (loads(world), len(events(world, "outgrown")), world.hook.plan()) == (*before, [])


def test_a_change_of_type_obeys_the_policy(world):
    policies = {
        "asked": (Policy(mode="on_demand"), "awaiting_approval"),
        "off": (Policy(mode="off"), "refresh_required"),
        "corrected": (Policy(incompatible="error"), "error"),
        "large": (Policy(auto_reload_max_rows=1), "refresh_required"),
        "fixed": (Policy(modify="ignore"), "error"),
        "nulled": (Policy(modify="ignore", unfit="null"), "active"),
    }
    overrides = {f"public.{table}": TableOptions(policy=policy) for table, (policy, _) in policies.items()}
    start(world, *policies, columns="fee numeric", values="1.5", overrides=overrides)
    world.change(*(f"UPDATE {table} SET fee = {TINY} WHERE id = 1" for table in policies))
    world.sync()
    assert world.states() == {f"public.{table}": held for table, (_, held) in policies.items()}
    assert {types(world, table)["fee"] for table in policies} == {"decimal(38, 9)"}
    assert world.target.rows("nulled") == [(1, None), (2, "1.500000000")]
    assert len(events(world, "outgrown")) == len(policies)
    [plan] = [plan for plan in world.hook.plan() if plan.table == "public.asked"]
    assert plan.statements == ('ALTER TABLE "public"."asked" REPLACE COLUMN "fee" decimal(38, 20)',)

    world.sql("UPDATE corrected SET fee = 2")
    world.hook.approve(["public.asked"])
    world.hook.reload(["public.off", "public.corrected", "public.large"])
    world.subscribe(policy=Policy(mode="stop"), overrides=overrides | {"public.fixed": TableOptions()})
    world.sync()
    assert state(world, "fixed") == "suspended"
    world.hook.resume(["public.*"])
    world.sync()
    world.assert_equal("asked", "off", "corrected", "large", "fixed")
    assert types(world, "corrected") == {"fee": "decimal(38, 9)"}


def test_a_load_by_ranges_starts_again_with_the_types_that_its_workers_found(world):
    world.sql(f"""
        CREATE TABLE t (id int PRIMARY KEY, a numeric, b numeric, c numeric, d int[], e numeric, f int[]);
        INSERT INTO t SELECT n, CASE n WHEN 1 THEN {TINY} END, CASE n WHEN 200 THEN {THIRD} END,
            CASE n WHEN 400 THEN 'NaN'::numeric END, CASE n WHEN 600 THEN '{{{{1}}}}'::int[] END,
            CASE n WHEN 800 THEN 1e30 END, ARRAY[n] FROM generate_series(1, 800) n
    """)
    world.configure(range_megabytes=0.01)
    world.subscribe(policy=Policy(mode="on_demand"), max_parallel_reads=1)
    world.hook.sync(run_loads=False)
    assert world.hook.load_range(world.hook.pending_ranges()[0]).receipt is None
    world.settle()
    assert list(types(world).values()) == ["decimal(38, 20)", *["string"] * 4, "list<int>"]
    assert (loads(world), len(events(world, "load_restarted"))) == (1, 5)


def test_keys_of_these_types(world):
    world.sql("""
        CREATE TABLE t (k numeric, l int[], m money, v int, PRIMARY KEY (k, l, m));
        INSERT INTO t VALUES (1.0, '{1}', 1, 1), (2, '{{2}}', 2, 2)
    """)
    world.settle()
    assert types(world) == {"k": "decimal(38, 9)", "l": "string", "m": "string", "v": "int"}
    [change] = world.settle("UPDATE t SET k = 1.00 WHERE v = 1")
    assert (change.written, change.deleted) == (1, 0)
    world.settle("INSERT INTO t VALUES ('NaN', '{}', 3, 3)", "DELETE FROM t WHERE v > 1")
    assert loads(world) == 1
    world.settle(f"INSERT INTO t VALUES (1 + {TINY}, '{{1}}', 1, 4)")
    assert types(world)["k"] == "decimal(38, 20)"


def test_deleted_rows_keep_their_values_when_text_becomes_a_list_or_a_decimal_and_back(world):
    columns = "tip money, tips money[], boxes box[], fee numeric, n int[], rates numeric[], price text"
    values = "1234.5, '{1234.5,NULL,-1}', '{(1,1),(0,0);(2,2),(0,0)}', 1.5, '{1,NULL}', '{0.5}', '12.5'"
    overrides = {"*": TableOptions(deleted_at="gone")}
    type_map = dict.fromkeys(["money", "numeric", "array"], "text")
    start(world, columns=columns, values=values, overrides=overrides, type_map=type_map)
    world.change("DELETE FROM t WHERE id = 1")
    world.subscribe(overrides=overrides, type_map=dict.fromkeys(type_map, "auto"))
    world.change("ALTER TABLE t ALTER price TYPE money USING price::money")
    deleted, live = world.target.rows("t", "id", "tip", "tips", "boxes", "fee", "n", "rates")
    assert deleted[1:] == live[1:]
    assert deleted[1:4] == ("1234.50", ("1234.50", None, "-1.00"), ("(1,1),(0,0)", "(2,2),(0,0)"))
    assert "12.5" in world.target.rows("t")[0]

    world.change(f"UPDATE t SET fee = 'NaN', n = '{{{{1}}}}', rates = '{{{TINY}}}'")
    expected = (1, "1.500000000", "{1,NULL}", ("0.5" + "0" * 19,))
    assert world.target.rows("t", "id", "fee", "n", "rates")[0] == expected


def test_only_rows_whose_lists_differ_are_written_in_a_compared_copy_on_write_table(world):
    options = TableOptions(synced_at="at", capture="compare", properties={"write.merge.mode": "copy-on-write"})
    start(world, columns="f float8[], old text[]", values="'{NaN,NULL}', '{kept}'", overrides={"public.t": options})
    world.settle("ALTER TABLE t DROP old")
    [change] = world.settle("UPDATE t SET f = '{NULL,NaN}' WHERE id = 2")
    assert (change.written, world.target.rows("t", "old")) == (1, [(("kept",),)] * 2)
    world.sql("UPDATE t SET f = '{}' WHERE id = 1")
    [result] = world.hook.verify()
    assert (result.behind, result.damaged) == (True, False)
