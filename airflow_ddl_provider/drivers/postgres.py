"""PostgreSQL sessions and errors, and COPY to and from Arrow."""

from __future__ import annotations

import re
import select
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby, starmap
from typing import Any
from weakref import WeakSet

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from airflow_ddl_provider.drivers import Endpoint, literal
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.rows.values import PACKED, STRING, packed, string

Connection = psycopg.Connection[tuple[Any, ...]]
BATCH_BYTES = 3 << 20
_BINARY_HEADER = b"PGCOPY\n\xff\r\n" + bytes(9)
_BINARY_TRAILER = b"\xff\xff"

TIMEOUTS = {
    # We are idle at one server for as long as the other takes.
    "idle_session_timeout": "0",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    # A frozen or vanished worker must not hold its locks for ever.
    "idle_in_transaction_session_timeout": "15min",
    "tcp_user_timeout": "2min",
    "tcp_keepalives_idle": "30",
}
_FIRST_VERSIONS = {"idle_session_timeout": 14_00_00, "transaction_timeout": 17_00_00}
_SETTINGS = {
    **TIMEOUTS,
    # A value's text must not depend on how the server, the database or the role is configured.
    "DateStyle": "ISO, YMD",
    "TimeZone": "UTC",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "client_encoding": "UTF8",
    "search_path": "pg_catalog",
    "quote_all_identifiers": "off",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "xmloption": "content",
    # With row security on, a hidden row would look deleted.
    "row_security": "off",
    "default_transaction_isolation": "read committed",
    "lock_timeout": "1s",
    "jit": "off",
    "application_name": "airflow-ddl-provider",
}
READ_ONLY = (
    "it is read-only",
    "Point the connection at the primary, or turn off default_transaction_read_only. "
    "Some hosts turn that on when the disk is nearly full.",
)
_POOL_PROBES = 8
_in_session_mode: WeakSet[object] = WeakSet()
"""The `connect` of each endpoint whose pooler has passed the probe."""


def set_statements(connection: Connection, settings: Mapping[str, str], scope: str) -> str:
    """Returns the SET statements for those settings that the server has. `scope` is SESSION or LOCAL."""
    version = connection.info.server_version
    known = (name for name in settings if version >= _FIRST_VERSIONS.get(name, 0))
    return "; ".join(f"SET {scope} {name} = {literal(settings[name])}" for name in known)


def open_connection(endpoint: Endpoint) -> Connection:
    """Opens a connection in autocommit, which has set nothing in the server and prepares no statement there."""
    connection: Connection = endpoint.connect()
    connection.autocommit = True
    connection.row_factory = tuple_row
    connection.prepare_threshold = None
    return connection


def backend_pid(connection: Connection) -> int:
    """Returns the id of the server process that answers."""
    [(pid,)] = connection.execute("SELECT pg_catalog.pg_backend_pid()")
    return int(pid)


def is_pooled(connection: Connection) -> bool:
    """Returns whether a pooler is in between. A pooler greets each client with a process id that it made up."""
    return backend_pid(connection) != connection.info.backend_pid


def _shares_sessions(endpoint: Endpoint, connection: Connection) -> bool:
    """Returns whether the pooler lends a client's server process to others between transactions.

    An idle pool may give one client the same process every time, but then gives it to a second client too.
    """
    with closing(open_connection(endpoint)) as other:
        pids = [(backend_pid(connection), backend_pid(connection), backend_pid(other)) for _ in range(_POOL_PROBES)]
    ours, again, theirs = pids[0]
    return len(set(pids)) > 1 or ours != again or ours == theirs


def connect(endpoint: Endpoint) -> Connection:
    """Opens a session in autocommit, with every setting pinned. Raises SetupError if other clients would share it."""
    connection = open_connection(endpoint)
    try:
        if endpoint.connect not in _in_session_mode and is_pooled(connection):
            if _shares_sessions(endpoint, connection):
                raise SetupError(
                    f"Connection {endpoint.conn_id} goes through a pooler, such as PgBouncer, that shares server "
                    "sessions between clients (pool_mode = transaction or statement). A source needs its own.",
                    "Give the connection the server's direct host and port, or those of a pool in session mode.",
                )
            _in_session_mode.add(endpoint.connect)
        connection.execute(set_statements(connection, _SETTINGS, "SESSION").encode())
    except BaseException:
        connection.close()
        raise
    return connection


