"""The SQL target: commits a table's DDL, rows and stamp in any dialect."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from airflow_ddl_provider.model.custom_ddl import update_after, update_before
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import canonical
from airflow_ddl_provider.targets.base import Publish, Replace, Write, Written, marker_name
from airflow_ddl_provider.targets.sql.dependents import NameHistory
from airflow_ddl_provider.targets.sql.dialect import Script
from airflow_ddl_provider.targets.sql.merging import NothingDiffers
from airflow_ddl_provider.targets.sql.staging import StagingArea
from airflow_ddl_provider.targets.sql.stamps import STAMPS, StoredStamp
from airflow_ddl_provider.targets.sql.stepwise import Stepwise, leftovers
from airflow_ddl_provider.targets.sql.together import JointCommit

log = logging.getLogger(__name__)


class SqlTarget(StagingArea):
    """A database subclasses this, and fills in the methods of `Dialect`."""

    runs_sql = commits_together = True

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
        if not self.transactional_ddl:
            return Stepwise(self, identifier).inspect()
        with self.reading(identifier):
            return self.with_stamp(identifier)

    def stamped(self, schema: str) -> list[InspectedTable]:
        with self.reading(TableIdentifier(schema, STAMPS)):
            identifiers = [TableIdentifier(schema, name) for name in self.stamp_names(schema)]
        return [found for identifier in identifiers if (found := self.inspect(identifier)) and found.stamp]

    def read_marker(self, schema: str, subscription: str) -> str | None:
        with self.reading(TableIdentifier(schema, STAMPS)):
            row = self.stamp_row(TableIdentifier(schema, marker_name(subscription)))
        return row.token or None if row else None

    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        identifier = TableIdentifier(schema, marker_name(subscription))
        self.prepare_schema(identifier)
        with self.transaction(identifier):
            if marker:
                self.put_stamp(identifier, marker, json.dumps({"token": marker}), {})
            elif row := self.stamp_row(identifier):
                self.take_stamp(identifier, row.token)

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        with self.reading(layout.identifier):
            yield from self.merger(layout).read(columns)

    def decode(self, values: pa.Array, type_: Type) -> pa.Array:
        return canonical(values, type_)

    def require_erasable(self, identifier: TableIdentifier, backup_tables: Sequence[str], spared: bool = False) -> None:
        with self.reading(identifier):
            for backup_table in (replace(identifier, name=name) for name in backup_tables if not spared):
                if views := self.views(backup_table):
                    raise TableError(
                        f"The kept copy {backup_table} cannot be erased while this depends on it: {', '.join(views)}.",
                        "Drop that in the target, and purge again.",
                    )

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        with self.transaction(identifier):
            for backup_table in backup_tables:
                self.drop_table(replace(identifier, name=backup_table))
            for table in leftovers(identifier):
                self.drop_table(table)

    def erase_history(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        for table in (identifier, *(replace(identifier, name=name) for name in backup_tables)):
            with self.transaction(table):
                self.replace_statistics(table)
            self.erase(table, ())

    def backup_layout(self, identifier: TableIdentifier, name: str) -> TableLayout | None:
        with self.reading(identifier):
            described = self.describe(replace(identifier, name=name))
        return described.layout if described else None

    def read_backup(
        self, identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn]
    ) -> Iterator[pa.RecordBatch]:
        return self.read(_backup_keyed_by(identifier, name, columns), columns)

    def remove_from_backup(
        self, identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn], rows: Spool
    ) -> None:
        if not rows.rows:
            return
        layout = _backup_keyed_by(identifier, name, columns)
        with self.transaction(layout.identifier):
            merger = self.merger(layout)
            if merger.remove(merger.bring("removed", columns, rows), soft=False) != rows.rows:
                raise TableError(
                    f"The kept copy {layout.identifier} did not give up exactly the rows that were to be erased.",
                    "Delete them there by hand, or purge the table. Then try again.",
                )

    def commit(self, write: Write) -> Written:
        identifier = write.schema_update.after.identifier
        try:
            written = self._commit(write) if self.transactional_ddl else Stepwise(self, identifier).commit(write)
        except NothingDiffers:
            return Written(committed=False)
        if isinstance(write.operation, Publish) or (isinstance(write.operation, Replace) and write.operation.load):
            self._renew_statistics(identifier)
        return written

    def commit_together(self, writes: Sequence[Write], wait: bool) -> Sequence[Written | TransientError | None]:
        return JointCommit(self, writes, wait).run()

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
            steps = self.steps(write.schema_update, script)
            self.ensure_stamps(layout.identifier.schema)
            history = self.name_history(write.schema_update, write.found.layout.identifier if write.found else None)
            self.fence(write)
            history.require_table_name_unread()
            if write.found is None and self.renames_into_place:
                written = self._create(write, script)
            else:
                # Rows are brought over before the table is locked by its ALTERs.
                incoming = self.incoming(write)
                with self.dropping_old_rows(write):
                    history.clear_way()
                    if write.schema_update.custom_ddl:
                        script = self._run_custom_ddl(write)
                        steps = self.steps(write.schema_update, script)
                    self.run_steps(steps, layout.identifier)
                if backup_table := write.schema_update.backup_table:
                    self.keep_private(replace(layout.identifier, name=backup_table))
                history.follow()
                written = self.merger(layout, write.stamp.synced_at).apply(write, incoming)
            self.run_ddl(script.after, layout.identifier)
            history.restore()
            self._run_as_written(write.schema_update.appended, write.schema_update)
            self.merger(layout).require_outcome(write, written)
            if write.staged:
                self.drop_staging(write.staged)
            described = self.describe(layout.identifier)
            assert described is not None
            self.store(StoredStamp.of(write.stamp, layout.identifier, described.marks | history.marks))
        return written

    @contextmanager
    def dropping_old_rows(self, write: Write) -> Iterator[None]:
        """Surrounds the ALTERs, and deletes the rows that `drop_deleted` asks for."""
        if write.drop_deleted and write.schema_update.before:
            self.merger(write.schema_update.before).drop_deleted()
        yield

    def _create(self, write: Write, script: Script) -> Written:
        layout = write.schema_update.after
        merger = self.merger(layout, write.stamp.synced_at)
        if write.staged:
            self.run_ddl(self.adoption(write, self.complete_staging(write.staged, layout)), layout.identifier)
            if not write.patch.is_empty:
                self.prepare_join(merger.table, ())
                merger.merge(merger.incoming(write.patch))
            written = Written(merger.count())
        else:
            self.run_ddl(script.before, layout.identifier)
            merger.insert(write.patch.rows)
            written = Written(write.patch.rows.rows)
        if write.restored.rows:
            merger.restore(write.restored)
        return written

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


def _backup_keyed_by(identifier: TableIdentifier, name: str, columns: Sequence[TargetColumn]) -> TableLayout:
    return TableLayout(replace(identifier, name=name), tuple(columns), tuple(column.id for column in columns))
