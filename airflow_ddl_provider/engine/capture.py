"""Adds what the source's log and fingerprints show to each table's backlog."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from airflow_ddl_provider.engine import appending, deployment, failover
from airflow_ddl_provider.engine.context import Context, TrackedTable
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.errors import SetupError, TransientError
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Severity, State
from airflow_ddl_provider.sources.base import LogSnapshot, Resync, RetainedLog, Snapshot

log = logging.getLogger(__name__)


def check_log(context: Context, session: LedgerSession) -> None:
    """Gives up the ledger's position if the log cannot be read from there, or is not wanted any more."""
    if context.subscription.capture == "log" and not context.source.has_log:
        raise SetupError(
            f"The source of subscription {session.name} has no log for us to read.",
            "Leave capture out, or set 'compare'.",
        )
    if session.header.position is None:
        return
    change_log = context.source.change_log
    if not (change_log and context.uses_log):
        cause = "it was followed by comparison for a time"
    elif cause := change_log.lost(session.header.position) or "":
        session.add_event(
            None, "log_lost", f"Changes may be missing: {cause}. Every table is reloaded.", Severity.CRITICAL
        )
    else:
        return
    session.header.position = None
    for record in session.records.values():
        if record.followed_by == "log":
            record.stop_following()
            if context.uses_log:
                session.add_resync(record, ResyncReason.RELOAD, cause)


def open_log(context: Context, session: LedgerSession, *, start: bool = True) -> None:
    """Prepares the log for reading, before the snapshot. Without `start`, it never creates a missing slot."""
    if session.header.position is None and not start:
        return
    change_log = context.source.change_log
    if context.uses_log and isinstance(change_log, RetainedLog):
        deployment.identify(context, session, change_log)
    old = session.header.position
    check_log(context, session)
    if old is not None and session.header.position is None and isinstance(change_log, RetainedLog):
        change_log.abandon(old)
    elif old is not None and isinstance(change_log, RetainedLog):
        failover.follow(session, change_log)
    if not start:
        session.flush()
    elif change_log and context.uses_log and session.header.position is None:
        session.flush()
        session.header.position = change_log.start(session.header.deployment or "")
        if isinstance(change_log, RetainedLog):
            deployment.report_stray_slots(session, change_log)
        session.flush()


def add_resyncs(context: Context, session: LedgerSession, tables: Iterable[TrackedTable]) -> list[TrackedTable]:
    """Adds the resyncs that the fingerprints call for. Returns the tables whose log entries matter."""
    watched = []
    for tracked in tables:
        record, before = tracked.record, tracked.record.seen
        if not (record.stamp or record.load or record.writing):
            continue
        continuous = before is not None and before.id == tracked.table.id and record.followed_by == tracked.capture
        if tracked.capture == "compare":
            if not (before and continuous and context.source.unchanged(before, tracked.table)):
                session.add_resync(record, ResyncReason.TOUCHED)
        elif before and continuous:
            _add_each(session, tracked, context.source.resyncs(before, tracked.table))
            if before.key != tracked.table.key:
                session.retire(record, lambda batch: batch.keys > 0)
                session.add_resync(record, ResyncReason.RELOAD, "the key changed")
        elif record.load or not session.resyncs(record, ResyncReason.RELOAD):
            replaced = before is not None and before.id != tracked.table.id
            cause = "another table now has this name" if replaced else "its changes were not followed for a time"
            session.add_resync(record, ResyncReason.RELOAD, cause)
        if tracked.capture == "log" and continuous and not _superseded(session, tracked):
            watched.append(tracked)
    return watched


def _superseded(session: LedgerSession, tracked: TrackedTable) -> bool:
    """Returns whether a reload is owed that has not begun. It will read every row anyway."""
    since = tracked.record.load.batch if tracked.record.load else 0
    return any(batch.number > since for batch in session.resyncs(tracked.record, ResyncReason.RELOAD))


def _add_each(session: LedgerSession, tracked: TrackedTable, resyncs: Iterable[Resync]) -> None:
    for resync in resyncs:
        if resync.column not in tracked.resolved.unread:
            session.add_resync(tracked.record, resync.resync_reason, resync.detail)


def capture(context: Context, session: LedgerSession, snapshot: Snapshot, tables: Sequence[TrackedTable]) -> None:
    """Reads the log up to the snapshot, into the ledger."""
    watched = {tracked.table.id: tracked for tracked in add_resyncs(context, session, tables)}
    if context.source.has_ids:
        # Each piece of the log stores the records, whose bindings already hold the column ids of the present table.
        _follow(each for each in tables if not each.record.seen or each.record.seen.id != each.table.id)
    if session.header.position is not None:
        assert isinstance(snapshot, LogSnapshot)
        pairs = [(tracked.record.seen or tracked.table, tracked.table) for tracked in watched.values()]
        snapshot.keep_inserts(appending.candidates(session, watched.values()))
        for batch in snapshot.changes(session.header.position, pairs):
            for id_, resyncs in batch.notes.items():
                _add_each(session, watched[id_], resyncs)
            for id_, keys in batch.keys.items():
                if not _superseded(session, watched[id_]):
                    session.add_keys(watched[id_].record, keys)
                    _cap(context, session, watched[id_])
            if batch.advice:
                session.add_event(None, "note", batch.advice, Severity.WARNING)
            session.header.position = batch.position
            if not batch.last:
                session.flush()
    _follow(tables)
    session.flush()


def _follow(tables: Iterable[TrackedTable]) -> None:
    for tracked in tables:
        tracked.record.follow(tracked.resolved.storable(tracked.table), tracked.capture)


@contextmanager
def confirming(context: Context, session: LedgerSession) -> Iterator[None]:
    """Confirms the ledger's position to the source in a thread. The enclosed work must not use the source."""
    change_log = context.source.change_log
    if session.header.position is None:
        yield
        return
    if not isinstance(change_log, RetainedLog):
        yield
        session.header.retained_bytes = None
        return
    with ThreadPoolExecutor(1, thread_name_prefix="ddl-confirm") as pool:
        confirmed = pool.submit(change_log.confirm, session.header.position)
        yield
    try:
        confirmed.result()
        session.header.retained_bytes = change_log.retained_bytes(session.header.position)
    except TransientError as error:
        log.warning("The source keeps its log until the next cycle. %s", error)


def _cap(context: Context, session: LedgerSession, tracked: TrackedTable) -> None:
    record, cap = tracked.record, context.settings.backlog_max_keys
    if record.state != State.LOADING and sum(batch.keys for batch in session.backlog[record.uid]) > cap:
        session.retire(record, lambda batch: batch.keys > 0)
        session.add_resync(record, ResyncReason.RELOAD, f"more than {cap:,} changed keys were waiting")
