"""Purges kept values, and tears a subscription down. Neither happens unless a person asks."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable
from dataclasses import replace

from airflow_ddl_provider.engine import deployment, loads, requests, stamps
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.ledger.records import new_id
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest, Problem, SetupError, TransientError, Unreachable
from airflow_ddl_provider.model.layout import InspectedTable, Role, SchemaUpdate, Stamp, TableIdentifier, TableLayout
from airflow_ddl_provider.model.options import resolve
from airflow_ddl_provider.model.reconciliation import Outcome, reconcile
from airflow_ddl_provider.model.states import Severity, State
from airflow_ddl_provider.model.sync_columns import former_names
from airflow_ddl_provider.targets.base import Write

log = logging.getLogger(__name__)


def losses(records: Iterable[TableRecord]) -> list[str]:
    """Returns a sentence for each table that says what a purge would erase."""
    sentences = []
    for record in records:
        if (stamp := record.stamp) is None:
            sentences.append(f"{record.name} loses whatever its first load has staged.")
            continue
        columns = [f"the kept column {column.name}" for column in stamp.layout.having(Role.KEPT)]
        copies = [f"the copy {backup_table}" for backup_table in stamp.backup_tables]
        sentences.append(f"{stamp.layout.identifier} loses {', '.join([*columns, *copies, 'every earlier version'])}.")
    return sentences


def purge(context: Context, patterns: Iterable[str] | str, actor: str, agreed: Collection[str] | None = None) -> None:
    """Erases what was kept of these tables. If one of them is refused, none is changed."""
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    with context.lease() as session:
        stamps.recover(context, session)
        records = requests.select(session, patterns)
        if agreed is not None:
            _require_agreed(context, session, records, agreed)
        uncopied = [record for record in records if record.stamp is None]
        for record in uncopied:
            if record.name in patterns or not _was_never_copied(context, record):
                require_no_copy(context, record, "Until then, purge the other tables by name." if records[1:] else "")
        writes = [(r, _prepare(context, session, r, r.name in patterns)) for r in records if r.stamp]
        for record in uncopied:
            # A first load, running or given up, may have staged values that the source no longer has.
            session.end_load(record)
            discard_staging(context, session, record)
        for record, write in writes:
            if write:
                _purge(context, session, record, write, actor)


def _require_agreed(
    context: Context, session: LedgerSession, records: Collection[TableRecord], agreed: Collection[str]
) -> None:
    for record in records:
        if record.stamp:
            # A restored ledger learns from the target's stamp what has been kept since.
            located(context, session, record)
    if unlisted := [loss for loss in losses(records) if loss not in agreed]:
        # The next list must show what we have learnt.
        session.flush()
        cause = f"Nothing was erased, because the list has changed since it was shown. Now {' '.join(unlisted)}"
        raise InvalidRequest(cause, "Run the command again.")


def require_no_copy(context: Context, record: TableRecord, otherwise: str = "") -> None:
    """Raises InvalidRequest if a table with no stamp may have a copy all the same, as after the ledger was restored."""
    if _was_never_copied(context, record):
        raise InvalidRequest(f"{record.name} has no copy: it was dropped or unsubscribed before its first commit.")
    if record.writing:
        raise _unfinished(record, otherwise)
    if (table := record.load.table if record.load else record.seen) is None:
        return
    resolved = resolve(context.subscription, table, record.bindings)
    found = context.target.inspect(context.target.identifier(resolved.schema, resolved.name))
    stamp = found.stamp if found else None
    if stamp and stamp.subscription == context.subscription.name and stamp.source.full_name == record.name:
        cause = f"The target has a copy of {record.name} that the ledger does not know, so nothing was erased."
        raise InvalidRequest(cause, "Run a cycle, after resuming the table if it is suspended. Then try again.")


def _was_never_copied(context: Context, record: TableRecord) -> bool:
    """Returns whether a table's first commit failed, and no cycle will try again because the table has left."""
    if not (record.writing and (record.hidden or record.state == State.DROPPED)):
        return False
    found = context.target.inspect(record.writing)
    return not (found and found.stamp and found.stamp.table_uid == record.uid)


def _unfinished(record: TableRecord, otherwise: str) -> InvalidRequest:
    """Returns the refusal for a first commit whose outcome is unknown, with what keeps a cycle from ending it."""
    cause = f"The first commit of {record.name} has not succeeded, so nothing was erased. {record.status().cause}"
    steps = (record.next_step, "Try again once a cycle has loaded it.", otherwise)
    return InvalidRequest(cause.strip(), " ".join(filter(None, steps)))


