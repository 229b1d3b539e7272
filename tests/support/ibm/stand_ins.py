"""The stand-ins as sources and targets. Their `sql` takes PostgreSQL's statements with IBM's types."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.contract import quote
from tests.support.duckdb import with_stand_in
from tests.support.ibm import driver
from tests.support.postgres import PostgresDatabase, PostgresSource, PostgresTarget

DBMS_NAMES = {"zos": "DB2", "luw": "DB2/LINUXX8664", "ibm_i": "AS", "informix": "IDS/UNIX64"}


def _script(name):
    return Path(__file__).with_name(f"{name}.sql").read_text()


def _catalog(platform):
    if platform == "informix":
        return _script("informix")
    common, *parts = _script("db2").split("-- platform: ")
    return common + next(part.removeprefix(platform) for part in parts if part.startswith(platform))


class StandIn(PostgresDatabase):
    def __init__(self, name, folder, servers, platform):
        super().__init__(name, folder, servers)
        self.execute = super().sql
        self.execute(_script("catalog") + _catalog(platform))
        self.execute(f"""
            SET search_path = public, stand_in;
            GRANT USAGE ON SCHEMA stand_in TO {self.role};
            GRANT SELECT, UPDATE ON stand_in.tables TO {self.role};
            CREATE EVENT TRIGGER note_ddl ON ddl_command_end EXECUTE FUNCTION stand_in.note_ddl()
        """)
        extra = {"stands_for": DBMS_NAMES[platform]} | ({"dialect": "informix"} if platform == "informix" else {})
        self.connection |= {"conn_type": "ibmdb2", "extra": extra}
        self._patches = pytest.MonkeyPatch()
        self._patches.setitem(sys.modules, "ibm_db_dbi", driver)

    def sql(self, statements, parameters=None):
        return super().sql(driver.translate(statements), parameters)

    def tables(self):
        return [name for name in super().tables() if not name.startswith(("stand_in.", "sysibm.", "ASN."))]

    def close(self):
        self._patches.undo()
        super().close()


class StandInSource(StandIn, PostgresSource):
    def describe(self, table):
        """Neither database has a lasting id for a column."""
        return [replace(column, identity=(self.qualify(table), column.name)) for column in super().describe(table)]


class StandInTarget(StandIn, PostgresTarget):
    def prepare_role(self):
        super().prepare_role()
        self.sql(f"""
            ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {self.role};
            ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {self.role}
        """)

    def kind_for(self, kind):
        return {"boolean": "integer", "float": "double", "uuid": "text", "timestamptz": "timestamp"}.get(kind, kind)

    def stored(self, value, kind):
        return with_stand_in(value, kind).removesuffix("+00") if kind in ("date", "timestamp") else value


class CapturedSource(StandInSource):
    """A Db2 with SQL Replication. After each `sql`, new names are registered and Capture catches up."""

    registers = captures = False

    def __init__(self, name, folder, servers, platform):
        super().__init__(name, folder, servers, platform)
        self.execute(_script("capture"))
        self.registers = self.captures = True
        self.capture()

    def sql(self, statements, parameters=None):
        rows = super().sql(statements, parameters)
        if self.registers and re.search("(CREATE|ALTER) TABLE", statements):
            self._narrow_cd_tables()
            for (name,) in self.execute("""
                SELECT name FROM stand_in.relations r WHERE owner = 'public' AND kind = 'T'
                AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = r.oid AND tgname = 'capture'
                    AND split_part(encode(tgargs, 'escape'), '\\000', 1) = 'CD_' || name)
            """):
                self.register(name)
        if self.captures:
            self.capture()
        return rows

    def _narrow_cd_tables(self):
        """A column whose type has changed leaves the CD table, which could not hold its values."""
        for table, column in self.execute("""
            SELECT cd.table_name, cd.name FROM stand_in.columns cd JOIN stand_in.columns c USING (name)
            WHERE cd.table_name = 'CD_' || c.table_name AND (cd.type, cd.chars) <> (c.type, c.chars)
        """):
            self.execute(f"ALTER TABLE {quote('ASN', table)} DROP {quote(column)}")

    def capture(self):
        self.execute("CALL stand_in.capture()")

    def register(self, name, updates="split"):
        """An update is `split` into a delete and an insert, or has `before` images, or is `plain`."""
        table, cd = quote("public", name), quote("ASN", f"CD_{name}")
        columns = [quote(column) for column in self.columns(name)]
        images = [f'{column} AS "X{column[1:]}' for column in columns] if updates == "before" else []
        self.execute(f"""
            DROP TABLE IF EXISTS {cd};
            CREATE TABLE {cd} AS SELECT NULL::bit_data AS ibmsnap_commitseq, NULL::bit_data AS ibmsnap_intentseq,
                NULL::char AS ibmsnap_operation, {", ".join(columns + images)} FROM {table} WITH NO DATA;
            CREATE OR REPLACE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON {table}
                FOR EACH ROW EXECUTE FUNCTION stand_in.log_row('CD_{name}', {updates == "split"});
            DELETE FROM "ASN"."IBMSNAP_REGISTER" WHERE source_table = '{name}';
            INSERT INTO "ASN"."IBMSNAP_REGISTER" VALUES (
                'public', '{name}', 0, 'N', 'ASN', 'CD_{name}', stand_in.next_position(), NULL, NULL, NULL,
                {"'X'" if images else "NULL"}, '{"Y" if updates == "split" else "N"}', 'N', 'A'
            )
        """)
