"""Any database with a SQLAlchemy dialect as a source: described by reflection, and followed by comparison."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from typing import Any

import sqlalchemy as sa

from airflow_ddl_provider.drivers import generic, reflection
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.schema import Column, Table, Trait
from airflow_ddl_provider.model.types import MOMENTS, Kind
from airflow_ddl_provider.sources.base import Selection
from airflow_ddl_provider.sources.scanning import ScanningSnapshot, ScanningSource

NO_SCHEMA = "main"
"""Stands for the schema in a database that has none."""

_READ_TWICE = (*MOMENTS, Kind.TIME)
"""Drivers cut values of these kinds to what Python holds, so the server's text of each value is read too."""
_FINER = re.compile(r":\d\d\.\d{6}(\d*[1-9])")


class GenericSource(ScanningSource):
    @cached_property
    def sql_dialect(self) -> str:
        return generic.engine_of(self.endpoint).dialect.name

    def connect(self) -> sa.Connection:
        return generic.connect(self.endpoint)

    def begin(self, connection: sa.Connection) -> ScanningSnapshot:
        return GenericSnapshot(self, connection)


def _optional(reflect: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a reflection method, and returns None if the dialect lacks it."""
    try:
        return reflect(*arguments)
    except NotImplementedError:
        return None


class GenericSnapshot(ScanningSnapshot):
    def _schema(self, name: str) -> str | None:
        return None if name == (self.connection.dialect.default_schema_name or NO_SCHEMA) else name

    def listing(self) -> list[Table]:
        inspector, tables = sa.inspect(self.connection), []
        with self.catalog():
            for schema in self._schemas(inspector):
                names = inspector.get_table_names(self._schema(schema))
                views = _optional(inspector.get_view_names, self._schema(schema)) or []
                tables += [
                    Table(f"{schema}.{name}", schema, name, (), wildcard=name not in views)
                    for name in dict.fromkeys([*names, *views])
                ]
        return tables

    def _schemas(self, inspector: sa.Inspector) -> list[str]:
        """Returns the schemas that the subscription can match, or else the default one. Each schema costs queries."""
        default = inspector.default_schema_name or NO_SCHEMA
        # Some dialects give `database.schema`.
        split = self.connection.dialect.identifier_preparer.unformat_identifiers
        names = {split(name)[-1] if "." in name else name for name in _optional(inspector.get_schema_names) or []}
        patterns = [pattern.partition(".")[0] for pattern in self.source.subscription.tables]
        matched = [name for name in sorted({default, *names}) if any(fnmatchcase(name, p) for p in patterns)]
        return [name for name in matched if name.lower() != "information_schema"] or [default]

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        described = []
        for table in tables:
            with self.catalog(), warnings.catch_warnings():
                # A type that the dialect does not know is read as its text.
                warnings.simplefilter("ignore", sa.exc.SAWarning)
                try:
                    described.append(self._describe(table))
                except sa.exc.NoSuchTableError:
                    continue
                except sa.exc.DBAPIError as error:
                    if generic.is_transient(error):
                        raise
                    described.append(replace(known.get(table.id, table), facts={"fault": generic.describe(error)}))
        return described

    def _describe(self, table: Table) -> Table:
        inspector, where = sa.inspect(self.connection), (table.name, self._schema(table.schema))
        reflected = inspector.get_columns(*where)
        key = (_optional(inspector.get_pk_constraint, *where) or {}).get("constrained_columns") or []
        columns = []
        for column in reflected:
            name, type_ = column["name"], reflection.type_of(column["type"], self.connection.dialect)
            large = isinstance(column["type"], sa.LargeBinary | sa.CLOB)
            nullable = column["nullable"] and name not in key
            traits = (Trait.LARGE_OBJECT,) if large else ()
            columns.append(Column(name, name, type_, nullable, column.get("comment") or None, traits))
        constraints = [
            f"UNIQUE ({', '.join(unique['column_names'])})"
            for unique in _optional(inspector.get_unique_constraints, *where) or []
        ] + [
            f"FOREIGN KEY ({', '.join(foreign['constrained_columns'])}) REFERENCES {foreign['referred_table']}"
            for foreign in _optional(inspector.get_foreign_keys, *where) or []
        ]
        comment = (_optional(inspector.get_table_comment, *where) or {}).get("text") or None
        return replace(
            table, columns=tuple(columns), key=tuple(key), comment=comment, constraints=tuple(sorted(constraints))
        )

    def _clause(self, table: Table) -> sa.TableClause:
        return sa.table(
            table.name, *(sa.column(column.name) for column in table.columns), schema=self._schema(table.schema)
        )

    def _filtered(self, table: Table, query: sa.Select[Any]) -> sa.Select[Any]:
        if table.where is None:
            return query
        preparer = self.connection.dialect.identifier_preparer
        # Unlike text(), this takes no colon for a parameter. It doubles each % where the driver needs that.
        return query.where(sa.literal_column(table.restricted("1 = 1", preparer.quote)))

    @cached_property
    def _text_type(self) -> sa.Unicode:
        """Returns the type to cast text to. It has no length, unless the database requires one."""
        try:
            self.connection.execute(sa.select(sa.cast(sa.literal_column("1"), sa.Unicode()))).all()
        except (sa.exc.DBAPIError, sa.exc.CompileError):
            self.connection.rollback()
            return sa.Unicode(4000)
        return sa.Unicode()

    def scan(self, table: Table, columns: Sequence[Column], selection: Selection) -> Iterator[list[list[str | None]]]:
        assert selection is None, "a compared table is read whole"
        if fault := table.facts.get("fault"):
            raise TableError(
                f"The source does not describe {table.full_name}: {fault}.", "Mend the table, or exclude it."
            )
        clause, selected = self._clause(table), list[Any]()
        for column in columns:
            # With no type on the column, SQLAlchemy leaves the driver's value as it is.
            value = clause.c[column.name]
            selected += [] if column.type.kind == Kind.OTHER else [value]
            if column.type.kind in (*_READ_TWICE, Kind.OTHER):
                selected.append(sa.cast(value, self._text_type).label(f"ddl_text_{len(selected)}"))
        query = self._filtered(table, sa.select(*selected))
        result = self.connection.execute(query, execution_options={"stream_results": True})
        for chunk in map(iter, generic.columns_of(result)):
            yield [
                _moments(table, column, *islice(chunk, 2))
                if column.type.kind in _READ_TWICE
                else generic.texts(next(chunk), column)
                for column in columns
            ]

    def count(self, table: Table) -> int:
        with self.reading(table):
            query = self._filtered(table, sa.select(sa.func.count()).select_from(self._clause(table)))
            return int(self.connection.scalar(query) or 0)

    def probe(self, table: Table) -> None:
        self.connection.execute(sa.select(sa.literal_column("1")).select_from(self._clause(table)).where(sa.false()))

    def grant(self, table: Table) -> str:
        name = self.connection.dialect.identifier_preparer.format_table(self._clause(table))
        return f"GRANT SELECT ON {name} TO {self.source.login}"


def _moments(table: Table, column: Column, values: Sequence[Any], spellings: Sequence[Any]) -> list[str | None]:
    texts: list[str | None] = []
    for value, spelled in zip(values, spellings, strict=True):
        if spelled is None or spelled.endswith("infinity"):
            texts.append(spelled)
            continue
        finer = found[1] if (found := _FINER.search(spelled)) else ""
        if value is None or (finer and 6 + len(finer) > (column.type.size or 0)):
            raise TableError(
                f"Column {column.name} of {table.full_name} holds a value that its reflected type, "
                f"{column.type}, does not.",
                "Subscribe a view that casts the column to text, or exclude the column.",
            )
        texts.append(generic.moment(value, finer))
    return texts
