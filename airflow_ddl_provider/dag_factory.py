"""Builds a subscription's DAGs from the public operators."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from airflow.sdk import DAG, Param, chain

from airflow_ddl_provider import operators as op
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard
from airflow_ddl_provider.operators.base import checked
from airflow_ddl_provider.operators.notices import OnEvent

VERIFY_BUDGET = timedelta(minutes=10)
VERIFY_EVERY = timedelta(weeks=1)

_SYNC_ONLY = (
    "start_date",
    "end_date",
    "catchup",
    "max_active_runs",
    "max_consecutive_failed_dag_runs",
    "dagrun_timeout",
    "deadline",
    "dag_display_name",
    "description",
)
_OPEN_REVIEWS = 10_000


class Dags(NamedTuple):
    sync: DAG
    reload: DAG
    review: DAG
    upkeep: DAG


def build_dags(
    subscription: Subscription,
    *,
    schedule: Any = timedelta(minutes=5),
    upkeep_schedule: Any = timedelta(hours=1),
    on_event: OnEvent = None,
    min_severity: str = "info",
    **dag_arguments: Any,
) -> Dags:
    """Makes the DAGs `<name>_sync`, `_reload`, `_review` and `_upkeep`. You need not assign them to variables.

    :param schedule: the schedule of the sync DAG. With "@continuous" it follows the log, in runs of five minutes.
    :param upkeep_schedule: the schedule of the upkeep DAG.
    :param on_event: notifiers, called for each change of schema or state, and for each warning or worse.
    :param min_severity: the lowest severity that is sent to the notifiers: "info", "warning", "error" or "critical".
    :param dag_arguments: passed to `DAG`, such as `default_args`. Only the sync DAG gets those about dates and runs.
    """
    if "dag_id" in dag_arguments:
        raise TypeError("build_dags takes no dag_id: the DAGs are named after the subscription")
    if isinstance(tags := dag_arguments.get("tags") or (), str):
        raise TypeError("tags must be a list of strings")
    # An empty list still marks events as sent, so that a notifier which is added later is not flooded with old ones.
    ours = {"subscription": checked(subscription), "on_event": on_event or [], "min_severity": min_severity}
    arguments = dag_arguments | {"schedule": schedule, "tags": {"ddl", *tags}}
    shared = {name: value for name, value in arguments.items() if name not in _SYNC_ONLY}
    # These DAGs start unpaused, because a run that is triggered on a paused DAG would stay queued.
    shared |= {"schedule": None, "catchup": False, "is_paused_upon_creation": False}
    return Dags(
        (_follow if schedule == "@continuous" else _sync)(subscription, arguments, ours),
        _reload(subscription, shared, ours),
        _review(subscription, shared, ours),
        _upkeep(subscription, shared | {"schedule": upkeep_schedule}, ours),
    )


def _sync(subscription: Subscription, arguments: dict[str, Any], ours: dict[str, Any]) -> DAG:
    defaults: dict[str, Any] = {"description": "Follows the source.", "catchup": False, "max_active_runs": 1}
    with DAG(f"{subscription.name}_sync", **defaults | arguments) as dag:
        chain(
            op.DetectDriftOperator(task_id="detect_drift", **ours),
            op.DecideOperator(task_id="decide", subscription=subscription),
            [
                op.ApplyDdlOperator(task_id="apply_ddl", **ours),
                op.RequestReviewOperator(task_id="request_review", **ours),
                op.MarkTablesOperator(task_id="mark_refresh_required", state="refresh_required", **ours),
                op.MarkTablesOperator(task_id="mark_error", state="error", **ours),
            ],
            op.SyncOperator(task_id="sync_changes", run_loads=False, trigger_rule="all_done", **ours),
            op.StartLoadsOperator(task_id="start_loads", subscription=subscription),
            op.CheckHealthOperator(task_id="check_health", trigger_rule="all_done", **ours),
        )
    return dag


def _follow(subscription: Subscription, arguments: dict[str, Any], ours: dict[str, Any]) -> DAG:
    name = subscription.name
    defaults: dict[str, Any] = {"description": "Follows the source.", "catchup": False, "max_active_runs": 1}
    if "start_date" not in (arguments.get("default_args") or {}):
        defaults["start_date"] = datetime(2025, 1, 1, tzinfo=UTC)
    with DAG(f"{name}_sync", **defaults | arguments) as dag:
        helpers: dict[str, Any] = {"review_dag_id": f"{name}_review", "reload_dag_id": f"{name}_reload"}
        chain(
            op.FollowOperator(task_id="sync_changes", **helpers | ours),
            op.StartLoadsOperator(task_id="start_loads", subscription=subscription),
            op.CheckHealthOperator(task_id="check_health", trigger_rule="all_done", **ours),
        )
    return dag


def _with_tables_form(subscription: Subscription, arguments: dict[str, Any], description: str) -> dict[str, Any]:
    choices: dict[str, Any] = {}
    if any(map(is_wildcard, subscription.tables)):
        description = f"One on each line, as schema.table or with the wildcards * and ?. {description}"
    else:
        choices["examples"] = list(subscription.tables)
    tables = Param([], description, title="Tables", type=["array", "null"], items={"type": "string"}, **choices)
    return arguments | {"params": {**(arguments.get("params") or {}), "tables": tables}}


def _retries(arguments: dict[str, Any]) -> dict[str, Any]:
    retries = {"retries": 2, "retry_delay": timedelta(seconds=30)}
    return {name: value for name, value in retries.items() if name not in (arguments.get("default_args") or {})}


def _reload(subscription: Subscription, arguments: dict[str, Any], ours: dict[str, Any]) -> DAG:
    arguments = _with_tables_form(subscription, arguments, "Leave it empty to finish the loads that are owed.")
    with DAG(f"{subscription.name}_reload", description="Loads tables again.", **arguments) as dag:
        plan = op.PlanLoadOperator(task_id="plan_load", **ours)
        load = op.LoadRangeOperator.partial(
            task_id="load_range",
            subscription=subscription,
            max_active_tis_per_dag=subscription.max_parallel_reads,
            **_retries(arguments),
        ).expand(ranges=plan.output)
        load >> op.PublishOperator(task_id="publish", trigger_rule="all_done", **ours)
    return dag


def _review(subscription: Subscription, arguments: dict[str, Any], ours: dict[str, Any]) -> DAG:
    description = "Asks a person about one plan or column. The sync DAG starts it."
    # Each plan gets only one review run. Without retries, a lost worker would leave the plan unreviewed.
    retries = _retries(arguments)
    with DAG(f"{subscription.name}_review", description=description, max_active_runs=_OPEN_REVIEWS, **arguments) as dag:
        chain(
            # An execution_timeout from default_args would limit how long a person may take to answer.
            op.ApprovePlanOperator(task_id="approval", subscription=subscription, execution_timeout=None, **retries),
            op.RecordDecisionOperator(task_id="record_decision", **ours, **retries),
        )
    return dag


def _upkeep(subscription: Subscription, arguments: dict[str, Any], ours: dict[str, Any]) -> DAG:
    arguments = _with_tables_form(subscription, arguments, "These are verified now. Empty: those that are due.")
    description = "Drains the source's log, and maintains and verifies the target. Leave it unpaused."
    # Runs may overlap, so that a run which is verifying a large table does not keep the next from draining the log.
    with DAG(f"{subscription.name}_upkeep", description=description, **arguments) as dag:
        op.DrainLogOperator(task_id="drain_log", **ours)
        op.MaintainTargetsOperator(task_id="maintain_targets", max_active_tis_per_dag=1, **ours)
        op.VerifyOperator(
            task_id="verify",
            repair=True,
            budget=VERIFY_BUDGET,
            older_than=VERIFY_EVERY,
            max_active_tis_per_dag=1,
            **ours,
        )
    return dag
