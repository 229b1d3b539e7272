"""Views on a PostgreSQL target are carried through migrations."""

import json
import subprocess
import threading

import psycopg
import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.targets.sql.postgres_view_rebuild import ViewRebuild
from airflow_ddl_provider.targets.sql.target import SqlTarget
from tests.policy.helpers import as_owner, start, state

WIDEN = "ALTER TABLE {t} ALTER a TYPE bigint"
SWAP = "ALTER TABLE {t} ADD n int; UPDATE {t} SET n = 99; ALTER TABLE {t} DROP a; ALTER TABLE {t} RENAME n TO a"
TRADE = "ALTER TABLE {t} RENAME a TO z; ALTER TABLE {t} RENAME b TO a; ALTER TABLE {t} RENAME z TO b"
NUMBERS = {"columns": "a int, b int", "values": "10, 20"}


@pytest.fixture
def roles(pg):
    """Names of three more roles, the first of which we are a member of."""
    names = [f"{pg.name}_{role}" for role in ("dbt", "lead", "analyst")]
    pg.target.sql(f"{'; '.join(f'CREATE ROLE {name}' for name in names)}; GRANT {names[0]} TO {pg.target.role}")
    yield names
    for name in names:
        pg.target.sql(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def dump(pg, *schemas):
    """What pg_dump says of these schemas, which shares nothing with the product's reading of the catalog."""
    [(folder,)] = pg.target.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    address = f"host={pg.target.server.host} port={pg.target.server.port} dbname={pg.target.database} user=postgres"
    with pg.target.connect() as connection:
        address += f" password={connection.info.password}" if connection.info.password else ""
    command = [f"{folder}/pg_dump", "--schema-only", *(f"--schema={schema}" for schema in schemas), address]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line for line in lines if not line.startswith("\\")]


def first(pg, view, role=None):
    return pg.target.sql(f"SET LOCAL ROLE {role or 'NONE'}; SELECT * FROM {view} ORDER BY 1 LIMIT 1")[0]


def test_views_come_back_with_all_that_hangs_on_them(pg, roles):
    dbt, lead, analyst = roles
    start(pg)
    pg.target.sql(f"""
        CREATE SCHEMA "Odd %s" AUTHORIZATION {dbt}; CREATE SCHEMA marts AUTHORIZATION {dbt};
        GRANT USAGE ON SCHEMA "Odd %s", marts TO PUBLIC; GRANT SELECT ON t TO {dbt}; GRANT {lead} TO {pg.target.role};
        CREATE EXTENSION citext;
        SET LOCAL ROLE {dbt};
        CREATE VIEW "Odd %s"."it's ""v" WITH (security_barrier) AS SELECT id, a, b FROM t WHERE b NOT LIKE '%;'
            WITH LOCAL CHECK OPTION;
        CREATE VIEW marts.middle WITH (security_invoker) AS
            SELECT v.id, v.a, t.b FROM "Odd %s"."it's ""v" v JOIN t USING (id);
        CREATE VIEW marts.apex (total) AS SELECT sum(a) FROM marts.middle WHERE b::citext IS NOT DISTINCT FROM 'X';
        CREATE VIEW marts.apart AS SELECT b FROM t;
        CREATE VIEW marts.inbox AS SELECT 1 AS id;
        CREATE RULE onward AS ON INSERT TO marts.inbox DO INSTEAD SELECT a FROM marts.middle;
        CREATE FUNCTION marts.skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER skipped INSTEAD OF INSERT ON marts.middle FOR EACH ROW EXECUTE FUNCTION marts.skip();
        ALTER VIEW marts.middle ALTER b SET DEFAULT 'it''s';
        COMMENT ON VIEW marts.middle IS E'100% \\\\ ''sure''\\n;'; COMMENT ON COLUMN marts.apex.total IS 'ó';
        COMMENT ON TRIGGER skipped ON marts.middle IS 'no'; COMMENT ON RULE onward ON marts.inbox IS 'yes';
        GRANT SELECT ON marts.middle TO {lead} WITH GRANT OPTION; REVOKE DELETE ON marts.middle FROM {dbt};
        GRANT SELECT (id), UPDATE (b) ON "Odd %s"."it's ""v" TO PUBLIC;
        SET LOCAL ROLE {lead}; GRANT SELECT (a) ON marts.middle TO {analyst};
        RESET ROLE;
        ALTER DEFAULT PRIVILEGES FOR ROLE {pg.target.role}, {dbt} IN SCHEMA marts GRANT ALL ON TABLES TO {analyst}
    """)
    oid = "SELECT 'marts.apart'::regclass::oid"
    before = dump(pg, "marts", '"Odd %s"'), pg.target.sql(oid)
    pg.sql(f"{WIDEN.format(t='t')}; UPDATE t SET a = 5000000000")
    [plan] = pg.hook.plan()
    assert plan.statements[0].startswith("DROP VIEW") and "apart" not in "".join(plan.statements)
    assert sum(statement.startswith("CREATE VIEW") for statement in plan.statements) == 4
    assert f'ALTER VIEW "marts"."apex" OWNER TO {dbt}' in plan.statements
    pg.settle()
    assert (dump(pg, "marts", '"Odd %s"'), pg.target.sql(oid)) == before
    assert first(pg, "marts.apex", dbt) == (10_000_000_000,)
    # ALTER cannot take the old values to this type, so the column is emptied and filled again.
    pg.settle("ALTER TABLE t ALTER a TYPE smallint USING 3")
    assert dump(pg, "marts", '"Odd %s"') == before[0]
    assert first(pg, "marts.apex", dbt) == (6,)


