"""Compares a target table with its stamp, to find what someone else has changed there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import count

from airflow_ddl_provider.model.drift import Change, ChangeKind
from airflow_ddl_provider.model.layout import (
    MARKS,
    InspectedTable,
    Role,
    Stamp,
    TableLayout,
)
from airflow_ddl_provider.model.updating import updated


@dataclass
class Outcome:
    """Collects what a schema update needs beyond its ALTERs, such as reasons to read every row again."""

    changes: list[Change] = field(default_factory=list)
    """Changes to the subscription and to the target. The source's own changes come from `diff`."""
    rereads: list[str] = field(default_factory=list)
    reloads: list[str] = field(default_factory=list)
    """Reasons for a reload that the policy's `incompatible` has no say in."""
    incompatible: list[str] = field(default_factory=list)
    initial_defaults: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def reconcile(stamp: Stamp | None, found: InspectedTable, externally_managed: bool, outcome: Outcome) -> TableLayout:
    """Returns the table's real layout, with the ids and roles that the stamp knows. Drift goes into `outcome`."""
    ours = stamp.layout if stamp else TableLayout(found.layout.identifier, ())
    by_name = {column.name: column for column in ours.columns}
    ids = count(max(ours.last_id, found.layout.last_id) + 1)

    def drifted(text: str, reread: bool) -> None:
        outcome.changes.append(Change(ChangeKind.TARGET, text))
        if reread:
            outcome.rereads.append(text)

    columns = []
    for real in found.layout.columns:
        column = by_name.pop(real.name, None)
        if column is None:
            id_ = next(ids)
            columns.append(replace(real, id=id_, field_id=real.field_id or id_, foreign=True))
            continue
        replicated = column.role == Role.REPLICATED
        altered = real.type.native != column.type.native or real.field_id not in (0, column.field_id)
        if altered and (replicated or column.sync):
            drifted(f"someone altered column {column.name} in the target", reread=column.sync != "synced_at")
            # What a sync column now holds is not what we wrote, so it gives way to a new one.
            column = replace(column, sync=None, foreign=True) if column.sync else column
        elif replicated and real.nullable != column.nullable and not externally_managed:
            drifted(f"someone changed the nullability of column {column.name} in the target", reread=real.nullable)
        type_ = column.type if real.type.native == column.type.native else real.type
        columns.append(updated(column, type=type_, nullable=real.nullable, field_id=real.field_id or column.field_id))
    for column in by_name.values():
        if column.role != Role.USER:
            reread = column.role == Role.REPLICATED or column.sync in MARKS
            drifted(f"someone removed column {column.name} from the target", reread)
    key = ours.key if {column.id for column in columns} >= set(ours.key) else ()
    if found.enforces_key and not (externally_managed and stamp):
        real_key = tuple(next(s.id for s in columns if s.name == real.name) for real in found.layout.key_columns)
        if stamp and real_key != key:
            drifted("someone changed the primary key in the target", reread=True)
        key = real_key
    position = {column.id: index for index, column in enumerate(ours.columns)}
    columns.sort(key=lambda column: position.get(column.id, len(position)))
    identifier, key_name = found.layout.identifier, found.layout.key_name
    ours = updated(
        ours, partition=tuple(p for p in ours.partition if any(column.id == p.column_id for column in columns))
    )
    return updated(
        ours, identifier=identifier, columns=tuple(columns), key=key, key_name=key_name, last_id=next(ids) - 1
    )
