"""Takes the place of `ibm_db_dbi`, so that Airflow's own Db2Hook reaches a stand-in."""

import re

import psycopg

_TYPES = {
    r"\b(CLOB|DBCLOB|BLOB|DECFLOAT)\(\w+\)": r"stand_in.\1",
    r"\bVARCHAR\(\d+\) FOR BIT DATA": "stand_in.bit_data",
    r"\bTIMESTAMP\(12\)": "stand_in.timestamp12",
    r"\bDOUBLE\b(?! PRECISION)": "DOUBLE PRECISION",
    r" CCSID \w+": "",
    r"\bCREATE TYPE\b": "CREATE DOMAIN",
    r"\bRENAME TABLE (.+) TO\b": r"ALTER TABLE \1 RENAME TO",
}
_QUERIES = {
    r" FOR READ ONLY WITH CS$": "",
    r"\bCHAR\((?=T\.|CAST)": "stand_in.chars(",
    r", JIS\)": ")",
    r"^(GRANT .* TO) (?:USER|ROLE|GROUP)\b": r"\1",
    r'^(CREATE (?:UNIQUE )?INDEX) "\w+"\.': r"\1 ",
    # On z/OS and IBM i a table takes its views along, and on LUW it leaves them unusable.
    r"^(DROP TABLE .*)": r"\1 CASCADE",
    r"\bCURRENT TIMESTAMP\b": "LOCALTIMESTAMP",
    r"^SELECT SKIP (\d+) FIRST 1 (.*)": r"SELECT \2 OFFSET \1 LIMIT 1",
    r"^SET ISOLATION TO COMMITTED READ": "SET default_transaction_isolation = 'read committed'",
    # A tenth of the time, to keep the tests short.
    r"^SET (?:CURRENT LOCK TIMEOUT|LOCK MODE TO WAIT) (\d+)": r"SET lock_timeout = '\g<1>00ms'",
    r"^CALL SYSPROC.ADMIN_CMD\('RUNSTATS ON TABLE (.*) AND INDEXES ALL'\)": r"ANALYZE \1",
    r"^CALL SYSPROC.ADMIN_CMD\('REORG TABLE (.*)'\)": (
        r"UPDATE stand_in.tables SET needs_reorg = false WHERE oid = '\1'::regclass"
    ),
}
# What a platform's ALTER TABLE does not do at once.
_BEYOND = {"DB2": "DROP COLUMN|(SET|DROP) NOT NULL", "AS": "DROP COLUMN|RENAME COLUMN"}
_NEEDS_REORG = re.compile(r"ALTER TABLE (\S+) (DROP COLUMN|ALTER COLUMN \S+ (?!SET DATA TYPE VARCHAR))")
_STATES = {"55P03": "57033"}


class Error(Exception):
    pass


def translate(statement, rules=_TYPES):
    for pattern, replacement in rules.items():
        statement = re.sub(pattern, replacement, statement)
    return statement


def connect(dsn, user, password):
    return Connection(dict(part.split("=", 1) for part in dsn.split(";") if part))


class Connection:
    def __init__(self, settings):
        assert settings["HOSTNAME"] == "127.0.0.1"
        self.postgres = psycopg.connect(
            host=settings["HOSTNAME"],
            port=settings["PORT"],
            dbname=settings["DATABASE"],
            user=settings["UID"],
            password=settings["PWD"],
            options="-c DateStyle=ISO -c TimeZone=UTC -c extra_float_digits=3 -c search_path=public,stand_in",
            prepare_threshold=None,
        )
        self.dbms_name = settings["STANDS_FOR"]
        self.commit, self.rollback, self.close = self.postgres.commit, self.postgres.rollback, self.postgres.close

    def cursor(self):
        return Cursor(self)


class Cursor:
    def __init__(self, connection):
        self._connection, self._cursor = connection, connection.postgres.cursor()

    def __getattr__(self, name):
        return getattr(self._cursor, name)

    @property
    def description(self):
        columns = self._cursor.description
        return columns and [(column.name, frozenset([column.type_display.upper()]), *[None] * 5) for column in columns]

    def execute(self, statement, parameters=()):
        self._run(self._cursor.execute, statement, tuple(parameters))

    def executemany(self, statement, parameters):
        self._run(self._cursor.executemany, statement, parameters)

    def _run(self, method, statement, parameters):
        # Markers become PostgreSQL's, except inside names and strings.
        marked = re.sub(
            r"""("[^"]*"|'[^']*')|\?""",
            lambda found: found[1] or "%s",
            translate(statement, _TYPES | _QUERIES).replace("%", "%%"),
        )
        try:
            self._keep_limits(statement)
            method(marked, parameters)
        except psycopg.Error as error:
            state = _STATES.get(error.sqlstate, error.sqlstate or "08001")
            raise Error(f"[IBM][CLI Driver] {' '.join(str(error).split())} SQLSTATE={state}") from None

    def _keep_limits(self, statement):
        name, postgres = self._connection.dbms_name, self._connection.postgres
        if statement.startswith("ALTER") and re.search(_BEYOND.get(name, "$^"), statement):
            raise Error("SQL0650N The ALTER statement cannot be executed. SQLSTATE=56090")
        if not name.startswith("DB2/"):
            return
        if found := _NEEDS_REORG.match(statement):
            postgres.execute("UPDATE stand_in.tables SET needs_reorg = true WHERE oid = %s::regclass", [found[1]])
        pending = "SELECT FROM stand_in.tables WHERE needs_reorg AND oid = to_regclass(%s)"
        written = re.match(r"""(?:INSERT INTO|UPDATE|DELETE FROM) ((?:"[^"]*"|\.)+)""", statement)
        if written and postgres.execute(pending, [written[1]]).rowcount:
            raise Error('SQL0668N Operation not allowed for reason code "7". SQLSTATE=57016')
