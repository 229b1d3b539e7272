"""Reads changed keys from the CD tables that SQL Replication's Capture program fills."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import pyarrow as pa
import sqlalchemy as sa

from airflow_ddl_provider.drivers import db2, generic, literal, quote
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import widens
from airflow_ddl_provider.rows.values import STRING
from airflow_ddl_provider.sources.db2 import statements

_RETENTION_MINUTES = 10_080
"""Capture's default."""
_OR_COMPARE = "or set capture='compare' to have the tables read whole in each cycle."


@dataclass(frozen=True)
class Registration:
    """A row of IBMSNAP_REGISTER."""

    cd_schema: str
    cd_name: str
    state: str
    splits_updates: bool
    skips_other_columns: bool
    before_prefix: str
    oldest: bytes
    """Changes up to here may be missing: Capture began here."""
    newest: bytes

    @property
    def cd(self) -> str:
        return quote(self.cd_schema, self.cd_name)


def sequence(value: Any) -> bytes:
    return bytes(value or b"")


CapturePosition = TypedDict("CapturePosition", {"commit": str, "at": NotRequired[str], "in": str})
"""Db2's `LogPosition`: a commit sequence in hex, the time at which Capture reached it, and Capture's schema."""


class Capture:
    def __init__(self, catalog: db2.Db2Catalog, extra: Mapping[str, Any]) -> None:
        self.catalog, self.extra = catalog, extra

    @cached_property
    def schema(self) -> str:
        if self.catalog.platform == db2.IBM_I:
            raise SetupError(
                "On IBM i Capture keeps a position for each journal, which we cannot follow.",
                "Set capture='compare' to have the tables read whole in each cycle.",
            )
        schemas = sorted(entry.schema for entry in self.catalog.tables("TABLE_NAME = 'IBMSNAP_REGISTER'"))
        if (chosen := self.extra.get("capture_schema", schemas[0] if len(schemas) == 1 else None)) in schemas:
            return str(chosen)
        if not schemas:
            raise SetupError(
                "The Db2 source has no table IBMSNAP_REGISTER, so there are no CD tables to take changed keys from.",
                f"Set up SQL Replication's Capture program and register the tables, {_OR_COMPARE}",
            )
        raise SetupError(
            f"The Db2 source has these Capture schemas: {', '.join(schemas)}.",
            'Name one of them as "capture_schema" in the connection\'s extra.',
        )

    def control(self, name: str) -> str:
        return quote(self.schema, f"IBMSNAP_{name}")

    def own_tables(self) -> set[tuple[str, str]]:
        """Returns the CD tables. They often lie beside their source tables, and no wildcard may match them."""
        return set(self.catalog.query(f"SELECT PHYS_CHANGE_OWNER, PHYS_CHANGE_TABLE FROM {self.control('REGISTER')}"))

    def registration(self, table: Table) -> Registration | None:
        rows = self.catalog.query(
            "SELECT PHYS_CHANGE_OWNER, PHYS_CHANGE_TABLE, STATE, CHG_UPD_TO_DEL_INS, CHGONLY, BEFORE_IMG_PREFIX, "
            f"CD_OLD_SYNCHPOINT, CD_NEW_SYNCHPOINT FROM {self.control('REGISTER')} "
            "WHERE SOURCE_OWNER = ? AND SOURCE_TABLE = ? AND SOURCE_VIEW_QUAL = 0 AND PHYS_CHANGE_TABLE IS NOT NULL",
            table.schema,
            table.name,
        )
        for schema, name, state, splits, skips, prefix, oldest, newest in rows:
            return Registration(
                schema, name, state, splits == "Y", skips == "Y", prefix or "", sequence(oldest), sequence(newest)
            )
        return None

    def coverage(self, table: Table, login: str) -> tuple[tuple[str, ...], tuple[str, str] | None]:
        """Returns the columns whose old values the CD table gives, and a fault if it misses some of the changes.

        The fault is a pair: a text for `Table.unlogged`, and the remedy.
        """
        registration = self.registration(table)
        if registration is None:
            enable = f"ALTER TABLE {statements.name_of(table)} DATA CAPTURE CHANGES"
            return (), ("not registered for Capture", f"Run {enable}; and register the table with ASNCLP,")
        if registration.state != "A":
            return (), ("registered for Capture but not active", "Have Capture start it, with a CAPSTART signal,")
        cd = self.catalog.table(registration.cd_schema, registration.cd_name)
        if cd is None:
            return (), (f"registered with a CD table {registration.cd} that is missing", "Register the table again,")
        try:
            self.touched(registration, b"", b"")
        except sa.exc.DBAPIError as error:
            self.catalog.connection.rollback()
            # A lock concerns this table alone, and reading its changes will meet it.
            if not generic.is_transient(error):
                fault = f"captured into {registration.cd}, which we cannot read ({generic.describe(error)})"
                return (), (fault, f"Run GRANT SELECT ON {registration.cd} TO {login};")
        held = {column.name: column.type for column in cd.columns}
        if registration.skips_other_columns and any(column.name not in held for column in table.columns):
            where = f"SOURCE_OWNER = {literal(table.schema)} AND SOURCE_TABLE = {literal(table.name)}"
            mend = f"Run UPDATE {self.control('REGISTER')} SET CHGONLY = 'N' WHERE {where}; and reinitialize Capture,"
            return (), ("registered with CHGONLY = 'Y' and a CD table that lacks some of its columns", mend)

        def gives(column: Column, name: str) -> bool:
            return name in held and widens(column.type, held[name])

        logged = tuple(
            column.id
            for column in table.columns
            if statements.can_look_up(column)
            and gives(column, column.name)
            and (
                registration.splits_updates
                or (registration.before_prefix and gives(column, registration.before_prefix + column.name))
            )
        )
        return logged, None

    def reached(self, max_lag: timedelta) -> tuple[bytes, datetime]:
        """Returns the commit up to which every CD table is complete, and its time."""
        # Other rows may hold the positions of CCD tables, which are another log's.
        [(synchpoint, at, now)] = self.catalog.query(
            f"SELECT MAX(SYNCHPOINT), MAX(SYNCHTIME), CURRENT TIMESTAMP FROM {self.control('REGISTER')} "
            "WHERE GLOBAL_RECORD = 'Y'"
        )
        # A Capture that has stopped looks like a source in which nothing changes.
        if at is None or now - at > max_lag:
            raise SetupError(
                f"Capture has read the log only up to {at}, more than max_lag ago." if at else "Capture has never run.",
                f"Start the Capture program of schema {self.schema}, {_OR_COMPARE}",
            )
        return sequence(synchpoint), at

    def _changed(self, registration: Registration) -> str:
        return f"FROM {registration.cd} T WHERE T.IBMSNAP_COMMITSEQ > ? AND T.IBMSNAP_COMMITSEQ <= ?"

    def touched(self, registration: Registration, low: bytes, high: bytes) -> bool:
        return bool(self.catalog.query(f"SELECT 1 {self._changed(registration)} FETCH FIRST 1 ROW ONLY", low, high))

    def keys(self, table: Table, registration: Registration, low: bytes, high: bytes) -> Iterator[pa.Table]:
        """Yields every key that a row had before or after a commit between `low` and `high`."""
        key = table.key_columns
        for prefix in [""] if registration.splits_updates else ["", registration.before_prefix]:
            # Before-images are NULL in the row of an insert.
            images = ", ".join(statements.selected(column, prefix + column.name) for column in key)
            query = f"SELECT DISTINCT {images} {self._changed(registration)} {db2.READ_ONLY}"
            for chunk in generic.columns_of(self.catalog.connection.exec_driver_sql(query, (low, high))):
                texts = map(statements.texts, key, chunk)
                yield pa.table({c.id: pa.array(t, STRING) for c, t in zip(key, texts, strict=True)}).drop_null()

    def gap(self, table: Table, low: bytes, at: str | None) -> bool:
        """Returns whether rows after `low` may have left the CD table. `at` is the time of `low`.

        Call it after reading the CD table, because Capture prunes at any time.
        """
        registration = self.registration(table)
        if registration is None or registration.oldest > low:
            return True
        if registration.newest <= low:
            return False
        # Capture prunes, oldest first, what all of the table's subscription sets have applied.
        [(applied,)] = self.catalog.query(
            f"SELECT MIN(S.SYNCHPOINT) FROM {self.control('PRUNE_SET')} S JOIN {self.control('PRUNCNTL')} C "
            "ON C.TARGET_SERVER = S.TARGET_SERVER AND C.APPLY_QUAL = S.APPLY_QUAL AND C.SET_NAME = S.SET_NAME "
            "WHERE C.SOURCE_OWNER = ? AND C.SOURCE_TABLE = ? AND C.SYNCHPOINT IS NOT NULL",
            table.schema,
            table.name,
        )
        return (sequence(applied) > low or self._has_aged(at)) and not self.touched(registration, b"", low)

    def _has_aged(self, at: str | None) -> bool:
        """Returns whether a time is past Capture's retention limit, after which it prunes rows, applied or not."""
        [(minutes, now)] = self.catalog.query(
            f"SELECT MIN(RETENTION_LIMIT), CURRENT TIMESTAMP FROM {self.control('CAPPARMS')}"
        )
        return at is not None and now - datetime.fromisoformat(at) > timedelta(minutes=minutes or _RETENTION_MINUTES)