class Session:
    """A connection that works behind any pooler. There its settings last only for each transaction."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._connection: Connection | None = None
        self._pooled = False
        self._current: object = None

    @property
    def connection(self) -> Connection:
        if self._connection is None or self._connection.closed:
            connection = open_connection(self.endpoint)
            self._pooled = is_pooled(connection)
            if not self._pooled:
                # A server process keeps the temp_buffers that it first used, so a shared one must not get ours.
                settings = {**_SETTINGS, "temp_buffers": "64MB"}
                connection.execute(set_statements(connection, settings, "SESSION").encode())
            self._connection = connection
        return self._connection

    @property
    def pooled(self) -> bool:
        return not self.connection.closed and self._pooled

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _begin(self) -> None:
        connection = self.connection
        settings = set_statements(connection, _SETTINGS, "LOCAL") if self._pooled else ""
        # A read that its caller left half way may still have its transaction.
        ending = "" if connection.info.transaction_status == TransactionStatus.IDLE else "ROLLBACK; "
        connection.execute(f"{ending}BEGIN ISOLATION LEVEL READ COMMITTED; {settings}".encode())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits at the end, or rolls back on an exception. Transactions do not nest."""
        try:
            self._begin()
        except psycopg.OperationalError:
            # Behind a pooler we cannot turn off idle_session_timeout. Nothing has been done yet, so connect again.
            if not (self._pooled and self._connection and self._connection.closed):
                raise
            self._begin()
        connection = self.connection
        self._current = this = object()
        try:
            yield
            if self._current is this:
                connection.execute("COMMIT")
        except BaseException:
            if self._current is this:
                with suppress(psycopg.Error):
                    connection.rollback()
            raise

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps our settings in force for statements that only read, inside a transaction or not."""
        if self.pooled and self.connection.info.transaction_status == TransactionStatus.IDLE:
            with self.transaction():
                yield
        else:
            yield


def database_id(connection: Connection) -> str:
    """Returns an id that is the same through every connection to one database, and to its physical copies."""
    [(id_,)] = connection.execute(
        "SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d "
        "WHERE d.datname = current_database()"
    )
    return str(id_)


def is_transient(error: psycopg.Error) -> bool:
    """Returns whether the error is a lost connection, a lock, a deadlock, a shutdown or a lack of resources."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate[:2] in ("08", "40", "53", "57") or error.sqlstate in ("55P03", "55006", "25P03", "25P04")


def is_lost(error: psycopg.Error) -> bool:
    """Returns whether the connection is gone, or the server is shutting down or has no room for another."""
    return is_transient(error) and (error.sqlstate or "08").startswith(("08", "57P", "25P", "53300"))


def write_obstacle(error: psycopg.Error) -> tuple[str, str] | None:
    """Returns the cause and the remedy, if the error says that the database takes no writes."""
    if error.sqlstate == "53100":
        return "its disk is full", "Free some space on the database server, or enlarge its disk."
    return READ_ONLY if error.sqlstate == "25006" else None


def describe(error: psycopg.Error) -> str:
    """Returns the server's own words, unless they may quote a value."""
    if (error.sqlstate or "")[:2] in ("22", "P0"):
        column = re.match(r"COPY .*?, line \d+, column (.*?)(?:: |$)", error.diag.context or "")
        words = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        return f"{words}{f' in column {column[1]}' if column else ''} (SQLSTATE {error.sqlstate})"
    return error.diag.message_primary or " ".join(str(error).split())


