"""Where rows come from. `base` is the contract; each database has a module or a folder."""

from __future__ import annotations

from pkgutil import resolve_name

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import Source

_BY_CONN_TYPE = {
    "ibmdb2": "db2.source:Db2Source",
    "informix": "informix:InformixSource",
    "mysql": "mysql.source:MysqlSource",
    "postgres": "postgres.source:PostgresSource",
    "sqlite": "sqlite:SqliteSource",
}


def open_source(endpoint: Endpoint, subscription: Subscription) -> Source:
    # Informix has no provider of its own: an ODBC, JDBC or Db2 connection names it as its dialect.
    informix = str(endpoint.fields.get("extra", {}).get("dialect")).lower() == "informix"
    name = _BY_CONN_TYPE.get("informix" if informix else endpoint.conn_type)
    if name is None and endpoint.engine is None:
        raise SetupError(
            f"Connection {endpoint.conn_id} is of type {endpoint.conn_type}, which cannot be a source.",
            "Give source_conn_id a connection to a SQL database.",
        )
    source: Source = resolve_name(f"{__name__}.{name or 'generic:GenericSource'}")(endpoint, subscription)
    return source
