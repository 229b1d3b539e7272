"""The other tests trust the oracle, so it must see each way in which a copy can be wrong."""

import pytest

from airflow_ddl_provider import TableOptions
from tests.support.oracle import Oracle
from tests.support.sync_columns import Step, Version

pytestmark = pytest.mark.parametrize("target_kind", ["postgres"])

TABLE = "CREATE TABLE t (n int, s text, gone int); INSERT INTO t VALUES (1, '', 0), (1, '', 0), (2, NULL, 0)"


@pytest.fixture
def oracle(world):
    world.sql(TABLE)
    world.target.sql(TABLE)
    oracle = Oracle(world.source, world.target)
    oracle.remember_columns()
    world.sql("ALTER TABLE t DROP gone")
    return oracle


def test_a_right_copy_with_a_kept_column_has_no_fault(oracle):
    assert oracle.faults("public.t", "public.t") == []


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("DROP TABLE t", "no table"),
        ("DELETE FROM t WHERE ctid = '(0,1)'", "1 rows missing"),
        ("INSERT INTO t VALUES (1, '')", "1 rows only in the copy"),
        ("UPDATE t SET s = NULL", "2 rows missing"),
        ("ALTER TABLE t DROP s", "column s is missing"),
        ("ALTER TABLE t ADD stray int", "was not dropped at the source"),
        ("ALTER TABLE t ALTER gone SET NOT NULL", "is NOT NULL"),
        ("ALTER TABLE t ALTER n TYPE text", "column n is text"),
    ],
)
def test_damage_is_seen(world, oracle, damage, fault):
    world.target.sql(damage)
    assert fault in " ".join(oracle.faults("public.t", "public.t"))


@pytest.fixture
def keeping(world):
    """A copy that was right before its source dropped the column `gone`."""
    world.settle("CREATE TABLE t (id int PRIMARY KEY, gone text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    world.change("ALTER TABLE t DROP gone; INSERT INTO t VALUES (3)")
    return world


@pytest.mark.parametrize("source_kind", ["postgres", "sqlite"])
@pytest.mark.parametrize("checked_since", [False, True])
@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("ALTER TABLE {t} DROP gone", "the kept column gone is missing"),
        ("UPDATE {t} SET gone = NULL WHERE id = 2", "the kept column gone lost its value in 1 rows, such as (2,)"),
        ("UPDATE {t} SET gone = translate(gone, 'ab', 'ba')", "the kept column gone lost its value in 2 rows"),
    ],
)
def test_the_loss_of_a_kept_column_or_of_its_values_is_seen(keeping, checked_since, damage, fault):
    if checked_since:
        keeping.assert_equal()
    keeping.target.sql(damage.format(t=keeping.target.qualify("t")))
    assert fault in " ".join(keeping.faults())


def test_a_kept_column_is_followed_when_it_makes_way_for_a_new_one(keeping):
    keeping.assert_equal()
    keeping.settle("ALTER TABLE t ADD gone int")
    keeping.target.sql("ALTER TABLE t DROP gone__dropped_1")
    assert keeping.faults() == ["public.t: the kept column gone__dropped_1 is missing"]


def test_a_purged_column_is_not_required(keeping):
    keeping.assert_equal()
    keeping.hook.purge("public.t")
    assert (list(keeping.target.columns("t")), keeping.faults()) == (["id"], [])


def test_the_old_name_of_a_renamed_column_may_not_stay(world, oracle):
    world.sql("ALTER TABLE t RENAME s TO word")
    world.target.sql("ALTER TABLE t ADD word text; UPDATE t SET word = s")
    assert oracle.faults("public.t", "public.t") == ["column s is in the copy, and was not dropped at the source"]


def test_wrong_sync_columns_are_seen(world):
    world.subscribe(overrides={"*": TableOptions(synced_at="at", deleted_at="gone_at", deleted_flag="gone")})
    world.settle("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    world.change("UPDATE t SET a = 'new' WHERE id = 2; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4)")
    world.target.sql("CREATE TABLE _ddl_right AS TABLE t")
    old = "(SELECT min(at) FROM t)"
    for damage, fault in {
        "UPDATE t SET at = now() WHERE id = 1": "has moved in the unchanged row",
        f"UPDATE t SET at = {old} WHERE id = 2": "synced_at is not new in {'id': 2",
        f"UPDATE t SET at = {old} WHERE id = 3": "synced_at is not new in {'id': 3",
        f"UPDATE t SET at = {old} WHERE id = 4": "not new in the inserted row",
        f"UPDATE t SET gone_at = {old} WHERE id = 3": "not the time of the deletion",
        "DELETE FROM t WHERE id = 3": "is lost",
        "UPDATE t SET a = NULL WHERE id = 3": "has lost its a",
        "UPDATE t SET gone = false WHERE id = 3": "marks are incomplete",
        "UPDATE t SET gone = true, gone_at = now() WHERE id = 1": "1 rows missing",
        "INSERT INTO t SELECT 5, a, at, gone_at, gone FROM t WHERE id = 3": "never in the copy",
    }.items():
        world.target.sql(damage)
        assert fault in " ".join(world.faults())
        world.target.sql("DELETE FROM t; INSERT INTO t TABLE _ddl_right")
    world.assert_equal()


@pytest.mark.parametrize(
    ("old", "new", "is_excused"),
    [("bigint", "integer", True), ("integer", "bigint", False), ("character varying(5)", "text", False)],
)
def test_sql_files_may_not_give_unchanged_rows_a_new_time_for_a_wider_type(target_kind, old, new, is_excused):
    def version(type_, at):
        rows = [{"id": 1, "a": None, "at": at}]
        return Version("t", 1, {"id": 1, "a": 2}, {"id": "integer", "a": type_}, {"synced_at": "at"}, ("id",), rows)

    step = Step(version(old, "2020-01-01"), version(new, "2020-01-02"), keeps=False, write_only=True)
    assert (step.faults() == []) == is_excused
