"""`impact`, judged by what the next cycle really does once the same migration has run on the source."""

import json
import os
import socket
import sqlite3
import sys
from contextlib import ExitStack, closing

import pytest
from markdown_it import MarkdownIt

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.hooks.scratch_guard import address_of
from airflow_ddl_provider.ledger.tables import HEAD
from tests.support.hashes import use_key
from tests.support.mysql import MysqlDatabase
from tests.support.postgres import PostgresDatabase
from tests.support.servers import Servers
from tests.support.sqlite import SqliteDatabase


@pytest.fixture
def scratch(tmp_path, servers, monkeypatch):
    """Makes a scratch database with a schema, as the connection `scratch`. Its login has no right to any log."""
    with ExitStack() as stack:

        def make(kind, schema, on=servers):
            database = kind(f"scratch{os.getpid()}", tmp_path, on)
            stack.callback(database.close)
            owner = f"SET LOCAL ROLE {database.role};" if kind is PostgresDatabase else ""
            database.sql(owner + schema)
            monkeypatch.setenv("AIRFLOW_CONN_SCRATCH", json.dumps(database.connection))
            return database

        make.stack = stack
        yield make


@pytest.fixture
def migration(tmp_path):
    def write(text, encoding="utf-8", newline=None):
        (path := tmp_path / "migration.sql").write_text(text, encoding, newline=newline)
        return path

    return write


@pytest.fixture
def in_ci(tmp_path, monkeypatch):
    """Writes the file of a subscription whose connections are not defined, and which has no ledger."""

    def write(tables, more=""):
        monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
        monkeypatch.delenv("AIRFLOW__DDL_PROVIDER__LEDGER_CONN_ID", raising=False)
        (path := tmp_path / "shop.py").write_text(
            "from airflow_ddl_provider import *\n"
            f"shop = Subscription(name='shop', source_conn_id='db', target_conn_id='lake', tables=[{tables!r}], {more})"
        )
        return path

    return write


def by_table(outcome):
    assert outcome.code in (0, 1), outcome.err
    return {item["table"].partition(".")[2]: item for item in outcome.data}


def actions(items):
    return {name: item["action"] for name, item in items.items()}


def assert_planned_alike(foretold, planned):
    """Requires each item of `plan --json` to have been foretold, with every one of its fields."""
    assert {name: {key: foretold[name][key] for key in item} for name, item in planned.items()} == planned
    assert {name for name, item in foretold.items() if item["action"] != "none"} == set(planned)


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


SHOP = """
    CREATE TABLE orders (id int PRIMARY KEY, total int, note varchar(10));
    CREATE TABLE users (id int PRIMARY KEY, secret text, name text);
    CREATE TABLE big (id int PRIMARY KEY, price int);
    CREATE TABLE payments (id int PRIMARY KEY);
    CREATE TABLE old (id int PRIMARY KEY);
    CREATE TABLE quiet (id int PRIMARY KEY);
"""
SHOP_MIGRATION = r"""-- It's a comment; with a semicolon
ALTER TABLE orders ALTER total TYPE bigint; /* a /* nested; */ one */
CREATE INDEX CONCURRENTLY ON orders (total);
BEGIN;
ALTER TABLE users ADD fax text DEFAULT 'a;\', ADD "é;%s" text DEFAULT E'it\'s;';
ALTER TABLE users RENAME secret TO hidden;
COMMIT;
CREATE FUNCTION f(int) RETURNS int LANGUAGE plpgsql AS $body$ BEGIN RETURN $1 * 100; /* $$ */ END; $body$;
CREATE FUNCTION g(a int) RETURNS int BEGIN ATOMIC SELECT CASE WHEN a > 0 THEN 1 END; SELECT 2; END;
CREATE RULE r AS ON DELETE TO quiet DO ALSO (NOTIFY a; NOTIFY b);
ALTER TABLE big ALTER price TYPE int USING f(price);
COPY orders (id, note) FROM stdin (FORMAT csv);
7,it's; $$
\.
ALTER TABLE payments ADD method text, DROP CONSTRAINT payments_pkey, ADD PRIMARY KEY (id, method);
DROP TABLE old;
CREATE TABLE reviews (id int PRIMARY KEY, stars int)
-- migrate:down
DROP TABLE reviews;
"""


