"""`build_dags`: a subscription's DAGs, wired from the public operators."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

from airflow.sdk import DAG, Param

from airflow_ddl_provider import operators as op
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard
from airflow_ddl_provider.operators.base import checked

_OF_THE_SCHEDULE = ("schedule", "start_date", "end_date", "catchup", "is_paused_upon_creation", "max_active_runs")
_OF_ONE_DAG = ("dag_display_name", "description", "dagrun_timeout", "deadline", "max_consecutive_failed_dag_runs")


class Dags(NamedTuple):
    sync: DAG
    reload: DAG


def build_dags(subscription: Subscription, *, schedule: Any = timedelta(minutes=5), **dag_arguments: Any) -> Dags:
    """Makes the DAGs `<name>_sync` and `<name>_reload`. Airflow finds them without their being assigned."""
    checked(subscription)
    arguments = dag_arguments | {"schedule": schedule, "tags": {"ddl", *(dag_arguments.get("tags") or ())}}
    shared = {name: value for name, value in arguments.items() if name not in _OF_THE_SCHEDULE + _OF_ONE_DAG}
    # A run that is triggered on a paused DAG would wait unseen.
    shared |= {"schedule": None, "is_paused_upon_creation": False}
    return Dags(_sync(subscription, arguments), _reload(subscription, shared))


def _sync(subscription: Subscription, arguments: dict[str, Any]) -> DAG:
    defaults = {"description": "Follows the source's schema and rows.", "catchup": False, "max_active_runs": 1}
    ours: dict[str, Any] = {"subscription": subscription}
    with DAG(f"{subscription.name}_sync", **defaults | arguments) as dag:
        (
            op.DetectDriftOperator(task_id="detect_drift", **ours)
            >> op.DecideOperator(task_id="decide", **ours)
            >> [
                op.ApplyDdlOperator(task_id="apply_ddl", **ours),
                op.MarkTablesOperator(task_id="mark_refresh_required", state="refresh_required", **ours),
                op.MarkTablesOperator(task_id="mark_error", state="error", **ours),
            ]
            >> op.SyncOperator(task_id="sync_changes", run_loads=False, trigger_rule="all_done", **ours)
            >> op.StartLoadsOperator(task_id="start_loads", **ours)
            >> op.CheckHealthOperator(task_id="check_health", trigger_rule="all_done", **ours)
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


def _reload(subscription: Subscription, arguments: dict[str, Any]) -> DAG:
    arguments = _with_tables_form(subscription, arguments, "Leave it empty to finish the loads that are owed.")
    retries = {"retries": 2, "retry_delay": timedelta(seconds=30)}
    retries = {name: value for name, value in retries.items() if name not in (arguments.get("default_args") or {})}
    with DAG(f"{subscription.name}_reload", description="Loads tables again.", **arguments) as dag:
        plan = op.PlanLoadOperator(task_id="plan_load", subscription=subscription)
        load = op.LoadRangeOperator.partial(
            task_id="load_range",
            subscription=subscription,
            max_active_tis_per_dag=subscription.max_parallel_reads,
            **retries,
        ).expand(ranges=plan.output)
        load >> op.PublishOperator(task_id="publish", subscription=subscription, trigger_rule="all_done")
    return dag
