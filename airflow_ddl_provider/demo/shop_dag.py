"""The demo's Airflow DAG file: every table of a SQLite shop, copied into Iceberg."""

from datetime import timedelta

from airflow_ddl_provider import Policy, Subscription, TableOptions, build_dags

shop = Subscription(
    name="shop",
    source_conn_id="demo_shop",
    target_conn_id="demo_lake",
    tables=["main.*"],
    target_schema="shop",
    overrides={
        "main.customers": TableOptions(exclude_columns=["password_hash"]),
        "main.payments": TableOptions(policy=Policy(mode="on_demand")),
        "main.stock": TableOptions(policy=Policy(mode="off")),
        "main.invoices": TableOptions(policy=Policy.data_gate()),
    },
)

dags = build_dags(shop, schedule=timedelta(minutes=1), is_paused_upon_creation=False)
