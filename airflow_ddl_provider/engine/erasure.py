"""Erases all that is held of some rows, beyond what the source shows now.

Everything is read and checked before anything changes. Each later step can run twice, so a killed call is repeated.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.engine import removal, requests, stamps
from airflow_ddl_provider.engine.context import Context, isolate_errors
from airflow_ddl_provider.engine.row_search import RowSearch
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.erasure import Erasure
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.layout import Role, SchemaUpdate, TableLayout, TargetColumn
from airflow_ddl_provider.model.options import WITNESS
from airflow_ddl_provider.model.schema import OWN_PREFIX, ResyncReason, Table
from airflow_ddl_provider.model.states import Severity, now
from airflow_ddl_provider.model.sync_columns import TIME, commit_time
from airflow_ddl_provider.rows.keys import listed_keys
from airflow_ddl_provider.rows.matching import COMPARISON_KEY, comparable, comparison_key, with_comparison_key
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, arrow_type, canonical
from airflow_ddl_provider.targets.base import Target, Write


def record_named(session: LedgerSession, name: str) -> TableRecord:
    """Returns the record of exactly this table, even if it is no longer subscribed."""
    for record in session.records.values():
        if record.name == name and not record.unmatched:
            return record
    names = ", ".join(record.name for record in requests.select(session, name))
    raise InvalidRequest(f"{name} is not the name of one table.", f"Name one of these outright: {names}.")


def keyed_table(record: TableRecord) -> Table:
    """Returns the source table that the record's rows came from, with the key that they are held by."""
    table = record.stamp.source if record.stamp else record.load.table if record.load else record.seen
    if table is None or not table.key or (record.stamp and not record.stamp.layout.key):
        raise InvalidRequest(
            f"{record.name} has no key, so no row of it can be named.",
            "Change the rows at the source, run a cycle, and purge the table.",
        )
    if (seen := record.seen) is None or seen.id != table.id:
        return table
    # A stamp leaves out some details of how values compare.
    detailed = {(column.id, column.type): column for column in seen.columns}
    return replace(table, columns=tuple(detailed.get((c.id, c.type), c) for c in table.columns), facts=seen.facts)


def erase(context: Context, name: str, keys: object, actor: str) -> Erasure:
    given, target = listed_keys(keys), context.target
    if not given:
        raise InvalidRequest(f"No key of {name} was given, so nothing was erased.")
    if not target.readable:
        raise InvalidRequest(
            f"The SQL files may hold these rows of {name}, and a file that is published never changes.",
            "Erase the rows in the database that the files were run on, and delete the files that have been run.",
        )
    with context.lease() as session, isolate_errors(name):
        stamps.recover(context, session)
        record = record_named(session, name)
        search = RowSearch(context, record, keyed_table(record), given)
        write = _unchanged(context, session, record)
        layout = write.schema_update.after if write else None
        copies = _kept_copies(session, record)
        if layout:
            target.require_erasable(layout.identifier, copies, spared=True)
        search.require_valid(lenient=bool(copies))
        live = search.at_source(layout)
        backlog = search.in_backlog(session)
        erasure, in_copies = Erasure(record.name, len(given)), {}
        if write and layout:
            write, erasure = _with_rows(target, write, search.in_copy(layout), live, erasure)
            in_copies = {copy: found for copy in copies if (found := search.in_kept_copy(layout, copy))}
            search.in_history(layout)

        if search.vanished:
            # Should the table be back before a cycle has missed it, its copy would lack these rows.
            record.stop_following()
        elif record.followed_by == "compare" and (erasure.removed or erasure.rewritten):
            # Should the source's change be undone before the next cycle, its fingerprint would show nothing.
            session.add_resync(record, ResyncReason.TOUCHED)
        session.end_load(record)
        if write:
            removal.commit(context, session, record, write)
        if erasure.removed or erasure.rewritten:
            session.changed(record)
        _forget(session, record, search, backlog)
        removal.discard_staging(context, session, record)
        if layout:
            for copy, (columns, rows) in in_copies.items():
                target.remove_from_backup(layout.identifier, copy, columns, rows)
            target.erase_history(layout.identifier, list(in_copies))
        context.ledger.database.compact()
        removed_from_copies = sum(rows.rows for _, rows in in_copies.values())
        erasure = replace(
            erasure, removed_from_copies=removed_from_copies, unmatched=search.unmatched, similar=search.similar
        )
        session.add_event(record, "erased", erasure.summary, Severity.WARNING, actor=actor)
        session.flush()
        return erasure


