"""What other people have put on a table, and what gives it back after the table or a column was made anew."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect

from airflow_ddl_provider.drivers import generic
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier
from airflow_ddl_provider.targets.sql.dependents import in_the_way, require_no_stale_reader
from airflow_ddl_provider.targets.sql.dialect import Step
from airflow_ddl_provider.targets.sql.generic.statements import Statements

_STANDARD = "FROM INFORMATION_SCHEMA.{} WHERE TABLE_SCHEMA = :schema AND TABLE_NAME = :name"
_ORACLE = "FROM ALL_{}_PRIVS WHERE TABLE_SCHEMA = :schema AND TABLE_NAME = :name"
# SQLAlchemy reflects neither grants nor triggers. Of each list, the first query that the database knows is taken.
_TABLE_GRANTS = (
    f"SELECT PRIVILEGE_TYPE, GRANTEE, IS_GRANTABLE {_STANDARD.format('TABLE_PRIVILEGES')}",
    f"SELECT PRIVILEGE, GRANTEE, GRANTABLE {_ORACLE.format('TAB')}",
)
_COLUMN_GRANTS = (
    f"SELECT PRIVILEGE_TYPE, GRANTEE, IS_GRANTABLE, COLUMN_NAME {_STANDARD.format('COLUMN_PRIVILEGES')}",
    f"SELECT PRIVILEGE, GRANTEE, GRANTABLE, COLUMN_NAME {_ORACLE.format('COL')}",
)
_VIEWS = (f"SELECT COLUMN_NAME, VIEW_SCHEMA, VIEW_NAME {_STANDARD.format('VIEW_COLUMN_USAGE')}",)
# Other dialects reflect a collation as part of the column's type, which a copy keeps.
_COLLATED = (
    "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database() AND schema_name = :schema "
    "AND table_name = :name AND sql LIKE '% COLLATE %'",
)
_TRIGGERS = (
    "SELECT TRIGGER_NAME FROM INFORMATION_SCHEMA.TRIGGERS "
    "WHERE EVENT_OBJECT_SCHEMA = :schema AND EVENT_OBJECT_TABLE = :name",
    "SELECT TRIGGER_NAME FROM ALL_TRIGGERS WHERE TABLE_OWNER = :schema AND TABLE_NAME = :name",
    "SELECT name FROM sys.triggers WHERE parent_id = OBJECT_ID(QUOTENAME(:schema) + '.' + QUOTENAME(:name))",
)


@dataclass(frozen=True)
class DependentObject:
    """An index or a grant."""

    head: str
    """Its statement up to the table's name, or for a grant up to its columns."""
    grantee: str | None = None
    columns: tuple[str, ...] = ()
    orders: tuple[str, ...] = ()
    """Of an index: what follows each column's name."""

    def statement(self, ddl: Statements, identifier: TableIdentifier) -> str:
        orders = self.orders or [""] * len(self.columns)
        columns = ", ".join(ddl.quote(name) + order for name, order in zip(self.columns, orders, strict=True))
        if self.grantee is None:
            return f"{self.head} ON {ddl.name(identifier)} ({columns})"
        return f"{self.head}{f' ({columns})' if columns else ''} ON {ddl.name(identifier)} TO {self.grantee}"


def index(name: str, unique: bool, columns: Iterable[tuple[str, bool]]) -> DependentObject:
    """Returns an index. `name` is SQL, and each column comes with whether it descends."""
    names, descending = zip(*columns, strict=True)
    return DependentObject(
        f"CREATE {'UNIQUE ' * unique}INDEX {name}", None, names, tuple(" DESC" * d for d in descending)
    )


def grant(
    ddl: Statements, privilege: str, name: str, grantable: bool, kind: str = "", *columns: str
) -> DependentObject:
    grantee = "PUBLIC" if name.upper() == "PUBLIC" else kind + ddl.dialect.identifier_preparer.quote_identifier(name)
    return DependentObject(f"GRANT {privilege}", grantee + " WITH GRANT OPTION" * grantable, columns)


