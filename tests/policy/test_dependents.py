"""Views, constraints and other things that people put on a PostgreSQL or SQLite target table."""

import sqlite3

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.targets.sql.target import SqlTarget
from tests.policy.helpers import as_owner, change, events, start, state
from tests.support.extra_databases import settle

SWAP = "ALTER TABLE t ADD n int; UPDATE t SET n = 99; ALTER TABLE t DROP a; ALTER TABLE t RENAME n TO a"
TRADE = "ALTER TABLE t RENAME a TO z; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME z TO b"
REBUILD = "ALTER TABLE t ADD must int NOT NULL DEFAULT 5"


@pytest.fixture(params=["postgres", "sqlite"])
def target_kind(request):
    return request.param


@pytest.fixture
def into_sqlite(make_world):
    return make_world(source="postgres", target="sqlite")


def refused(world, table="t"):
    """Returns the error that plan, check and the cycle all give, with the target's table left as it was."""
    before = list(world.target.columns(table)), world.target.rows(table)
    [plan] = world.hook.plan()
    assert plan.action == "error"
    assert plan.reason in map(str, world.hook.check())
    world.sync()
    assert (state(world, table), world.reason(table)) == ("error", plan.reason)
    assert (list(world.target.columns(table)), world.target.rows(table)) == before
    return plan.reason


@pytest.mark.parametrize(("migration", "old_name"), [(SWAP, "a__dropped_1"), (TRADE, "b")], ids=["swap", "trade"])
@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_view_never_goes_on_reading_a_column_whose_name_another_has_taken(world, migration, old_name):
    start(world, columns="a int, b int", values="10, 20")
    world.target.sql("CREATE VIEW staging AS SELECT id, a FROM t; CREATE VIEW other AS SELECT id FROM t")
    world.sql(migration)
    reason = refused(world)
    assert f"staging would go on reading the old column as {old_name}." in reason and "other" not in reason.split()
    world.target.sql("DROP VIEW staging")
    settle(world)


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_view_follows_a_rename_but_stops_a_swap_that_is_finished_in_a_later_cycle(world):
    start(world)
    world.target.sql("CREATE VIEW staging AS SELECT a FROM t")
    settle(world, "ALTER TABLE t RENAME a TO a_old; UPDATE t SET a_old = 11")
    assert world.target.sql("SELECT * FROM staging") == [(11,), (11,)]
    world.target.sql("CREATE VIEW meant AS SELECT a_old FROM t")
    settle(world, "UPDATE t SET a_old = 12")
    world.sql("ALTER TABLE t ADD a int")
    reason = refused(world)
    assert "staging would go on reading the old column as a_old" in reason and "meant" not in reason
    world.target.sql("DROP VIEW staging")
    settle(world)


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_view_never_goes_on_reading_a_table_whose_name_another_has_taken(world):
    start(world)
    world.target.sql("CREATE VIEW staging AS SELECT count(*) FROM t")
    change(world, "ALTER TABLE t RENAME TO t_old; CREATE TABLE t (id int PRIMARY KEY)")
    assert world.states() == {"public.t": "error", "public.t_old": "active"}
    assert "staging would go on reading the old table as t_old" in world.reason("t")
    world.target.sql("DROP VIEW staging; CREATE VIEW meant AS SELECT id FROM t_old")
    settle(world)


def test_a_purge_changes_nothing_while_a_view_reads_a_kept_copy(world):
    start(world)
    change(world, "ALTER TABLE t DROP b")
    change(world, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, a)")
    [event] = events(world, "kept_aside")
    world.target.sql(f"CREATE VIEW report AS SELECT b FROM {event.message.split()[-1].rstrip('.')}")
    with pytest.raises(TableError, match=r"cannot be erased while this depends on it: view .*report"):
        world.hook.purge("public.t")
    assert list(world.target.columns("t")) == ["id", "a", "b"]
    assert world.target.sql("SELECT * FROM report") == [("x",)] * 2


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_purge_is_refused_for_a_table_that_we_may_not_rewrite(world):
    start(world)
    world.target.sql(f"ALTER TABLE t OWNER TO CURRENT_USER; GRANT ALL ON t TO {world.target.role}")
    with pytest.raises(TableError, match="may not alter the target table"):
        world.hook.purge("public.t")


