"""A report that starts when the copy of the orders has changed, once the copy of the products has caught up too."""

from airflow.sdk import DAG, task

from airflow_ddl_provider import Subscription, assets_of
from airflow_ddl_provider.operators import CheckHealthOperator, SyncOperator
from airflow_ddl_provider.sensors import CaughtUpSensor

sales = Subscription(
    name="sales",
    source_conn_id="shop_db",
    target_conn_id="lake",
    tables=["public.orders", "public.products"],
    target_schema="sales",
)

# The smallest DAG that keeps a subscription in step, and turns red when it is not.
# For lasting use, add an upkeep DAG as in data_gate_cycle.py.
with DAG("sales_sync", schedule="*/5 * * * *", max_active_runs=1):
    sync = SyncOperator(task_id="sync", subscription=sales)
    sync >> CheckHealthOperator(task_id="check_health", subscription=sales)


@task
def report(triggering_asset_events=None):
    for events in triggering_asset_events.values():
        print(f"Reporting on {events[-1].extra['target']}")


with DAG("sales_report", schedule=assets_of(sales).table("public.orders")):
    caught_up = CaughtUpSensor(task_id="caught_up", subscription=sales, tables=["public.products"], poke_interval=5)
    caught_up >> report()