def test_a_view_comes_back_with_no_right_that_an_event_trigger_gives_to_new_ones(pg, roles):
    start(pg)
    as_owner(pg, f"CREATE VIEW closed AS SELECT id, a FROM t; GRANT SELECT (id) ON closed TO {roles[2]}")
    as_owner(pg, "CREATE VIEW untouched AS SELECT a FROM t")
    pg.target.sql(f"""
        CREATE FUNCTION share() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE (SELECT format('GRANT SELECT ON %s TO {roles[2]}', object_identity)
                FROM pg_event_trigger_ddl_commands() LIMIT 1);
        END $$;
        CREATE EVENT TRIGGER shared ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION share()
    """)
    before = dump(pg, "public")
    pg.settle(WIDEN.format(t="t"))
    assert dump(pg, "public") == [line.replace("a integer", "a bigint") for line in before]


def test_we_do_not_run_a_domains_checks_for_another_roles_view(pg, roles):
    start(pg)
    view = f"""
        SET LOCAL ROLE {roles[0]};
        CREATE OR REPLACE VIEW dbt.v AS
        SELECT a, {{}}::dbt.positive[] AS p, 1::dbt.positive AS q, '[1,2]'::int4range FROM t
    """
    pg.target.sql(f"""
        CREATE SCHEMA dbt AUTHORIZATION {roles[0]}; CREATE DOMAIN dbt.positive AS int CHECK (VALUE > 0);
        {view.format("'{1}'")}
    """)
    pg.change(WIDEN.format(t="t"))
    assert "view dbt.v is in the way, and its constant of type dbt.positive[]" in pg.reason("t")
    pg.target.sql(view.format("ARRAY[1]"))
    pg.settle()


#: The view's query, the source's migrations in one cycle each, and the view's first row afterwards.
HISTORIES = [
    ("SELECT id, a FROM {t}", [SWAP], (1, 99)),
    ("SELECT id, a FROM {t}", [SWAP, SWAP.replace("99", "7")], (1, 7)),
    ("SELECT a, b FROM {t}", [TRADE], (20, 10)),
    ("SELECT x.a FROM {t} x JOIN {t} y USING (id, a)", [SWAP], (99,)),
    (
        "SELECT a FROM {t}",
        ["ALTER TABLE {t} RENAME a TO c; " + WIDEN.replace(" a ", " c "), "UPDATE {t} SET c = 5"],
        (5,),
    ),
    ("SELECT a FROM {t}", ["ALTER TABLE {t} RENAME TO {t}_2; ALTER TABLE {t}_2 ALTER a TYPE bigint USING 4"], (4,)),
    ("SELECT a FROM {t}", ["ALTER TABLE {t} DROP a", "ALTER TABLE {t} ADD a text DEFAULT 'new'"], ("new",)),
    ("SELECT a, b FROM {t}", ["ALTER TABLE {t} DROP a; ALTER TABLE {t} RENAME b TO a"], (20, 20)),
    # The name that it was written with counts, though the view is created again in between.
    (
        "SELECT a, b FROM {t}",
        [
            "ALTER TABLE {t} RENAME a TO old",
            "ALTER TABLE {t} RENAME old TO older; ALTER TABLE {t} ALTER b TYPE bigint",
            "ALTER TABLE {t} ADD a int DEFAULT 1, ADD old int DEFAULT 2",
        ],
        (1, 20),
    ),
    (
        "SELECT a FROM {t}",
        ["ALTER TABLE {t} RENAME a TO c", "ALTER TABLE {t} RENAME c TO d", "ALTER TABLE {t} ADD c int"],
        (10,),
    ),
    ("SELECT a FROM {t} GROUP BY id", ["ALTER TABLE {t} ALTER id TYPE bigint"], (10,)),
    # Another table takes the name.
    (
        "SELECT a, b FROM {t}",
        [
            "ALTER TABLE {t} RENAME a TO c",
            "ALTER TABLE {t} RENAME TO {t}_old; CREATE TABLE {t} AS SELECT 1 AS b, 2 AS a, 3 AS c",
        ],
        (2, 1),
    ),
    ("SELECT count(*) FROM {t}", ["ALTER TABLE {t} SET SCHEMA archive; CREATE TABLE {t} (id int PRIMARY KEY)"], (0,)),
    (
        "SELECT a FROM {t}",
        [
            "CREATE TABLE {t}_new AS SELECT 8 AS a",
            "ALTER TABLE {t} RENAME TO {t}_old; ALTER TABLE {t}_new RENAME TO {t}",
        ],
        (8,),
    ),
]


