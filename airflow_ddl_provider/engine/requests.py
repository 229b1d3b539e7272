"""What people ask of tables.

A request waits in the ledger's queue until a holder of the lease takes it up. `preview` applies the queue to a copy of
the records, so everyone sees a request, and judges the next one, as if it had been taken up at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from airflow_ddl_provider.engine import column_answers, pending
from airflow_ddl_provider.engine.pending import Pending
from airflow_ddl_provider.ledger.records import COLUMN_VERBS, Request, Verb
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.ledger.waiting import awaits_window
from airflow_ddl_provider.model.errors import Busy, InvalidRequest
from airflow_ddl_provider.model.held_columns import HeldColumn
from airflow_ddl_provider.model.options import suggestion
from airflow_ddl_provider.model.states import State, now
from airflow_ddl_provider.model.subscription import matching

_HALTING = (Verb.SUSPEND, Verb.REJECT, Verb.MARK_ERROR, Verb.MARK_REFRESH_REQUIRED)


def select(session: LedgerSession, patterns: Iterable[str] | str) -> list[TableRecord]:
    """Returns the subscribed tables with these names, or that match these wildcards."""
    records = {record.name: record for record in session.records.values() if record.subscribed}
    chosen: dict[str, TableRecord] = {}
    typos = []
    for pattern in dict.fromkeys([patterns] if isinstance(patterns, str) else patterns):
        names = [pattern] if pattern in records else [name for name in sorted(records) if matching(name, [pattern])]
        if not names:
            typos.append(f"Subscription {session.name} has no table {pattern}.{_suggestion(pattern, records)}")
        chosen |= {name: records[name] for name in names}
    if typos:
        raise InvalidRequest(" ".join(typos), "Tables are named schema.table, as status() shows them.")
    return list(chosen.values())


def _suggestion(typed: str, names: Collection[str]) -> str:
    """Suggests a table for a name that is misspelt, lacks its schema, or both."""
    if exact := [name for name in sorted(names) if name.partition(".")[2].casefold() == typed.casefold()]:
        return f" Did you mean {' or '.join(exact)}?"
    if "." in typed:
        return suggestion(typed, names)
    schemas = sorted({name.partition(".")[0] for name in names})
    if wild := [f"{s}.{typed}" for s in schemas if any(matching(name, [f"{s}.{typed}"]) for name in names)]:
        return f" Did you mean {' or '.join(wild)}?"
    return next(filter(None, (suggestion(f"{schema}.{typed}", names) for schema in schemas)), "")


@dataclass(frozen=True)
class Preview:
    """A subscription's records as they will be once the queue has been taken up."""

    session: LedgerSession
    queued: Mapping[str, Sequence[Request]]
    """The queued requests that will take effect, by the table's uid."""

    def pending(self, record: TableRecord) -> list[Pending]:
        """Returns the table's requests that have not been carried out yet."""
        in_force = record.held
        halts = [r for r in self.queued.get(record.uid, ()) if r.verb in _HALTING and in_force]
        return [*pending.of(self.session, record), *(Pending(r.verb, r.actor, r.at) for r in halts[-1:])]

    def verbs(self, record: TableRecord) -> set[Verb]:
        """Returns what a person can usefully ask for now."""
        if not record.subscribed or record.state == State.DROPPED:
            return set()
        revocable = {request.verb for request in self.pending(record) if request.revocable}
        definition = self.session.header.definition
        waits = record.state == State.LOADING and awaits_window(
            record, definition.window if definition else None, now()
        )
        reloadable = waits or record.state in (State.ACTIVE, State.ERROR, State.REFRESH_REQUIRED)
        offers = {
            Verb.APPROVE: pending.is_undecided(record),
            Verb.REJECT: pending.is_undecided(record) or pending.is_approved(record),
            Verb.RELOAD: reloadable and Verb.RELOAD not in revocable,
            Verb.RESUME: record.paused and not revocable.intersection(_HALTING),
            Verb.SUSPEND: record.state != State.SUSPENDED,
            Verb.CANCEL: bool(revocable),
        }
        return {verb for verb, offered in offers.items() if offered}


