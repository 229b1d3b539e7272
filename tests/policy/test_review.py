"""What is new waits for a person: columns under add="review", and tables under new_tables="review"."""

import hmac
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.engine import applying
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.notices import notices_of
from airflow_ddl_provider.model.states import Severity
from tests.policy.helpers import change, events, loads, names, places_holding, start, state
from tests.test_sql_files import Files

SECRET = "hunter2-secret"
REVIEW = Policy(add="review")
TABLES = Policy(new_tables="review")


@pytest.fixture
def leaks(caplog):
    def find(world):
        assert "Loaded" in caplog.text
        shown = f"{caplog.text} {world.hook.plan()!r}"
        return places_holding(world.target, SECRET) + places_holding(world.ledger, SECRET) + ["log"] * (SECRET in shown)

    return find


def status(world, table="t"):
    return next(item for item in world.hook.status() if item.table == world.source.qualify(table))


def held(world, table="t"):
    return {column.name: column.state for column in status(world, table).held_columns}


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_new_column_waits_while_rows_flow_and_a_reload_or_a_lost_ledger_admits_nothing(world, leaks):
    start(world, policy=REVIEW)
    world.sql(f"ALTER TABLE t ADD ssn text DEFAULT '{SECRET}', ADD tier int DEFAULT 5, ADD late int")
    [plan] = world.hook.plan()
    assert (plan.action, plan.statements, plan.waiting_columns) == ("none", (), ("ssn", "tier", "late"))
    change(world, f"INSERT INTO t VALUES (3, 30, 'z', '{SECRET}!', 6, 7)")
    assert (state(world), sorted(world.target.rows("t"))) == ("active", [(1, 10, "x"), (2, 10, "x"), (3, 30, "z")])
    assert world.reason("t") == "Columns ssn, tier, late wait for review, and are not copied."
    assert [result.ok for result in world.hook.verify()] == [True]
    with pytest.raises(InvalidRequest, match="name them"):
        world.hook.approve("public.t")
    with pytest.raises(InvalidRequest, match=r"No column tiers .* Did you mean tier\? Nothing was done"):
        world.hook.approve("public.t", columns=["ssn", "tiers"])

    world.hook.reject("public.t", columns=["ssn"])
    world.hook.approve("public.t", columns=["tier"])
    world.sync()
    assert sorted(world.target.rows("t")) == [(1, 10, "x", 5), (2, 10, "x", 5), (3, 30, "z", 6)]
    assert [len(events(world, f"column_{kind}")) for kind in ("waiting", "admitted", "rejected")] == [3, 1, 1]
    world.hook.reload("public.t")
    world.hook.teardown()
    change(world, "ALTER TABLE t RENAME ssn TO tax_id", f"ALTER TABLE t ADD pin text DEFAULT '{SECRET}'")
    assert held(world) == {"tax_id": "rejected", "late": "waiting", "pin": "waiting"}
    assert (state(world), names(world), leaks(world)) == ("active", {"id", "a", "b", "tier"}, [])

    world.subscribe(policy=Policy(add="perform"))
    change(world, "ALTER TABLE t DROP pin")
    assert (held(world), names(world), leaks(world)) == ({"tax_id": "rejected"}, {"id", "a", "b", "tier", "late"}, [])
    world.hook.approve("public.t", columns="tax_id")
    world.settle()
    assert leaks(world) and held(world) == {}


@pytest.mark.parametrize("mode", ["on_demand", "stop", "off"])
def test_under_every_mode_a_column_waits_and_is_admitted_with_no_read_if_no_row_has_changed(pg, mode):
    start(pg, policy=Policy(add="review", mode=mode))
    change(pg, "ALTER TABLE t ADD tier int DEFAULT 5, ADD note text")
    assert state(pg) == "active"
    pg.hook.approve("public.t", columns=["tier", "note"])
    pg.settle("UPDATE t SET note = 'n' WHERE id = 1")
    assert loads(pg) == 1


def test_a_column_is_filled_from_the_source_whatever_gave_it_values_while_it_waited(pg):
    start(pg, policy=REVIEW)
    for number, (definition, later) in enumerate(
        [
            ("int", "UPDATE t SET c = 1 WHERE id = 1"),
            ("int DEFAULT 5", "VACUUM FULL t"),
            ("int", "ALTER TABLE t ALTER c TYPE int USING id"),
            ("float DEFAULT random()", "ANALYZE t"),
        ]
    ):
        change(pg, f"ALTER TABLE t ADD c {definition}")
        change(pg, later)
        pg.hook.approve("public.t", columns=["c"])
        pg.settle()
        pg.settle(f"ALTER TABLE t RENAME c TO c{number}")


