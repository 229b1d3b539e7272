"""The tasks of a subscription's DAGs, for those who wire their own."""

from airflow_ddl_provider.operators.cycle import CheckHealthOperator, SyncOperator
from airflow_ddl_provider.operators.drift import (
    ApplyDdlOperator,
    DecideOperator,
    DetectDriftOperator,
    MarkTablesOperator,
)
from airflow_ddl_provider.operators.loads import (
    LoadRangeOperator,
    PlanLoadOperator,
    PublishOperator,
    ReloadOperator,
    StartLoadsOperator,
)

__all__ = [
    "ApplyDdlOperator",
    "CheckHealthOperator",
    "DecideOperator",
    "DetectDriftOperator",
    "LoadRangeOperator",
    "MarkTablesOperator",
    "PlanLoadOperator",
    "PublishOperator",
    "ReloadOperator",
    "StartLoadsOperator",
    "SyncOperator",
]
