"""A table's source and target columns side by side, with what sets them apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.drift import Change, ChangeKind, diff
from airflow_ddl_provider.model.held_columns import ColumnState, HeldColumn
from airflow_ddl_provider.model.layout import Role, TargetColumn
from airflow_ddl_provider.model.options import resolve
from airflow_ddl_provider.model.row_filters import conditions_of, renamed_columns
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.model.wording import type_name

_DRIFT = {
    ChangeKind.ADD_COLUMN: "added",
    ChangeKind.RENAME_COLUMN: "renamed",
    ChangeKind.CHANGE_TYPE: "new type",
    ChangeKind.CHANGE_NULLABILITY: "new nullability",
    ChangeKind.CHANGE_COMMENT: "new comment",
}
_HELD = {ColumnState.WAITING: "waits for review", ColumnState.REJECTED: "rejected", ColumnState.ADMITTED: "admitted"}
_NO_SOURCE = {Role.USER: "added in the target", Role.REPLICATED: "dropped", Role.KEPT: "kept"}


@dataclass(frozen=True)
class Side:
    name: str
    type: str
    nullable: bool
    key: bool


@dataclass(frozen=True)
class Pair:
    source: Side | None
    target: Side | None
    note: str = ""
    drifted: bool = False
    """The source has changed, and the target has not followed yet."""
    held: HeldColumn | None = None


def side_by_side(subscription: Subscription, record: TableRecord) -> list[Pair]:
    table, stamp = record.seen, record.stamp
    columns = list(stamp.layout.columns) if stamp else []
    key = stamp.layout.key if stamp else ()

    def target(target_column: TargetColumn | None) -> Side | None:
        return (
            Side(target_column.name, type_name(target_column.type), target_column.nullable, target_column.id in key)
            if target_column
            else None
        )

    pairs = []
    if table:
        resolved = resolve(subscription, table, record.bindings)
        replicated, changes = _target_columns(record, table), _changes(record, table)
        held = {column.id: column for column in record.held_columns}
        for column in table.columns:
            target_column = replicated.get(column.id)
            source = Side(column.name, type_name(column.type), column.nullable, column.id in table.key)
            if column.id in resolved.excluded:
                pairs.append(Pair(source, target(target_column), "excluded", drifted=target_column is not None))
            elif each := held.get(column.id):
                note = _HELD[each.state] + (", hashed" if column.id in resolved.hashed else "")
                pairs.append(Pair(source, None, note, each.state != ColumnState.REJECTED, each))
            elif drift := _drift(changes, column):
                pairs.append(Pair(source, target(target_column), drift, drifted=True))
            elif target_column and bool(target_column.hashed) != (column.id in resolved.hashed):
                note = "to be copied in the clear" if target_column.hashed else "to be hashed"
                pairs.append(Pair(source, target(target_column), note, drifted=True))
            elif column.id in resolved.hashed and (target_column or not stamp):
                pairs.append(Pair(source, target(target_column), "hashed"))
            else:
                pairs.append(
                    Pair(
                        source,
                        target(target_column),
                        "" if target_column else "not copied" if stamp else "not loaded yet",
                    )
                )
        columns = [target_column for target_column in columns if target_column not in replicated.values()]
    for target_column in columns:
        note = f"sync column: {target_column.sync}" if target_column.sync else _NO_SOURCE[target_column.role]
        note += ", hashed" if target_column.hashed else ""
        pairs.append(Pair(None, target(target_column), note, drifted=target_column.source is not None))
    return pairs


def filters_of(subscription: Subscription, record: TableRecord) -> list[tuple[str, dict[str, str]]]:
    """Returns each condition of the table's row filter, with the new names of its renamed columns."""
    texts = conditions_of(subscription, record.name, record.bindings)
    return [(text, renamed_columns(text, record.seen, record.bindings) if record.seen else {}) for text in texts]


def _target_columns(record: TableRecord, table: Table) -> dict[str, TargetColumn]:
    """Returns the target's columns, by the id of the source column that feeds them, or will."""
    if record.stamp is None:
        return {}
    # Only a plan knows a rename in a source with no column ids.
    schema_update = record.plan.schema_update if record.plan else None
    planned = (
        {target_column.id: target_column.source for target_column in schema_update.after.columns}
        if schema_update
        else {}
    )
    sources = [
        (planned.get(target_column.id, target_column.source), target_column)
        for target_column in record.stamp.layout.columns
    ]
    ids = {column.id for column in table.columns}
    return {source: target_column for source, target_column in sources if source and source in ids}


def _changes(record: TableRecord, table: Table) -> Sequence[Change]:
    """Returns the plan's changes, or else those that a cycle has seen without planning the table."""
    if record.plan:
        return record.plan.changes
    return diff(record.stamp.source, table) if record.stamp else ()


def _drift(changes: Sequence[Change], column: Column) -> str:
    return ", ".join(_DRIFT[c.kind] for c in changes if c.column == column.name and c.kind in _DRIFT)
