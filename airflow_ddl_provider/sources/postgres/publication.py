"""Checks whether the user's publication shows every change of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import Problem, SetupError

# Through JSON, because PostgreSQL 14 has neither row filters nor column lists, and EXCEPT came with 19.
_TABLES = """
SELECT prrelid, oid, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
FROM pg_publication_rel r WHERE prpubid = %s AND prrelid = ANY (%s::oid[])
"""
_EXCEPTED = """
WITH RECURSIVE excepted(oid) AS (
    SELECT prrelid FROM pg_publication_rel r WHERE prpubid = %s AND (to_jsonb(r) ->> 'prexcept')::bool
    UNION
    SELECT c.oid FROM excepted e JOIN pg_inherits i ON i.inhparent = e.oid JOIN pg_class c ON c.oid = i.inhrelid
    WHERE c.relispartition
)
SELECT oid FROM excepted
"""
_SCHEMAS = """
SELECT nspname, m.oid FROM pg_publication_namespace m JOIN pg_namespace n ON n.oid = pnnspid
WHERE pnpubid = %s AND pnnspid = ANY (%s::oid[])
"""

_WITHOUT_IDENTITY = """
SELECT schemaname, tablename FROM pg_publication_tables p
JOIN pg_namespace n ON n.nspname = p.schemaname JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename
WHERE pubname = %s AND c.relkind = 'r' AND c.relreplident <> 'f' AND NOT EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
    AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
"""

_WITH_GENERATED_IDENTITY = """
SELECT DISTINCT schemaname, tablename FROM pg_publication_tables p
JOIN pg_namespace n ON n.nspname = p.schemaname JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attgenerated <> '' AND NOT a.attisdropped
WHERE pubname = %s AND a.attname <> ALL (p.attnames) AND (c.relreplident = 'f' OR EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND a.attnum = ANY (indkey)
    AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
"""


@dataclass(frozen=True)
class Publication:
    name: str
    oid: int
    version: str
    everything: bool
    via_root: bool
    tables: dict[int, tuple[int, bool]]
    """Maps a table's OID to the OID of its membership, and to whether that leaves out rows or columns."""
    schemas: dict[str, int]
    excepted: frozenset[int]
    """The tables of FOR ALL TABLES EXCEPT, and their partitions."""

    @classmethod
    def read(cls, connection: Connection, name: str, relations: Sequence[Any]) -> Publication:
        """Returns what the publication says of these relations, which have an `oid` and a `relnamespace`."""
        found = connection.execute(
            "SELECT oid, xmin::text, puballtables, pubviaroot, pubinsert AND pubupdate AND pubdelete "
            "FROM pg_publication WHERE pubname = %s",
            (name,),
        ).fetchone()
        if found is None:
            raise SetupError(
                f"The source has no publication {name}.",
                f"As the tables' owner run CREATE PUBLICATION {quote(name)} FOR TABLE ...; or leave publication out.",
            )
        oid, version, everything, via_root, complete = found
        if not complete:
            raise SetupError(
                f"Publication {name} leaves out some kinds of change.",
                f"Run ALTER PUBLICATION {quote(name)} SET (publish = 'insert, update, delete, truncate');",
            )
        if everything and connection.info.server_version >= 190000:
            # Only the statistics remember a table that was put on the EXCEPT list and taken off again.
            [(removed,)] = connection.execute("SELECT pg_stat_get_tuples_deleted('pg_publication_rel'::regclass)")
            version += f"/{removed}" if removed else ""
        has_schemas = connection.info.server_version >= 150000
        oids, namespaces = [r.oid for r in relations], list({r.relnamespace for r in relations})
        tables = {table: (member, filtered) for table, member, filtered in connection.execute(_TABLES, (oid, oids))}
        schemas = connection.execute(_SCHEMAS, (oid, namespaces)).fetchall() if has_schemas else []
        excepted = frozenset(table for (table,) in connection.execute(_EXCEPTED, (oid,))) if everything else frozenset()
        return cls(name, oid, version, everything, via_root, tables, dict(schemas), excepted.intersection(oids))

    def about(self, relations: Sequence[Any]) -> Publication:
        """Returns what `read` would have given for only these relations."""
        return replace(
            self,
            tables={r.oid: self.tables[r.oid] for r in relations if r.oid in self.tables},
            schemas={r.nspname: self.schemas[r.nspname] for r in relations if r.nspname in self.schemas},
            excepted=self.excepted.intersection(r.oid for r in relations),
        )

    def membership(self, root: Any) -> str | None:
        """Returns a text that changes whenever the table may have been left out for a time. None if it is out now."""
        members = [self.tables.get(root.oid, (None,))[0], self.schemas.get(root.nspname)]
        return (
            f"{self.version} {members}" if (self.everything or any(members)) and root.oid not in self.excepted else None
        )

    def is_by_schema(self, relation: Any) -> bool:
        """Returns whether a table is published only because its schema is."""
        return not self.everything and relation.oid not in self.tables and relation.nspname in self.schemas

    def gap(self, root: Any, children: Sequence[Any], tree: Sequence[Any]) -> str | None:
        """Returns why the publication misses some of the table's changes, worded for `Table.unlogged`."""
        for member in (root, *children):
            if self.membership(member) is None:
                whose = "" if member is root else f"a table whose rows in {member.nspname}.{member.relname} are "
                if member.oid in self.excepted:
                    return f"{whose}left out of publication {self.name} by EXCEPT (mend that by taking it off the list)"
                add = f"ALTER PUBLICATION {quote(self.name)} ADD TABLE {quote(member.nspname, member.relname)};"
                return f"{whose}outside publication {self.name} (mend that with {add})"
        if any(self.tables.get(relation.oid, (0, False))[1] for relation in tree):
            return f"published by {self.name} with a row filter or a column list"
        if self.via_root and root.relispartition:
            return f"a partition, which publication {self.name} gives under its root's name"
        return None


def endangered(connection: Connection, name: str) -> list[Problem]:
    """Returns a problem for each table on which the publication makes the application's UPDATE and DELETE fail."""
    generated = (
        connection.execute(_WITH_GENERATED_IDENTITY, (name,)) if connection.info.server_version >= 180000 else ()
    )
    return [
        Problem(
            f"Publication {name} leaves out a generated column of the replica identity of {schema}.{table}, "
            "so UPDATE and DELETE fail on it.",
            f"Run ALTER PUBLICATION {quote(name)} SET (publish_generated_columns = stored); "
            "or take the table out of the publication.",
        )
        for schema, table in generated
    ] + [
        Problem(
            f"{schema}.{table} is in publication {name} and has no replica identity, so UPDATE and DELETE fail on it.",
            f"Run ALTER TABLE {quote(schema, table)} REPLICA IDENTITY FULL; or take it out of the publication.",
        )
        for schema, table in connection.execute(_WITHOUT_IDENTITY, (name,))
    ]
