"""A filter stays with its table and its columns, and a table whose filter cannot be applied is not copied."""

from airflow_ddl_provider import TableOptions
from tests.policy.helpers import events, places_holding, state

COLUMNS = "(id int PRIMARY KEY, tenant int, v text)"
ROWS = "VALUES (1, 1, 'a'), (2, 3, 'hidden'), (3, 2, 'c')"


def subscribe(world, filters, **settings):
    world.subscribe(overrides={key: TableOptions(where=where) for key, where in filters.items()}, **settings)


def ids(world, table="t"):
    return [id_ for (id_,) in world.target.rows(table, "id")]


def test_filters_add_up_and_last_through_renames_swaps_and_a_lost_ledger(pg):
    pg.sql(f"CREATE TABLE t {COLUMNS}; INSERT INTO t {ROWS}")
    subscribe(pg, {"public.t*": "tenant <> 3", "public.t": "v <> 'c'"})
    pg.settle()
    pg.change("ALTER TABLE t RENAME tenant TO org; ALTER TABLE t ADD tenant int", "ALTER TABLE t RENAME TO u")
    pg.change("INSERT INTO u VALUES (4, 3, 'hidden', 1), (5, 1, 'e', 3), (6, 1, 'c', 1)")
    assert (ids(pg, "u"), pg.loads().total()) == ([1, 5], 1)
    assert "followed column tenant to its new name org" in events(pg, "note")[0].message
    pg.ledger.path.unlink()
    pg.change("ALTER TABLE u DROP tenant")
    assert (state(pg, "u"), ids(pg, "u"), events(pg, "filtered")) == ("active", [1, 5], [])
    pg.change(
        "CREATE TABLE new (LIKE u INCLUDING ALL); INSERT INTO new SELECT * FROM u; INSERT INTO new VALUES (7, 1, 'g');"
        "ALTER TABLE u RENAME TO old; ALTER TABLE new RENAME TO u"
    )
    assert (ids(pg, "u"), ids(pg, "old")) == ([1, 5, 7], [1, 5])
    pg.change("ALTER TABLE u DROP org", "INSERT INTO u VALUES (8, 'hidden')")
    assert (state(pg, "u"), ids(pg, "u")) == ("error", [1, 5, 7])
    assert "column tenant, which the table no longer has" in pg.reason("u")
    assert places_holding(pg.target, "hidden") == []


def test_a_table_that_takes_the_name_of_a_renamed_one_takes_its_exclusions_too(pg):
    pg.sql(f"CREATE TABLE t {COLUMNS}; INSERT INTO t {ROWS}")
    pg.subscribe(overrides={"public.t": TableOptions(exclude_columns=["v"])})
    pg.change()
    pg.change("ALTER TABLE t RENAME TO u")
    pg.change(f"ALTER TABLE u RENAME TO old; CREATE TABLE u {COLUMNS}; INSERT INTO u {ROWS}")
    assert (state(pg, "u"), pg.target.rows("u")) == ("active", [(1, 1), (2, 3), (3, 2)])


def test_a_filter_goes_down_to_partitions_and_never_leaks_through_a_parent(pg):
    pg.sql(
        f"CREATE TABLE t {COLUMNS} PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT;"
        f"CREATE TABLE parent {COLUMNS}; CREATE TABLE child () INHERITS (parent);"
        f"INSERT INTO t {ROWS}; INSERT INTO child {ROWS}"
    )
    subscribe(pg, {"public.p": "tenant <> 3", "public.child": "tenant <> 3"})
    pg.change()
    assert pg.states() == {"public.t": "error", "public.parent": "error", "public.child": "active"}
    assert "public.p has a row filter" in pg.reason("t")
    subscribe(pg, {"public.t": "tenant <> 3", "public.parent": "tenant <> 3"})
    pg.change()
    pg.change("ALTER TABLE t RENAME tenant TO org", "ALTER TABLE t DETACH PARTITION p")
    assert [ids(pg, table) for table in ("t", "p", "parent", "child")] == [[], [1, 3], [1, 3], [1, 3]]
    assert places_holding(pg.target, "hidden") == []


