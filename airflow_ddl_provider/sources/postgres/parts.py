"""Conditions that select a part of a table, through its root.

A part is a partition, chunk or inheritance child, given by its OID, or the rows that recent transactions wrote.
"""

from __future__ import annotations

from collections.abc import Sequence

import psycopg

from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.sources.postgres import timescale
from airflow_ddl_provider.sources.postgres.encoding import has_escapes
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of, has_chunks
from airflow_ddl_provider.sources.postgres.selections import relation, sharing_a_key

_SINCE = "since "


def recent(xid: int) -> str:
    """Returns the part that holds the rows which this transaction or a later one wrote."""
    return f"{_SINCE}{xid}"


def written_since(connection: Connection, xid: int) -> str:
    """Returns a condition that every row meets which this transaction or a later one wrote.

    A row's xmin has only the low 32 bits, so a few rows from before a wraparound may meet it too.
    """
    [(xmax,)] = connection.execute("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
    return f"(t.xmin::text::int8 - {xid % 2**32}) & {2**32 - 1} < {int(xmax) - xid}" if int(xmax) >= xid else "true"


def conditions(connection: Connection, table: Table, parts: Sequence[str]) -> list[str]:
    """Returns conditions that together select every row of these parts, and perhaps others, each row once."""
    leaves = {part: bounds(connection, table, part) for part in parts if part in facts_of(table)["leaves"]}
    xids = [int(part.removeprefix(_SINCE)) for part in parts if part.startswith(_SINCE)]
    if not (leaves or xids):
        return []
    tests = [f"t.tableoid = {oid} AND ({condition})" for oid, condition in leaves.items()]
    if xids:
        # Compressed rows have no xmin.
        is_recent = "true" if has_chunks(table) else written_since(connection, min(xids))
        tests = [" OR ".join([is_recent, *tests])]
    if not _may_test(connection, table, "t.tableoid = 0"):
        # Grants on columns do not cover tableoid and xmin, and need not cover the columns of the bounds.
        either = "true" if xids else " OR ".join(f"({condition})" for condition in leaves.values())
        tests = [either if _may_test(connection, table, either) else "true"]
    if list(table.key) == facts_of(table)["unique"] or tests == ["true"]:
        return tests
    # Nothing keeps a new leaf from repeating a key that the user chose. The caller refuses it if it sees both rows.
    return [sharing_a_key(table, " OR ".join(f"({test})" for test in tests))]


def bounds(connection: Connection, table: Table, oid: str) -> str:
    """Returns a condition that spares the server the other leaves."""
    if "status" in facts_of(table)["leaves"][oid]:
        condition = timescale.bounds(connection, int(oid))
    else:
        [(condition,)] = connection.execute("SELECT pg_get_partition_constraintdef(%s::oid)", (int(oid),))
    return "true" if condition is None or has_escapes(connection, condition) else condition


def _may_test(connection: Connection, table: Table, condition: str) -> bool:
    try:
        with connection.transaction():
            connection.execute(f"SELECT FROM {relation(table)} WHERE false AND ({condition})".encode())
    except psycopg.errors.InsufficientPrivilege:
        return False
    return True
