"""Sessions, errors and values of any database that SQLAlchemy reaches."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import SetupError, TableError
from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows.values import hexed

BATCH_BYTES = 8 << 20
BATCH_ROWS = 10_000

_DIGITS_IN_A_DOUBLE = 15
_ABOUT_TLS = re.compile(r"ssl|tls|encrypt|secur|cert", re.IGNORECASE)
_ABOUT_LOCKS = re.compile(
    r"\b(deadlock(ed)?|locked|lock (request |wait )?time ?out|conflict|resource busy|physical-order read)\b", re.I
)
_PASSING_STATES = ("08", "40", "HYT", "55P03", "57011", "57014", "57033")
_STATES_WITHOUT_VALUES = (*_PASSING_STATES, "42", "55", "57")


def engine_of(endpoint: Endpoint) -> sa.Engine:
    """Returns the hook's SQLAlchemy engine, set up to honour the connection's extras."""
    assert endpoint.engine is not None
    try:
        engine: sa.Engine = endpoint.engine()
    except Exception as error:
        # The message of a URL that cannot be parsed holds the password.
        known = isinstance(error, sa.exc.NoSuchModuleError | ImportError)
        raise SetupError(
            f"Connection {endpoint.conn_id} gives no SQLAlchemy engine: {error if known else type(error).__name__}.",
            f"Install the SQLAlchemy dialect and the driver for {endpoint.conn_type}, and check the connection.",
        ) from None
    if type(engine.dialect).connect is DefaultDialect.connect:
        sa.event.listen(engine, "do_connect", lambda *_: endpoint.connect())
    else:
        _require_tls_extras(endpoint, engine.url)
    if engine.dialect.name == "duckdb":
        _pass_duckdb_settings(endpoint, engine)
    share_safely(engine)
    return engine


def connect(endpoint: Endpoint, engine: sa.Engine | None = None) -> sa.Connection:
    """Opens a session in the hook's SQLAlchemy dialect, on a new engine unless one is given."""
    engine = engine or engine_of(endpoint)
    try:
        return engine.connect()
    except SetupError:
        raise
    except Exception as error:
        cause = _first_line(error)
        for secret in filter(None, [endpoint.fields.get("password"), *engine.url.query.values()]):
            cause = cause.replace(str(secret), "***")
        raise SetupError(
            f"Connection {endpoint.conn_id} cannot connect: {cause}.",
            "Check its host, port, database, login and extra, and that the server is up.",
        ) from None


def _pass_duckdb_settings(endpoint: Endpoint, engine: sa.Engine) -> None:
    """Gives DuckDB the limits and settings in the connection's extra, which the hook leaves out of its URL."""
    extra = endpoint.fields.get("extra", {})
    limits = {name: extra[name] for name in ("memory_limit", "threads", "temp_directory") if extra.get(name)}

    @sa.event.listens_for(engine, "do_connect")
    def configure(_dialect: object, _record: object, _arguments: object, options: dict[str, Any]) -> None:
        options["config"] = {**options.get("config", {}), **limits, **(extra.get("settings") or {})}


_SHARING = threading.Lock()
_SHARED_ENGINES: weakref.WeakSet[sa.Engine] = weakref.WeakSet()


def share_safely(engine: sa.Engine) -> None:
    """Makes an engine of another library's fit for a pooler, and for a server that ends idle sessions."""
    if engine.dialect.name != "postgresql":
        return

    def prepare(connection: Any, *_: object) -> None:
        if hasattr(connection, "prepare_threshold"):
            # psycopg would leave prepared statements in a session that other clients get next.
            connection.prepare_threshold = None
        try:
            engine.dialect.do_ping(connection)
        except engine.dialect.loaded_dbapi.Error:
            raise sa.exc.DisconnectionError from None

    # The threads of a load share a hook's engine, and a listener must not be added while one of them uses it.
    with _SHARING:
        if engine not in _SHARED_ENGINES:
            sa.event.listen(engine, "checkout", prepare)
            _SHARED_ENGINES.add(engine)


def _require_tls_extras(endpoint: Endpoint, url: sa.URL) -> None:
    """Raises SetupError if the URL lacks an extra about TLS. A dialect that wraps its driver connects by the URL."""
    carried = {name.lower() for name in url.query}
    extra = endpoint.fields.get("extra", {})
    if lost := [name for name in extra if _ABOUT_TLS.search(name) and name.lower() not in carried]:
        raise SetupError(
            f"Connection {endpoint.conn_id} would connect without its extras {', '.join(lost)}, "
            "which its hook leaves out of the SQLAlchemy URL.",
            "Use a hook whose URL carries them, or set them in the driver's own configuration and remove them here.",
        )


class PlainDialect(DefaultDialect):
    """Standard SQL with `?` markers, for a database whose catalog we read ourselves."""

    supports_statement_cache = True
    supports_native_decimal = True
    max_identifier_length = 128


def connect_plainly(endpoint: Endpoint, dialect: type[PlainDialect] = PlainDialect) -> sa.Connection:
    """Opens a session on the hook's own connection, which needs no SQLAlchemy dialect to be installed."""
    raw = endpoint.connect()
    driver: Any = SimpleNamespace(paramstyle="qmark", Error=Exception, Binary=bytes)
    return sa.Engine(sa.NullPool(lambda: raw), dialect(dbapi=driver), sa.URL.create("default")).connect()


