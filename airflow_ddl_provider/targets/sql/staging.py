"""The tables into which a load stages its ranges."""

from __future__ import annotations

from dataclasses import replace

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import ReloadNeeded
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Staged
from airflow_ddl_provider.targets.sql.stamps import StampStore


def staging_layout(layout: TableLayout, identifier: TableIdentifier) -> TableLayout:
    return replace(layout, identifier=identifier, columns=tuple(layout.replicated))


class StagingArea(StampStore):
    """A load has two tables: one of its rows, and one of the numbers of the ranges that they came from."""

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        layout = schema_update.after
        identifier = replace(layout.identifier, name=f"{OWN_PREFIX}load_{load_id}")
        with self.transaction(layout.identifier):
            self.ensure_stamps(identifier.schema)
            self.execute(self.create(staging_layout(layout, identifier)))
            self.execute(f"CREATE TABLE {self.table_name(_ranges_of(identifier))} (number integer PRIMARY KEY)")
            self.keep_private(identifier)
            self.keep_private(_ranges_of(identifier))
        return to_json(identifier)

    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        identifier = from_json(TableIdentifier, handle)
        with self.transaction(layout.identifier):
            # A range and its number are committed together, so a second run of it adds nothing.
            if self.claim_range(self.table_name(_ranges_of(identifier)), number):
                self.copy_in(self.table_name(identifier), layout.replicated, rows)
        return str(number)

    def complete_staging(self, staged: Staged, layout: TableLayout) -> TableLayout:
        """Returns the layout of a load's staging table. Raises ReloadNeeded unless it holds every range."""
        identifier = from_json(TableIdentifier, staged.handle)
        tables = (identifier, ranges := _ranges_of(identifier))
        if not all(map(self.exists, tables)) or self.count(self.table_name(ranges)) != len(staged.receipts):
            raise ReloadNeeded("the load's staging table is gone or incomplete")
        return staging_layout(layout, identifier)

    def discard(self, staged: Staged) -> None:
        with self.transaction(from_json(TableIdentifier, staged.handle)):
            self.drop_staging(staged)

    def drop_staging(self, staged: Staged) -> None:
        identifier = from_json(TableIdentifier, staged.handle)
        self.drop_table(_ranges_of(identifier))
        self.drop_table(identifier)


def _ranges_of(staging: TableIdentifier) -> TableIdentifier:
    return replace(staging, name=f"{staging.name}_ranges")
