"""Reads Db2's catalog, rows and changed keys. Db2 has no snapshots: each read sees what is committed by then."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import sqlalchemy as sa

from airflow_ddl_provider.drivers import db2, generic, quote
from airflow_ddl_provider.model.column_patterns import catches
from airflow_ddl_provider.model.errors import TableError, TransientError
from airflow_ddl_provider.model.options import WITNESS, witness_digest
from airflow_ddl_provider.model.schema import Column, ResyncReason, Table, Trait
from airflow_ddl_provider.rows.matching import distinct
from airflow_ddl_provider.sources.base import (
    Bound,
    ChangeBatch,
    Keys,
    LogSnapshot,
    Range,
    Resync,
    Selection,
    Size,
)
from airflow_ddl_provider.sources.db2 import statements
from airflow_ddl_provider.sources.db2.capture import Capture, CapturePosition, Registration
from airflow_ddl_provider.sources.db2.statements import name_of
from airflow_ddl_provider.sources.scanning import ScanningSnapshot, ScanningSource

KEYS_PER_STATEMENT = 200
WITNESSES = 16
_FIRST = "FETCH FIRST 1 ROW ONLY"


class Db2Snapshot(ScanningSnapshot, LogSnapshot):
    def __init__(self, source: ScanningSource, connection: sa.Connection) -> None:
        super().__init__(source, connection)
        self.db2 = db2.Db2Catalog(source.endpoint, connection)
        self.capture = Capture(self.db2, source.endpoint.fields.get("extra", {}))
        subscription = source.subscription
        self.wants_log = subscription.capture != "compare" or any(
            options.capture == "log" for options in subscription.overrides.values()
        )

    def listing(self) -> list[Table]:
        with self.catalog():
            entries = self.db2.tables()
            own = self.capture.own_tables() if self.wants_log else set()
        return [
            Table(f"{e.schema}.{e.name}", e.schema, e.name, (), wildcard=e.is_table and (e.schema, e.name) not in own)
            for e in entries
        ]

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        described = []
        for table in tables:
            with self.catalog():
                if (entry := self.db2.table(table.schema, table.name)) is None:
                    continue
                facts: dict[str, Any] = {"created": entry.created, "altered": entry.altered, "version": entry.version}
                facts["born"] = [[column.id, at] for column, at in zip(entry.columns, entry.born, strict=True)]
                table = replace(table, columns=entry.columns, key=entry.key, comment=entry.comment, facts=facts)
                if all(map(statements.can_look_up, table.key_columns)):
                    facts["primary"] = list(table.key)
                if self.wants_log:
                    table = self._captured(table) if entry.is_table else replace(table, unlogged="a view")
            captured = self.wants_log and not table.unlogged
            described.append(self._sampled(table, known.get(table.id)) if captured else table)
        return described

    def _captured(self, table: Table) -> Table:
        logged, fault = self.capture.coverage(table, self.source.login)
        if fault:
            return replace(table, logged=(), unlogged=fault[0], facts=table.facts | {"remedy": fault[1]})
        return replace(table, logged=logged, unlogged=None)

    def _sampled(self, table: Table, before: Table | None) -> Table:
        """Adds what only the rows can tell: which new columns are still empty, and a sample of the first rows."""
        # What is written to a column after it was found empty is in the CD table, so once is enough.
        empty = {column.id: column.initial_default_known for column in (before or table).columns}
        try:
            with self.briefly():
                columns = [
                    replace(c, initial_default_known=empty[c.id] if c.id in empty else self._is_empty(table, c))
                    for c in table.columns
                ]
                witness = self._witness(table)
        except sa.exc.DBAPIError:
            # Reading its rows will meet the same obstacle, and report it for this table alone.
            return replace(table, facts=table.facts | {WITNESS: before.facts.get(WITNESS) if before else None})
        return replace(table, columns=tuple(columns), facts=table.facts | {WITNESS: witness})

    def _is_empty(self, table: Table, column: Column) -> bool:
        filled = f"SELECT 1 FROM {name_of(table)} T WHERE T.{quote(column.name)} IS NOT NULL AND"
        return column.nullable and not any(
            self.db2.query(f"{filled} {condition} {_FIRST}", *parameters)
            for condition, parameters in self._conditions(table, None)
        )

    def _witness(self, table: Table) -> list[dict[str, str | None]] | str:
        """Returns the first keys, or the first row's digest if keys cannot be looked up or might be excluded."""
        overrides = self.source.subscription.overrides.values()
        # The ledger would keep the keys of rows that a filter leaves out.
        may_keep = table.keys_logged and not any(options.where for options in overrides)
        if may_keep and not (any(o.key is not None for o in overrides) and any(o.protects for o in overrides)):
            key = table.key_columns
            rest = f"{name_of(table)} T ORDER BY {_names(key)} FETCH FIRST {WITNESSES} ROWS ONLY"
            return [dict(zip(table.key, row, strict=True)) for row in self._keys(key, rest)]
        hidden = {name for options in overrides for name in options.protected}
        columns = [c for c in table.columns if not catches(hidden, c.name) and Trait.LARGE_OBJECT not in c.traits]
        rows = list(self._select(columns, f"{name_of(table)} T {_FIRST}")) if columns else []
        return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]

    def _keys(self, key: Sequence[Column], rest: str, *parameters: Any) -> list[Bound]:
        return [row for chunk in self._select(key, rest, *parameters) for row in zip(*chunk, strict=True)]

    def _select(self, columns: Sequence[Column], rest: str, *parameters: Any) -> Iterator[list[list[str | None]]]:
        query = f"SELECT {', '.join(map(statements.selected, columns))} FROM {rest} {db2.READ_ONLY}"
        for chunk in generic.columns_of(self.connection.exec_driver_sql(query, parameters)):
            yield list(map(statements.texts, columns, chunk))

    def scan(self, table: Table, columns: Sequence[Column], selection: Selection) -> Iterator[list[list[str | None]]]:
        key = [place for place, column in enumerate(columns) if column.id in table.key]
        given: set[tuple[str | None, ...]] = set()
        for condition, parameters in self._conditions(table, selection):
            with self.briefly():
                chunks = self._select(columns, f"{name_of(table)} T WHERE {condition}", *parameters)
                yield from _not_yet_given(chunks, key, given) if isinstance(selection, Keys) else chunks

    def _conditions(self, table: Table, selection: Selection) -> Iterator[tuple[str, list[Any]]]:
        for condition, parameters in self._key_conditions(table, selection):
            yield table.restricted(condition, lambda name: f"T.{quote(name)}"), parameters

    def _key_conditions(self, table: Table, selection: Selection) -> Iterator[tuple[str, list[Any]]]:
        key = table.key_columns
        if isinstance(selection, Keys):
            for batch in selection.keys.to_batches(KEYS_PER_STATEMENT):
                if batch.num_rows:
                    yield statements.among(key, list(zip(*(c.to_pylist() for c in batch.columns), strict=True)))
            return
        low, high = (selection.low, selection.high) if isinstance(selection, Range) else (None, None)
        for stretch in self.stretches(table, partial(self._beyond, table, high), low, high):
            yield statements.between(key, *stretch)

    def _beyond(self, table: Table, high: Bound | None, low: Bound | None, rows: int) -> Bound | None:
        key = table.key_columns
        (condition, parameters), names = statements.between(key, low, high), _names(key)
        # OFFSET would need Db2 12 on z/OS.
        first = f"SELECT {names} FROM {name_of(table)} T WHERE {condition} ORDER BY {names}"
        rest = f"{_numbered(key, f'({first} FETCH FIRST {rows + 1} ROWS ONLY)')} WHERE DDL_ROW = {rows + 1}"
        return next(iter(self._keys(key, rest, *parameters)), None)

    def count(self, table: Table) -> int:
        with self.reading(table):
            return sum(
                int(self.db2.query(f"SELECT COUNT_BIG(*) FROM {name_of(table)} T WHERE {condition}", *parameters)[0][0])
                for condition, parameters in self._conditions(table, None)
            )

    def split(self, table: Table, size: Size, pieces: int) -> list[Bound]:
        key, step = table.key_columns, max(1, size.rows // pieces)
        bounds: list[Bound] = []
        passed = 0
        with self.reading(table):
            for condition, parameters in self._conditions(table, None):
                rows = f"(SELECT {_names(key)} FROM {name_of(table)} T WHERE {condition})"
                rest = f"{_numbered(key, rows)} WHERE MOD(DDL_ROW + {passed}, {step}) = 0 ORDER BY DDL_ROW"
                bounds += self._keys(key, rest, *parameters)
                passed += int(self.db2.query(f"SELECT COUNT_BIG(*) FROM {rows} T", *parameters)[0][0])
        return [bound for bound in bounds[: pieces - 1] if None not in bound]

    def probe(self, table: Table) -> None:
        self.db2.query(f"SELECT 1 FROM {name_of(table)} WHERE 1 = 0")

    def grant(self, table: Table) -> str:
        return f"GRANT SELECT ON {name_of(table)} TO {self.source.login}"

    def reached(self) -> CapturePosition:
        with self.catalog():
            commit, at = self.capture.reached(self.source.subscription.max_lag)
            return {"commit": commit.hex(), "at": at.isoformat(), "in": self.capture.schema}

    def changes(self, position: CapturePosition, watched: Sequence[tuple[Table, Table]]) -> Iterator[ChangeBatch]:
        reached = self.reached()
        low, high = bytes.fromhex(position["commit"]), bytes.fromhex(reached["commit"])
        for before, table in watched:
            try:
                with self.reading(table):
                    yield from self._changes(before, table, position, low, high)
            except TableError as problem:
                # The position moves on for the other tables, so this one must be read whole.
                yield ChangeBatch(position, notes={table.id: [Resync(ResyncReason.RELOAD, problem.cause.rstrip("."))]})
            except TransientError as problem:
                yield ChangeBatch(position, notes={table.id: [Resync(ResyncReason.TOUCHED, problem.cause.rstrip("."))]})
        yield ChangeBatch(reached, last=True)

    def _changes(
        self, before: Table, table: Table, position: CapturePosition, low: bytes, high: bytes
    ) -> Iterator[ChangeBatch]:
        registration, notes = self.capture.registration(table), []
        if registration and table.keys_logged:
            for keys in self.capture.keys(table, registration, low, high):
                if keys.num_rows:
                    yield ChangeBatch(position, {table.id: distinct(keys)})
        elif registration and self.capture.touched(registration, low, high):
            notes.append(Resync(ResyncReason.TOUCHED))
        emptied = registration and not notes and self._may_have_been_emptied(before, table, registration, low, high)
        if self.capture.gap(table, low, position.get("at")):
            notes.append(
                Resync(ResyncReason.RELOAD, "its CD table was pruned, or its capture begun, after our position")
            )
        elif emptied:
            notes.append(Resync(ResyncReason.TOUCHED, "rows may have gone with no trace in the CD table"))
        if notes:
            yield ChangeBatch(position, notes={table.id: notes})

    def _may_have_been_emptied(
        self, before: Table, table: Table, registration: Registration, low: bytes, high: bytes
    ) -> bool:
        """Returns whether a TRUNCATE or LOAD REPLACE may have run. Neither leaves a row in the CD table.

        They are ruled out if the sampled rows that the CD table does not mention are still there.
        """
        witnesses, now = before.facts.get(WITNESS), table.facts.get(WITNESS)
        if not witnesses:
            return False
        if not isinstance(witnesses, list) or not set(witnesses[0]) <= set(table.logged):
            return witnesses not in (now, witness_digest(now))
        keyed = replace(table, key=tuple(witnesses[0]))
        key, untouched = keyed.key_columns, {tuple(witness.values()) for witness in witnesses}
        for keys in self.capture.keys(keyed, registration, low, high):
            untouched -= set(zip(*keys.to_pydict().values(), strict=True))
        if not untouched or witnesses == now:
            return not untouched
        condition, parameters = statements.among(key, list(untouched))
        return len(self._keys(key, f"{name_of(table)} T WHERE {condition}", *parameters)) < len(untouched)


def _names(columns: Sequence[Column]) -> str:
    return ", ".join(f"T.{quote(column.name)}" for column in columns)


def _not_yet_given(
    chunks: Iterator[list[list[str | None]]], key: Sequence[int], given: set[tuple[str | None, ...]]
) -> Iterator[list[list[str | None]]]:
    """Drops the rows that an earlier statement gave. Db2 takes two keys such as 'a' and 'a ' for equal."""
    found: list[tuple[str | None, ...]] = []
    for chunk in chunks:
        keys = list(zip(*(chunk[place] for place in key), strict=True))
        found += keys
        yield [list(compress(texts, (one not in given for one in keys))) for texts in chunk]
    given.update(found)


def _numbered(key: Sequence[Column], rows: str) -> str:
    return f"(SELECT {_names(key)}, ROW_NUMBER() OVER (ORDER BY {_names(key)}) AS DDL_ROW FROM {rows} T) T"
