"""Finding what the schema archive holds for a table, under any of the names that it has had."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from airflow_ddl_provider.archive.folder import Archive
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.archive import ArchiveFile
from airflow_ddl_provider.model.layout import OptionBindings
from airflow_ddl_provider.model.options import options_of
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription, filled


class ArchiveFiles:
    def __init__(self, subscription: Subscription, tables: Iterable[Table]) -> None:
        self.subscription, self.tables = subscription, {table.full_name: table for table in tables}
        folder = subscription.schema_archive_dir
        self.archive = Archive(folder, self.tables.values()) if folder else None

    def of(self, record: TableRecord | None, table: Table) -> ArchiveFile:
        if self.archive is None:
            return ArchiveFile()
        earlier = [name for name in reversed(record.former_names) if name not in self.tables] if record else []
        former = [replace(table, schema=name.partition(".")[0], name=name.partition(".")[2]) for name in earlier]
        options = options_of(self.subscription, table.full_name, record.bindings if record else OptionBindings())
        aliases = [filled(options.target_name, table)] if options.target_name else []
        return self.archive.archive_file(table, former, aliases)
