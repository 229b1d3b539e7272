"""Reads tables in a REPEATABLE READ transaction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.drivers import literal, postgres, quote
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.rows.values import not_utf8, typed
from airflow_ddl_provider.sources.base import (
    Bound,
    ChangeBatch,
    GaveWay,
    Keys,
    LogSnapshot,
    Mask,
    Parts,
    Range,
    Selection,
    Size,
)
from airflow_ddl_provider.sources.postgres import (
    casting,
    catalog,
    filters,
    open_transactions,
    parts,
    privileges,
    rewrites,
    timelines,
    timescale,
)
from airflow_ddl_provider.sources.postgres.client import PostgresClient
from airflow_ddl_provider.sources.postgres.encoding import expected, has_escapes, is_unchecked
from airflow_ddl_provider.sources.postgres.fingerprint import Rewrite, facts_of
from airflow_ddl_provider.sources.postgres.inserts import InsertedRows
from airflow_ddl_provider.sources.postgres.masking import Masker
from airflow_ddl_provider.sources.postgres.parallel_copy import copy_in_parallel
from airflow_ddl_provider.sources.postgres.plugins import PgoutputReader, TestDecodingReader
from airflow_ddl_provider.sources.postgres.position import SlotPosition
from airflow_ddl_provider.sources.postgres.selections import (
    among,
    among_rising,
    filtered,
    one_by_one,
    ordering,
    relation,
    value_of,
    within,
)
from airflow_ddl_provider.sources.postgres.slot import deployment_of, require_timeline
from airflow_ddl_provider.sources.postgres.visibility import Visibility

SLICE_KEYS = 20_000
MANY_PARTITIONS = 32
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SAMPLE_PAGES = 2_000
_PAGE_BYTES = 8_192
# Some versions cannot read an empty one of these back from binary.
_FRAIL_IN_BINARY = ("tsquery", "int2vector", "oidvector")


class PostgresSnapshot(LogSnapshot):
    def __init__(self, client: PostgresClient, connection: postgres.Connection) -> None:
        self.client = client
        self.connection = connection
        self.publication = client.subscription.publication
        self.horizons: list[open_transactions.Horizon] = []
        """Set once the log has been read, as it is in every cycle that begins a load."""
        self.is_cycle = False
        self.since: int | None = None
        """The oldest transaction that may have ended after the last cycle's snapshot."""
        self._described: dict[str, catalog.Description] = {}
        self._keyless: Mapping[str, Sequence[Column]] = {}
        self._inserted: dict[str, InsertedRows] = {}
        connection.execute(_BEGIN)
        [(self.visible,)] = connection.execute("SELECT pg_current_snapshot()::text")
        # Part of every table's id, because an OID means nothing in another database.
        self.database = postgres.database_id(connection)

    def recall(self, position: SlotPosition | None, known: Sequence[Table]) -> None:
        self.is_cycle = True
        if position and (seen := position.get("seen")):
            self.since = open_transactions.oldest_unseen(*map(Visibility.parse, (seen, self.visible)))

    def is_foreign(self, table: Table) -> bool:
        return not table.id.startswith(f"{self.database}/")

    def point(self) -> str:
        with self.client.errors():
            return str(timelines.current(self.connection))

    def listing(self) -> list[Table]:
        with self.client.errors():
            return catalog.listing(self.connection, self.database)

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        with self.client.errors():
            oids = [catalog.oid_of(table) for table in tables]
            described = catalog.describe(self.connection, self.database, oids, self.publication, self._described)
            return [self._examined(known[table.id], table) if table.id in known else table for table in described]

    def _examined(self, before: Table, now: Table) -> Table:
        if self.is_cycle:
            return rewrites.with_verdicts(before, now, rewrites.classify(self.connection, before, now, self.since))
        # A range of a load goes on. The cycle that would publish it judges the rewrite, and may start it again.
        return rewrites.with_verdicts(before, now, dict.fromkeys(rewrites.new_files(before, now), Rewrite.KEPT))

    def keep_inserts(self, tables: Mapping[str, Sequence[Column]]) -> None:
        self._keyless = tables

    def inserted(self, table: Table, columns: Sequence[Column]) -> Sequence[pa.RecordBatch] | None:
        if not (rows := self._inserted.pop(table.id, None)) or not rows.counts:
            return None
        with self._reading(table, columns):
            return casting.selected(self.connection, table, rows, columns, is_utf8=bool(self.publication))

    def changes(self, position: SlotPosition, watched: Sequence[tuple[Table, Table]]) -> Iterator[ChangeBatch]:
        with self.client.errors():
            kind = PgoutputReader if self.publication else TestDecodingReader
            slot = self.client.slot(deployment_of(position))
            require_timeline(position, self.connection, slot.connection)
            reader = kind(slot, self.visible, position, watched, self.connection)
            self.horizons = reader.horizons
            reader.keep_inserts(self._keyless)
            yield from reader.batches()
            self._inserted = reader.inserts.tables

    @contextmanager
    def _reading(self, table: Table, columns: Sequence[Column] = (), by_key: bool = False) -> Iterator[None]:
        """Holds the table's lock only for this read, and proves afterwards that it was the snapshot's table.

        After a later rewrite or TRUNCATE the old snapshot reads no rows, with no error; names and enum labels are
        always looked up as they are now.
        """
        try:
            self.connection.execute("SAVEPOINT reading")
            try:
                if self.horizons and not by_key:
                    open_transactions.require_none(self.connection, self.horizons, table, self.publication)
                if path := filters.search_path(table):
                    self.connection.execute(path.encode())
                yield
                # Any DDL may change the names that `regclass` and the like print. The next cycle compares for that.
                self._require_unchanged(table, but=["names"])
            finally:
                if not self.connection.closed:
                    self.connection.execute("ROLLBACK TO reading; RELEASE reading")
        except psycopg.Error as error:
            raise self._explained(error, table, columns or table.key_columns, by_key) from None

    def _require_unchanged(self, table: Table, but: Sequence[str] = ()) -> None:
        with self.client.errors():
            if (described := self._described.get(table.id)) and described.holds(self.client.side):
                fresh = [described.table]
            else:
                fresh = catalog.describe(self.client.side, self.database, [catalog.oid_of(table)], self.publication)
        fresh = [rewrites.with_verdicts(table, now, facts_of(table).get("rewrites", {})) for now in fresh]
        same = {fact: value for fact, value in table.facts.items() if fact in but}
        fresh = [replace(now, key=table.key, constraints=table.constraints, facts=now.facts | same) for now in fresh]
        if fresh != [table]:
            raise TransientError(f"{table.full_name} was altered while it was being read.")

    def _explained(self, error: psycopg.Error, table: Table, columns: Sequence[Column], by_key: bool) -> Problem:
        if self.client.gave_way:
            return GaveWay(f"We stopped reading {table.full_name} to let a migration at the source go ahead.")
        if postgres.is_transient(error):
            return self.client.passing(table.full_name, error)
        self._require_unchanged(table)
        words = postgres.describe(error)
        columns = [*columns, *(table.column(id_) for id_ in (table.where.columns if table.where else ()))]
        if error.sqlstate == "42501":
            with self.client.errors():
                for problem in privileges.missing(self.client.side, [(table, columns)]):
                    return TableError(f"{problem.cause} The server says: {words}.", problem.remedy)
        for name in (table.schema, table.name, *(column.name for column in columns)):
            if (error.sqlstate or "")[:2] in ("42", "3F") and has_escapes(self.client.side, name):
                encoding = expected(self.client.side)
                cause = f"{table.full_name} cannot be read, because the name {name} is not valid {encoding}."
                return TableError(cause, "Rename it at the source, or exclude it under the name shown here.")
        if table.where and not (by_key and isinstance(error, psycopg.DataError) and self._can_filter(table)):
            return filters.failure(table, error)
        if by_key and isinstance(error, psycopg.DataError):
            return ReloadNeeded("a logged key is no longer a value of the key's type")
        return TableError(f"The source cannot read {table.full_name}: {words}.", "Mend that, or exclude the table.")

    def _can_filter(self, table: Table) -> bool:
        """Returns whether the filter fails on no row, which tells its errors from those of a logged key."""
        try:
            with self.connection.transaction(force_rollback=True):
                count = f"SELECT count(*) FROM {relation(table)} WHERE {filtered(table)}"
                self.connection.execute(f"{filters.search_path(table)}; {count}".encode())
        except psycopg.Error:
            return False
        return True

    def rows(self, table: Table, columns: Sequence[Column], selection: Selection = None) -> Iterator[pa.RecordBatch]:
        names, ids = ", ".join(f"t.{quote(column.name)}" for column in columns), [column.id for column in columns]
        select = f"SELECT {names} FROM {relation(table)} WHERE "
        if isinstance(selection, Keys) and _has_many_partitions(table):
            with self._reading(table, columns, by_key=True):
                # Else the server would scan a small partition once for each of its keys.
                self.connection.execute("SET LOCAL enable_seqscan = off")
                yield from postgres.copy_out(self.connection, one_by_one(table, selection.keys, names), ids)
            return
        if isinstance(selection, Keys) and (slices := self._slices(table, selection.keys)):
            with self._twin() as twins, self._reading(table, columns, by_key=True):
                queries = [select + filtered(table, test) for test in slices]
                yield from copy_in_parallel([self.connection, *twins], queries, ids)
            return
        with self._reading(table, columns, by_key=isinstance(selection, Keys)):
            for condition in self._conditions(table, selection):
                yield from postgres.copy_out(self.connection, select + filtered(table, condition), ids)

    def _slices(self, table: Table, keys: pa.Table) -> list[str]:
        """Splits many keys into several conditions, so that two sessions can share the work.

        Returns none if two texts can be the same key, since a row would then come twice. Returns none without an index
        either, since each slice would cost a scan.
        """
        first, *others = table.key_columns
        if len(keys) < 2 * SLICE_KEYS or others or self.client.subscription.max_parallel_reads < 2:
            return []
        if first.type.kind not in (Kind.INTEGER, Kind.UUID) or filters.search_path(table):
            return []
        with self.client.errors():
            indexed = self.connection.execute(
                "SELECT FROM pg_index WHERE indrelid = %s AND indkey[0] = %s AND indisunique AND indisvalid "
                "AND indpred IS NULL",
                (catalog.oid_of(table), int(first.id)),
            ).rowcount
        texts = keys.column(0).combine_chunks()
        converted = typed(texts, first.type)
        if not indexed or converted.misfits is not None:
            return []
        ordered = pc.unique(converted.values if first.type.kind == Kind.INTEGER else texts).sort()
        return [among_rising(table, ordered.slice(start, SLICE_KEYS)) for start in range(0, len(ordered), SLICE_KEYS)]

    @contextmanager
    def _twin(self) -> Iterator[list[postgres.Connection]]:
        """Opens a second session in this snapshot, if the server has room for one."""
        with self.client.errors():
            [(name,)] = self.connection.execute("SELECT pg_export_snapshot()")
        with ExitStack() as stack:
            twins = []
            with suppress(psycopg.Error, Problem):
                twin = stack.enter_context(self.client.session())
                twin.execute(f"{_BEGIN}; SET TRANSACTION SNAPSHOT {literal(name)}".encode())
                twins.append(twin)
            yield twins

    def packed(
        self, table: Table, columns: Sequence[Column], range_: Range, mask: Mask | None = None
    ) -> Iterator[pa.RecordBatch] | None:
        frail = any(str(column.type).startswith(_FRAIL_IN_BINARY) for column in columns)
        if frail or is_unchecked(self.connection):
            return None
        masker = Masker(mask)
        return map(masker.masked, self._packed(table, columns, ", ".join(map(masker.selected, columns)), range_))

    def _packed(self, table: Table, columns: Sequence[Column], values: str, range_: Range) -> Iterator[pa.RecordBatch]:
        with self._reading(table, columns):
            condition = filtered(table, self._durably_within(table, range_))
            yield from postgres.copy_packed(
                self.connection, f"SELECT {values} FROM {relation(table)} WHERE {condition}"
            )

    def _conditions(self, table: Table, selection: Selection) -> Iterator[str]:
        match selection:
            case Keys(keys):
                yield among(table, keys)
            case Range():
                yield self._durably_within(table, selection)
            case Parts():
                yield from parts.conditions(self.connection, table, selection.parts)
            case None:
                yield "true"

    def _durably_within(self, table: Table, range_: Range) -> str:
        # A crash could take back an asynchronous commit that we have staged, and no log entry would say so.
        self.client.slot().mark()
        return within(table, range_)

    def _number(self, query: str) -> int:
        [(number,)] = self.connection.execute(query.encode())
        return int(number or 0)

    def count(self, table: Table) -> int:
        with self._reading(table):
            return self._number(f"SELECT count(*) FROM {relation(table)} WHERE {filtered(table)}")

    def measure(self, table: Table) -> Size:
        with self._reading(table):
            leaves = f"FROM unnest('{{{','.join(facts_of(table)['leaves'])}}}'::oid[]) leaf"
            if compressed := timescale.compressed(table):
                # TABLESAMPLE skips compressed rows, and their size on disk says little of their size when read.
                rows = self._number(f"SELECT count(*) FROM {relation(table)} WHERE {filtered(table)}")
                stored = " + ".join(
                    f"(SELECT sum(pg_table_size(leaf)) FROM unnest('{{{','.join(map(str, oids))}}}'::oid[]) leaf)"
                    for oids in (facts_of(table)["leaves"], compressed)
                )
                return Size(rows, self._number(f"SELECT {stored}") + rows * (24 + 8 * len(table.columns)))
            heap = self._number(f"SELECT sum(pg_relation_size(leaf)) {leaves}")
            share = min(1, _SAMPLE_PAGES * _PAGE_BYTES / max(heap, 1)) if not table.unlogged else 1
            rows = self._number(f"SELECT count(*) FROM {relation(table)}{_sample(share)} WHERE {filtered(table)}")
            return Size(round(rows / share), self._number(f"SELECT sum(pg_table_size(leaf)) {leaves}"))

    def split(self, table: Table, size: Size, pieces: int) -> list[Bound]:
        # Whole pages are sampled, and neighbours on a page are often neighbours in the key: take many of them.
        share = 50 * pieces * _PAGE_BYTES / max(size.bytes, 1) + 1_000 / max(size.rows, 1)
        return self._quantiles(table, Range(None, None), share, pieces)

    def middle(self, table: Table, range_: Range) -> Bound | None:
        share = 2 * _SAMPLE_PAGES * _PAGE_BYTES / max(self.measure(table).bytes, 1)
        return next(iter(self._quantiles(table, range_, share, 2)), None)

    def _quantiles(self, table: Table, range_: Range, share: float, pieces: int) -> list[Bound]:
        columns = ordering(table)
        values = ", ".join(value_of(table, column) for column in columns)
        tests = [f"({within(table, range_)})", *(f"t.{quote(column.name)} IS NOT NULL" for column in columns)]
        if timescale.compressed(table):
            tests, share = [*tests, f"random() < {share:.12f}"], 1
        order = ", ".join(str(n + 1) for n in range(len(columns)))
        sampled = relation(table) + _sample(share)
        query = f"SELECT DISTINCT {values} FROM {sampled} WHERE {filtered(table, ' AND '.join(tests))} ORDER BY {order}"
        with self._reading(table):
            batches = list(postgres.copy_out(self.connection, query, [column.id for column in columns]))
        if not batches:
            return []
        sample = pa.Table.from_batches(batches)
        for id_ in sample.column_names:
            if (invalid := not_utf8(sample[id_].combine_chunks())) is not None:
                sample = sample.filter(pc.invert(invalid))
        picks = sorted({len(sample) * n // pieces for n in range(1, pieces)} - {0})
        return [tuple(row.values()) for row in sample.take(pa.array(picks, pa.int64())).to_pylist()]


def _has_many_partitions(table: Table) -> bool:
    """Returns whether a list of keys would be tried on many partitions, though each key can be in only one."""
    facts = facts_of(table)
    return facts["kind"] == "p" and len(facts["leaves"]) >= MANY_PARTITIONS and list(table.key) == facts["unique"]


def _sample(share: float) -> str:
    return f" TABLESAMPLE SYSTEM ({share * 100:.10f})" if share < 1 else ""