def test_ddl_that_changes_what_an_excluded_column_means_is_followed(pg):
    pg.sql(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('x', 'y');"
        "CREATE FUNCTION public.big(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 > 9';"
        "CREATE TABLE t (id int PRIMARY KEY, mail text, m mood, n int);"
        "INSERT INTO t VALUES (1, 'a', 'x', 1), (2, 'B', 'x', 1), (3, 'a', 'y', 1), (4, 'a', 'x', 3), (5, 'a', 'x', 0)"
    )
    where = "mail <> 'b' AND m::text <> 'z' AND n / 2 <= 1 AND NOT public.big(id)"
    pg.subscribe(overrides={"*": TableOptions(where=where, exclude_columns=["mail", "m", "n"], deleted_flag="gone")})
    for statement, left in [
        ("SELECT", [1, 2, 3, 4, 5]),
        ("DELETE FROM t WHERE id = 5", [1, 2, 3, 4, 5]),
        ('ALTER TABLE t ALTER mail TYPE text COLLATE "C"', [1, 2, 3, 4, 5]),
        ("ALTER TABLE t ALTER mail TYPE citext", [1, 3, 4, 5]),
        ("ALTER TYPE mood RENAME VALUE 'y' TO 'z'", [1, 4, 5]),
        ("ALTER TABLE t ALTER n TYPE numeric", [1, 5]),
        ("CREATE OR REPLACE FUNCTION public.big(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 > 4'", [1]),
        ("UPDATE t SET n = 0", [1, 4]),
    ]:
        pg.change(statement)
        assert (state(pg), ids(pg)) == ("active", left), statement
    assert "removed 1 soft-deleted row" in events(pg, "filtered")[-1].message


def test_a_filter_that_cannot_be_trusted_stops_its_table_alone_and_shows_no_literal(pg, caplog):
    refused = {
        "tennant = 1": "Did you mean tenant?",
        'v = "s3cret"': "A string takes single quotes",
        "age(at) < interval '1 day'": "age(), which is not IMMUTABLE",
        "public.allowed(tenant)": "allowed(), which is not IMMUTABLE",
        "allowed(tenant)": "needs its schema",
        "at > 'today'": "depends on the clock",
        "tenant = 's3cret'": "invalid text representation",
        "tenant = v": "operator does not exist: integer = text",
        "v::int > 0": "invalid text representation",
    }
    good = "v <> 'today' AND date_trunc('day', at) > '2000-01-01' AND 6 / tenant > 0 AND id % 9 = ANY (ARRAY[1, 2])"
    pg.sql("CREATE FUNCTION allowed(int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT true'")
    filters = {f"public.t{n}": where for n, where in enumerate(refused)} | {"public.t": good}
    for name in filters:
        pg.sql(f"CREATE TABLE {name} (id int PRIMARY KEY, tenant int, v text, at timestamptz DEFAULT '2020-01-01')")
        pg.sql(f"INSERT INTO {name} VALUES (1, 1, 's3cret')")
    pg.sql("CREATE TABLE plain (id int); CREATE TABLE orders (id int, shop int)")
    subscribe(pg, filters | {"public.pl*": "tenant = 1", "public.order": "shop = 1"})
    pg.change()
    for name, cause in zip(filters, refused.values(), strict=False):
        assert cause in pg.reason(name)
    assert "which the table does not have" in pg.reason("plain")
    assert "public.order, which matches no table" in pg.reason("orders")
    assert pg.target.tables() == ["public.t"]
    pg.change("INSERT INTO t VALUES (2, 0, 'x')")
    assert "division by zero" in pg.reason("t")
    pg.change("UPDATE t SET tenant = 2")
    assert (state(pg), ids(pg), pg.loads().total()) == ("active", [1, 2], 1)
    assert "s3cret" not in f"{events(pg)} {pg.hook.status()} {pg.hook.check()} {caplog.text}"


def test_without_ids_values_prove_a_rename_and_a_look_alike_table_waits(lite):
    lite.sql(f"CREATE TABLE t {COLUMNS}; INSERT INTO t {ROWS}")
    subscribe(lite, {"main.t": "v <> 'hidden'"})
    lite.settle()
    lite.change("ALTER TABLE t RENAME v TO w", "INSERT INTO t VALUES (4, 1, 'hidden'), (5, 1, 'e')")
    assert (state(lite), lite.target.rows("t", "id", "w")) == ("active", [(1, "a"), (3, "c"), (5, "e")])
    lite.change("ALTER TABLE t RENAME TO u")
    assert (state(lite, "u"), ids(lite, "u"), events(lite, "filtered")) == ("active", [1, 3, 5], [])
    lite.change("ALTER TABLE u RENAME TO old", "CREATE TABLE u (id int PRIMARY KEY, tenant int, w text)")
    assert state(lite, "old") == "awaiting_approval"
    lite.change("ALTER TABLE u DROP w", "ALTER TABLE u ADD x text", "INSERT INTO u VALUES (1, 1, 'hidden')")
    assert state(lite, "u") == "error"
    assert places_holding(lite.target, "hidden") == []
