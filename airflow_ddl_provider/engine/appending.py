"""Adds a keyless table's new rows to its copy straight from the log, which spares a comparison.

Those rows are what lies between two snapshots, so they count only if the copy equals the first, and only in the cycle
of the second. The backlog still says that the table was touched. Any later cycle therefore compares it.
"""

from __future__ import annotations

from collections.abc import Iterable

from airflow_ddl_provider.engine.context import TrackedTable
from airflow_ddl_provider.engine.reading import Reader
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.layout import Stamp
from airflow_ddl_provider.model.schema import Column, ResyncReason
from airflow_ddl_provider.rows.checksum import Checksum
from airflow_ddl_provider.rows.spool import Spool


def candidates(session: LedgerSession, watched: Iterable[TrackedTable]) -> dict[str, list[Column]]:
    """Returns by id the keyless tables whose copies equal the last snapshot, with the columns that they depend on.

    It must be called before the log is read.
    """
    return {
        tracked.table.id: [column for column in tracked.table.columns if column.id not in tracked.resolved.unread]
        for tracked in watched
        if not tracked.table.key
        and (record := tracked.record).stamp
        and not (session.backlog[record.uid] or record.writing or record.load or record.held)
    }


def read(session: LedgerSession, reader: Reader, old: Stamp) -> tuple[Spool, Checksum | None] | None:
    """Returns the rows to add and the copy's next checksum, or None if the table must be compared."""
    layout, backlog = reader.layout, session.backlog[reader.tracked.record.uid]
    if layout.key or [batch.resync_reason for batch in backlog] != [ResyncReason.TOUCHED]:
        return None
    checksum = Checksum.parse(old.checksum, layout)
    # Verify needs a checksum of just these columns, which one comparison brings back.
    if reader.conformer.target.readable and not (checksum and len(checksum.columns) == len(layout.replicated)):
        return None
    if (rows := reader.inserted()) is None:
        return None
    return rows, checksum and checksum + Checksum.of(rows, layout.replicated)
