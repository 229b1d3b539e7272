"""Hashed columns: their values, and what becomes of a copy when the hashing begins, ends or takes another key."""

import subprocess

import pyarrow as pa
import pytest

from airflow_ddl_provider import Policy, Subscription, TableOptions
from airflow_ddl_provider.model import hashing
from airflow_ddl_provider.model.types import TEXT
from airflow_ddl_provider.rows import hashing as rows_hashing
from airflow_ddl_provider.sources.postgres.masking import Masker
from tests.support import leaks
from tests.support.hashes import KEY, hashed, use_key
from tests.test_sql_files import Files

ADDRESS = "Åsa.o'neil@example.com"
UUID = "0e37df36-f698-11e6-8dd4-cb9ced3df976"
EVERY_TARGET = ["iceberg", "postgres", "sqlite", "mysql", "duckdb"]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    use_key(monkeypatch)


def hash_(world, *columns, table="*", subscription=None, **options):
    overrides = {table: TableOptions(hash_columns=columns, **options)}
    world.subscribe(hash_key_conn_id="pepper", overrides=overrides, **subscription or {})


def run(world, *statements):
    """Runs the statements and a cycle. The oracle stays out of it, since it knows no hashes."""
    for statement in statements:
        world.source.sql(statement)
    world.hook.sync()


def settle(world, *statements):
    run(world, *statements)
    assert [(s.table, s.reason) for s in world.hook.status() if s.state != "active"] == []
    assert [item.summary for item in world.hook.verify() if not item.ok] == []


def messages(world, kind):
    return [event.message for event in world.hook.events() if event.kind == kind]


def openssl(text):
    command = ["openssl", "dgst", "-sha256", "-hmac", KEY]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout.split()[-1].decode()


@pytest.mark.parametrize(
    ("source_kind", "target_kind", "types"),
    [
        ("postgres", "postgres", ("bigint", "uuid", "char(8)")),
        ("mysql", "iceberg", ("int(6) zerofill", "char(36)", "char(8)")),
        ("sqlite", "sqlite", ("integer", "text", "char(8)")),
    ],
)
def test_every_source_gives_the_hash_that_openssl_gives(world, types):
    world.configure(range_megabytes=0.004)
    world.source.sql("CREATE TABLE t (id int PRIMARY KEY, email text, n {}, u {}, c {})".format(*types))
    address = ADDRESS.replace("'", "''")
    world.source.sql(f"INSERT INTO t VALUES (1, '{address}', 42, '{UUID}', 'ab'), (2, '', NULL, NULL, NULL)")
    hash_(world, "*MAIL", "n", "u", "c")
    settle(world)
    settle(world, "INSERT INTO t SELECT 3, email, n, u, c FROM t WHERE id = 1")
    full = tuple(map(openssl, (ADDRESS, "42", UUID, "ab")))
    assert world.target.rows("t") == [(1, *full), (2, openssl(""), None, None, None), (3, *full)]
    settle(world, "ALTER TABLE t ADD mail varchar(9) DEFAULT 'hush-mail'")
    assert world.target.rows("t", "mail") == [(hashed("hush-mail"),)] * 3
    assert not leaks.marked(leaks.stored_by(world.ledger) | leaks.stored_by(world.target))


@pytest.mark.parametrize("secret", ["k", "k" * 64, "k" * 65])
def test_a_column_hashes_as_the_standard_library_does_under_a_key_of_any_length(secret):
    key, texts = hashing.HashKey(secret.encode(), "salt"), ["skipped", "a", None, "", "é" * 100, "a"]
    for values in (texts[1:], [None], []):
        array = pa.array(["skipped", *values], pa.large_string()).slice(1)
        assert rows_hashing.hashed(array, TEXT, key).to_pylist() == [hashed(text, secret) for text in values]
    assert key.has(hashing.HashKey(secret.encode(), "another:salt").fingerprint)
    assert repr(key) == "HashKey(salt='salt')"