def close(connection: sa.Connection) -> None:
    try:
        connection.close()
    except sa.exc.DBAPIError:
        # The server has gone, and the transaction with it.
        connection.invalidate()
    connection.engine.dispose()


def _first_line(error: BaseException) -> str:
    cause = getattr(error, "orig", None) or error
    return (str(cause).strip().splitlines() or [type(cause).__name__])[0].rstrip(".")


def sqlstate(error: BaseException) -> str:
    """Returns the SQLSTATE from the error's attribute, message or first argument. Empty if there is none."""
    cause = getattr(error, "orig", None) or error
    found = re.search(r"SQLSTATE=(\w{5})", str(cause)) or re.match(r"\('([0-9A-Z]{5})',", str(cause.args))
    return str(getattr(cause, "sqlstate", None) or (found[1] if found else ""))


def is_transient(error: sa.exc.StatementError) -> bool:
    if (state := sqlstate(error)) not in ("", "HY000", "IX000"):
        return state.startswith(_PASSING_STATES)
    return getattr(error, "connection_invalidated", False) or bool(_ABOUT_LOCKS.search(_first_line(error)))


def describe(error: sa.exc.StatementError, rows: bool = False) -> str:
    """Returns the error in words. If the statement dealt with `rows`, words that may hold a value are left out."""
    state = sqlstate(error)
    if not rows or state.startswith(_STATES_WITHOUT_VALUES):
        return _first_line(error)
    return type(error.orig).__name__ + (f", SQLSTATE {state}" if state else "")


@contextmanager
def wrapped_errors(connection: sa.Connection, statement: str) -> Iterator[None]:
    """Wraps the errors of a statement that is run on the driver's own connection, as SQLAlchemy would have."""
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        yield
    except driver_error as error:
        raise sa.exc.DBAPIError.instance(statement, None, error, driver_error) from None


def unpadded(connection: sa.Connection, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Returns the rows of a catalog query, without the blanks that pad their names."""
    rows = connection.exec_driver_sql(statement, parameters)
    return [tuple(cell.rstrip(" ") if isinstance(cell, str) else cell for cell in row) for row in rows]


def columns_of(result: sa.Result[Any]) -> Iterator[list[Sequence[Any]]]:
    """Yields the result in chunks, each as a list of columns. Chunks start small, and grow if the rows are narrow."""
    wanted = 16
    with result:
        while chunk := result.fetchmany(wanted):
            columns: list[Sequence[Any]] = list(zip(*chunk, strict=True))
            yield columns
            long = (value for column in columns for value in column if isinstance(value, str | bytes | memoryview))
            wanted = max(1, min(BATCH_ROWS, 8 * wanted, BATCH_BYTES * len(chunk) // (sum(map(len, long)) + 1)))


def _whole(value: Any) -> Any:
    """Returns the value, after reading it if the driver gave a handle to a large object."""
    return value.read() if hasattr(value, "read") else value


def _number(value: Any) -> str:
    number = Decimal(str(value))
    return f"{number:f}" if number.is_finite() else str(number)


def _float(value: Any) -> str:
    text = repr(float(value))
    return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(text, text)


def moment(value: date | time | str, finer: str = "") -> str:
    """Returns a date or a time as text. `finer` holds the digits beyond the microsecond.

    A driver gives a string for a value that Python cannot hold.
    """
    if isinstance(value, str):
        return value.replace(" (BC)", "") + " BC" if " (BC)" in value else value
    if not isinstance(value, datetime | time):
        return value.isoformat()
    zone = ""
    if isinstance(value, datetime) and value.tzinfo:
        value, zone = value.astimezone(UTC).replace(tzinfo=None), "+00"
    return f"{value.replace(microsecond=0)}.{value.microsecond:06}{finer}".rstrip("0").removesuffix(".") + zone


_TEXTS: dict[Kind, Callable[[Any], str]] = {
    Kind.BOOLEAN: lambda value: "f" if value in (False, "f", "0") else "t",
    Kind.INTEGER: str,
    Kind.FLOAT: _float,
    Kind.DECIMAL: _number,
    Kind.BYTES: lambda value: hexed(bytes(_whole(value))),
    Kind.DATE: moment,
    Kind.TIME: moment,
    Kind.TIMESTAMP: moment,
    Kind.TIMESTAMPTZ: moment,
    Kind.UUID: lambda value: str(value).lower(),
}


def texts(values: Sequence[Any], column: Column) -> list[str | None]:
    """Returns a driver's values in the text forms of `rows.values`."""
    kind, digits = column.type.kind, column.type.size
    if kind == Kind.DECIMAL and not (digits and digits <= _DIGITS_IN_A_DOUBLE) and float in map(type, values):
        raise TableError(
            f"The driver gives column {column.name} ({column.type}) as floating-point numbers, which may be rounded.",
            "Use another driver, subscribe a view that casts the column to text, or exclude the column.",
        )
    text = _TEXTS.get(kind, lambda value: str(_whole(value)))
    return [None if value is None else text(value) for value in values]
