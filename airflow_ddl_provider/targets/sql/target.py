"""The SQL target: commits a table's DDL, rows and stamp in any dialect."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from airflow_ddl_provider.model.custom_ddl import update_after, update_before
from airflow_ddl_provider.model.errors import Problem, TableError
from airflow_ddl_provider.model.layout import InspectedTable, SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.values import canonical
from airflow_ddl_provider.targets.base import Publish, Replace, Write, Written, marker_name
from airflow_ddl_provider.targets.sql.dependents import NameHistory
from airflow_ddl_provider.targets.sql.dialect import Script
from airflow_ddl_provider.targets.sql.merging import Incoming, Merger, SqlMerger, sync_values
from airflow_ddl_provider.targets.sql.staging import StagingArea
from airflow_ddl_provider.targets.sql.stamps import STAMPS, StoredStamp

log = logging.getLogger(__name__)


class NothingDiffers(Exception):
    """Rolls back a commit that turned out to be needless."""


class SqlTarget(StagingArea):
    """A database subclasses this, and fills in the methods of `Dialect`."""

    runs_sql = True
    merger_class: type[Merger[Any]] = SqlMerger

    def merger(self, layout: TableLayout, time: datetime | None = None) -> Merger[Any]:
        return self.merger_class(self, layout, time)

    def name_history(self, schema_update: SchemaUpdate, origin: TableIdentifier | None) -> NameHistory:
        return NameHistory(self, schema_update, origin)

    def foresee(self, schema_update: SchemaUpdate) -> None:
        assert schema_update.before is not None
        with self.reading(schema_update.before.identifier):
            self.require_possible(schema_update)
            self.name_history(schema_update, schema_update.before.identifier).foresee()

    def statements(self, schema_update: SchemaUpdate) -> list[str]:
        if schema_update.custom_ddl:
            return [*self.script(update_before(schema_update)).before, *schema_update.custom_ddl]
        script = self.script(schema_update)
        return [*script.before, *script.after, *schema_update.appended]

    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None:
        with self.reading(identifier):
            return self.with_stamp(identifier)

    def stamped(self, schema: str) -> list[InspectedTable]:
        with self.reading(TableIdentifier(schema, STAMPS)):
            identifiers = [TableIdentifier(schema, name) for name, *_ in self.stamp_rows(schema, "1 = 1")]
        return [found for identifier in identifiers if (found := self.inspect(identifier)) and found.stamp]

    def read_marker(self, schema: str, subscription: str) -> str | None:
        with self.reading(TableIdentifier(schema, STAMPS)):
            row = self.stamp_row(TableIdentifier(schema, marker_name(subscription)))
        return row.token if row else None

    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        identifier = TableIdentifier(schema, marker_name(subscription))
        self.prepare_schema(identifier)
        with self.transaction(identifier):
            self.put_stamp(identifier, marker or "", json.dumps({"token": marker}), {})

    def prepare_schema(self, identifier: TableIdentifier) -> None:
        """Creates the schema and its table of stamps, in a transaction of their own."""
        with self.transaction(identifier):
            self.ensure_stamps(identifier.schema)

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        with self.reading(layout.identifier):
            yield from self.merger(layout).read(columns)

    def decode(self, values: pa.Array, type_: Type) -> pa.Array:
        return canonical(values, type_)

    def require_erasable(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        with self.reading(identifier):
            for backup_table in (replace(identifier, name=name) for name in backup_tables):
                if views := self.views(backup_table):
                    raise TableError(
                        f"The kept copy {backup_table} cannot be erased while this depends on it: {', '.join(views)}.",
                        "Drop that in the target, and purge again.",
                    )

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        with self.transaction(identifier):
            for backup_table in backup_tables:
                self.drop_table(replace(identifier, name=backup_table))

    def commit(self, write: Write) -> Written:
        try:
            written = self._commit(write)
        except NothingDiffers:
            return Written(committed=False)
        if isinstance(write.operation, Publish) or (isinstance(write.operation, Replace) and write.operation.load):
            self._renew_statistics(write.schema_update.after.identifier)
        return written

    def _renew_statistics(self, identifier: TableIdentifier) -> None:
        try:
            with self.transaction(identifier):
                self.analyze(identifier)
        except Problem as problem:
            log.warning("%s is loaded, but its statistics were not renewed. %s", identifier, problem.cause)

    def _commit(self, write: Write) -> Written:
        """Commits in one transaction."""
        layout = write.schema_update.after
        with self.transaction(layout.identifier):
            script = self.script(write.schema_update)
            self.ensure_stamps(layout.identifier.schema)
            history = self.name_history(write.schema_update, write.found.layout.identifier if write.found else None)
            self.fence(write)
            history.require_table_name_unread()
            if write.found is None:
                written = self._create(write, script)
            else:
                # Rows are brought over before the table is locked by its ALTERs.
                incoming = self.incoming(write)
                if write.drop_deleted and write.schema_update.before:
                    self.merger(write.schema_update.before).drop_deleted()
                history.clear_way()
                if write.schema_update.custom_ddl:
                    script = self._run_custom_ddl(write)
                self.run_ddl(script.before, layout.identifier)
                if backup_table := write.schema_update.backup_table:
                    self.keep_private(replace(layout.identifier, name=backup_table))
                history.follow()
                written = self.merger(layout, write.stamp.synced_at).apply(write, incoming)
            self.run_ddl(script.after, layout.identifier)
            history.restore()
            self._run_as_written(write.schema_update.appended, write.schema_update)
            self.require_outcome(write, layout, written)
            if write.staged:
                self.drop_staging(write.staged)
            described = self.describe(layout.identifier)
            assert described is not None
            self.store(StoredStamp.of(write.stamp, layout.identifier, described.marks | history.marks))
        return written

    def _create(self, write: Write, script: Script) -> Written:
        layout = write.schema_update.after
        merger = self.merger(layout, write.stamp.synced_at)
        if write.staged:
            self.run_ddl(self.adoption(write, self.caught_up_staging(write)), layout.identifier)
            written = Written(merger.count())
        else:
            self.run_ddl(script.before, layout.identifier)
            merger.insert(write.patch.rows)
            written = Written(write.patch.rows.rows)
        if write.restored.rows:
            merger.restore(write.restored)
        return written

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
        if write.found or not write.patch.is_empty:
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

    def require_outcome(self, write: Write, layout: TableLayout, written: Written) -> None:
        """Raises ReloadNeeded if the count of rows is wrong, and NothingDiffers if the commit is needless."""
        if write.count is not None:
            write.require_count(self.merger(layout).count())
        changed = written.written or written.deleted or write.drop_deleted or write.restored.rows or write.touch_all
        if write.optional and not changed:
            raise NothingDiffers

    def _run_custom_ddl(self, write: Write) -> Script:
        """Runs a person's statements instead of ours, and returns what is left to run."""
        schema_update, identifier = write.schema_update, write.schema_update.after.identifier
        self.run_ddl(self.script(update_before(schema_update)).before, identifier)
        self._run_as_written(schema_update.custom_ddl, schema_update)
        described = self.describe(identifier)
        assert described is not None
        rest = update_after(schema_update, described.layout)
        if not write.has_all_rows:
            for column in (column for column in schema_update.added if not column.sync):
                # Old rows take the source's value, whatever default the person gave the column.
                text = schema_update.initial_defaults.get(column.id)
                condition = f"{self.quoted(column.name)} IS NOT NULL" if text is None else None
                self.merger(schema_update.after).assign({column: text}, condition)
        return self.script(rest)

    def _run_as_written(self, statements: Sequence[str], schema_update: SchemaUpdate) -> None:
        try:
            for statement in statements:
                # Inside `reading`, so that the driver's error becomes ours here, where its file is known.
                with self.reading(schema_update.after.identifier):
                    self.execute(statement)
        except TableError as trouble:
            raise TableError(
                f"{schema_update.custom_ddl_source}: {trouble.cause}", f"Correct the file. Or: {trouble.remedy}"
            ) from None
