"""The `erase` command, and its files of keys."""

from __future__ import annotations

import codecs
import csv
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from airflow_ddl_provider.cli.finding import find
from airflow_ddl_provider.cli.terminal import Terminal, text
from airflow_ddl_provider.engine.erasure import keyed_table, record_named
from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.ui.words import counted

_DELIMITERS = ",;\t"


def erase(arguments: Namespace, terminal: Terminal) -> bool:
    hook = SubscriptionHook(find(arguments.subscription))
    with hook.open_ledger() as ledger:
        record = record_named(ledger.preview(hook.subscription.name), arguments.table)
    names = [column.name for column in keyed_table(record).key_columns]
    keys = [_fields(key, ",") if len(names) > 1 else (key,) for key in arguments.keys]
    keys += keys_in(_content(arguments.keys_file), names) if arguments.keys_file else []
    if not keys:
        raise InvalidRequest(f"No key of {record.name} was given.", "Give keys after the table, or with --keys-file.")
    if not arguments.yes:
        copy = record.stamp.layout.identifier if record.stamp else f"The copy of {record.name}"
        loss = (
            f"{copy} loses every earlier version, and all that it holds beyond what the source shows now of the rows "
            f"with {counted(len(keys), 'key')} ({', '.join(names)})."
        )
        terminal.confirm("Erase these for good?", text(loss))
    erasure = hook.erase(record.name, keys)
    unmatched = [keys[number - 1] for number in erasure.unmatched]
    terminal.result(
        asdict(erasure) | {"unmatched": unmatched},
        text(f"{record.name}: {erasure.summary}"),
        *(text(f"No row has the key {', '.join(key)}", "yellow") for key in unmatched),
    )
    return not erasure.doubts


def _content(path: str) -> str:
    try:
        raw = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise InvalidRequest(f"{path} cannot be read: {error.strerror}.", "Nothing was erased.") from None
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path} is not text in UTF-8, so nothing was erased.", "Save it as UTF-8.") from None


def _fields(line: str, delimiter: str) -> tuple[str, ...]:
    try:
        return tuple(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True), ()))
    except csv.Error:
        raise InvalidRequest("A key has a quotation mark out of place.", "Quote it as in a CSV file.") from None


def keys_in(content: str, names: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns the keys of a CSV file. A first line that has the key's names says which fields to take."""
    lines = [line.strip(" ") for line in content.replace("\r", "\n").split("\n")]
    # A key such as #1001 is no comment.
    lines = [line for line in lines if line.strip(_DELIMITERS) and line.split()[:1] != ["#"]]
    if not lines:
        return []
    for delimiter in _DELIMITERS:
        header = [field.strip(' "').casefold() for field in lines[0].split(delimiter)]
        if all(name.casefold() in header for name in names):
            rows = (_fields(line, delimiter) for line in lines[1:])
            # A line of another width keeps none of its fields, and so is refused by its number.
            places = [header.index(name.casefold()) for name in names]
            return [tuple(row[place] for place in places if len(row) == len(header)) for row in rows]
    delimiter = next((each for each in _DELIMITERS if lines[0].count(each) == len(names) - 1), ",")
    return [_fields(line, delimiter) for line in lines]