def test_an_answer_is_about_the_column_that_was_shown(pg, leaks):
    start(pg, policy=REVIEW)
    change(pg, "ALTER TABLE t ADD x text, ADD y text, ADD z int")
    shown = status(pg).held_columns
    pg.hook.approve("public.t", columns=["x", "z"])
    pg.hook.reject("public.t", columns=["z"])
    change(
        pg,
        f"ALTER TABLE t DROP x; ALTER TABLE t ADD x text DEFAULT '{SECRET}'",
        f"ALTER TABLE t RENAME y TO w; ALTER TABLE t ADD y text DEFAULT '{SECRET}'",
    )
    for column in shown[:2]:
        with pytest.raises(InvalidRequest, match="too late"):
            pg.hook.approve("public.t", columns=[column])
    pg.target.sql("DROP TABLE t")
    change(pg, "UPDATE t SET a = 11")
    assert held(pg) == {"w": "waiting", "x": "waiting", "y": "waiting", "z": "rejected"}
    assert (state(pg), names(pg), leaks(pg)) == ("active", {"id", "a", "b"}, [])


def test_options_take_a_column_off_the_list_or_put_it_there_and_admit_none(pg, leaks):
    def excluding(*columns):
        return {"policy": REVIEW, "overrides": {"public.t": TableOptions(exclude_columns=columns)}}

    start(pg, values=f"10, '{SECRET}'", **excluding("b"))
    change(pg, f"ALTER TABLE t ADD c text DEFAULT '{SECRET}'")
    pg.subscribe(**excluding("c"))
    pg.sync()
    assert held(pg) == {"b": "waiting"}
    pg.subscribe(policy=Policy(add="ignore"))
    pg.sync()
    assert (held(pg), names(pg), leaks(pg)) == ({"b": "waiting"}, {"id", "a"}, [])


