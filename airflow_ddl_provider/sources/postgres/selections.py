"""Builds conditions that select rows by key. The table's alias is t."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows.values import string, to_text
from airflow_ddl_provider.sources.base import Range
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of

_BETWEEN_ITEMS = string('","')


def relation(table: Table) -> str:
    """Returns the FROM item. Partitions and children are read through their root, whose grants do not cover them."""
    return f"{quote(table.schema, table.name)} t"


def filtered(table: Table, condition: str = "true") -> str:
    """Returns the condition with the table's row filter added."""
    return table.restricted(condition, lambda name: f"t.{quote(name)}")


def value_of(table: Table, column: Column) -> str:
    return f"t.{quote(column.name)}::{facts_of(table)['casts'][column.id][0]}"


def _operator(table: Table, column: Column, symbol: str) -> str:
    return f"OPERATOR({quote(facts_of(table)['casts'][column.id][1])}.{symbol})"


def _text_array(keys: pa.Table, column: int) -> str:
    texts = keys.column(column).combine_chunks()
    items = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    whole = pa.LargeListArray.from_arrays(pa.array([0, len(items)], pa.int64()), items)
    listed = pc.binary_join(whole, _BETWEEN_ITEMS)[0].as_py()
    return literal('{"' + listed + '"}' if len(items) else "{}")


def one_by_one(table: Table, keys: pa.Table, values: str) -> str:
    """Returns a query that looks up each key by itself, so that the server searches only the key's own partition.

    The UNION leaves one of two keys that are equal under the columns' collations. OFFSET keeps the join a loop.
    """
    columns, casts = list(enumerate(table.key_columns)), facts_of(table)["casts"]
    own = ", ".join(f"{value_of(table, column)} AS c{n}" for n, column in columns)
    given = ", ".join(
        f"pg_catalog.unnest({_text_array(keys, n)}::text[])::{casts[column.id][0]}" for n, column in columns
    )
    tests = " AND ".join(f"{value_of(table, column)} {_operator(table, column, '=')} k.c{n}" for n, column in columns)
    return (
        f"SELECT found.* FROM (SELECT {own} FROM {relation(table)} WHERE false UNION SELECT {given}) k, "
        f"LATERAL (SELECT {values} FROM {relation(table)} WHERE {filtered(table, tests)} OFFSET 0) found"
    )


def among(table: Table, keys: pa.Table) -> str:
    """Returns a condition for these keys. It is a semi-join, so two equal keys give their row only once."""
    arrays, tests = [], []
    for n, column in enumerate(table.key_columns):
        array, cast = _text_array(keys, n), facts_of(table)["casts"][column.id][0]
        if len(table.key) == 1 and column.type.kind in (Kind.INTEGER, Kind.TEXT, Kind.UUID):
            # The server sorts or hashes such an array, which is much quicker than a join.
            return f"{value_of(table, column)} = ANY ({array}::{cast}[])"
        arrays.append(f"pg_catalog.unnest({array}::text[])")
        tests.append(f"{value_of(table, column)} {_operator(table, column, '=')} k.c{n}::{cast}")
    names = ", ".join(f"c{n}" for n in range(len(arrays)))
    return f"EXISTS (SELECT FROM ROWS FROM ({', '.join(arrays)}) k({names}) WHERE {' AND '.join(tests)})"


def sharing_a_key(table: Table, condition: str) -> str:
    """Returns a condition for the rows that have the key of a row which meets this one, or a NULL in their key."""
    columns = table.key_columns
    values = ", ".join(f"{value_of(table, column)} AS c{n}" for n, column in enumerate(columns))
    tests = (f"{value_of(table, column)} {_operator(table, column, '=')} k.c{n}" for n, column in enumerate(columns))
    keys = f"SELECT {values} FROM {relation(table)} WHERE {condition}"
    nulls = [f"t.{quote(column.name)} IS NULL" for column in columns if column.nullable]
    return " OR ".join([f"EXISTS (SELECT FROM ({keys}) k WHERE {' AND '.join(tests)})", *nulls])


def among_rising(table: Table, keys: pa.Array) -> str:
    """Returns a condition for sorted keys. Numbers with no gap, as those of new rows often are, become a BETWEEN."""
    low, high = keys[0].as_py(), keys[-1].as_py()
    if isinstance(low, int) and high - low < len(keys):
        return f"{value_of(table, table.key_columns[0])} BETWEEN {low} AND {high}"
    return among(table, pa.table({"key": to_text(keys)}))


def ordering(table: Table) -> list[Column]:
    """Returns the key columns that ranges are cut by. A row comparison needs all its operators in one schema."""
    columns = table.key_columns
    return columns if all(facts_of(table)["casts"][c.id][1] == "pg_catalog" for c in columns) else columns[:1]


def within(table: Table, range_: Range) -> str:
    columns = ordering(table)
    values = ", ".join(value_of(table, column) for column in columns)
    tests = ["true"]
    for bound, symbol in ((range_.low, ">="), (range_.high, "<")):
        if bound is not None:
            casts = (facts_of(table)["casts"][column.id][0] for column in columns)
            constants = ", ".join(f"{literal(text)}::{cast}" for text, cast in zip(bound, casts, strict=True))
            tests.append(f"({values}) {_operator(table, columns[0], symbol)} ({constants})")
    # A key that the user chose may be NULL. Such a row is in no range, so the first range takes it and reports it.
    nulls = [f"t.{quote(column.name)} IS NULL" for column in columns if column.nullable and range_.low is None]
    return " OR ".join([" AND ".join(tests), *nulls])