class DependentObjects:
    """Reads indexes, grants and views. Trying out a catalog query may roll back, so call it before any write."""

    def __init__(self, connection: sa.Connection, ddl: Statements, normalize_identifier: Callable[[str], str]) -> None:
        self.connection, self.ddl, self.normalize_identifier = connection, ddl, normalize_identifier
        self._known: dict[str, bool] = {}

    def restoring(self, schema_update: SchemaUpdate, copied: bool, ours: bool) -> list[Step]:
        """Returns the steps that give back the indexes and grants that a change may drop.

        Raises TableError if a table of ours would lose something that cannot be given back.
        """
        assert schema_update.before is not None
        identifier, normalized = schema_update.before.identifier, self.normalize_identifier
        replaced = {normalized(old.name) for old, _ in schema_update.rebuilt}
        if not (copied or replaced):
            return []
        if ours and (fixtures := self.fixtures(identifier, None if copied else replaced)):
            what = (
                "The target table {} has to be copied"
                if copied
                else "A column of the target table {} has to be replaced"
            )
            raise TableError(
                f"{what.format(identifier)} for this change, and would lose {', '.join(fixtures)}.",
                "Drop that in the target, and create it again once the table has followed.",
            )
        new_names = {normalized(old.name): new.name for old, new in schema_update.pairs}
        staying = (
            replace(one, columns=tuple(new_names[normalized(name)] for name in one.columns))
            for one in self.of(identifier)
            if all(normalized(name) in new_names for name in one.columns)
        )
        return [
            Step(one.statement(self.ddl, schema_update.after.identifier), "restore") for one in dict.fromkeys(staying)
        ]

    def statements(self, identifier: TableIdentifier) -> set[str]:
        """Returns the statements for the indexes and grants that a table has."""
        return {one.statement(self.ddl, identifier) for one in self.of(identifier)}

    def require_views_unharmed(self, schema_update: SchemaUpdate, copied: bool) -> None:
        """Raises TableError if a view would be left reading an old column, or would block the change."""
        assert schema_update.before is not None
        views = self.views(schema_update.before.identifier)
        # PostgreSQL and its descendants bind a view to columns. Other databases look its names up again.
        if isinstance(self.connection.dialect, PGDialect):
            retyped = [old for old, new in schema_update.pairs if old.type.native != new.type.native]
            touched = {self.normalize_identifier(column.name) for column in (*schema_update.removed, *retyped)}
            if blocking := [view for column, view in views if copied or column in touched]:
                raise in_the_way(schema_update.before.identifier, "follow this change", blocking)
        require_no_stale_reader(
            schema_update,
            lambda old, _: (view for column, view in views if column == self.normalize_identifier(old.name)),
            {},
            self.normalize_identifier,
        )

    def of(self, identifier: TableIdentifier) -> Iterator[DependentObject]:
        for found in self._reflected("indexes", identifier):
            if _is_plain(found):
                sorting = found.get("column_sorting", {})
                columns = [(name, "desc" in sorting.get(name, ())) for name in found["column_names"]]
                yield index(self.ddl.quote(found["name"]), bool(found["unique"]), columns)
        on_table = self._ask(_TABLE_GRANTS, identifier)
        # A grant on the table is listed for each of its columns too.
        on_columns = [row for row in self._ask(_COLUMN_GRANTS, identifier) if row[:3] not in on_table]
        for privilege, grantee, grantable, *column in on_table + on_columns:
            yield grant(self.ddl, privilege, grantee, grantable == "YES", "", *map(self._normal, column))

    def fixtures(self, identifier: TableIdentifier, columns: Collection[str] | None = None) -> list[str]:
        """Names what would be lost for good with the table, or with the columns of these normalized names."""

        def concerned(*texts: str | None) -> bool:
            words = self.normalize_identifier(" ".join(filter(None, texts)))
            return columns is None or any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", words) for name in columns)

        indexes = self._reflected("indexes", identifier)
        odd = (one for one in indexes if not _is_plain(one))
        found = [f"index {one['name']}" for one in odd if concerned(*one["column_names"], *one.get("expressions", ()))]
        if columns is None:
            found += [f"trigger {name}" for (name,) in dict.fromkeys(self._ask(_TRIGGERS, identifier))]
            found += ["a column's collation" for _ in self._ask(_COLLATED, identifier)]
        for kind in ("check_constraints", "foreign_keys", "unique_constraints"):
            for one in self._reflected(kind, identifier):
                parts = one.get("column_names") or one.get("constrained_columns") or [one.get("sqltext")]
                if concerned(*parts) and all(one["name"] != other["name"] for other in indexes):
                    found.append(f"constraint {one['name'] or 'on ' + ', '.join(filter(None, parts))}")
        for column in self._reflected("columns", identifier):
            name = column["name"]
            if computed := column.get("computed"):
                found += [f"generated column {name}"] * concerned(name, computed["sqltext"])
            elif column.get("default") or column.get("identity"):
                found += [f"the default of {name}"] * concerned(name)
        return found

    def generated(self, identifier: TableIdentifier) -> list[str]:
        """Returns the names of the columns that no statement may write. It may be called after a write."""
        return [
            column["name"]
            for column in self._reflected("columns", identifier)
            if "computed" in column or ("identity" in column and column["identity"].get("always", True))
        ]

    def views(self, identifier: TableIdentifier) -> list[tuple[str, str]]:
        """Returns each normalized column name with each view that is bound to it, where the catalog tells."""
        return [
            (self.normalize_identifier(column), f"view {schema}.{name}")
            for column, schema, name in self._ask(_VIEWS, identifier)
        ]

    def _reflected(self, what: str, identifier: TableIdentifier) -> list[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sa.exc.SAWarning)
            try:
                return list(
                    getattr(sa.inspect(self.connection), f"get_{what}")(identifier.name, identifier.schema or None)
                )
            except NotImplementedError:
                return []

    def _normal(self, name: str) -> str:
        dialect = self.connection.dialect
        return dialect.normalize_name(name) if dialect.requires_name_normalize else name

    def _ask(self, queries: Sequence[str], identifier: TableIdentifier) -> list[tuple[Any, ...]]:
        dialect, names = self.connection.dialect, {"schema": identifier.schema, "name": identifier.name}
        if dialect.requires_name_normalize:
            names = {key: dialect.denormalize_name(name) for key, name in names.items()}
        for query in (query for query in queries if self._known.get(query, True)):
            try:
                rows = [tuple(row) for row in self.connection.execute(sa.text(query), names)]
            except sa.exc.DBAPIError as error:
                if generic.is_transient(error) or query in self._known:
                    raise
                self.connection.rollback()
                self._known[query] = False
            else:
                self._known[query] = True
                return rows
        return []


def _is_plain(found: Any) -> bool:
    options = found.get("dialect_options", {})
    return bool(found["column_names"]) and all(found["column_names"]) and not any(map(_is_set, options.values()))


def _is_set(option: object) -> bool:
    return isinstance(option, sa.ClauseElement) or bool(option)
