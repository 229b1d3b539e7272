"""Imported once by the process that workers are forked from: Airflow takes seconds to discover its hooks."""

import json
import logging
import os

from airflow_ddl_provider.hooks.connections import endpoint, settings

for conn_type in ("postgres", "iceberg"):
    os.environ["AIRFLOW_CONN_WARM"] = json.dumps({"conn_type": conn_type, "password": "unused"})
    endpoint("warm")
settings()
logging.disable(logging.CRITICAL)
