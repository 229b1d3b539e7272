"""The tasks of a subscription's DAGs, for those who wire their own."""

from airflow_ddl_provider.operators.cycle import CheckHealthOperator, SyncOperator
from airflow_ddl_provider.operators.drift import (
    ApplyDdlOperator,
    DecideOperator,
    DetectDriftOperator,
    MarkTablesOperator,
)
from airflow_ddl_provider.operators.erasure import EraseOperator
from airflow_ddl_provider.operators.follow import FollowOperator
from airflow_ddl_provider.operators.loads import (
    LoadRangeOperator,
    PlanLoadOperator,
    PublishOperator,
    ReloadOperator,
    StartLoadsOperator,
)
from airflow_ddl_provider.operators.review import ApprovePlanOperator, RecordDecisionOperator, RequestReviewOperator
from airflow_ddl_provider.operators.upkeep import DrainLogOperator, MaintainTargetsOperator, VerifyOperator

__all__ = [
    "ApplyDdlOperator",
    "ApprovePlanOperator",
    "CheckHealthOperator",
    "DecideOperator",
    "DetectDriftOperator",
    "DrainLogOperator",
    "EraseOperator",
    "FollowOperator",
    "LoadRangeOperator",
    "MaintainTargetsOperator",
    "MarkTablesOperator",
    "PlanLoadOperator",
    "PublishOperator",
    "RecordDecisionOperator",
    "ReloadOperator",
    "RequestReviewOperator",
    "StartLoadsOperator",
    "SyncOperator",
    "VerifyOperator",
]
