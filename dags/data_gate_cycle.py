"""A cycle wired by hand, under Db2 Data Gate's rules: a new column is followed, a dropped one stops its table."""

from datetime import timedelta

from airflow.sdk import DAG, Param

from airflow_ddl_provider import Policy, Subscription
from airflow_ddl_provider.operators import (
    ApplyDdlOperator,
    CheckHealthOperator,
    DecideOperator,
    DetectDriftOperator,
    DrainLogOperator,
    MaintainTargetsOperator,
    MarkTablesOperator,
    ReloadOperator,
    SyncOperator,
)

gate = Subscription(
    name="gate",
    source_conn_id="shop_db",
    target_conn_id="lake",
    tables=["public.orders", "public.products"],
    target_schema="gate",
    policy=Policy.data_gate(),
)

with DAG("gate_sync", schedule="*/5 * * * *", max_active_runs=1):
    detect = DetectDriftOperator(task_id="detect_drift", subscription=gate)
    decide = DecideOperator(task_id="decide", subscription=gate)
    alter = ApplyDdlOperator(task_id="apply_ddl", subscription=gate)
    stop = MarkTablesOperator(task_id="mark_error", subscription=gate, state="error")
    # Whichever branch is skipped or fails, the other tables must get their rows.
    sync = SyncOperator(task_id="sync_changes", subscription=gate, trigger_rule="all_done")
    health = CheckHealthOperator(task_id="check_health", subscription=gate)

    detect >> decide >> [alter, stop] >> sync >> health

# A table in error comes back through a reload.
with DAG("gate_reload", is_paused_upon_creation=False, params={"tables": Param([], type="array")}):
    ReloadOperator(task_id="reload", subscription=gate)

# Without this, the source would keep its log while gate_sync is paused, and the lake would never be compacted.
with DAG("gate_upkeep", schedule=timedelta(hours=1), is_paused_upon_creation=False):
    DrainLogOperator(task_id="drain_log", subscription=gate)
    MaintainTargetsOperator(task_id="maintain_targets", subscription=gate)
