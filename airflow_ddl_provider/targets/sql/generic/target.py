"""The dialect for any database that SQLAlchemy knows. A database's own dialect subclasses it, and replaces parts."""

from __future__ import annotations

import json
import uuid
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic, reflection
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import TEXT, Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import Converted
from airflow_ddl_provider.targets.base import Write, overtaken
from airflow_ddl_provider.targets.sql.dialect import Inspected, Script, Step, connection_lost, refused
from airflow_ddl_provider.targets.sql.generic import first_release
from airflow_ddl_provider.targets.sql.generic.dependent_objects import DependentObjects
from airflow_ddl_provider.targets.sql.generic.rows import RowMerger
from airflow_ddl_provider.targets.sql.generic.statements import MARK, Statements
from airflow_ddl_provider.targets.sql.generic.steps import Stepper, move_steps
from airflow_ddl_provider.targets.sql.generic.types import DialectTypes
from airflow_ddl_provider.targets.sql.merging import Merger
from airflow_ddl_provider.targets.sql.stamps import STAMPS, StoredStamp
from airflow_ddl_provider.targets.sql.target import SqlTarget


class GenericTarget(SqlTarget):
    """A dialect's facts are known only once it has met its server, so here even they take a connection."""

    runs_sql = renames_into_place = adds_with_default = False
    stamps_name = f"{OWN_PREFIX}table_stamps"
    """Release 0.1.0 had the usual name for a table of another form, and not every database can alter or rename that."""
    _writing = False

    @cached_property
    def connection(self) -> sa.Connection:
        return self.connect()

    def connect(self) -> sa.Connection:
        return generic.connect(self.endpoint)

    @cached_property
    def dialect(self) -> sa.Dialect:
        return self.connection.dialect

    @cached_property
    def types(self) -> DialectTypes:
        return DialectTypes(self.dialect)

    @cached_property
    def ddl(self) -> Statements:
        return Statements(self.dialect)

    @cached_property
    def dependent_objects(self) -> DependentObjects:
        return DependentObjects(self.connection, self.ddl, self.normalize_identifier)

    @cached_property
    def name_limit(self) -> int:  # type: ignore[override]
        return min(200, self.dialect.max_identifier_length)

    @cached_property
    def transactional_ddl(self) -> bool:  # type: ignore[override]
        return self.ddl.transactional

    @cached_property
    def time_digits(self) -> int:  # type: ignore[override]
        return 6 if self.ddl.alters else 0

    def close(self) -> None:
        self.__dict__.pop("dependent_objects", None)
        if connection := self.__dict__.pop("connection", None):
            generic.close(connection)

    def identifier(self, schema: str, name: str) -> TableIdentifier:
        return TableIdentifier(schema if self.dialect.default_schema_name else "", name)

    def normalize_identifier(self, name: str) -> str:
        return name.casefold()

    def map_type(self, type_: Type, key: bool) -> Type:
        return self.types.map_type(type_, key)

    def promotes(self, old: Type, new: Type) -> bool:
        return self.ddl.alters and self.types.promotes(old, new)

    def sets_nullable(self, nullable: bool, externally_managed: bool) -> bool:
        # NOT NULL can be set only after the rows, which would take a second commit.
        return nullable and (self.ddl.alters or not externally_managed)

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        return self.types.encode(texts, type_)

    def quoted(self, *parts: str) -> str:
        return ".".join(self.ddl.quote(part) for part in parts if part)

    def constant(self, text: str | None, column: TargetColumn) -> str:
        value = sa.literal(self.encoded(text, column)[0].as_py(), self.types.bound(column.type))
        return str(value.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))

    def merger(self, layout: TableLayout, time: datetime | None = None) -> Merger[Any]:
        return RowMerger(self, self.connection, self.types, layout, time)

    # Sessions

    @contextmanager
    def transaction(self, identifier: TableIdentifier) -> Iterator[None]:
        with self.reading(identifier), self._errors(identifier, rows=True):
            self._writing = True
            try:
                yield
                self.connection.commit()
            finally:
                self._writing = False

    @contextmanager
    def reading(self, identifier: TableIdentifier) -> Iterator[None]:
        with self._errors(identifier, rows=False):
            connection = self.connection
            try:
                yield
            finally:
                if not self._writing and not connection.closed:
                    connection.rollback()
                    self.release()

    @contextmanager
    def _errors(self, identifier: TableIdentifier, rows: bool) -> Iterator[None]:
        """Turns the driver's errors into ours. In work on `rows`, words that may hold a value are left out."""
        try:
            yield
        except sa.exc.StatementError as error:
            words = generic.describe(error, rows=rows or bool(error.params))
            if getattr(error, "connection_invalidated", False) or generic.sqlstate(error).startswith("08"):
                self.close()
                raise connection_lost(self.endpoint.conn_id, words) from None
            if generic.is_transient(error):
                raise TransientError(f"The target table {identifier} cannot be written now: {words}.") from None
            raise refused(identifier, words) from None

    def release(self) -> None:
        """Is called when a piece of work has ended."""

    def execute(self, statement: str) -> int:
        return self.connection.exec_driver_sql(statement).rowcount

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.connection.exec_driver_sql(statement)]

    # The catalog

    def describe(self, identifier: TableIdentifier) -> Inspected | None:
        inspector, where = sa.inspect(self.connection), (identifier.name, identifier.schema or None)
        if not inspector.has_table(*where):
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sa.exc.SAWarning)
            columns = inspector.get_columns(*where)
        dialect = self.connection.dialect
        target_columns = {
            c["name"]: TargetColumn(id_, 0, c["name"], reflection.type_of(c["type"], dialect), c["nullable"])
            for id_, c in enumerate(columns, 1)
        }
        key = tuple(target_columns[name].id for name in inspector.get_pk_constraint(*where)["constrained_columns"])
        marked = dialect.supports_comments and MARK in (inspector.get_table_comment(*where)["text"] or "")
        return described(TableLayout(identifier, tuple(target_columns.values()), key), MARK if marked else None)

    def exists(self, identifier: TableIdentifier) -> bool:
        return sa.inspect(self.connection).has_table(identifier.name, identifier.schema or None)

    def generated(self, identifier: TableIdentifier) -> Collection[str]:
        return self.dependent_objects.generated(identifier)

    def disturbance(self, stamped: dict[str, Any], marks: dict[str, Any]) -> str | bool:
        return stamped.get("identity") not in (None, marks["identity"])

    def with_stamp(self, identifier: TableIdentifier) -> InspectedTable | None:
        """Returns the table, with each column that is as our commit left it spelled as in the stamp.

        Dialects spell a type in one way when they create it, and in another when they reflect it.
        """
        row = self.stamp_row(identifier)
        found = super().with_stamp(row.identifier if row and self.exists(row.identifier) else identifier)
        if found is None or found.stamp is None or row is None:
            return found
        ours = {self.normalize_identifier(column.name): column for column in found.stamp.layout.columns}

        def as_stamped(real: TargetColumn) -> TargetColumn:
            if (column := ours.get(self.normalize_identifier(real.name))) is None:
                return real
            if _spelled(real) != row.marks.get("columns", {}).get(real.name):
                return replace(real, name=column.name)
            return replace(real, name=column.name, type=column.type, nullable=column.nullable)

        columns = tuple(map(as_stamped, found.layout.columns))
        return replace(found, layout=replace(found.layout, identifier=found.stamp.layout.identifier, columns=columns))

    # DDL

    def create(self, layout: TableLayout) -> str:
        return self.ddl.create(layout)

    def script(self, schema_update: SchemaUpdate) -> Script:
        return Script([step.statement for step in Stepper(self.ddl, schema_update).steps])

    def steps(self, schema_update: SchemaUpdate, script: Script) -> Sequence[Step]:
        """Returns the steps with those that give back indexes and grants. Raises TableError if one is in their way."""
        before, after = schema_update.before, schema_update.after
        if before is None or (table := self.describe(before.identifier)) is None:
            return Stepper(self.ddl, schema_update).steps
        # Only a new table mirrors NOT NULL, so the layout may not say what the table has.
        nullable = {self.normalize_identifier(column.name): column.nullable for column in table.layout.columns}
        columns = (replace(c, nullable=nullable.get(self.normalize_identifier(c.name), True)) for c in before.columns)
        stepper = Stepper(self.ddl, replace(schema_update, before=replace(before, columns=tuple(columns))))
        if not (steps := stepper.steps):
            return []
        row = self.stamp_row(before.identifier)
        ours = schema_update.externally_managed or bool(row and not self.disturbance(row.marks, table.marks))
        restoring = self.dependent_objects.restoring(schema_update, stepper.copies, ours)
        self.dependent_objects.require_views_unharmed(schema_update, stepper.copies)
        # Backup tables move along to a new schema, where `purge` looks for them.
        if before.identifier.schema != after.identifier.schema:
            for name in schema_update.backup_tables:
                if backup := self.describe(replace(before.identifier, name=name)):
                    old, new = backup.layout, replace(backup.layout, identifier=replace(after.identifier, name=name))
                    steps += move_steps(self.ddl, old, new, [(column, column) for column in old.columns])
        return [*steps, *restoring]

    def require_possible(self, schema_update: SchemaUpdate) -> None:
        self.steps(schema_update, self.script(schema_update))

    def run_ddl(self, statements: Sequence[str], identifier: TableIdentifier) -> None:
        with self._errors(identifier, rows=False):
            super().run_ddl(statements, identifier)

    def run_steps(self, steps: Sequence[Step], identifier: TableIdentifier) -> None:
        for step in steps:
            if step.kind not in ("copy", "restore"):
                self.run_ddl([step.statement], identifier)
            elif step.kind == "copy" or step.statement not in self.dependent_objects.statements(identifier):
                self.execute(step.statement)
            if not self.transactional_ddl and step.kind != "copy":
                self.connection.commit()

    @contextmanager
    def dropping_old_rows(self, write: Write) -> Iterator[None]:
        """Deletes the rows after the ALTERs, by their keys. Not every database alters a table that it has written."""
        before, after = write.schema_update.before, write.schema_update.after
        keys = Spool()
        if before and write.drop_deleted and before.soft_deletes and not write.schema_update.clear:
            merger = self.merger(before)
            keys = Spool(merger.read(merger.key, merger.is_deleted()))
        yield
        if write.schema_update.clear:
            self.merger(after).delete()
        elif before and keys.rows:
            merger = self.merger(replace(after, key=before.key))
            merger.remove(merger.bring("marked", merger.key, keys), soft=False)

    def ensure_schema(self, schema: str) -> None:
        if schema and not sa.inspect(self.connection).has_schema(schema):
            self.run_ddl([self.ddl.text(sa.schema.CreateSchema(schema))], self.stamps_of(schema))

    def drop_table(self, identifier: TableIdentifier) -> None:
        if self.exists(identifier):
            self.run_ddl([self.ddl.drop_table(identifier)], identifier)

    def analyze(self, identifier: TableIdentifier) -> None:
        if statement := self.ddl.analyze(identifier):
            self.execute(statement)

    def claim_range(self, table: str, number: int) -> bool:
        if self.count(table, f"range_number = {number}"):
            return False
        try:
            self.execute(f"INSERT INTO {table} VALUES ({number})")
        except sa.exc.IntegrityError:
            raise TransientError(f"Another worker has staged range {number + 1} meanwhile.") from None
        return True

    # Stamps

    def _stamps_layout(self, identifier: TableIdentifier) -> TableLayout:
        types = {"name": Type(Kind.TEXT, 200), "token": Type(Kind.TEXT, 100), "stamp": TEXT, "marks": TEXT}
        columns = (
            TargetColumn(id_, id_, name, self.map_type(type_, id_ == 1), False)
            for id_, (name, type_) in enumerate(types.items(), 1)
        )
        return TableLayout(identifier, tuple(columns), (1,))

    def ensure_stamps(self, schema: str) -> None:
        old_rows = [self._old_row(TableIdentifier(schema, name)) for name in first_release.old_rows(self, schema)]
        if not self.exists(stamps := self.stamps_of(schema)):
            self.ensure_schema(schema)
            self.run_ddl([self.create(self._stamps_layout(stamps))], stamps)
        if self.exists(old := TableIdentifier(schema, STAMPS)):
            # The rows move in one transaction, so a crash leaves them in one table or in the other.
            for row in filter(None, old_rows):
                self.store(row)
            self.execute(f"DELETE FROM {self.table_name(old)}")
            self.drop_table(old)

    def fence(self, write: Write) -> None:
        if write.found and write.found.layout.identifier.schema != write.schema_update.after.identifier.schema:
            self.ensure_stamps(write.found.layout.identifier.schema)
        super().fence(write)

    def _old_row(self, identifier: TableIdentifier) -> StoredStamp | None:
        old = first_release.old_rows(self, identifier.schema).get(self.normalize_identifier(identifier.name))
        return first_release.converted(self, self.dependent_objects, identifier, *old) if old else None

    def stamp_row(self, identifier: TableIdentifier) -> StoredStamp | None:
        """Returns the row, with the table's name as it was written. The row's own name is normalized."""
        if (row := super().stamp_row(identifier)) is None:
            return self._old_row(identifier)
        return replace(row, identifier=replace(identifier, name=row.marks.get("name", identifier.name)))

    def stamp_names(self, schema: str) -> list[str]:
        return [*super().stamp_names(schema), *first_release.old_rows(self, schema)]

    def stamp_condition(self, identifier: TableIdentifier, token: str | None = None) -> str:
        name, token_column, *_ = self._stamps_layout(identifier).columns
        tests = {name: self.normalize_identifier(identifier.name)} | ({} if token is None else {token_column: token})
        return " AND ".join(f"{self.quoted(c.name)} = {self.constant(text, c)}" for c, text in tests.items())

    def put_stamp(self, identifier: TableIdentifier, token: str, stamp: str, marks: dict[str, Any]) -> None:
        layout = self._stamps_layout(self.stamps_of(identifier.schema))
        table = RowMerger(self, self.connection, self.types, layout)
        marks = marks | {"name": identifier.name}
        texts = (self.normalize_identifier(identifier.name), token, stamp, json.dumps(marks))
        table.delete(self.stamp_condition(identifier))
        try:
            row = pa.record_batch({column.label: [text] for column, text in zip(layout.columns, texts, strict=True)})
            table.insert_unchecked(layout.columns, [row])
        except sa.exc.IntegrityError:
            raise overtaken(identifier) from None

    def take_stamp(self, identifier: TableIdentifier, token: str) -> None:
        # Not every driver counts the rows that a statement changed, so the row is first given a token of our own.
        table, ours = self.table_name(self.stamps_of(identifier.schema)), uuid.uuid4().hex
        self.execute(
            f"UPDATE {table} SET {self.quoted('token')} = '{ours}' WHERE {self.stamp_condition(identifier, token)}"
        )
        if not self.count(table, self.stamp_condition(identifier, ours)):
            raise overtaken(identifier)
        self.execute(f"DELETE FROM {table} WHERE {self.stamp_condition(identifier)}")

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        problems: list[Problem] = []
        for schema in schemas:
            identifier = self.identifier(schema, f"{OWN_PREFIX}probe")
            try:
                with self.reading(identifier):
                    # Only where it can be rolled back is there a way to try this without writing.
                    if self.ddl.undoes_ddl:
                        self.ensure_schema(identifier.schema)
                        self.execute(self.create(self._stamps_layout(identifier)))
            except TableError as trouble:
                login = self.endpoint.fields.get("login") or "the connection's login"
                problems.append(
                    TableError(trouble.cause, f"Create schema {schema}, and let {login} create tables in it.")
                )
        return problems


def described(layout: TableLayout, identity: str | None) -> Inspected:
    """Returns a table with its marks. `identity` differs in another table of its name, or is None if nothing does."""
    return Inspected(layout, {"identity": identity, "columns": {c.name: _spelled(c) for c in layout.columns}})


def _spelled(column: TargetColumn) -> str:
    return f"{column.type}{'' if column.nullable else ' NOT NULL'}"
