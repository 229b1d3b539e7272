"""On a SQL target, a cycle's plain row changes appear together, and a table in trouble drops out alone."""

import pytest

from airflow_ddl_provider.model.errors import Unreachable
from airflow_ddl_provider.targets.sql import together
from airflow_ddl_provider.targets.sql.postgres import PostgresTarget
from airflow_ddl_provider.targets.sql.target import SqlTarget
from tests.promises.workers import Worker

BOOKS = ("accounts", "branches", "tellers")
BALANCES = "SELECT " + ", ".join(f"(SELECT sum(balance) FROM {{0}}{book})" for book in BOOKS)


def open_books(world, *others):
    for table in (*BOOKS, *others):
        world.sql(
            f"CREATE TABLE {table} (id int PRIMARY KEY, balance int NOT NULL);"
            f"INSERT INTO {table} SELECT n, 0 FROM generate_series(1, 300) n"
        )
    world.sync()


def transfer(world, *others, rows=1):
    world.sql(";".join(f"UPDATE {table} SET balance = balance + 1 WHERE id <= {rows}" for table in (*BOOKS, *others)))


def balances(world):
    """Returns the different sums that one query of the target finds."""
    return {int(total) for total in world.target.sql(BALANCES.format("public."))[0]}


@pytest.mark.parametrize("target_kind", ["postgres", "sqlite", "duckdb", "mysql"])
def test_a_reader_sees_the_balances_agree_at_every_step_of_a_cycle(world, target_kind, monkeypatch):
    open_books(world, "altered", "unchanged")
    query = BALANCES.format("" if target_kind == "sqlite" else f"{world.target.schema}.")
    seen = []

    def read_after(owner, name):
        step = getattr(owner, name)

        def watched(*arguments):
            result = step(*arguments)
            seen.append(tuple(map(int, world.target.sql(query)[0])))
            return result

        monkeypatch.setattr(owner, name, watched)

    for step in ("commit", "commit_together", *(["store"] if target_kind != "duckdb" else [])):
        read_after(SqlTarget, step)
    # So many rows go through temporary tables in every database.
    transfer(world, "altered", rows=300)
    world.sql("ALTER TABLE altered ADD note text; UPDATE unchanged SET balance = balance")
    changes = world.sync()
    assert set(seen) <= {(0, 0, 0), (300, 300, 300)} and seen[-1] == (300, 300, 300)
    assert {change.table for change in changes} == {f"public.{table}" for table in (*BOOKS, "altered")}
    transfer(world, "unchanged")
    world.settle("DELETE FROM accounts WHERE id = 300; DELETE FROM tellers WHERE id = 300")
    assert set(world.loads().values()) == {1}


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_tables_in_trouble_drop_out_alone_and_the_others_commit_together(world, monkeypatch, caplog):
    monkeypatch.setattr("airflow_ddl_provider.engine.sync.ATTEMPTS", 1)
    troubled = ("checked", "deferred", "locked")
    open_books(world, *troubled)
    world.target.sql(
        "ALTER TABLE public.checked ADD CONSTRAINT empty CHECK (balance = 0);"
        "CREATE TABLE public.allowed (balance int PRIMARY KEY); INSERT INTO public.allowed VALUES (0);"
        "ALTER TABLE public.deferred ADD CONSTRAINT known FOREIGN KEY (balance) REFERENCES public.allowed "
        "DEFERRABLE INITIALLY DEFERRED"
    )

    def writers():
        each = " UNION ".join(f"SELECT xmin::text FROM public.{book} WHERE id = 1" for book in BOOKS)
        return len(world.target.sql(each))

    def noting_the_wait(commit, write):
        waits.extend(commit.target.query("SHOW lock_timeout")[0])
        return write_table(commit, write)

    waits, write_table = [], together.JointCommit._write
    monkeypatch.setattr(together.JointCommit, "_write", noting_the_wait)
    transfer(world, *troubled)
    with world.target.connect() as holder, holder.transaction():
        holder.execute("LOCK public.locked IN SHARE MODE")
        world.sync()
    assert (waits[0], waits[-1]) == ("1s", "50ms"), "the others wait in full for one locked table only"
    world.assert_equal(*BOOKS)
    assert writers() == 1
    assert [world.states()[f"public.{table}"] for table in troubled] == ["error", "error", "active"]
    for table, words in zip(troubled, ('"empty"', '"known"', "lock timeout"), strict=True):
        assert f"public.{table}" in world.reason(table) and words in world.reason(table)
    world.target.sql("ALTER TABLE public.checked DROP CONSTRAINT empty; DROP TABLE public.allowed CASCADE")
    world.settle()

    # The other sessions keep their share of the server's locks.
    monkeypatch.setattr(together, "LOCK_CHECK_SECONDS", 0)
    transfer(world)
    world.settle()
    assert writers() == 1
    monkeypatch.setattr(PostgresTarget, "lock_shortage", lambda target: "Raise it.")
    transfer(world)
    world.settle()
    assert writers() == 3 and "Only 1 of 3 tables commit together. Raise it." in caplog.text


@pytest.mark.parametrize("target_kind", ["postgres"])
def test_a_kill_or_a_lost_answer_leaves_the_tables_together_and_causes_no_reload(world, monkeypatch):
    open_books(world)
    for total, point in ((0, "before Target.commit"), (2, "after Target.commit")):
        transfer(world)
        assert Worker(world, at=point).join()
        assert balances(world) == {total}
        world.settle()

    attempt = together.JointCommit._attempt

    def unanswered(commit):
        monkeypatch.setattr(together.JointCommit, "_attempt", attempt)
        attempt(commit)
        raise Unreachable("The connection was lost.")

    monkeypatch.setattr(together.JointCommit, "_attempt", unanswered)
    transfer(world)
    world.settle()
    assert balances(world) == {3} and set(world.loads().values()) == {1}
    assert sum(event.kind == "recovered" for event in world.hook.events()) == 2 * len(BOOKS)
