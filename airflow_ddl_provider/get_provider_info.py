"""What Airflow learns of this provider when it discovers it."""

from __future__ import annotations

from typing import Any

SECTION = "ddl_provider"

OPTIONS = {
    "ledger_conn_id": (
        None,
        "The connection whose database holds the ledger. Unset: a SQLite file in AIRFLOW_HOME, "
        "which only the LocalExecutor can share.",
    ),
    "range_megabytes": ("128", "The size of one range of a load. A smaller table is loaded inside the cycle."),
    "backlog_max_keys": ("5000000", "A table with more changed keys waiting than this is reloaded instead."),
    "lease_wait_seconds": ("600", "How long a cycle waits for another cycle of the same subscription."),
    "history_days": ("90", "How long events and earlier schema versions are kept."),
    "snapshot_days": ("5", "How long the upkeep DAG keeps the earlier snapshots of an Iceberg table."),
    "mode": (None, "The default of Policy.mode."),
    "add": (None, "The default of Policy.add."),
    "new_tables": (None, "The default of Policy.new_tables."),
    "modify": (None, "The default of Policy.modify."),
    "rename": (None, "The default of Policy.rename."),
    "drop": (None, "The default of Policy.drop."),
    "incompatible": (None, "The default of Policy.incompatible."),
    "unfit": (None, "The default of Policy.unfit."),
    "auto_reload_max_rows": (None, "The default of Policy.auto_reload_max_rows."),
    "restrictions": (None, "The default of Policy.restrictions, separated by commas."),
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {"description": text, "version_added": "0.1.0", "type": "string", "example": None, "default": default}
        for name, (default, text) in OPTIONS.items()
    }
    return {
        "package-name": "airflow-ddl-provider",
        "name": "DDL",
        "description": "Keeps copies of database tables right while the source's schema changes.",
        "cli": ["airflow_ddl_provider.cli.airflow_commands"],
        "extra-links": ["airflow_ddl_provider.operators.links.ReplicationLink"],
        "config": {SECTION: {"description": "Settings of airflow-ddl-provider.", "options": options}},
    }
