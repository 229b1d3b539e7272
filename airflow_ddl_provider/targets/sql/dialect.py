"""What the SQL target asks of a database: its catalog, its DDL, and a way to run statements and move rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.model.errors import TableError, Unreachable
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.targets.base import Target


@dataclass(frozen=True)
class Inspected:
    layout: TableLayout
    marks: dict[str, Any]
    """Catalog facts that tell this very table, and its columns, from others of the same names."""


@dataclass(frozen=True)
class Script:
    """A table's DDL: what must come before its rows are written, and what can only come after."""

    before: Sequence[str] = ()
    after: Sequence[str] = ()


@dataclass(frozen=True)
class Step:
    """One statement of a change. Where DDL commits by itself, its kind says how to go on after a crash or a refusal."""

    statement: str
    kind: Literal["prepare", "copy", "bind", "alter", "restore"] = "alter"
    """One of:

    - prepare: sets up another table, and leaves the copy alone.
    - copy: fills that table. The catalog cannot show that it ran, so it is committed together with the progress.
    - bind: leaves the table unusable under its stamp until it has run, as a rename of a column does.
    - alter: any other change. If it is refused, the next plan finds that it is missing.
    - restore: gives back an index or a grant, unless the table still has it.
    """
    table: TableIdentifier | None = None
    """Another table that it creates or drops."""
    column: str | None = None
    """The column that it changes, under its new name."""


def unwritable(conn_id: str, obstacle: tuple[str, str], words: str) -> Unreachable:
    """Returns the error for a target that takes no writes, from a driver's `write_obstacle`."""
    cause, remedy = obstacle
    return Unreachable(f"The target (connection {conn_id}) cannot be written, because {cause}: {words}.", remedy)


def connection_lost(conn_id: str, words: str) -> Unreachable:
    return Unreachable(
        f"The connection to the target ({conn_id}) was lost: {words}.",
        "Check that the server is up, and that the worker reaches it.",
    )


def refused(identifier: TableIdentifier, words: str, remedy: str | None = None) -> TableError:
    remedy = remedy or "Mend that in the target; the table then goes on by itself."
    return TableError(f"The target refused the change to {identifier}: {words}.", remedy)


def not_null_after_rows(schema_update: SchemaUpdate) -> list[TargetColumn]:
    """Returns the NOT NULL columns of an existing table that may hold NULL until the commit's rows are written."""
    filled = {new.id for old, new in schema_update.pairs if not old.nullable and old.field_id == new.field_id}
    filled |= {column.id for column in schema_update.added if column.id in schema_update.initial_defaults}
    columns = schema_update.after.columns if schema_update.before else ()
    return [column for column in columns if not column.nullable and column.id not in filled]


def name_of(identifier: TableIdentifier) -> str:
    return quote(identifier.schema, identifier.name)


def names(columns: Iterable[TargetColumn], prefix: str = "") -> str:
    return ", ".join(prefix + quote(column.name) for column in columns)


