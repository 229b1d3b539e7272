"""Converts the values that only the copy holds, when a column's hashing begins, ends or takes another key."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine.source_texts import source_texts
from airflow_ddl_provider.model.hashing import DIGITS, HashKey
from airflow_ddl_provider.model.layout import SchemaUpdate, TargetColumn
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.rows.hashing import hashed
from airflow_ddl_provider.rows.values import STRING


def conversions(table: Table, update: SchemaUpdate, key: HashKey | None) -> dict[int, Callable[[pa.Array], pa.Array]]:
    """Returns a conversion of the old texts for each column whose hashing changes."""
    return {new.id: partial(_converted, table, update, key, old, new) for old, new in update.rehashed}


def _converted(
    table: Table, update: SchemaUpdate, key: HashKey | None, old: TargetColumn, new: TargetColumn, texts: pa.Array
) -> pa.Array:
    if old.hashed:
        # A hash cannot be undone. Only where someone else's table forbids NULL does the old one stay.
        stays = update.externally_managed and not new.nullable and new.id not in update.after.key
        return texts if stays else pa.nulls(len(texts), STRING)
    assert key is not None
    column = table.column(new.source) if new.source else None
    spelled = source_texts(texts, old.type, column)
    hashes = hashed(spelled, column.type if column and column.type.padded else old.type, key)
    if old.foreign:
        # A table that we take over may have been filled with hashes already.
        return pc.if_else(pc.match_substring_regex(texts, f"^[0-9a-f]{{{DIGITS}}}$"), texts, hashes)
    return hashes
