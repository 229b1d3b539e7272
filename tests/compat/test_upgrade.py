"""The first release itself, taken from git, starts a subscription, and this version carries it on with no reload."""

import os
import subprocess
import sys

import pytest

from airflow_ddl_provider import Policy, TableOptions
from tests.support.releases import export_first_release

CYCLE = """
import sys
from airflow_ddl_provider import Subscription
from airflow_ddl_provider.hooks import SubscriptionHook

hook = SubscriptionHook(Subscription.model_validate_json(sys.argv[1]))
assert not hasattr(hook, "health"), "this is not the first release"
hook.sync()
hook.suspend(sys.argv[2])
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    folder = export_first_release(tmp_path_factory.mktemp("first_release"))

    def cycle(world):
        arguments = [world.subscription.model_dump_json(exclude_defaults=True), world.source.qualify("paused")]
        environment = os.environ | {"PYTHONPATH": str(folder)}
        subprocess.run([sys.executable, "-c", CYCLE, *arguments], cwd=folder, env=environment, check=True)

    return cycle


@pytest.mark.parametrize(
    ("source_kind", "target_kind", "ledger_kind"),
    [
        ("postgres", "iceberg", "postgres"),
        ("postgres", "postgres", "sqlite"),
        ("postgres", "mysql", "mysql"),
        ("postgres", "duckdb", "sqlite"),
        ("mysql", "iceberg", "mysql"),
        ("mysql", "sqlite", "postgres"),
        ("sqlite", "postgres", "sqlite"),
    ],
)
def test_a_subscription_of_the_first_release_goes_on_with_no_reload(world, first_release, source_kind):
    for table in ("people", "waiting", "paused"):
        world.sql(f"CREATE TABLE {table} (id integer PRIMARY KEY, old text, pin text, name varchar(20), day date)")
        world.sql(f"INSERT INTO {table} VALUES (1, 'kept', 'p', 'Ann', '2020-01-02')")
    world.sql("CREATE TABLE keyless (a integer, b text); INSERT INTO keyless VALUES (1, 'x'), (1, 'x')")
    name = world.source.qualify
    overrides = {
        name("people"): TableOptions(exclude_columns=["pin"]),
        name("waiting"): TableOptions(policy=Policy(mode="on_demand")),
    }
    world.subscribe(overrides=overrides)
    first_release(world)
    for statement in ("ALTER TABLE people DROP old", "ALTER TABLE waiting ADD extra integer DEFAULT 5"):
        world.sql(statement)
    world.sql("INSERT INTO paused (id) VALUES (2)")
    first_release(world)
    loads = world.loads()

    world.hook.approve([name("waiting")])
    world.hook.resume([name("paused")])
    world.sql("INSERT INTO people (id, pin) VALUES (2, 'p'); INSERT INTO keyless VALUES (2, 'y')")
    world.sync()
    world.assert_equal()
    assert world.target.rows("people", "id", "old") == [(1, "kept"), (2, None)]
    assert world.loads() == loads
    assert all(result.ok for result in world.hook.verify())
    if source_kind == "postgres":
        assert len(world.source.slots()) == 1


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_columns_of_the_first_release_keep_their_types_until_auto_asks(world, first_release):
    def types():
        return [column.type for column in world.target.describe("t")[1:]]

    world.sql("""
        CREATE TABLE paused (id int PRIMARY KEY); CREATE TYPE mood AS ENUM ('fine');
        CREATE TABLE t (id int PRIMARY KEY, fee numeric, tip money, tags varchar(3)[], moods mood[], at time);
        INSERT INTO t VALUES (1, 1.50, 2, '{a}', '{fine}', '01:02')
    """)
    world.subscribe()
    first_release(world)
    old = ["string"] * 4 + ["time"]
    assert (types(), world.hook.plan()) == (old, [])
    world.hook.resume(["public.paused"])
    world.change("INSERT INTO t SELECT 2, fee, tip, tags, moods, at FROM t")
    assert (types(), world.loads()["public.t"]) == (old, 1)
    assert [row[:2] for row in world.target.rows("t", "fee", "tags")] == [("1.50", "{a}")] * 2

    world.hook.teardown()
    world.change("ALTER TABLE t ALTER tags TYPE text[], ADD later int[]")
    world.hook.reload(["public.t"])
    assert types() == [*old, "list<int>"]

    world.subscribe(type_map=dict.fromkeys(["numeric", "money", "array", "time"], "auto"))
    world.settle()
    assert types() == ["decimal(38, 9)", "decimal(19, 2)", "list<string>", "list<string>", "string", "list<int>"]
