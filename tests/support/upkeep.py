"""Runs upkeep at a PostgreSQL source, and records what the cycles read there."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from airflow_ddl_provider.sources.base import Keys, Parts
from airflow_ddl_provider.sources.postgres.snapshot import PostgresSnapshot

IN_PLACE_TABLESPACE = ("SET allow_in_place_tablespaces = on", "CREATE TABLESPACE {} LOCATION ''")


def run(world, statement):
    """Runs a statement, or a command line of the real pg_repack."""
    if not statement.startswith("pg_repack"):
        return world.sql(statement)
    server = world.source.server
    if not (program := server.programs / "pg_repack").exists():
        pytest.skip(f"pg_repack is not installed (Debian: apt-get install postgresql-{world.source.version}-repack)")
    world.sql("CREATE EXTENSION IF NOT EXISTS pg_repack")
    address = ["--host", server.host, "--port", str(server.port), "--username", "postgres"]
    command = [program, *address, "--dbname", world.source.database, *statement.split()[1:]]
    done = subprocess.run(command, env=os.environ | {"PGPASSWORD": server.password}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "repacking table" in done.stderr, done.stderr
    return None


def prepare(world):
    """Creates the role `keeper`, the tablespace `cold` and the schema `archive`. The first two outlast the world."""
    if not world.sql("SELECT 1 FROM pg_roles WHERE rolname = 'keeper'"):
        world.sql("CREATE ROLE keeper")
        for statement in IN_PLACE_TABLESPACE:
            world.sql(statement.format("cold"))
    world.sql("CREATE SCHEMA archive")


@contextmanager
def reads():
    """Yields a set that gets "count", "keys", "part" and "whole": what is read beyond the rows of logged keys."""
    found, rows, count = set(), PostgresSnapshot.rows, PostgresSnapshot.count

    def recorded_rows(self, table, columns, selection=None):
        if isinstance(selection, Parts):
            found.add("part")
        elif not isinstance(selection, Keys):
            found.add("keys" if list(columns) == table.key_columns else "whole")
        return rows(self, table, columns, selection)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PostgresSnapshot, "rows", recorded_rows)
        patch.setattr(PostgresSnapshot, "count", lambda self, table: found.add("count") or count(self, table))
        yield found
