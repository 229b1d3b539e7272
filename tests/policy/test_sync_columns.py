"""synced_at and soft deletes through migrations and changes of the options.

`settle` also requires that deleted rows stay with their last values, and that synced_at moves in just the changed rows.
"""

from datetime import UTC, datetime, timedelta

import pytest

from airflow_ddl_provider import Policy, TableOptions
from airflow_ddl_provider.engine import applying
from tests.policy.helpers import as_owner, events, loads, names, places_holding, start, state
from tests.support.sync_columns import moment

ALL = {"synced_at": "_at", "deleted_at": "_gone_at", "deleted_flag": "_gone"}
EVERY_TARGET = pytest.mark.parametrize("target_kind", ["iceberg", "postgres", "sqlite", "mysql", "duckdb"])


def on(**options):
    return {"overrides": {"*": TableOptions(**options)}}


def begin(world, options=ALL, **settings):
    """The table t, with the live rows 1 and 2 and the deleted row 3."""
    start(world, columns="a int NOT NULL, b text", **on(**options), **settings)
    world.settle("UPDATE t SET b = id; INSERT INTO t VALUES (3, 30, 'three')")
    world.settle("DELETE FROM t WHERE id = 3")


def times(world):
    return dict(world.target.rows("t", "id", "_at"))


def the_plan(world):
    [plan] = world.hook.plan()
    return plan


@EVERY_TARGET
def test_deleted_rows_and_times_last_through_new_types_and_keys(world):
    begin(world)
    before = times(world)
    world.settle("ALTER TABLE t ALTER a TYPE text")
    world.settle("ALTER TABLE t ALTER a TYPE int USING a::int, ALTER id TYPE text")
    world.settle("ALTER TABLE t ALTER id TYPE int USING id::int")
    world.settle("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b, id)")
    assert times(world) == before
    assert names(world) == {"id", "a", "b", *ALL.values()} and not events(world, "kept_aside")

    # Row 4 is deleted in the cycle that finds the new type, so the copy has it as a live row.
    world.settle("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id); INSERT INTO t VALUES (4, 40, 'four')")
    world.sql("DELETE FROM t WHERE id = 4; ALTER TABLE t ALTER b TYPE int USING b::int")
    plan = the_plan(world)
    assert "b__dropped_1" in " ".join(plan.statements) and "b__dropped_1" in plan.notes[0]
    world.settle()
    rows = world.target.rows("t", "id", "b", "b__dropped_1", "_gone")
    assert rows == [(1, 1, None, False), (2, 2, None, False), (3, None, "three", True), (4, None, "four", True)]
    assert times(world)[1] == before[1] and world.hook.verify()[0].ok

    world.settle("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD n serial PRIMARY KEY")
    assert world.target.rows("t", "id") == [(1,), (2,)]
    [event] = events(world, "kept_aside")
    assert "_ddl_t__kept_1" in event.message


def test_values_that_fit_are_converted_in_a_deleted_row(world, target_kind):
    columns = {
        "int[]": ("'{1,NULL}'", "bigint[]"),
        "varchar(9)[]": ("ARRAY['a b', '\"']", "text[]"),
        "numeric(5,2)": ("1.5", "numeric(5,1)"),
        "timestamp": ("'2020-02-03 00:00'", "date"),
        "bigint": ("7", "smallint"),
        "text": ("gen_random_uuid()", "uuid"),
        "jsonb": ("'[1]'", "json"),
        "real": ("0.1", "double precision"),
    }
    world.subscribe(**on(**ALL))
    world.change(
        f"CREATE TABLE t (id char(3) PRIMARY KEY, {', '.join(f'c{n} {old}' for n, old in enumerate(columns))})",
        f"INSERT INTO t VALUES ('a', {', '.join(value for value, _ in columns.values())})",
        f"INSERT INTO t SELECT 'b', {', '.join(f'c{n}' for n in range(len(columns)))} FROM t",
    )
    world.change("DELETE FROM t WHERE id = 'b'")
    retypes = (f"ALTER c{n} TYPE {new} USING c{n}::{new}" for n, (_, new) in enumerate(columns.values()))
    world.settle(f"ALTER TABLE t ALTER id TYPE text, {', '.join(retypes)}")
    copied = [f"c{n}" for n in range(len(columns))]
    live, *deleted = world.target.rows("t", "_gone", *copied)
    assert names(world) == {"id", *copied, *ALL.values()} and set(deleted) == {(True, *live[1:])}
    # Iceberg's string stays, so there the padded keys are other keys than the new ones.
    assert len(deleted) == (2 if target_kind == "iceberg" else 1)


