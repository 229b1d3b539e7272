"""`impact` with hashes, row filters and reviews."""

# ruff: noqa: F811

from airflow_ddl_provider import Policy, TableOptions
from tests.cli.test_impact import actions, by_table, in_ci, migration, scratch  # noqa: F401
from tests.support.hashes import use_key
from tests.support.postgres import PostgresDatabase

SCHEMA = """
    CREATE TABLE users (id int PRIMARY KEY, email text, later text);
    CREATE TABLE notes (id int PRIMARY KEY, ssn text, old text);
    CREATE TABLE orders (id int PRIMARY KEY, org text);
    CREATE TABLE carts (id int PRIMARY KEY);
    CREATE TABLE typed (id int PRIMARY KEY, tenant int);
"""
MIGRATION = """
    ALTER TABLE users RENAME email TO contact; ALTER TABLE users ADD backup_email text DEFAULT 'none';
    ALTER TABLE notes RENAME ssn TO tin; ALTER TABLE notes ADD passport text;
    ALTER TABLE orders ADD total int;
    ALTER TABLE carts ADD is_test bool;
    ALTER TABLE typed ALTER tenant TYPE text;
    CREATE TABLE kyc (id int PRIMARY KEY, email text);
"""


def test_production_s_hashes_filters_and_reviews_are_foretold_without_its_key(
    make_world, scratch, migration, cli, monkeypatch, tmp_path
):
    world = make_world(target="postgres")
    use_key(monkeypatch)
    overrides = {
        "*": TableOptions(hash_columns=["*email*"]),
        "public.notes": TableOptions(policy=Policy(add="review")),
        "public.orders": TableOptions(where="tenant <> 's3cret'"),
        "public.typed": TableOptions(where="tenant <> 3"),
    }
    settings = {"hash_key_conn_id": "pepper", "policy": Policy(new_tables="review", auto_reload_max_rows=1)}
    world.subscribe(overrides=overrides, **settings)
    world.sql(SCHEMA.replace(", ssn text", "").replace("org", "tenant") + "INSERT INTO carts VALUES (1), (2)")
    world.sync()
    world.sql("ALTER TABLE orders RENAME tenant TO org; ALTER TABLE notes ADD ssn text")
    world.sync()
    # The pull request gives carts a filter on the column that it adds.
    world.subscribe(overrides=overrides | {"public.carts": TableOptions(where="is_test IS NOT TRUE")}, **settings)
    (path := tmp_path / "edited.py").write_text(
        "from airflow_ddl_provider import *\n"
        f"s = Subscription.model_validate_json({world.subscription.model_dump_json()!r})"
    )
    scratch(PostgresDatabase, SCHEMA)
    with monkeypatch.context() as ci:
        ci.delenv("AIRFLOW_CONN_PEPPER")
        outcome = cli("impact", path, "--scratch", "scratch", "--sql", migration(MIGRATION), "--json")
    foretold = by_table(outcome)
    world.sql(MIGRATION)
    planned = by_table(cli("plan", path, "--json"))
    assert actions(foretold) == {
        "carts": "require_refresh",
        "kyc": "await_approval",
        "notes": "none",
        "orders": "alter",
        "typed": "error",
        "users": "alter",
    }
    assert (foretold["notes"]["new_columns"], set(foretold["notes"]["waiting_columns"])) == ([], {"tin", "passport"})
    users, real = foretold.pop("users"), planned.pop("users")
    assert users["changes"] == real["changes"] and "backup_email gets another hash" in users["uncertain"][0]
    assert "none" not in "".join(users["statements"])
    assert {name: {key: foretold[name][key] for key in item} for name, item in planned.items()} == planned
    assert "s3cret" not in outcome.out + outcome.err


def test_with_no_ledger_a_filter_may_name_a_column_that_was_renamed_or_is_added(scratch, migration, in_ci, cli):
    scratch(PostgresDatabase, SCHEMA)
    filters = {"*.orders": "tenant <> 's3cret'", "*.carts": "is_test IS NOT TRUE", "*.k*": "tenant = 1"}
    overrides = {key: {"where": where} for key, where in filters.items()} | {"*.users": {"hash_columns": ["*email*"]}}
    path = in_ci("public.*", f"hash_key_conn_id='pepper', overrides={overrides}")
    outcome = cli(
        "impact", path, "--scratch", "scratch", "--sql", migration(MIGRATION), "--target-type", "postgres", "--json"
    )
    foretold = actions(by_table(outcome))
    assert [foretold[name] for name in ("orders", "carts", "kyc", "users")] == ["alter", "reload", "error", "alter"]
    assert "row filter of public.orders names a column that it lacks" in outcome.err
    assert "public.carts" not in outcome.err and "s3cret" not in outcome.out + outcome.err
