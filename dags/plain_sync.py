"""Copies every table of the shop's database into the lake, and follows its schema as it changes."""

from airflow_ddl_provider import Subscription, TableOptions, build_dags

shop = Subscription(
    name="shop",
    source_conn_id="shop_db",
    target_conn_id="lake",
    tables=["public.*"],
    exclude=["public.tmp_*"],
    target_schema="shop",
    overrides={"*": TableOptions(exclude_columns=["*password*", "*secret*", "*token*"])},
)

build_dags(shop, schedule="*/5 * * * *")
