"""What a database's source and target share: sessions, quoting, types and errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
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


def quote(*parts: str) -> str:
    """A qualified name, quoted as standard SQL has it."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)


def literal(text: str | None) -> str:
    """A string constant of standard SQL, in which a backslash is an ordinary letter."""
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"