@pytest.mark.parametrize("target_kind", EVERY_TARGET)
def test_turning_a_hash_on_converts_keys_kept_values_and_deleted_rows_and_a_new_key_gives_them_up(world, monkeypatch):
    soft = {"deleted_flag": "gone", "synced_at": "at", "policy": Policy(modify="ignore", incompatible="error")}
    world.source.sql(
        "CREATE TABLE t (email varchar(40) PRIMARY KEY, phone int NOT NULL, old_email text, note text);"
        "INSERT INTO t VALUES ('a@x', 1, 'a@old', 'n1'), ('b@x', 2, 'b@old', 'n2');"
        "CREATE TABLE u (id int PRIMARY KEY, email text NOT NULL); INSERT INTO u VALUES (1, 'a@x'), (2, 'b@x')"
    )
    hash_(world, **soft)
    run(world)
    run(world, "ALTER TABLE t DROP old_email, DROP note", "DELETE FROM t WHERE phone = 2; DELETE FROM u WHERE id = 2")
    times = world.target.rows("u", "at")
    hash_(world, "*email", "phone", **soft)
    settle(world)

    def rows(table, *columns):
        return {(*row[:-1], bool(row[-1])) for row in world.target.rows(table, *columns, "gone")}

    assert rows("t", "email", "phone", "old_email", "note") == {
        (hashed("a@x"), hashed(1), hashed("a@old"), "n1", False),
        (hashed("b@x"), hashed(2), hashed("b@old"), "n2", True),
    }
    assert rows("u", "id", "email") == {(1, hashed("a@x"), False), (2, hashed("b@x"), True)}
    assert min(world.target.rows("u", "at")) > max(times)
    assert not messages(world, "kept_aside")
    assert sum("purge the table" in message for message in messages(world, "note")) == 2

    use_key(monkeypatch, "another")
    settle(world)
    assert rows("t", "email", "phone", "old_email") == {(hashed("a@x", "another"), hashed(1, "another"), None, False)}
    assert rows("u", "id", "email") == {(1, hashed("a@x", "another"), False), (2, None, True)}
    # No key links the kept notes to their rows any more.
    assert len(messages(world, "kept_aside")) == 1

    run(world, "DELETE FROM u; INSERT INTO u VALUES (3, 'c@x')")
    hash_(world, **soft)
    settle(world)
    assert rows("t", "email", "phone") == {("a@x", 1, False)}
    assert rows("u", "id", "email", "email__dropped_1") == {
        (1, None, hashed("a@x", "another"), True),
        (2, None, None, True),
        (3, "c@x", hashed("c@x", "another"), False),
    }


