"""Targets with no server behind them. They give the types and statements that one with default settings would."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa
import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import InvalidRequest, SetupError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.values import Converted
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.base import Target
from airflow_ddl_provider.targets.sql.target import Script

# Each function imports its target late, since the other targets' drivers may not be installed.


def _iceberg(endpoint: Endpoint) -> Target:
    from airflow_ddl_provider.targets.iceberg import names
    from airflow_ddl_provider.targets.iceberg.target import IcebergTarget

    class Offline(IcebergTarget):
        def foresee(self, schema_update: SchemaUpdate) -> None:
            names.require_readable_by_spark(schema_update)

    return Offline(endpoint)


def _postgres(endpoint: Endpoint) -> Target:
    from airflow_ddl_provider.targets.sql.postgres import PostgresTarget
    from airflow_ddl_provider.targets.sql.postgres_ddl import PostgresRules

    class Offline(PostgresTarget):
        def _lacking(self, text: str) -> set[str]:
            return set()

        def encode(self, texts: pa.Array, type_: Type) -> Converted:
            return PostgresRules.encode(self, texts, type_)

        def foresee(self, schema_update: SchemaUpdate) -> None:
            pass

    return Offline(endpoint)


def _mysql(endpoint: Endpoint) -> Target:
    from airflow_ddl_provider.targets.sql import mysql_ddl
    from airflow_ddl_provider.targets.sql.mysql import MysqlTarget

    class Offline(MysqlTarget):
        def create(self, layout: TableLayout) -> str:
            return mysql_ddl.create(layout, needs_key=False)

        def script(self, schema_update: SchemaUpdate) -> Script:
            return mysql_ddl.script(schema_update, False, None, is_mariadb=endpoint.conn_type == "mariadb")

        def foresee(self, schema_update: SchemaUpdate) -> None:
            pass

    return Offline(endpoint)


def _duckdb(endpoint: Endpoint) -> Target:
    url = sa.URL.create("duckdb", database=endpoint.path)
    return open_target(replace(endpoint, fields={"host": endpoint.path}, engine=lambda: sa.create_engine(url)))


_BY_TYPE: dict[str, Callable[[Endpoint], Target]] = {
    "iceberg": _iceberg,
    "postgres": _postgres,
    "mysql": _mysql,
    "mariadb": _mysql,
    "sqlite": open_target,
    "duckdb": _duckdb,
    "fs": open_target,
}


def open_offline(target_type: str, folder: Path, extra: Mapping[str, Any]) -> Target:
    """Returns an empty target of this type. It keeps any file in `folder`. `extra` is its connection's, if known."""

    def refuse() -> NoReturn:
        raise SetupError("This needs a connection to the target.", "Define that connection, and let it be reached.")

    if target_type not in _BY_TYPE:
        raise InvalidRequest(
            f"A target of type {target_type} cannot be planned for with no connection to it.",
            f"Let its connection be reached, or give --target-type one of: {', '.join(_BY_TYPE)}.",
        )
    endpoint = Endpoint("--target-type", target_type, refuse, str(folder / "_ddl_target"), {"extra": dict(extra)})
    try:
        return _BY_TYPE[target_type](endpoint)
    except ImportError as error:
        extra_name = "mysql" if target_type == "mariadb" else target_type
        raise SetupError(
            f"A target of type {target_type} has no driver: {error}.", f"Install airflow-ddl-provider[{extra_name}]."
        ) from None
