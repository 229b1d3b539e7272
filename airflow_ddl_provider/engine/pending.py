"""What each request does to a table's record, which requests are still pending, and how one is taken back."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from airflow_ddl_provider.engine import column_answers
from airflow_ddl_provider.ledger.records import COLUMN_EVENTS, Request, Verb
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.schema import ResyncReason
from airflow_ddl_provider.model.states import Severity, State

NOT_APPLIED = "not_applied"
"""The kind of the event about a request that came too late, or that the table's state made void."""

NOUNS = {
    Verb.APPROVE: "approval",
    Verb.REJECT: "rejection",
    Verb.RELOAD: "request to reload",
    Verb.RESUME: "request to resume",
    Verb.SUSPEND: "request to suspend",
    Verb.MARK_ERROR: "mark",
    Verb.MARK_REFRESH_REQUIRED: "mark",
}
_MARKS = {Verb.MARK_ERROR: State.ERROR, Verb.MARK_REFRESH_REQUIRED: State.REFRESH_REQUIRED}


@dataclass(frozen=True)
class Pending:
    """A request that has not been carried out yet. Release 0.1.0 did not always keep who asked, and when."""

    verb: Verb
    actor: str | None = None
    at: datetime | None = None
    revocable: bool = True


def is_approved(record: TableRecord) -> bool:
    """Whether the table's plan has been approved, and has not run yet."""
    return record.plan is not None and record.approved == record.plan.digest


def is_undecided(record: TableRecord) -> bool:
    return record.state == State.AWAITING_APPROVAL and record.plan is not None and not is_approved(record)


def open_digest(record: TableRecord) -> str | None:
    """Returns the digest of the plan on which a person can still decide."""
    return record.plan.digest if record.plan and (is_undecided(record) or is_approved(record)) else None


def why_late(record: TableRecord) -> str:
    """Says why an answer about some earlier plan of the table cannot be applied."""
    if record.state == State.SUSPENDED:
        return "the table has been suspended since the plan was shown"
    if open_digest(record):
        return "the plan has changed since it was shown, or has been asked about again"
    return "the plan has already run, or no longer waits for approval"


def of(session: LedgerSession, record: TableRecord) -> list[Pending]:
    """Returns the requests that have been taken up, and that a cycle has yet to carry out."""
    waiting = {
        Verb.RELOAD: bool(session.resyncs(record, ResyncReason.ASKED)),
        Verb.RESUME: record.state == State.SUSPENDED and not record.paused,
        Verb.APPROVE: is_approved(record),
    }
    requests = []
    for verb in (verb for verb in waiting if waiting[verb]):
        accepted = record.accepted.get(verb)
        # A load discards the backlog when it begins, so from then on only a load can make the table right.
        revocable = verb == Verb.RESUME or record.load is None
        requests.append(
            Pending(verb, accepted.actor if accepted else None, accepted.at if accepted else None, revocable)
        )
    return requests


def apply(session: LedgerSession, record: TableRecord, request: Request) -> bool:
    """Applies a request other than a cancellation. Returns whether it took effect."""
    actor, verb = request.actor, request.verb
    if verb in COLUMN_EVENTS:
        return column_answers.apply(session, record, request)
    if verb in (Verb.APPROVE, Verb.REJECT) and request.detail != open_digest(record):
        not_applied(session, record, verb, actor, why_late(record))
        return False
    if record.state == State.DROPPED and verb != Verb.RESUME:
        not_applied(session, record, verb, actor, "the table is gone from the source")
        return False
    match verb:
        case Verb.RELOAD:
            _reload(session, record, request)
        case Verb.SUSPEND | Verb.REJECT if verb == Verb.REJECT or not record.paused:
            rejects = verb == Verb.REJECT
            session.add_event(
                record, verb, f"{actor} {'rejected the plan' if rejects else 'suspended the table'}.", actor=actor
            )
            record.suspend()
            record.withdraw_approval()
            cause = f"{actor} {'rejected its plan' if rejects else 'suspended it'}."
            session.set_state(record, State.SUSPENDED, cause, "Resume it.", actor)
        case Verb.RESUME if record.paused:
            _accept(session, record, request, f"{actor} resumed the table.")
            record.resume()
            if record.hold.mark:
                session.set_state(
                    record, record.hold.mark, "It was marked so before it was suspended.", "Reload the table.", actor
                )
            else:
                record.advise("It resumes with the next cycle.")
        case Verb.APPROVE if not is_approved(record):
            _accept(session, record, request, f"{actor} approved the plan.")
            record.approve(request.detail)
            record.advise(f"{actor} has approved the plan, which runs with the next cycle.")
        case Verb.MARK_ERROR | Verb.MARK_REFRESH_REQUIRED:
            session.add_event(record, verb, f"{actor} marked the table as {_MARKS[verb]}.", actor=actor)
            record.mark(_MARKS[verb])
            session.set_state(
                record, _MARKS[verb], request.detail or f"{actor} marked it so.", "Reload the table.", actor
            )
        case _:
            return False
    return True


