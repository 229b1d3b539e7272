"""Any database with a SQLAlchemy dialect as a target."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic, reflection
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.layout import InspectedTable, SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, Converted
from airflow_ddl_provider.targets.base import Staged, Target, Write, Written, marker_name, overtaken
from airflow_ddl_provider.targets.sql.dialect import connection_lost, refused
from airflow_ddl_provider.targets.sql.generic.dependent_objects import DependentObjects, Owed
from airflow_ddl_provider.targets.sql.generic.rows import RECEIPT, Rows
from airflow_ddl_provider.targets.sql.generic.stamps import Marks, ReshapeState, StampRow, Stamps, layout_of, partway
from airflow_ddl_provider.targets.sql.generic.statements import MARK, Statements
from airflow_ddl_provider.targets.sql.generic.steps import Step, Stepper
from airflow_ddl_provider.targets.sql.generic.types import DialectTypes
from airflow_ddl_provider.targets.sql.stamps import STAMPS

_CUT_SHORT = "a change to the target table was cut short"


@dataclass(frozen=True)
class Described:
    layout: TableLayout
    identity: str | None

    @property
    def marks(self) -> Marks:
        columns = {s.name: f"{s.type}{'' if s.nullable else ' NOT NULL'}" for s in self.layout.columns}
        return Marks(self.identity, columns, tuple(column.name for column in self.layout.key_columns))


@dataclass(frozen=True)
class _TableState:
    """What the catalog and the stamps table say about one table name."""

    found: InspectedTable | None
    real: TableLayout | None = None
    """The columns as they really are, where the rows really are."""
    writer: str | None = None
    orphaned_staging: tuple[TableIdentifier, ...] = ()
    owed: tuple[Owed, ...] = ()


class GenericTarget(Target):
    """A dialect's facts are known only once it has met its server, so here even they take a connection."""

    @cached_property
    def connection(self) -> sa.Connection:
        return self.connect()

    def connect(self) -> sa.Connection:
        return generic.connect(self.endpoint)

    @cached_property
    def dialect(self) -> sa.Dialect:
        return self.connection.dialect

    def rows(self, layout: TableLayout) -> Rows:
        """Returns what reads and writes the rows of a table that exists. A dialect may have a quicker way."""
        return Rows(self.connection, self.types, layout)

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

    def statements(self, schema_update: SchemaUpdate) -> list[str]:
        return [step.statement for step in Stepper(self.ddl, schema_update).run()]

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        return self.types.encode(texts, type_)

    def describe(self, identifier: TableIdentifier) -> Described | None:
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
        return Described(TableLayout(identifier, tuple(target_columns.values()), key), MARK if marked else None)

    def exists(self, identifier: TableIdentifier) -> bool:
        return sa.inspect(self.connection).has_table(identifier.name, identifier.schema or None)

    def schema_statements(self, schema: str) -> list[str]:
        """Returns the statements that create the schema, if it is missing."""
        missing = schema and not sa.inspect(self.connection).has_schema(schema)
        return [self.ddl.text(sa.schema.CreateSchema(schema))] if missing else []

    @contextmanager
    def transaction(self, identifier: TableIdentifier) -> Iterator[None]:
        """Rolls back what the block has not committed, and turns the driver's errors into ours."""
        try:
            connection = self.connection
            try:
                yield
            finally:
                connection.rollback()
        except sa.exc.StatementError as error:
            words = generic.describe(error, rows=generic.may_quote_rows(error))
            if getattr(error, "connection_invalidated", False) or generic.sqlstate(error).startswith("08"):
                self.close()
                raise connection_lost(self.endpoint.conn_id, words) from None
            if generic.is_transient(error):
                raise TransientError(f"The target table {identifier} cannot be written now: {words}.") from None
            raise refused(identifier, words) from None

    def _run(self, statements: Sequence[str]) -> None:
        for statement in statements:
            self._execute(statement)

    def _execute(self, statement: str) -> None:
        self.connection.exec_driver_sql(statement)
        if not self.ddl.transactional:
            self.connection.commit()

    def _stamps(self, schema: str) -> Stamps:
        return Stamps(self.connection, self.types, schema)

    def _entry(self, identifier: TableIdentifier) -> tuple[str, StampRow] | None:
        there = self.exists(TableIdentifier(identifier.schema, STAMPS))
        return self._stamps(identifier.schema).get(self.normalize_identifier(identifier.name)) if there else None

    def _table_state(self, identifier: TableIdentifier) -> _TableState:
        writer, entry = self._entry(identifier) or (None, StampRow(ReshapeState(None, identifier), None))
        state, marks = entry.now, entry.marks
        table = self.describe(state.at)
        if entry.then and (table and table.marks) != marks:
            left = self.describe(entry.then.at)
            # Someone else's doing, such as a table of this name, is not the statement that was announced.
            if (
                left
                and entry.then.stamp
                and self._column_names(left.layout) <= self._column_names(entry.then.stamp.layout)
            ):
                state, table, marks = entry.then, left, left.marks
        stamp = state.stamp
        orphaned_staging = tuple(
            p for p in entry.orphaned_staging if p != state.at and p.name not in (stamp.backup_tables if stamp else ())
        )
        if table is None:
            return _TableState(None, None, writer, orphaned_staging)
        if stamp is None or marks is None or marks.identity not in (None, table.identity):
            # The table that the stamp points to is not ours, so only one of the name that was asked for counts.
            table = table if state.at == identifier else self.describe(identifier)
            if table is None:
                return _TableState(None, None, writer)
            return _TableState(InspectedTable(table.layout, None), table.layout, writer)
        ours = {self.normalize_identifier(column.name): column for column in stamp.layout.columns}
        now = table.marks.columns

        def as_stamped(real: TargetColumn) -> TargetColumn:
            """Dialects spell a type in one way when they create it, and in another when they reflect it."""
            column = ours.get(self.normalize_identifier(real.name))
            if column is None or now[real.name] != marks.columns.get(real.name):
                return replace(real, name=column.name) if column else real
            return replace(real, name=column.name, type=column.type, nullable=column.nullable)

        layout = replace(
            table.layout, identifier=stamp.layout.identifier, columns=tuple(map(as_stamped, table.layout.columns))
        )
        found = InspectedTable(layout, stamp, disturbed=_CUT_SHORT if state.unfinished else None)
        return _TableState(found, table.layout, writer, orphaned_staging, state.owed)

    def _column_names(self, layout: TableLayout) -> set[str]:
        return {self.normalize_identifier(column.name) for column in layout.columns}

    def inspect(self, identifier: TableIdentifier) -> InspectedTable | None:
        with self.transaction(identifier):
            return self._table_state(identifier).found

    def stamped(self, schema: str) -> list[InspectedTable]:
        with self.transaction(identifier := TableIdentifier(schema, STAMPS)):
            names = self._stamps(schema).names() if self.exists(identifier) else []
        return [found for name in names if (found := self.inspect(TableIdentifier(schema, name))) and found.stamp]

    def read_marker(self, schema: str, subscription: str) -> str | None:
        with self.transaction(identifier := TableIdentifier(schema, marker_name(subscription))):
            row = self._entry(identifier)
        return row[0] if row else None

    def write_marker(self, schema: str, subscription: str, marker: str | None) -> None:
        with self.transaction(identifier := TableIdentifier(schema, marker_name(subscription))):
            self._run(self._setup(schema))
            self._stamps(schema).remove(identifier.name)
            if marker:
                self._put(identifier, None, marker, StampRow(ReshapeState(None, identifier), None))
            self.connection.commit()

    def read(self, layout: TableLayout, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        with self.transaction(layout.identifier):
            yield from self.rows(layout).read(columns)

    def _setup(self, schema: str) -> list[str]:
        if self.exists(TableIdentifier(schema, STAMPS)):
            return []
        return [*self.schema_statements(schema), self.ddl.create(layout_of(self.types, schema))]

    def _drop(self, identifiers: Sequence[TableIdentifier]) -> None:
        self._run([self.ddl.drop_table(identifier) for identifier in identifiers if self.exists(identifier)])

    def _staging(self, identifier: TableIdentifier, layout: TableLayout) -> TableLayout:
        """Returns the layout of a staging table. Each run of a range marks its rows, so a second run does no harm."""
        receipt = TargetColumn(0, 0, RECEIPT, self.map_type(Type(Kind.TEXT, 64), False))
        return TableLayout(identifier, (receipt, *layout.replicated))

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        identifier = replace(schema_update.after.identifier, name=f"{OWN_PREFIX}load_{load_id[-20:]}")
        with self.transaction(schema_update.after.identifier):
            self._run(
                [*self._setup(identifier.schema), self.ddl.create(self._staging(identifier, schema_update.after))]
            )
            self.connection.commit()
        return to_json(identifier)

    def stage(self, handle: str, layout: TableLayout, number: int, rows: Spool) -> str:
        staging, receipt = self._staging(from_json(TableIdentifier, handle), layout), f"{uuid.uuid4().hex}:{rows.rows}"
        marked = (b.append_column("0", pa.repeat(pa.scalar(receipt, STRING), b.num_rows)) for b in rows)
        with self.transaction(layout.identifier):
            table = self.rows(staging)
            table.insert(staging.columns, marked)
            # Later the staged rows are the measure, so this is the time to see that they are what was sent.
            table.require_kept(table.staged(layout.replicated, [receipt]), rows)
            self.connection.commit()
        return receipt

    def _complete_staging(self, staged: Staged, layout: TableLayout) -> Rows:
        """Returns a load's staging table. Raises ReloadNeeded unless it holds as many rows as the receipts say."""
        staging = self._staging(from_json(TableIdentifier, staged.handle), layout)
        if self.exists(staging.identifier):
            table, expected = self.rows(staging), sum(int(receipt.partition(":")[2]) for receipt in staged.receipts)
            if table.count(table.received(staged.receipts)) == expected:
                return table
        raise ReloadNeeded("the load's staging table is gone or incomplete")

    def discard(self, staged: Staged) -> None:
        with self.transaction(identifier := from_json(TableIdentifier, staged.handle)):
            self._drop([identifier])
            self.connection.commit()

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        with self.transaction(identifier):
            self._drop([replace(identifier, name=backup_table) for backup_table in backup_tables])
            self.connection.commit()

    def commit(self, write: Write) -> Written:
        layout, writer = write.schema_update.after, uuid.uuid4().hex
        with self.transaction(layout.identifier):
            staging = self._complete_staging(write.staged, layout) if write.staged else None
            self._reshape(write, writer)
            table = self.rows(layout)
            written = self._write_rows(table, write, staging)
            if write.optional and not (written.written or written.deleted):
                return Written(committed=False)
            if write.count is not None:
                write.require_count(table.count())
            entry = StampRow(ReshapeState(write.stamp, layout.identifier), self._marks(layout.identifier))
            self._put(layout.identifier, writer, uuid.uuid4().hex, entry)
            self.connection.commit()
        if write.staged:
            self.discard(write.staged)
        return written

    def _reshape(self, write: Write, writer: str) -> None:
        """Fences out other writers, and runs the DDL. A statement that commits by itself is recorded beforehand."""
        schema_update, home = write.schema_update, write.schema_update.after.identifier
        origin = write.found.layout.identifier if write.found else home
        current = self._table_state(origin)
        if _token(current.found) != _token(write.found):
            raise overtaken(origin)
        old, real = current.found.stamp if current.found else None, current.real
        if real and schema_update.before:
            schema_update = replace(schema_update, before=self._as_it_is(schema_update.before, real))
        steps = Stepper(self.ddl, schema_update).run()
        at_stake = self._at_stake(schema_update, steps, current)
        self._run(self._setup(home.schema))
        unfinished = bool(current.found and current.found.disturbed)
        state = ReshapeState(old, real.identifier if real else home, unfinished, current.owed)
        entry = StampRow(state, self._marks(state.at), orphaned_staging=current.orphaned_staging)
        self._put(origin, current.writer, writer, entry)
        # Until the commit, a table that was someone else's stays so.
        ours = old is not None or write.found is None
        if origin != home:
            self._move_backup_tables(
                schema_update.backup_tables if origin.schema != home.schema else (), origin.schema, home.schema
            )
            self._stamps(origin.schema).remove(self.normalize_identifier(origin.name))
            self._stamps(home.schema).remove(self.normalize_identifier(home.name))
            if ours and schema_update.before:
                moving = partway(write.stamp, old, schema_update, Step("", schema_update.before), 0)
                entry = replace(entry, now=replace(moving, owed=current.owed))
            self._put(home, None, writer, entry)
        self._drop(current.orphaned_staging)
        self._run(self.ddl.repair(state.at) if state.unfinished else [])
        owed = current.owed
        for number, step in enumerate(steps, 1):
            owed = at_stake if step.drops else owed
            if not self.ddl.transactional:
                then = replace(partway(write.stamp, old, schema_update, step, number), owed=owed) if ours else None
                orphaned_staging = (*entry.orphaned_staging, *filter(None, [step.creates]))
                now = entry.then or entry.now
                entry = StampRow(now, self._marks(now.at), then, tuple(dict.fromkeys(orphaned_staging)))
                self._put(home, writer, writer, entry)
                self.connection.commit()
            self._run([step.statement])
        if owed:
            self._restore_dependents(schema_update.after, owed, writer, entry)

    def foresee(self, schema_update: SchemaUpdate) -> None:
        assert schema_update.before is not None
        with self.transaction(schema_update.before.identifier):
            current = self._table_state(schema_update.before.identifier)
            if current.real:
                schema_update = replace(schema_update, before=self._as_it_is(schema_update.before, current.real))
                self._at_stake(schema_update, Stepper(self.ddl, schema_update).run(), current)

    def _at_stake(self, schema_update: SchemaUpdate, steps: Sequence[Step], current: _TableState) -> tuple[Owed, ...]:
        """Returns what must be given back after these steps. Raises TableError if something is in their way."""
        if schema_update.before is None:
            return ()
        kept = schema_update.externally_managed or bool(current.found and current.found.stamp)
        at_stake = self.dependent_objects.at_stake(schema_update.before, steps, current.owed, kept)
        if steps:
            self.dependent_objects.require_views_unharmed(schema_update, steps)
        return at_stake

    def _restore_dependents(self, table: TableLayout, owed: Sequence[Owed], writer: str, entry: StampRow) -> None:
        """Restores indexes and grants. Each is tried once, or one that is refused would stop the table for good."""
        failed = []
        for statement in self.dependent_objects.restoring(owed, table):
            try:
                self._run([statement])
            except sa.exc.DBAPIError as error:
                if self.ddl.transactional or generic.is_transient(error):
                    raise
                self.connection.rollback()
                failed.append(f"{statement} ({generic.describe(error, rows=True)})")
        if not self.ddl.transactional:
            state = replace(entry.then or entry.now, owed=())
            entry = StampRow(state, self._marks(state.at), orphaned_staging=entry.orphaned_staging)
            self._put(table.identifier, writer, writer, entry)
            self.connection.commit()
        if failed:
            raise TableError(
                f"The target refused to give {table.identifier} back what it had: {'; '.join(failed)}.",
                "Run that by hand. The table goes on without it.",
            )

    def _move_backup_tables(self, names: Sequence[str], origin: str, destination: str) -> None:
        """Moves a table's backup tables to its new schema, where `purge` looks for them."""
        for name in names:
            if backup_table := self.describe(TableIdentifier(origin, name)):
                old = backup_table.layout
                new = replace(old, identifier=TableIdentifier(destination, name))
                self._drop([new.identifier])
                copy = self.ddl.copy(old.identifier, new.identifier, [(column, column) for column in old.columns])
                self._run([self.ddl.create(new), copy, self.ddl.drop_table(old.identifier)])

    def _as_it_is(self, before: TableLayout, real: TableLayout) -> TableLayout:
        nullable = {self.normalize_identifier(column.name): column.nullable for column in real.columns}
        columns = (
            replace(column, nullable=nullable.get(self.normalize_identifier(column.name), True))
            for column in before.columns
        )
        return replace(before, identifier=real.identifier, columns=tuple(columns))

    def _marks(self, identifier: TableIdentifier) -> Marks | None:
        table = self.describe(identifier)
        return table.marks if table else None

    def _put(self, identifier: TableIdentifier, last: str | None, writer: str, entry: StampRow) -> None:
        self._stamps(identifier.schema).put(self.normalize_identifier(identifier.name), last, writer, entry)

    def _write_rows(self, table: Rows, write: Write, staging: Rows | None) -> Written:
        layout, patch = write.schema_update.after, write.patch
        if write.schema_update.clear:
            table.clear()
        for id_, text in write.schema_update.initial_defaults.items():
            table.fill(layout.column(id_), self.encode(pa.array([text], STRING), layout.column(id_).type).values)
        if not layout.key:
            return table.match(patch.rows) if write.has_all_rows or write.found is None else Written()
        if staging and write.staged:
            written = table.publish(staging, write.staged.receipts, patch.rows, patch.deleted)
        else:
            written = table.merge(patch.rows, patch.deleted, whole=write.has_all_rows)
        return replace(
            written, deleted=written.deleted + (table.keep_only(patch.present) if patch.present is not None else 0)
        )

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        problems: list[Problem] = []
        for schema in schemas:
            identifier = self.identifier(schema, f"{OWN_PREFIX}probe")
            try:
                with self.transaction(identifier):
                    probe = self.ddl.create(replace(layout_of(self.types, schema), identifier=identifier))
                    # Only where it can be rolled back is there a way to try this without writing.
                    for statement in [*self.schema_statements(identifier.schema), probe] if self.ddl.undoes_ddl else []:
                        self.connection.exec_driver_sql(statement)
            except TableError as trouble:
                login = self.endpoint.fields.get("login") or "the connection's login"
                problems.append(
                    TableError(trouble.cause, f"Create schema {schema}, and let {login} create tables in it.")
                )
        return problems


def _token(found: InspectedTable | None) -> str | None:
    """Returns the stamp's token: None if there is no table, and empty if it has no stamp."""
    return None if found is None else found.stamp.token if found.stamp else ""