def _prepare(context: Context, session: LedgerSession, record: TableRecord, named: bool) -> Write | None:
    """Returns the commit that drops a table's kept columns, or raises the reason why it cannot be purged."""
    assert record.stamp is not None
    inspected = located(context, session, record)
    stamp, externally_managed = record.stamp, context.subscription.existing == "use"
    dropped = record.state == State.DROPPED
    if dropped and inspected is None:
        if not named:
            return None
        copies = (
            f"Drop its copies {', '.join(stamp.backup_tables)} too, if they are there." if stamp.backup_tables else ""
        )
        raise InvalidRequest(f"{record.name} is gone from the source, and its target table is gone too.", copies)
    inspected, before = as_left(context, record, inspected)
    kept = before.having(Role.KEPT)
    if dropped and named and not (kept or stamp.backup_tables):
        raise InvalidRequest(f"{record.name} has no kept column to purge.", _rows_stay(before.identifier))
    if kept and externally_managed:
        raise InvalidRequest(
            f"existing='use' forbids dropping {', '.join(column.name for column in kept)} from {before.identifier}.",
            "Drop those columns in the target, run a cycle, and purge again.",
        )
    after = replace(before, columns=tuple(column for column in before.columns if column not in kept))
    schema_update = SchemaUpdate(before, after, externally_managed=externally_managed)
    context.target.require_erasable(before.identifier, stamp.backup_tables)
    context.target.foresee(schema_update)
    return Write(inspected, next_stamp(record, after), schema_update, scrub=True)


def located(context: Context, session: LedgerSession, record: TableRecord) -> InspectedTable | None:
    assert record.stamp is not None
    return stamps.locate(context, session, record, record.stamp.layout.identifier)


def as_left(
    context: Context, record: TableRecord, inspected: InspectedTable | None
) -> tuple[InspectedTable, TableLayout]:
    """Returns the target table with its real layout. Raises InvalidRequest unless it is as our last commit left it."""
    stamp, outcome, externally_managed = record.stamp, Outcome(), context.subscription.existing == "use"
    ours = stamp and inspected and inspected.stamp and inspected.stamp.token == stamp.token
    layout = reconcile(stamp, inspected, externally_managed, outcome) if inspected and ours else None
    # A new stamp would vouch for whatever someone else has done to the table.
    if inspected is None or layout is None or inspected.disturbed or outcome.changes:
        remedy = f"{'Resume it, run' if record.paused else 'Run'} a cycle, then try again."
        if record.hidden or record.state == State.DROPPED:
            remedy = "No cycle writes it any more, so change it by hand, or drop it with its kept copies."
        raise InvalidRequest(f"The target table of {record.name} is not as we left it.", remedy)
    return inspected, layout


def next_stamp(record: TableRecord, layout: TableLayout) -> Stamp:
    """Returns the stamp of a commit that applies nothing of the backlog."""
    stamp = record.stamp
    assert stamp is not None
    new = replace(stamp, table_uid=record.uid, token=new_id(), parent=stamp.token, batch=0, layout=layout)
    return replace(new, former_names=former_names(stamp, layout))


def commit(context: Context, session: LedgerSession, record: TableRecord, write: Write) -> None:
    """Commits outside a cycle, and gives up the table's load, whose staging area may hold what is being removed."""
    session.end_load(record)
    record.begin_commit(write.schema_update.after.identifier, write.stamp.token)
    session.flush()
    context.target.commit(write)
    stamps.committed(session, record, write.stamp, None)


def discard_staging(context: Context, session: LedgerSession, record: TableRecord) -> None:
    """Removes the staging areas of abandoned loads, and raises if one stays."""
    # The ledger must know that a load is given up before its files go.
    session.flush()
    problems = loads.discard_orphaned_staging(context, session)
    session.flush()
    if problems:
        raise TransientError(
            f"A load's staging area could not be removed from the target, and may hold values of {record.name}. "
            f"{problems[0].cause}",
            problems[0].remedy or "Try again.",
        )


def _rows_stay(identifier: TableIdentifier) -> str:
    return f"It is gone from the source, so its last rows stay in {identifier}. To erase those, drop that table."


def _purge(context: Context, session: LedgerSession, record: TableRecord, write: Write, actor: str) -> None:
    identifier = write.schema_update.after.identifier
    commit(context, session, record, write)
    columns = ", ".join(column.name for column in write.schema_update.removed)
    try:
        discard_staging(context, session, record)
        context.target.erase(identifier, write.stamp.backup_tables)
    except Problem as problem:
        if columns:
            message = f"Dropped these kept columns from {identifier}, but their values remain: {columns}. {problem}"
            session.add_event(record, "purged", message, Severity.WARNING, actor=actor)
            session.flush()
        raise
    what = f"every earlier version, and these kept columns: {columns}" if columns else "every earlier version"
    message = f"Purged from {identifier} {what}."
    if record.state == State.DROPPED:
        message = f"{_rows_stay(identifier)} Only this was erased: {what}."
    session.add_event(record, "purged", message, Severity.WARNING, actor=actor)
    session.flush()


def teardown(context: Context) -> None:
    with context.lease() as session:
        deployment.drop_slot(context, session)
        for record in session.records.values():
            session.end_load(record)
            session.abandon_creations(record)
        problems = loads.discard_orphaned_staging(context, session)
        # Only the ledger knows the staging areas. But a target that is gone for good must not keep the subscription.
        if refusals := [problem for problem in problems if not isinstance(problem, (SetupError, Unreachable))]:
            session.flush()
            raise InvalidRequest(
                f"The source's log is released, but subscription {session.name} is not forgotten yet, because a load's "
                f"staging area could not be removed from the target. {refusals[0].cause}",
                f"{refusals[0].remedy or ''} Then tear down again.".strip(),
            )
        if problems:
            log.warning("The target cannot be reached, so nothing will remove what unfinished loads have staged in it.")
        session.erase()