class Dialect(Target):
    """A database fills in the abstract methods, and replaces the others where standard SQL will not do."""

    transactional_ddl = True
    """Whether DDL is committed together with rows. If not, `stepwise` says what the statements must be like."""
    renames_into_place = True
    """Whether a new table can be filled under another name. If not, it is created and then merged into."""
    adds_with_default = True
    """Whether `script` gives old rows the `initial_defaults`. If not, an UPDATE does."""
    stamp_columns = "(name text PRIMARY KEY, token text NOT NULL, stamp text NOT NULL, marks text NOT NULL)"
    or_abort = ""
    """Follows INSERT and UPDATE, where a table would otherwise settle a broken constraint by itself."""
    check_at_once = ""
    """The statement after which a transaction defers no constraint, in a database that can defer them."""
    wait_briefly = ""
    """The statement after which a transaction hardly waits for a lock, in a database that has one."""
    temporary_suffix = ""
    """Tells apart the temporary tables of the copies that share a transaction."""

    @abstractmethod
    def transaction(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        """Runs a transaction, and turns the driver's errors into ours."""

    @abstractmethod
    def reading(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        """Turns the driver's errors into ours, for work that only reads and must hold up no one."""

    @abstractmethod
    def execute(self, statement: str) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def query(self, statement: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def describe(self, identifier: TableIdentifier) -> Inspected | None: ...

    @abstractmethod
    def disturbance(self, stamped: dict[str, Any], marks: dict[str, Any]) -> str | bool:
        """Compares the marks of our last commit with those of now.

        Returns False if the table is as we left it, True if it is another table, and else what has happened to it.
        """

    @abstractmethod
    def create(self, layout: TableLayout) -> str:
        """Returns the CREATE TABLE. For a new table, it is all that `script` may have before the rows."""

    @abstractmethod
    def script(self, schema_update: SchemaUpdate) -> Script: ...

    def steps(self, schema_update: SchemaUpdate, script: Script) -> Sequence[Step]:
        """Returns what a commit runs before its rows. Unlike `script`, it may look at the table as it stands."""
        return [Step(statement) for statement in script.before]

    def run_steps(self, steps: Sequence[Step], identifier: TableIdentifier) -> None:
        self.run_ddl([step.statement for step in steps], identifier)

    def exclusive(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        """Locks the table's name for the session, so that the lock outlasts an ALTER whose client was killed."""
        return nullcontext()

    def lock_shortage(self) -> str | None:
        """Returns advice if the transaction holds so many locks that it should take on no further table."""
        return None

    def require_transactions(self, table: Inspected) -> None:
        """Raises TableError if a rollback would not undo a write to this table."""

    def copy_in(self, table: str, columns: Sequence[TargetColumn], batches: Iterable[pa.RecordBatch]) -> None:
        """Loads rows in bulk. This and the next five methods serve `SqlMerger`, and no other merger needs them."""
        raise NotImplementedError

    def copy_out(self, query: str, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def temporary(self, name: str, columns: Sequence[TargetColumn]) -> str:
        """Creates a table that lasts for this transaction, and returns its name as SQL."""
        definitions = ", ".join(f"{quote(column.name)} {column.type}" for column in columns)
        table = quote(name + self.temporary_suffix)
        self.execute(f"CREATE TEMPORARY TABLE {table} ({definitions})")
        return table

    def prepare_join(self, table: str, key: Sequence[TargetColumn]) -> None:
        """Indexes or analyzes a newly filled table of ours, so that it is joined quickly."""

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        """Returns a test of whether rows `t` and `r` differ in any of these columns, in any way."""
        return f"({names(columns, 't.')}) IS DISTINCT FROM ({names(columns, 'r.')})"

    def row_handle(self, layout: TableLayout) -> str:
        """Returns an expression whose text identifies row `t` during a transaction."""
        return "CAST(t.rowid AS TEXT)"

    def ensure_schema(self, schema: str) -> None:
        """Creates the schema if it is missing."""

    def keep_private(self, identifier: TableIdentifier) -> None:
        """Takes from a new table of our own the rights that the database gives by default."""

    def generated(self, identifier: TableIdentifier) -> Collection[str]:
        """Returns the names of the columns that the database fills, and that no statement may write."""
        return ()

    def readers(self, identifier: TableIdentifier, column: str) -> list[str]:
        """Returns the views and the like that would follow this column to a new name, each as "view report"."""
        return []

    def views(self, identifier: TableIdentifier) -> list[str]:
        """Returns the views that would follow this table to a new name."""
        return []

    def viewed_schemas(self) -> list[str]:
        """Returns the schemas in which a view may have followed a table of ours."""
        return []

    def require_possible(self, schema_update: SchemaUpdate) -> None:
        """Raises TableError if the catalog shows that the database would refuse this change to an existing table."""

    def selected(self, columns: Sequence[TargetColumn]) -> str:
        """Returns the select list of these columns of `t`, as `copy_out` needs it."""
        return names(columns, "t.")

    def table_name(self, identifier: TableIdentifier) -> str:
        return self.quoted(identifier.schema, identifier.name)

    def exists(self, identifier: TableIdentifier) -> bool:
        return self.describe(identifier) is not None

    def encoded(self, text: str | None, column: TargetColumn) -> pa.Array:
        """Returns an array of one value, as this column takes it."""
        return self.encode(pa.array([text], STRING), column.type).values

    def constant(self, text: str | None, column: TargetColumn) -> str:
        """Returns a value of this column as SQL."""
        return literal(text)

    def count(self, table: str, condition: str | None = None) -> int:
        return int(self.query(f"SELECT count(*) FROM {table} t{f' WHERE {condition}' if condition else ''}")[0][0])

    def claim_range(self, table: str, number: int) -> bool:
        """Inserts a range's number into a table of one column, and returns False if it was there."""
        return bool(self.execute(f"INSERT INTO {table} VALUES ({number}) ON CONFLICT DO NOTHING"))

    def analyze(self, identifier: TableIdentifier) -> None:
        """Renews the statistics from which the database plans queries on a table."""
        self.execute(f"ANALYZE {self.table_name(identifier)}")

    def replace_statistics(self, identifier: TableIdentifier) -> None:
        """Leaves no value in a table's statistics that the table no longer holds."""
        self.analyze(identifier)

    def drop_table(self, identifier: TableIdentifier) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.table_name(identifier)}")

    def run_ddl(self, statements: Sequence[str], identifier: TableIdentifier) -> None:
        for statement in statements:
            self.execute(statement)