def _chunks(connection: Connection, statement: str, enough: int = BATCH_BYTES) -> Iterator[tuple[bytearray, int]]:
    """Yields the output of a COPY in chunks of whole rows, each with the number of the server's messages in it.

    This speaks to libpq directly, because psycopg's `Copy` costs several times as much for each row.
    """
    wire = connection.pgconn
    socket = select.poll()

    def wait(events: int = select.POLLIN) -> None:
        # Never block inside libpq: that would stop the thread that gives way to migrations.
        socket.register(wire.socket, events)
        socket.poll()
        wire.consume_input()

    def next_result() -> psycopg.pq.abc.PGresult | None:
        while wire.is_busy():
            wait()
        return wire.get_result()

    wire.send_query(statement.encode())
    chunk, count, finished = bytearray(), 0, False
    try:
        while wire.flush():
            wait(select.POLLIN | select.POLLOUT)
        result = next_result()
        if result is not None and result.status == psycopg.pq.ExecStatus.COPY_OUT:
            next_row = wire.get_copy_data
            while True:
                size, row = next_row(1)
                if size > 0:
                    chunk += row
                    count += 1
                elif size < 0:
                    break
                elif len(chunk) >= enough:
                    yield chunk, count
                    chunk, count = bytearray(), 0
                else:
                    wait()
            result = next_result()
        while next_result() is not None:
            pass
        finished = True
    finally:
        if not finished:
            connection.close()
    if result is None:
        raise psycopg.OperationalError("the connection was lost")
    if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
        error = psycopg.errors.error_from_result(result)
        raise error if error.sqlstate else psycopg.OperationalError("the connection was lost")
    if chunk:
        yield chunk, count


def copy_out(connection: Connection, query: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Yields the rows of a query as batches of text."""
    parse = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    convert = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, STRING),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
        check_utf8=False,
    )
    for chunk, _ in _chunks(connection, f"COPY ({query}) TO STDOUT (FORMAT csv)"):
        # Arrow would take a first value that begins with U+FEFF for a byte order mark, so give it one to drop.
        if chunk.startswith(b"\xef\xbb\xbf"):
            chunk[:0] = b"\xef\xbb\xbf"
        read = pyarrow.csv.ReadOptions(column_names=list(names), block_size=len(chunk) + 1, use_threads=False)
        yield from pyarrow.csv.read_csv(pa.BufferReader(pa.py_buffer(chunk)), read, parse, convert).to_batches()


def copy_chunks(connection: Connection, query: str, enough: int = BATCH_BYTES) -> Iterator[tuple[bytearray, int]]:
    """Yields a query's rows in COPY's binary format, without header and trailer, each chunk with its row count."""
    chunks = _chunks(connection, f"COPY ({query}) TO STDOUT (FORMAT binary)", enough)
    chunk, count = next(chunks)
    del chunk[: len(_BINARY_HEADER)]
    for following in chunks:
        yield chunk, count
        chunk, count = following
    # The trailer is a message of its own, and the header comes with the first message.
    del chunk[-len(_BINARY_TRAILER) :]
    if count > 1:
        yield chunk, count - 1


def copy_packed(connection: Connection, query: str) -> Iterator[pa.RecordBatch]:
    return starmap(packed, copy_chunks(connection, query))


def copy_in(connection: Connection, table_and_columns: str, batches: Iterable[pa.RecordBatch]) -> None:
    """Writes batches of text, or packed ones. The server parses its text format much sooner than CSV."""
    for binary, alike in groupby(batches, lambda batch: batch.schema.names == [PACKED]):
        statement = f"COPY {table_and_columns} FROM STDIN (FORMAT {'binary' if binary else 'text'})"
        with connection.cursor().copy(statement.encode()) as copy:
            copy.write(_BINARY_HEADER if binary else b"")
            for batch in alike:
                if binary:
                    copy.write(memoryview(batch[PACKED][0].as_buffer()).cast("B"))
                elif batch.num_rows:
                    copy.write(_lines(batch))
            copy.write(_BINARY_TRAILER if binary else b"")


def _lines(batch: pa.RecordBatch) -> memoryview:
    """Returns a batch of text in COPY's text format."""
    options = pc.JoinOptions("replace", r"\N")
    *others, last = (_escaped(column.cast(STRING)) for column in batch.columns)
    last = pc.binary_join_element_wise(last, string(""), string("\n"), options=options)
    lines = pc.binary_join_element_wise(*others, last, string("\t"), options=options)
    return memoryview(lines.buffers()[2]).cast("B")[: pc.sum(pc.binary_length(lines)).as_py()]


def _escaped(texts: pa.Array) -> pa.Array:
    # Few columns have any of these characters, and a search of the whole buffer is quick.
    data = bytes(texts.buffers()[2] or b"")
    for character, escape in (("\\", r"\\"), ("\t", r"\t"), ("\n", r"\n"), ("\r", r"\r")):
        if character.encode() in data:
            texts = pc.replace_substring(texts, character, escape)
    return texts
