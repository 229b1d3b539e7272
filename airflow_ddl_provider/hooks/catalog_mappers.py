"""Keeps Iceberg's SQL catalog from importing all of Airflow's database models, which takes half a second.

Airflow imports them when any SQLAlchemy mapper of the process is first used, whoever that mapper belongs to.
"""

from __future__ import annotations

import sys

import sqlalchemy as sa
from airflow import models
from pyiceberg.catalog.sql import IcebergTables
from sqlalchemy.orm import Mapper

_CONFIGURING = getattr(sys.modules[Mapper.__module__], "_CONFIGURE_MUTEX", None)
"""SQLAlchemy's own lock, which keeps other threads from configuring mappers while the listener is away. Not public."""


def configure() -> None:
    """Makes the catalog's mappers ready for use. Airflow still imports its models before any other mapper is used."""
    if _CONFIGURING is None:
        return
    listener = (Mapper, "before_configured", models.import_all_models)
    with _CONFIGURING:
        # A process that has the models saves nothing, and another of its threads may be using them.
        if IcebergTables.__mapper__.configured or "airflow.models.dag" in sys.modules:
            return
        if sa.event.contains(*listener):
            sa.event.remove(*listener)
            try:
                IcebergTables.registry.configure()
            finally:
                sa.event.listen(*listener, once=True)
