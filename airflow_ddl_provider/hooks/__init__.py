"""The hook that does everything which the DAGs do, in the calling process."""

from airflow_ddl_provider.hooks.subscription import SubscriptionHook

__all__ = ["SubscriptionHook"]
