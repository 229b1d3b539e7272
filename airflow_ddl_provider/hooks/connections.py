"""From Airflow's connections and configuration to what the engine works with."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowNotFoundException
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.get_provider_info import OPTIONS, SECTION
from airflow_ddl_provider.model.errors import SetupError, TableError
from airflow_ddl_provider.model.hashing import HashKey
from airflow_ddl_provider.model.policy import DEFAULT_POLICY, Policy
from airflow_ddl_provider.model.subscription import Subscription

if TYPE_CHECKING:
    from airflow_ddl_provider.engine.context import Settings
    from airflow_ddl_provider.ledger.store import Ledger

_EXTRAS = {"postgres": "postgres", "mysql": "mysql", "ibmdb2": "db2", "duckdb": "duckdb"}
"""By connection type: the extra that installs its driver."""
_FILE_TYPES = ("sqlite", "fs")
CONNECT_RETRY_SECONDS = 1.0
"""A failed connect is repeated for this long. So one that has timed out is not."""
_LOGIN_REFUSED = re.compile("authenticat|password|access denied|unauthorized|SQL30082N", re.IGNORECASE)


def endpoint(conn_id: str) -> Endpoint:
    try:
        connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise SetupError(
            f"Airflow has no connection {conn_id}.",
            f"Create it under Admin, Connections, or set AIRFLOW_CONN_{conn_id.upper()}.",
        ) from None
    conn_type = connection.conn_type or ""
    fields = {name: getattr(connection, name) for name in ("host", "port", "login", "password", "schema")}
    fields["extra"] = connection.extra_dejson
    if conn_type in _FILE_TYPES:
        return Endpoint(conn_id, conn_type, lambda: None, _path(connection), fields)
    try:
        hook = connection.get_hook()
    except Exception:
        install = f"airflow-ddl-provider[{_EXTRAS[conn_type]}]" if conn_type in _EXTRAS else "its Airflow provider"
        raise SetupError(
            f"Connection {conn_id} is of type {conn_type}, for which no driver is installed.",
            f"Correct its type, or install {install}.",
        ) from None
    return Endpoint(
        conn_id, conn_type, _connector(connection, hook), None, fields, getattr(hook, "get_sqlalchemy_engine", None)
    )


def source_endpoint(subscription: Subscription) -> Endpoint:
    """Returns the source's endpoint, with that of its standby if the subscription names one."""
    source = endpoint(subscription.source_conn_id)
    return replace(source, standby=endpoint(subscription.read_conn_id)) if subscription.read_conn_id else source


def hash_key(subscription: Subscription) -> HashKey | TableError | None:
    """Returns the subscription's hash key, or the error for the tables that need it."""
    if (conn_id := subscription.hash_key_conn_id) is None:
        return None
    remedy = "Give it a long random password, such as one from `openssl rand -hex 32`, and keep that for good."
    try:
        password = BaseHook.get_connection(conn_id).password or ""
    except AirflowNotFoundException:
        cause = f"Airflow has no connection {conn_id}, whose password is to be the hash key."
        return TableError(cause, f"Create it, or set AIRFLOW_CONN_{conn_id.upper()}. {remedy}")
    if not password.strip():
        return TableError(f"Connection {conn_id} has no password, which is to be the hash key.", remedy)
    return HashKey(password.encode(errors="surrogateescape"), subscription.name)


def _path(connection: Any) -> str:
    # A URI such as sqlite:////data/shop.db leaves the path in the schema.
    path = connection.extra_dejson.get("path") or "/".join(filter(None, [connection.host, connection.schema]))
    if not path:
        raise SetupError(f"Connection {connection.conn_id} names no file.", "Set its host to the path.")
    return str(path if connection.host or connection.extra_dejson.get("path") else Path("/", path))


