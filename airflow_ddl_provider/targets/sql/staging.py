"""The tables into which a load stages its ranges, and how a write's rows reach the database."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import ReloadNeeded
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.targets.base import Replace, Staged, Write
from airflow_ddl_provider.targets.sql.merging import Incoming, Merger, SqlMerger, sync_values
from airflow_ddl_provider.targets.sql.stamps import StampStore


def staging_layout(layout: TableLayout, identifier: TableIdentifier) -> TableLayout:
    return replace(layout, identifier=identifier, columns=tuple(layout.replicated))


class StagingArea(StampStore):
    """A load has two tables: one of its rows, and one of the numbers of the ranges that they came from."""

    merger_class: type[Merger[Any]] = SqlMerger

    def merger(self, layout: TableLayout, time: datetime | None = None) -> Merger[Any]:
        return self.merger_class(self, layout, time)

    def create_staging(self, layout: TableLayout) -> str:
        return self.create(layout)

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        layout = schema_update.after
        room = self.name_limit - len(f"{OWN_PREFIX}load__ranges")
        identifier = replace(layout.identifier, name=f"{OWN_PREFIX}load_{load_id[-room:]}")
        with self.transaction(layout.identifier):
            self.ensure_stamps(identifier.schema)
            ranges = (
                f"CREATE TABLE {self.table_name(_ranges_of(identifier))} (range_number integer NOT NULL PRIMARY KEY)"
            )
            self.run_ddl([self.create_staging(staging_layout(layout, identifier)), ranges], layout.identifier)
            self.keep_private(identifier)
            self.keep_private(_ranges_of(identifier))
        return to_json(identifier)

    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        identifier = from_json(TableIdentifier, handle)
        with self.transaction(layout.identifier):
            # A range and its number are committed together, so a second run of it adds nothing. If the tables are
            # gone, publishing finds that out and begins the load again.
            if self.exists(ranges := _ranges_of(identifier)) and self.claim_range(self.table_name(ranges), number):
                self.fill_staging(staging_layout(layout, identifier), rows)
        return str(number)

    def fill_staging(self, staging: TableLayout, rows: Spool) -> None:
        self.merger(staging).insert(rows)

    def complete_staging(self, staged: Staged, layout: TableLayout) -> TableLayout:
        """Returns the layout of a load's staging table. Raises ReloadNeeded unless it holds every range."""
        identifier = from_json(TableIdentifier, staged.handle)
        tables = (identifier, ranges := _ranges_of(identifier))
        if not all(map(self.exists, tables)) or self.count(self.table_name(ranges)) != len(staged.receipts):
            raise ReloadNeeded("the load's staging table is gone or incomplete")
        return staging_layout(layout, identifier)

    def adoption(self, write: Write, draft: TableLayout) -> Sequence[str]:
        """Returns the statements that make a filled table the copy. Defaults fill its sync columns, with no rewrite."""
        layout = write.schema_update.after
        fresh = sync_values(layout, write.stamp.synced_at, deleted=False)
        defaults = {column.id: text for column, text in fresh.items() if text and column not in draft.columns}
        return self.script(SchemaUpdate(draft, layout, defaults)).before

    def caught_up_staging(self, write: Write) -> TableLayout:
        """Merges into a load's staging table the changes that were made during the load, and returns its layout."""
        assert write.staged is not None
        merger = self.merger(self.complete_staging(write.staged, write.schema_update.after))
        self.prepare_join(merger.table, ())
        merger.merge(merger.incoming(write.patch))
        return merger.layout

    def incoming(self, write: Write) -> Incoming[Any] | None:
        """Brings a write's rows into the database, if they are to be merged by key."""
        merger = self.merger(write.schema_update.after)
        if write.staged:
            every_row = self.merger(self.caught_up_staging(write)).as_brought()
        elif not merger.key:
            return None
        elif isinstance(write.operation, Replace):
            every_row = merger.bring("rows", merger.layout.replicated, write.operation.rows)
        else:
            return merger.incoming(write.patch)
        return Incoming(every_row, None, every_row)

    def discard(self, staged: Staged) -> None:
        with self.transaction(from_json(TableIdentifier, staged.handle)):
            self.drop_staging(staged)

    def drop_staging(self, staged: Staged) -> None:
        identifier = from_json(TableIdentifier, staged.handle)
        self.drop_table(_ranges_of(identifier))
        self.drop_table(identifier)


def _ranges_of(staging: TableIdentifier) -> TableIdentifier:
    return replace(staging, name=f"{staging.name}_ranges")
