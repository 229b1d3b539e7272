"""Reads every byte that a database or a folder holds, with compressed files unpacked too."""

import base64
import io
import re
import zlib
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_ddl_provider.hooks import SubscriptionHook
from tests.support.contract import quote
from tests.support.postgres import PostgresDatabase


def contents(folder, pattern="**/*"):
    """Returns the bytes of each file, whether or not any table still uses it."""
    found = {}
    for path in Path(folder).glob(pattern):
        with suppress(FileNotFoundError, IsADirectoryError):
            raw = path.read_bytes()
            found[str(path)] = b"\n".join([raw, *(_unpacked(raw) if raw.startswith((b"PAR1", b"Obj", b"{")) else ())])
    return found


@lru_cache(maxsize=4096)
def _unpacked(raw):
    return list(_parts(raw))


def _parts(raw):
    if raw.startswith(b"PAR1") and raw.endswith(b"PAR1"):
        yield str(pq.read_table(io.BytesIO(raw)).to_pydict()).encode()
    elif raw.startswith(b"Obj\x01"):
        # Each block of an Avro file follows the file's marker, and begins with two variable-length numbers.
        for block in raw.split(raw[-16:])[1:-1]:
            data = block[re.match(rb"(?:[\x80-\xff]*[\0-\x7f]){2}", block).end() :]
            yield zlib.decompress(data, -zlib.MAX_WBITS) if b"deflate" in raw else data
    elif raw.startswith(b"{"):
        yield from (zlib.decompress(base64.b64decode(text)) for text in re.findall(rb"\beJ[\w+/]{200,}=*", raw))


def stored_by(database):
    """Returns the bytes of a target or a ledger: its files, with their dead rows and free pages."""
    if isinstance(database, PostgresDatabase):
        database.sql("CHECKPOINT")
        [(folder,)] = database.sql(
            "SELECT current_setting('data_directory') || '/base/' || oid FROM pg_database "
            "WHERE datname = current_database()"
        )
        # Long values, such as stamps, are compressed in their files.
        tables = database.sql("SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND oid >= 16384")
        names = [*(name for (name,) in tables), "pg_stats"]
        return contents(folder) | {name: str(database.sql(f"SELECT t::text FROM {name} t")).encode() for name in names}
    if hasattr(database, "warehouse"):
        catalog = Path(database.connection["host"].removeprefix("sqlite:///"))
        return contents(database.warehouse) | contents(catalog.parent, f"{catalog.name}*")
    files = contents(database.path.parent, f"{database.path.name}*")
    with closing(database.connect()) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        cells = [cell for name in tables for row in connection.execute(f"SELECT * FROM {quote(name)}") for cell in row]
    # A backlog's keys are a compressed Arrow stream.
    streams = [cell for cell in cells if isinstance(cell, bytes) and cell.startswith(b"\xff" * 4)]
    return files | {"backlogs": str([pa.ipc.open_stream(cell).read_all().to_pydict() for cell in streams]).encode()}


def pages_of(subscription):
    """Returns the page's views of each table and of the open plans, rendered with no server."""
    from airflow_ddl_provider.ui import app, views

    name, controls = subscription.name, views.Controls(subscription.name, "running", {})
    with SubscriptionHook.open_ledger() as ledger:
        tables = {r.name: views.table(ledger, subscription, r.name) for r in ledger.preview(name).records.values()}
        pages = {table: app._html("table.html", controls=controls, **shown) for table, shown in tables.items() if shown}
        pages["plans"] = app.plans(subscription, ledger)
    return {place: page.body for place, page in pages.items()}


def marked(places, mark=rb"hush-[a-z]+"):
    """Returns each kind of marked value that is in these bytes, with the places that have it."""
    found = {}
    for place, raw in places.items():
        for kind in set(re.findall(mark, raw)):
            found.setdefault(kind.decode(), []).append(place)
    return found
