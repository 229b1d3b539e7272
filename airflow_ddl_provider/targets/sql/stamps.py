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
from airflow_ddl_provider.targets.sql.dialect import Dialect

STAMPS = f"{OWN_PREFIX}stamps"


@dataclass(frozen=True)
class StoredStamp:
    identifier: TableIdentifier
    token: str
    stamp: str
    """The stamp as JSON."""
    marks: dict[str, Any]
    """What the catalog said of the table at the commit, and what else the target must remember of it."""

    @classmethod
    def of(cls, stamp: Stamp, identifier: TableIdentifier, marks: dict[str, Any]) -> StoredStamp:
        return cls(identifier, stamp.token, to_json(stamp), marks)


class StampStore(Dialect):
    """Reads and writes stamps, inside the caller's transaction."""

    def _stamps(self, schema: str) -> str:
        return self.table_name(TableIdentifier(schema, STAMPS))

    def ensure_stamps(self, schema: str) -> None:
        if not self.exists(TableIdentifier(schema, STAMPS)):
            self.ensure_schema(schema)
            self.execute(f"CREATE TABLE IF NOT EXISTS {self._stamps(schema)} {self.stamp_columns}")
            self.keep_private(TableIdentifier(schema, STAMPS))

    def stamp_rows(self, schema: str, condition: str) -> list[tuple[Any, ...]]:
        """Returns the name, the stamp and the marks of each row that meets the condition."""
        if not self.exists(TableIdentifier(schema, STAMPS)):
            return []
        return self.query(f"SELECT name, stamp, marks FROM {self._stamps(schema)} WHERE {condition}")

    def stamp_row(self, identifier: TableIdentifier) -> StoredStamp | None:
        for _, stamp, marks in self.stamp_rows(identifier.schema, f"name = {literal(identifier.name)}"):
            return StoredStamp(identifier, json.loads(stamp)["token"], stamp, json.loads(marks))
        return None

    def with_stamp(self, identifier: TableIdentifier) -> InspectedTable | None:
        """Returns a table with its stamp. A stamp that was committed with another table of that name does not count."""
        if (table := self.describe(identifier)) is None:
            return None
        row = self.stamp_row(table.layout.identifier)
        if row is None or (disturbed := self.disturbance(row.marks, table.marks)) is True:
            return InspectedTable(table.layout, None)
        return InspectedTable(table.layout, from_json(Stamp, row.stamp), disturbed=disturbed or None)

    def store(self, row: StoredStamp) -> None:
        self.put_stamp(row.identifier, row.token, row.stamp, row.marks)

    def put_stamp(self, identifier: TableIdentifier, token: str, stamp: str, marks: dict[str, Any]) -> None:
        values = ", ".join(map(literal, (identifier.name, token, stamp, json.dumps(marks))))
        self.execute(f"DELETE FROM {self._stamps(identifier.schema)} WHERE name = {literal(identifier.name)}")
        self.execute(f"INSERT INTO {self._stamps(identifier.schema)} VALUES ({values})")

    def take_stamp(self, identifier: TableIdentifier, token: str) -> None:
        stamp = f"name = {literal(identifier.name)} AND token = {literal(token)}"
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