@pytest.mark.parametrize(
    ("definition", "statement"),
    [
        ("id TEXT PRIMARY KEY COLLATE NOCASE, v TEXT", "INSERT INTO t VALUES ('A', 'z')"),
        ("id TEXT PRIMARY KEY, v TEXT UNIQUE ON CONFLICT REPLACE", "INSERT INTO t VALUES ('c', 'x')"),
        ("id TEXT PRIMARY KEY, v TEXT, UNIQUE (v) on conflict ignore", "UPDATE t SET v = 'x'"),
    ],
)
def test_a_sqlite_constraint_never_drops_a_row_in_silence(into_sqlite, definition, statement):
    world = into_sqlite
    world.target.sql(f"CREATE TABLE t ({definition})")
    world.subscribe(existing="replace")
    settle(world, "CREATE TABLE t (id text PRIMARY KEY, v text); INSERT INTO t VALUES ('a', 'x'), ('b', 'y')")
    settle(world, "INSERT INTO t VALUES ('B', 'gone'); DELETE FROM t WHERE id = 'B'")
    change(world, statement)
    assert state(world) == "error"
    assert "UNIQUE constraint failed" in world.reason("t")
    assert world.target.rows("t") == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_view_that_appears_after_the_plan_stops_the_swap_too(world, monkeypatch):
    start(world)
    foresee = SqlTarget.foresee
    view = "CREATE VIEW staging AS SELECT a FROM t"
    monkeypatch.setattr(SqlTarget, "foresee", lambda *a: (foresee(*a), world.target.sql(view))[0])
    change(world, SWAP)
    assert "staging would go on reading" in world.reason("t")
    assert list(world.target.columns("t")) == ["id", "a", "b"]


def test_a_sqlite_view_of_all_columns_reads_the_one_that_was_swapped_in(into_sqlite):
    start(into_sqlite)
    into_sqlite.target.sql("CREATE VIEW staging AS SELECT * FROM t")
    settle(into_sqlite, SWAP)
    assert into_sqlite.target.sql("SELECT a FROM staging") == [(99,), (99,)]


WIDEN, DROP = "ALTER TABLE {t} ALTER a TYPE bigint", "ALTER TABLE {t} DROP a"
REKEY = "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (id, a)"
TRIGGER = (
    "CREATE TRIGGER fired BEFORE UPDATE OF a ON {t} FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
)
REFERRING = "CREATE TABLE {t}_child (id int CONSTRAINT up REFERENCES {t})"
HARMLESS = "CREATE INDEX ON {t} (a); ALTER TABLE {t} ADD CHECK (a > 0), ADD UNIQUE (a, id), ALTER a SET DEFAULT 1"
#: What is put on the target, the source's migration, and the name that the error gives, if there is to be one.
CASES = [
    ("CREATE VIEW {t}_v AS SELECT a FROM {t}", WIDEN, None),
    ("CREATE VIEW {t}_v AS SELECT a FROM {t}", DROP, "view public.{t}_v"),
    ("CREATE VIEW {t}_v AS SELECT b FROM {t} GROUP BY id, a", REKEY, None),
    ("CREATE MATERIALIZED VIEW {t}_v AS SELECT a FROM {t}", WIDEN, "materialized view public.{t}_v"),
    ("CREATE RULE said AS ON DELETE TO {t} DO ALSO SELECT old.a", WIDEN, "rule said"),
    (TRIGGER, WIDEN, "trigger fired"),
    (TRIGGER, DROP, "trigger fired"),
    ("CREATE POLICY mine ON {t} USING (a > 0)", WIDEN, "policy mine"),
    ("ALTER TABLE {t} ADD twice int GENERATED ALWAYS AS (a * 2) STORED", WIDEN, "generated column twice"),
    ("ALTER TABLE {t} ADD twice int GENERATED ALWAYS AS (a * 2) STORED", DROP, "generated column twice"),
    ("CREATE FUNCTION {t}_f() RETURNS int RETURN (SELECT max(a) FROM {t})", WIDEN, "function public.{t}_f()"),
    (REFERRING, REKEY, "constraint up"),
    (REFERRING, "ALTER TABLE {t} ALTER id TYPE text", "constraint up"),
    (REFERRING, "ALTER TABLE {t} ALTER id TYPE bigint", None),
    ("CREATE VIEW {t}_v AS SELECT id, b FROM {t}", WIDEN, None),
    (HARMLESS, WIDEN, None),
    (HARMLESS, DROP, None),
]