def test_a_view_reads_what_now_bears_the_names_that_it_was_written_with(pg):
    cases = {f"t{number}": case for number, case in enumerate(HISTORIES)}
    pg.sql("CREATE SCHEMA archive")
    start(pg, *cases, "rebuilt", **NUMBERS, tables=["public.*", "archive.*"])
    for t, (query, *_) in cases.items():
        as_owner(pg, f"CREATE VIEW {t}_v AS {query.format(t=t)}; CREATE VIEW {t}_top AS SELECT * FROM {t}_v")
    as_owner(pg, "CREATE VIEW meant AS SELECT a FROM rebuilt; CREATE VIEW unchanged AS SELECT a FROM rebuilt")
    pg.sql("ALTER TABLE rebuilt RENAME a TO old")
    for cycle in range(3):
        pg.change(*(steps[cycle].format(t=t) for t, (_, steps, _) in cases.items() if cycle < len(steps)))
        assert set(pg.states().values()) == {"active"}, [status.reason for status in pg.hook.status()]
        if cycle == 0:
            # As dbt does after a rename. The view keeps its name, and now means the column's new one.
            as_owner(pg, "CREATE OR REPLACE VIEW meant AS SELECT old AS a FROM rebuilt")
            pg.sql("ALTER TABLE rebuilt ADD a int DEFAULT 1")
    pg.assert_equal()
    assert {t: first(pg, f"{t}_top") for t in cases} == {t: row for t, (*_, row) in cases.items()}
    assert (first(pg, "meant"), first(pg, "unchanged")) == ((10,), (1,))


#: What is built on the view {t}_v, the migration, and what the error says.
REFUSALS = [
    ("CREATE MATERIALIZED VIEW {t}_m AS TABLE {t}_v", WIDEN, "materialized view public.{t}_m is in the way"),
    ("CREATE MATERIALIZED VIEW {t}_m AS SELECT a FROM {t}", SWAP, "materialized view public.{t}_m is in the way"),
    ("CREATE FUNCTION {t}_f() RETURNS SETOF {t}_v AS 'TABLE {t}_v' LANGUAGE sql", WIDEN, "{t}_f() depends on it"),
    ("CREATE TABLE {t}_x (); CREATE POLICY p ON {t}_x USING (EXISTS (TABLE {t}_v))", WIDEN, "policy p on"),
    ("CREATE VIEW {t}_w AS SELECT a + 1 FROM {t}_v", "ALTER TABLE {t} ALTER a TYPE text", "{t}_w would no longer be"),
    (
        "CREATE VIEW {t}_w AS SELECT coalesce(a, 5000000000) FROM {t}_v",
        "ALTER TABLE {t} ALTER a TYPE numeric USING 1.5",
        "{t}_w would cut numeric values down to bigint",
    ),
    ("CREATE VIEW {t}_w AS SELECT y FROM {t} s (x, y)", SWAP, "{t}_w names its columns by their positions"),
    (
        "CREATE VIEW {t}_w AS SELECT b FROM {t} GROUP BY id",
        "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (id, a)",
        "{t}_w would no longer be valid",
    ),
]


