"""Commits as SQL files: a schema change in a file of its own, then the rows, then what must follow them."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, SetupError, TableError
from airflow_ddl_provider.model.layout import InspectedTable, SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.targets.base import Replace, Staged, Target, Write, Written, marker_name, overtaken
from airflow_ddl_provider.targets.files import digests
from airflow_ddl_provider.targets.files.folder import Draft, Folder, FolderEntry
from airflow_ddl_provider.targets.sql.dialect import Script, name_of, names
from airflow_ddl_provider.targets.sql.merging import sync_values

ROWS_PER_STATEMENT = 500
_PRESENT = quote(f"{OWN_PREFIX}present")


class ScriptTarget(Target):
    """A dialect gives its rules, its DDL and its constants."""

    readable = False
    session: Sequence[str] = ()
    """Settings that begin each file."""

    @abstractmethod
    def script(self, schema_update: SchemaUpdate) -> Script: ...

    @abstractmethod
    def constants(self, values: pa.Array) -> list[str]:
        """Returns encoded values as SQL constants."""

    @abstractmethod
    def differs(self, columns: Sequence[TargetColumn]) -> str:
        """Returns a test of whether rows `t` and `excluded` differ in any of these columns."""

    def refuses(self, layout: TableLayout) -> str | None:
        if layout.soft_deletes:
            return (
                "SQL files cannot be read back, so deleted rows could not be carried through a migration. "
                "Leave out deleted_at and deleted_flag, or copy into a database."
            )
        if layout.sync_column("synced_at") and not layout.key:
            return (
                "in SQL files a table with no key is written whole, so nothing tells when one row changed. "
                "Leave out synced_at, or name a key with TableOptions(key=...)."
            )
        return super().refuses(layout)

    @cached_property
    def folder(self) -> Folder:
        root = Path(self.endpoint.path or "")
        if not root.is_dir():
            raise SetupError(
                f"Connection {self.endpoint.conn_id} names the folder {root}, which does not exist.",
                'Create it, or correct "path" in the connection\'s extra.',
            )
        return Folder(root)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TableError(f"The folder {self.folder.root} cannot be used: {error.strerror}.", "Mend that.") from None

    def statements(self, schema_update: SchemaUpdate) -> list[str]:
        script = self.script(schema_update)
        return [*script.before, *script.after]

    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None:
        with self._errors(), self.folder.locked():
            entry = self.folder.entry(identifier)
        return _found(entry) if entry else None

    def stamped(self, schema: str) -> list[InspectedTable]:
        with self._errors(), self.folder.locked():
            return [_found(entry) for entry in self.folder.entries() if entry.stamp.layout.identifier.schema == schema]

    def _marker(self, schema: str, subscription: str) -> Path:
        return self.folder.own / marker_name(f"{subscription}/{schema}")

    def read_marker(self, schema: str, subscription: str) -> str | None:
        with self._errors():
            path = self._marker(schema, subscription)
            return path.read_text() or None if path.exists() else None

    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        with self._errors(), self.folder.locked():
            self.folder.draft([(marker or "").encode()]).replace(self._marker(schema, subscription))

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        raise TableError("A folder of SQL files cannot be read back.")

    def _staging(self, handle: str) -> Path:
        return self.folder.own / f"load_{handle}"

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        with self._errors():
            self._staging(load_id).mkdir(parents=True)
        return load_id

    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        receipt = f"{number}_{uuid.uuid4().hex}"
        with self._errors(), (self._staging(handle) / receipt).open("wb") as file:
            for index, batch in enumerate(rows):
                file.writelines([batch.serialize()] if index else [batch.schema.serialize(), batch.serialize()])
            file.flush()
            os.fsync(file.fileno())
        return receipt

    def withdraw(self, handle: str, receipt: str) -> None:
        (self._staging(handle) / receipt).unlink(missing_ok=True)

    def discard(self, staged: Staged) -> None:
        shutil.rmtree(self._staging(staged.handle), ignore_errors=True)

    def _loaded(self, write: Write) -> Iterator[pa.RecordBatch]:
        if (staged := write.staged) is None:
            yield from write.patch.rows
            return
        for path in (self._staging(staged.handle) / receipt for receipt in staged.receipts):
            if not path.exists():
                raise ReloadNeeded("a file of the load is gone")
            if path.stat().st_size:
                yield from pa.ipc.open_stream(pa.OSFile(str(path)))

    def commit(self, write: Write) -> Written:
        folder, identifier = self.folder, write.schema_update.after.identifier
        with self._errors(), folder.locked():
            old = folder.entry(write.found.layout.identifier if write.found else identifier)
            if (old and old.stamp) != (write.found and write.found.stamp):
                raise overtaken(identifier)
            script = self.script(write.schema_update)
            narrowed, operation, unshaped = write, write.operation, not (script.before or script.after)
            if isinstance(operation, Replace) and not operation.load and unshaped and old and old.digests:
                narrowed = digests.narrowed(write, folder.own / old.digests)
            writes_rows = narrowed.has_all_rows or not narrowed.patch.is_empty or write.touch_all or write.removed.rows
            if write.optional and not writes_rows:
                return Written(committed=False)
            parts = [
                (script.before, True),
                (self._dml(narrowed) if writes_rows else (), False),
                (script.after, True),
            ]
            drafts = [Draft(folder.draft(self._file(write, body, ddl)), ddl) for body, ddl in parts if body]
            stored = folder.draft(digests.serialised(write)) if isinstance(operation, Replace) else None
            still_true = old.digests if old and unshaped and not writes_rows else None
            name = f"{write.stamp.token}.digests" if stored else still_true
            folder.publish(
                drafts, FolderEntry(write.stamp, old.tag if old else write.stamp.token[:8], name), old, stored
            )
        if write.staged:
            self.discard(write.staged)
        return Written(narrowed.patch.rows.rows, narrowed.patch.deleted.rows)

    def _file(self, write: Write, statements: Iterable[str], changes_schema: bool) -> Iterator[bytes]:
        what = "Schema change (transaction -1)" if changes_schema else "Rows"
        # As JSON, a name cannot end the comment.
        table, subscription = json.dumps(str(write.schema_update.after.identifier)), write.stamp.subscription
        yield f"-- {what} of table {table}, schema version {write.stamp.version}.\n".encode()
        yield f"-- Written by airflow-ddl-provider for subscription {subscription}.\n".encode()
        for statement in chain(self.session, ["BEGIN"], statements, ["COMMIT"]):
            yield f"{statement};\n".encode()

    def _dml(self, write: Write) -> Iterator[str]:
        schema_update, patch = write.schema_update, write.patch
        layout, table = schema_update.after, name_of(schema_update.after.identifier)
        key = layout.key_columns
        # Until its rows are written, a new or cleared table has no key to resolve a conflict by.
        empty = schema_update.before is None or schema_update.clear
        in_place = bool(key and layout.columns != tuple(layout.replicated) and not empty)
        for keys in self._values(write.removed, key):
            yield f"DELETE FROM {table} WHERE ({names(key)}) IN {self.key_list(keys)}"
        if write.has_all_rows:
            if in_place:
                yield from self._delete_absent(layout, self._loaded(write))
            elif not empty:
                yield f"DELETE FROM {table}"
            yield from self._insert(write, self._loaded(write), upsert=in_place)
        if not isinstance(write.operation, Replace):
            if patch.present is not None:
                yield from self._delete_absent(layout, patch.present)
            for keys in self._values(chain(patch.deleted, patch.rows if empty else ()), key):
                yield f"DELETE FROM {table} WHERE ({names(key)}) IN {self.key_list(keys)}"
            yield from self._insert(write, patch.rows, upsert=bool(key) and not empty)
        if write.touch_all:
            yield from (f"UPDATE {table} SET {quote(column.name)} = {time}" for column, time in self._synced_at(write))

    def _synced_at(self, write: Write) -> list[tuple[TargetColumn, str]]:
        """Returns the `synced_at` column, if there is one, with the commit's time as SQL."""
        values = sync_values(write.schema_update.after, write.stamp.synced_at, deleted=False).items()
        return [(c, self.constants(self.encode(pa.array([text], STRING), c.type).values)[0]) for c, text in values]

    def key_list(self, rows: str) -> str:
        return f"({rows})"

    def _values(
        self, batches: Iterable[pa.RecordBatch], target_columns: Sequence[TargetColumn], *constants: str
    ) -> Iterator[str]:
        for batch in batches:
            for start in range(0, batch.num_rows, ROWS_PER_STATEMENT):
                columns = (
                    self.constants(batch[column.label].slice(start, ROWS_PER_STATEMENT)) for column in target_columns
                )
                yield ",".join(f"\n({', '.join(row + constants)})" for row in zip(*columns, strict=True))

    def _insert(self, write: Write, rows: Iterable[pa.RecordBatch], upsert: bool) -> Iterator[str]:
        layout, synced_at = write.schema_update.after, dict(self._synced_at(write))
        table, columns, conflict = name_of(layout.identifier), [*layout.replicated, *synced_at], ""
        if upsert:
            updates = ", ".join(f"{quote(column.name)} = excluded.{quote(column.name)}" for column in columns)
            conflict = f"\nON CONFLICT ({names(layout.key_columns)}) DO UPDATE SET {updates}"
        if upsert and synced_at:
            table, conflict = f"{table} AS t", f"{conflict} WHERE {self.differs(layout.replicated)}"
        for values in self._values(rows, layout.replicated, *synced_at.values()):
            yield f"INSERT INTO {table} ({names(columns)}) VALUES{values}{conflict}"

    def _delete_absent(self, layout: TableLayout, present: Iterable[pa.RecordBatch]) -> Iterator[str]:
        key = layout.key_columns
        columns = ", ".join(f"{quote(column.name)} {column.type}" for column in key)
        yield f"CREATE TEMPORARY TABLE {_PRESENT} ({columns}, PRIMARY KEY ({names(key)}))"
        yield from (f"INSERT INTO {_PRESENT} VALUES{values}" for values in self._values(present, key))
        same = f"({names(key, 'r.')}) = ({names(key, 't.')})"
        yield (
            f"DELETE FROM {name_of(layout.identifier)} AS t WHERE NOT EXISTS (SELECT 1 FROM {_PRESENT} r WHERE {same})"
        )
        yield f"DROP TABLE {_PRESENT}"

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        with self._errors(), self.folder.locked():
            entry = self.folder.entry(identifier)
            assert entry is not None
            drops = [
                f"DROP TABLE IF EXISTS {name_of(TableIdentifier(identifier.schema, backup_table))}"
                for backup_table in backup_tables
            ]
            if drops:
                write = Write(None, entry.stamp, SchemaUpdate(None, entry.stamp.layout))
                self.folder.publish(
                    [Draft(self.folder.draft(self._file(write, drops, True)), True)], entry, entry, None
                )
            left = [path for path in self.folder.files_of(entry) if not path.name.endswith("_tx_-1.sql")]
        # They are not ours to delete: nothing tells us whether they have been replayed.
        if left:
            raise TableError(
                f"{len(left)} files of {identifier}, up to {left[-1].name}, may still hold the purged values.",
                "Delete them once they have been replayed.",
            )

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        with self._errors(), self.folder.locked():
            return []


def _found(entry: FolderEntry) -> InspectedTable:
    return InspectedTable(entry.stamp.layout, entry.stamp, enforces_key=False)
