"""Chooses the tables that need a plan, and makes it. The cycle and `plan()` share this code."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from airflow_ddl_provider.engine import restoring
from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.engine.inspection import Inspector
from airflow_ddl_provider.engine.observing import Observation
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.decide import decide
from airflow_ddl_provider.model.layout import InspectedTable, Stamp
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.sources.base import Size

SAMPLED_TABLES = 20
SAMPLING_SECONDS = 0.4


@dataclass(frozen=True)
class PlannedTable:
    tracked: TrackedTable
    plan: TablePlan
    inspected: InspectedTable | None = None
    stamp: Stamp | None = None
    """The stamp that the plan starts from. None if the table is not ours yet."""
    size: Size | None = None

    @property
    def record(self) -> TableRecord:
        return self.tracked.record


class Planner:
    def __init__(self, observation: Observation, only: Collection[str] | None = None) -> None:
        self.context, self.session, self.snapshot = observation.context, observation.session, observation.snapshot
        self.inspector = Inspector(observation)
        self.running = [t for t in observation.tables if not t.record.held and (only is None or t.record.name in only)]

    def due(self) -> Iterator[TrackedTable]:
        """Yields the running tables that may need work, and then a sample of the others."""
        idle: list[TrackedTable] = []
        busy: list[TrackedTable] = []
        for tracked in self.running:
            (idle if self._is_idle(tracked) else busy).append(tracked)
        yield from busy
        if not self.context.quick:
            yield from self.sample_idle_targets(idle)

    def _is_idle(self, tracked: TrackedTable) -> bool:
        """Whether the ledger and the source alone show that the table needs nothing."""
        record = tracked.record
        return (
            record.state == State.ACTIVE
            and record.stamp is not None
            and not record.stamp.unfinished
            and record.decided_under == self.context.digest
            and not (self.session.backlog[record.uid] or record.writing or record.load or tracked.resolved.problem)
            and record.stamp.source == tracked.table.shape()
            and record.stamp.filters == tracked.resolved.filters
            and record.stamp.held == record.kept_out
            and record.stamp.database == self.context.source_identity
        )

    def sample_idle_targets(self, idle: Sequence[TrackedTable]) -> Iterator[TrackedTable]:
        """Yields some idle tables, in turn, so that drift in the target is found even where nothing is written."""
        last, deadline = self.session.header.last_sampled, time.monotonic() + SAMPLING_SECONDS
        for number, tracked in enumerate(
            sorted(idle, key=lambda tracked: (tracked.record.uid <= last, tracked.record.uid))
        ):
            if number >= SAMPLED_TABLES and time.monotonic() > deadline:
                return
            self.session.header.last_sampled = tracked.record.uid
            yield tracked

    def plan(self, tracked: TrackedTable) -> PlannedTable:
        """Returns the table's plan. The inspector reads, and the pure `decide` alone makes the plan."""
        drift, size = self.inspector.inspect(tracked), None
        tracked = replace(tracked, resolved=drift.resolved)
        plan = decide(drift, tracked.policy, self.context.target)
        if drift.stamp and (stranded := restoring.stranded(self.context.target, tracked, plan.schema_update)):
            drift = replace(drift, stranded=stranded)
            plan = decide(drift, tracked.policy, self.context.target)
        if plan.action.loads and tracked.record.load is None:
            size = self.snapshot.measure(tracked.table)
            plan = decide(replace(drift, rows=size.rows), tracked.policy, self.context.target)
        return PlannedTable(tracked, self.inspector.preflight(tracked, drift, plan), drift.found, drift.stamp, size)