def test_a_view_that_cannot_come_back_stops_its_table_and_nothing_changes(pg):
    cases = {f"t{n}": [text.format(t=f"t{n}") for text in case] for n, case in enumerate(REFUSALS)}
    start(pg, *cases, "narrow", "hidden", **NUMBERS)
    for t, (theirs, migration, _) in cases.items():
        as_owner(pg, f"CREATE VIEW {t}_v AS SELECT id, a FROM {t}; {theirs}")
        pg.sql(migration)
    as_owner(pg, "ALTER TABLE hidden ENABLE ROW LEVEL SECURITY")
    for t in ("narrow", "hidden"):
        as_owner(pg, f"CREATE VIEW {t}_v AS SELECT a FROM {t}")
        pg.sql(f"ALTER TABLE {t} RENAME TO {t}_old")
    pg.sync()
    before = dump(pg, "public")
    pg.change("CREATE TABLE narrow (id int); CREATE TABLE hidden (a int)")
    errors = {t: words for t, (*_, words) in cases.items()}
    errors |= {"narrow": "narrow_v would no longer be valid", "hidden": "hidden_v would no longer be under its row"}
    for t, words in errors.items():
        assert state(pg, t) == "error" and words in pg.reason(t)
        assert first(pg, f"{t}_v")[-1] == 10
    assert dump(pg, "public") == before and first(pg, "t0_m") == (1, 10)
    assert all(list(pg.target.columns(t)) == ["id", "a", "b"] for t in cases)


def test_a_missing_right_is_foreseen_and_the_grant_in_the_error_mends_it(pg, roles):
    dbt, lead, _ = roles
    start(pg, "t", "u", "s", "r", "c", "p", "p_new", **NUMBERS)
    pg.target.sql(f"""
        CREATE VIEW theirs AS SELECT a FROM t; ALTER VIEW theirs OWNER TO {lead}; GRANT SELECT ON t TO {lead};
        CREATE VIEW supers AS SELECT a FROM s;
        CREATE SCHEMA dbt AUTHORIZATION {dbt}; GRANT SELECT (a) ON u, r, c, p TO {dbt};
        SET LOCAL ROLE {dbt}; CREATE VIEW dbt.narrow AS SELECT a FROM u; CREATE VIEW dbt.moved AS SELECT a FROM r;
        CREATE VIEW dbt.traded AS SELECT a FROM c; CREATE VIEW dbt.swapped AS SELECT a FROM p
    """)
    pg.change(TRADE.format(t="c"), "ALTER TABLE p RENAME TO p_old", "ALTER TABLE p_new RENAME TO p")
    for table, grant in {"c": '("b") ON "public"."c"', "p": '("a") ON "public"."p_new"'}.items():
        remedy = pg.reason(table).partition("In the target run ")[2]
        assert remedy == f"GRANT SELECT {grant} TO {dbt};"
        pg.target.sql(remedy)
    pg.change("ALTER TABLE r RENAME TO r_old")
    pg.sql(f"{WIDEN.format(t='t')}; {WIDEN.format(t='s')}; {SWAP.format(t='u')}; CREATE TABLE r AS SELECT 3 AS a")
    planned = {plan.table: plan.reason for plan in pg.hook.plan()}
    pg.sync()
    for table, view in {"t": "public.theirs", "s": "public.supers", "u": "dbt.narrow", "r": "dbt.moved"}.items():
        assert state(pg, table) == "error" and f"view {view}" in pg.reason(table)
        assert table == "r" or planned[f"public.{table}"] == pg.reason(table)
        assert first(pg, view) == (10,)
        assert ("grant only" in pg.reason(table)) == (table in ("u", "r"))
        pg.target.sql(pg.reason(table).partition("In the target run ")[2])
    assert f"GRANT {lead} TO {pg.target.role};" in pg.reason("t") and "GRANT postgres" not in pg.reason("s")
    pg.settle()
    assert (first(pg, "dbt.traded", dbt), first(pg, "dbt.swapped", dbt)) == ((20,), (10,))
    assert (first(pg, "theirs", lead), first(pg, "dbt.narrow", dbt), first(pg, "dbt.moved", dbt)) == (
        (10,),
        (99,),
        (3,),
    )


def test_an_approval_outlasts_changes_to_the_views(pg, monkeypatch):
    start(pg, policy=Policy(mode="on_demand", drop="perform"))
    pg.change(SWAP.format(t="t"))
    [bare] = pg.hook.plan()
    as_owner(pg, "CREATE VIEW v AS SELECT a FROM t")
    [plan] = pg.hook.plan()
    assert plan.action == "await_approval" and plan.statements[0] == 'DROP VIEW "public"."v"'
    pg.hook.approve("public.t", {"public.t": bare.digest})
    foresee = SqlTarget.foresee
    late = "CREATE OR REPLACE VIEW late AS SELECT a + 1 FROM v"
    monkeypatch.setattr(SqlTarget, "foresee", lambda *a: (foresee(*a), as_owner(pg, late))[0])
    pg.settle()
    assert first(pg, "late") == (100,)


