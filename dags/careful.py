"""Copies the shop's database with secrets left out, contact details hashed, and all that is new held for review."""

from airflow.sdk import DAG

from airflow_ddl_provider import Policy, Subscription, TableOptions, build_dags
from airflow_ddl_provider.operators import EraseOperator

careful = Subscription(
    name="careful",
    source_conn_id="shop_db",
    target_conn_id="lake",
    tables=["public.*"],
    exclude=["public.*session*", "public.oauth*"],
    target_schema="careful",
    hash_key_conn_id="pepper",
    policy=Policy(add="review", new_tables="review"),
    overrides={
        "*": TableOptions(
            exclude_columns=["*password*", "*secret*", "*token*", "*api_key*", "ssn*", "*_ssn"],
            hash_columns=["*email*", "*phone*"],
        ),
        "public.customers": TableOptions(where="NOT opted_out"),
    },
)

build_dags(careful, schedule="*/5 * * * *")

# Once the application has deleted a customer, trigger this with {"ids": [42]}.
with DAG("careful_erase", schedule=None):
    EraseOperator(task_id="customers", subscription=careful, table="public.customers", keys="{{ dag_run.conf['ids'] }}")
