"""Applies .sql files with psql to a database whose made-up rows may stand in their way."""

import re

from tests.support.contract import quote

NEEDS_AUTOCOMMIT = re.compile(r"ERROR:  (25001|55P04|55006)")
INVALID_INDEXES = "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"


class MigrationError(Exception):
    """A file fails for a reason other than the rows."""


def apply(source, path, *, may_delete_rows):
    """Applies one file, and gives the tables that had to be emptied for it."""
    emptied = []
    while error := _run(source, path):
        suspects = _suspects(source, path, error) if may_delete_rows else []
        if not suspects:
            raise MigrationError(f"{path.name} fails:\n{error}")
        for (index,) in source.sql(INVALID_INDEXES):
            source.sql(f"DROP INDEX {index}")
        before = tables_with_rows(source)
        source.sql(f"TRUNCATE {quote(*source.split(suspects[0]))} CASCADE")
        emptied += sorted(set(before) - set(tables_with_rows(source)))
    return emptied


def tables_with_rows(source):
    return [table for table in source.tables() if source.sql(f"SELECT 1 FROM {quote(*source.split(table))} LIMIT 1")]


def _run(source, path):
    """Gives psql's complaint, if any. One transaction where the file allows, so that a failure leaves no trace."""
    arguments = ["--set=ON_ERROR_STOP=1", "--set=VERBOSITY=verbose", "--file", path]
    result = source.server.psql(source.database, "--single-transaction", *arguments)
    if result.returncode and NEEDS_AUTOCOMMIT.search(result.stderr):
        result = source.server.psql(source.database, *arguments)
    return (result.stderr or f"psql ended with status {result.returncode}") if result.returncode else None


def _suspects(source, path, error):
    """The tables that hold rows: first those that the error names, then those that the file names."""
    blamed = re.findall(r"^TABLE NAME:  (.*)$", error, re.MULTILINE)
    words = set(re.findall(r"\w+", path.read_text(errors="replace").lower()))

    def innocence(table):
        _, name = source.split(table)
        return name not in blamed, name.lower() not in words

    return sorted(tables_with_rows(source), key=innocence)