def test_postgres_is_foretold_with_what_production_remembers(make_world, scratch, migration, cli):
    world = make_world(target="postgres")
    overrides = {
        "public.users": TableOptions(exclude_columns=["password"], synced_at="_at", deleted_at="_gone"),
        "public.payments": TableOptions(policy=Policy(mode="on_demand")),
        "public.big": TableOptions(policy=Policy(auto_reload_max_rows=2)),
    }
    world.subscribe(overrides=overrides)
    world.sql(SHOP.replace("secret text", "password text, fax text"))
    world.change("INSERT INTO orders VALUES (1, 5), (2, 6); INSERT INTO big VALUES (1, 1), (2, 2), (3, 3)")
    # No scratch catalog shows that the copy keeps fax, or that secret is the excluded column.
    world.change("ALTER TABLE users DROP fax; ALTER TABLE users RENAME password TO secret")
    world.target.sql(f"SET LOCAL ROLE {world.target.role}; CREATE VIEW totals AS SELECT total FROM public.orders")
    database = scratch(PostgresDatabase, SHOP)
    before = dump(world.ledger.path), world.target.cells("public._ddl_stamps"), world.source.slots()

    file = migration(SHOP_MIGRATION, "utf-8-sig", "\r\n")
    outcome = cli("impact", world.name, "--scratch", "scratch", "--sql", file, "--json")

    assert (dump(world.ledger.path), world.target.cells("public._ddl_stamps"), world.source.slots()) == before
    assert database.tables() == [f"public.{t}" for t in ("big", "orders", "payments", "quiet", "reviews", "users")]
    assert database.sql("SELECT count(*) FROM pg_class WHERE relname LIKE '%ddl%'") == [(0,)]
    assert database.sql("SELECT id, note FROM orders") == [(7, "it's; $$")]
    foretold = by_table(outcome)
    assert outcome.code == 1
    assert actions(foretold) == {
        "big": "require_refresh",
        "old": "mark_dropped",
        "orders": "reload",
        "payments": "await_approval",
        "reviews": "load",
        "users": "alter",
    }
    orders, users = foretold["orders"], foretold["users"]
    assert (orders["rows"], orders["views"], orders["uncertain"]) == (2, ["public.totals"], [])
    assert 0 < orders["last_load_seconds"] < 600
    assert any('DROP CONSTRAINT "payments_pkey"' in each for each in foretold["payments"]["statements"])
    assert users["new_columns"] == ["fax", "é;%s"] and "fax__dropped_1" in users["statements"][0]
    file.write_text(SHOP_MIGRATION.partition("-- migrate:down")[0])
    assert world.source.server.psql(world.source.database, "-v", "ON_ERROR_STOP=1", "-f", file).returncode == 0
    assert_planned_alike(foretold, by_table(cli("plan", world.name, "--json")))


