import subprocess
import sys
from pathlib import Path

import pytest

from tools.replay import replay

HISTORY = {
    "1_tables.sql": """
        CREATE TABLE authors (id serial PRIMARY KEY, name text NOT NULL CHECK (name ~ '^[a-z]+$'));
        CREATE TABLE books (id serial PRIMARY KEY, author_id int NOT NULL REFERENCES authors, tags text[]);
    """,
    "2_dump.sql": "CREATE TABLE shelves (label text PRIMARY KEY);\nCOPY shelves FROM stdin;\ntop\nbottom\n\\.\n",
    "3_index.sql": "CREATE INDEX CONCURRENTLY ON books (author_id);",
    "4_needs_an_empty_table.sql": "ALTER TABLE books RENAME tags TO topics; ALTER TABLE books ADD isbn text NOT NULL;",
}


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "history"
    folder.mkdir()
    for name, text in HISTORY.items():
        (folder / name).write_text(text)
    return sorted(folder.iterdir())


def test_generated_rows_fill_every_table_and_give_way_to_a_migration(make_world, files):
    summary = replay(files, make_world().source, {}, rows=6)
    assert summary.faults == []
    assert all(summary.rows[f"public.{table}"] for table in ("authors", "books", "shelves"))
    assert all(summary.written[verb] for verb in ("insert", "update", "delete"))
    assert summary.notes == ["4_needs_an_empty_table.sql failed on the generated rows; emptied public.books"]


def test_a_seed_gives_the_same_rows_again(make_world, files):
    first, second = make_world().source, make_world().source
    for source in (first, second):
        replay(files, source, {}, rows=4, seed=7)
    assert first.cells("books") == second.cells("books") != []


def test_a_broken_file_ends_the_replay(make_world, files):
    files[1].write_text("CREATE TABEL oops ();")
    summary = replay(files, make_world().source, {}, rows=2)
    assert summary.files == 1
    assert "2_dump.sql fails" in summary.faults[0]


def test_a_table_that_is_not_active_is_a_fault(make_world, files):
    files[1].write_text("CREATE UNLOGGED TABLE cache (id int);")
    world = make_world(target="sqlite")
    summary = replay(files, world.source, {"sqlite": world})
    assert summary.files == 2
    assert "2_dump.sql, into sqlite: public.cache: is error" in summary.faults[0]


@pytest.mark.slow
def test_the_command_replays_into_iceberg_and_postgres(make_world, files):
    make_world()  # Skips where there is no PostgreSQL.
    command = [sys.executable, "-m", "tools.replay", files[0].parent, "--rows", "4", "--impact"]
    result = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for line in ("files: 4", "cycles: 8", "iceberg: 3 active", "postgres: 3 active", "faults: 0"):
        assert line in result.stdout
    assert result.stdout.count("4 of 4 files foretold; 0 of") == 4, result.stdout