@pytest.mark.parametrize("foreseen", [True, False])
def test_what_is_foreseen_is_what_postgres_refuses(pg, monkeypatch, foreseen):
    cases = {f"t{n}": [text and text.format(t=f"t{n}") for text in case] for n, case in enumerate(CASES)}
    start(pg, *cases, policy=Policy(drop="perform"))
    for theirs, migration, _ in cases.values():
        as_owner(pg, theirs)
        pg.sql(migration)
    if foreseen:
        with pg.target.connect() as other, other.transaction():
            other.execute(f"LOCK {', '.join(cases)}")
            plans = {plan.table: plan for plan in pg.hook.plan()}
        for table, (*_, name) in cases.items():
            plan = plans[f"public.{table}"]
            assert (plan.action == "error" and name in plan.cause) if name else plan.action.writes, plan.reason
    else:
        monkeypatch.setattr(SqlTarget, "foresee", lambda *_: None)
    pg.sync()
    assert pg.states() == {f"public.{table}": "error" if name else "active" for table, (*_, name) in cases.items()}


def test_a_table_that_the_role_does_not_own_is_foreseen(pg):
    start(pg)
    pg.target.sql(f"ALTER TABLE t OWNER TO postgres; GRANT ALL ON t TO {pg.target.role}")
    settle(pg, "UPDATE t SET a = 11")
    pg.sql("ALTER TABLE t ADD c int")
    pg.target.sql(refused(pg).partition("In the target run ")[2])
    settle(pg)


def test_a_rebuilt_sqlite_table_keeps_all_that_people_added(into_sqlite):
    world = into_sqlite
    start(world)
    world.target.sql("""
        CREATE TABLE parent (id INTEGER PRIMARY KEY); CREATE TABLE log (id); CREATE TABLE child (id REFERENCES t);
        DROP TABLE t;
        CREATE TABLE t (/* airflow-ddl-provider */
            id INTEGER NOT NULL PRIMARY KEY, a INTEGER CONSTRAINT [not null] CHECK (a IS NOT NULL), -- a, (b
            b TEXT COLLATE NOCASE, CONSTRAINT pair UNIQUE (id, b) CHECK (b <> 'x), y')
        );
        INSERT INTO t VALUES (1, 10, 'x'), (2, 10, 'x');
        ALTER TABLE t ADD twice INT GENERATED ALWAYS AS (a * 2);
        ALTER TABLE t ADD "it's, ""mine" TEXT NOT NULL DEFAULT 'a, (b';
        ALTER TABLE t ADD untyped DEFAULT 7;
        ALTER TABLE t ADD up INT REFERENCES parent ON DELETE SET NULL ON UPDATE SET DEFAULT NOT DEFERRABLE DEFAULT NULL;
        CREATE INDEX by_twice ON t (twice) WHERE a > 0; CREATE VIEW report AS SELECT twice FROM t;
        CREATE TRIGGER fired AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.id); END
    """)
    facts = [
        "SELECT name, type, dflt_value, hidden FROM pragma_table_xinfo('t') WHERE name NOT IN ('a', 'c', 'must')",
        "SELECT * FROM pragma_foreign_key_list('t') UNION ALL SELECT * FROM pragma_foreign_key_list('child')",
        "SELECT type, name FROM sqlite_master ORDER BY name",
    ]
    before = list(map(world.target.sql, facts))
    change(world, REBUILD, "ALTER TABLE t RENAME a TO c; ALTER TABLE t ALTER b SET NOT NULL")
    change(world, "INSERT INTO t VALUES (3, 30, 'x')")
    assert state(world) == "active"
    assert list(map(world.target.sql, facts)) == before
    theirs = """SELECT id, twice, "it's, ""mine", untyped, must FROM t WHERE b = 'X' ORDER BY id"""
    assert world.target.sql(theirs) == [(1, 20, "a, (b", 7, 5), (2, 20, "a, (b", 7, 5), (3, 60, "a, (b", 7, 5)]
    assert world.target.sql("SELECT * FROM log") == [(3,)]
    for assignment in ["c = NULL", "b = 'x), y'", "b = NULL", """"it's, ""mine" = NULL"""]:
        with pytest.raises(sqlite3.IntegrityError):
            world.target.sql(f"UPDATE t SET {assignment}")


