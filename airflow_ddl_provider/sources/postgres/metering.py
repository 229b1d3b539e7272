"""Measures how much a peek decodes, and cancels one that would fill the source's temporary files.

A peek can be limited by a stretch of log or a number of entries, but not by its size. Much of the log yields no entry:
page images, indexes and other databases. The slot's statistics count only the rest, as each transaction is decoded.
They leave out values that are stored in TOAST tables, so those must be ruled out first.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

import psycopg

from airflow_ddl_provider.drivers.postgres import Connection, is_transient
from airflow_ddl_provider.sources.postgres.slot import ReplicationSlot
from airflow_ddl_provider.sources.postgres.timelines import connect_again

T = TypeVar("T")

POLL_SECONDS = 0.025
_TOAST_CHUNK_BYTES = 2_000


class TooMuch(Exception):
    """The peek was given up before any entry was passed on. A shorter stretch of log will do."""


def decoded(connection: Connection, slot: str) -> tuple[int, int]:
    """Returns how many transactions were ever decoded through the slot, and the size of the changes."""
    # The total omits what a large transaction has spilled.
    [(transactions, size)] = connection.execute(
        "SELECT total_txns, total_bytes + spill_bytes FROM pg_catalog.pg_stat_get_replication_slot(%s)", (slot,)
    )
    return int(transactions or 0), int(size or 0)


def counters(slot: ReplicationSlot) -> list[int] | None:
    """Returns what sessions have reported: bytes put into TOAST tables, bytes logged, and changes to relations.

    Returns None if the server keeps no such statistics, as some hosts do not.
    """
    try:
        decoded(slot.connection, slot.name)
        found = slot.connection.execute(
            "SELECT (SELECT sum(pg_stat_get_tuples_inserted(oid)) FROM pg_class WHERE relkind = 't'), wal_bytes, "
            "pg_stat_get_tuples_updated('pg_class'::regclass) + pg_stat_get_tuples_deleted('pg_class'::regclass) "
            "FROM pg_stat_wal WHERE current_setting('track_counts')::bool"
        ).fetchone()
    except psycopg.Error as error:
        if is_transient(error):
            raise
        return None
    return [_TOAST_CHUNK_BYTES * int(found[0]), int(found[1]), int(found[2])] if found else None


def metered(slot: ReplicationSlot, chunks: Iterator[T], most: int) -> Iterator[T]:
    """Runs a peek. Raises TooMuch once it has decoded over `most` bytes, and over twice its largest transaction."""
    ended, cancelled = threading.Event(), threading.Event()
    try:
        before, first = decoded(slot.connection, slot.name)
        connection = connect_again(slot.connection)
    except psycopg.Error:
        raise TooMuch from None

    def watch() -> None:
        seen, last, largest = before, first, 0
        with suppress(psycopg.Error), connection:
            while 0 <= last - first <= max(most, 2 * largest):
                if ended.wait(POLL_SECONDS):
                    return
                transactions, now = decoded(connection, slot.name)
                if transactions != seen:
                    seen, last, largest = transactions, now, max(largest, now - last)
        cancelled.set()
        with suppress(psycopg.Error):
            slot.connection.cancel_safe()

    watcher = threading.Thread(target=watch, name="ddl-meter", daemon=True)
    watcher.start()
    try:
        try:
            # The server sends nothing until it has decoded everything.
            head = list(islice(chunks, 1))
        finally:
            ended.set()
            watcher.join()
        if not cancelled.is_set():
            yield from chain(head, chunks)
            return
        # The cancel may yet strike in the middle, and no entry may be passed on twice.
        for _ in chunks:
            pass
    except psycopg.errors.QueryCanceled:
        if not cancelled.is_set():
            raise
    raise TooMuch
