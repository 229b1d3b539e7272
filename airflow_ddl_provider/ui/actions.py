"""The buttons. Each returns at once: whatever reads a table runs in a DAG, never in the API server."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from airflow.models.dag import DagModel

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.ledger.records import Record, Verb
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import Refused
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.ui.words import counted


class Button(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"
    RELOAD = "reload"
    RESUME = "resume"
    SUSPEND = "suspend"
    VERIFY = "verify"

    def suits(self, state: State) -> bool:
        return state in _STATES[self]


_STATES = {
    Button.APPROVE: {State.AWAITING_APPROVAL},
    Button.REJECT: {State.AWAITING_APPROVAL},
    Button.RELOAD: set(State) - {State.DROPPED},
    Button.RESUME: {State.SUSPENDED},
    Button.SUSPEND: set(State) - {State.DROPPED, State.SUSPENDED},
    Button.VERIFY: {State.ACTIVE},
}
_DAGS = {Button.RELOAD: "reload", Button.VERIFY: "upkeep"}
_DONE = {
    Button.APPROVE: "Approved the plan for {}. It runs with the next cycle.",
    Button.REJECT: "Rejected the plan for {}, which stays suspended until it is resumed.",
    Button.RELOAD: "A reload of {} begins with the next cycle.",
    Button.RESUME: "Resumed {}, to catch up in the next cycle.",
    Button.SUSPEND: "Suspended {}. A cycle that is running finishes first.",
}
_STARTED = {
    Button.RELOAD: "Reloading {}.",
    Button.VERIFY: "Verifying {}. Rows that differ are repaired, and the outcome goes into the history.",
}


@dataclass(frozen=True)
class Answer:
    message: str
    dag_id: str | None = None
    """A DAG for the browser to start through Airflow's REST API, which checks the user's right and records who."""
    conf: dict[str, Any] | None = None
    wants_cycle: bool = False


def dag_state(dag_id: str) -> Literal["missing", "paused", "running"]:
    dag = DagModel.get_dagmodel(dag_id)
    return "missing" if dag is None or dag.is_stale else "paused" if dag.is_paused else "running"


def press(button: Button, ledger: Ledger, subscription: Subscription, digests: dict[str, str], actor: str) -> Answer:
    """`digests` has the uid of each chosen table, with the digest of the plan that was shown for it."""
    records = _suited(button, ledger, subscription, digests)
    names = [record.name for record in records]
    which = names[0] if len(names) == 1 else counted(len(names), "table")
    left = len(digests) - len(names)
    rest = f" It does not apply to {counted(left, 'other chosen table')}." if left else ""
    if button in _DAGS:
        dag_id = f"{subscription.name}_{_DAGS[button]}"
        state = dag_state(dag_id)
        if state == "running":
            return Answer(_STARTED[button].format(which) + rest, dag_id, {"tables": names})
        if button == Button.VERIFY:
            raise Refused(f"The DAG {dag_id} is {state}.", f"Mend that, or run: airflow ddl verify {subscription.name}")
    shown = {record.name: digests[record.uid] for record in records}
    SubscriptionHook(subscription, actor=actor).request(Verb(button), names, digests=shown)
    wants_cycle = button in (Button.APPROVE, Button.RELOAD, Button.RESUME)
    return Answer(_DONE[button].format(which) + rest, wants_cycle=wants_cycle)


def _suited(button: Button, ledger: Ledger, subscription: Subscription, uids: dict[str, str]) -> list[Record]:
    known = ledger.preview(subscription.name).records
    chosen = [known[uid] for uid in uids if uid in known and not known[uid].hidden]
    if len(chosen) < len(uids):
        raise Refused(f"A chosen table is not in subscription {subscription.name}.", "Choose again.")
    if suited := [record for record in chosen if button.suits(record.state) and not record.pattern]:
        return suited
    first = chosen[0]
    why = "matches no table" if first.pattern else f"is {first.state}"
    raise Refused(f"{button.capitalize()} does not apply: {first.name} {why}.")