def test_a_waiting_column_that_is_hashed_goes_on_waiting_and_comes_in_hashed(pg, leaks, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_PEPPER", '{"conn_type": "generic", "password": "key"}')
    start(pg, policy=REVIEW)
    change(pg, f"ALTER TABLE t ADD c text DEFAULT '{SECRET}'")
    pg.subscribe(policy=REVIEW, hash_key_conn_id="pepper", overrides={"public.t": TableOptions(hash_columns=["c"])})
    pg.sync()
    assert (held(pg), names(pg)) == ({"c": "waiting"}, {"id", "a", "b"})
    pg.hook.approve("public.t", columns=["c"])
    pg.sync()
    hashed = hmac.new(b"key", SECRET.encode(), "sha256").hexdigest()
    assert ([row[-1] for row in pg.target.rows("t")], leaks(pg)) == ([hashed] * 2, [])


def test_a_ledger_that_is_restored_to_before_a_rejection_admits_nothing(lite):
    start(lite)
    with closing(sqlite3.connect(lite.ledger.path)) as ledger, closing(sqlite3.connect(":memory:")) as backup:
        ledger.backup(backup)
        lite.subscribe(policy=REVIEW)
        change(lite, f"ALTER TABLE t ADD c text DEFAULT '{SECRET}'")
        lite.hook.reject("main.t", columns=["c"])
        lite.sync()
        backup.backup(ledger)
    lite.subscribe()
    lite.sync()
    assert (state(lite), held(lite), names(lite)) == ("active", {"c": "rejected"}, {"id", "a", "b"})


def test_a_swapped_table_and_a_detached_partition_have_only_the_admitted_names(pg, leaks):
    pg.sql("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT")
    start(pg, "t", "u", policy=REVIEW)
    change(pg, f"INSERT INTO p VALUES (1); ALTER TABLE p ADD ssn text DEFAULT '{SECRET}'")
    copy = f"CREATE TABLE n AS SELECT id, '{SECRET}' AS ssn, a FROM t; ALTER TABLE n ADD PRIMARY KEY (id)"
    change(
        pg,
        f"{copy}; DROP TABLE u; ALTER TABLE n RENAME TO u",
        f"{copy}; ALTER TABLE t RENAME TO old; ALTER TABLE n RENAME TO t",
        "ALTER TABLE p DETACH PARTITION p1",
    )
    for table in ("t", "u", "p1"):
        assert (state(pg, table), held(pg, table)) == ("active", {"ssn": "waiting"})
    assert leaks(pg) == []


def test_a_new_key_column_holds_the_whole_table(pg, leaks):
    start(pg, policy=REVIEW)
    change(
        pg, f"ALTER TABLE t ADD k text DEFAULT '{SECRET}', ADD c int, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, k)"
    )
    change(pg, "UPDATE t SET a = 11")
    pg.hook.reload("public.t")
    assert (state(pg), leaks(pg)) == ("awaiting_approval", [])
    pg.hook.approve("public.t")
    change(pg, f"ALTER TABLE t DROP k, ADD k text DEFAULT '{SECRET}', ADD PRIMARY KEY (id, k)")
    assert (state(pg), leaks(pg)) == ("awaiting_approval", [])
    pg.hook.approve("public.t")
    pg.sync()
    change(pg, "UPDATE t SET a = 12")
    assert (state(pg), held(pg)) == ("active", {"c": "waiting"})
    assert sorted(pg.target.rows("t")) == [(1, 12, "x", SECRET), (2, 12, "x", SECRET)]


def test_a_column_that_comes_after_a_table_s_approval_or_during_its_load_waits(lake, leaks):
    lake.configure(range_megabytes=0.03)
    start(lake, policy=Policy(add="review", new_tables="review"))
    change(lake, "CREATE TABLE n (id int PRIMARY KEY); INSERT INTO n SELECT generate_series(1, 1500); ANALYZE n")
    change(lake, "ALTER TABLE n ADD shown int")
    assert "id, shown" in lake.reason("n")
    lake.hook.approve("public.n")
    lake.sql(f"ALTER TABLE n ADD x text DEFAULT '{SECRET}'")
    lake.hook.sync(run_loads=False)
    first, *rest = lake.hook.pending_ranges()
    lake.hook.load_range(first)
    lake.sql(f"ALTER TABLE n ADD y text DEFAULT '{SECRET}'")
    lake.hook.load_range(rest[0])
    lake.sync()
    assert (state(lake, "n"), names(lake, "n"), leaks(lake)) == ("active", {"id", "shown"}, [])
    assert held(lake, "n") == {"x": "waiting", "y": "waiting"}


def test_without_column_ids_only_a_proven_rename_is_followed(lite, leaks):
    lite.sql("CREATE TABLE t (id int PRIMARY KEY, mail text, flag int)")
    lite.sql("INSERT INTO t VALUES (1, 'ann@x', 0), (2, 'bob@x', 0), (3, 'cy@x', 1)")
    lite.subscribe(policy=REVIEW)
    lite.sync()
    change(lite, "ALTER TABLE t RENAME mail TO email", "ALTER TABLE t RENAME flag TO vip")
    assert (held(lite), names(lite)) == ({"vip": "waiting"}, {"id", "email", "flag"})
    assert len(events(lite, "column_waiting")) == 1
    change(lite, f"ALTER TABLE t ADD ssn text DEFAULT '{SECRET}'")
    change(lite, "ALTER TABLE t RENAME TO u", "UPDATE u SET vip = 1")
    assert (held(lite, "u"), leaks(lite)) == ({"vip": "waiting", "ssn": "waiting"}, [])
    change(lite, "ALTER TABLE u DROP email", "ALTER TABLE u RENAME ssn TO email")
    assert (state(lite, "u"), leaks(lite)) == ("awaiting_approval", [])


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_a_new_table_waits_until_its_plan_is_approved(world, leaks):
    def create(table):
        return f"CREATE TABLE {table} (passport text PRIMARY KEY); INSERT INTO {table} VALUES ('{SECRET}')"

    world.configure(new_tables="review")
    start(world, "t", "u", "back")
    change(world, create("kyc"), "ALTER TABLE t RENAME TO renamed", "DROP TABLE back")
    change(world, f"INSERT INTO kyc VALUES ('{SECRET}2')", create("back"), f"DROP TABLE u; {create('u')}")
    change(world, f"INSERT INTO back VALUES ('{SECRET}2')", create("t"))
    world.hook.reload(["public.kyc", "public.back"])
    waiting = dict.fromkeys(["public.kyc", "public.back", "public.u", "public.t"], "awaiting_approval")
    assert (world.states(), leaks(world)) == (waiting | {"public.renamed": "active"}, [])
    world.hook.teardown()
    world.sync()
    assert (world.states(), leaks(world)) == (waiting | {"public.renamed": "active"}, [])

    world.hook.approve(["public.kyc", "public.back"])
    world.hook.reject("public.u")
    world.sync()
    change(world, "INSERT INTO kyc VALUES ('3')")
    world.assert_equal("kyc", "back")
    world.configure(new_tables="perform")
    world.sync()
    assert (state(world, "t"), state(world, "u")) == ("active", "suspended")


def test_a_rebuilt_table_is_not_new_but_a_detached_partition_or_a_waiting_table_under_its_name_is(pg):
    pg.sql("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT")
    start(pg, policy=TABLES)
    pg.settle("CREATE TABLE n (LIKE t INCLUDING ALL); DROP TABLE t; ALTER TABLE n RENAME TO t")
    change(pg, "CREATE TABLE n (LIKE t INCLUDING ALL)", "ALTER TABLE p DETACH PARTITION p1")
    change(pg, "DROP TABLE t; ALTER TABLE n RENAME TO t")
    assert pg.states() == {"public.p": "active", "public.p1": "awaiting_approval", "public.t": "awaiting_approval"}


def test_mysql_follows_a_waiting_column_through_a_rename(make_world, leaks):
    world = make_world(source="mysql", target="sqlite")
    start(world, policy=REVIEW)
    change(world, f"ALTER TABLE t ADD ssn varchar(30) DEFAULT '{SECRET}'")
    change(world, "ALTER TABLE t RENAME COLUMN b TO c", "ALTER TABLE t RENAME COLUMN ssn TO b")
    assert (held(world), names(world), leaks(world)) == ({"b": "waiting"}, {"id", "a", "c"}, [])
    world.hook.approve(world.source.qualify("t"), columns=["b"])
    world.sync()
    assert sorted(world.target.rows("t")) == [(1, 10, "x", SECRET), (2, 10, "x", SECRET)]


def test_neither_a_purge_nor_an_erasure_nor_a_resume_lets_in_what_waits(lite, leaks):
    excluding = {"main.u": TableOptions(exclude_columns=["ss*"])}
    start(lite, "t", "u", "back", policy=Policy(add="review", new_tables="review"), overrides=excluding)
    lite.hook.suspend(["main.t", "main.u"])
    change(lite, "DROP TABLE back", *(f"ALTER TABLE {table} ADD ssn text DEFAULT '{SECRET}'" for table in "tu"))
    change(
        lite,
        f"CREATE TABLE back (id int PRIMARY KEY, a int, b text); INSERT INTO back VALUES (1, 10, '{SECRET}')",
        *(f"ALTER TABLE {table} DROP b; ALTER TABLE {table} RENAME ssn TO b" for table in "tu"),
    )
    with pytest.raises(InvalidRequest, match="its columns have changed"):
        lite.hook.erase("main.t", [1])
    assert (lite.hook.erase("main.back", [1]).removed, leaks(lite)) == (1, [])
    lite.hook.purge("*")
    lite.hook.resume("*")
    lite.sync()
    assert (set(lite.states().values()), leaks(lite)) == ({"awaiting_approval"}, [])
    lite.hook.approve("main.back")
    lite.sync()
    assert lite.target.rows("back") == [(1, 10, SECRET)]


def test_without_table_ids_a_waiting_table_goes_on_waiting_under_a_copied_one_s_name(lite, leaks):
    start(lite, "t", "u", "back", "stays", policy=TABLES)
    lite.hook.suspend(["main.back", "main.stays"])
    change(lite, "DROP TABLE back")
    change(lite, f"CREATE TABLE back (id int PRIMARY KEY, a int, b text); INSERT INTO back VALUES (1, 1, '{SECRET}')")
    lite.hook.resume("*")
    lite.sync()
    assert (state(lite, "back"), state(lite, "stays")) == ("awaiting_approval", "active")
    change(lite, f"CREATE TABLE n (id int PRIMARY KEY, passport text); INSERT INTO n VALUES (1, '{SECRET}')")
    change(lite, "DROP TABLE t; ALTER TABLE n RENAME TO t", "ALTER TABLE u ADD c int")
    assert (state(lite), state(lite, "u"), leaks(lite)) == ("awaiting_approval", "active", [])


def test_a_table_that_was_replaced_while_it_was_not_subscribed_is_new(pg):
    start(pg, "t", "u", "same", policy=TABLES)
    pg.subscribe(policy=TABLES, exclude=["public.u", "public.same"])
    change(pg, "DROP TABLE u; CREATE TABLE u (passport text PRIMARY KEY)")
    pg.subscribe(policy=TABLES)
    pg.sync()
    assert (state(pg, "u"), state(pg, "same")) == ("awaiting_approval", "active")


def test_sql_files_take_only_what_is_admitted_through_kills_after_a_commit(make_world, tmp_path, monkeypatch):
    world = make_world(source="postgres", target="sqlite")
    files = Files(world, tmp_path / "files", "sqlite")

    def killed_cycle():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(applying, "record", Mock(side_effect=KeyboardInterrupt))
            world.sync()

    start(world, policy=Policy(add="review", new_tables="review"))
    world.sql(f"ALTER TABLE t ADD ssn text DEFAULT '{SECRET}', ADD tier int DEFAULT 5")
    world.sql("CREATE TABLE n (id int PRIMARY KEY); INSERT INTO n VALUES (1)")
    killed_cycle()
    world.hook.approve("public.t", columns=["tier"])
    killed_cycle()
    world.hook.reject("public.t", columns=["tier"])
    world.hook.approve("public.n")
    killed_cycle()
    change(world, "INSERT INTO t (id) VALUES (3)")
    assert (set(world.states().values()), held(world)) == ({"active"}, {"ssn": "waiting"})
    [late] = events(world, "not_applied")
    assert "column tier was not applied" in late.message
    assert not any(SECRET.encode() in path.read_bytes() for path in files.folder.rglob("*") if path.is_file())
    told = notices_of(events(world), Severity.WARNING)
    assert [notice.message.split()[1] for notice in told if notice.kind == "column_waiting"] == ["ssn", "tier"]
    world.hook.approve("public.t", columns=["ssn"])
    world.sync()
    files.replay()


@pytest.mark.parametrize(
    ("source", "target"), [("sqlite", "iceberg"), pytest.param("mysql", "postgres", marks=pytest.mark.long)]
)
def test_a_dropped_table_that_returns_is_new_even_after_a_lost_ledger(make_world, source, target):
    world = make_world(source=source, target=target)
    table = "CREATE TABLE t (id int PRIMARY KEY, v varchar(9))"
    world.subscribe(policy=Policy(new_tables="review"))
    world.settle(table, "INSERT INTO t VALUES (1, 'a')")
    world.change("DROP TABLE t")
    world.change(table, "INSERT INTO t VALUES (1, 'a')")
    world.hook.teardown()
    world.sync()
    assert list(world.states().values()) == ["awaiting_approval"]
    world.hook.approve("*")
    world.settle()
    world.change("DROP TABLE t")
    world.change(table, "INSERT INTO t VALUES (1, 'a')")
    world.hook.approve("*")
    world.settle()
    # Once it is approved and copied, it is new no more.
    world.hook.teardown()
    world.settle("INSERT INTO t VALUES (2, 'b')")


def test_a_copy_that_is_dropped_with_its_source_table_is_looked_for_once(lite, monkeypatch):
    lite.subscribe(policy=Policy(new_tables="review"))
    lite.settle("CREATE TABLE t (id int PRIMARY KEY)")
    lite.target.sql("DROP TABLE t")
    lite.change("DROP TABLE t")
    looks = []
    monkeypatch.setattr("airflow_ddl_provider.engine.removal.located", lambda *arguments: looks.append(arguments))
    lite.sync()
    assert (lite.states(), looks) == ({"main.t": "dropped"}, [])
    assert "drop_not_noted" not in [event.kind for event in lite.hook.events()]


def test_a_drop_that_cannot_be_noted_warns_once_and_is_noted_later(lite):
    table = "CREATE TABLE t (id int PRIMARY KEY, v text)"
    lite.subscribe(policy=TABLES)
    lite.settle(table)
    lite.target.sql("ALTER TABLE t RENAME v TO w")
    lite.change("DROP TABLE t")
    lite.sync()
    (warning,) = [event for event in lite.hook.events() if event.kind == "drop_not_noted"]
    assert (warning.table, warning.severity) == ("main.t", Severity.WARNING)
    assert "Undo that change" in warning.message
    lite.target.sql("ALTER TABLE t RENAME w TO v")
    lite.sync()
    lite.hook.teardown()
    lite.change(table)
    assert lite.states() == {"main.t": "awaiting_approval"}
