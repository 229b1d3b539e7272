"""Tells whether a cycle would find something, and writes nothing to find that out."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.sources.base import LogWatch
from airflow_ddl_provider.sources.postgres import decoding
from airflow_ddl_provider.sources.postgres.client import PostgresClient
from airflow_ddl_provider.sources.postgres.encoding import Encoding
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.slot import deployment_of

LONG_LOG_BYTES = 16 << 20
"""This much log is worth a cycle whatever it holds, since each peek reads it again until the slot moves on."""

# The log does not show DDL. Temporary tables are left out, since a target in this database makes some.
_CATALOG = """
WITH lasting AS (SELECT oid, xmin FROM pg_class WHERE relpersistence <> 't' AND oid >= 16384)
SELECT count(*), sum(hashtext(xmin::text)) FROM (
    SELECT xmin FROM lasting
    UNION ALL SELECT a.xmin FROM pg_attribute a JOIN lasting ON lasting.oid = a.attrelid WHERE a.attnum > 0
    UNION ALL SELECT k.xmin FROM pg_constraint k JOIN lasting ON lasting.oid = k.conrelid
    UNION ALL SELECT xmin FROM pg_description WHERE objoid >= 16384
    UNION ALL SELECT xmin FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT xmin FROM pg_enum
) versions
"""


class PostgresWatch(LogWatch):
    def __init__(self, client: PostgresClient) -> None:
        self.client = client
        self._catalog: object = None

    def _read_catalog(self) -> object:
        return self.client.side.execute(_CATALOG).fetchone()

    def before_cycle(self) -> None:
        with self.client.errors():
            self._catalog = self._read_catalog()

    def head(self) -> object:
        # A commit may be flushed before it is visible, or visible before it is flushed.
        with self.client.errors():
            return self.client.side.execute("SELECT pg_current_wal_flush_lsn(), pg_current_snapshot()::text").fetchone()

    def has_changes(self, position: SlotPosition, tables: Sequence[Table]) -> bool:
        with self.client.errors():
            slot = self.client.slot(deployment_of(position))
            [(end,)] = slot.connection.execute("SELECT pg_current_wal_flush_lsn() - '0/0'")
            if end - position["lsn"] > LONG_LOG_BYTES or self._read_catalog() != self._catalog:
                return True
            if slot.publication:
                # An entry of a row begins with its kind and its table's OID.
                head = "substr(data, 1, 5)"
                oids = [oid for table in tables for oid in facts_of(table).get("relations", ())]
                wanted = [kind + oid.to_bytes(4) for oid in oids for kind in (b"I", b"U", b"D")]
            else:
                head, logged = "substr(data, 1, position(':' IN data))", Encoding(slot.connection).logged
                leaves = [leaf for table in tables for leaf in facts_of(table).get("leaves", {}).values()]
                leaves += [leaf["compressed"] for leaf in leaves if leaf.get("compressed")]
                names = [(logged(leaf["schema"]), logged(leaf["name"])) for leaf in leaves]
                wanted = [beginning for name in names for beginning in decoding.beginnings(*name)]
            found = slot.connection.execute(f"SELECT DISTINCT {head} FROM {slot.peek(int(end), None)}".encode())
            return not set(wanted).isdisjoint(bytes(beginning) for (beginning,) in found)
