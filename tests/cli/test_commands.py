"""Each command, on real databases."""

from datetime import timedelta

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.cli.terminal import Terminal
from tests.iceberg.test_deleting import stage_a_first_load
from tests.policy.helpers import places_holding
from tests.promises.test_recovery import copy_sqlite

FINE, TROUBLE, USAGE, NOT_DONE = range(4)


def columns(world, table):
    return [column.name for column in world.target.describe(table)]


def hold(world, mode):
    """Alters users, under a policy that does not follow by itself."""
    world.subscribe(overrides={"main.users": TableOptions(policy=Policy(mode=mode))})
    world.sql("ALTER TABLE users ADD COLUMN age INTEGER DEFAULT 7")
    world.sync()


def test_status_puts_trouble_first_and_fails_for_it(cli, shop):
    assert cli("status").code == FINE
    hold(shop, "off")
    shown = cli("status", shop.name)
    heading, _, first, second = shown.out.splitlines()
    assert (shown.code, heading) == (TROUBLE, f"{shop.name}: 2 tables, 1 in trouble")
    assert first.split()[:2] == ["main.users", "refresh_required"] and first.endswith("Reload the table.")
    assert second.split()[:2] == ["main.orders", "active"]
    assert [(t["table"], t["healthy"]) for t in cli("status", "--json").data] == [
        ("main.orders", True),
        ("main.users", False),
    ]


def test_status_fails_for_lag(cli, shop):
    shop.subscribe(max_lag=timedelta(microseconds=1))
    shop.sync()
    shown = cli("status")
    assert shown.code == TROUBLE and "more than max_lag" in shown.out


def test_plan_shows_what_sync_then_does(cli, shop):
    assert cli("plan", shop.name, "--exit-code").code == FINE
    shop.sql("ALTER TABLE orders ADD COLUMN total INTEGER; INSERT INTO orders VALUES (3, 'c', 9)")
    [plan] = cli("plan", shop.name, "--json").data
    shown = cli("plan", shop.name)
    assert (plan["table"], plan["action"], plan["changes"][0]["column"]) == ("main.orders", "alter", "total")
    assert shown.code == FINE and plan["statements"][0] in shown.out and plan["digest"] in shown.out
    assert cli("plan", shop.name, "--exit-code").code == TROUBLE
    assert "total" not in columns(shop, "orders")

    synced = cli("sync", shop.name)
    assert synced.code == FINE and "main.orders: 1 row written, 0 deleted." in synced.out
    shop.assert_equal()


def test_reload_mends_a_table_that_fails_sync(cli, shop):
    hold(shop, "off")
    assert cli("sync", shop.name).code == TROUBLE
    reloaded = cli("reload", shop.name, "main.u*", "--json")
    assert reloaded.code == FINE and [change["table"] for change in reloaded.data["changes"]] == ["main.users"]
    shop.assert_equal()


def test_suspend_and_resume(cli, shop):
    assert cli("suspend", shop.name, "main.orders", "--json").data == {"tables": ["main.orders"]}
    shop.sql("DELETE FROM orders")
    assert cli("sync", shop.name).code == FINE
    assert cli("reload", shop.name, "main.orders").code == TROUBLE
    assert len(shop.target.rows("orders")) == 2
    assert cli("resume", shop.name, "*", "--json").data == {"tables": ["main.orders"]}
    shop.sync()
    shop.assert_equal()
    assert cli("resume", shop.name, "*").out == "None of these tables is suspended.\n"


def test_approval_holds_for_the_plan_that_was_seen(cli, shop):
    hold(shop, "on_demand")
    [old] = cli("plan", shop.name, "--json").data
    unasked = cli("approve", shop.name, "main.users")
    assert unasked.code == NOT_DONE and old["statements"][0] in unasked.err and "--yes" in unasked.err
    shop.sql("ALTER TABLE users ADD COLUMN city TEXT")
    shop.sync()
    late = cli("approve", shop.name, "main.users", "--digest", old["digest"])
    assert late.code == NOT_DONE and "has changed" in late.err
    shop.sync()
    assert columns(shop, "users") == ["id", "fax"]

    [new] = cli("plan", shop.name, "--json").data
    assert cli("approve", shop.name, "*", "--digest", new["digest"].upper()).code == FINE
    shop.sync()
    shop.assert_equal()
    assert cli("approve", shop.name, "*", "--yes").code == NOT_DONE


