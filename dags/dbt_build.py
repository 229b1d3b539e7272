"""Copies the shop's orders and products into a warehouse, and runs dbt whenever one of the copies has changed."""

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

from airflow_ddl_provider import Subscription, TableOptions, assets_of, build_dags

analytics = Subscription(
    name="analytics",
    source_conn_id="shop_db",
    target_conn_id="warehouse",
    tables=["public.orders", "public.products"],
    target_schema="raw_shop",
    overrides={"*": TableOptions(synced_at="_synced_at", deleted_at="_deleted_at")},
)

build_dags(analytics, schedule="*/5 * * * *")

assets = assets_of(analytics)

# Changes that arrive while dbt runs start one more run afterwards.
with DAG("analytics_dbt", schedule=assets.table("public.orders") | assets.table("public.products"), max_active_runs=1):
    build_models = BashOperator(
        task_id="dbt_build",
        bash_command='"$EXECUTABLE" build --project-dir "$PROJECT" --select source:raw_shop+',
        # dbt is best kept in a virtual environment of its own. Two Airflow Variables say where things are.
        env={
            "EXECUTABLE": "{{ var.value.get('dbt_executable', 'dbt') }}",
            "PROJECT": "{{ var.value.get('dbt_project_dir', '/opt/dbt/shop') }}",
        },
        append_env=True,
    )
