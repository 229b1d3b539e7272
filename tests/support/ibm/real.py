"""Real Db2 and Informix servers, each named by an environment variable that holds an Airflow connection as JSON.

The tests create and drop tables there: in new schemas on Db2, and under the login's name on Informix.
"""

import json
import os
import re
import secrets
from contextlib import closing
from types import MappingProxyType

from tests.support.contract import Column, Database, Source, Target, quote

VARIABLES = {"db2": "DDL_TEST_DB2", "informix": "DDL_TEST_INFORMIX"}
TABLES = {
    "zos": "SELECT NAME FROM SYSIBM.SYSTABLES WHERE TYPE = 'T' AND CREATOR = ?",
    "luw": "SELECT TABNAME FROM SYSCAT.TABLES WHERE TYPE = 'T' AND TABSCHEMA = ?",
    "ibm_i": "SELECT TABLE_NAME FROM QSYS2.SYSTABLES WHERE TABLE_TYPE = 'T' AND TABLE_SCHEMA = ?",
    "informix": "SELECT tabname FROM informix.systables WHERE tabid >= 100 AND tabtype = 'T' AND RTRIM(owner) = ?",
}


class RealDatabase(Database):
    """Knows integers and text, which is all that the contract suite uses."""

    def __init__(self, name, folder, servers, kind):
        from airflow.sdk import BaseHook

        self.connection = json.loads(os.environ[VARIABLES[kind]])
        variable = f"AIRFLOW_CONN_REAL_{kind.upper()}"
        os.environ[variable] = os.environ[VARIABLES[kind]]
        try:
            self._connection = BaseHook.get_hook(f"real_{kind}").get_conn()
        finally:
            del os.environ[variable]
        name = "informix" if kind == "informix" else self._connection.dbms_name
        self.platform = {"informix": "informix", "AS": "ibm_i"}.get(name, "luw" if "/" in name else "zos")
        self.schema = self.connection["login"] if kind == "informix" else f"DDL{secrets.token_hex(3).upper()}"
        self._own_schema = self.schema
        self._others = set(self._names())

    def _run(self, statement, parameters=()):
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(statement, parameters)
            self._description = cursor.description
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else []
        self._connection.commit()
        return rows

    def _name(self, table):
        schema, name = self.split(table)
        return f"{quote(schema)}.{name}" if self.platform == "informix" else quote(schema, name)

    def sql(self, statements, parameters=None):
        """The suite writes names in lower case and bare. Db2 would make them capitals."""
        if self.platform == "informix":
            statements = statements.replace("DROP COLUMN", "DROP")
        else:
            statements = re.sub(
                r"'[^']*'|\b([a-z]+)\b", lambda word: quote(word[1]) if word[1] else word[0], statements
            )
        statements = re.sub(r"\b(TABLE|INTO|FROM|UPDATE) ", rf"\1 {quote(self.schema)}.", statements)
        rows = self._run(statements, parameters or ())
        if self.platform == "luw" and (found := re.match(r"ALTER TABLE (\S+) DROP COLUMN", statements)):
            self._run(f"CALL SYSPROC.ADMIN_CMD('REORG TABLE {found[1]}')")
        return rows

    def _names(self):
        return [name.rstrip() for (name,) in self._run(TABLES[self.platform], (self._own_schema,))]

    def tables(self):
        return [
            self.qualify(name) for name in self._names() if not name.startswith("_ddl_") and name not in self._others
        ]

    def describe(self, table):
        if self.qualify(table) not in self.tables():
            return []
        self.cells(table)
        columns = []
        for name, code, *_, nullable in self._description:
            # ibm_db gives a set of type names, and pyodbc a class.
            kind = "integer" if "INT" in str(code).upper() else "text"
            columns.append(Column(name, kind, kind, nullable is None or bool(nullable), (table, name)))
        return columns

    def cells(self, table, where="1 = 1"):
        return self._run(f"SELECT * FROM {self._name(table)} WHERE {where}")

    def close(self):
        self._connection.rollback()
        for name in set(self._names()) - self._others:
            self._run(f"DROP TABLE {self._name(f'{self._own_schema}.{name}')}")
        self._connection.close()


class RealSource(RealDatabase, Source):
    # Nothing registers the suite's tables with Capture.
    settings = MappingProxyType({"capture": "compare"})

    def kinds(self, column, cells):
        return {column.kind}

    def value(self, cell, kind):
        return cell


class RealTarget(RealDatabase, Target):
    @property
    def settings(self):
        return {"target_schema": self._own_schema}

    def split(self, table):
        """The suite names copies by their source's schema, and they are in ours."""
        return self._own_schema, table.rpartition(".")[2]

    def qualify(self, table):
        return ".".join(self.split(table))

    def read(self, table):
        return self.cells(table)
