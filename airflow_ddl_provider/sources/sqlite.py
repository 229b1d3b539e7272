"""SQLite as a source: opened read-only, typed by its values, and followed by comparison."""

from __future__ import annotations

import hashlib
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from airflow_ddl_provider.drivers import quote, sqlite
from airflow_ddl_provider.model.errors import Problem, SetupError, TableError, TransientError
from airflow_ddl_provider.model.schema import Column, Table, Trait
from airflow_ddl_provider.model.types import BYTES, DOUBLE, INT64, TEXT, Kind, Type
from airflow_ddl_provider.rows.values import STRING, hexed
from airflow_ddl_provider.sources.base import Selection, Size, Snapshot, Source, failed_filter

SCHEMA = "main"
_COPY_PAGES = 16_384
_EXACT_IN_A_DOUBLE = 2**53
_STORAGE_CLASSES = {"int": "'integer'", "float": "'real'", "str": "'text'", "bytes": "'blob', 'text'"}


class SqliteSource(Source):
    @property
    def sql_dialect(self) -> str:
        return "sqlite"

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(closing(sqlite.connect(self.endpoint, "ro")))
                if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
                    connection = _private_copy(connection, stack)
                connection.text_factory = _text_or_bytes
                connection.execute("BEGIN")
                connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
            except sqlite3.Error as error:
                if sqlite.is_transient(error):
                    raise TransientError(f"The SQLite source cannot be read now: {error}.") from None
                raise SetupError(f"The SQLite source cannot be read: {error}.", "Check the file.") from None
            yield SqliteSnapshot(connection)

    def check(self, tables: Iterable[Table], log: bool) -> list[Problem]:
        return [error for table in tables if (error := self.unreadable(table))]

    def identity(self) -> str:
        return sqlite.identity(self.endpoint)

    def has_left(self, identity: str) -> bool:
        try:
            return not Path(identity).samefile(self.identity())
        except OSError:
            # Nothing is at the old path, so the file was moved.
            return False

    def unreadable(self, table: Table) -> TableError | None:
        return _unreadable(table, table.facts["unreadable"]) if "unreadable" in table.facts else None

    def unchanged(self, before: Table, now: Table) -> bool:
        return "digest" in now.facts and all(before.facts.get(n) == now.facts.get(n) for n in ("digest", "matching"))

    def renamed(self, before: Table, now: Table) -> bool:
        return "digest" in now.facts and before.facts.get("digest") == now.facts["digest"] and now.facts["rows"] > 0


