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
from airflow_ddl_provider.engine.pool import parallel_map
from airflow_ddl_provider.ledger.records import RangeResult
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import TableError, TransientError, Unreachable

log = logging.getLogger(__name__)

T = TypeVar("T")
ATTEMPTS = 4
PAUSE_SECONDS = 0.2

Progress = Callable[[RangeRef, RangeResult | None], None]


def with_retries(work: Callable[[], T]) -> T:
    for attempt in range(1, ATTEMPTS):
        try:
            return work()
        except TransientError as error:
            log.warning("%s Trying again.", error)
            time.sleep(PAUSE_SECONDS * attempt)
    return work()


def cycle(context: Context, only: Collection[str] | None) -> Report:
    def once() -> Report:
        with context.lease() as session:
            return Cycle(context, session, only).run()

    return with_retries(once)


def sync(
    context: Context, only: Collection[str] | None = None, run_loads: bool = True, progress: Progress | None = None
) -> list[TableChange]:
    """Runs cycles and loads. If a table stays unreachable, raises Unreachable after the others have had their turn."""
    unreachable: dict[str, Unreachable] = {}
    unstaged: dict[str, Unreachable] = {}
    changes: list[TableChange] = []
    attempts: Counter[str] = Counter()
    refused: set[str] = set()
    outgrown: set[str] = set()
    wanted = only

    def is_ours(record: TableRecord) -> bool:
        """Whether this call stages the table's ranges. A small table's single range is never left to other tasks."""
        if record.load is None or record.load.id in refused or attempts[record.name] >= ATTEMPTS:
            return False
        return (wanted is None or record.name in wanted) and (run_loads or not record.load.bounds)

    while True:
        report = cycle(context, only)
        changes += report.changes
        unreachable = {name: error for name, error in unreachable.items() if name not in (only or ())}
        unreachable |= report.unreachable
        attempts.update(report.hindered)
        again = {name for name in report.hindered if attempts[name] < ATTEMPTS}
        if again and not report.changes:
            time.sleep(PAUSE_SECONDS)
        stages = report.loading and (run_loads or context.subscription.read_conn_id)
        ranges = loads.pending(context, is_ours) if stages else []
        loading = {ref.table for ref in ranges}
        unstaged = {name: error for name, error in unstaged.items() if name not in loading}
        # The lease is free meanwhile, so that other cycles keep the other tables in step.
        failed, retyped = stage(context, ranges, progress, unstaged)
        # A load that starts again with wider types has got further, so that counts as no attempt.
        attempts.update(loading - {ref.table for ref in ranges if ref.load_id in retyped - outgrown})
        refused, outgrown = refused | failed, outgrown | retyped
        if not (only := again | report.postponed | loading):
            break
    if errors := unreachable | unstaged:
        raise errors[min(errors)]
    if not changes and (wanted is None or wanted):
        with_retries(partial(probe_target, context))
    return changes


def probe_target(context: Context) -> None:
    """Raises if the target is down. A cycle that has no table to look at would not notice."""
    records = map(context.ledger.record, context.ledger.statuses(context.subscription.name))
    if seen := next((record.seen for record in records if record and record.seen), None):
        schema = context.target.identifier(context.subscription.schema_for(seen), "").schema
        try:
            context.target.read_marker(schema, context.subscription.name)
        except Unreachable:
            raise
        except (TableError, TransientError) as refusal:
            log.debug("The target answers, with a refusal. %s", refusal)


def stage(
    context: Context, ranges: list[RangeRef], progress: Progress | None, unreachable: dict[str, Unreachable]
) -> tuple[set[str], set[str]]:
    """Returns the loads that met an error, and those that need other types. Adds to `unreachable`."""
    stalled: set[str] = set()

    def stage_one(own: Context, ref: RangeRef) -> RangeResult | None:
        if ref.load_id in stalled:
            return None
        try:
            result = with_retries(partial(loads.load_range, own, ref))
        except TransientError as error:
            log.warning("%s: %s", ref.table, error)
            if isinstance(error, Unreachable):
                unreachable[ref.table] = error
            result = None
        if result is None or result.receipt is None:
            stalled.add(ref.load_id)
        return result

    refused, outgrown = set(), set()
    for ref, outcome in parallel_map(context, ranges, stage_one):
        if (result := outcome()) and result.cause:
            refused.add(ref.load_id)
        elif result and result.required_types:
            outgrown.add(ref.load_id)
        if progress:
            progress(ref, result)
    return refused, outgrown
