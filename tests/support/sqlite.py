"""SQLite as a source, a target and a ledger."""

import sqlite3

from tests.support.contract import Column, Database, Source, Target, quote

TABLES = """
    SELECT 'main.' || name FROM sqlite_master
    WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_ddl_*' ORDER BY name
"""

# SQLite's rules of affinity, in their order.
KINDS = {"INT": "integer", "CHAR": "text", "CLOB": "text", "TEXT": "text", "BLOB": "bytes"}


class SqliteDatabase(Database):
    schema = "main"

    def __init__(self, name, folder, servers):
        self.path = folder / f"{name}.db"
        self.connection = {"conn_type": "sqlite", "host": str(self.path)}
        self._connection = self.connect()

    def connect(self):
        """Another connection, in autocommit, for the caller to close."""
        connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False, timeout=30)
        connection.text_factory = _text_or_bytes
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def sql(self, statements, parameters=None):
        rows, statement = [], ""
        for piece in statements.strip().removesuffix(";").split(";"):
            statement += piece + ";"
            if sqlite3.complete_statement(statement):
                rows, statement = self._connection.execute(statement, parameters or ()).fetchall(), ""
        if statement:
            raise ValueError(f"unfinished statement: {statement}")
        return rows

    def tables(self):
        return [name for (name,) in self.sql(TABLES)]

    def describe(self, table):
        _, table = self.split(table)
        found = self.sql('SELECT name, type, "notnull" FROM pragma_table_xinfo(?) WHERE hidden <> 1', [table])
        return [Column(name, type_, _kind(type_), not required, (table, name)) for name, type_, required in found]

    def cells(self, table, where="1 = 1"):
        return self.sql(f"SELECT * FROM {quote(self.split(table)[1])} WHERE {where}")

    def close(self):
        self._connection.close()


class SqliteSource(SqliteDatabase, Source):
    def primary_key(self, table):
        return [name for (name,) in self.sql("SELECT name FROM pragma_table_info(?) WHERE pk", self.split(table)[1:])]

    def kinds(self, column, cells):
        """Any kind that loses nothing: a value that has since been deleted may have widened the copy."""
        cells = [cell for cell in cells if cell is not None]
        fits = {
            "integer": lambda cell: isinstance(cell, int),
            "double": lambda cell: isinstance(cell, int | float) and float(cell) == cell,
            "text": lambda cell: not isinstance(cell, bytes),
        }
        return {"bytes"} | {kind for kind, holds in fits.items() if all(map(holds, cells))}

    def value(self, cell, kind):
        if kind == "bytes" and not isinstance(cell, bytes):
            return str(cell).encode()
        return str(cell) if kind == "text" else cell


class SqliteTarget(SqliteDatabase, Target):
    def read(self, table):
        return self.cells(table)

    def kind_for(self, kind):
        if kind in ("integer", "double", "bytes"):
            return kind
        return {"boolean": "integer", "float": "double"}.get(kind, "text")


def _kind(declared):
    return next((kind for word, kind in KINDS.items() if word in declared.upper()), "double" if declared else "bytes")


def _text_or_bytes(raw):
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw
