"""The table in each schema that holds the stamps of the copies there, and the markers of subscriptions."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from airflow_ddl_provider.drivers import literal
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.layout import InspectedTable, Stamp, TableIdentifier
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.targets.base import Write, overtaken
from airflow_ddl_provider.targets.sql.dialect import Dialect, Inspected

STAMPS = f"{OWN_PREFIX}stamps"


@dataclass(frozen=True)
class StoredStamp:
    identifier: TableIdentifier
    token: str
    """What a writer must know in order to replace the row. Between the steps of a change, it counts them too."""
    stamp: str
    """The stamp as JSON."""
    marks: dict[str, Any]
    """What the catalog said of the table at the commit, and what else the target must remember of it."""

    @classmethod
    def of(cls, stamp: Stamp, identifier: TableIdentifier, marks: dict[str, Any]) -> StoredStamp:
        return cls(identifier, stamp.token, to_json(stamp), marks)


class StampStore(Dialect):
    """Reads and writes stamps, inside the caller's transaction."""

    stamps_name = STAMPS

    def stamps_of(self, schema: str) -> TableIdentifier:
        return TableIdentifier(schema, self.stamps_name)

    def _stamps(self, schema: str) -> str:
        return self.table_name(self.stamps_of(schema))

    def ensure_stamps(self, schema: str) -> None:
        if not self.exists(self.stamps_of(schema)):
            self.ensure_schema(schema)
            self.execute(f"CREATE TABLE IF NOT EXISTS {self._stamps(schema)} {self.stamp_columns}")
            self.keep_private(self.stamps_of(schema))

    def prepare_schema(self, identifier: TableIdentifier) -> None:
        """Creates the schema and its table of stamps, in a transaction of their own."""
        with self.transaction(identifier):
            self.ensure_stamps(identifier.schema)

    def _selected(self, columns: str, schema: str, condition: str) -> list[tuple[Any, ...]]:
        if not self.exists(self.stamps_of(schema)):
            return []
        listed = ", ".join(map(self.quoted, columns.split()))
        return self.query(f"SELECT {listed} FROM {self._stamps(schema)} WHERE {condition}")

    def stamp_rows(self, schema: str, condition: str) -> list[tuple[Any, ...]]:
        """Returns the name, the stamp and the marks of each row that meets the condition."""
        return self._selected("name stamp marks", schema, condition)

    def stamp_names(self, schema: str) -> list[str]:
        return [name for (name,) in self._selected("name", schema, "1 = 1")]

    def stamp_condition(self, identifier: TableIdentifier, token: str | None = None) -> str:
        """Returns a test of whether a row is this table's, and has this token if one is given."""
        tests = {"name": identifier.name} | ({} if token is None else {"token": token})
        return " AND ".join(f"{self.quoted(name)} = {literal(text)}" for name, text in tests.items())

    def stamp_row(self, identifier: TableIdentifier) -> StoredStamp | None:
        for token, stamp, marks in self._selected(
            "token stamp marks", identifier.schema, self.stamp_condition(identifier)
        ):
            return StoredStamp(identifier, token, stamp, json.loads(marks))
        return None

    def describe_stamped(self, identifier: TableIdentifier) -> tuple[Inspected | None, StoredStamp | None]:
        """Returns a table as the catalog has it, and the row that is stored under its name."""
        table = self.describe(identifier)
        return table, self.stamp_row(table.layout.identifier) if table else None

    def with_stamp(self, identifier: TableIdentifier) -> InspectedTable | None:
        """Returns a table with its stamp. A stamp that was committed with another table of that name does not count."""
        table, row = self.describe_stamped(identifier)
        if table is None:
            return None
        if row is None or (disturbed := self.disturbance(row.marks, table.marks)) is True:
            return InspectedTable(table.layout, None)
        return InspectedTable(table.layout, from_json(Stamp, row.stamp), disturbed=disturbed or None)

    def store(self, row: StoredStamp) -> None:
        self.put_stamp(row.identifier, row.token, row.stamp, row.marks)

    def put_stamp(self, identifier: TableIdentifier, token: str, stamp: str, marks: dict[str, Any]) -> None:
        for statement in self.stamping(identifier, token, stamp, marks):
            self.execute(statement)

    def stamping(self, identifier: TableIdentifier, token: str, stamp: str, marks: dict[str, Any]) -> list[str]:
        """Returns the statements that replace a table's row."""
        values = ", ".join(map(literal, (identifier.name, token, stamp, json.dumps(marks))))
        stamps = self._stamps(identifier.schema)
        return [
            f"DELETE FROM {stamps} WHERE {self.stamp_condition(identifier)}",
            f"INSERT INTO {stamps} VALUES ({values})",
        ]

    def take_stamp(self, identifier: TableIdentifier, token: str) -> None:
        stamp = self.stamp_condition(identifier, token)
        if not self.execute(f"DELETE FROM {self._stamps(identifier.schema)} WHERE {stamp}"):
            raise overtaken(identifier)

    def fence(self, write: Write) -> None:
        """Deletes the old stamp. Of two writers that began from it, the second gets a TransientError."""
        if write.found is None:
            if self.exists(write.schema_update.after.identifier):
                raise overtaken(write.schema_update.after.identifier)
            return
        identifier = write.found.layout.identifier
        if write.found.stamp:
            self.take_stamp(identifier, write.found.stamp.token)
        elif (table := self.with_stamp(identifier)) is None or table.stamp:
            raise overtaken(identifier)
