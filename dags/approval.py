"""A schema change of the payments table waits for a person, under Required Actions. The other tables go on."""

import logging

from airflow_ddl_provider import Policy, Subscription, TableOptions, build_dags

billing = Subscription(
    name="billing",
    source_conn_id="shop_db",
    target_conn_id="lake",
    tables=["public.orders", "public.payments"],
    target_schema="billing",
    overrides={"public.payments": TableOptions(policy=Policy(mode="on_demand"))},
)


def tell_the_team(context):
    """Any notifier can stand here, such as SlackNotifier(text="{{ ddl_event.table }}: {{ ddl_event.message }}")."""
    event = context["ddl_event"]
    logging.getLogger(__name__).warning("For the team: %s: %s", event.table, event.message)


build_dags(billing, schedule="*/5 * * * *", on_event=tell_the_team)
