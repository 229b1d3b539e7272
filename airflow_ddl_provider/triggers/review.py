"""Whether a plan or a column still waits for a person."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any
from uuid import UUID

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk.execution_time.hitl import get_hitl_detail_content_detail, update_hitl_detail_response

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.ledger.records import COLUMN_EVENTS, COLUMN_VERBS, Verb
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.held_columns import ColumnState, HeldColumn
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.triggers.base import Look, PollingTrigger

if TYPE_CHECKING:
    from airflow_ddl_provider.ledger.store import Ledger


@dataclass(frozen=True)
class Review:
    """One request to approve one plan. After `reject` and `resume`, the same plan gets a new review."""

    table_uid: str
    digest: str
    event_id: int
    """The event with which the table began to wait."""

    @classmethod
    def of(cls, ledger: Ledger, subscription: str, record: TableRecord | None) -> Review | None:
        """Returns the review that the table waits for, if any."""
        if record is None or record.state != State.AWAITING_APPROVAL or record.plan is None:
            return None
        if record.approved == record.plan.digest:
            return None
        moves = [event.id or 0 for event in ledger.events(subscription, record.uid) if event.kind == "state"]
        return cls(record.uid, record.plan.digest, max(moves, default=0))

    @property
    def run_id(self) -> str:
        return f"plan__{self.table_uid[:8]}_{self.digest}_{self.event_id}"

    def waiting(self, subscription: str) -> TableRecord | None:
        """Returns the table's record, as long as this review is open."""
        with SubscriptionHook.open_ledger() as ledger:
            record = ledger.record(self.table_uid)
            return record if Review.of(ledger, subscription, record) == self else None

    def answer(self, subscription: str) -> tuple[Verb, str] | None:
        """Returns the decision that closed the review, and who made it. None if another plan replaced this one."""
        with SubscriptionHook.open_ledger() as ledger:
            events = ledger.events(subscription, self.table_uid, after=self.event_id)
        first = next((event for event in events if event.kind in (Verb.APPROVE, Verb.REJECT, "state")), None)
        return (Verb(first.kind), first.actor) if first and first.kind != "state" else None


@dataclass(frozen=True)
class ColumnReview:
    """One request to admit one column."""

    table_uid: str
    column_digest: str

    @classmethod
    def all_of(cls, record: TableRecord) -> list[ColumnReview]:
        return [cls(record.uid, column.digest) for column in record.held_columns if column.state == ColumnState.WAITING]

    @property
    def run_id(self) -> str:
        return f"column__{self.table_uid[:8]}_{self.column_digest}"

    def column(self, record: TableRecord) -> HeldColumn | None:
        return next((column for column in record.held_columns if column.digest == self.column_digest), None)

    def waiting(self, subscription: str) -> TableRecord | None:
        """Returns the table's record, as long as this review is open."""
        with SubscriptionHook.open_ledger() as ledger:
            record = ledger.record(self.table_uid)
        return record if record and self in self.all_of(record) else None

    def answer(self, subscription: str) -> tuple[Verb, str] | None:
        """Returns the latest decision about the column, and who made it. None if the column changed or left first."""
        verbs = {COLUMN_EVENTS[theirs]: verb for verb, theirs in COLUMN_VERBS.items()}
        with SubscriptionHook.open_ledger() as ledger:
            events = ledger.events(subscription, self.table_uid)
        ours = [e for e in events if e.kind in verbs and e.message.endswith(f"(digest {self.column_digest}).")]
        return (verbs[ours[-1].kind], ours[-1].actor) if ours else None


def review_of(terms: Mapping[str, Any]) -> Review | ColumnReview:
    """Returns the review that a run's conf or a trigger's arguments stand for. Raises KeyError if they are none's."""
    kind = ColumnReview if "column_digest" in terms else Review
    return kind(**{field.name: terms[field.name] for field in fields(kind)})


class ReviewTrigger(PollingTrigger):
    """Fires when an approval request has been answered, or needs no answer any more.

    Its event has the fields with which Airflow resumes a task that a person has answered. Only a trigger, and no task,
    may read or write the request.
    """

    def look(self, hook: SubscriptionHook, ti_id: str, **terms: Any) -> Look:
        # Airflow wakes the task for an answer by itself, unless it came before the task had deferred.
        answer = get_hitl_detail_content_detail(UUID(ti_id))
        if answer.response_received and (user := answer.responded_by_user):
            return _answered(list(answer.chosen_options or ()), user.name)
        review, name = review_of(terms), hook.subscription.name
        if review.waiting(name):
            return Look(False, "It waits for a decision.")
        if (decision := review.answer(name)) is None:
            return Look(True, "It was overtaken.")
        options = [ApprovalOperator.APPROVE if decision[0] == Verb.APPROVE else ApprovalOperator.REJECT]
        if not answer.response_received:
            update_hitl_detail_response(UUID(ti_id), options, {})
        return _answered(options, decision[1])


def _answered(options: list[str], actor: str) -> Look:
    return Look(True, "It is decided.", more={"chosen_options": options, "responded_by_user": {"name": actor}})
