"""What a database must offer to be a source or a target in the tests.

Values are compared in one plain form: None, bool, int, float, bytes, or str. Decimals, dates, times and UUIDs are
the text that PostgreSQL prints for them, and a NaN is "NaN".
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from types import MappingProxyType


@dataclass(frozen=True)
class Column:
    name: str
    #: As the database spells it.
    type: str
    #: boolean, integer, float, double, decimal, date, time, timestamp, timestamptz, uuid, bytes or text.
    kind: str
    nullable: bool
    #: (table, column): numbers that last through renames where the database has such, and otherwise names.
    identity: tuple[Hashable, Hashable] | None = None


class ZeroDate(str):
    """A date with a zero year, month or day, as MySQL allows."""


class Database(ABC):
    """Made as `cls(name, folder, servers)`, empty. Tables are named `schema.table`, or bare in `schema`."""

    schema: str
    #: The Airflow connection that reaches it, in its JSON form.
    connection: dict
    #: Arguments of Subscription that every subscription of this database needs.
    settings = MappingProxyType({})

    def qualify(self, table):
        return table if "." in table else f"{self.schema}.{table}"

    def split(self, table):
        return tuple(self.qualify(table).split(".", 1))

    @abstractmethod
    def tables(self):
        """The names of the tables, without the product's own."""

    @abstractmethod
    def describe(self, table):
        """A list of Column."""

    @abstractmethod
    def close(self): ...

    def columns(self, table):
        """Columns by name, in the table's order."""
        return {column.name: column for column in self.describe(table)}


class Source(Database):
    def primary_key(self, table):
        """Returns the names of the key's columns. Without them the oracle does not check the values of kept columns."""
        return []

    @abstractmethod
    def sql(self, statements, parameters=None):
        """Runs statements as the application would, and gives the rows of the last."""

    @abstractmethod
    def cells(self, table, where="1 = 1"):
        """The rows that meet the condition, in whatever form `kinds` and `value` take."""

    @abstractmethod
    def kinds(self, column, cells):
        """The kinds that a copy of this column may have."""

    @abstractmethod
    def value(self, cell, kind):
        """The plain form of a cell that is not NULL, in a column of that kind."""


class Target(Database):
    holds_zero_dates = False
    #: Whether the product can only write it, and so cannot match its rows across a new key or type.
    write_only = False

    @abstractmethod
    def read(self, table):
        """The rows, as tuples of plain values."""

    def kind_for(self, kind):
        """The kind of column in which this target holds values of the given kind."""
        return kind

    def stored(self, value, kind):
        """What a value becomes here."""
        return value

    def rows(self, table, *columns):
        """The rows, or the named columns of them, sorted, with NULLs last."""
        names = list(self.columns(table))
        if unknown := [column for column in columns if column not in names]:
            raise AssertionError(f"the copy of {table} lacks {unknown}; it has {names}")
        positions = [names.index(column) for column in columns or names]
        rows = [tuple(row[position] for position in positions) for row in self.read(table)]
        return sorted(rows, key=lambda row: [(cell is None, isinstance(cell, str), cell) for cell in row])


def plain_float(number):
    return number if number == number else "NaN"


def quote(*parts):
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