@pytest.mark.parametrize(
    ("theirs", "name"),
    [
        ('CREATE VIEW report AS SELECT "a" FROM t', "view report"),
        ('CREATE INDEX by_a ON t ("a")', "index by_a"),
        ('ALTER TABLE t ADD twice AS ("a" * 2)', "generated column twice"),
        ('ALTER TABLE t ADD own CHECK (own < "a")', "a constraint of column own"),
        ("CREATE TRIGGER fired AFTER UPDATE OF a ON t BEGIN SELECT 1; END", "trigger fired"),
        ("CREATE TABLE child (a REFERENCES t (a))", "a foreign key of child"),
    ],
)
def test_a_sqlite_column_is_not_dropped_from_under_what_uses_it(into_sqlite, theirs, name):
    start(into_sqlite, policy=Policy(drop="perform"))
    into_sqlite.target.sql(theirs)
    into_sqlite.sql(f"{REBUILD}, DROP a")
    assert f"cannot drop column a while this depends on it: {name}." in refused(into_sqlite)


def test_a_sqlite_key_is_not_changed_under_a_foreign_key(into_sqlite):
    start(into_sqlite)
    into_sqlite.target.sql("CREATE TABLE child (id REFERENCES t)")
    into_sqlite.subscribe(overrides={"public.t": TableOptions(key=["id", "a"])})
    assert "cannot change its key while this depends on it: a foreign key of child" in refused(into_sqlite)


def test_a_new_column_does_not_replace_a_generated_one_of_its_name(into_sqlite):
    start(into_sqlite)
    into_sqlite.target.sql("ALTER TABLE t ADD must AS (a * 2)")
    into_sqlite.sql(REBUILD)
    assert "duplicate column name: must" in refused(into_sqlite)


def test_a_reload_mends_a_keyless_sqlite_copy_that_holds_values_of_other_types(into_sqlite):
    world = into_sqlite
    settle(world, "CREATE TABLE bag AS SELECT n, 'NaN'::float8 AS f, 'x' AS s FROM generate_series(1, 4) n")
    world.target.sql("""
        ALTER TABLE bag ADD own DEFAULT 0; UPDATE bag SET own = 1;
        UPDATE bag SET n = 'one' WHERE n = 1; UPDATE bag SET f = 'x' WHERE n = 2; UPDATE bag SET s = x'ff' WHERE n = 3
    """)
    world.hook.reload(["public.bag"])
    assert world.target.rows("bag") == [(n, "NaN", "x", int(n == 4)) for n in range(1, 5)]
