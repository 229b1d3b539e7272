"""Asking a person about a plan or a column, on Airflow's own approval operator."""

from __future__ import annotations

import logging
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, TaskAwaitingInput

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.held_columns import HeldColumn
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.model.wording import with_type_names
from airflow_ddl_provider.operators.base import SubscriptionOperator, checked, plain_failures
from airflow_ddl_provider.operators.drift import REVIEW_COLUMNS, BranchOfDrift, Drift
from airflow_ddl_provider.operators.links import ReplicationLink
from airflow_ddl_provider.operators.runs import start_run
from airflow_ddl_provider.triggers.review import ColumnReview, Review, ReviewTrigger, review_of

if TYPE_CHECKING:
    from airflow.sdk import Context

log = logging.getLogger(__name__)


def _verbatim(text: str, language: str = "text") -> str:
    """Returns a Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def request_body(plan: TablePlan) -> str:
    parts = ["**Table**", _verbatim(plan.table), "**Why it waits**", _verbatim(with_type_names(plan.reason))]
    if plan.changes:
        parts += ["**What changed in the source**", _verbatim("\n".join(map(with_type_names, plan.changes)))]
    if plan.statements:
        parts += ["**What runs in the target**", _verbatim(";\n".join(plan.statements) + ";", "sql")]
    else:
        parts.append("The target needs no statement.")
    if plan.reread:
        parts.append("Every row is read again.")
    parts.append("*Approve* runs exactly this plan with the next cycle. *Reject* suspends the table.")
    return "\n\n".join(parts)


def column_body(table: str, column: HeldColumn) -> str:
    parts = ["**Table**", _verbatim(table), "**New column**", _verbatim(f"{column.name} ({column.type})")]
    parts.append("*Approve* admits this column, and the next cycle copies its values. *Reject* keeps it out.")
    return "\n\n".join(parts)


def _review(context: Context) -> Review | ColumnReview:
    try:
        return review_of(context["dag_run"].conf or {})
    except KeyError:
        raise AirflowFailException("This DAG is started by request_review, for a plan that waits.") from None


def request_reviews(hook: SubscriptionHook, dag_id: str) -> None:
    """Starts a run of the review DAG for each plan and each column that waits, and has had none."""
    name = hook.subscription.name
    with hook.open_ledger() as ledger:
        for record in ledger.preview(name).records.values():
            for review in (Review.of(ledger, name, record), *ColumnReview.all_of(record)):
                if review and start_run(dag_id, review.run_id, asdict(review)):
                    log.info("%s: asked for approval in %s.", record.name, dag_id)


class RequestReviewOperator(BranchOfDrift):
    """Starts one run of the review DAG for each plan and each column that waits for a person, and does not wait for it.

    :param review_dag_id: default: `<name>_review`.
    """

    actions = (Action.AWAIT_APPROVAL,)

    def __init__(self, *, review_dag_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.review_dag_id = review_dag_id or f"{self.subscription.name}_review"

    def tables_in(self, drift: Drift) -> list[str]:
        return list(dict.fromkeys([*super().tables_in(drift), *drift.get(REVIEW_COLUMNS, ())]))

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, int]:
        changes = self.cycle(hook, context)
        request_reviews(hook, self.review_dag_id)
        return self.report(context, changes)


class ApprovePlanOperator(ApprovalOperator):
    """Shows the run's plan or column under Required Actions, until it is decided anywhere, or is overtaken.

    :param subscription: whose plan.
    :param poke_interval: seconds between looks for a decision that was made elsewhere.
    """

    # The subject and the body hold names from the source.
    template_fields = ()
    operator_extra_links = (ReplicationLink(),)

    def __init__(self, *, subscription: Subscription, poke_interval: float = 15, **kwargs: Any) -> None:
        super().__init__(subject="Approve a schema change", **kwargs)
        self.subscription, self.poke_interval = checked(subscription), poke_interval

    def execute(self, context: Context) -> None:
        review = _review(context)
        with plain_failures():
            record = review.waiting(self.subscription.name)
        if record and isinstance(review, ColumnReview) and (column := review.column(record)):
            self.subject, self.body = f"New column {column.name} of {record.name}", column_body(record.name, column)
        elif record and record.plan:
            what = "New table" if record.unapproved else "Schema change of"
            self.subject, self.body = f"{what} {record.name}", request_body(record.plan)
        else:
            raise AirflowSkipException("It does not wait any more.")
        try:
            super().execute(context)
        except TaskAwaitingInput:
            # A task that only awaits input would never learn of a decision on the page or the CLI.
            terms = {"ti_id": str(context["ti"].id), **asdict(review)}
            trigger = ReviewTrigger(self.subscription.model_dump_json(), self.poke_interval, **terms)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=self.response_timeout)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        # Not the base class's, which skips the next task on a rejection: that must be recorded too.
        if not (options := event.get("chosen_options")):
            raise AirflowSkipException("It was overtaken before anyone decided on it.")
        actor = (event.get("responded_by_user") or {}).get("name")
        self.log.info("%s chose %s.", actor, options[0])
        return {"approved": options == [self.APPROVE], "actor": actor}


class RecordDecisionOperator(SubscriptionOperator):
    """Records the answer to the ApprovePlanOperator before it, in the name of whoever gave it."""

    def work(self, hook: SubscriptionHook, context: Context) -> None:
        asked = self.earlier(ApprovePlanOperator)
        if not asked or (answer := context["ti"].xcom_pull(asked[0].task_id)) is None:
            raise AirflowFailException("No ApprovePlanOperator before this task has an answer to record.")
        review, name = _review(context), self.subscription.name
        verb = Verb.APPROVE if answer["approved"] else Verb.REJECT
        waiting, decision = review.waiting(name), review.answer(name)
        if decision and decision[0] == verb:
            self.log.info("The decision of %s is already recorded.", decision[1])
            return
        with hook.open_ledger() as ledger:
            record = ledger.record(review.table_uid)
        if record is None or record.hidden:
            raise InvalidRequest("The answer was not applied: the table is no longer in the subscription.")
        # A rejection overrules an approval until the plan has run. An empty digest is recorded as not applied.
        current = waiting or (decision and verb == Verb.REJECT)
        hook = SubscriptionHook(self.subscription, answer["actor"] or hook.actor)
        if isinstance(review, Review):
            hook.request(verb, [record.name], digests={record.name: review.digest if current else ""})
        elif current and (column := review.column(record)):
            (hook.approve if verb == Verb.APPROVE else hook.reject)([record.name], columns=[column])
        else:
            raise InvalidRequest("The answer was not applied: the column has changed, or was decided elsewhere.")
