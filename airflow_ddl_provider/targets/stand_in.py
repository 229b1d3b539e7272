"""A target in memory that follows another's rules, so that cycles can be tried with no write to the real one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.layout import (
    InspectedTable,
    SchemaUpdate,
    TableIdentifier,
    TableLayout,
    TargetCapabilities,
    TargetColumn,
)
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, Converted
from airflow_ddl_provider.targets.base import RecreatedViews, Staged, Target, Write, Written

_CAPABILITIES = {*vars(TargetCapabilities), *TargetCapabilities.__annotations__, "readable", "decode"}


class StandIn(Target):
    """Takes commits in memory. It asks the other target only what it can do and, if that is `live`, what it holds."""

    def __init__(self, rules: Target, live: bool) -> None:
        super().__init__(rules.endpoint)
        self.rules, self.live = rules, live
        rules.read_only = True
        self.name_limit = rules.name_limit
        for name in _CAPABILITIES:
            if not name.startswith("_"):
                setattr(self, name, getattr(rules, name))
        self._tables: dict[tuple[str, str], InspectedTable | None] = {}
        self._rows: dict[tuple[str, str], Spool] = {}

    def map_type(self, type_: Type, key: bool) -> Type:
        return self.rules.map_type(type_, key)

    def promotes(self, old: Type, new: Type) -> bool:
        return self.rules.promotes(old, new)

    def statements(self, schema_update: SchemaUpdate) -> Sequence[str]:
        return self.rules.statements(schema_update)

    def _key(self, identifier: TableIdentifier) -> tuple[str, str]:
        return self.normalize_identifier(identifier.schema), self.normalize_identifier(identifier.name)

    def hold(self, table: InspectedTable) -> None:
        self._tables[self._key(table.layout.identifier)] = table

    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None:
        if (key := self._key(identifier)) not in self._tables:
            self._tables[key] = self.rules.inspect(identifier) if self.live else None
        return self._tables[key]

    def stamped(self, schema: str) -> list[InspectedTable]:
        return self.rules.stamped(schema) if self.live else []

    def _is_real(self, schema_update: SchemaUpdate) -> bool:
        """Returns whether the real table has the columns that this change starts from."""
        before = schema_update.before
        real = self.rules.inspect(before.identifier) if before and self.live else None
        return bool(before and real and {c.name for c in real.layout.columns} == {c.name for c in before.columns})

    def foresee(self, schema_update: SchemaUpdate) -> None:
        if not self.live or self._is_real(schema_update):
            self.rules.foresee(schema_update)

    def recreated_views(self, schema_update: SchemaUpdate) -> RecreatedViews:
        return self.rules.recreated_views(schema_update) if self._is_real(schema_update) else RecreatedViews()

    def commit(self, write: Write) -> Written:
        if write.found:
            self._tables[self._key(write.found.layout.identifier)] = None
        # Only the real table knows the name of its key's constraint, which stays for as long as the key does.
        key_name = write.found.layout.key_name if write.found and not write.schema_update.rekeyed else None
        self.hold(InspectedTable(replace(write.stamp.layout, key_name=key_name), write.stamp))
        self._rows[self._key(write.stamp.layout.identifier)] = write.patch.rows
        return Written()

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        return self.rules.encode(texts, type_)

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        """Yields the rows of the last commit, and never the real table's."""
        for batch in self._rows.get(self._key(layout.identifier), ()):
            nulls, held = pa.nulls(len(batch), STRING), batch.schema.names
            yield pa.record_batch(
                {c.label: batch[c.label] if c.label in held else self.encode(nulls, c.type).values for c in columns}
            )

    def read_marker(self, schema: str, subscription: str) -> str | None:
        return None

    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        pass

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        raise NotImplementedError("a scratch table is loaded in one piece")

    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        raise NotImplementedError("a scratch table is loaded in one piece")

    def discard(self, staged: Staged) -> None:
        pass

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        pass

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        return []
