"""Db2 as a target: its types, the limits of each platform's ALTER, and what other people have put on a table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.sql.compiler import IdentifierPreparer
from sqlalchemy.types import TypeEngine

from airflow_ddl_provider.drivers import db2, generic, literal, quote
from airflow_ddl_provider.model.layout import TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.types import Kind, Type, widens
from airflow_ddl_provider.targets.sql.dialect import Inspected, Step
from airflow_ddl_provider.targets.sql.generic.dependent_objects import DependentObject, DependentObjects, grant, index
from airflow_ddl_provider.targets.sql.generic.statements import Statements
from airflow_ddl_provider.targets.sql.generic.target import GenericTarget, described
from airflow_ddl_provider.targets.sql.generic.types import DialectTypes

LOCK_SECONDS = 2


@dataclass(frozen=True)
class Facts:
    drops_columns: bool = False
    renames_columns: bool = True
    reorganizes: bool = False
    """Whether DROP COLUMN and most new types leave the table unwritable until a REORG."""
    table_clause: str = ""
    text_clause: str = ""
    session: str | None = None


FACTS = {
    db2.LUW: Facts(drops_columns=True, reorganizes=True, session=f"SET CURRENT LOCK TIMEOUT {LOCK_SECONDS}"),
    # DROP COLUMN waits for the REORG utility, which SQL cannot run.
    db2.ZOS: Facts(table_clause=" CCSID UNICODE"),
    # DROP COLUMN sends an inquiry message, CPA32B2, that nobody is there to answer.
    db2.IBM_I: Facts(renames_columns=False, text_clause=" CCSID 1208"),
}


class _AlwaysQuoted(IdentifierPreparer):
    def quote(self, ident: str, force: Any = None) -> str:
        return self.quote_identifier(ident)


class _Dialect(generic.PlainDialect):
    name = "ddl_provider_db2"
    preparer = _AlwaysQuoted
    supports_statement_cache = True


class _InUtc(sa.TypeDecorator[datetime]):
    """Only z/OS has timestamps with a zone."""

    impl = sa.TIMESTAMP
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)


class Db2Types(DialectTypes):
    longest_varchar = 1000
    longest_key = 250
    most_digits = 31

    def __init__(self, dialect: sa.Dialect, facts: Facts) -> None:
        super().__init__(dialect)
        self.facts = facts

    def has_time(self, digits: int | None) -> bool:
        return digits == 0

    def promotes(self, old: Type, new: Type) -> bool:
        return widens(old, new) and new.size is not None

    def spelling(self, type_: Type) -> str:
        size = type_.size
        match type_.kind:
            case Kind.TEXT:
                # Lengths are in bytes, and a character takes up to four.
                return (f"VARCHAR({4 * size})" if size else "CLOB(1G)") + self.facts.text_clause
            case Kind.BYTES:
                return f"VARCHAR({size}) FOR BIT DATA" if size else "BLOB(1G)"
            case Kind.DECIMAL:
                return f"DECIMAL({size},{type_.scale})"
            case Kind.BOOLEAN:
                return "SMALLINT"
        return super().spelling(type_)

    def bound(self, type_: Type) -> TypeEngine[Any]:
        return _InUtc() if type_.kind == Kind.TIMESTAMPTZ else super().bound(type_)

    def unfit(self, values: pa.Array, type_: Type) -> pa.Array | None:
        return pc.invert(pc.is_finite(values)) if type_.kind == Kind.FLOAT else super().unfit(values, type_)


class Db2Statements(Statements):
    # z/OS can neither set NOT NULL nor drop it, and LUW needs a REORG for either.
    mirrors_not_null = False

    def __init__(self, dialect: sa.Dialect, facts: Facts) -> None:
        super().__init__(dialect)
        self.facts = facts
        # A REORG commits, and z/OS refuses rows in the transaction of an ALTER. A CREATE can be rolled back.
        self.alters, self.transactional, self.undoes_ddl = True, False, True
        self.alters_keys = True

    def create(self, layout: TableLayout) -> str:
        return super().create(layout) + self.facts.table_clause

    def rename_table(self, identifier: TableIdentifier, name: str) -> list[str]:
        return [f"RENAME TABLE {self.name(identifier)} TO {self.quote(name)}"]

    def add(self, identifier: TableIdentifier, column: TargetColumn) -> list[str]:
        return [f"ALTER TABLE {self.name(identifier)} ADD COLUMN {self.quote(column.name)} {column.type}"]

    def drop(self, identifier: TableIdentifier, column: TargetColumn) -> Sequence[str | Step] | None:
        statement = f"ALTER TABLE {self.name(identifier)} DROP COLUMN {self.quote(column.name)}"
        return [statement, *self.repair(identifier)] if self.facts.drops_columns else None

    def rename(self, identifier: TableIdentifier, column: TargetColumn, name: str) -> list[str] | None:
        statement = f"ALTER TABLE {self.name(identifier)} RENAME COLUMN {self.quote(column.name)} TO {self.quote(name)}"
        return [statement] if self.facts.renames_columns else None

    def retype(self, identifier: TableIdentifier, column: TargetColumn, new: TargetColumn) -> Sequence[str | Step]:
        statement = (
            f"ALTER TABLE {self.name(identifier)} ALTER COLUMN {self.quote(column.name)} SET DATA TYPE {new.type}"
        )
        return [statement] if new.type.kind == Kind.TEXT else [statement, *self.repair(identifier)]

    def loosen(self, identifier: TableIdentifier, column: TargetColumn) -> list[str]:
        return []

    def repair(self, identifier: TableIdentifier) -> list[Step]:
        return [Step(_command(f"REORG TABLE {self.name(identifier)}"), "bind")] if self.facts.reorganizes else []

    def analyze(self, identifier: TableIdentifier) -> str | None:
        # On z/OS that takes a utility, and IBM i does it by itself.
        return (
            _command(f"RUNSTATS ON TABLE {self.name(identifier)} AND INDEXES ALL") if self.facts.reorganizes else None
        )


def _command(command: str) -> str:
    return f"CALL SYSPROC.ADMIN_CMD({literal(command)})"


_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "ALTER", "INDEX", "REFERENCES")
_AUTHORITIES = "SELECTAUTH, INSERTAUTH, UPDATEAUTH, DELETEAUTH, ALTERAUTH, INDEXAUTH"
_ALWAYS = "('A', 'E', 'I', 'Q', 'R', 'X', 'a', 'b', 'c', 'd')"
"""The codes of z/OS and IBM i for the kinds of GENERATED ALWAYS, such as I for an identity."""
_GRANTEES = {"U": "USER ", "G": "GROUP ", "R": "ROLE ", "L": "ROLE "}


@dataclass(frozen=True)
class _Queries:
    """Each takes a table's schema and name."""

    indexes: str
    """Schema, name, whether unique, column, and A or D for its order."""
    grants: str
    """Grantee, its kind, and for each of `_PRIVILEGES` Y if it is held, or G if with the grant option."""
    views: str
    triggers: str
    constraints: str
    """The names of checks and foreign keys."""
    defaults: str
    """The names of the columns that have a default, or are generated."""
    generated: str
    """The names of the columns that are GENERATED ALWAYS."""


