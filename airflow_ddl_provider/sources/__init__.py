"""Where rows come from. `base` is the contract; each database has a module or a folder."""

from __future__ import annotations

from pkgutil import resolve_name

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import Source

_BY_CONN_TYPE = {
    "mysql": "mysql.source:MysqlSource",
    "postgres": "postgres.source:PostgresSource",
    "sqlite": "sqlite:SqliteSource",
}


def open_source(endpoint: Endpoint, subscription: Subscription) -> Source:
    if endpoint.conn_type not in _BY_CONN_TYPE:
        raise SetupError(
            f"Connection {endpoint.conn_id} is of type {endpoint.conn_type}, which cannot be a source.",
            f"Give source_conn_id a connection of type {' or '.join(_BY_CONN_TYPE)}.",
        )
    source: Source = resolve_name(f"{__name__}.{_BY_CONN_TYPE[endpoint.conn_type]}")(endpoint, subscription)
    return source