def test_a_plain_postgres_will_do_with_nothing_of_production(scratch, migration, in_ci, cli, tmp_path):
    plain = scratch.stack.enter_context(Servers(postgres={"wal_level": "replica"}))
    database = scratch(PostgresDatabase, SHOP + "CREATE UNLOGGED TABLE cache (id int);", plain)
    subscription = in_ci("public.*", "publication='ours', overrides={'*.orders': TableOptions(deleted_at='gone')}")

    def impact(text, *more, target="iceberg"):
        arguments = ["--scratch", "scratch", "--sql", migration(text), "--target-type", target]
        return cli("impact", subscription, *arguments, *more)

    for target, spelled in [
        ("postgres", 'ADD COLUMN "for_postgres" text'),
        ("mysql", 'ADD COLUMN "for_mysql" longtext'),
        ("sqlite", 'ADD COLUMN "for_sqlite" TEXT'),
        ("duckdb", "ADD COLUMN for_duckdb TEXT"),
        ("fs", 'ADD COLUMN "for_fs" text'),
    ]:
        outcome = impact(f"LOCK quiet; ALTER TABLE quiet ADD for_{target} text", target=target)
        assert outcome.code == 0 and spelled in outcome.out, outcome
        assert f"Newly copied: for_{target}." in outcome.out and "Uncertain" not in outcome.out
        assert "With or without the migration: public.cache" in outcome.out

    outcome = impact("TRUNCATE big; ALTER TABLE old RENAME TO older; CREATE TABLE old (id int PRIMARY KEY)", "--json")
    items = by_table(outcome)
    assert (outcome.code, actions(items)) == (1, {"big": "reload", "old": "load", "older": "alter"})
    assert "auto_reload_max_rows (100,000,000)" in items["big"]["uncertain"][0]
    assert "publication ours" in items["old"]["uncertain"][0]

    text = "ALTER TABLE orders ALTER note TYPE int USING 0, ADD price numeric; ALTER TABLE users ALTER id TYPE bigint"
    doubts = {name: " ".join(item["uncertain"]) for name, item in by_table(impact(text, "--json")).items()}
    assert "its deleted rows" in doubts["orders"] and "of column price may not hold" in doubts["orders"]
    assert "column note" not in doubts["orders"] and "key or replica identity" in doubts["users"]

    assert "No table needs more than its changed rows." in impact("CREATE INDEX ON big (price); VACUUM FULL big").out
    [hidden] = impact("TRUNCATE big; VACUUM big", "--json").data
    assert hidden["action"] == "none" and "one for TRUNCATE" in hidden["uncertain"][0]
    unchanged = impact("UPDATE big SET price = 1", "--json")
    assert (unchanged.code, unchanged.data) == (0, []) and "catalog did not change" in unchanged.err

    for text, words in [
        ("ALTER TABLE big ADD a int;\n\n-- why\nALTER TABLE nope ADD b int;", 'line 4 of {}: relation "nope" does not'),
        ("SELECT 1;\nSELECT 'never closed;", "line 2 of {}: unterminated quoted string"),
        ("DO $$ BEGIN RAISE 'not today'; END $$", "line 1 of {}: not today"),
        ("BEGIN; ALTER TABLE big ADD a int;", "does not commit"),
        ("\\set x 1\nSELECT 1;", "only psql can run this"),
        ("COPY big FROM stdin;", "line 1 of {}"),
        ("SELECT 1\0 FROM big", "holds a NUL character"),
    ]:
        failed = impact(text)
        assert (failed.code, failed.out) == (3, "") and words.format(tmp_path / "migration.sql") in failed.err
    assert [column.name for column in database.describe("big")] == ["id", "price"]
    assert "--target-type" in cli("impact", subscription, "--scratch", "scratch", "--run", "true").err
    assert cli("impact", subscription, "--scratch", "scratch").code == 2
    assert list((tmp_path / "home").glob("ddl_provider*")) == []


def test_a_real_database_is_refused_however_it_is_spelled(make_world, migration, cli, monkeypatch, tmp_path):
    postgres, sqlite = make_world(target="postgres"), make_world(source="sqlite", target="sqlite")
    for world in (postgres, sqlite):
        world.change("CREATE TABLE t (id int PRIMARY KEY)")
    (link := tmp_path / "link.db").symlink_to(sqlite.source.path)
    (hard := tmp_path / "hard.db").hardlink_to(sqlite.target.path)
    source, ran = postgres.source.connection, tmp_path / "ran"

    def refusal(world, connection):
        monkeypatch.setenv("AIRFLOW_CONN_SCRATCH", json.dumps(connection))
        world.configure(ledger_conn_id=f"{world.name}_ledger")
        outcome = cli("impact", world.name, "--scratch", "scratch", "--run", f"touch {ran}")
        assert outcome.code == 3 and not ran.exists()
        return outcome.err

    assert "database of the source" in refusal(postgres, source | {"host": "LocalHost"})
    assert "database of the source" in refusal(postgres, source | {"schema": None})
    assert "database of the target" in refusal(postgres, postgres.target.connection)
    assert "database of the source" in refusal(sqlite, {"conn_type": "sqlite", "host": str(link)})
    assert "database of the target" in refusal(sqlite, {"conn_type": "sqlite", "host": str(hard)})
    assert "database of the ledger" in refusal(sqlite, sqlite.ledger.connection)
    assert "of the source's kind" in refusal(sqlite, source)
    with socket.socket() as deaf:
        # No server answers there, so only the addresses can tell.
        deaf.bind(("127.0.0.1", 0))
        postgres.change_connection("source", port=(port := deaf.getsockname()[1]))
        assert "database of the source" in refusal(postgres, source | {"host": "localhost", "port": port})


def test_a_default_port_is_the_same_port():
    for kind, port in (("postgres", 5432), ("mysql", 3306)):
        given, default = (Endpoint("c", kind, list, None, {"host": "h", "port": p}) for p in (port, None))
        assert address_of(given) == address_of(default)


