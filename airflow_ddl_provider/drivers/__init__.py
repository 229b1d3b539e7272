"""What a database's source and target share: sessions, quoting, types and errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Endpoint:
    """An Airflow connection, as the layers that do not know Airflow see it."""

    conn_id: str
    conn_type: str
    connect: Callable[[], Any]
    """Opens a new DB-API connection, or gives the Iceberg catalog. Raises SetupError."""
    path: str | None = None
    """The file or folder, for a database that is one."""
    fields: dict[str, Any] = field(default_factory=dict, repr=False)
    """The connection's host, port, login, password, schema and extra."""
    engine: Callable[[], Any] | None = None
    """Gives the hook's SQLAlchemy engine, if it has one. Its URL may lack the connection's extras."""
    standby: Endpoint | None = None
    """Of a source: the standby that serves its loads and `verify`."""

    @property
    def address(self) -> tuple[object, ...]:
        return self.conn_type, *(self.fields.get(name) for name in ("host", "port", "schema"))


def quote(*parts: str) -> str:
    """Returns a qualified name, quoted as in standard SQL."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)


def literal(text: str | None) -> str:
    """Returns a string constant of standard SQL, in which a backslash is an ordinary letter."""
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"
