"""Imported once by the process that workers are forked from: Airflow takes seconds to discover its hooks."""

import logging

from airflow.sdk import Connection

for conn_type in ("postgres", "iceberg"):
    Connection(conn_id="warm", conn_type=conn_type).get_hook()
logging.disable(logging.CRITICAL)
