"""Replaces some columns' values in rows of COPY's binary format, without parsing the rows.

The source puts each such value's text between two fences. A fence is random and new for each query, so no row has it.
"""

from __future__ import annotations

import secrets

import pyarrow as pa

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.rows.values import PACKED, packed
from airflow_ddl_provider.sources.base import Mask

_LENGTH_BYTES = 4


class Masker:
    def __init__(self, mask: Mask | None) -> None:
        self.mask, self.fence = mask, secrets.token_urlsafe(18)

    def selected(self, column: Column) -> str:
        """Returns a column's entry in the select list."""
        value = f"t.{quote(column.name)}"
        if self.mask is None or column.id not in self.mask.columns:
            # The cast takes off domains: a binary array names the type of its elements.
            return f"{value}::{column.type.native}"
        # Unlike a cast, concat prints a value as COPY does. IS NULL would also hold for a composite of NULLs.
        text = f"rtrim({value}::text, ' ')" if column.type.padded else value
        return f"CASE WHEN num_nulls({value}) = 0 THEN concat('{self.fence}', {text}, '{self.fence}') END"

    def masked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.mask is None:
            return batch
        pieces = batch[PACKED][0].as_py().split(self.fence.encode())
        pieces[1::2] = values = self.mask.replace(pieces[1::2])
        # What comes before a value ends with that value's length.
        pieces[:-1:2] = [
            head[:-_LENGTH_BYTES] + len(value).to_bytes(_LENGTH_BYTES)
            for head, value in zip(pieces[:-1:2], values, strict=True)
        ]
        return packed(bytearray().join(pieces), batch.num_rows)
