"""MariaDB or MySQL as a source, a target and a ledger."""

import re
import secrets
import struct
from functools import cached_property

from tests.support.contract import Column, Database, Source, Target, ZeroDate
from tests.support.iceberg import INFINITIES, MIDNIGHT
from tests.support.mysql_server import ORACLE_MYSQLD

KINDS = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"], "integer"),
    **dict.fromkeys(["binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"], "bytes"),
    **dict.fromkeys(["geometry", "point", "linestring", "polygon", "geometrycollection", "geomcollection"], "bytes"),
    **dict.fromkeys(["multipoint", "multilinestring", "multipolygon", "vector"], "bytes"),
    **{name: name for name in ("float", "double", "decimal", "date", "time", "uuid")},
    "datetime": "timestamp",
    "timestamp": "timestamptz",
}
ZERO_PART = re.compile(r"0000-|\d{4}-00-|\d{4}-\d\d-00")

TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_schema = %s AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
      AND table_name NOT RLIKE '^_ddl_|^_.+_(new|old|gho|ghc|del)$'
"""
COLUMNS = """
    SELECT column_name, column_type, data_type, is_nullable = 'YES' FROM information_schema.columns
    WHERE table_schema = %s AND table_name = %s AND column_name <> '_ddl_row_id' ORDER BY ordinal_position
"""


def ticked(*parts):
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def numbers(first, last):
    """Returns a table for a FROM clause, whose column `seq` counts from `first` to `last`."""
    array = f"CONCAT('[', REPEAT('0,', {last - 1}), '0]')"
    return f"(SELECT seq FROM JSON_TABLE({array}, '$[*]' COLUMNS (seq FOR ORDINALITY)) j WHERE seq >= {first}) numbers"


class MysqlDatabase(Database):
    """A new database, and an account of the same name that the product logs in as.

    A MySQL schema is a database of the whole server, so targets have a server apart, and only one can be open.
    """

    def __init__(self, name, folder, servers):
        self.server = servers.mysql_for_targets if isinstance(self, Target) else servers.mysql
        self.schema = self.database = self.role = name
        password = f"secret-{secrets.token_hex(6)}"
        self._before = self._schemas()
        self._run(f"CREATE USER {name} IDENTIFIED BY '{password}'; CREATE DATABASE {name}")
        self.connection = {
            "conn_type": "mysql",
            "host": self.server.host,
            "port": self.server.port,
            "schema": name,
            "login": name,
            "password": password,
        }
        self.prepare_role()

    def prepare_role(self):
        self._run(f"GRANT ALL ON {self.database}.* TO {self.role}")

    def connect(self):
        """Another superuser's connection, for the caller to close."""
        return self.server.connect(self.database)

    def sql(self, statements, parameters=None):
        """Runs as the superuser. Each statement commits by itself."""
        return _last_rows(self._writer, statements, parameters)

    def _run(self, statements, parameters=None):
        return _last_rows(self._reader, statements, parameters)

    def log_end(self):
        """Returns the file and offset at which the binlog ends."""
        return self._run("SHOW BINARY LOG STATUS" if ORACLE_MYSQLD else "SHOW MASTER STATUS")[0][:2]

    def _schemas(self):
        return {name for (name,) in self._run("SHOW DATABASES")}

    def own_schemas(self):
        """Its database, and those that the test or the product has made since."""
        others = set() if isinstance(self, Target) else set(filter(_is_a_role, self._schemas())) - {self.database}
        return self._schemas() - self._before - others

    def tables(self):
        return sorted(".".join(row) for schema in self.own_schemas() for row in self._run(TABLES, [schema]))

    def describe(self, table):
        found = self._run(COLUMNS, self.split(table))
        return [Column(n, type_, _kind(type_, base), bool(null), (table, n)) for n, type_, base, null in found]

    def cells(self, table, where="1 = 1"):
        """The rows as text in PostgreSQL's forms, or as bytes. The server does the converting."""
        columns = self.describe(table)
        rows = self._run(f"SELECT {', '.join(map(_printed, columns))} FROM {ticked(*self.split(table))} WHERE {where}")
        return [tuple(map(_cell, row, columns)) for row in rows]

    def value(self, cell, kind):
        if kind in MIDNIGHT and ZERO_PART.match(cell):
            return ZeroDate(cell)
        return {"integer": int, "float": _single, "double": float, "bytes": bytes}.get(kind, str)(cell)

    def reconnect(self):
        """Forgets this object's connections, as is needed after the server restarts."""
        for name in ("_reader", "_writer"):
            if connection := self.__dict__.pop(name, None):
                connection.close()

    def close(self):
        self.reconnect()
        drops = [f"DROP DATABASE {ticked(schema)}" for schema in self.own_schemas()]
        self._run("; ".join(["SET foreign_key_checks = 0", *drops, f"DROP USER {self.role}"]))
        self.reconnect()

    @cached_property
    def _writer(self):
        return self.connect()

    @cached_property
    def _reader(self):
        return self.server.connect()


