"""Looking for drift, and the branches that act on it. Each branch runs a cycle, which plans again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk.bases.branch import BranchMixIn

from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.model.wording import with_type_names
from airflow_ddl_provider.operators.base import SubscriptionOperator, listed
from airflow_ddl_provider.operators.cycle import CycleOperator

if TYPE_CHECKING:
    from airflow.sdk import Context, XComArg

    from airflow_ddl_provider.engine.cycle import TableChange
    from airflow_ddl_provider.hooks import SubscriptionHook

Drift = Mapping[str, list[str]]
"""The names of tables, by the action that is planned for them."""
REVIEW_COLUMNS = "review_columns"
"""The key in a `Drift` for the tables that have columns which wait for review."""


def summary(plans: Iterable[TablePlan]) -> Drift:
    tables = defaultdict(list)
    for plan in plans:
        if plan.action != Action.NONE:
            tables[plan.action.value].append(plan.table)
        if plan.waiting_columns:
            tables[REVIEW_COLUMNS].append(plan.table)
    return dict(tables)


class DetectDriftOperator(SubscriptionOperator):
    """Logs what drifted and what would be done about it, and changes no table. Returns tables by planned action."""

    def work(self, hook: SubscriptionHook, context: Context) -> Drift:
        try:
            plans = hook.plan()
        except Problem as problem:
            # While Airflow retries this task, no cycle runs that could report the outage.
            hook.record_failure(problem)
            self.gauges = True
            raise
        for plan in plans:
            for change in plan.changes:
                self.log.info("%s: drift: %s.", plan.table, with_type_names(change))
            action = "copy its changed rows" if plan.action == Action.NONE else plan.action.replace("_", " ")
            self.log.info("%s: the plan is to %s. %s", plan.table, action, with_type_names(plan.reason))
            for statement in plan.statements:
                self.log.info("%s: planned statement: %s", plan.table, statement)
        if not plans:
            self.log.info("No table has drifted.")
        return summary(plans)


class BranchOfDrift(CycleOperator):
    """Runs a cycle for the tables whose plan has one of `actions`."""

    actions: tuple[Action, ...] = ()

    def tables_in(self, drift: Drift) -> list[str]:
        return [table for action in self.actions for table in drift.get(action.value, ())]

    def cycle(self, hook: SubscriptionHook, context: Context) -> list[TableChange]:
        tables = self.tables_in(_drift(self, hook, context))
        return hook.sync(only=tables, run_loads=False, missing_ok=True) if tables else []

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, int]:
        return self.report(context, self.cycle(hook, context))


def _drift(task: SubscriptionOperator, hook: SubscriptionHook, context: Context) -> Drift:
    """Returns what the upstream DetectDriftOperator found. If there is none, looks for drift now."""
    for before in task.earlier(DetectDriftOperator):
        if (drift := context["ti"].xcom_pull(before.task_id)) is not None:
            return drift
    return summary(hook.plan())


class DecideOperator(SubscriptionOperator, BranchMixIn):
    """Skips each branch directly after it that has no table to act on. Any other task there runs."""

    inherits_from_skipmixin = True

    def work(self, hook: SubscriptionHook, context: Context) -> Any:
        drift = _drift(self, hook, context)
        followed = []
        for task in self.get_direct_relatives(upstream=False):
            if not isinstance(task, BranchOfDrift) or not task.actions:
                followed.append(task.task_id)
            elif tables := task.tables_in(drift):
                self.log.info("%s takes %s.", task.task_id, ", ".join(tables))
                followed.append(task.task_id)
        return self.do_branch(context, sorted(followed))


class ApplyDdlOperator(BranchOfDrift):
    """Follows the drift that the policy allows. A table's statements and its rows are one commit."""

    actions = (Action.LOAD, Action.ALTER, Action.RELOAD, Action.MARK_DROPPED)


class MarkTablesOperator(BranchOfDrift):
    """Puts tables into `error` or `refresh_required`.

    :param state: which of the two.
    :param tables: names or wildcards to mark by hand, until they are reloaded. Default: those that the policy stops.
    :param reason: what people are shown about tables that were marked by hand.
    """

    template_fields = ("reason",)
    _STATES: ClassVar[dict[str, tuple[Verb, tuple[Action, ...]]]] = {
        State.ERROR: (Verb.MARK_ERROR, (Action.ERROR, Action.STOP)),
        State.REFRESH_REQUIRED: (Verb.MARK_REFRESH_REQUIRED, (Action.REQUIRE_REFRESH,)),
    }

    def __init__(
        self, *, state: str, tables: Iterable[str] | str | None = None, reason: str | XComArg = "", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if state not in self._STATES:
            raise ValueError(f"state must be 'error' or 'refresh_required', not {state!r}")
        self.tables, self.reason = listed(tables), reason
        self.verb, actions = self._STATES[state]
        self.actions = actions if tables is None else ()

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, int]:
        if self.tables is None:
            return super().work(hook, context)
        hook.request(self.verb, self.tables, detail=str(self.reason))
        return self.report(context, [])