def test_reloads_by_ranges_swaps_and_partitions(world):
    world.configure(range_megabytes=0.025)
    world.sql("""
        CREATE TABLE t (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (50); CREATE TABLE high PARTITION OF t DEFAULT;
        INSERT INTO t SELECT n, n, repeat('x', 90) FROM generate_series(1, 400) n
    """)
    world.subscribe(tables=["public.t"], **on(**ALL))
    world.settle()
    world.settle("ALTER TABLE t DETACH PARTITION low")
    world.settle("UPDATE t SET a = 'no' WHERE id = 60")
    world.settle("DELETE FROM t WHERE id IN (60, 61); ALTER TABLE t ALTER a TYPE int USING nullif(a, '62')::int")
    assert world.target.rows("t", "id", "a", "a__dropped_1")[58:62] == [
        (59, 59, None),
        (60, None, "no"),
        (61, 61, None),
        (62, None, None),
    ]
    world.settle(
        "CREATE TABLE u AS TABLE t; DROP TABLE t; DELETE FROM u WHERE id > 390",
        "ALTER TABLE u RENAME TO t; ALTER TABLE t ADD PRIMARY KEY (id, b)",
    )
    world.settle("TRUNCATE t; INSERT INTO t VALUES (1, 0, repeat('x', 90))")
    assert [id_ for id_, gone in world.target.rows("t", "id", "_gone") if not gone] == [1]
    assert len(times(world)) == 400


def test_ddl_moves_synced_at_if_a_reader_sees_other_values(world):
    begin(world)

    def moved(statement):
        before = times(world)
        world.settle(statement)
        return [id_ for id_, time in times(world).items() if time != before[id_]]

    assert moved("ALTER TABLE t ADD c int, ALTER a TYPE bigint; ALTER TABLE t RENAME b TO old") == []
    assert moved("ALTER TABLE t ADD d int DEFAULT 7") == [1, 2, 3]
    assert moved("ALTER TABLE t ALTER a TYPE bigint USING a * id") == [2]
    assert moved("ALTER TABLE t DROP d") == []
    world.sql("ALTER TABLE t RENAME c TO b")
    assert "Every row takes a new synced_at, since the name b passes" in the_plan(world).cause
    assert moved("SELECT") == [1, 2, 3]
    assert moved("ALTER TABLE t ADD d int") == [1, 2, 3]
    before = times(world)
    world.hook.purge(["public.t"])
    assert times(world) == before and "d__dropped_1" not in names(world)


@EVERY_TARGET
def test_the_options_are_turned_on_renamed_and_turned_off(world):
    start(world, columns="a int NOT NULL, b text")
    steps = [
        {"deleted_at": "x"},
        {"deleted_at": "x", "synced_at": "y"},
        {"deleted_at": "y", "synced_at": "x", "deleted_flag": "z"},
        {"deleted_flag": "z", "synced_at": "x"},
        {"deleted_at": "z", "synced_at": "x"},
    ]
    for number, options in enumerate(steps, 2):
        world.subscribe(**on(**options))
        world.settle(f"DELETE FROM t WHERE id = {number}; INSERT INTO t VALUES ({number + 1}, 0, '')")
        assert len(world.target.rows("t")) == number + 1 and world.target.columns("t")["a"].nullable
    world.subscribe(**on(synced_at="x"), policy=Policy(mode="on_demand"))
    world.sync()
    assert state(world) == "awaiting_approval" and "marked as deleted are removed for good" in world.reason("t")
    assert len(world.target.rows("t")) == 7
    world.hook.approve(["public.t"])
    world.settle()
    assert world.target.rows("t", "id") == [(1,), (7,)]
    world.subscribe()
    world.settle()
    assert names(world) == {"id", "a", "b"} and loads(world) == 1


def test_synced_at_rises_whatever_the_clock_says(world, monkeypatch):
    begin(world)
    monkeypatch.setattr(applying, "now", lambda: datetime(2001, 1, 1, tzinfo=UTC))
    world.settle("UPDATE t SET a = 1")
    last = moment(times(world)[1])
    world.hook.teardown()
    world.settle("UPDATE t SET a = 2 WHERE id = 1")
    assert last < moment(times(world)[1]) < last + timedelta(seconds=1)
    assert moment(times(world)[2]) == last and loads(world) == 1


def test_bad_options_are_refused_before_any_write(make_world):
    world = make_world(source="postgres", target="sqlite")
    world.sql("CREATE TABLE bare (n int); CREATE TABLE clash (id int PRIMARY KEY, _at text)")
    start(world, **on(synced_at="_AT", deleted_flag="gone"))
    assert "has no key" in world.reason("bare") and "has a column _at, and synced_at asks" in world.reason("clash")
    assert (state(world, "bare"), state(world, "clash"), len(world.target.tables())) == ("error", "error", 1)
    before = world.target.rows("t")
    world.change("ALTER TABLE t ADD gone int; DELETE FROM t WHERE id = 1")
    assert state(world) == "error" and world.target.rows("t") == before
    world.change("ALTER TABLE t RENAME gone TO went")
    assert world.target.rows("t", "id", "gone") == [(1, 1), (2, 0)]