_QUERIES = {
    db2.ZOS: _Queries(
        """SELECT I.CREATOR, I.NAME, CASE WHEN I.UNIQUERULE = 'D' THEN 0 ELSE 1 END, K.COLNAME, K.ORDERING
        FROM SYSIBM.SYSINDEXES I LEFT JOIN SYSIBM.SYSKEYS K ON K.IXCREATOR = I.CREATOR AND K.IXNAME = I.NAME
        WHERE I.TBCREATOR = ? AND I.TBNAME = ? AND I.UNIQUERULE NOT IN ('P', 'G') ORDER BY 1, 2, K.COLSEQ""",
        # Plans and packages are listed as grantees too.
        f"""SELECT GRANTEE, GRANTEETYPE, {_AUTHORITIES}, REFERENCESAUTH FROM SYSIBM.SYSTABAUTH
        WHERE TCREATOR = ? AND TTNAME = ? AND GRANTEETYPE <> 'P'""",
        "SELECT DCREATOR, DNAME FROM SYSIBM.SYSVIEWDEP WHERE BCREATOR = ? AND BNAME = ?",
        "SELECT NAME FROM SYSIBM.SYSTRIGGERS WHERE TBOWNER = ? AND TBNAME = ?",
        """SELECT NAME FROM (SELECT CHECKNAME AS NAME, TBOWNER, TBNAME FROM SYSIBM.SYSCHECKS
        UNION ALL SELECT RELNAME, CREATOR, TBNAME FROM SYSIBM.SYSRELS) C WHERE TBOWNER = ? AND TBNAME = ?""",
        # Y is the default NULL of a nullable column.
        """SELECT C.NAME FROM SYSIBM.SYSCOLUMNS C WHERE C.TBCREATOR = ? AND C.TBNAME = ? AND C.HIDDEN = 'N'
        AND C.DEFAULT NOT IN ('N', ' ') AND NOT (C.DEFAULT = 'Y' AND C.NULLS = 'Y')""",
        f"SELECT C.NAME FROM SYSIBM.SYSCOLUMNS C WHERE C.TBCREATOR = ? AND C.TBNAME = ? AND C.DEFAULT IN {_ALWAYS}",
    ),
    db2.LUW: _Queries(
        """SELECT I.INDSCHEMA, I.INDNAME, CASE WHEN I.UNIQUERULE = 'D' THEN 0 ELSE 1 END, K.COLNAME, K.COLORDER
        FROM SYSCAT.INDEXES I LEFT JOIN SYSCAT.INDEXCOLUSE K ON K.INDSCHEMA = I.INDSCHEMA AND K.INDNAME = I.INDNAME
        WHERE I.TABSCHEMA = ? AND I.TABNAME = ? AND I.UNIQUERULE <> 'P' AND I.INDEXTYPE IN ('REG', 'CLUS')
        ORDER BY 1, 2, K.COLSEQ""",
        f"SELECT GRANTEE, GRANTEETYPE, {_AUTHORITIES}, REFAUTH FROM SYSCAT.TABAUTH WHERE TABSCHEMA = ? AND TABNAME = ?",
        "SELECT TABSCHEMA, TABNAME FROM SYSCAT.TABDEP WHERE BSCHEMA = ? AND BNAME = ?",
        "SELECT TRIGNAME FROM SYSCAT.TRIGGERS WHERE TABSCHEMA = ? AND TABNAME = ?",
        "SELECT CONSTNAME FROM SYSCAT.TABCONST WHERE TABSCHEMA = ? AND TABNAME = ? AND TYPE IN ('F', 'K')",
        """SELECT C.COLNAME FROM SYSCAT.COLUMNS C WHERE C.TABSCHEMA = ? AND C.TABNAME = ?
        AND (C.DEFAULT IS NOT NULL OR C.GENERATED <> ' ')""",
        "SELECT C.COLNAME FROM SYSCAT.COLUMNS C WHERE C.TABSCHEMA = ? AND C.TABNAME = ? AND C.GENERATED = 'A'",
    ),
    db2.IBM_I: _Queries(
        """SELECT I.INDEX_SCHEMA, I.INDEX_NAME, CASE WHEN I.IS_UNIQUE IN ('U', 'V') THEN 1 ELSE 0 END, K.COLUMN_NAME,
            K.ORDERING
        FROM QSYS2.SYSINDEXES I LEFT JOIN QSYS2.SYSKEYS K
            ON K.INDEX_SCHEMA = I.INDEX_SCHEMA AND K.INDEX_NAME = I.INDEX_NAME
        WHERE I.TABLE_SCHEMA = ? AND I.TABLE_NAME = ? ORDER BY 1, 2, K.ORDINAL_POSITION""",
        "SELECT GRANTEE, '', "
        + ", ".join(
            f"CASE WHEN PRIVILEGE_TYPE <> '{name}' THEN 'N' WHEN IS_GRANTABLE = 'YES' THEN 'G' ELSE 'Y' END"
            for name in _PRIVILEGES
        )
        + " FROM QSYS2.SYSTABAUTH WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
        "SELECT VIEW_SCHEMA, VIEW_NAME FROM QSYS2.SYSVIEWDEP WHERE OBJECT_SCHEMA = ? AND OBJECT_NAME = ?",
        "SELECT TRIGGER_NAME FROM QSYS2.SYSTRIGGERS WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?",
        """SELECT CONSTRAINT_NAME FROM QSYS2.SYSCST WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?
        AND CONSTRAINT_TYPE <> 'PRIMARY KEY'""",
        """SELECT COLUMN_NAME FROM QSYS2.SYSCOLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?
        AND (HAS_DEFAULT NOT IN ('N', 'Y') OR COLUMN_DEFAULT <> 'NULL')""",
        f"""SELECT COLUMN_NAME FROM QSYS2.SYSCOLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?
        AND HAS_DEFAULT IN {_ALWAYS}""",
    ),
}


