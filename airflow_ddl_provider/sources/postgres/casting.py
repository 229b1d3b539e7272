"""Has the server cast logged rows to their columns' types, and apply the table's row filter to them."""

from __future__ import annotations

from collections.abc import Sequence

import psycopg
import pyarrow as pa

from airflow_ddl_provider.drivers import postgres, quote
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.postgres.catalog import oid_of
from airflow_ddl_provider.sources.postgres.encoding import is_unchecked
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of
from airflow_ddl_provider.sources.postgres.inserts import InsertedRows
from airflow_ddl_provider.sources.postgres.selections import filtered, relation

_COLLATIONS = """
SELECT attnum::text, attcollation::regcollation::text FROM pg_attribute WHERE attrelid = %s AND attcollation <> 0
"""
_PARAMETER = "\0"
"""Stands for a parameter until the percent signs are escaped. No name or filter can hold it."""


def selected(
    connection: postgres.Connection, table: Table, rows: InsertedRows, columns: Sequence[Column], is_utf8: bool
) -> list[pa.RecordBatch] | None:
    """Returns these columns of the rows as a SELECT would give them, or None if that is in doubt.

    The values go to the server as parameters, so that no statement's text holds them.
    """
    if not {column.id for column in columns} <= {column.id for column in rows.columns}:
        return None
    batches, names = [], [column.id for column in columns]
    try:
        # The log shows rows to a role that may no longer select them.
        every = ", ".join(f"t.{quote(column.name)}" for column in rows.columns)
        connection.execute(f"SELECT {every} FROM {relation(table)} WHERE false".encode())
        query = _query(connection, table, rows.columns, columns, is_utf8)
        for arrays in rows.drain():
            result = connection.execute(query, [array.to_pylist() for array in arrays]).pgresult
            assert result is not None
            is_same, *texts = ([result.get_value(r, f) for r in range(result.ntuples)] for f in range(result.nfields))
            if b"f" in is_same:
                return None
            batches.append(pa.record_batch([pa.array(t, pa.large_binary()).view(STRING) for t in texts], names))
    except psycopg.Error as error:
        if postgres.is_transient(error):
            raise
        # The server's words may quote a value. If the table has the same fault, reading it will report that.
        return None
    return [batch for batch in batches if len(batch)]


def _query(
    connection: postgres.Connection, table: Table, kept: Sequence[Column], columns: Sequence[Column], is_utf8: bool
) -> bytes:
    """Returns the query for one batch. Its first column says whether the casts left the row's texts as they were."""
    encoding = "'UTF8'" if is_utf8 and not is_unchecked(connection) else "getdatabaseencoding()"
    tested = table.where.columns if table.where else ()
    collations = dict[str, str](connection.execute(_COLLATIONS, (oid_of(table),)) if tested else ())
    texts, casts, tests = [], [], []
    for n, column in enumerate(kept):
        # A filter must meet the column's own domain and collation. Elsewhere a domain's checks would run for nothing.
        type_ = column.declared if column.id in tested else facts_of(table)["casts"][column.id][0]
        collation = f" COLLATE {collations[column.id]}" if column.id in collations else ""
        texts.append(f"convert_from(v{n}, {encoding}) AS v{n}")
        casts.append(f"logged.v{n}::{type_}{collation} AS {quote(column.name)}")
        tests.append(f"""format('%s', t.{quote(column.name)}) COLLATE "C" = coalesce(logged.v{n}, '')""")
    arrays = ", ".join(f"pg_catalog.unnest({_PARAMETER}::bytea[])" for _ in kept)
    is_same, names = " AND ".join(tests), ", ".join(f"t.{quote(column.name)}" for column in columns)
    query = (
        f"SELECT {is_same}, {names} FROM (SELECT {', '.join(texts)} FROM ROWS FROM ({arrays}) "
        f"u({', '.join(f'v{n}' for n in range(len(kept)))}) OFFSET 0) logged, "
        f"LATERAL (SELECT {', '.join(casts)} OFFSET 0) t WHERE ({filtered(table)}) OR NOT ({is_same})"
    )
    return query.replace("%", "%%").replace(_PARAMETER, "%b").encode()