def _private_copy(connection: sqlite3.Connection, stack: ExitStack) -> sqlite3.Connection:
    """Copies the database in short steps, and opens the copy. Outside WAL mode a reader blocks every writer."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    path = Path(folder, "snapshot.db")
    copy = stack.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
    copy.execute("PRAGMA journal_mode = OFF")
    steps = count()

    def give_up(_status: int, _remaining: int, pages: int) -> None:
        # A write between two steps starts the copy again.
        if next(steps) > 3 * (pages // _COPY_PAGES + 1):
            raise TransientError("The SQLite source is written to too often to be read.", "Put it in WAL mode.")

    connection.backup(copy, pages=_COPY_PAGES, progress=give_up)
    # The copy holds excluded columns too. With no name, it cannot outlive a killed worker.
    path.unlink()
    return copy


def _text_or_bytes(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def _unreadable(table: Table, error: object) -> TableError:
    if table.where and "digest" in table.facts:
        return failed_filter(table, getattr(error, "sqlite_errorname", str(error)))
    return TableError(f"SQLite cannot read {table.full_name}: {error}.", "Mend the table, or exclude it.")


class SqliteSnapshot(Snapshot):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def listing(self) -> list[Table]:
        tables = self.connection.execute(
            "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        )
        return [Table(name, SCHEMA, name, (), wildcard=kind == "table") for name, kind in tables]

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        described = []
        for table in tables:
            try:
                described.append(self._describe(table, known.get(table.id)))
            except sqlite3.Error as error:
                last = known.get(table.id, table)
                described.append(replace(last, facts={"unreadable": str(error)}))
        return described

    def narrowed(self, table: Table, known: Table | None) -> Table:
        if "unreadable" in table.facts:
            return table
        try:
            narrow = self._describe(table, known if known and known.id == table.id else None)
        except sqlite3.Error as error:
            # SQLite's own words may quote the filter.
            words = getattr(error, "sqlite_errorname", type(error).__name__)
            return replace(table, facts={**(known.facts if known else {}), "digest": "", "unreadable": words})
        # The digest of all rows stays, since a table is known by it after a rename.
        digests = {"digest": table.facts["digest"], "matching": narrow.facts["digest"]}
        return replace(narrow, facts=narrow.facts | digests)

    def _describe(self, table: Table, known: Table | None) -> Table:
        info = self.connection.execute(
            'SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?) WHERE hidden != 1', (table.name,)
        ).fetchall()
        names = [name for name, *_ in info]
        seen, digest, size = self._profile(table, names)
        key = [name for name, _, _, position in sorted(info, key=lambda column: column[3]) if position]
        # NULLs can repeat in a key, and 1 and '1' are two keys with one text.
        if any("NoneType" in seen[name] or len(seen[name] - {"huge"}) > 1 for name in key):
            key = []
        columns, classes = [], {}
        for name, declared, not_null, _ in info:
            # A type never narrows again, or one odd value that comes and goes would rebuild the target each time.
            before = known.facts.get("classes", {}).get(name, [""]) if known else [""]
            met = (seen[name] - {"NoneType"}) | set(before[1:] if before[0] == declared else ())
            classes[name] = [declared, *sorted(met)]
            traits = (Trait.LARGE_OBJECT,) if sqlite.affinity(declared) == BYTES else ()
            nullable = not not_null and name not in key
            columns.append(Column(name, name, _type(declared, met), nullable, traits=traits, declared=declared))
        facts = {"classes": classes, "digest": digest, "rows": size.rows, "bytes": size.bytes}
        return replace(
            table, columns=tuple(columns), key=tuple(key), constraints=self._constraints(table.name), facts=facts
        )

    def _profile(self, table: Table, names: Sequence[str]) -> tuple[dict[str, set[str]], str, Size]:
        """Returns the storage classes of each column's values, a digest of all rows, and their size."""
        seen: dict[str, set[str]] = {name: set() for name in names}
        digest, rows, length = hashlib.blake2b(digest_size=16), 0, 0
        for chunk in self._chunks(table, names):
            image = repr(chunk).encode()
            digest.update(image)
            rows, length = rows + len(chunk), length + len(image)
            for name, values in zip(names, zip(*chunk, strict=True), strict=True):
                kinds = set(map(type, values))
                seen[name] |= {kind.__name__ for kind in kinds}
                if int in kinds and any(type(v) is int and abs(v) > _EXACT_IN_A_DOUBLE for v in values):
                    seen[name].add("huge")
        digest.update(repr(names).encode())
        return seen, digest.hexdigest(), Size(rows, length)

    def _constraints(self, name: str) -> tuple[str, ...]:
        found = self.connection.execute(
            "SELECT 'UNIQUE (' || (SELECT group_concat(name, ', ') FROM pragma_index_info(i.name)) || ')' "
            "FROM pragma_index_list(?1) i WHERE origin = 'u' UNION ALL "
            """SELECT 'FOREIGN KEY (' || group_concat("from", ', ') || ') REFERENCES ' || "table" """
            "FROM pragma_foreign_key_list(?1) GROUP BY id ORDER BY 1",
            (name,),
        )
        return tuple(text for (text,) in found)

    def _chunks(self, table: Table, names: Sequence[str]) -> Iterator[list[tuple[Any, ...]]]:
        columns = ", ".join(f"t.{quote(name)}" for name in names)
        tests = ["1"]
        # A row that is left out had no say in the types. If it holds another kind of value, it was never copied.
        if table.where and table.where.negated:
            for name in names:
                kinds = ", ".join(_STORAGE_CLASSES[kind] for kind in table.facts["classes"][name][1:] if kind != "huge")
                tests.append(f"typeof(t.{quote(name)}) IN ({kinds})")
        condition = table.restricted(" AND ".join(tests), lambda name: f"t.{quote(name)}")
        query = f"SELECT {columns} FROM {quote(SCHEMA, table.name)} t WHERE {condition}"
        return sqlite.chunks(self.connection.execute(query))

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        assert selection is None, "a compared table is read whole"
        try:
            for chunk in self._chunks(table, [column.name for column in columns]):
                values = zip(*chunk, strict=True)
                yield pa.record_batch({c.id: _texts(v, c.type) for c, v in zip(columns, values, strict=True)})
        except sqlite3.Error as error:
            raise _unreadable(table, error) from None

    def count(self, table: Table) -> int:
        return self.measure(table).rows

    def measure(self, table: Table) -> Size:
        if "unreadable" in table.facts:
            raise _unreadable(table, table.facts["unreadable"])
        return Size(table.facts["rows"], table.facts["bytes"])


def _type(declared: str, classes: set[str]) -> Type:
    """Returns the declared type if every value fits it, or else the narrowest type that loses nothing."""
    affinity = sqlite.affinity(declared)
    if "bytes" in classes or affinity == BYTES:
        return BYTES
    if "str" in classes or affinity == TEXT:
        return TEXT
    if "float" in classes or affinity == DOUBLE:
        return TEXT if affinity == INT64 or "huge" in classes else DOUBLE
    return INT64 if classes or affinity == INT64 or declared.upper().startswith("BOOL") else TEXT


def _texts(values: Sequence[Any], type_: Type) -> pa.Array:
    if type_.kind == Kind.INTEGER:
        return pa.array(values, pa.int64()).cast(STRING)
    if type_.kind == Kind.BYTES:
        texts = [v if v is None else hexed(v if isinstance(v, bytes) else str(v).encode()) for v in values]
    else:
        texts = [v if v is None else str(v) for v in values]
    return pa.array(texts, STRING)
