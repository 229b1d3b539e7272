"""How a dialect spells each change to a table. Alembic knows, for the dialects that it knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa
from alembic.ddl.impl import DefaultImpl
from sqlalchemy import schema as ddl
from sqlalchemy.types import UserDefinedType

from airflow_ddl_provider.model.layout import Layout, Place, Slot

MARK = "[copied by airflow-ddl-provider]"
"""Ends the comment of each table that we create, and tells it from another of its name."""


class _Spelled(UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, native: str | None) -> None:
        self.native = native

    def get_col_spec(self, **_: Any) -> str:
        return self.native or ""


class Statements:
    """A method that gives None says that the dialect has no statement for it, and the table must be copied."""

    alters_keys = False
    """Whether a column of the primary key can take a wider type."""
    mirrors_not_null = True

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect = dialect
        try:
            self.alembic: type[DefaultImpl] | None = DefaultImpl.get_by_dialect(dialect)
        except KeyError:
            self.alembic = None
        self.alters = self.alembic is not None
        self.transactional = self.alembic is not None and self.alembic.transactional_ddl
        self.undoes_ddl = self.transactional

    def text(self, construct: Any) -> str:
        return str(construct.compile(dialect=self.dialect)).strip()

    def _by_alembic(self, operation: Callable[[DefaultImpl], object]) -> list[str] | None:
        if self.alembic is None:
            return None
        said: list[str] = []
        output: Any = SimpleNamespace(write=said.append, flush=lambda: None)
        alembic: Any = self.alembic(self.dialect, None, True, None, output, {})
        alembic.command_terminator = alembic.batch_separator = ""
        try:
            operation(alembic)
        except NotImplementedError:
            return None
        return [statement.strip().removesuffix(";") for statement in said]

    def _column(self, slot: Slot, nullable: bool = True) -> sa.Column[Any]:
        return sa.Column(slot.name, _Spelled(slot.type.native), nullable=nullable, autoincrement=False)

    def table(self, layout: Layout) -> sa.Table:
        columns = [
            self._column(slot, slot.id not in layout.key and (slot.nullable or not self.mirrors_not_null))
            for slot in layout.slots
        ]
        key = [sa.PrimaryKeyConstraint(*(slot.name for slot in layout.key_slots))] if layout.key else []
        return sa.Table(layout.place.name, sa.MetaData(), *columns, *key, schema=layout.place.schema or None)

    def name(self, place: Place) -> str:
        return self.dialect.identifier_preparer.format_table(self.table(Layout(place, ())))

    def create(self, layout: Layout) -> str:
        return self.text(ddl.CreateTable(self.table(layout)))

    def drop_table(self, place: Place) -> str:
        return f"DROP TABLE {self.name(place)}"

    def copy(self, origin: Place, destination: Place, pairs: Sequence[tuple[Slot, Slot]]) -> str:
        old, new = (", ".join(self.quote(pair[side].name) for pair in pairs) for side in (0, 1))
        return f"INSERT INTO {self.name(destination)} ({new}) SELECT {old} FROM {self.name(origin)}"

    def quote(self, name: str) -> str:
        return self.dialect.identifier_preparer.quote(name)

    def rename_table(self, place: Place, name: str) -> list[str] | None:
        return self._by_alembic(lambda alembic: alembic.rename_table(place.name, name, place.schema or None))

    def add(self, place: Place, slot: Slot) -> list[str] | None:
        column = self._column(slot)
        sa.Table(place.name, sa.MetaData(), column, schema=place.schema or None)
        return self._by_alembic(lambda alembic: alembic.add_column(place.name, column, schema=place.schema or None))

    def drop(self, place: Place, slot: Slot) -> list[str] | None:
        column = self._column(slot)
        return self._by_alembic(lambda alembic: alembic.drop_column(place.name, column, schema=place.schema or None))

    def _alter(self, place: Place, slot: Slot, **change: Any) -> list[str] | None:
        change |= {"schema": place.schema or None, "existing_nullable": slot.nullable}
        type_ = _Spelled(slot.type.native)
        return self._by_alembic(
            lambda alembic: alembic.alter_column(place.name, slot.name, existing_type=type_, **change)
        )

    def rename(self, place: Place, slot: Slot, name: str) -> list[str] | None:
        return self._alter(place, slot, name=name)

    def retype(self, place: Place, slot: Slot, new: Slot) -> list[str] | None:
        return self._alter(place, slot, type_=_Spelled(new.type.native))

    def loosen(self, place: Place, slot: Slot) -> list[str] | None:
        return self._alter(place, slot, nullable=True)

    def repair(self, place: Place) -> list[str]:
        """What makes a table writable after any of these statements, if their sequel never ran."""
        return []

    def comments(self, before: Layout | None, after: Layout) -> list[str]:
        """`before` is None for a new table. Some dialects can set a comment only where there is none."""
        if not self.dialect.supports_comments:
            return []
        table, constructs = self.table(after), list[Any]()
        if before is None or before.comment != after.comment:
            table.comment = f"{after.comment or ''} {MARK}".strip()
            constructs += [ddl.DropTableComment(table)] * (before is not None) + [ddl.SetTableComment(table)]
        old = {slot.field_id: slot.comment for slot in before.slots} if before else {}
        for slot, column in zip(after.slots, table.columns, strict=True):
            if slot.comment != old.get(slot.field_id):
                column.comment = slot.comment
                constructs += [ddl.DropColumnComment(column)] if old.get(slot.field_id) else []
                constructs += [ddl.SetColumnComment(column)] if slot.comment else []
        return [self.text(construct) for construct in constructs]