def test_reject_suspends_and_events_say_who(cli, shop, monkeypatch):
    hold(shop, "on_demand")
    monkeypatch.setenv("LOGNAME", "ada")
    assert cli("reject", shop.name, "main.users").code == FINE
    assert shop.states()["main.users"] == "suspended"
    found = cli("events", shop.name, "main.users", "--last", 2, "--json").data
    assert [(event["kind"], event["actor"]) for event in found] == [("reject", "ada"), ("state", "ada")]
    assert "main.users" not in cli("events", shop.name, "main.orders").out
    assert "add_column 9523" in cli("events", shop.name).out


def test_verify_finds_and_repairs(cli, make_world):
    world = make_world(target="sqlite")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    world.sync()
    assert cli("verify", world.name).out == "public.t: All 2 rows equal the source's.\n"
    world.target.sql("UPDATE t SET v = 'x' WHERE id = 2")
    found = cli("verify", world.name, "public.t", "--json")
    assert found.code == TROUBLE and found.data[0]["keys"] == [["2"]]
    assert cli("verify", world.name, "--repair").code == FINE
    world.assert_equal()


def test_check_names_what_is_missing(cli, shop, tmp_path):
    assert cli("check", shop.name).code == FINE
    shop.change_connection("source", host=str(tmp_path / "nowhere.db"))
    checked = cli("check", shop.name, "--json")
    assert checked.code == TROUBLE and "nowhere.db" in checked.data[0]["cause"] and checked.data[0]["remedy"]
    failed = cli("sync", shop.name, "--json")
    assert failed.code == NOT_DONE and "nowhere.db" in failed.data["error"]["cause"] and "nowhere.db" in failed.err


def test_archive_is_written_and_compared(cli, shop, tmp_path):
    assert "schema_archive_dir" in cli("archive", shop.name).err
    shop.subscribe(schema_archive_dir=tmp_path / "archive")
    shop.sync()
    written = cli("archive", shop.name, "--write", "--json")
    assert written.code == FINE
    assert sorted(written.data["written"]) == sorted(map(str, (tmp_path / "archive").rglob("*.sql"))) != []
    shop.sql("ALTER TABLE users ADD COLUMN age INTEGER")
    compared = cli("archive", shop.name)
    assert compared.code == TROUBLE and "main.users" in compared.out and "age" in compared.out
    assert cli("archive", shop.name, "main.users", "--write").code == FINE


def test_purge_with_a_wildcard_takes_a_dropped_table_that_kept_nothing(cli, shop):
    shop.change("ALTER TABLE users DROP COLUMN fax", "DROP TABLE orders")
    assert cli("purge", shop.name, "*", "--yes").code == FINE
    assert columns(shop, "users") == ["id"]


@pytest.mark.parametrize("way_out", ["UPDATE t SET v = 1", "DROP TABLE t"])
def test_purge_says_why_a_first_commit_fails_and_each_way_out_works(cli, shop, way_out):
    shop.subscribe(existing="use")
    shop.target.sql("CREATE TABLE t (id integer PRIMARY KEY, v integer CHECK (v > 0))")
    shop.change("CREATE TABLE t (id integer PRIMARY KEY, v integer)", "INSERT INTO t VALUES (1, 0)")
    refused = cli("purge", shop.name, "*", "--yes")
    said = " ".join(refused.err.split())
    assert refused.code == NOT_DONE and "first commit of main.t" in said and "other tables by name" in said
    assert shop.states()["main.t"] == "error" and shop.reason("t") in said
    assert cli("purge", shop.name, "main.users", "--yes").code == FINE
    shop.change(way_out)
    assert cli("purge", shop.name, "*", "--yes").code == FINE


def test_purge_deletes_what_a_first_load_has_staged(cli, make_world):
    world = make_world()
    stage_a_first_load(world)
    assert "whatever its first load has staged" in cli("purge", world.name, "public.t").err
    assert places_holding(world.target, "hush")
    assert cli("purge", world.name, "public.t", "--yes").code == FINE
    assert places_holding(world.target, "hush") == []


@pytest.mark.parametrize("is_new", [True, False], ids=["a new table", "a listed table"])
def test_purge_erases_no_column_that_was_kept_while_it_asked(cli, shop, monkeypatch, is_new):
    meanwhile = ["CREATE TABLE t (id integer PRIMARY KEY, v integer)", "ALTER TABLE t DROP COLUMN v"]
    if not is_new:
        shop.change(meanwhile.pop(0))
    monkeypatch.setattr(Terminal, "confirm", lambda *_: [shop.change(statement) for statement in meanwhile])
    refused = cli("purge", shop.name, "*")
    assert refused.code == NOT_DONE and "t loses the kept column v" in " ".join(refused.err.split())
    assert columns(shop, "t") == ["id", "v"]
    meanwhile.clear()
    assert cli("purge", shop.name, "*").code == FINE
    assert columns(shop, "t") == ["id"]