@pytest.mark.parametrize("target_kind", EVERY_TARGET)
def test_kept_values_follow_their_rows_to_hashed_keys_in_a_load_by_ranges(world):
    world.source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, fax text, note text);"
        "INSERT INTO t SELECT n, n, 'f' || n, 'n' || n FROM generate_series(1, 300) n"
    )
    run(world)
    run(world, "ALTER TABLE t DROP fax, DROP note")
    world.configure(range_megabytes=0.01)
    hash_(world, "id", "fax", table="public.t")
    settle(world, "ALTER TABLE t ADD w int NOT NULL DEFAULT 7")
    settle(world, "DELETE FROM t WHERE id = 1; UPDATE t SET v = 0 WHERE id = 2")
    expected = [(hashed(n), n * (n > 2), hashed(f"f{n}"), f"n{n}", 7) for n in range(2, 301)]
    assert world.target.rows("t", "id", "v", "fax", "note", "w") == sorted(expected)
    assert not messages(world, "kept_aside")


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_rows_that_pass_unparsed_get_the_hashes_of_their_texts(world, monkeypatch):
    masked, unparsed = [], Masker.masked
    monkeypatch.setattr(Masker, "masked", lambda self, batch: masked.append(len(batch)) or unparsed(self, batch))
    world.configure(range_megabytes=0.02)
    world.source.sql(
        "CREATE TYPE pair AS (a int, b int); CREATE DOMAIN code AS char(5); CREATE TABLE t (id int PRIMARY KEY, "
        "clear text, h1 text, h2 bool, h3 inet, h4 pair, h5 code, h6 bytea, h7 timestamptz, h8 int[], h9 float8);"
        "INSERT INTO t SELECT n, 'c', 'é ', true, '10.0.0.1', ROW(NULL, NULL)::pair, 'ab', 'x', '2020-01-02 03:04Z', "
        "'{1}', 0.1 FROM generate_series(1, 300) n; INSERT INTO t (id, h1) VALUES (0, ''), (301, NULL)"
    )
    hash_(world, "h?")
    settle(world)
    texts = ["é ", "t", "10.0.0.1", "(,)", "ab", "\\x78", "2020-01-02 03:04:00+00", "{1}", "0.1"]
    full = [(n, "c", *map(hashed, texts)) for n in range(1, 301)]
    assert world.target.rows("t") == [(0, None, hashed(""), *[None] * 8), *full, (301, *[None] * 10)]
    assert sum(masked) == 302


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_range_that_was_planned_before_the_hash_is_not_staged(world):
    world.configure(range_megabytes=0.01)
    world.source.sql("CREATE TABLE t (id int PRIMARY KEY, email text)")
    world.source.sql("INSERT INTO t SELECT n, n FROM generate_series(1, 300) n")
    world.hook.sync(run_loads=False)
    ranges = world.hook.pending_ranges()
    hash_(world, "*mail")
    assert ranges and [world.hook.load_range(ref) for ref in ranges] == [None] * len(ranges)
    settle(world)
    assert world.target.rows("t") == [(n, hashed(n)) for n in range(1, 301)]


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_hash_follows_its_column_and_covers_defaults_messages_and_verify(world, caplog):
    world.source.sql("CREATE TABLE t (email text PRIMARY KEY, n int, v text); INSERT INTO t VALUES ('hush@x', 5, '1')")
    hash_(world, "*email*", "n", types={"v": "integer"})
    settle(world)
    world.source.sql("ALTER TABLE t RENAME email TO login; ALTER TABLE t ADD email2 char(9) DEFAULT 'hush@y'")
    shown = [world.hook.plan()]
    settle(world)
    assert world.target.rows("t") == [(hashed("hush@x"), hashed(5), 1, hashed("hush@y"))]
    assert world.loads()["public.t"] == 1
    settle(world, "ALTER TABLE t ALTER n TYPE numeric(4,1)", "ALTER TABLE t DROP email2")
    assert world.target.rows("t") == [(hashed("hush@x"), hashed("5.0"), 1, hashed("hush@y"))]

    from airflow_ddl_provider.operators.lineage import lineage

    fields = lineage(world.subscription, ["public.t"]).outputs[0].facets["columnLineage"].fields
    masked = {name: [t.masking for t in field.inputFields[0].transformations] for name, field in fields.items()}
    assert masked == {"login": [True], "n": [True], "v": []}

    world.target.sql("UPDATE t SET v = 9")
    [result] = world.hook.verify(repair=True)
    assert result.repaired and result.keys == ((hashed("hush@x"),),)
    assert world.target.rows("t", "v") == [(1,)]
    run(world, "UPDATE t SET v = 'x'")
    assert f"the hash of login = {hashed('hush@x')}" in world.reason("t")
    shown += [world.hook.status(), world.hook.events(), caplog.text, world.target.sql("SELECT * FROM _ddl_stamps")]
    assert "hush" not in str(shown) and KEY not in str(shown)


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_view_and_the_statistics_hold_only_hashes_once_the_waiting_plan_is_approved(world):
    world.source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t SELECT n, 'hush' FROM generate_series(1, 9) n"
    )
    run(world)
    world.target.sql(f"CREATE VIEW emails AS SELECT email FROM t; ALTER VIEW emails OWNER TO {world.target.role}")
    [(file,)] = world.target.sql("SELECT pg_relation_filenode('t')")
    hash_(world, "email", policy=Policy(mode="on_demand"))
    assert "A cycle must bring it up to date" in world.hook.verify()[0].skipped
    run(world, "INSERT INTO t VALUES (10, 'hush-later')")
    assert world.states() == {"public.t": "awaiting_approval"} and len(world.target.rows("t")) == 9
    world.hook.approve("public.t")
    settle(world)
    assert set(world.target.sql("SELECT * FROM emails")) == {(hashed("hush"),), (hashed("hush-later"),)}
    assert "hush" not in str(world.target.sql("SELECT s::text FROM pg_stats s WHERE tablename = 't'"))
    assert world.target.sql("SELECT pg_relation_filenode('t')") != [(file,)]


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_table_that_is_used_as_it_is_gets_hashes_with_no_ddl_or_an_error(world):
    world.source.sql("CREATE TABLE t (email text PRIMARY KEY, n int); INSERT INTO t VALUES ('a@x', 1), ('b@x', 2)")
    world.target.sql(
        "CREATE TABLE t (email varchar(64) PRIMARY KEY, n int, mine text);"
        f"INSERT INTO t VALUES ('a@x', 1, 'clear'), ('{hashed('b@x')}', 2, 'hashed');"
        f"ALTER TABLE t OWNER TO {world.target.role}"
    )
    hash_(world, "email", "n", subscription={"existing": "use"})
    run(world)
    assert "Column n is to be hashed, but it is integer in the target" in world.reason("t")
    hash_(world, "email", subscription={"existing": "use"})
    assert world.hook.plan()[0].statements == ('DELETE FROM "public"."t"',)
    settle(world)
    assert set(world.target.rows("t")) == {(hashed("a@x"), 1, "clear"), (hashed("b@x"), 2, "hashed")}


