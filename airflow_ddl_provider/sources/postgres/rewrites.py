"""Tells upkeep, which gives a table a new file with the same values, from the statements that look like it.

VACUUM FULL, CLUSTER and SET TABLESPACE keep each row's xmin. TRUNCATE and every ALTER TABLE that rewrites, SET LOGGED
included, leave no row with its old one. So one row that is older than the last cycle proves that none of those ran.

pg_repack leaves no old row either. The log must then have the key of every row whose values are new, which leaves only
rows that went unlogged, and a count shows those.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import psycopg

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.sources.postgres import parts
from airflow_ddl_provider.sources.postgres.fingerprint import Rewrite, facts_of, has_chunks
from airflow_ddl_provider.sources.postgres.selections import relation

SEARCHED_ROWS = 100_000
"""The most rows of a new file among which we look for an old one."""
_SAMPLED_ROWS = 1_000
_FOLLOWED = (Rewrite.KEPT, Rewrite.LOGGED, Rewrite.UNEXAMINED)
"""The verdicts after which a leaf's old rows are not read again."""

_STATE = """
SELECT reltuples < 0, has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
FROM pg_class WHERE oid = %s
"""


def new_files(before: Table, now: Table) -> list[str]:
    """Returns the OIDs of the leaves that have a new file, if upkeep could be the cause."""
    old, new = facts_of(before).get("leaves", {}), facts_of(now)["leaves"]
    oids = [oid for oid in new if oid in old and old[oid]["filenode"] != new[oid]["filenode"]]
    # Compressing a chunk gives it a new file too, and compressed rows have no xmin.
    return [] if not oids or before.unlogged or now.unlogged or has_chunks(now) else oids


def classify(connection: Connection, before: Table, now: Table, since: int | None) -> dict[str, Rewrite]:
    """Returns what gave each leaf its new file. No transaction below `since` has ended after `before` was seen."""
    verdicts, is_locked = {}, False
    for oid in new_files(before, now):
        [(is_reset, is_readable)] = connection.execute(_STATE, (int(oid),))
        verdict = None
        if since is not None and not is_locked:
            try:
                verdict = _by_rows(connection, now, oid, since, is_readable)
            except psycopg.errors.LockNotAvailable:
                is_locked = True
        verdicts[oid] = verdict or _by_catalog(before, now, is_reset, is_locked)
    return verdicts


def _by_rows(connection: Connection, table: Table, oid: str, since: int, is_readable: bool) -> Rewrite | None:
    leaf = facts_of(table)["leaves"][oid]
    # Grants on columns do not cover xmin, columnar storage has none, and the table may have been dropped meanwhile.
    refused = suppress(psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.InternalError, psycopg.DataError)
    with refused, connection.transaction(force_rollback=True):
        # The test of tableoid holds even if another table has taken the name since the snapshot.
        rows = f"ONLY {quote(leaf['schema'], leaf['name'])} t" if is_readable else relation(table)
        bounds = "true" if is_readable else parts.bounds(connection, table, oid)
        xmins = f"SELECT t.xmin FROM {rows} WHERE t.tableoid = {oid} AND ({bounds})"
        is_recent = parts.written_since(connection, since)
        if connection.execute(
            f"SELECT FROM ({xmins} LIMIT {SEARCHED_ROWS}) t WHERE NOT ({is_recent}) LIMIT 1".encode()
        ).rowcount:
            return Rewrite.KEPT
        # ALTER TABLE writes the rows and the catalog in one transaction, and pg_repack in two.
        xid = int(leaf["class_xmin"].partition("/")[0])
        [(is_altered,)] = connection.execute(
            f"SELECT avg((t.xmin = '{xid}')::int) > 0.5 FROM ({xmins} LIMIT {_SAMPLED_ROWS}) t".encode()
        )
        if is_altered:
            return Rewrite.ALTERED
    return None


def _by_catalog(before: Table, now: Table, is_reset: bool, is_locked: bool) -> Rewrite:
    """Returns the verdict for a file in which no old row was found. TRUNCATE resets the estimate of rows."""
    if is_reset:
        return Rewrite.ALTERED
    if not {(c.id, c.changed_in) for c in now.columns} <= {(c.id, c.changed_in) for c in before.columns}:
        return Rewrite.COLUMNS_ALTERED
    # pgoutput omits the rows that SET LOGGED writes, but a table that a publication names cannot be made unlogged.
    if facts_of(now).get("always_logged", True):
        return Rewrite.LOGGED
    return Rewrite.UNEXAMINED if is_locked else Rewrite.PERHAPS_UNLOGGED


def with_verdicts(before: Table, now: Table, verdicts: Mapping[str, str]) -> Table:
    """Returns the table with the verdicts in its fingerprint, and with the initial defaults that upkeep has erased.

    VACUUM FULL writes a column's initial default into the old rows, and takes it out of the catalog.
    """
    last = facts_of(before).get("last_rewritten_column")
    if verdicts:
        now = replace(now, facts=now.facts | {"rewrites": {oid: str(verdict) for oid, verdict in verdicts.items()}})
    if any(verdict in _FOLLOWED for verdict in verdicts.values()):
        last = max((int(column.id) for column in now.columns), default=0)
    if last is None:
        return now
    earlier = {column.id: column for column in before.columns}
    columns = tuple(_as_before(c, earlier.get(c.id)) if int(c.id) <= last else c for c in now.columns)
    return replace(now, columns=columns, facts=now.facts | {"last_rewritten_column": last})


def _as_before(column: Column, old: Column | None) -> Column:
    if old is None or old.type != column.type:
        return replace(column, initial_default=None, initial_default_known=False)
    return replace(column, initial_default=old.initial_default, initial_default_known=old.initial_default_known)
