"""Tells whether a cycle would find something in the binlog."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import closing

from airflow_ddl_provider.model.schema import OWN_PREFIX, Table
from airflow_ddl_provider.sources.base import LogWatch
from airflow_ddl_provider.sources.mysql import binlog, server
from airflow_ddl_provider.sources.mysql.binlog import BinlogEvent, BinlogOffset
from airflow_ddl_provider.sources.mysql.client import MysqlClient
from airflow_ddl_provider.sources.mysql.position import BinlogPosition
from airflow_ddl_provider.sources.mysql.statements import effect_of
from airflow_ddl_provider.sources.mysql.window import offset_of

_SCHEMA_AT = 8
"""In a table map, the names follow the table's id and the flags. Each has its length before it, and a zero after."""


class MysqlWatch(LogWatch):
    def __init__(self, client: MysqlClient) -> None:
        self.client = client
        self._scanned: BinlogOffset | None = None

    def before_cycle(self) -> None:
        self._scanned = None

    def head(self) -> object:
        with self.client.errors():
            return server.log_end(self.client.side)

    def has_changes(self, position: BinlogPosition, tables: Sequence[Table]) -> bool:
        schemas = {table.schema.casefold() for table in tables}
        start = self._scanned or offset_of(position)
        with self.client.errors(), closing(binlog.read(self.client.endpoint, start)) as events:
            next(events, None)
            for event in events:
                if _matters(event, schemas):
                    return True
                self._scanned = event.at
        return False


def _matters(event: BinlogEvent, schemas: Collection[str]) -> bool:
    """Returns whether an event is DDL, or is about rows in these schemas. Any table there may cascade into ours."""
    if event.kind in binlog.QUERIES:
        query = binlog.query_of(event)
        effect = effect_of(query)
        return bool(effect.tables) or effect.dropped_schema is not None or query.text.startswith("XA COMMIT")
    if event.kind != binlog.TABLE_MAP:
        return False
    end = _SCHEMA_AT + 1 + event.body[_SCHEMA_AT]
    schema = event.body[_SCHEMA_AT + 1 : end].decode(errors="replace")
    return schema.casefold() in schemas and not event.body.startswith(OWN_PREFIX.encode(), end + 2)
