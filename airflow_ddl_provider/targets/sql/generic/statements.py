"""How a dialect spells each change to a table. Alembic knows, for the dialects that it knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa
from alembic.ddl.impl import DefaultImpl
from sqlalchemy import schema as ddl
from sqlalchemy.types import UserDefinedType

from airflow_ddl_provider.drivers import literal
from airflow_ddl_provider.model.layout import TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.targets.sql.dialect import Step

MARK = "[copied by airflow-ddl-provider]"
"""Ends the comment of each table that we create, and tells it from another of its name."""

_ANALYZE = {
    "mssql": "UPDATE STATISTICS {table}",
    "oracle": "BEGIN DBMS_STATS.GATHER_TABLE_STATS({schema}, {name}); END;",
    **dict.fromkeys(("duckdb", "postgresql", "redshift", "sqlite"), "ANALYZE {table}"),
}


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

    def _column(self, column: TargetColumn, nullable: bool = True) -> sa.Column[Any]:
        return sa.Column(column.name, _Spelled(column.type.native), nullable=nullable, autoincrement=False)

    def table(self, layout: TableLayout) -> sa.Table:
        columns = [
            self._column(column, column.id not in layout.key and (column.nullable or not self.mirrors_not_null))
            for column in layout.columns
        ]
        key = [sa.PrimaryKeyConstraint(*(column.name for column in layout.key_columns))] if layout.key else []
        return sa.Table(layout.identifier.name, sa.MetaData(), *columns, *key, schema=layout.identifier.schema or None)

    def name(self, identifier: TableIdentifier) -> str:
        return self.dialect.identifier_preparer.format_table(self.table(TableLayout(identifier, ())))

    def create(self, layout: TableLayout) -> str:
        return self.text(ddl.CreateTable(self.table(layout)))

    def drop_table(self, identifier: TableIdentifier) -> str:
        return f"DROP TABLE {self.name(identifier)}"

    def copy(
        self, origin: TableIdentifier, destination: TableIdentifier, pairs: Sequence[tuple[TargetColumn, TargetColumn]]
    ) -> str:
        old, new = (", ".join(self.quote(pair[side].name) for pair in pairs) for side in (0, 1))
        return f"INSERT INTO {self.name(destination)} ({new}) SELECT {old} FROM {self.name(origin)}"

    def quote(self, name: str) -> str:
        return self.dialect.identifier_preparer.quote(name)

    def rename_table(self, identifier: TableIdentifier, name: str) -> list[str] | None:
        return self._by_alembic(lambda alembic: alembic.rename_table(identifier.name, name, identifier.schema or None))

    def add(self, identifier: TableIdentifier, target_column: TargetColumn) -> list[str] | None:
        column = self._column(target_column)
        sa.Table(identifier.name, sa.MetaData(), column, schema=identifier.schema or None)
        return self._by_alembic(
            lambda alembic: alembic.add_column(identifier.name, column, schema=identifier.schema or None)
        )

    def drop(self, identifier: TableIdentifier, target_column: TargetColumn) -> Sequence[str | Step] | None:
        column = self._column(target_column)
        return self._by_alembic(
            lambda alembic: alembic.drop_column(identifier.name, column, schema=identifier.schema or None)
        )

    def _alter(self, identifier: TableIdentifier, column: TargetColumn, **change: Any) -> list[str] | None:
        change |= {"schema": identifier.schema or None, "existing_nullable": column.nullable}
        type_ = _Spelled(column.type.native)
        return self._by_alembic(
            lambda alembic: alembic.alter_column(identifier.name, column.name, existing_type=type_, **change)
        )

    def rename(self, identifier: TableIdentifier, column: TargetColumn, name: str) -> list[str] | None:
        return self._alter(identifier, column, name=name)

    def retype(
        self, identifier: TableIdentifier, column: TargetColumn, new: TargetColumn
    ) -> Sequence[str | Step] | None:
        return self._alter(identifier, column, type_=_Spelled(new.type.native))

    def loosen(self, identifier: TableIdentifier, column: TargetColumn) -> list[str] | None:
        return self._alter(identifier, column, nullable=True)

    def repair(self, identifier: TableIdentifier) -> list[Step]:
        """Returns the steps that make a table writable again after an ALTER."""
        return []

    def analyze(self, identifier: TableIdentifier) -> str | None:
        """Returns the statement that renews a table's statistics, if we know one."""
        statement = _ANALYZE.get(self.dialect.name)
        schema, name = (literal(self.quote(part)) for part in (identifier.schema or " ", identifier.name))
        return statement and statement.format(table=self.name(identifier), schema=schema, name=name)

    def comments(self, before: TableLayout | None, after: TableLayout) -> list[str]:
        """Returns the statements that set comments. Some dialects must drop the old one first.

        `before` is None for a new table.
        """
        if not self.dialect.supports_comments:
            return []
        table, constructs = self.table(after), list[Any]()
        if before is None or before.comment != after.comment:
            table.comment = f"{after.comment or ''} {MARK}".strip()
            constructs += [ddl.DropTableComment(table)] * (before is not None) + [ddl.SetTableComment(table)]
        old = {target_column.field_id: target_column.comment for target_column in before.columns} if before else {}
        for target_column, column in zip(after.columns, table.columns, strict=True):
            if target_column.comment != old.get(target_column.field_id):
                column.comment = target_column.comment
                constructs += [ddl.DropColumnComment(column)] if old.get(target_column.field_id) else []
                constructs += [ddl.SetColumnComment(column)] if target_column.comment else []
        return [self.text(construct) for construct in constructs]