def _unchanged(context: Context, session: LedgerSession, record: TableRecord) -> Write | None:
    """Returns a commit to the record's target table that changes nothing yet, or None before its first load."""
    if record.stamp is None:
        removal.require_no_copy(context, record)
        return None
    inspected, layout = removal.as_left(context, record, removal.located(context, session, record))
    update = SchemaUpdate(layout, layout, externally_managed=context.subscription.existing == "use")
    return Write(inspected, removal.next_stamp(record, layout), update, vacuum=True)


def _kept_copies(session: LedgerSession, record: TableRecord) -> list[str]:
    """Returns the names of the table's kept copies, with those of an earlier target table of the same name."""
    if record.stamp is None:
        return []
    prefix = f"{OWN_PREFIX}{record.stamp.layout.identifier.name}__kept_"
    earlier = (name for name in session.header.backup_tables if name.startswith(prefix))
    return list(dict.fromkeys([*record.stamp.backup_tables, *earlier]))


def _with_rows(target: Target, write: Write, held: Spool, live: Spool, erasure: Erasure) -> tuple[Write, Erasure]:
    """Makes the write remove the held rows that the source lacks, and leave the others only the source's values."""
    if not held.rows:
        return write, erasure
    layout = write.schema_update.after
    time = commit_time(layout, target, now(), [write.stamp.synced_at])
    old = with_comparison_key(pa.concat_batches(held), layout.key_columns)
    gone, restored, rewritten = old, Spool(), 0
    if live.rows:
        new = with_comparison_key(pa.concat_batches(live), layout.key_columns)
        match = pc.index_in(old[COMPARISON_KEY], new[COMPARISON_KEY])
        gone, old = old.filter(match.is_null()), old.filter(match.is_valid())
        rows, changed = _cleared(target, layout, old, new.take(match.drop_null()), time)
        # The unchanged ones are written too, since their files may hold the values of columns that were dropped.
        restored.add(rows.take(pc.index_in(pc.unique(old[COMPARISON_KEY]), old[COMPARISON_KEY])))
        rewritten = changed.true_count
    stamp = replace(write.stamp, synced_at=time, checksum=None) if len(gone) or rewritten else write.stamp
    write = replace(write, stamp=stamp, removed=Spool([gone.select(layout.key_labels)]), restored=restored)
    return write, replace(erasure, removed=len(gone), rewritten=rewritten)


def _cleared(
    target: Target, layout: TableLayout, old: pa.RecordBatch, new: pa.RecordBatch, time: datetime | None
) -> tuple[pa.RecordBatch, pa.Array]:
    """Returns the old rows with the source's values and no kept ones, and which of them that changes."""

    def constant(column: TargetColumn, text: pa.Array) -> pa.Array:
        return pa.repeat(target.encode(text, column.type).values[0], len(old)).cast(old[column.label].type)

    values = {column: old[column.label] for column in layout.columns}
    before = comparison_key([comparable(array, column.type) for column, array in values.items()])
    for column in layout.columns:
        if column.role == Role.REPLICATED:
            values[column] = new[column.label].cast(values[column].type)
        elif column.role == Role.KEPT or column in layout.marks:
            values[column] = constant(column, pa.array(["f" if column.sync == "deleted_flag" else None], STRING))
    changed = pc.not_equal(before, comparison_key([comparable(array, c.type) for c, array in values.items()]))
    if synced_at := layout.sync_column("synced_at"):
        fresh = constant(synced_at, canonical(pa.array([time], arrow_type(TIME)), TIME))
        values[synced_at] = pc.if_else(changed, fresh, values[synced_at])
    return pa.record_batch({column.label: array for column, array in values.items()}), changed


def _forget(session: LedgerSession, record: TableRecord, search: RowSearch, backlog: list[pa.Table] | None) -> None:
    """Takes the keys out of the ledger. `backlog` has the keys that must go on waiting, if any other is among them."""
    if backlog is not None:
        session.retire(record, lambda batch: batch.keys > 0)
        for keys in filter(len, backlog):
            session.add_keys(record, keys)
    if (seen := record.seen) and isinstance(witnesses := seen.facts.get(WITNESS), list):
        others = [key for key in witnesses if not search.is_gone(key)]
        record.remember(replace(seen, facts=seen.facts | {WITNESS: others}))
    session.forget_keys(record)
    session.flush()
