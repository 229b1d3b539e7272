"""What people ask of tables. A request waits in the ledger until a holder of the lease takes it up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from airflow_ddl_provider.ledger.book import Book
from airflow_ddl_provider.ledger.records import Record, Request, Verb
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import Busy, Refused
from airflow_ddl_provider.model.options import suggestion
from airflow_ddl_provider.model.schema import Doubt
from airflow_ddl_provider.model.states import Severity, State
from airflow_ddl_provider.model.subscription import matching

_MARKS = {Verb.MARK_ERROR: State.ERROR, Verb.MARK_REFRESH_REQUIRED: State.REFRESH_REQUIRED}


def select(book: Book, patterns: Iterable[str] | str) -> list[Record]:
    """The subscribed tables with these names, or that match these wildcards."""
    records = {record.name: record for record in book.records.values() if not (record.hidden or record.pattern)}
    chosen: dict[str, Record] = {}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        names = [pattern] if pattern in records else [name for name in sorted(records) if matching(name, [pattern])]
        if not names:
            raise Refused(
                f"Subscription {book.name} has no table {pattern}.{suggestion(pattern, records)}",
                "Tables are named schema.table, as status() shows them.",
            )
        chosen |= {name: records[name] for name in names}
    return list(chosen.values())


def ask(
    ledger: Ledger,
    subscription: str,
    verb: Verb,
    patterns: Iterable[str] | str,
    actor: str,
    detail: str = "",
    digests: Mapping[str, str] | None = None,
    wait: float = 0,
) -> list[str]:
    """Leave a request for each table, and take them up if the lease is free within `wait` seconds.

    `digests` gives, by table, the plan that the person saw. Returns the tables' names.
    """
    records = select(ledger.preview(subscription), patterns)
    if verb == Verb.RELOAD and all(record.state == State.DROPPED for record in records) and records:
        gone = ", ".join(record.name for record in records)
        raise Refused(f"{gone} cannot be reloaded: it is gone from the source.", "It is loaded when it returns.")
    details = {record.uid: detail for record in records}
    if verb in (Verb.APPROVE, Verb.REJECT):
        waiting = [record for record in records if record.state == State.AWAITING_APPROVAL]
        if not waiting:
            raise Refused(f"No plan of {', '.join(record.name for record in records)} waits for approval.")
        records = waiting
        details = {record.uid: record.plan.digest if record.plan else "" for record in records}
        for record in records:
            if (digests or {}).get(record.name, details[record.uid]) != details[record.uid]:
                raise Refused(f"The plan of {record.name} has changed since it was shown.", "Look at the new one.")
    ledger.request(subscription, (Request(verb, record.uid, actor, details[record.uid]) for record in records))
    try:
        with ledger.lease(subscription, wait) as book:
            take(book)
            book.flush()
    except Busy:
        if wait:
            raise
    return [record.name for record in records]


def take(book: Book) -> None:
    for request in book.take_requests():
        if record := book.records.get(request.table_uid):
            _take(book, record, request)


def _take(book: Book, record: Record, request: Request) -> None:
    actor, verb = request.actor, request.verb
    if verb in (Verb.APPROVE, Verb.REJECT) and (record.plan is None or record.plan.digest != request.detail):
        book.tell(record, verb, f"The plan that {actor} decided on is out of date.", Severity.WARNING, actor=actor)
        return
    book.tell(record, verb, f"{actor} asked to {verb.replace('_', ' ')}.", actor=actor)
    dropped = record.state == State.DROPPED
    match verb:
        case Verb.RELOAD if not dropped:
            record.marked = None
            book.end_load(record)
            book.add_doubt(record, Doubt.ASKED, actor)
            if record.paused:
                book.move(record, State.SUSPENDED, record.cause, "Resume it; it is then reloaded.", actor)
            else:
                book.move(record, State.LOAD_PENDING, "A reload was asked for.", actor=actor)
        case Verb.SUSPEND | Verb.REJECT if not dropped:
            record.paused, record.approved = True, None
            cause = f"{actor} {'suspended it' if verb == Verb.SUSPEND else 'rejected its plan'}."
            book.move(record, State.SUSPENDED, cause, "Resume it.", actor)
        case Verb.RESUME if record.paused:
            record.paused = False
            if record.marked:
                book.move(record, record.marked, "It was marked so by hand.", "Reload the table.", actor)
            else:
                record.next_step = "It resumes with the next cycle."
        case Verb.APPROVE:
            record.approved = request.detail
            record.next_step = f"{actor} has approved the plan, which runs with the next cycle."
        case Verb.MARK_ERROR | Verb.MARK_REFRESH_REQUIRED if not dropped:
            record.marked = _MARKS[verb]
            book.move(record, _MARKS[verb], request.detail or f"{actor} marked it so.", "Reload the table.", actor)
