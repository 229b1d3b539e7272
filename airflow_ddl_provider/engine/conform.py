"""Converts a source's rows to a target's names and types, and handles values that do not fit."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine.recasting import plain, recast, respelled
from airflow_ddl_provider.ledger.records import Tally
from airflow_ddl_provider.model.column_types import ColumnTypes, Outgrown, RequiredType, default_types
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import TableLayout, TargetColumn
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import AUTO, MOMENTS, TEXT, Kind
from airflow_ddl_provider.rows.hashing import hashed, unpadded
from airflow_ddl_provider.rows.values import NULL, STRING, Converted, canonical, cut, decoded, not_utf8, refusing, typed
from airflow_ddl_provider.targets.base import Target

_KEY_SHOWN = 100
_NOT_UTF8 = "has a byte that is not valid UTF-8"


class Conformer:
    def __init__(
        self,
        target: Target,
        table: Table,
        layout: TableLayout,
        unfit: str | None,
        resolved: ResolvedOptions,
        types: ColumnTypes | None = None,
    ) -> None:
        """With `types`, a value that a wider candidate type would hold raises Outgrown, whatever `unfit` says."""
        self.target, self.table, self.layout, self.unfit, self.types = target, table, layout, unfit, types
        self.resolved = resolved
        self._required: dict[str, RequiredType] = {}
        self.tally = Tally()
        self.columns = [
            table.column(id_)
            for id_ in dict.fromkeys(target_column.source or "" for target_column in layout.replicated)
        ]
        self._by_id = {column.id: column for column in self.columns}

    def rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({column.label: self._column(batch, column) for column in self.layout.replicated})

    def keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Converts keys. A key that does not fit is left out, since the target cannot hold a row that has it."""
        keys = {s.label: self._convert(self._dated(batch[s.source], s), s).values for s in self.layout.key_columns}
        return pa.record_batch(keys).drop_null()

    def key_texts(self, batch: pa.RecordBatch, id_: str) -> pa.Array:
        """Returns a key column's texts, with one spelling for those that are one key in the target, as 1 and 1.0."""
        type_ = self.table.column(id_).type
        if id_ in self.resolved.hashed:
            return unpadded(batch[id_], type_)
        held = next((column.type for column in self.layout.key_columns if column.source == id_), TEXT)
        if type_.kind == held.kind == Kind.DECIMAL and held.size and not type_.size:
            return pc.coalesce(canonical(typed(batch[id_], held).values, held), batch[id_])
        return batch[id_]

    def look_further(self, batch: pa.RecordBatch) -> None:
        """Adds what a later batch needs to the Outgrown that was raised, so that one plan changes every type."""
        if self._required:
            self._find_required_types(batch)

    def _find_required_types(self, batch: pa.RecordBatch) -> None:
        for target_column in self.layout.replicated:
            column, type_ = self._by_id[target_column.source or ""], target_column.type
            # If the plan knew of a wider type and did not take it, the policy forbids the change.
            if self.types is None or self.types.has_outgrown(column, type_):
                continue
            type_ = self._required[column.id].type if column.id in self._required else type_
            for wider in self.types.wider(column, type_):
                converted = self._convert(batch[column.id], replace(target_column, type=type_))
                if (misfits := converted.misfits) is not None and converted.cause == _NOT_UTF8:
                    misfits = pc.and_not(misfits, not_utf8(batch[column.id]))
                if misfits is None or not misfits.true_count:
                    break
                cause = (
                    f"The value of column {column.name} in {self.row_at(batch, misfits)} of {self.table.full_name} "
                    f"does not fit {type_}, so the column needs the type {wider}."
                )
                auto, type_ = self.types.chosen(column) == AUTO, wider
                self._required[column.id] = RequiredType(column.id, column.type, wider, cause, auto)

    def _dated(self, texts: pa.Array, column: TargetColumn) -> pa.Array:
        """Turns dates with a zero part into NULL, unless the target column is text or in the same kind of database."""
        old, new = self._by_id[column.source or ""].type, column.type
        if old.kind not in MOMENTS or new.kind not in MOMENTS or old.dialect == new.dialect:
            return texts
        zero = pc.or_(pc.starts_with(texts, "0000-"), pc.match_substring(texts, "-00"))
        return pc.if_else(zero, NULL, texts) if zero.true_count else texts

    def _convert(self, texts: pa.Array, column: TargetColumn) -> Converted:
        if column.hashed:
            return self.target.encode(self._hashed(texts, self._by_id[column.source or ""]), column.type)
        is_text = self._by_id[column.source or ""].type.kind in (Kind.TEXT, Kind.OTHER)
        if not is_text or column.type.kind == Kind.BYTES or (invalid := not_utf8(texts)) is None:
            return self._encode(texts, column)
        converted = self._encode(refusing(texts, invalid).values, column)
        misfits = invalid if converted.misfits is None else pc.or_(invalid, converted.misfits)
        return replace(converted, misfits=misfits, cause=_NOT_UTF8)

    def _hashed(self, texts: pa.Array, column: Column) -> pa.Array:
        return hashed(texts, column.type, self.resolved.required_key())

    def _encode(self, texts: pa.Array, target_column: TargetColumn) -> Converted:
        column, is_key = self._by_id[target_column.source or ""], target_column.id in self.layout.key
        new, defaults = target_column.type, default_types(column, is_key, self.target)
        if new == defaults[-1]:
            return self.target.encode(texts, new)
        encoded = self.target.encode(respelled(texts, column, new, is_key, exact=new in defaults), new)
        lost = pc.and_(texts.is_valid(), encoded.values.is_null())
        return replace(encoded, misfits=lost if lost.true_count else None)

    def _column(self, batch: pa.RecordBatch, column: TargetColumn) -> pa.Array:
        texts, is_key = self._dated(batch[column.source], column), column.id in self.layout.key
        _count(self.tally.zero_dates, column, texts.null_count - batch[column.source].null_count)
        converted = self._convert(texts, column)
        if (misfits := converted.misfits) is not None:
            if self.types and self.types.wider(self._by_id[column.source or ""], column.type):
                self._find_required_types(batch)
            if self._required:
                raise Outgrown(self._required)
            if self.unfit == "error" or is_key:
                raise self._unfit(batch, column, misfits)
            if self.unfit == "truncate":
                converted = self._truncated(texts, column, misfits)
            nulled = converted.values.null_count - texts.null_count
            _count(self.tally.nulled, column, nulled)
            _count(self.tally.truncated, column, misfits.true_count - nulled)
        if converted.values.null_count and (is_key or not column.nullable):
            row = self.row_at(batch, converted.values.is_null())
            remedy = "Choose a key that is never NULL" if is_key else "Let the policy follow the source's nullability"
            raise TableError(
                f"Column {column.name} of {self.table.full_name} would be NULL in {row}, and cannot be in the target.",
                f"{remedy}, or correct the value at the source.",
            )
        _count(self.tally.infinities, column, converted.infinities)
        return converted.values

    def _truncated(self, texts: pa.Array, target_column: TargetColumn, misfits: pa.Array) -> Converted:
        column = self._by_id[target_column.source or ""]
        values, old = plain(texts, column, target_column.type)
        shorter = [cut(text or "", target_column.type) for text in decoded(values.filter(misfits), "ignore")]
        values = pc.replace_with_mask(values, misfits, pa.array(shorter, STRING))
        if old == column.type:
            return self._convert(values, target_column)
        return self.target.encode(recast(values, old, target_column.type, is_key=False), target_column.type)

    def _unfit(self, batch: pa.RecordBatch, target_column: TargetColumn, misfits: pa.Array) -> TableError:
        column = self._by_id[target_column.source or ""]
        # The batch's misfits may have several causes, and the message is about the first.
        cause = self._convert(
            self._dated(batch[target_column.source], target_column).filter(misfits).slice(0, 1), target_column
        ).cause
        wider = "bytes" if cause or (target_column.type.kind == Kind.TEXT and not target_column.type.size) else "text"
        otherwise = "set the policy's unfit to null or truncate"
        if target_column.id in self.layout.key:
            otherwise = "give key=[] to have the table compared whole"
            # In a target that bounds its keys, text would come down to the same length again.
            if (
                not cause
                and target_column.type.kind in (Kind.TEXT, Kind.BYTES)
                and self.target.map_type(TEXT, True).size
            ):
                wider = "varchar(700)"
        return TableError(
            f"The value of column {column.name} in {self.row_at(batch, misfits)} of {self.table.full_name} "
            f"does not fit the target's type {target_column.type}{f': it {cause}' if cause else ''}.",
            f"Correct it at the source, set TableOptions(types={json.dumps({column.name: wider})}), or {otherwise}.",
        )

    def row_at(self, batch: pa.RecordBatch, where: pa.Array) -> str:
        key = [column for column in self.table.key_columns if column.id in batch.schema.names]
        texts = [(column, batch[column.id].filter(where)[:1]) for column in key]
        shown = [self._hashed(text, column) if column.id in self.resolved.hashed else text for column, text in texts]
        return self.describe_row(key, [decoded(text, "backslashreplace")[0] for text in shown])

    def describe_row(self, key: Sequence[Column], values: Sequence[object]) -> str:
        """Names a row by its key. The values of hashed columns must be their hashes."""
        names = [f"the hash of {column.name}" if column.id in self.resolved.hashed else column.name for column in key]
        shown = ", ".join(f"{name} = {str(value)[:_KEY_SHOWN]}" for name, value in zip(names, values, strict=True))
        return f"the row with {shown}" if key else "a row"


def _count(counts: dict[str, int], column: TargetColumn, number: int) -> None:
    if number:
        counts[column.name] = counts.get(column.name, 0) + number