class MysqlSource(MysqlDatabase, Source):
    def primary_key(self, table):
        return [row[4] for row in self._run(f"SHOW KEYS FROM {ticked(*self.split(table))}") if row[2] == "PRIMARY"]

    def prepare_role(self):
        self._run(f"""
            ALTER DATABASE {self.database} CHARACTER SET utf8mb4;
            GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {self.role};
            GRANT SELECT ON {self.database}.* TO {self.role}
        """)

    def kinds(self, column, cells):
        # TIME runs to 838 hours.
        return {"text" if column.kind == "time" else column.kind}

    def value(self, cell, kind):
        return float(_shortest(cell)) if isinstance(cell, Single) and kind == "double" else super().value(cell, kind)


class MysqlTarget(MysqlDatabase, Target):
    holds_zero_dates = True

    def prepare_role(self):
        self._run(
            f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, CREATE TEMPORARY TABLES ON *.* TO {self.role}"
        )

    def read(self, table):
        kinds = [column.kind for column in self.describe(table)]
        return [tuple(map(self._plain, row, kinds)) for row in self.cells(table)]

    def _plain(self, cell, kind):
        return None if cell is None else _trimmed(cell) if kind == "time" else self.value(cell, kind)

    def kind_for(self, kind):
        return {"boolean": "integer", "uuid": "text", "timestamptz": "timestamp"}.get(kind, kind)

    def stored(self, value, kind):
        if kind not in MIDNIGHT:
            return value
        return INFINITIES[value] + MIDNIGHT[kind] if value in INFINITIES else value.removesuffix("+00")


class Single(str):
    """The exact value of a FLOAT."""


def _last_rows(connection, statements, parameters):
    with connection.cursor() as cursor:
        cursor.execute(statements.strip().removesuffix(";"), parameters)
        rows = cursor.fetchall()
        while cursor.nextset():
            rows = cursor.fetchall()
        return list(rows)


def _is_a_role(name):
    return re.fullmatch(r"world\d+_(source|target|ledger)", name)


def _kind(spelling, base):
    if base == "decimal" and int(re.search(r"\d+", spelling)[0]) > 38:
        return "text"  # As for PostgreSQL, since Iceberg has no such decimal.
    return "decimal" if re.match(r"bigint.* unsigned|bit\(64\)", spelling) else KINDS.get(base, "text")


def _printed(column):
    name = ticked(column.name)
    if column.kind in ("float", "double"):
        # As text, Oracle's MySQL would cut the longest numbers short.
        return f"CAST({name} AS DOUBLE)"
    if column.type.startswith("bit"):
        name = f"CAST({name} AS UNSIGNED)"
    return f"CAST({name} AS {'BINARY' if column.kind == 'bytes' else 'CHAR'})"


def _cell(cell, column):
    if cell is None:
        return None
    if column.kind in ("float", "double"):
        return Single(cell) if column.kind == "float" else str(cell)
    if column.kind == "decimal":
        return re.sub(r"^0+(?=\d)", "", cell)
    if column.kind in ("timestamp", "timestamptz"):
        cell = _trimmed(cell)
    return cell + "+00" if column.kind == "timestamptz" else cell


def _trimmed(moment):
    return moment.rstrip("0").rstrip(".") if "." in moment else moment


def _single(text):
    return struct.unpack("f", struct.pack("f", float(text)))[0]


def _shortest(text):
    """The fewest digits that name this FLOAT, which is what a DOUBLE column gets for it."""
    for digits in range(1, 10):
        short = f"{float(text):.{digits}g}"
        if abs(float(short)) < 3.4028236e38 and _single(short) == float(text):
            return short
    return text