@pytest.mark.parametrize(("source_kind", "target_kind"), [("sqlite", "sqlite")])
def test_with_no_ids_a_hash_follows_a_proven_rename_and_any_other_waits(world):
    values = ", ".join(f"({n}, 'm{n}')" for n in range(6))
    for table in "tu":
        world.source.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, email text); INSERT INTO {table} VALUES {values}")
    hash_(world, "email*")
    settle(world)
    renames = [f"ALTER TABLE {table} RENAME email TO contact" for table in "tu"]
    run(world, *renames, "UPDATE u SET contact = 'new' || id")
    assert world.states() == {"main.t": "active", "main.u": "awaiting_approval"}
    assert "excluded or hashed" in world.reason("u")
    hash_(world, "email*", "contact")
    settle(world)
    settle(world, "ALTER TABLE t RENAME contact TO email_2", "UPDATE t SET email_2 = 'third'")
    assert world.target.rows("u", "id", "contact") == [(n, hashed(f"new{n}")) for n in range(6)]
    assert world.target.rows("t", "contact", "email_2") == sorted((hashed(f"m{n}"), hashed("third")) for n in range(6))


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_hash_holds_across_partitions_and_inheritance(world):
    world.source.sql(
        "CREATE TABLE p (id int PRIMARY KEY, email text) PARTITION BY RANGE (id);"
        "CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (9); INSERT INTO p VALUES (1, 'a@x');"
        "CREATE TABLE parent (id int, email text); CREATE TABLE child () INHERITS (parent)"
    )
    options = TableOptions(hash_columns=["email"])
    world.subscribe(hash_key_conn_id="pepper", overrides={"public.p": options, "public.child": options})
    run(world)
    run(world, "ALTER TABLE p DETACH PARTITION p1", "ALTER TABLE p1 RENAME email TO contact")
    assert world.target.rows("p1") == [(1, hashed("a@x"))]
    assert "Column email is hashed for public.child" in world.reason("parent")


