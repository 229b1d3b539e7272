"""Bringing the ledger and the stamps in the target to agree."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.ledger.book import Book
from airflow_ddl_provider.ledger.records import Record, Version
from airflow_ddl_provider.model.errors import Problem, Retry, Trouble
from airflow_ddl_provider.model.layout import Found, Place, Stamp
from airflow_ddl_provider.model.options import is_matched
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.schema import Doubt
from airflow_ddl_provider.model.states import Severity, State

_STRANGE = "the target table's stamp is not the one that the ledger knows, so one of them was restored or lost"


def target_schemas(context: Context) -> list[str]:
    subscription = context.subscription
    with context.source.snapshot() as snapshot:
        matched = {table.schema for table in snapshot.listing() if is_matched(subscription, table)}
    schemas = [subscription.target_schema] if subscription.target_schema else matched
    return sorted({context.target.place(schema, "").schema for schema in schemas})


def survey(context: Context, book: Book) -> None:
    """A new ledger takes over the tables that an earlier one wrote: their stamps know what is excluded and kept."""
    header = book.header
    # The log is read even while the target is down. Planning asks again.
    with suppress(Problem):
        header.one_database = context.one_database
    for schema in list(header.unsurveyed) if header.surveyed else target_schemas(context):
        try:
            stamped = context.target.stamped(schema)
        except Trouble as trouble:
            header.unsurveyed[schema] = trouble.cause, trouble.remedy
        else:
            header.unsurveyed.pop(schema, None)
            _take_over(book, stamped)
    header.surveyed = True


def _take_over(book: Book, stamped: list[Found]) -> None:
    """The source's tables may have got records while the schema was closed. Those know less than the stamps."""
    by_name = {record.name: record for record in book.records.values() if not record.pattern}
    by_id = {record.seen.id: record for record in by_name.values() if record.seen}
    for found in stamped:
        if (stamp := found.stamp) is None or stamp.subscription != book.name:
            continue
        name = stamp.source.full_name
        known = [record for record in (by_name.get(name), by_id.get(stamp.source.id)) if record]
        if any(record.stamp or record.writing or record.load for record in known):
            continue
        lineage = replace(stamp.lineage, excluded_as=tuple(n for record in known for n in record.lineage.excluded_as))
        paused = any(record.paused for record in known)
        for uid in {record.uid for record in known} & book.records.keys():
            book.forget(book.records[uid])
        record = by_name[name] = book.add(Record(name, seen=stamp.source, lineage=lineage, paused=paused))
        if paused:
            book.move(record, State.SUSPENDED, "It was suspended before its target table was found.", "Resume it.")
        _adopt(book, record, found, stamp)


def _adopt(book: Book, record: Record, found: Found, stamp: Stamp) -> None:
    record.stamp, record.writing = _at(stamp, found.layout.place), None
    book.add_doubt(record, Doubt.RELOAD, _STRANGE)
    book.tell(record, "stamp_mismatch", f"A reload is owed: {_STRANGE}.", Severity.WARNING)


def _at(stamp: Stamp, place: Place) -> Stamp:
    return replace(stamp, layout=replace(stamp.layout, place=place))


def recover(context: Context, book: Book) -> None:
    """Before the snapshot: learn how the commits ended that the last cycle did not live to record."""
    for record in book.records.values():
        if record.writing:
            try:
                locate(context, book, record, record.writing)
            except Problem:
                # It has rolled forward, or its planning will meet the same obstacle and report it.
                continue


def locate(context: Context, book: Book, record: Record, default: Place) -> Found | None:
    """The record's target table. Raises Retry if the ledger had to roll forward: a snapshot must be newer than that."""
    known = record.stamp
    place = known.layout.place if known else default
    found = context.target.inspect(place)
    if record.writing and record.writing != place and not _is_of(record, found):
        moved = context.target.inspect(record.writing)
        found = moved if _is_of(record, moved) else found
    if found is None or (stamp := found.stamp) is None or stamp.subscription != book.name:
        return found
    if known and stamp.token == known.token:
        record.stamp = _at(known, found.layout.place)
    elif record.writing and stamp.table_uid == record.uid and stamp.parent == (known and known.token):
        book.tell(record, "recovered", "A commit that the ledger had not heard of was found in the target.")
        committed(book, record, stamp, None)
        book.changed(record)
        raise Retry(f"The ledger has caught up with {found.layout.place}.")
    else:
        _adopt(book, record, found, stamp)
    return found


def _is_of(record: Record, found: Found | None) -> bool:
    stamp = found.stamp if found else None
    return stamp is not None and (stamp.table_uid == record.uid or stamp.token == (record.stamp and record.stamp.token))


def committed(book: Book, record: Record, stamp: Stamp, plan: TablePlan | None) -> None:
    """Record that the target holds this stamp."""
    if record.stamp is None or stamp.version != record.stamp.version:
        changes, statements = (tuple(map(str, plan.changes)), plan.statements) if plan else ((), ())
        book.add_version(record, Version(stamp.version, stamp.source, changes, statements))
    record.stamp, record.writing = stamp, None
    book.retire(record, lambda batch: batch.number <= stamp.batch)
    if record.load and record.load.batch <= stamp.batch:
        book.end_load(record)
