"""Cycles and loads, repeated until the tables are as far as they can get."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from airflow_ddl_provider.engine import loads
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.engine.cycle import Cycle, Report, TableChange
from airflow_ddl_provider.engine.loads import RangeRef
from airflow_ddl_provider.engine.pool import side_by_side
from airflow_ddl_provider.ledger.records import RangeResult
from airflow_ddl_provider.model.errors import Retry

log = logging.getLogger(__name__)

T = TypeVar("T")
ATTEMPTS = 4
PAUSE_SECONDS = 0.2

Progress = Callable[[RangeRef, RangeResult | None], None]


def persistently(work: Callable[[], T]) -> T:
    for attempt in range(1, ATTEMPTS):
        try:
            return work()
        except Retry as error:
            log.warning("%s Trying again.", error)
            time.sleep(PAUSE_SECONDS * attempt)
    return work()


def cycle(context: Context, only: Collection[str] | None) -> Report:
    def once() -> Report:
        with context.lease() as book:
            return Cycle(context, book, only).run()

    return persistently(once)


def sync(
    context: Context, only: Collection[str] | None = None, run_loads: bool = True, progress: Progress | None = None
) -> list[TableChange]:
    changes: list[TableChange] = []
    attempts: Counter[str] = Counter()
    refused: set[str] = set()
    wanted = only
    while True:
        report = cycle(context, only)
        changes += report.changes
        attempts.update(report.hindered)
        again = {name for name in report.hindered if attempts[name] < ATTEMPTS}
        if again and not report.changes:
            time.sleep(PAUSE_SECONDS)
        ranges = [
            ref
            for ref in (loads.pending(context) if run_loads and report.loading else ())
            if (wanted is None or ref.table in wanted) and ref.load_id not in refused and attempts[ref.table] < ATTEMPTS
        ]
        # The lease is free meanwhile, so that other cycles keep the other tables in step.
        refused |= _stage(context, ranges, progress)
        loading = {ref.table for ref in ranges}
        attempts.update(loading)
        if not (only := again | report.postponed | loading):
            return changes


def _stage(context: Context, ranges: list[RangeRef], progress: Progress | None) -> set[str]:
    """Returns the loads that met trouble."""
    stalled: set[str] = set()

    def stage(own: Context, ref: RangeRef) -> RangeResult | None:
        if ref.load_id in stalled:
            return None
        try:
            result = persistently(partial(loads.load_range, own, ref))
        except Retry as error:
            log.warning("%s: %s", ref.table, error)
            result = None
        if result is None or result.receipt is None:
            stalled.add(ref.load_id)
        return result

    refused = set()
    for ref, outcome in side_by_side(context, ranges, stage):
        if (result := outcome()) and result.cause:
            refused.add(ref.load_id)
        if progress:
            progress(ref, result)
    return refused
