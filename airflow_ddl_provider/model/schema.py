"""A source table as its catalog describes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from airflow_ddl_provider.model.types import Type

OWN_PREFIX = "_ddl_"
"""Begins the name of every table that we make for ourselves."""
CASELESS = "caseless"
"""The key in `Table.facts` under which a source may list the key's columns whose collation ignores letter case."""


class Trait(StrEnum):
    DISTINCT = "distinct"
    LARGE_OBJECT = "large_object"
    ROWID = "rowid"


@dataclass(frozen=True)
class Column:
    id: str
    """Lasts through a rename where the source has column ids. Elsewhere it is the name."""
    name: str
    type: Type
    nullable: bool = True
    comment: str | None = None
    traits: tuple[Trait, ...] = ()
    initial_default: str | None = None
    """The value of this column in rows that are older than it. It counts only if `initial_default_known`."""
    initial_default_known: bool = False
    changed_in: str | None = None
    """The transaction that last changed the column, where the source shows it."""
    declared: str | None = None
    """Its type as the catalog spells it, where `type` does not say: an enum, a domain, SQLite's declared type."""
    money_scale: int | None = None
    """For PostgreSQL's `money`: the fraction digits of the source's currency. Its text always has two."""
    base_type: str | None = None
    """For a domain: the catalog's spelling of the type under it."""
    logical: Type | None = None
    """What the text of its values stands for, where `type` does not say: a list, an amount or a geometry."""


@dataclass(frozen=True)
class Where:
    """A row filter, bound to the columns of a table."""

    parts: tuple[str, ...]
    """SQL and column ids in turn, beginning and ending with SQL."""
    negated: bool = False
    """Whether it stands for the rows that the filter leaves out."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.parts[1::2]


@dataclass(frozen=True)
class Table:
    id: str
    """Lasts through a rename where the source has table ids. Elsewhere it is the name."""
    schema: str
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """Column ids."""
    logged: tuple[str, ...] = ()
    """Ids of the columns whose old values the log gives whenever they change."""
    comment: str | None = None
    constraints: tuple[str, ...] = ()
    """Unique, foreign-key and check constraints, in words. Recorded, never enforced."""
    wildcard: bool = True
    """False for what must be named outright, such as a view or a partition."""
    unlogged: str | None = None
    """If the log never shows the table's changes, what kind of table it is, such as "a view"."""
    facts: dict[str, Any] = field(default_factory=dict)
    """The fingerprint: catalog facts that reveal changes of values. It is JSON that only the source reads."""
    part_of: str | None = None
    """In a listing: the id of the table of which it is a partition."""
    parents: tuple[str, ...] = ()
    """In a listing: the ids of the tables that it inherits from."""
    where: Annotated[Where | None, Field(exclude=True)] = field(default=None, compare=False, repr=False)
    """The filter that every read of its rows applies. It is never stored."""

    @property
    def full_name(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def key_columns(self) -> list[Column]:
        return [self.column(id_) for id_ in self.key]

    @property
    def keys_logged(self) -> bool:
        """Whether the log gives the keys of changed rows. If not, the table is compared whole."""
        return bool(self.key) and set(self.key) <= set(self.logged)

    def column(self, id_: str) -> Column:
        return next(column for column in self.columns if column.id == id_)

    def restricted(self, condition: str, spell: Callable[[str], str]) -> str:
        """Returns a SQL condition with the row filter added. `spell` gives the SQL for a column's name."""
        if self.where is None:
            return condition
        test = "".join(spell(self.column(part).name) if n % 2 else part for n, part in enumerate(self.where.parts))
        return f"({condition}) AND " + (f"CASE WHEN {test} THEN 1 ELSE 0 END = 0" if self.where.negated else test)

    def shape(self) -> Table:
        """Returns the table without its fingerprint, default values and other details that only the source reads."""
        columns = tuple(Column(c.id, c.name, c.type, c.nullable, c.comment, c.traits) for c in self.columns)
        return replace(self, columns=columns, logged=(), facts={}, where=None)


class ResyncReason(StrEnum):
    """Why rows must be read again, though the log gives no keys for them. A backlog holds these beside keys."""

    RELOAD = "reload"
    """Any value may have changed."""
    TOUCHED = "touched"
    """Some row has changed, and its key is not known."""
    RECOUNT = "recount"
    """An old key may be missing from the log. The row counts will show it."""
    NEW_PART = "new_part"
    """A partition came with rows that were never logged."""
    RECENT_ROWS = "recent_rows"
    """The log may hide writes to rows that the source can find. A load keeps its ranges, and reads those rows last."""
    LOST_PART = "lost_part"
    """A partition left with its rows."""
    LOST_ROWS = "lost_rows"
    """Rows may have gone whose keys the log does not give."""
    ASKED = "asked"
    """A person asked for a reload."""