def test_views_are_carried_around_statements_of_the_schema_archive(pg, tmp_path):
    start(pg, schema_archive_dir=tmp_path, policy=Policy(drop="perform"))
    as_owner(pg, "CREATE VIEW v AS SELECT a FROM t; CREATE VIEW given_up AS SELECT a, b FROM t")
    migration = "ALTER TABLE t DROP b CASCADE; ALTER TABLE t ALTER a TYPE bigint;"
    (tmp_path / "public_t.sql").write_text(f"CREATE TABLE t (id int PRIMARY KEY, a int, b text); {migration}")
    pg.settle(migration)
    assert (first(pg, "v"), pg.target.sql("SELECT to_regclass('given_up')")) == ((10,), [(None,)])


def test_a_rename_that_the_first_release_noted_still_stops_a_swap(pg):
    start(pg)
    as_owner(pg, "CREATE VIEW v AS SELECT a FROM t")
    pg.settle("ALTER TABLE t RENAME a TO old")
    noted = json.dumps({"renamed": {"a": {"id": 2, "readers": ["view public.v"]}}})
    pg.target.sql(f"UPDATE _ddl_stamps SET marks = marks::jsonb - 'written_with' || '{noted}' WHERE name = 't'")
    pg.change("ALTER TABLE t ADD a int")
    assert "view public.v would go on reading the old column as old" in pg.reason("t")


def test_we_give_way_to_a_long_reader_and_short_ones_never_miss_the_view(pg, monkeypatch):
    start(pg, "t", "u")
    as_owner(pg, "CREATE VIEW v AS SELECT t.a, u.a AS c FROM t JOIN u USING (id); CREATE VIEW top AS TABLE v")
    pg.sql(f"{WIDEN.format(t='t')}; {WIDEN.format(t='u')}")
    monkeypatch.setattr("airflow_ddl_provider.targets.sql.postgres_view_rebuild.LOCK_SECONDS", 0.05)
    drops, drop = [], ViewRebuild.drop
    monkeypatch.setattr(ViewRebuild, "drop", lambda self: (drops.append(self), drop(self)))
    done, seen = threading.Event(), set()

    def read():
        with pg.target.connect() as connection:
            while not done.wait(0.01):
                try:
                    seen.update(connection.execute("SELECT * FROM top", prepare=False))
                except psycopg.Error as error:
                    seen.add(str(error))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        with pg.target.connect() as other, other.transaction():
            other.execute("SELECT * FROM v")
            pg.sync()
            assert not drops and state(pg) != "error" and "cannot be written now" in pg.reason("t")
        monkeypatch.setattr("airflow_ddl_provider.targets.sql.postgres_view_rebuild.LOCK_SECONDS", 20)
        pg.settle()
    finally:
        done.set()
        reader.join()
    assert seen == {(10, 10)} and len(drops) == 2
    assert [column.type for column in pg.target.describe("top")] == ["bigint", "bigint"]


def test_default_privileges_open_the_copies_and_not_our_own_tables(pg, roles, monkeypatch):
    dbt, _, analyst = roles
    pg.target.sql(f"""
        ALTER DEFAULT PRIVILEGES FOR ROLE {pg.target.role} GRANT ALL ON TABLES TO {analyst}, {dbt};
        ALTER DEFAULT PRIVILEGES FOR ROLE {pg.target.role} IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC;
        GRANT CREATE ON SCHEMA public TO {dbt}
    """)

    def readable(role=analyst):
        tables = "SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"
        return dict(
            pg.target.sql(f"SELECT relname, has_table_privilege('{role}', relname, 'SELECT') FROM ({tables}) t")
        )

    while_loading, commit = {}, SqlTarget.commit
    monkeypatch.setattr(SqlTarget, "commit", lambda *a: (while_loading.update(readable()), commit(*a))[1])
    pg.configure(range_megabytes=0.05)
    pg.sql("CREATE TABLE big (id int PRIMARY KEY, v text); INSERT INTO big SELECT generate_series(1, 5000), 'x'")
    start(pg)
    pg.change("ALTER TABLE t DROP b")
    pg.subscribe(overrides={"public.t": TableOptions(key=["id", "a"])})
    pg.settle()
    assert readable() == {"big": True, "t": True, "_ddl_stamps": False, "_ddl_t__kept_1": False}
    assert [may for name, may in while_loading.items() if name.startswith("_ddl_load_")] == [False, False]
    acls = "SELECT relacl::text[] FROM pg_class WHERE relname IN ('big', 't')"
    assert len({frozenset(acl) for (acl,) in pg.target.sql(acls)}) == 1
    # A role that can be another subscription's writer keeps the stamps.
    assert readable(dbt)["_ddl_stamps"] and not readable(dbt)["_ddl_t__kept_1"]
