"""MySQL and MariaDB sessions, types, errors, and values to and from Arrow."""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import MySQLdb
import pyarrow as pa
import pyarrow.compute as pc
from MySQLdb.constants import FLAG

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import SetupError, TableError, TransientError, Unreachable
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.values import STRING, hexed, join, to_text, typed

DIALECT = "mysql"
BATCH_BYTES = 8 << 20
_BATCH_ROWS = 20_000
_FETCHED_ROWS = 500
"""So few rows stay in the processor's cache, and are freed before Python's garbage collector looks at them."""
_LONG_BYTES = 1 << 20
_LONG_ROWS = 32
"""So many rows are fetched at a time if a column's type allows more than _LONG_BYTES."""
Error = MySQLdb.Error

LOCK_TIMEOUT = 1205
NO_SUCH_TABLE = (1049, 1146)
DENIED = (1044, 1142, 1143, 1227)
_FULL = (1021, 1114)
_TOO_MANY_CONNECTIONS = 1040

BINARY_COLLATION = "/*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */"
"""Tells apart letter case and trailing spaces. Each of the two servers reads only its own comment."""

SERVER_QUERY = "SELECT concat_ws('/', @@hostname, @@port, @@datadir)"
"""Tells one server from another."""

_QUOTED = re.compile(r"""("[^"]*+")|'[^']*+'""")

# Oracle's MySQL parses a table's generated columns, defaults and checks in the session that opens the table, and then
# lends the open table to other sessions. Two modes change what it parses, and so what other clients write.
# NO_BACKSLASH_ESCAPES makes it misread its own stored text, and is never set. NO_UNSIGNED_SUBTRACTION is left as the
# server has it. With the modes below no value is cut or rounded, and zero dates and a zero in AUTO_INCREMENT stay.
_MODES = "ANSI_QUOTES,STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"
_SERVERS_MODE = "IF(FIND_IN_SET('NO_UNSIGNED_SUBTRACTION', @@global.sql_mode), 'NO_UNSIGNED_SUBTRACTION', NULL)"

_SETTINGS = {
    # This is parsed in the server's own mode, in which an empty string may be NULL. A NULL would clear every mode.
    "sql_mode": f"CONCAT_WS(',', '{_MODES}', {_SERVERS_MODE})",
    "time_zone": "'+00:00'",
    "autocommit": 1,
    "completion_type": 0,
    "sql_select_limit": 2**64 - 1,
    "sql_big_selects": 1,
    "sql_safe_updates": 0,
    "sql_auto_is_null": 0,
    "sql_quote_show_create": 1,
    "lock_wait_timeout": 1,
    "innodb_lock_wait_timeout": 5,
    # A frozen or vanished worker must not hold its snapshot for ever.
    "wait_timeout": 900,
    "net_write_timeout": 900,
}
_MARIADB_SETTINGS = {"max_statement_time": 0}
# By default a table's size is cached for a day, for every client, by whoever asks first.
_ORACLE_SETTINGS = {"max_execution_time": 0, "information_schema_stats_expiry": 0}