def preview(ledger: Ledger, subscription: str, uids: Collection[str] | None = None) -> Preview:
    """Returns the records, or only those in `uids`, with the queued requests applied. Writes nothing."""
    # In the other order, a request that a cycle takes up between the two reads would be in neither.
    queue = ledger.queued(subscription)
    session = ledger.preview(subscription, uids)
    return Preview(session, _apply(session, queue))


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
    """Queues a request for each table, and takes them up if the lease is free within `wait` seconds.

    `digests` gives, by table, the plan that the person saw. Returns the tables' names.
    """

    def queue(details: Mapping[str, str], wait: float) -> None:
        _submit(ledger, subscription, [Request(verb, uid, actor, text, now()) for uid, text in details.items()], wait)

    records = select(preview(ledger, subscription).session, patterns)
    if verb == Verb.RELOAD and all(record.state == State.DROPPED for record in records) and records:
        gone = ", ".join(record.name for record in records)
        raise InvalidRequest(f"{gone} cannot be reloaded: it is gone from the source.", "It is loaded when it returns.")
    details = {record.uid: detail for record in records}
    if verb in (Verb.APPROVE, Verb.REJECT):
        shown = digests or {}
        details = {record.uid: digest for record in records if (digest := pending.open_digest(record))}
        if late := [r for r in records if r.name in shown and shown[r.name] != pending.open_digest(r)]:
            # No plan has an empty digest, so the late ones only leave their trace in the history.
            queue(details | {record.uid: "" for record in late}, 0)
            causes = [f"The answer about {r.name} was not applied: {pending.why_late(r)}." for r in late]
            if others := [r.name for r in records if r.uid in details and r not in late]:
                causes.append(f"The answer about {', '.join(others)} was applied.")
            raise InvalidRequest(" ".join(causes), "Look at the table's state and plan again.")
        if not details:
            hint = "To answer about columns, name them." if any(record.held_columns for record in records) else ""
            raise InvalidRequest(f"No plan of {', '.join(r.name for r in records)} waits for approval.", hint)
    queue(details, wait)
    return [record.name for record in records if record.uid in details]


def answer_columns(
    ledger: Ledger,
    subscription: str,
    verb: Verb,
    patterns: Iterable[str] | str,
    columns: Sequence[str | HeldColumn],
    actor: str,
) -> list[str]:
    """Queues an approval or a rejection of held columns. Returns the names of the tables that have them."""
    records = select(preview(ledger, subscription).session, patterns)
    chosen = column_answers.choose(records, columns)
    verb, detail_of = COLUMN_VERBS[verb], column_answers.detail_of
    answers = [Request(verb, uid, actor, detail_of(column), now()) for uid in chosen for column in chosen[uid]]
    _submit(ledger, subscription, answers, 0)
    return [record.name for record in records if record.uid in chosen]


def _submit(ledger: Ledger, subscription: str, requests: Sequence[Request], wait: float) -> None:
    ledger.request(subscription, requests)
    try:
        with ledger.lease(subscription, wait) as session:
            take(session)
            session.flush()
    except Busy:
        if wait:
            raise


def take(session: LedgerSession) -> None:
    """Takes up the queued requests."""
    _apply(session, session.take_requests())


def halts(ledger: Ledger, subscription: str, uid: str) -> bool:
    """Whether a queued request may forbid running the table's plan."""
    verbs = (*_HALTING, Verb.CANCEL, Verb.REJECT_COLUMN)
    return any(r.table_uid == uid and r.verb in verbs for r in ledger.queued(subscription))


def _apply(session: LedgerSession, queue: Sequence[Request]) -> dict[str, list[Request]]:
    """Applies the requests in their order. Returns those that took effect, by the table's uid."""
    by_table: dict[str, list[Request]] = defaultdict(list)
    for request in queue:
        by_table[request.table_uid].append(request)
    applied: dict[str, list[Request]] = defaultdict(list)
    for uid in (uid for uid in by_table if uid in session.records):
        record, requests = session.records[uid], by_table[uid]
        for index, request in enumerate(requests):
            if request.verb == Verb.CANCEL:
                queued = any(earlier.verb == request.detail for earlier in requests[:index])
                pending.cancel(session, record, request, queued)
            elif any((later.verb, later.detail) == (Verb.CANCEL, request.verb) for later in requests[index:]):
                continue
            elif pending.apply(session, record, request):
                applied[uid].append(request)
    return applied
