"""The buttons. Each returns at once: whatever reads a table runs in a DAG, never in the API server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from airflow.models.dag import DagModel

from airflow_ddl_provider.engine import requests
from airflow_ddl_provider.ledger.records import Verb, new_id
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.ui.words import listed


class Button(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"
    RELOAD = "reload"
    RESUME = "resume"
    SUSPEND = "suspend"
    VERIFY = "verify"
    CANCEL = "cancel"

    @property
    def label(self) -> str:
        return "Take back" if self == Button.CANCEL else self.capitalize()

    def dag_id(self, subscription: str) -> str | None:
        """Returns the DAG that the button starts."""
        return {Button.RELOAD: f"{subscription}_reload", Button.VERIFY: f"{subscription}_upkeep"}.get(self)


def offered(preview: requests.Preview, record: TableRecord) -> list[Button]:
    """Returns the buttons that apply to a table, given its state and its pending requests."""
    verbs = {*preview.verbs(record), *([Button.VERIFY] if record.state == State.ACTIVE else [])}
    return [button for button in Button if button in verbs]


@dataclass(frozen=True)
class Press:
    """What a press of a button has set going."""

    tables: list[str]
    """The uids of the tables that it applied to."""
    after: int
    """The id of the last event before it."""
    passed_over: str = ""
    dag_id: str | None = None
    """A DAG for the browser to start through Airflow's REST API, which checks the user's right and records who."""
    run_id: str | None = None
    conf: dict[str, Any] | None = None


def dag_state(dag_id: str) -> Literal["missing", "paused", "running"]:
    dag = DagModel.get_dagmodel(dag_id)
    return "missing" if dag is None or dag.is_stale else "paused" if dag.is_paused else "running"


def press(button: Button, ledger: Ledger, subscription: str, shown: Mapping[str, str], actor: str) -> Press:
    """Leaves the button's request for each chosen table that it applies to.

    `shown` has the uid of each, with the digest of the plan that was shown for it, or the verb to take back.
    """
    after, preview = ledger.last_event_id(subscription), requests.preview(ledger, subscription, shown)
    known = preview.session.records
    if any(uid not in known or known[uid].hidden for uid in shown):
        raise InvalidRequest(
            f"A chosen table is no longer in subscription {subscription}.", "Clear the ticks and try again."
        )
    chosen = [known[uid] for uid in shown]
    # An answer to a plan that was shown is always passed on, so that a late one goes into the history.
    decides = button in (Button.APPROVE, Button.REJECT)
    records = [r for r in chosen if button in offered(preview, r) or (decides and shown[r.uid])]
    if not records:
        raise InvalidRequest(f"{button.label} does not apply: {_why_not(preview, chosen[0])}.")
    names = [record.name for record in records]
    left = [record.name for record in chosen if record.name not in names]
    passed_over = f"{button.label} does not apply to {listed(left)}." if left else ""
    dag_id = button.dag_id(subscription)
    state = dag_state(dag_id) if dag_id else None
    if button == Button.VERIFY:
        if state != "running":
            raise InvalidRequest(
                f"The DAG {dag_id} is {state}.", f"Mend that, or run: airflow ddl verify {subscription}"
            )
    elif button == Button.CANCEL:
        _take_back(ledger, preview, records, shown, actor)
    else:
        digests = {record.name: shown[record.uid] for record in records}
        requests.ask(ledger, subscription, Verb(button), names, actor, digests=digests)
    uids = [record.uid for record in records]
    if state != "running":
        return Press(uids, after, passed_over)
    run_id = f"page__{new_id()}"
    conf = {"tables": names, "requested": run_id} if button == Button.RELOAD else {"tables": names}
    return Press(uids, after, passed_over, dag_id, run_id, conf)


def answer_column(button: Button, ledger: Ledger, subscription: str, uid: str, digest: str, actor: str) -> str:
    """Admits or rejects the column that was shown with this digest. Returns what to tell the person."""
    if button not in (Button.APPROVE, Button.REJECT):
        raise InvalidRequest(f"{button.label} does not apply to a column.")
    record = requests.preview(ledger, subscription, [uid]).session.records.get(uid)
    column = next((column for column in record.held_columns if column.digest == digest), None) if record else None
    if record is None or column is None:
        raise InvalidRequest("Nothing was done: the column has been changed, dropped or copied since it was shown.")
    requests.answer_columns(ledger, subscription, Verb(button), [record.name], [column], actor)
    if button == Button.APPROVE:
        return f"Admitted column {column.name} of {record.name}. The next cycle copies it."
    return f"Rejected column {column.name} of {record.name}. It stays out until someone admits it."


def _take_back(
    ledger: Ledger, preview: requests.Preview, records: Sequence[TableRecord], verbs: Mapping[str, str], actor: str
) -> None:
    """Takes back the request that `verbs` names for each table, or else all that are pending."""
    tables: dict[Verb, list[str]] = {}
    for record in records:
        for request in preview.pending(record):
            if request.revocable and verbs[record.uid] in ("", request.verb):
                tables.setdefault(request.verb, []).append(record.name)
    if not tables:
        raise InvalidRequest("That request cannot be taken back: a cycle has already acted on it.")
    for verb, names in tables.items():
        requests.ask(ledger, preview.session.name, Verb.CANCEL, names, actor, detail=verb)


def _why_not(preview: requests.Preview, record: TableRecord) -> str:
    if record.unmatched:
        return f"{record.name} matches no table"
    pending = "".join(f", and a request to {p.verb.replace('_', ' ')} is pending" for p in preview.pending(record))
    return f"{record.name} is {record.state}{pending}"
