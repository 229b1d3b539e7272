"""PostgreSQL sessions and errors, and COPY to and from Arrow."""

from __future__ import annotations

import io
import re
import select
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, starmap
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
from psycopg.rows import tuple_row

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.rows.values import PACKED, STRING, packed

Connection = psycopg.Connection[tuple[Any, ...]]
BATCH_BYTES = 3 << 20
_BINARY_HEADER = b"PGCOPY\n\xff\r\n" + bytes(9)
_BINARY_TRAILER = b"\xff\xff"

_SETTINGS = {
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
    "statement_timeout": "0",
    "lock_timeout": "1s",
    # A frozen or vanished worker must not hold its locks for ever.
    "idle_in_transaction_session_timeout": "15min",
    "tcp_user_timeout": "2min",
    "tcp_keepalives_idle": "30",
    "jit": "off",
    "application_name": "airflow-ddl-provider",
}


def connect(endpoint: Endpoint) -> Connection:
    """A session in autocommit, with every setting pinned."""
    connection: Connection = endpoint.connect()
    connection.autocommit = True
    connection.row_factory = tuple_row
    connection.prepare_threshold = None
    connection.execute("SET client_encoding = 'UTF8'")
    connection.execute(
        "SELECT pg_catalog.set_config(n, v, false) FROM ROWS FROM "
        "(pg_catalog.unnest(%s::pg_catalog.text[]), pg_catalog.unnest(%s::pg_catalog.text[])) s(n, v)",
        (list(_SETTINGS), list(_SETTINGS.values())),
    )
    return connection


def database_id(connection: Connection) -> str:
    """The same through every connection to one database, and to its physical copies."""
    [(id_,)] = connection.execute(
        "SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d "
        "WHERE d.datname = current_database()"
    )
    return str(id_)


def is_passing(error: psycopg.Error) -> bool:
    """Whether it is a lost connection, a lock, a deadlock, a shutdown or a lack of resources."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate[:2] in ("08", "40", "53", "57") or error.sqlstate in ("55P03", "55006", "25P03")


def describe(error: psycopg.Error) -> str:
    """The server's own words, unless they may quote a value."""
    if (error.sqlstate or "")[:2] in ("22", "P0"):
        column = re.match(r"COPY .*?, line \d+, column (.*?): ", error.diag.context or "")
        words = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        return f"{words}{f' in column {column[1]}' if column else ''} (SQLSTATE {error.sqlstate})"
    return error.diag.message_primary or " ".join(str(error).split())


def _chunks(connection: Connection, statement: str, enough: int = BATCH_BYTES) -> Iterator[tuple[bytearray, int]]:
    """The output of a COPY, in chunks of whole rows, each with the number of the server's messages in it.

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
    """The rows of a query as batches of text."""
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
    """The rows of a query in COPY's binary format, without its header and trailer, each chunk with their number."""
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
    """Write batches of text, or packed ones. Every value is quoted, so that only NULL is an empty field."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
    binary = first.schema.names == [PACKED]
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="all_valid", batch_size=8192)
    statement = f"COPY {table_and_columns} FROM STDIN (FORMAT {'binary' if binary else 'csv'})"
    with connection.cursor().copy(statement.encode()) as copy:
        copy.write(_BINARY_HEADER if binary else b"")
        for batch in chain([first], batches):
            if binary:
                copy.write(memoryview(batch[PACKED][0].as_buffer()).cast("B"))
            else:
                pyarrow.csv.write_csv(batch, sink := io.BytesIO(), options)
                copy.write(sink.getbuffer())
        copy.write(_BINARY_TRAILER if binary else b"")
