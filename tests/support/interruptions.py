"""Cuts the generic target's reshaping short at every point, each in a table of its own."""

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.targets.sql.generic.target import GenericTarget
from tests.support.extra_databases import settle

TABLE = """
    CREATE TABLE {t} (id int PRIMARY KEY, a int, b text, gone text, secret text);
    INSERT INTO {t} VALUES (1, 10, 'x', 'kept', 's'), (2, 20, 'y', 'too', 's')
"""
MIGRATION = """
    ALTER TABLE {t} RENAME b TO c; ALTER TABLE {t} DROP gone, ALTER a TYPE bigint, ADD d int DEFAULT 7;
    UPDATE {t} SET c = 'z' WHERE id = 2
"""


def survives_every_interruption(world, monkeypatch, statements, also_before=True):
    """`statements` is how many the migration takes. Each is once the last that ran, and once announced but not run."""
    left = {f"t{point}": point for point in range(2 * statements) if point % 2 or also_before}
    tables = list(left)
    settle(world, *(TABLE.format(t=table) for table in tables))
    overrides = {f"public.{table}": TableOptions(exclude_columns=["secret"]) for table in tables}
    world.subscribe(overrides=overrides)
    for table in tables:
        world.sql(MIGRATION.format(t=table))
    assert {len(plan.statements) for plan in world.hook.plan()} == {statements}

    current = []
    commit, run = GenericTarget.commit, GenericTarget.run_steps

    def tick():
        if current and current[-1] in left:
            left[current[-1]] -= 1
            if left[current[-1]] < 0:
                del left[current[-1]]
                raise TransientError("Killed.")

    def run_and_die(self, steps, identifier):
        for step in steps:
            tick()
            run(self, [step], identifier)
            tick()

    def note_and_commit(self, write):
        current.append(write.schema_update.after.identifier.name)
        return commit(self, write)

    monkeypatch.setattr(GenericTarget, "run_steps", run_and_die)
    monkeypatch.setattr(GenericTarget, "commit", note_and_commit)
    world.sync()
    assert not left
    settle(world)
    for table in tables:
        assert sorted(world.target.columns(table)) == ["a", "c", "d", "gone", "id"]
        assert world.target.rows(table, "id", "gone", "c", "d") == [(1, "kept", "x", 7), (2, "too", "z", 7)]
