"""Where rows go. `base` is the contract; each kind of target has a module or a folder."""

from __future__ import annotations

from pkgutil import resolve_name

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.targets.base import Target

_BY_CONN_TYPE = {
    "fs": "script.dialects:open_scripts",
    "iceberg": "iceberg.target:IcebergTarget",
    "mysql": "sql.mysql:MysqlTarget",
    "postgres": "sql.postgres:PostgresTarget",
    "sqlite": "sql.sqlite:SqliteTarget",
}


def open_target(endpoint: Endpoint) -> Target:
    if endpoint.conn_type not in _BY_CONN_TYPE:
        raise SetupError(
            f"Connection {endpoint.conn_id} is of type {endpoint.conn_type}, which cannot be a target.",
            f"Give target_conn_id a connection of type {', '.join(_BY_CONN_TYPE)}.",
        )
    target: Target = resolve_name(f"{__name__}.{_BY_CONN_TYPE[endpoint.conn_type]}")(endpoint)
    return target