@pytest.mark.parametrize(("source_kind", "target_kind"), [("sqlite", "sqlite")])
def test_bad_input_copies_nothing_of_the_table_and_says_why(world, monkeypatch):
    with pytest.raises(ValueError, match="hash_key_conn_id"):
        overrides = {"*": TableOptions(hash_columns=["email"])}
        Subscription(name="s", source_conn_id="a", target_conn_id="b", tables=["*"], overrides=overrides)
    world.source.sql("CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'a@x')")
    world.source.sql("CREATE TABLE plain (id int PRIMARY KEY)")
    for table, column, key, cause in [
        ("main.t", "emial", KEY, "name a column emial, which it does not have. Did you mean email?"),
        ("main.T", "*mail", KEY, "email is hashed for main.T, which matches no table"),
        ("*", "email", " ", "Connection pepper has no password"),
        ("*", "email", None, "Airflow has no connection pepper"),
    ]:
        use_key(monkeypatch, key) if key else monkeypatch.delenv("AIRFLOW_CONN_PEPPER")
        hash_(world, column, table=table)
        run(world)
        assert cause in world.reason("t") and world.target.tables() == ["main.plain"]
    use_key(monkeypatch)
    settle(world)
    use_key(monkeypatch, "")
    run(world, "INSERT INTO t VALUES (2, 'b@x')")
    assert world.states() == {"main.t": "error", "main.plain": "active"}
    assert any("has no password" in problem.cause for problem in world.hook.check())
    use_key(monkeypatch)
    settle(world)
    assert world.target.rows("t") == [(1, hashed("a@x")), (2, hashed("b@x"))] and world.loads()["main.t"] == 1


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_sql_files_and_the_schema_archive_bring_no_clear_value_along(world, tmp_path):
    files, archive = Files(world, tmp_path / "out", "sqlite"), tmp_path / "archive"
    archive.mkdir()
    world.source.sql("CREATE TABLE t (id int PRIMARY KEY, email text, fax text); INSERT INTO t VALUES (1, 'a@x', 'f')")
    run(world)
    run(world, "ALTER TABLE t DROP fax")
    hash_(world, "email*", "fax")
    run(world, "UPDATE t SET email = 'hush-one'")
    run(world, "ALTER TABLE t ADD email2 text DEFAULT 'hush-two'")
    assert not leaks.marked(leaks.contents(files.folder))
    for name in files.names():
        world.target.connect().executescript((files.folder / name).read_text()).connection.close()
    assert world.target.rows("t") == [(1, hashed("hush-one"), None, hashed("hush-two"))]
    assert any("kept values of fax cannot be hashed in place" in message for message in messages(world, "note"))

    world.change_connection("target")
    world.target.sql("DROP TABLE t")
    hash_(world, "email*", subscription={"schema_archive_dir": archive})
    run(world)
    (archive / "public_t.sql").write_text(statement := "ALTER TABLE t ADD email3 text DEFAULT 'hush-three'")
    settle(world, statement)
    assert world.target.rows("t", "email3") == [(hashed("hush-three"),)]
    assert not leaks.marked(leaks.stored_by(world.target) | leaks.stored_by(world.ledger))


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_a_hashed_partition_column_leaves_no_trace_after_a_purge(world):
    world.source.sql("CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'hush-one')")
    world.source.sql("CREATE TABLE n (id numeric PRIMARY KEY, v int); INSERT INTO n VALUES (1.5, 1)")
    options = {"public.t": TableOptions(partition_by=["email"]), "public.n": TableOptions(deleted_at="gone")}
    world.subscribe(overrides=options)
    run(world)
    assert leaks.marked(leaks.stored_by(world.target))
    hashes = {"public.t*": TableOptions(hash_columns=["email"]), "public.n*": TableOptions(hash_columns=["id"])}
    world.subscribe(hash_key_conn_id="pepper", overrides=options | hashes)
    run(world)
    world.hook.purge("public.t")
    assert world.target.rows("t") == [(1, hashed("hush-one"))]
    assert not leaks.marked(leaks.stored_by(world.target))
    assert not [path for path in world.target.warehouse.rglob("*") if "hush" in path.name]
    # Iceberg holds 1.500000000, whose hash no row of the source would have.
    assert "the copy does not hold the source's text" in world.reason("n")