def _with_retries(connect: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + CONNECT_RETRY_SECONDS
    while True:
        try:
            return connect()
        except Exception as error:
            # Repeating a refused login could lock the account.
            if isinstance(error, ImportError) or _LOGIN_REFUSED.search(str(error)) or time.monotonic() >= deadline:
                raise
            time.sleep(CONNECT_RETRY_SECONDS / 3)


def _connector(connection: Any, hook: Any) -> Callable[[], Any]:
    def connect() -> Any:
        if connection.conn_type == "iceberg":
            from airflow_ddl_provider.hooks import catalog_mappers

            catalog_mappers.configure()
        try:
            # Only `get_conn` honours the connection's extras, such as sslmode.
            return _with_retries(hook.get_conn)
        except ImportError as error:
            extra = _EXTRAS.get(connection.conn_type)
            raise SetupError(
                f"Connection {connection.conn_id} has no driver: {error}.",
                f"Install {f'airflow-ddl-provider[{extra}]' if extra else 'it'}.",
            ) from None
        except Exception as error:
            words = " ".join(str(getattr(error, "orig", error)).split()) or type(error).__name__
            if connection.password:
                words = words.replace(connection.password, "***")
            raise SetupError(
                f"Connection {connection.conn_id} cannot connect: {words}.",
                "Check its host, port, database, login and extra, and that the server is up.",
            ) from None

    return connect


def _option(name: str) -> str | None:
    return (conf.get(SECTION, name, fallback=None) or "").strip() or None


def open_ledger(stand_in: Path | None = None) -> Ledger:
    """Opens the ledger. If it is a SQLite file that has yet to be created, `stand_in` is created in its place."""
    from airflow_ddl_provider.ledger.store import Ledger

    try:
        found = ledger_endpoint()
        path = Path(found.path or "")
        if stand_in and found.conn_type == "sqlite" and not path.exists() and os.access(path.parent, os.W_OK):
            found = replace(found, path=str(stand_in))
        return Ledger(found)
    except SetupError as error:
        if not _option("ledger_conn_id"):
            raise
        raise SetupError(f"The ledger cannot be opened. {error.cause}", error.remedy) from None


def ledger_endpoint(any_executor: bool = False) -> Endpoint:
    """Returns the configured ledger. The default one is refused where tasks run elsewhere, unless `any_executor`."""
    if conn_id := _option("ledger_conn_id"):
        return endpoint(conn_id)
    executors = conf.get("core", "executor", fallback="LocalExecutor") or ""
    # Inside a Kubernetes worker's pod the executor reads as LocalExecutor.
    remote = "AIRFLOW_IS_K8S_EXECUTOR_POD" in os.environ or not all(
        executor.strip().endswith("LocalExecutor") for executor in executors.replace(";", ",").split(",")
    )
    if remote and not any_executor:
        raise SetupError(
            "The default ledger is a file on one machine, and this Airflow's executor runs tasks on others.",
            f"Set [{SECTION}] ledger_conn_id to a connection to a database that every worker reaches. "
            "If cycles have run with the default ledger, first run airflow-ddl move-ledger on its machine.",
        )
    home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser()
    home.mkdir(parents=True, exist_ok=True)
    return Endpoint("the default ledger", "sqlite", lambda: None, str(home / "ddl_provider.db"))


@contextmanager
def previewed_ledger() -> Iterator[Ledger]:
    """Gives the ledger to a caller that only reads it, and leaves no new SQLite file behind."""
    with TemporaryDirectory() as folder, closing(open_ledger(Path(folder, "ledger.db"))) as ledger:
        yield ledger


class _Limits(BaseModel):
    range_megabytes: PositiveFloat
    backlog_max_keys: PositiveInt
    lease_wait_seconds: float = Field(ge=0)
    history_days: PositiveFloat
    snapshot_days: float = Field(ge=0)


def settings() -> Settings:
    from airflow_ddl_provider.engine.context import Settings

    fields: dict[str, Any] = {name: value.lower() for name in Policy.model_fields if (value := _option(name))}
    if "restrictions" in fields:
        fields["restrictions"] = fields["restrictions"].replace(",", " ").split()
    try:
        policy = Policy(**fields).over(DEFAULT_POLICY)
        limits = _Limits.model_validate({name: _option(name) or OPTIONS[name][0] for name in _Limits.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        raise SetupError(f"[{SECTION}] {first['loc'][0]} is wrong: {first['msg']}.", "Correct it.") from None
    return Settings(
        policy=policy,
        range_bytes=max(1, int(limits.range_megabytes * 2**20)),
        backlog_max_keys=limits.backlog_max_keys,
        lease_wait=limits.lease_wait_seconds,
        history=timedelta(days=limits.history_days),
        snapshots=timedelta(days=limits.snapshot_days),
    )
