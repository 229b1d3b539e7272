"""PostgreSQL as a source, a target and a ledger."""

import re
import secrets
import struct
from functools import cached_property

from tests.support.contract import Column, Database, Source, Target, plain_float, quote

TEXT_FORMS = {
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "search_path": "pg_catalog",
}

# The product's roles get these, so that any test fails if the product trusts a session's defaults.
AWKWARD_DEFAULTS = {
    "DateStyle": "SQL, DMY",
    "TimeZone": "Asia/Kathmandu",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-3",
    "bytea_output": "escape",
}

KINDS = {
    "boolean": "boolean",
    "smallint": "integer",
    "integer": "integer",
    "bigint": "integer",
    "real": "float",
    "double precision": "double",
    "date": "date",
    "time without time zone": "time",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
    "uuid": "uuid",
    "bytea": "bytes",
}

PARSERS = {
    "boolean": lambda text: text == "t",
    "integer": lambda text: int({"t": 1, "f": 0}.get(text, text)),
    "float": lambda text: plain_float(struct.unpack("f", struct.pack("f", float(text)))[0]),
    "double": lambda text: plain_float(float(text)),
    "bytes": lambda text: bytes.fromhex(text[2:]),
}

TABLES = r"""
    SELECT n.nspname || '.' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relname NOT LIKE '\_ddl\_%'
      AND n.nspname NOT LIKE 'pg\_%' AND n.nspname NOT LIKE '\_ddl\_%' AND n.nspname <> 'information_schema'
    ORDER BY 1
"""

COLUMNS = """
    WITH RECURSIVE layers AS (
        SELECT attrelid, attnum, attname, attnotnull, atttypid AS type, atttypmod AS modifier
        FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attrelid, attnum, attname, attnotnull, typbasetype, typtypmod
        FROM layers JOIN pg_type ON oid = type WHERE typtype = 'd'
    )
    SELECT attname, format_type(type, modifier), NOT attnotnull, attrelid, attnum
    FROM layers JOIN pg_type ON oid = type WHERE typtype <> 'd' ORDER BY attnum
"""

PRIMARY_KEY = """
    SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
    WHERE conrelid = to_regclass(%s) AND contype = 'p'
"""


class PostgresDatabase(Database):
    """A new database, and a role of the same name that the product logs in as."""

    schema = "public"

    def __init__(self, name, folder, servers):
        self.server = servers.postgres
        self.database = self.role = name
        password = f"secret-{secrets.token_hex(6)}"
        with self.server.connect() as admin:
            admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
            admin.execute(f"CREATE DATABASE {name}")
        self.connection = {
            "conn_type": "postgres",
            "host": self.server.host,
            "port": self.server.port,
            "schema": name,
            "login": name,
            "password": password,
        }
        self.prepare_role()

    def prepare_role(self):
        self.sql(f"ALTER DATABASE {self.database} OWNER TO {self.role}")
        self._set_awkward_defaults()

    def connect(self):
        """Another superuser's connection, for the caller to close."""
        return self.server.connect(self.database)

    def sql(self, statements, parameters=None):
        """Runs as the superuser. The statements of one call are one transaction."""
        cursor = self._writer.execute(statements, parameters)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    @property
    def version(self):
        """The server's major version."""
        return self._reader.info.server_version // 10000

    def tables(self):
        return [name for (name,) in self._reader.execute(TABLES)]

    def describe(self, table):
        found = self._reader.execute(COLUMNS, [quote(*self.split(table))])
        return [Column(name, type_, _kind(type_), nullable, tuple(ids)) for name, type_, nullable, *ids in found]

    def cells(self, table, where="1 = 1"):
        """The rows as the server prints them, untouched by the driver."""
        result = self._reader.execute(f"SELECT * FROM {quote(*self.split(table))} WHERE {where}").pgresult
        rows = ([result.get_value(row, field) for field in range(result.nfields)] for row in range(result.ntuples))
        return [tuple(None if cell is None else cell.decode() for cell in row) for row in rows]

    def value(self, cell, kind):
        return PARSERS.get(kind, str)(cell)

    def reconnect(self):
        """Forgets this object's connections, as is needed after the server restarts."""
        for name in ("_reader", "_writer"):
            if connection := self.__dict__.pop(name, None):
                connection.close()

    def close(self):
        self.reconnect()
        with self.server.connect() as admin:
            slots = "FROM pg_replication_slots WHERE database = %s"
            admin.execute(f"SELECT pg_terminate_backend(active_pid, 10000) {slots}", [self.database])
            admin.execute(f"SELECT pg_drop_replication_slot(slot_name) {slots}", [self.database])
            admin.execute(f"DROP DATABASE {self.database} WITH (FORCE)")
            admin.execute(f"DROP ROLE {self.role}")

    def _set_awkward_defaults(self):
        self.sql(";".join(f"ALTER ROLE {self.role} SET {name} = '{value}'" for name, value in AWKWARD_DEFAULTS.items()))

    @cached_property
    def _writer(self):
        return self.connect()

    @cached_property
    def _reader(self):
        options = " ".join(f"-c {name}={value}" for name, value in TEXT_FORMS.items())
        return self.server.connect(self.database, options=options)


class PostgresSource(PostgresDatabase, Source):
    def primary_key(self, table):
        return [name for (name,) in self._reader.execute(PRIMARY_KEY, [quote(*self.split(table))])]

    def prepare_role(self):
        self.sql(f"""
            ALTER ROLE {self.role} REPLICATION;
            REVOKE TEMPORARY ON DATABASE {self.database} FROM PUBLIC;
            ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {self.role};
            ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {self.role}
        """)
        self._set_awkward_defaults()

    def kinds(self, column, cells):
        return {column.kind}

    def slots(self):
        """Each slot of this database, with the position that it has confirmed."""
        query = "SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE database = %s"
        return dict(self.sql(query, [self.database]))


class PostgresTarget(PostgresDatabase, Target):
    def read(self, table):
        kinds = [column.kind for column in self.describe(table)]
        return [
            tuple(None if cell is None else self.value(cell, kind) for cell, kind in zip(row, kinds, strict=True))
            for row in self.cells(table)
        ]


def _kind(type_name):
    if numeric := re.fullmatch(r"numeric\((\d+),(\d+)\)", type_name):
        return "decimal" if int(numeric[2]) <= int(numeric[1]) <= 38 else "text"
    return KINDS.get(re.sub(r"\(\d+\)", "", type_name), "text")