def test_purge_erases_no_column_of_which_a_restored_ledger_has_not_heard(cli, shop, monkeypatch, tmp_path):
    copy_sqlite(shop.ledger.connection["host"], tmp_path / "backup")
    shop.change("ALTER TABLE users DROP COLUMN fax")
    copy_sqlite(tmp_path / "backup", shop.ledger.connection["host"])
    monkeypatch.setattr(Terminal, "confirm", lambda *_: None)
    assert cli("purge", shop.name, "main.users").code == NOT_DONE
    assert columns(shop, "users") == ["id", "fax"]
    assert cli("purge", shop.name, "main.users").code == FINE
    assert columns(shop, "users") == ["id"]


def test_nothing_is_destroyed_unconfirmed(cli, shop):
    shop.sql("ALTER TABLE users DROP COLUMN fax")
    shop.sync()
    asked = cli("purge", shop.name, "main.users")
    assert asked.code == NOT_DONE and "the kept column fax" in asked.err
    assert cli("teardown", shop.name).code == NOT_DONE
    assert columns(shop, "users") == ["id", "fax"] and shop.states()

    assert cli("purge", shop.name, "main.users", "--yes").code == FINE
    assert columns(shop, "users") == ["id"]
    assert cli("teardown", shop.name, "--yes").code == FINE
    assert shop.states() == {} and len(shop.target.rows("orders")) == 2


@pytest.mark.parametrize("use", ["shop = {}", "all_of_them = [{}]", "build_dags({})"])
def test_a_file_defines_a_subscription_that_has_never_run(cli, shop, tmp_path, use):
    shop.hook.teardown()
    path = tmp_path / "shop.py"
    made = f"Subscription.model_validate_json({shop.subscription.model_dump_json()!r})"
    code = f"from airflow_ddl_provider import *\r\nprint('noise')\r\n{use.format(made)}\r\n"
    path.write_text(code, encoding="utf-8-sig")
    assert "name the file" in cli("sync", shop.name).err
    assert len(cli("sync", path, "--json").data["tables"]) == 2
    shop.assert_equal()


TWO = "[Subscription(name=n, source_conn_id='s', target_conn_id='t', tables=['*']) for n in 'ab']"


@pytest.mark.parametrize(
    ("code", "suffix", "message"),
    [
        (None, "", "There is no file"),
        ("x = 1", "", "defines no Subscription"),
        ("import nowhere", "", "ModuleNotFoundError"),
        ("Subscription(name='a', source_conn_id='s', target_conn_id='t', tables=['users'])", "", "tables.0"),
        (f"both = {TWO}", "", "defines a, b. Choose one"),
        (f"both = {TWO}", ":c", "defines a, b. Choose one"),
        (f"both = {TWO}", ":b", "Airflow has no connection s."),
    ],
)
def test_a_wrong_file_gets_a_plain_message(cli, tmp_path, code, suffix, message):
    if code:
        (tmp_path / "dag.py").write_text(f"from airflow_ddl_provider import Subscription\n{code}")
    failed = cli("plan", f"{tmp_path}/dag.py{suffix}")
    assert (failed.code, failed.out) == (NOT_DONE, "") and message in failed.err


def test_wrong_names_get_suggestions(cli, shop):
    assert f"Did you mean {shop.name}?" in cli("plan", shop.name.upper()).err
    assert "Did you mean main.users?" in cli("resume", shop.name, "main.user").err
    assert cli("events", shop.name, "--last", 0).code == cli("reload", shop.name).code == USAGE


def test_names_stay_text_on_a_terminal(cli, shop):
    shop.sql('CREATE TABLE "[/bold]:cat:\x1b[2J" (id INTEGER PRIMARY KEY)')
    for command in ("plan", "sync", "status", "events", "verify"):
        out = cli(command, shop.name).out
        assert r"main.[/bold]:cat:\x1b[2J" in out and "\x1b" not in out, command


def test_an_unexpected_failure_is_not_taken_for_a_finding(cli, shop):
    [table] = [name for (name,) in shop.ledger.sql("SELECT name FROM sqlite_master WHERE name GLOB '*subscriptions'")]
    shop.ledger.sql(f"UPDATE {table} SET header = 'damaged'")
    failed = cli("status", "--json")
    assert failed.code == NOT_DONE and "unexpected" in failed.data["error"]["cause"]
