"""Reads the stamps that release 0.1.0 kept in these databases, in a table of another form.

Before each statement that committed by itself, a row there said how things were, `now`, and how they would be, `then`.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from airflow_ddl_provider.model.codec import from_json
from airflow_ddl_provider.model.layout import SchemaUpdate, Stamp, TableIdentifier
from airflow_ddl_provider.targets.base import marker_name
from airflow_ddl_provider.targets.sql.dialect import Step
from airflow_ddl_provider.targets.sql.generic.dependent_objects import DependentObject, DependentObjects
from airflow_ddl_provider.targets.sql.generic.steps import Stepper
from airflow_ddl_provider.targets.sql.staging import StagingArea
from airflow_ddl_provider.targets.sql.stamps import STAMPS, StoredStamp
from airflow_ddl_provider.targets.sql.stepwise import FINAL, OWED, Stepwise

_CUT_SHORT = "a change to the target table was cut short"


def old_rows(target: StagingArea, schema: str) -> dict[str, tuple[str, str]]:
    """Returns each row's writer and entry, by its name. There are none once the table has been converted."""
    if not target.exists(table := TableIdentifier(schema, STAMPS)):
        return {}
    columns = ", ".join(map(target.quoted, ("name", "writer", "entry")))
    return {
        name: (writer, entry)
        for name, writer, entry in target.query(f"SELECT {columns} FROM {target.table_name(table)}")
    }


def converted(
    target: StagingArea, dependent_objects: DependentObjects, name: TableIdentifier, writer: str, text: str
) -> StoredStamp | None:
    """Returns a row in today's form. Of a change that was cut short, it announces what makes the table usable."""
    entry, ddl = json.loads(text), dependent_objects.ddl
    state, marks = entry["now"], entry["marks"]
    if marks is None and entry["then"] is None and name.name.startswith(marker_name("")[:-16]):
        return StoredStamp(name, writer, json.dumps({"token": writer}), {})
    if (then := entry["then"]) and then["stamp"] and _marks(target, state) != marks and (left := _marks(target, then)):
        # Someone else's doing, such as a table of this name, is not the statement that was announced.
        announced = {target.normalize_identifier(column["name"]) for column in then["stamp"]["layout"]["slots"]}
        if set(map(target.normalize_identifier, left["columns"])) <= announced:
            state, marks = then, left
    if state["stamp"] is None or marks is None:
        return None
    stamp, at = from_json(Stamp, json.dumps(state["stamp"])), TableIdentifier(**state["at"])
    layout, owed, now = stamp.layout, _CUT_SHORT if state["unfinished"] else None, _marks(target, state)
    steps: list[Step] = []
    if now and marks["identity"] in (None, now["identity"]):
        orphans = [TableIdentifier(**table) for table in entry["litter"] if table["name"] not in stamp.backup_tables]
        steps += [Step(ddl.drop_table(t), "bind", t) for t in orphans if t != at and target.exists(t)]
        steps += ddl.repair(at) if owed else []
        if at != layout.identifier:
            stepper = Stepper(ddl, update := SchemaUpdate(replace(layout, identifier=at), layout))
            steps += [*stepper.steps, *dependent_objects.restoring(update, stepper.copies, ours=False)]
        columns = {column.id: column.name for column in layout.columns}
        for one in (one for one in state["owed"] if set(one["slots"]) <= set(columns)):
            dependent = DependentObject(**one["fitting"] | {"columns": [columns[id_] for id_ in one["slots"]]})
            steps.append(Step(dependent.statement(ddl, layout.identifier), "restore"))
    if steps:
        return Stepwise(target, layout.identifier).announcement(stamp, {FINAL: True}, steps, at, None, owed)
    return StoredStamp.of(stamp, layout.identifier, marks | ({OWED: owed} if owed else {}))


def _marks(target: StagingArea, state: dict[str, Any]) -> dict[str, Any] | None:
    """Returns what that release would have noted of the table that holds a state's rows."""
    table = target.describe(TableIdentifier(**state["at"]))
    return table.marks | {"key": [column.name for column in table.layout.key_columns]} if table else None
