"""The table that holds a schema's stamps, and what it says of a table whose reshaping was cut short."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.layout import SchemaUpdate, Stamp, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import TEXT, Kind, Type
from airflow_ddl_provider.targets.base import overtaken
from airflow_ddl_provider.targets.sql.generic.dependent_objects import Owed
from airflow_ddl_provider.targets.sql.generic.rows import Rows
from airflow_ddl_provider.targets.sql.generic.steps import Step
from airflow_ddl_provider.targets.sql.generic.types import DialectTypes
from airflow_ddl_provider.targets.sql.stamps import STAMPS

_NO_COLUMN = "\n"
"""The id of no source column."""


@dataclass(frozen=True)
class Marks:
    """What the catalog says of a table."""

    identity: str | None
    """Differs in another table of its name. None where nothing does."""
    columns: dict[str, str] = field(default_factory=dict)
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReshapeState:
    stamp: Stamp | None
    at: TableIdentifier
    """Where the rows are, which in the middle of a change may not be where the stamp says."""
    unfinished: bool = False
    owed: tuple[Owed, ...] = ()
    """Indexes and grants that may have gone with something that the reshape dropped."""


@dataclass(frozen=True)
class StampRow:
    """One table's row. Before each statement that commits by itself, it says how things are and how they will be."""

    now: ReshapeState
    marks: Marks | None
    then: ReshapeState | None = None
    """Holds once the table no longer has `marks`."""
    orphaned_staging: tuple[TableIdentifier, ...] = ()
    """Tables that the reshape has made, or was about to."""


def partway(stamp: Stamp, old: Stamp | None, schema_update: SchemaUpdate, step: Step, number: int) -> ReshapeState:
    """Returns the state after a step. If the change stops there, the next cycle plans the rest from it and reloads."""
    replicated = {column.id: column.source for column in schema_update.after.columns}

    def source(column: TargetColumn) -> str | None:
        if column.id in replicated:
            return replicated[column.id]
        return column.source if column.source in stamp.excluded else _NO_COLUMN

    columns = tuple(replace(column, source=source(column)) for column in step.layout.columns)
    layout = replace(
        step.layout, identifier=schema_update.after.identifier, columns=columns, last_id=schema_update.after.last_id
    )
    backup_tables = stamp.backup_tables if step.backed_up or old is None else old.backup_tables
    # The engine takes two stamps of one token for the same.
    token = f"{stamp.token}-{number}"
    stamp = replace(stamp, token=token, batch=old.batch if old else 0, layout=layout, backup_tables=backup_tables)
    stamp = replace(stamp, checksum=None, unfinished=True)
    return ReshapeState(stamp, step.layout.identifier, unfinished=True)


def layout_of(types: DialectTypes, schema: str) -> TableLayout:
    columns = (
        TargetColumn(1, 1, "name", types.map_type(Type(Kind.TEXT, 200), True), False),
        TargetColumn(2, 2, "writer", types.map_type(Type(Kind.TEXT, 64), False), False),
        TargetColumn(3, 3, "entry", types.map_type(TEXT, False), False),
    )
    return TableLayout(TableIdentifier(schema, STAMPS), columns, (1,))


class Stamps:
    def __init__(self, connection: sa.Connection, types: DialectTypes, schema: str) -> None:
        layout = layout_of(types, schema)
        rows = Rows(connection, types, layout)
        self.connection, self.schema, self.table = connection, schema, rows.table
        self.name, self.writer, self.entry = map(rows.column, layout.columns)

    def names(self) -> list[str]:
        return list(self.connection.scalars(sa.select(self.name)))

    def get(self, name: str) -> tuple[str, StampRow] | None:
        """Returns the row's last writer, and its entry."""
        row = self.connection.execute(sa.select(self.writer, self.entry).where(self.name == name)).first()
        return (row[0], from_json(StampRow, row[1])) if row else None

    def put(self, name: str, last: str | None, writer: str, entry: StampRow) -> None:
        """Stores a row. Of two writers that began from the same `last`, the second gets a TransientError."""
        values: dict[Any, Any] = {self.writer: writer, self.entry: to_json(entry)}
        try:
            if last is None:
                self.connection.execute(self.table.insert().values(values | {self.name: name}))
            else:
                self.connection.execute(
                    self.table.update().where(self.name == name, self.writer == last).values(values)
                )
        except sa.exc.IntegrityError:
            raise overtaken(TableIdentifier(self.schema, name)) from None
        # Not every driver counts the rows that a statement changed.
        if self.connection.scalar(sa.select(self.writer).where(self.name == name)) != writer:
            raise overtaken(TableIdentifier(self.schema, name))

    def remove(self, name: str) -> None:
        self.connection.execute(self.table.delete().where(self.name == name))
