"""Operators that run a cycle, and the one that judges it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowFailException

from airflow_ddl_provider.operators.assets import assets_of, table_asset
from airflow_ddl_provider.operators.base import SubscriptionOperator, failed_upstream

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ddl_provider.engine.cycle import TableChange
    from airflow_ddl_provider.hooks import SubscriptionHook

_AILMENTS_SHOWN = 10


class CycleOperator(SubscriptionOperator):
    """A task that may write target tables, and then tells Airflow what it did."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outlets = [*self.outlets, assets_of(self.subscription).any_table]

    def report(self, context: Context, changes: Sequence[TableChange]) -> dict[str, int]:
        alias = context["outlet_events"][assets_of(self.subscription).any_table]
        for table in {change.table for change in changes}:
            alias.add(table_asset(self.subscription.name, table))
        return {"tables": len(changes)}


class SyncOperator(CycleOperator):
    """One whole cycle. Alone, it is all that a subscription needs.

    :param run_loads: False leaves the ranges of large loads to the reload DAG.
    """

    def __init__(self, *, run_loads: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.run_loads = run_loads
        self.outlets = [*self.outlets, assets_of(self.subscription).cycle]

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, int]:
        return self.report(context, hook.sync(run_loads=self.run_loads))


class CheckHealthOperator(SubscriptionOperator):
    """Fails if a table is in trouble or too far behind, if a task before it failed, or if the cycle did not finish."""

    def __init__(self, *, trigger_rule: str = "all_done", **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)

    def work(self, hook: SubscriptionHook, context: Context) -> None:
        faults = [f"Task {name} failed; its log says why." for name in failed_upstream(self, context)]
        faults = faults or list(self._unfinished(context))
        if not (statuses := hook.status()):
            faults.append(f"Subscription {self.subscription.name} has no table yet.")
        ailments = [f"{s.table} is {s.state}: {why}" for s in statuses if (why := s.ailment(self.subscription.max_lag))]
        for ailment in ailments:
            self.log.error("%s", ailment)
        faults += ailments[:_AILMENTS_SHOWN]
        if len(ailments) > _AILMENTS_SHOWN:
            faults.append(f"{len(ailments) - _AILMENTS_SHOWN} more tables are in trouble.")
        if faults:
            raise AirflowFailException("\n".join(faults))
        self.log.info("None of the %d tables is in trouble.", len(statuses))

    def _unfinished(self, context: Context) -> Iterable[str]:
        ti = context["ti"]
        for task in self.get_flat_relatives(upstream=True):
            if isinstance(task, SyncOperator) and task.do_xcom_push and ti.xcom_pull(task.task_id) is None:
                yield f"Task {task.task_id} did not run its cycle."
