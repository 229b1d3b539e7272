"""What PostgreSQL's catalog says of a row filter: whether its functions are immutable, and where its operators are."""

from __future__ import annotations

import re
from collections.abc import Sequence

import psycopg

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.sources.base import OWN_FUNCTION, failed_filter
from airflow_ddl_provider.sources.postgres.catalog import oid_of
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of

_OVERLOADS = """
SELECT p.provolatile = 'i', n.nspname = 'pg_catalog' AND p.provolatile = 's',
    CASE WHEN n.nspname <> 'pg_catalog' AND p.prokind = 'f' THEN md5(pg_get_functiondef(p.oid)) ELSE '' END
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE n.nspname = ANY (%(schemas)s) AND p.proname = %(name)s AND %(count)s >= p.pronargs - p.pronargdefaults
    AND (%(count)s <= p.pronargs OR p.provariadic <> 0)
"""
_COLLATIONS = """
SELECT c.collname FROM unnest(%s::int2[]) WITH ORDINALITY k(attnum, n)
JOIN pg_attribute a ON a.attrelid = %s AND a.attnum = k.attnum JOIN pg_collation c ON c.oid = a.attcollation
ORDER BY k.n
"""
_WITHOUT_VALUES = ("42883", "42804", "42725", "42846")
"""Errors that name only types, operators and functions."""


def schemas(table: Table) -> list[str]:
    """Returns the schemas of extensions whose types the filter tests. Without them, citext would compare as text."""
    columns = table.where.columns if table.where else ()
    return sorted({facts_of(table)["casts"][id_][1] for id_ in columns} - {"pg_catalog"})


def search_path(table: Table) -> str:
    """Returns the statement that lets the server find the filter's operators, if it needs one."""
    found = schemas(table)
    return f"SET LOCAL search_path = pg_catalog, {', '.join(map(quote, found))}" if found else ""


def facts(connection: Connection, table: Table, calls: Sequence[tuple[str, str, int]]) -> list[str]:
    """Returns the collations and the definitions that the filter depends on. Raises if it calls a mutable function."""
    assert table.where is not None
    if schemas(table) and facts_of(table).get("names"):
        raise TableError(
            f"The row filter of {table.full_name} tests a column of an extension's type, and the search_path that it "
            "needs would change the text of the table's regclass and similar columns.",
            "Filter by another column.",
        )
    found = [name for (name,) in connection.execute(_COLLATIONS, (list(table.where.columns), oid_of(table)))]
    for schema, name, count in calls:
        asked = {"schemas": [schema] if schema else ["pg_catalog", *schemas(table)], "name": name, "count": count}
        if not (overloads := connection.execute(_OVERLOADS, asked).fetchall()):
            raise TableError(
                f"The row filter of {table.full_name} calls {name}(), which the source does not have for these "
                "arguments.",
                "Correct the call. A function of your own needs its schema before its name.",
            )
        # A built-in's stable twin, such as date_trunc of a timestamptz, depends only on settings that we pin.
        if not any(row[0] for row in overloads) or not all(row[0] or row[1] for row in overloads):
            raise TableError(
                f"The row filter of {table.full_name} calls {name}(), which is not IMMUTABLE, and so may depend on "
                "the clock, the session or another table.",
                "Use only the row's own columns, constants and immutable functions.",
            )
        found += sorted((OWN_FUNCTION if schema else "") + row[2] for row in overloads if row[2])
    return found


def failure(table: Table, error: psycopg.Error) -> TableError:
    words = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
    words = error.diag.message_primary or words if error.sqlstate in _WITHOUT_VALUES else words
    return failed_filter(table, f"{words} (SQLSTATE {error.sqlstate})")
