"""The plans of tables that no cycle writes, because they are suspended or marked by hand."""

from __future__ import annotations

import hashlib
import logging

from airflow_ddl_provider.engine.context import TrackedTable, isolate_errors
from airflow_ddl_provider.engine.inspection import Inspector
from airflow_ddl_provider.engine.observing import Observation
from airflow_ddl_provider.model.decide import decide
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.schema import ResyncReason

log = logging.getLogger(__name__)


def refresh(observation: Observation) -> None:
    """Stores the plan that each held table would have if it were released now. Nothing ever runs that plan.

    It is made from the ledger's copy of the stamp, so that people are free to work on the target table meanwhile.
    """
    inspector = Inspector(observation)
    for tracked in observation.tables:
        if tracked.record.held:
            _refresh(inspector, tracked)


def _refresh(inspector: Inspector, tracked: TrackedTable) -> None:
    context, record = inspector.context, tracked.record
    resyncs = [batch.detail for batch in inspector.session.resyncs(record, ResyncReason.RELOAD, ResyncReason.ASKED)]
    facts = (tracked.table.shape(), context.digest, record.stamp and record.stamp.token, sorted(set(resyncs)))
    inputs = hashlib.sha256(repr((*facts, *tracked.resolved.filters, *record.kept_out)).encode()).hexdigest()[:16]
    if inputs == record.forecast_inputs:
        return
    try:
        with isolate_errors(record.name):
            record.keep_plan(decide(inspector.recall(tracked), tracked.policy, context.target), inputs)
    except Problem as problem:
        log.warning("%s: its plan cannot be shown for now. %s", record.name, problem)
        record.keep_plan(None)