def test_a_keyless_table_has_synced_at(world):
    world.subscribe(**on(synced_at="_at"))
    world.settle("CREATE TABLE t (id int, a text); INSERT INTO t VALUES (1, '1'), (1, '1'), (2, '2')")
    world.settle("INSERT INTO t VALUES (1, '1'); UPDATE t SET a = '3' WHERE id = 2")
    before = times(world)
    world.settle("ALTER TABLE t ALTER a TYPE int USING NULL")
    assert moment(times(world)[2]) > moment(before[2])


def test_verify_compares_the_live_rows_and_mends_marks(pg):
    begin(pg)
    assert [(result.ok, result.rows) for result in pg.hook.verify()] == [(True, 2)]
    for damage, keys in [
        ("_gone = NOT _gone, _gone_at = CASE WHEN id < 3 THEN now() END WHERE id > 1", ["2", "3"]),
        ("_gone = NOT _gone WHERE id > 1", ["2", "3"]),
    ]:
        pg.target.sql(f"UPDATE t SET {damage}")
        [result] = pg.hook.verify(repair=True)
        assert result.repaired and [key for (key,) in result.keys] == keys
        assert pg.target.rows("t", "id", "_gone") == [(1, False), (2, False), (3, True)]


def test_a_compared_table_has_a_checksum_and_renames_of_its_live_rows(lite):
    start(lite, **on(deleted_at="gone"))
    lite.settle("UPDATE t SET b = 'word' || id; INSERT INTO t VALUES (3, 0, 'three')")
    lite.settle("DELETE FROM t WHERE id = 3")
    lite.subscribe(**on(deleted_at="gone", deleted_flag="flag", synced_at="at"))
    lite.settle()
    lite.sql("INSERT INTO t VALUES (3, 0, 'another')")
    [result] = lite.hook.verify()
    assert result.ok and result.behind
    lite.settle("ALTER TABLE t RENAME b TO c")
    assert names(lite) == {"id", "a", "c", "gone", "flag", "at"}


def test_sync_columns_that_someone_drops_or_alters_come_back(pg):
    begin(pg)
    pg.target.sql("ALTER TABLE t DROP _gone, DROP _gone_at, ALTER _at TYPE date")
    pg.settle("UPDATE t SET a = 0 WHERE id = 1")
    assert pg.target.rows("t", "id", "_gone") == [(1, False), (2, False), (3, True)]
    assert pg.target.columns("t")["_at"].kind == "timestamptz" and "_at__dropped_1" in names(pg)


def test_excluding_a_column_removes_the_values_that_were_kept_of_it(lake):
    begin(lake)
    lake.settle("ALTER TABLE t ALTER b TYPE int USING b::int")
    lake.subscribe(**on(**ALL, exclude_columns=["b"]))
    lake.sync()
    assert names(lake) == {"id", "a", *ALL.values()}
    lake.hook.purge(["public.t"])
    assert len(times(lake)) == 3 and places_holding(lake.target, "three") == []


def test_another_tools_table_is_used_with_its_marks_and_times(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1), (2, 2)")
    as_owner(pg, "CREATE TABLE t (id int PRIMARY KEY, a int, _at timestamp(0), _gone boolean, own text)")
    as_owner(
        pg, "INSERT INTO t VALUES (1, 1, '2999-01-01', NULL, 'x'), (2, 2, NULL, true, 'y'), (3, 3, NULL, true, 'z')"
    )
    pg.subscribe(existing="use", **on(**ALL))
    pg.sync()
    assert state(pg) == "error" and "needs a nullable column _gone_at" in pg.reason("t")
    as_owner(pg, "ALTER TABLE t ADD _gone_at timestamptz")
    pg.sync()
    pg.change("UPDATE t SET a = 0 WHERE id = 1")
    assert pg.target.rows("t", "id", "_gone", "own", "_at") == [
        (1, False, "x", "2999-01-01 00:00:02"),
        (2, False, "y", "2999-01-01 00:00:01"),
        (3, True, "z", "2999-01-01 00:00:01"),
    ]
    assert [time is not None for _, time in pg.target.rows("t", "id", "_gone_at")] == [False, False, True]
    pg.subscribe(existing="use")
    pg.sync()
    assert state(pg) == "active" and pg.target.rows("t", "id", "_gone") == [(1, False), (2, False)]


