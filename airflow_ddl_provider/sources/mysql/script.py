"""Splits a file of SQL into statements, as the mysql client does."""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_ddl_provider.sources.mysql.tokens import lexer

_DELIMITER = re.compile(r"delimiter[ \t]+(\S+)[^\n]*", re.IGNORECASE)
_EXECUTABLE = re.compile(r"/\*M?!")


def split(text: str, sql_mode: int) -> Iterator[tuple[int, int]]:
    """Yields where each statement begins and ends. It follows DELIMITER lines, and leaves out plain comments."""
    delimiter, start, at = ";", None, 0
    while token := lexer(sql_mode).match(text, at):
        if start is None and (line := _DELIMITER.match(text, at)):
            delimiter, at = line[1].strip("'\"`"), line.end()
            continue
        # A delimiter such as $$ may be the end of a word.
        inside = token.end() if token.lastgroup in ("word", "sign") else at + 1
        if (end := text.find(delimiter, at, inside + len(delimiter) - 1)) >= 0:
            if start is not None or end > at:
                yield at if start is None else start, end
            start, at = None, end + len(delimiter)
            continue
        if start is None and (token.lastgroup or _EXECUTABLE.match(token[0])):
            start = at
        at = token.end()
    if start is not None:
        yield start, len(text)
