"""What other people have put on a Db2 table, from each platform's catalog."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from airflow_ddl_provider.drivers import db2, quote
from airflow_ddl_provider.model.layout import Place
from airflow_ddl_provider.targets.generic.fittings import Fitting, Fittings, grant, index
from airflow_ddl_provider.targets.generic.statements import Statements

_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "ALTER", "INDEX", "REFERENCES")
_AUTHORITIES = "SELECTAUTH, INSERTAUTH, UPDATEAUTH, DELETEAUTH, ALTERAUTH, INDEXAUTH"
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
    ),
    db2.LUW: _Queries(
        """SELECT I.INDSCHEMA, I.INDNAME, CASE WHEN I.UNIQUERULE = 'D' THEN 0 ELSE 1 END, K.COLNAME, K.COLORDER
        FROM SYSCAT.INDEXES I LEFT JOIN SYSCAT.INDEXCOLUSE K ON K.INDSCHEMA = I.INDSCHEMA AND K.INDNAME = I.INDNAME
        WHERE I.TABSCHEMA = ? AND I.TABNAME = ? AND I.UNIQUERULE <> 'P' AND I.INDEXTYPE IN ('REG', 'CLUS')
        ORDER BY 1, 2, K.COLSEQ""",
        f"SELECT GRANTEE, GRANTEETYPE, {_AUTHORITIES}, REFAUTH FROM SYSCAT.TABAUTH WHERE TABSCHEMA = ? AND TABNAME = ?",
        "SELECT TABSCHEMA, TABNAME FROM SYSCAT.TABDEP WHERE BSCHEMA = ? AND BNAME = ?",
        "SELECT TRIGNAME FROM SYSCAT.TRIGGERS WHERE TABSCHEMA = ? AND TABNAME = ?",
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
    ),
}


class Db2Fittings(Fittings):
    def __init__(self, catalog: db2.Catalog, say: Statements, fold: Callable[[str], str]) -> None:
        super().__init__(catalog.connection, say, fold)
        self.catalog, self.queries = catalog, _QUERIES[catalog.platform]

    def of(self, place: Place) -> Iterator[Fitting]:
        yield from filter(None, self._by_name(place).values())
        for grantee, kind, *authorities in self.catalog.query(self.queries.grants, place.schema, place.name):
            for privilege, held in zip(_PRIVILEGES, authorities, strict=True):
                if held in ("Y", "G"):
                    yield grant(self.say, privilege, grantee, held == "G", _GRANTEES.get(kind, ""))

    def fixtures(self, place: Place) -> list[str]:
        found = [f"index {name}" for name, fitting in self._by_name(place).items() if fitting is None]
        for kind, query in (("view", self.queries.views), ("trigger", self.queries.triggers)):
            found += [f"{kind} {'.'.join(name)}" for name in self.catalog.query(query, place.schema, place.name)]
        return found

    def _by_name(self, place: Place) -> dict[str, Fitting | None]:
        """None for an index that is more than a list of the table's columns."""
        table = self.catalog.table(place.schema, place.name)
        names = {column.name for column in table.columns} if table else set()
        rows, indexes = self.catalog.query(self.queries.indexes, place.schema, place.name), {}
        for (schema, name, unique), group in groupby(rows, lambda row: row[:3]):
            columns = [row[3:] for row in group]
            plain = all(column in names and order in ("A", "D") for column, order in columns)
            made = index(quote(schema, name), bool(unique), [(column, order == "D") for column, order in columns])
            indexes[f"{schema}.{name}"] = made if plain else None
        return indexes