class Db2DependentObjects(DependentObjects):
    def __init__(self, catalog: db2.Db2Catalog, ddl: Statements, normalize_identifier: Callable[[str], str]) -> None:
        super().__init__(catalog.connection, ddl, normalize_identifier)
        self.catalog, self.queries = catalog, _QUERIES[catalog.platform]

    def of(self, identifier: TableIdentifier) -> Iterator[DependentObject]:
        yield from filter(None, self._by_name(identifier).values())
        for grantee, kind, *authorities in self.catalog.query(self.queries.grants, identifier.schema, identifier.name):
            for privilege, held in zip(_PRIVILEGES, authorities, strict=True):
                if held in ("Y", "G"):
                    yield grant(self.ddl, privilege, grantee, held == "G", _GRANTEES.get(kind, ""))

    def fixtures(self, identifier: TableIdentifier, columns: Collection[str] | None = None) -> list[str]:
        def ask(query: str) -> list[str]:
            return [".".join(name) for name in self.catalog.query(query, identifier.schema, identifier.name)]

        defaults = [name for name in ask(self.queries.defaults) if columns is None or name in columns]
        # DROP COLUMN cascades, and these queries do not say which columns an object uses.
        return [
            *(f"index {name}" for name, dependent in self._by_name(identifier).items() if dependent is None),
            *(f"view {name}" for name in ask(self.queries.views)),
            *(f"trigger {name}" for name in ask(self.queries.triggers)),
            *(f"constraint {name}" for name in ask(self.queries.constraints)),
            *(f"the default of {name}" for name in defaults),
        ]

    def generated(self, identifier: TableIdentifier) -> list[str]:
        return [name for (name,) in self.catalog.query(self.queries.generated, identifier.schema, identifier.name)]

    def views(self, identifier: TableIdentifier) -> list[tuple[str, str]]:
        # Db2 refuses to rename a column that a view reads.
        return []

    def _by_name(self, identifier: TableIdentifier) -> dict[str, DependentObject | None]:
        """Returns the indexes by name, with None for one that is more than a list of the table's columns."""
        table = self.catalog.table(identifier.schema, identifier.name)
        names = {column.name for column in table.columns} if table else set()
        rows, indexes = self.catalog.query(self.queries.indexes, identifier.schema, identifier.name), {}
        for (schema, name, unique), group in groupby(rows, lambda row: row[:3]):
            columns = [row[3:] for row in group]
            plain = all(column in names and order in ("A", "D") for column, order in columns)
            made = index(quote(schema, name), bool(unique), [(column, order == "D") for column, order in columns])
            indexes[f"{schema}.{name}"] = made if plain else None
        return indexes


