"""Stages the ranges of loads in a thread, while cycles keep the other tables in step."""

from __future__ import annotations

import contextvars
import logging
import math
import threading
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress

from airflow_ddl_provider.engine import loads, sync
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.ledger.records import Load
from airflow_ddl_provider.model.errors import Problem

log = logging.getLogger(__name__)

Connect = Callable[[], AbstractContextManager[Context]]
RETRY_SECONDS = 30.0


class _Closed(Exception):
    """Ends the staging between two ranges."""


class BackgroundStaging:
    def __init__(self, connect: Connect) -> None:
        self.connect = connect
        self.finished = threading.Event()
        """Set when ranges have ended, so that a cycle can publish them or show their error."""
        self._closed = self._busy = False
        self._thread: threading.Thread | None = None
        self._tried: dict[str, float] = {}

    def start(self, running: Collection[Load]) -> None:
        """Begins to stage these loads, unless it is busy, or has tried them a short while ago."""
        if self._busy:
            return
        self._tried = {load.id: self._tried.get(load.id, -math.inf) for load in running}
        if due := {id_ for id_, at in self._tried.items() if time.monotonic() - at >= RETRY_SECONDS}:
            self._busy = True
            run = contextvars.copy_context().run
            self._thread = threading.Thread(target=run, args=(self._stage, due), name="ddl-staging", daemon=True)
            self._thread.start()

    def _stage(self, due: Collection[str]) -> None:
        ranges = []
        try:
            with suppress(_Closed), self.connect() as context:
                if ranges := loads.pending(context, lambda record: bool(record.load and record.load.id in due)):
                    sync.stage(context, ranges, self._end_if_closed, {})
        except Problem as problem:
            log.warning("The loads wait. %s", problem)
        finally:
            self._tried |= dict.fromkeys(due, time.monotonic())
            self._busy = False
            if ranges:
                self.finished.set()

    def _end_if_closed(self, *_: object) -> None:
        if self._closed:
            raise _Closed

    def close(self) -> None:
        """Waits for the ranges that have begun. What is staged stays for the next caller."""
        self._closed = True
        if self._thread:
            self._thread.join()