class Session:
    """A connection in autocommit, with every setting pinned. Values come back as the server prints them.

    Its statements are quoted as in standard SQL, where a backslash is an ordinary character.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.raw = raw_connection(endpoint)
        self.raw.converter = {}
        self.is_mariadb = "MariaDB" in self.raw.get_server_info()
        settings = _SETTINGS | (_MARIADB_SETTINGS if self.is_mariadb else _ORACLE_SETTINGS)
        if not self.is_mariadb and self.version < (8, 0):
            del settings["information_schema_stats_expiry"]
        self.execute("SET " + ", ".join(f"{name} = {value}" for name, value in settings.items()))
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.raw.get_server_info().split(".")[:2]))

    @property
    def closed(self) -> bool:
        return not self.raw.open

    def close(self) -> None:
        with suppress(Error):
            self.raw.close()

    def _send(self, statement: str) -> None:
        try:
            self.raw.query(encoded(statement))
        except Error as error:
            if is_lost(error):
                self.close()
            raise

    def execute(self, statement: str) -> int:
        """Returns the number of rows changed."""
        self._send(statement)
        self.raw.store_result()
        return int(self.raw.affected_rows())

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        """Returns rows of text. It is meant for the catalog, where a default or a comment may hold any bytes."""
        self._send(statement)
        rows = self.raw.store_result().fetch_row(0)
        return [tuple(cell if cell is None else cell.decode(errors="replace") for cell in row) for row in rows]

    def variables(self, *names: str, of: str = "GLOBAL VARIABLES") -> dict[str, str]:
        """Returns the values of those of the named variables that this server has."""
        rows = self.query(f"SHOW {of} WHERE variable_name IN ({', '.join(map(repr, names))})")
        return {name.lower(): value for name, value in rows}

    def account(self) -> str:
        """Returns our account, as GRANT takes it."""
        user, _, host = self.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
        return f"{ticked(user)}@{ticked(host)}"

    def batches(self, query: str, columns: Sequence[tuple[str, str, Type]]) -> Iterator[pa.RecordBatch]:
        """Yields the rows of a query of `selected` columns as batches of text. Each column is (id, name, type)."""
        self._send(query)
        result = self.raw.use_result()
        padded = [bool(flags & FLAG.ZEROFILL) for flags in result.field_flags()]
        try:
            for rows in _fetched(result, len(columns)):
                cells = zip(columns, rows.flatten(), padded, strict=True)
                yield pa.record_batch({id_: _texts(raw, name, type_, pad) for (id_, name, type_), raw, pad in cells})
        finally:
            # This reads the rows that are left, so that the session can go on, even if a traceback holds the result.
            with suppress(Error):
                result.discard()


def _fetched(result: Any, width: int) -> Iterator[pa.StructArray]:
    """Yields a result's rows as bytes, in batches of bounded size."""
    row_type = pa.struct([(str(number), pa.large_binary()) for number in range(width)])
    # The driver gives the length of the longest types as a negative number.
    long = [number for number, field in enumerate(result.describe()) if not 0 <= field[3] <= _LONG_BYTES]
    pieces, held, size = [], 0, 16
    while len(piece := pa.array(_rows(result, size, long), row_type)):
        pieces.append(piece)
        fetched = piece.get_total_buffer_size()
        size, held = max(1, min(size * 8, _FETCHED_ROWS, len(piece) * BATCH_BYTES // fetched)), held + fetched
        if held >= BATCH_BYTES or len(pieces) * _FETCHED_ROWS >= _BATCH_ROWS:
            yield pa.concat_arrays(pieces)
            pieces, held = [], 0
    if pieces:
        yield pa.concat_arrays(pieces)


def _rows(result: Any, most: int, long: Sequence[int]) -> list[tuple[bytes | None, ...]]:
    """Fetches some rows. It stops early if the values in the `long` columns turn out large, as they may at any row."""
    rows: list[tuple[bytes | None, ...]] = []
    size, step = 0, _LONG_ROWS if long else most
    while len(rows) < most and size < BATCH_BYTES and (few := result.fetch_row(min(step, most - len(rows)))):
        rows += few
        size += sum([len(row[number] or b"") for number in long for row in few])
    return rows


def encoded(statement: str) -> bytes:
    """Returns a statement of standard SQL as the server must get it: with the backslashes in its strings doubled."""
    if "\\" in statement:
        statement = _QUOTED.sub(lambda found: found[1] or found[0].replace("\\", "\\\\"), statement)
    return statement.encode()


def raw_connection(endpoint: Endpoint) -> Any:
    connection = endpoint.connect()
    if not isinstance(connection, MySQLdb.connections.Connection):
        connection.close()
        raise SetupError(
            f"Connection {endpoint.conn_id} asks for another client than mysqlclient.", "Remove client from its extra."
        )
    if _shares_sessions(connection, endpoint):
        connection.close()
        raise SetupError(
            f"Connection {endpoint.conn_id} goes through a proxy that shares the server's sessions among its clients, "
            "so our settings and locks would reach them.",
            "Connect to the server itself, or turn the proxy's multiplexing off for our account.",
        )
    connection.set_character_set("utf8mb4")
    connection.cursorclass = MySQLdb.cursors.Cursor
    return connection


def _shares_sessions(connection: Any, endpoint: Endpoint) -> bool:
    """Returns whether a proxy lends this connection's session to others. One that pins it for a lock does not."""

    def number(on: Any, expression: str) -> int:
        on.query(f"SELECT IFNULL({expression}, 0)")
        return int(on.store_result().fetch_row()[0][0])

    # A proxy that only forwards bytes passes on the server's own greeting, which has the session's id.
    if number(connection, "CONNECTION_ID()") % 2**32 == connection.thread_id():
        return False
    name = f"'airflow-ddl-provider/{secrets.token_hex(8)}'"
    is_holder = f"IS_USED_LOCK({name}) = CONNECTION_ID()"
    number(connection, f"GET_LOCK({name}, 0)")
    with closing(endpoint.connect()) as other:
        shared = bool(number(other, is_holder) or not number(connection, is_holder))
    number(connection, f"RELEASE_LOCK({name})")
    return shared


def identity(session: Session) -> str:
    """Returns the server's identity. Its databases are what we call schemas."""
    [(server,)] = session.query(SERVER_QUERY)
    # Stamps hold this digest. MySQL has had no md5() since 9.6.
    return hashlib.md5(server.encode(), usedforsecurity=False).hexdigest()


def ticked(*parts: str) -> str:
    """Returns a qualified name in backticks, which a person can run under any sql_mode."""
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def code_of(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def is_lost(error: Exception) -> bool:
    return code_of(error) in (0, 1053, 1152, 1153, 1927, 2002, 2003, 2006, 2013, 2026, 4031)


def is_transient(error: Exception) -> bool:
    """Returns whether the error is a lost connection, a lock, a deadlock, a shutdown or a lack of resources."""
    too_large = code_of(error) == 1153
    return (is_lost(error) and not too_large) or code_of(error) in (*_FULL, 1020, 1040, 1041, 1205, 1213, 1317, 1412)


def passing(error: Exception, cause: str) -> TransientError:
    """Returns Unreachable if the server is gone or full, and TransientError for any other error that may pass."""
    if code_of(error) in _FULL:
        return Unreachable(cause, "Free some space on the server's disk.")
    if is_lost(error) or code_of(error) == _TOO_MANY_CONNECTIONS:
        return Unreachable(cause, "Check that the server is up, and that it accepts more connections.")
    return TransientError(cause)


def describe(error: Exception) -> str:
    """Returns the server's own words, unless they may quote a value."""
    code, words = code_of(error), " ".join(str(error.args[-1] if error.args else "").split())
    if code in (1062, 1569, 1586, 1761, 1762, 1859):
        return f"two rows have the same value in a unique index (error {code})"
    if code in (1064, 1292, 1300, 1366, 1367, 1411, 1525, 1526, 1644, 1690, 1916, 1917, 1918, 3140, 3141, 3854):
        column = re.search(r"for column ([^ ]+) at row \d+$", words)
        return f"a value or a statement is not valid{f' for column {column[1]}' if column else ''} (error {code})"
    return f"{words.rstrip('.') or 'the connection was lost'} (error {code})"


INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_MOMENTS = {"datetime": Kind.TIMESTAMP, "timestamp": Kind.TIMESTAMPTZ}
_BYTES = re.compile(r".*(blob|binary|point|linestring|polygon)|geom.*|vector")


def base_of(spelling: str) -> str:
    """Returns a type's bare name: `varchar` for `varchar(20)`."""
    return re.split(r"[( ]", spelling, maxsplit=1)[0]


def type_of(spelling: str) -> Type:
    """Returns the type for a spelling in information_schema."""
    base = base_of(spelling)
    if base in ("enum", "set"):
        return Type(Kind.TEXT, dialect=DIALECT, native=spelling)
    spelling = re.sub(r" /\*.*\*/| zerofill", "", spelling)
    size, scale = (*map(int, re.findall(r"\d+", spelling.removeprefix(base))), None, None)[:2]
    if base in INTEGER_BITS or base == "year":
        # A display width changes no value, and only some servers show one.
        spelling = re.sub(r"\(\d+\)", "", spelling)
        kind, size, scale = _integer(INTEGER_BITS.get(base, 16) + ("unsigned" in spelling))
    elif base == "bit":
        kind, size, scale = _integer((size or 1) + 1)
    elif base in ("float", "double"):
        kind, size, scale = Kind.FLOAT, 32 if base == "float" else 64, None
    elif base in _MOMENTS:
        kind, size = _MOMENTS[base], size or 0
    elif base.endswith(("char", "text")):
        kind = Kind.TEXT
    elif _BYTES.fullmatch(base):
        kind, size = Kind.BYTES, size if base.endswith("binary") else None
    elif base in ("decimal", "date", "uuid"):
        kind = Kind(base)
    else:
        # TIME is among these: it runs from -838 to 838 hours.
        kind, size = Kind.OTHER, None
    return Type(kind, size, scale, dialect=DIALECT, native=spelling)


def _integer(signed_bits: int) -> tuple[Kind, int, int | None]:
    bits = next((bits for bits in (16, 32, 64) if signed_bits <= bits), None)
    return (Kind.INTEGER, bits, None) if bits else (Kind.DECIMAL, 20, 0)


def selected(column: str, type_: Type) -> str:
    """Returns an expression that gives the column's whole value."""
    if type_.kind == Kind.FLOAT:
        # A FLOAT is printed with six digits, which is not enough to tell its neighbours apart.
        return f"{column} * 1e0"
    if type_.kind == Kind.BOOLEAN:
        return f"ELT(1 + ({column} <> 0), 'f', 't')"
    # Arithmetic makes a number of a BIT. It is slow, so the other numbers go without.
    is_plain = base_of(type_.native or "") in (*INTEGER_BITS, "decimal")
    return f"{column} + 0" if type_.kind in (Kind.INTEGER, Kind.DECIMAL) and not is_plain else column


def _texts(cells: pa.Array, name: str, type_: Type, zerofill: bool) -> pa.Array:
    if type_.kind == Kind.BYTES:
        return pa.array([cell if cell is None else hexed(cell) for cell in cells.to_pylist()], STRING)
    if zerofill and type_.kind in (Kind.INTEGER, Kind.DECIMAL):
        cells = pc.replace_substring_regex(cells, r"^0+(\d)", r"\1", max_replacements=1)
    try:
        return standard(cells.cast(STRING), type_)
    except pa.ArrowInvalid:
        raise TableError(
            f"Column {name} holds text that is not valid Unicode.", "Correct the value, or exclude the column."
        ) from None


def standard(texts: pa.Array, type_: Type) -> pa.Array:
    """Converts the server's text of values to the forms in `rows.values`."""
    if type_.kind == Kind.FLOAT:
        doubles = texts.cast(pa.float64())
        return to_text(doubles.cast(pa.float32()) if type_.size == 32 else doubles)
    if type_.kind in (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
        if type_.size:
            # A column's values all have as many digits, so the first tells whether they have a point.
            first = texts.drop_null()[:1].to_pylist()
            texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".") if "." in "".join(first) else texts
        return join([texts, "+00"]) if type_.kind == Kind.TIMESTAMPTZ else texts
    return texts


def literals(texts: pa.Array, type_: Type) -> pa.Array:
    """Returns SQL constants for texts in the forms of `rows.values`. NULL stays NULL."""
    match type_.kind:
        case Kind.BOOLEAN:
            return to_text(typed(texts, type_).values)
        case Kind.BYTES:
            return join(["X'", pc.utf8_slice_codeunits(texts, 2), "'"])
        case Kind.FLOAT:
            # A FLOAT is compared and range-checked as the double that it widens to.
            texts = to_text(typed(texts, type_).values.cast(pa.float64()))
        case Kind.INTEGER | Kind.DECIMAL:
            # As a string a number would be compared as a double, and lose digits.
            plain = pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$")
            return pc.if_else(plain, texts, _quoted(texts))
        case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
            texts = pc.replace_substring(texts, "+00", "")
    return _quoted(texts)


def _quoted(texts: pa.Array) -> pa.Array:
    return join(["'", pc.replace_substring(texts, "'", "''"), "'"])


def chunks(items: pa.Array, most: int, most_bytes: int = 512 << 10) -> Iterator[list[str]]:
    """Splits the items into lists that are short enough for one statement."""
    chunk: list[str] = []
    size = 0
    for item in items.to_pylist():
        if chunk and (len(chunk) >= most or size + len(item) > most_bytes):
            yield chunk
            chunk, size = [], 0
        chunk.append(item)
        size += len(item)
    if chunk:
        yield chunk