@pytest.mark.parametrize("target_kind", ["postgres", "sqlite"])
def test_the_archives_statements_need_not_mention_our_columns(world, tmp_path):
    (folder := tmp_path / "archive").mkdir()
    begin(world, {"synced_at": "old", "deleted_at": "_gone_at"}, schema_archive_dir=folder)
    (folder / "public_t.sql").write_text("ALTER TABLE t ADD c text;")
    world.subscribe(schema_archive_dir=folder, **on(synced_at="_at", deleted_flag="_gone"))
    world.sql("ALTER TABLE t ADD c text")
    assert any(statement.endswith('ADD "c" text') for statement in the_plan(world).statements)
    world.settle()
    assert world.target.rows("t", "id", "_gone") == [(1, False), (2, False), (3, True)]


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_marks_and_times_stay_with_the_name_when_a_prepared_table_is_swapped_in(world):
    begin(world)
    world.settle("CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new VALUES (1, 11, 'backfilled')")
    world.settle("UPDATE t SET a = 0")
    last = max(map(moment, times(world).values()))
    world.change("ALTER TABLE t RENAME TO t_old; ALTER TABLE t_new RENAME TO t")
    assert world.target.rows("t", "id", "a", "_gone") == [(1, 11, False), (2, 0, True), (3, 30, True)]
    assert [id_ for id_, time in times(world).items() if moment(time) > last] == [1, 2]
    world.assert_equal()


@pytest.mark.parametrize(("source_kind", "target_kind"), [("mysql", "sqlite")])
def test_deleted_rows_keep_their_columns_when_a_table_with_other_renames_takes_the_name(world):
    world.subscribe(**on(**ALL))
    world.change(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int)",
        "CREATE TABLE u (id int PRIMARY KEY, a int, b int, c int)",
        "INSERT INTO t VALUES (1, 10, 20, 30)",
    )
    world.change("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a, RENAME COLUMN c TO d")
    world.settle("RENAME TABLE t TO x, u TO t, x TO u")
    assert world.target.rows("t", "id", "a", "b", "c", "d", "_gone") == [(1, 20, 10, None, 30, True)]


@pytest.mark.parametrize("target_kind", ["sqlite"])
def test_a_copy_stays_when_its_table_takes_the_name_of_a_dropped_one(world):
    begin(world)
    world.settle("CREATE TABLE u (id int PRIMARY KEY, old int); INSERT INTO u VALUES (4, 40)")
    world.settle("DROP TABLE t; ALTER TABLE u DROP old")
    world.settle("ALTER TABLE u RENAME TO t")
    assert world.target.rows("t", "id", "_gone") == [(1, True), (2, True), (3, True), (4, False)]
    assert world.target.rows("u", "id", "old") == [(4, 40)]


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_a_key_of_any_precision_finds_its_rows_as_text_and_as_a_decimal_again(world):
    world.subscribe(**on(**ALL))
    world.change("CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (0), (1.5), (10), (200)")
    world.change("DELETE FROM t WHERE id = 200")
    world.change("ALTER TABLE t ALTER id TYPE text")
    assert world.target.rows("t", "id", "_gone") == [("0", False), ("1.5", False), ("10", False), ("200", True)]
    world.change("ALTER TABLE t ALTER id TYPE numeric USING id::numeric")
    assert [float(id_) for id_, gone in world.target.rows("t", "id", "_gone") if gone] == [200]
    assert (state(world), len(times(world)), events(world, "kept_aside")) == ("active", 4, [])


@pytest.mark.parametrize("target_kind", ["iceberg", "postgres", "sqlite"])
def test_a_copy_that_takes_a_name_in_a_later_cycle_has_no_time_that_was_seen_under_it(world):
    begin(world)
    world.settle("CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new VALUES (1, 11, 'backfilled')")
    world.settle("UPDATE t SET a = 0")
    last = max(map(moment, times(world).values()))
    world.settle("ALTER TABLE t RENAME TO t_old")
    world.settle("ALTER TABLE t_new RENAME TO t")
    assert world.target.rows("t", "id", "a") == [(1, 11)] and moment(times(world)[1]) > last
    assert world.loads()["public.t"] == 1


@pytest.mark.parametrize("target_kind", ["iceberg"])
@pytest.mark.parametrize(
    ("change", "more"), [("ALTER TABLE t ALTER id TYPE text", []), ("INSERT INTO t VALUES ('NaN', 1)", [("NaN", 1)])]
)
def test_a_decimal_key_that_becomes_text_takes_the_sources_spelling(world, change, more):
    world.subscribe(**on(**ALL))
    world.change("CREATE TABLE t (id numeric, n int, PRIMARY KEY (id, n))")
    world.change("INSERT INTO t VALUES (1.50, 1), (1.5, 2), (1.500, 3), (10, 1), (20.0, 1), (30, 1)")
    world.change("DELETE FROM t WHERE id = 30")
    world.change(change)
    live = [("1.5", 2), ("1.50", 1), ("1.500", 3), ("10", 1), ("20.0", 1), *more]
    assert set(world.target.rows("t", "id", "n", "_gone")) == {*((*key, False) for key in live), ("30", 1, True)}
