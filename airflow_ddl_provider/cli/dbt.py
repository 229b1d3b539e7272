"""Describes a subscription's copies as dbt sources."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import yaml
from sqlalchemy.dialects.postgresql.base import RESERVED_WORDS

from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.layout import TableLayout, TargetColumn
from airflow_ddl_provider.model.states import State

_PERIODS = {"day": timedelta(days=1), "hour": timedelta(hours=1), "minute": timedelta(minutes=1)}


def sources_file(records: Iterable[TableRecord], warn_after: timedelta | None) -> dict[str, Any]:
    """Returns the file's content, with one source for each of the target's schemas."""
    copies = [(record.stamp.layout, record.state) for record in records if record.subscribed and record.stamp]
    if not copies:
        raise InvalidRequest("The subscription has no copy yet.", "Run a cycle first.")
    if warn_after and not any(layout.sync_column("synced_at") for layout, _ in copies):
        raise InvalidRequest(
            "--warn-after needs a synced_at column, and no copy has one.",
            'Add overrides={"*": TableOptions(synced_at="_synced_at")} to the subscription, and run a cycle.',
        )
    schemas = defaultdict(list)
    for layout, state in sorted(copies, key=lambda copy: str(copy[0].identifier)):
        # The copy of a dropped table stays, and would be stale for ever.
        threshold = None if state == State.DROPPED else warn_after
        schemas[layout.identifier.schema or "main"].append(_table(layout, threshold))
    sources = [
        {"name": schema, **_quoting("schema", schema), "loader": "airflow-ddl-provider", "tables": tables}
        for schema, tables in schemas.items()
    ]
    return {"version": 2, "sources": _without_jinja(sources)}


def as_yaml(sources: dict[str, Any]) -> str:
    return yaml.safe_dump(sources, sort_keys=False, allow_unicode=True, width=120).rstrip("\n")


def _table(layout: TableLayout, warn_after: timedelta | None) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if synced_at := layout.sync_column("synced_at"):
        # dbt puts this into its SQL as it is.
        name = synced_at.name
        config["loaded_at_field"] = name if _is_plain(name) else '"' + name.replace('"', '""') + '"'
        if warn_after:
            period = next(period for period, length in _PERIODS.items() if not warn_after % length)
            config["freshness"] = {"warn_after": {"count": warn_after // _PERIODS[period], "period": period}}
    if layout.key:
        config["meta"] = {"primary_key": [column.name for column in layout.key_columns]}
    return _filled(
        name=layout.identifier.name,
        description=layout.comment,
        **_quoting("identifier", layout.identifier.name),
        config=config,
        columns=[_column(column) for column in layout.columns],
    )


def _column(column: TargetColumn) -> dict[str, Any]:
    return _filled(
        name=column.name, quote=not _is_plain(column.name), data_type=str(column.type), description=column.comment
    )


def _filled(**entries: Any) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


def _quoting(part: str, name: str) -> dict[str, Any]:
    return {} if _is_plain(name) else {"quoting": {part: True}}


def _is_plain(name: str) -> bool:
    """Returns whether SQL reads the name as it is, with no quotes."""
    return re.fullmatch("[a-z_][a-z0-9_]*", name) is not None and name not in RESERVED_WORDS


def _without_jinja(value: Any) -> Any:
    """Escapes every text, since dbt renders names and descriptions alike. A raw block could be ended from within."""
    match value:
        case str():
            return re.sub(r"\{(?=[{%#])", "{{ '{' }}", value)
        case list():
            return list(map(_without_jinja, value))
        case dict():
            return {key: _without_jinja(item) for key, item in value.items()}
    return value
