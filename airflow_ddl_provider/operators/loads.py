"""Loads: in one task, or spread over Airflow's workers range by range."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowFailException

from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.operators.base import SubscriptionOperator, failed_upstream, form_tables, listed
from airflow_ddl_provider.operators.cycle import CycleOperator
from airflow_ddl_provider.operators.runs import start_run

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ddl_provider.hooks import SubscriptionHook

log = logging.getLogger(__name__)

Ranges = list[dict[str, Any]]
_LOADING = "loading"
"""The XCom key of the tables that a run has ranges of."""
_ASKED = "asked"
"""The XCom key of the tables that a run was asked to reload."""


def grouped(ranges: Sequence[dict[str, Any]], most: int) -> list[Ranges]:
    size = max(1, math.ceil(len(ranges) / most))
    return [list(ranges[start : start + size]) for start in range(0, len(ranges), size)]


def _require_reloaded(hook: SubscriptionHook, names: Collection[str]) -> None:
    """Fails unless the tables were reloaded. A cycle raises nothing for a table that is held or in error."""
    statuses = [status for status in hook.status() if status.table in names]
    for status in statuses:
        if status.state == State.DROPPED:
            log.warning("%s was passed over: it is gone from the source.", status.table)
    if left := [s for s in statuses if s.state not in (State.ACTIVE, State.DROPPED)]:
        raise AirflowFailException("\n".join(f"{s.table} was not reloaded: it is {s.state}. {s.reason}" for s in left))


def _request_reload(hook: SubscriptionHook, context: Context, tables: list[str]) -> list[str]:
    """Asks for the reload, and returns the tables' names.

    The page has already asked for the runs that it starts. Asking again would undo a request that was taken back.
    It names its run, so that a later run with a copy of the configuration does ask.
    """
    params = context["params"]
    if params.get("requested") == context["ti"].run_id and tables == listed(params.get("tables")):
        return tables
    return hook.request(Verb.RELOAD, tables)


class ReloadOperator(CycleOperator):
    """Loads tables again, in this one task, and fails if one is not `active` afterwards.

    :param tables: names or wildcards. Default: the run's `tables` parameter.
    """

    def __init__(self, *, tables: Iterable[str] | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tables = listed(tables)

    def work(self, hook: SubscriptionHook, context: Context) -> Any:
        if not (tables := self.tables or form_tables(hook, context)):
            raise AirflowFailException("No table was named. Give `tables` to the operator, or as the run's parameter.")
        names = _request_reload(hook, context, tables)
        changes = hook.sync(only=names)
        _require_reloaded(hook, names)
        return self.report(context, changes)


class PlanLoadOperator(ReloadOperator):
    """Begins the reload of `tables` and returns their ranges, in groups. With no tables: all ranges that are owed."""

    def work(self, hook: SubscriptionHook, context: Context) -> list[Ranges]:
        names, changes = None, []
        if tables := self.tables or form_tables(hook, context):
            names = _request_reload(hook, context, tables)
            changes = hook.sync(only=names, run_loads=False)
            context["ti"].xcom_push(_ASKED, names)
        ranges = [ref for ref in hook.pending_ranges() if names is None or ref.table in names]
        self.log.info("%d ranges are left to load.", len(ranges))
        context["ti"].xcom_push(_LOADING, sorted({ref.table for ref in ranges}))
        self.report(context, changes)
        most = 1 if hook.loads_in_one_task() else conf.getint("core", "max_map_length", fallback=1024)
        return grouped([asdict(ref) for ref in ranges], most)


class LoadRangeOperator(SubscriptionOperator):
    """Stages ranges in the target. Map it over the output of a PlanLoadOperator.

    :param ranges: one item of that output.
    """

    def __init__(self, *, ranges: Ranges, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ranges = ranges

    def work(self, hook: SubscriptionHook, context: Context) -> int:
        from airflow_ddl_provider.engine.loads import RangeRef

        # An earlier try, or another run, may have staged some of them.
        pending, rows = set(hook.pending_ranges()), 0
        for ref in (RangeRef(**fields) for fields in self.ranges):
            if ref in pending and (result := hook.load_range(ref)):
                rows += result.rows
                if result.cause:
                    self.log.warning("%s: %s %s", ref.table, result.cause, result.remedy)
        return rows


class PublishOperator(CycleOperator):
    """Commits the loads that the PlanLoadOperator before it began.

    Then it fails if a task before it has, or if a table that was asked for is not `active`.
    """

    def __init__(self, *, trigger_rule: str = "all_done", **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, int]:
        if not (planners := self.earlier(PlanLoadOperator)):
            raise AirflowFailException("A PublishOperator needs a PlanLoadOperator before it.")
        tables, asked = (
            [table for task in planners for table in context["ti"].xcom_pull(task.task_id, key=key) or ()]
            for key in (_LOADING, _ASKED)
        )
        changes = hook.sync(only=tables, missing_ok=True) if tables else []
        if failed := failed_upstream(self, context):
            raise AirflowFailException(f"Task {', '.join(failed)} failed; its log says why.")
        _require_reloaded(hook, asked)
        return self.report(context, changes)


class StartLoadsOperator(SubscriptionOperator):
    """Starts the reload DAG if ranges are owed and it is not running. After a failed run it starts another.

    :param reload_dag_id: default: `<name>_reload`.
    """

    def __init__(self, *, reload_dag_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reload_dag_id = reload_dag_id or f"{self.subscription.name}_reload"

    def work(self, hook: SubscriptionHook, context: Context) -> str | None:
        return start_loads(hook, context, self.reload_dag_id, f"owed__{context['ti'].id}")


def start_loads(hook: SubscriptionHook, context: Context, dag_id: str, run_id: str) -> str | None:
    """Starts the reload DAG if ranges are owed and it is not running. Returns the run's id if it did."""
    ti = context["ti"]
    if not (ranges := hook.pending_ranges()):
        log.info("No load is owed.")
        return None
    if ti.get_dag(dag_id).is_paused:
        raise AirflowFailException(f"{len(ranges)} ranges are to be loaded, but {dag_id} is paused. Unpause it.")
    if ti.get_dr_count(dag_id, states=["queued", "running"]):
        log.info("%d ranges are to be loaded, and %s is running.", len(ranges), dag_id)
        return None
    start_run(dag_id, run_id)
    log.info("Started %s for %s.", dag_id, ", ".join(sorted({ref.table for ref in ranges})))
    return run_id
