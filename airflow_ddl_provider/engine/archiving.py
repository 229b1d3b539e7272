"""The schema archive, as cycles and people use it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from airflow_ddl_provider.archive.comparing import divergences
from airflow_ddl_provider.archive.folder import Archive
from airflow_ddl_provider.engine import requests
from airflow_ddl_provider.engine.context import Context, Item
from airflow_ddl_provider.engine.sheets import Sheets
from airflow_ddl_provider.engine.tracking import Tracker
from airflow_ddl_provider.ledger.book import Book
from airflow_ddl_provider.model.archive import Divergence
from airflow_ddl_provider.model.errors import Refused
from airflow_ddl_provider.model.states import Severity


def watch(context: Context, book: Book, items: Sequence[Item]) -> None:
    """Give a table's divergences their events, once."""
    sheets = Sheets(context.subscription, (item.table for item in items))
    for item in items:
        found = _divergences(sheets, item)
        digest = hashlib.sha256(repr(found).encode()).hexdigest()[:16] if found else ""
        for divergence in found if digest != item.record.divergence else ():
            book.tell(item.record, "archive", divergence.message, divergence.severity)
        item.record.divergence = digest


def _divergences(sheets: Sheets, item: Item) -> list[Divergence]:
    sheet = sheets.of(item.record, item.table)
    # A key that the options give is not the catalog's.
    return divergences(sheet if item.wanted.key is None else replace(sheet, key=()), item.table)


def _folder(context: Context) -> Path:
    if (folder := context.subscription.schema_archive_dir) is None:
        raise Refused(f"Subscription {context.subscription.name} has no schema archive.", "Set schema_archive_dir.")
    return folder


def compare(context: Context) -> list[Divergence]:
    folder, book = _folder(context), context.ledger.preview(context.subscription.name)
    if not folder.is_dir():
        raise Refused(f"There is no folder {folder}.", "Correct schema_archive_dir, or write the archive first.")
    with context.source.snapshot() as snapshot:
        items = Tracker(context, book, snapshot).run()
    sheets = Sheets(context.subscription, (item.table for item in items))
    found, used = [], set()
    for item in items:
        sheet = sheets.of(item.record, item.table)
        used.add(sheet.file)
        found += _divergences(sheets, item)
        if sheet.columns is None and not sheet.faults:
            found.append(Divergence(item.record.name, "The archive has no CREATE TABLE for it.", Severity.INFO))
    strays = sorted(Archive(folder, ()).files - used)
    return found + [Divergence(file, f"{file} is the file of no subscribed table.") for file in strays]


def write(context: Context, patterns: Iterable[str] | str | None) -> list[Path]:
    folder, book = _folder(context), context.ledger.preview(context.subscription.name)
    with context.source.snapshot() as snapshot:
        tracker = Tracker(context, book, snapshot)
        items = tracker.run()
    chosen = {record.uid for record in (book.records.values() if patterns is None else requests.select(book, patterns))}
    tables = [tracker.described[item.table.id] for item in items]
    archive, sheets, paths = Archive(folder, tables), Sheets(context.subscription, tables), []
    try:
        for item, table in zip(items, tables, strict=True):
            if item.record.uid in chosen:
                paths.append(archive.write(table, sheets.of(item.record, table)))
    except OSError as error:
        raise Refused(f"{folder} cannot be written: {error.strerror}.", "Correct schema_archive_dir.") from None
    return list(dict.fromkeys(paths))