STORE = """
    CREATE TABLE orders (id int PRIMARY KEY, note varchar(10));
    CREATE TABLE carts (id int PRIMARY KEY, item int);
    CREATE TABLE logs (id int PRIMARY KEY)
"""
STORE_MIGRATION = """# It's a comment; really
LOCK TABLES carts WRITE; UNLOCK TABLES;
ALTER TABLE `orders` CHANGE note remark varchar(20), ADD tier int NOT NULL DEFAULT 5 COMMENT 'it\\'s; so';
DELIMITER $$
CREATE PROCEDURE grow() BEGIN SELECT ';$$'; ALTER TABLE carts ADD amount int; END$$
DELIMITER ;
CREATE PROCEDURE plain() BEGIN SELECT 1; SELECT 2; END;
CALL grow();
/*!40101 TRUNCATE logs */;
"""


def test_mysql_is_foretold_from_a_database_of_another_name(make_world, scratch, migration, cli):
    world = make_world(source="mysql", target="sqlite")
    database = scratch(MysqlDatabase, STORE)
    world.source._before.add(database.database)
    world.change(STORE, "INSERT INTO orders VALUES (1, 'a'); INSERT INTO logs VALUES (1)")

    def impact(*arguments):
        return cli("impact", world.name, "--scratch", "scratch", "--json", *arguments)

    for text in (f"USE {world.source.database}; DROP TABLE logs", f"DROP TABLE `{world.source.database}`.logs"):
        assert "names that connection's database" in impact("--sql", migration(text)).err
    foretold = by_table(impact("--sql", migration(STORE_MIGRATION, "utf-8-sig", "\r\n")))
    assert actions(foretold) == {"carts": "alter", "logs": "reload", "orders": "alter"}
    assert [name for name, item in foretold.items() if item["uncertain"]] == ["carts"]
    assert foretold["orders"]["changes"][0]["kind"] == "rename_column"
    world.sql("ALTER TABLE orders CHANGE note remark varchar(20), ADD tier int NOT NULL DEFAULT 5 COMMENT 'it''s; so'")
    world.sql("ALTER TABLE carts ADD amount int")
    logs = foretold.pop("logs")
    assert_planned_alike(foretold, by_table(cli("plan", world.name, "--json")))
    world.settle("TRUNCATE logs")
    assert [table.partition(".")[2] for table, loads in world.loads().items() if loads > 1] == ["logs"]
    assert logs["cause"] in [event for event in world.hook.events() if event.kind == "loaded"][-1].message

    # A command's statements come from the binlog, where we may read it.
    database.sql(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {database.role}")
    c = database.connection
    program = migration(
        f"import MySQLdb; MySQLdb.connect({c['host']!r}, {c['login']!r}, {c['password']!r}, {c['schema']!r}, "
        f"{c['port']}).query('RENAME TABLE carts TO baskets')"
    )
    foretold = by_table(impact("--run", f"{sys.executable} {program}"))
    assert foretold["baskets"]["uncertain"] == []
    world.sql("RENAME TABLE carts TO baskets")
    assert_planned_alike(foretold, by_table(cli("plan", world.name, "--json")))


NOTES = """
    CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT, stars INTEGER);
    CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, secret TEXT);
    CREATE TABLE tags (id INTEGER PRIMARY KEY)
"""
NOTES_ROWS = "INSERT INTO notes VALUES (1, 'one', 1), (2, 'two', 2); INSERT INTO users VALUES (1, 'Al', 'x')"


def test_sqlite_renames_are_foretold_from_an_empty_database(make_world, scratch, migration, cli):
    world = make_world(source="sqlite")
    world.subscribe(overrides={"main.users": TableOptions(exclude_columns=["secret"])})
    world.change(NOTES, NOTES_ROWS, "INSERT INTO tags VALUES (1)")
    scratch(SqliteDatabase, NOTES)
    text = """
        ALTER TABLE notes RENAME body TO text; ALTER TABLE users RENAME secret TO hidden; -- so; there
        CREATE TRIGGER t AFTER DELETE ON notes BEGIN SELECT ';'; SELECT 2; END;
        ALTER TABLE tags RENAME TO labels"""
    foretold = by_table(cli("impact", world.name, "--scratch", "scratch", "--sql", migration(text, "utf-16"), "--json"))
    assert actions(foretold) == {"labels": "alter", "notes": "alter", "users": "await_approval"}
    assert "vary enough" in foretold["notes"]["uncertain"][0] and "has rows" in foretold["labels"]["uncertain"][0]
    world.sql(text)
    assert_planned_alike(foretold, by_table(cli("plan", world.name, "--json")))


def test_options_may_name_what_the_migration_adds(make_world, scratch, migration, in_ci, cli, tmp_path):
    world = make_world(source="sqlite", target="sqlite")
    world.change(NOTES)
    database = scratch(SqliteDatabase, NOTES)
    file = migration(
        "ALTER TABLE notes ADD ssn TEXT; ALTER TABLE notes ADD tag TEXT; CREATE TABLE keys (secret TEXT, a)"
    )

    def impact(subscription):
        outcome = cli(
            "impact", subscription, "--scratch", "scratch", "--sql", file, "--target-type", "sqlite", "--json"
        )
        database.sql("DROP TABLE keys; ALTER TABLE notes DROP ssn; ALTER TABLE notes DROP tag")
        return {name: (item["action"], item["new_columns"]) for name, item in by_table(outcome).items()}, outcome.err

    def options(*columns):
        secret = "'main.keys': TableOptions(exclude_columns=['secret'])"
        return f"overrides={{'main.notes': TableOptions(exclude_columns={columns}), {secret}}}"

    def edited(*columns):
        (path := tmp_path / "edited.py").write_text(
            "from airflow_ddl_provider import *\n"
            f"s = Subscription(**{world.subscription.model_dump(exclude_defaults=True)}, {options(*columns)})"
        )
        return path

    expected = {"notes": ("alter", ["tag"]), "keys": ("load", ["a"])}
    assert impact(edited("ssn"))[0] == expected
    assert impact(edited("snn"))[0]["notes"] == ("error", [])
    # With no ledger, nothing tells a typo from a column that was dropped long ago.
    foretold, notes = impact(in_ci("main.*", options("ssn", "fax")))
    assert foretold == expected and "name columns that it lacks: fax." in notes


ALEMBIC_ENV = """
import os, sqlalchemy
from alembic import context
with sqlalchemy.create_engine(os.environ["APP_URL"]).begin() as connection:
    context.configure(connection=connection)
    context.run_migrations()
"""
ALEMBIC_REVISION = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "1", None
def upgrade():
    with op.batch_alter_table("notes", recreate="always") as batch:
        batch.alter_column("body", new_column_name="text")
        batch.add_column(sa.Column("author", sa.Text))
"""


def test_alembic_is_run_and_an_old_ledger_is_left_as_it_is(make_world, scratch, cli, tmp_path):
    world = make_world(source="sqlite", target="sqlite")
    world.subscribe(exclude=["main.alembic_version"])
    world.change(NOTES, NOTES_ROWS)
    database = scratch(SqliteDatabase, f"{NOTES}; {NOTES_ROWS}")
    (tmp_path / "app" / "versions").mkdir(parents=True)
    (tmp_path / "app" / "env.py").write_text(ALEMBIC_ENV)
    (tmp_path / "app" / "versions" / "1.py").write_text(ALEMBIC_REVISION)
    (tmp_path / "alembic.ini").write_text(f"[alembic]\nscript_location = {tmp_path / 'app'}\n")
    upgrade = f"{sys.executable} -m alembic -c {tmp_path / 'alembic.ini'} upgrade head"
    world.ledger.sql("UPDATE _ddl_ledger_version SET version_num = '0001'")
    before = dump(world.ledger.path)

    def impact(command, *more):
        return cli("impact", world.name, "--scratch", "scratch", "--run", command, *more)

    foretold = by_table(impact(f"APP_URL=sqlite:///{database.path} {upgrade}", "--json"))
    assert [change["kind"] for change in foretold["notes"]["changes"]] == ["rename_column", "add_column"]
    assert foretold["notes"]["rows"] == 2 and dump(world.ledger.path) == before
    elsewhere = impact(f"APP_URL=sqlite:///{world.source.path} {upgrade}")
    assert elsewhere.code == 0 and "The scratch catalog did not change." in elsewhere.out
    failed = impact("echo cannot reach postgresql://app:hunter2@db/x; echo password=hunter3 >&2; exit 7")
    assert failed.code == 3 and "status 7" in failed.err and "cannot reach postgresql://app:***@db/x" in failed.err
    assert "hunter" not in failed.err + failed.out
    world.ledger.sql("UPDATE _ddl_ledger_version SET version_num = ?", [HEAD])
    assert_planned_alike(foretold, by_table(cli("plan", world.name, "--json")))


def test_names_stay_text_in_markdown(scratch, migration, in_ci, cli):
    table, column = "a`|<b>*x*", "[l](u) <i> **b** ``` @team\n# h"
    scratch(SqliteDatabase, f'CREATE TABLE "{table}" (id INTEGER PRIMARY KEY)')
    file = migration(f'ALTER TABLE "{table}" ADD "{column}" TEXT')
    arguments = ["--scratch", "scratch", "--sql", file, "--target-type", "sqlite", "--markdown"]
    outcome = cli("impact", in_ci("main.*"), *arguments)
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(outcome.out)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert [token.content for token in inline if token.type == "code_inline"] == ["shop", f"main.{table}", "alter"]
    assert [block.tag for block in blocks if block.type == "heading_open"] == ["h3", "h4"]
    prose = [token.content for token in inline if token.type == "text"]
    assert f"Newly copied: {column}.".replace("\n", r"\n") in [each.replace("\u2060", "") for each in prose]
    assert not any("@team" in each for each in prose)
    assert [column in block.content for block in blocks if block.type == "fence"] == [True]


def test_the_hook_logs_no_event_of_the_scratch_database(shop, scratch, migration, caplog):
    scratch(SqliteDatabase, "CREATE TABLE orders (id INTEGER PRIMARY KEY, note TEXT)")
    caplog.clear()
    result = shop.hook.impact("scratch", [migration("DROP TABLE orders")])
    assert [table.plan.action for table in result.tables] == ["mark_dropped"] and not result.disruptive
    assert "Production has tables that the scratch database lacks: main.users." in result.notes
    assert "Now dropped" not in caplog.text
    shop.change("DROP TABLE orders")
    assert "Now dropped" in caplog.text


def test_a_migration_that_drops_a_column_of_a_row_filter_fails_the_check(scratch, migration, in_ci, cli):
    scratch(PostgresDatabase, "CREATE TABLE t (id int PRIMARY KEY, tenant text); CREATE TABLE u (LIKE t)")
    path = in_ci("public.*", """overrides={"*": TableOptions(where="tenant <> 's3cret'")}""")
    file = migration("ALTER TABLE t DROP tenant; ALTER TABLE u RENAME tenant TO org")
    outcome = cli("impact", path, "--scratch", "scratch", "--sql", file, "--target-type", "postgres", "--json")
    assert (outcome.code, actions(by_table(outcome))) == (1, {"t": "error", "u": "alter"})
    assert "row filter of public.t names a column tenant" in outcome.out
    assert "s3cret" not in outcome.out + outcome.err


def test_it_tells_which_columns_and_tables_would_wait_for_review(cli, make_world, scratch, migration):
    world, schema = make_world(source="postgres", target="sqlite"), "CREATE TABLE t (id int PRIMARY KEY)"
    world.subscribe(policy=Policy(add="review", new_tables="review"))
    world.change(schema)
    scratch(PostgresDatabase, schema)

    def impact(statement):
        outcome = cli("impact", world.name, "--scratch", "scratch", "--sql", migration(statement), "--json")
        world.sql(statement)
        return outcome.code, {name: (i["action"], i["waiting_columns"]) for name, i in by_table(outcome).items()}

    assert impact("ALTER TABLE t ADD ssn text") == (0, {"t": ("none", ["ssn"])})
    world.sync()
    assert impact("CREATE TABLE kyc (passport text)") == (1, {"kyc": ("await_approval", [])})


def test_hashed_columns_are_foretold_without_the_key(make_world, scratch, migration, cli, monkeypatch):
    world, schema = make_world(target="sqlite"), "CREATE TABLE t (id int PRIMARY KEY, email text)"
    use_key(monkeypatch)
    world.subscribe(hash_key_conn_id="pepper", overrides={"*": TableOptions(hash_columns=["*email*"])})
    world.change(schema)
    monkeypatch.delenv("AIRFLOW_CONN_PEPPER")
    scratch(PostgresDatabase, schema)
    file = migration("ALTER TABLE t RENAME email TO login; ALTER TABLE t ADD email2 text DEFAULT 'hush'")
    outcome = cli("impact", world.name, "--scratch", "scratch", "--sql", file, "--json")
    assert actions(by_table(outcome)) == {"t": "alter"} and "hush" not in str(outcome.data)