def _accept(session: LedgerSession, record: TableRecord, request: Request, message: str) -> None:
    session.add_event(record, request.verb, message, actor=request.actor)
    record.accept(request)


def _reload(session: LedgerSession, record: TableRecord, request: Request) -> None:
    actor = request.actor
    under_way = record.load or session.resyncs(record, ResyncReason.ASKED)
    # A load that is in error, or whose table has changed and waits for a person, has to start again.
    if under_way and not record.hold.mark and record.state in (State.LOAD_PENDING, State.LOADING, State.SUSPENDED):
        session.add_event(
            record, Verb.RELOAD, f"{actor} asked for a reload. The one under way serves for it.", actor=actor
        )
        if record.load:
            record.hurry_load()
        return
    _accept(session, record, request, f"{actor} asked for a reload.")
    record.mark(None)
    session.end_load(record)
    session.add_resync(record, ResyncReason.ASKED, actor)
    if record.paused:
        session.set_state(record, State.SUSPENDED, record.cause, "Resume it; it is then reloaded.", actor)
    else:
        session.set_state(record, State.LOAD_PENDING, "A reload was asked for.", actor=actor)


def cancel(session: LedgerSession, record: TableRecord, request: Request, queued: bool) -> None:
    """Takes back the request whose verb is in `request.detail`. `queued`: one such never left the queue."""
    verb, actor = Verb(request.detail), request.actor
    taken_up = any(pending.verb == verb and pending.revocable for pending in of(session, record))
    if not (queued or taken_up):
        message = f"{actor} could not take back the {NOUNS[verb]}: a cycle had already acted on it."
        session.add_event(record, NOT_APPLIED, message, Severity.WARNING, actor=actor)
        return
    session.add_event(record, Verb.CANCEL, f"{actor} took back the {NOUNS[verb]}.", actor=actor)
    if not taken_up:
        return
    if verb == Verb.RESUME:
        record.suspend()
        record.advise("Resume it.")
    elif verb == Verb.APPROVE:
        record.withdraw_approval()
        if record.state == State.AWAITING_APPROVAL:
            record.advise("Approve or reject the plan.")
            # Each event of this kind opens a new request under Required Actions.
            session.add_event(
                record, "state", f"Now {record.state} again. {record.cause}", Severity.WARNING, actor=actor
            )
    else:
        _cancel_reload(session, record, actor)


def _cancel_reload(session: LedgerSession, record: TableRecord, actor: str) -> None:
    session.retire(record, lambda batch: batch.resync_reason == ResyncReason.ASKED)
    before = record.accepted.get(Verb.RELOAD)
    record.mark(record.hold.mark or (before.marked if before else None))
    if record.paused:
        record.advise("Resume it.")
    elif before and record.state == State.LOAD_PENDING and before.state != State.SUSPENDED:
        session.set_state(record, before.state, before.cause, before.next_step, actor)
    elif record.hold.mark and record.state != record.hold.mark:
        session.set_state(
            record, record.hold.mark, "It was marked so before the reload was asked for.", "Reload the table.", actor
        )


def not_applied(session: LedgerSession, record: TableRecord, verb: Verb, actor: str, why: str) -> None:
    session.add_event(
        record, NOT_APPLIED, f"{actor}'s {NOUNS[verb]} was not applied: {why}.", Severity.WARNING, actor=actor
    )


def expire_approval(session: LedgerSession, record: TableRecord) -> None:
    """Drops an approval that was given for an earlier plan than the one that now waits."""
    if record.approved and not is_approved(record):
        record.withdraw_approval()
        accepted = record.accepted.get(Verb.APPROVE)
        actor = accepted.actor if accepted else "someone"
        not_applied(session, record, Verb.APPROVE, actor, "the plan changed before it could run")
