"""Operators that run a cycle, and the one that judges it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowFailException

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.model.errors import Busy, Problem
from airflow_ddl_provider.operators import ledger_outages
from airflow_ddl_provider.operators.assets import assets_of, table_asset
from airflow_ddl_provider.operators.base import SubscriptionOperator, failed_upstream
from airflow_ddl_provider.operators.metrics import count_rows

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage
    from airflow.sdk import Context

    from airflow_ddl_provider.engine.cycle import TableChange

ASSETS_PER_TASK = 100
"""The most Asset events of one task. Airflow registers them in one API call, which times out after five seconds."""
_AILMENTS_SHOWN = 10
_FAILURE_HANDLED = "failure_handled"
"""The XCom key that tells a cycle which raised an error from one that was killed."""
_LOST = Problem(
    "The task that runs the cycle failed before it could record why.",
    "Read its log. If the log breaks off, the worker was killed, for example for lack of memory.",
)
_END_CALLBACKS = ("on_success_callback", "on_failure_callback", "on_retry_callback", "on_skipped_callback")


def _recorded_as_success(context: Context) -> bool:
    """Returns whether the API server has recorded the success. The success callbacks run even if it has not."""
    ti = context["ti"]
    which: dict[str, Any] = {"task_ids": [ti.task_id], "run_ids": [ti.run_id], "map_index": ti.map_index}
    return ti.get_ti_count(ti.dag_id, states=["success"], **which) > 0


class CycleOperator(SubscriptionOperator):
    """A task that may write target tables, and then tells Airflow what has changed."""

    gauges = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outlets = [*self.outlets, assets_of(self.subscription).any_table]
        self._written: set[str] = set()

    def report(self, context: Context, changes: Sequence[TableChange]) -> dict[str, int]:
        """Emits the Assets, and returns the task's result. Call it last: others' Assets wait until the task ends."""
        self._written = {change.table for change in changes}
        count_rows(self.subscription, changes)
        self._emit_assets(context)
        return {
            "tables": len(self._written),
            "written": sum(change.written for change in changes),
            "deleted": sum(change.deleted for change in changes),
        }

    def _emit_assets(self, context: Context) -> None:
        """Emits the Assets that wait in the ledger, including those of the CLI's commits and of killed tasks."""
        name = self.subscription.name
        with ExitStack() as stack:
            ledger = stack.enter_context(SubscriptionHook.open_ledger())
            try:
                stack.enter_context(ledger.turn(name, "assets"))
            except Busy as problem:
                self.log.warning("Assets wait for a later task. %s", problem)
                return
            if not (tables := ledger.unemitted(name, ASSETS_PER_TASK)):
                return
            alias = context["outlet_events"][assets_of(self.subscription).any_table]
            for status in (table.status for table in tables):
                alias.add(table_asset(name, status.table), extra={"table": status.table, "target": status.target})
            turn = stack.pop_all()

        def settle(context: Context) -> None:
            with turn:
                if _recorded_as_success(context):
                    ledger.mark_emitted(tables)

        # Airflow stores the events together with the task's success, so only a callback comes late enough.
        for callbacks in _END_CALLBACKS:
            setattr(self, callbacks, [settle, *getattr(self, callbacks)])

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> OperatorLineage:
        from airflow_ddl_provider.operators.lineage import lineage

        return lineage(self.subscription, self._written)


class SyncOperator(CycleOperator):
    """One whole cycle. Alone, it is all that a subscription needs.

    :param run_loads: False leaves the ranges of large loads to the reload DAG.
    """

    def __init__(self, *, run_loads: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.run_loads = run_loads
        self.outlets = [*self.outlets, assets_of(self.subscription).cycle]

    def cycles(self, hook: SubscriptionHook, context: Context) -> list[TableChange]:
        return hook.sync(run_loads=self.run_loads)

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, int]:
        try:
            with ledger_outages.announced(hook, self.on_event or (), context):
                changes = self.cycles(hook, context)
        except Exception:
            self.cycle_failed = True
            context["ti"].xcom_push(_FAILURE_HANDLED, True)
            raise
        return self.report(context, changes)


class CheckHealthOperator(SubscriptionOperator):
    """Fails for an outage, a table in trouble or too far behind, a failed task before it, or an unfinished cycle."""

    gauges = True

    def __init__(self, *, trigger_rule: str = "all_done", **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)

    def work(self, hook: SubscriptionHook, context: Context) -> None:
        failed = failed_upstream(self, context)
        cycles = [task.task_id for task in self.earlier(SyncOperator) if task.task_id in failed]
        self.cycle_failed = bool(cycles)
        killed = any(not context["ti"].xcom_pull(name, key=_FAILURE_HANDLED) for name in cycles)
        if killed and (started := context["dag_run"].start_date):
            hook.record_lost_cycle(_LOST, started)
        faults = [f"Task {name} failed; its log says why." for name in failed]
        faults = faults or list(self._unfinished(context))
        health = hook.health()
        if health.outage:
            faults.insert(0, health.outage.message)
        elif not health.tables:
            faults.append(f"Subscription {self.subscription.name} has no table yet.")
        ailments = [f"{status.table} is {status.state}: {why}" for status, why in health.unhealthy_tables]
        for unhealthy_reason in ailments:
            self.log.error("%s", unhealthy_reason)
        faults += ailments[:_AILMENTS_SHOWN]
        if len(ailments) > _AILMENTS_SHOWN:
            faults.append(f"{len(ailments) - _AILMENTS_SHOWN} more tables are in trouble.")
        if faults:
            raise AirflowFailException("\n".join(faults))
        self.log.info("None of the %d tables is in trouble.", len(health.tables))

    def _unfinished(self, context: Context) -> Iterable[str]:
        for task in self.earlier(SyncOperator):
            if task.do_xcom_push and context["ti"].xcom_pull(task.task_id) is None:
                yield f"Task {task.task_id} did not run its cycle."
