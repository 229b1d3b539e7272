"""Printing for people, or one JSON document for scripts; progress; confirmation."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydantic_core import to_json
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from airflow_ddl_provider.model.errors import InvalidRequest, Problem

_UNWRAPPED = 10_000


def text(words: object, style: str = "") -> Text:
    """Returns text that is safe to print. Names come from databases, so markup and escape codes must not act."""
    return Text("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(words)), style)


def grid(headings: Sequence[str], rows: Iterable[Sequence[Text]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


class Terminal:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        # In a pipe, one table is one line.
        self._out = Console(file=sys.stdout, width=None if sys.stdout.isatty() else _UNWRAPPED)
        self._aside = Console(file=sys.stderr, soft_wrap=True)

    def result(self, data: object, *shown: RenderableType) -> None:
        self.document(data, "" if self._as_json else self._drawn(shown))

    def document(self, data: object, content: str) -> None:
        """Prints the content of a file as it is, or else the data as JSON if that was asked for."""
        self.verbatim(to_json(data, indent=2).decode() if self._as_json else content)

    def verbatim(self, document: str) -> None:
        try:
            print(document, file=self._out.file)
            self._out.file.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. Python would complain again when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._out.file.fileno())

    def _drawn(self, parts: Iterable[RenderableType]) -> str:
        with self._out.capture() as captured:
            for part in parts:
                self._out.print(part)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    def aside(self, *shown: Text) -> None:
        """Prints to standard error."""
        for part in shown:
            self._aside.print(part)

    def failure(self, problem: Problem) -> None:
        self._aside.print(text(problem, "red"))
        if self._as_json:
            self.result({"error": {"cause": problem.cause, "remedy": problem.remedy}})

    def confirm(self, question: str, *shown: Text) -> None:
        """Returns only if a person says yes."""
        self.aside(*shown)
        if not sys.stdin.isatty():
            raise InvalidRequest(
                f"Nothing was done: there is no terminal on which to ask. {question}", "If so, add --yes."
            )
        self._aside.print(text(f"{question} [y/N] ", "bold"), end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InvalidRequest("Nothing was done.")

    @contextmanager
    def progress(self) -> Iterator[Progress]:
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=self._aside, transient=True, disable=not self._aside.is_terminal) as progress:
            yield progress