class Db2Target(GenericTarget):
    @cached_property
    def connection(self) -> sa.Connection:
        connection = generic.connect_plainly(self.endpoint, _Dialect)
        if session := FACTS[db2.platform_of(self.endpoint, connection)].session:
            connection.exec_driver_sql(session)
            connection.commit()
        return connection

    @property
    def catalog(self) -> db2.Db2Catalog:
        return db2.Db2Catalog(self.endpoint, self.connection)

    @cached_property
    def types(self) -> DialectTypes:
        return Db2Types(self.connection.dialect, FACTS[self.catalog.platform])

    @cached_property
    def ddl(self) -> Statements:
        return Db2Statements(self.connection.dialect, FACTS[self.catalog.platform])

    @cached_property
    def dependent_objects(self) -> DependentObjects:
        return Db2DependentObjects(self.catalog, self.ddl, self.normalize_identifier)

    def identifier(self, schema: str, name: str) -> TableIdentifier:
        return TableIdentifier(schema, name)

    def normalize_identifier(self, name: str) -> str:
        return name.rstrip(" ")

    def sets_nullable(self, nullable: bool, externally_managed: bool) -> bool:
        return nullable and not externally_managed

    def describe(self, identifier: TableIdentifier) -> Inspected | None:
        if (entry := self.catalog.table(identifier.schema, identifier.name)) is None:
            return None
        columns = {c.name: TargetColumn(id_, 0, c.name, c.type, c.nullable) for id_, c in enumerate(entry.columns, 1)}
        layout = TableLayout(identifier, tuple(columns.values()), tuple(columns[name].id for name in entry.key))
        return described(layout, entry.created or None)

    def exists(self, identifier: TableIdentifier) -> bool:
        return self.catalog.entry(identifier.schema, identifier.name) is not None

    def ensure_schema(self, schema: str) -> None:
        """Does nothing: z/OS and LUW create a schema with its first table."""
