"""Keeps copies of database tables right while the source's schema changes."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_ddl_provider.dag_factory import build_dags
    from airflow_ddl_provider.model.policy import Policy
    from airflow_ddl_provider.model.subscription import Subscription, TableOptions
    from airflow_ddl_provider.operators.assets import assets_of

__all__ = ["Policy", "Subscription", "TableOptions", "assets_of", "build_dags"]

# Airflow imports this package while it discovers providers, so eager imports would go circular.
_HOMES = {
    "Policy": "model.policy",
    "Subscription": "model.subscription",
    "TableOptions": "model.subscription",
    "assets_of": "operators.assets",
    "build_dags": "dag_factory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
