"""The notice that follows a press of a button to its outcome. The ledger says what happened, not the run's colour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from airflow_ddl_provider.engine import requests
from airflow_ddl_provider.engine.pending import NOT_APPLIED
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.ui.actions import Button
from airflow_ddl_provider.ui.words import counted, listed, verification_tone

RunState = Literal["queued", "running", "success", "failed"]

_SENTENCES_SHOWN = 3
_TONES = ("good", "held", "bad")
_VERIFICATIONS = {"verified", "repaired", "repair_failed", "verify_skipped"}
_PENDING = {
    Button.APPROVE: "Approved the plan for {}. It runs with the next cycle.",
    Button.REJECT: "Asked to reject the plan for {}. That stops it, unless the running cycle has begun to run it.",
    Button.RELOAD: "A reload of {} begins with the next cycle.",
    Button.RESUME: "Resumed {}, to catch up in the next cycle.",
    Button.SUSPEND: "Asked to suspend {}. The running cycle finishes first.",
}
_DONE = {
    Button.APPROVE: "The plan for {} has run.",
    Button.REJECT: "Rejected the plan for {}, which stays suspended until it is resumed.",
    Button.RELOAD: "Reloaded {}.",
    Button.RESUME: "Resumed {}, which has caught up.",
    Button.SUSPEND: "Suspended {}.",
    Button.CANCEL: "Took back the request for {}.",
}


@dataclass(frozen=True)
class RunNotice:
    message: str
    tone: str = "busy"
    """The browser asks again for as long as this is "busy"."""
    wants_cycle: bool = False


def of_cycle(ledger: Ledger, subscription: str, run: RunState) -> RunNotice:
    """Tells how a run of the sync DAG is going."""
    if run in ("queued", "running"):
        return RunNotice(f"A cycle of {subscription} is {run}.")
    if run == "success":
        return RunNotice(f"The cycle of {subscription} has finished.", "good")
    header = ledger.headers().get(subscription)
    health = ledger.health(header.definition) if header and header.definition else None
    if health and health.unhealthy_tables and not health.failing:
        tables = listed([status.table for status, _ in health.unhealthy_tables])
        return RunNotice(f"The run failed, with {tables} in trouble.", "bad")
    return RunNotice(_failure(ledger, subscription), "bad")


def of_press(
    ledger: Ledger, subscription: str, button: Button, uids: Sequence[str], after: int, actor: str, run: RunState | None
) -> RunNotice:
    """Tells what has become of a press. `after` is the last event before it, and `run` is of the run that it began."""
    preview = requests.preview(ledger, subscription, uids)
    records = [preview.session.records[uid] for uid in uids if uid in preview.session.records]
    if not records:
        return RunNotice("The table is no longer in the subscription.", "held")
    if run in ("queued", "running"):
        doing = "Verifying" if button == Button.VERIFY else "Reloading"
        waits = " The run is queued." if run == "queued" else ""
        return RunNotice(f"{doing} {listed([record.name for record in records])}.{waits}")
    waiting = [r for r in records if any(request.verb == button.value for request in preview.pending(r))]
    if run is None and (names := [record.name for record in waiting if record.state != State.ERROR]):
        wants_cycle = button in (Button.APPROVE, Button.RELOAD, Button.RESUME)
        return RunNotice(_PENDING[button].format(listed(names)), wants_cycle=wants_cycle)
    kinds: dict[str | None, set[str]] = {}
    refusals = {}
    for event in ledger.events(subscription, after=after):
        kinds.setdefault(event.table, set()).add(event.kind)
        if event.kind == NOT_APPLIED and event.actor == actor:
            refusals[event.table] = RunNotice(f"{event.table}: {event.message}", "bad")
    remarks = {r.name: refusals.get(r.name) or _remark(button, r, kinds.get(r.name, set())) for r in records}
    parts = [remark for remark in remarks.values() if remark]
    if done := [name for name, remark in remarks.items() if remark is None]:
        parts.append(RunNotice(_DONE[button].format(listed(done)), "good"))
    parts.sort(key=lambda part: -_TONES.index(part.tone))
    sentences = [part.message for part in parts[:_SENTENCES_SHOWN]]
    if more := len(parts[_SENTENCES_SHOWN:]):
        sentences.append(f"The history has {counted(more, 'more outcome')}.")
    if run == "failed":
        sentences.append(_failure(ledger, subscription))
    return RunNotice(" ".join(sentences), "bad" if run == "failed" else parts[0].tone)


def _remark(button: Button, record: TableRecord, events: set[str]) -> RunNotice | None:
    """Returns what must be said of one table, unless the button simply did its work. `events` are kinds."""
    if button == Button.VERIFY:
        if record.verification and events & _VERIFICATIONS:
            return RunNotice(f"{record.name}: {record.verification.summary}", verification_tone(record.verification))
        return RunNotice(f"{record.name} was not verified.", "bad")
    if button == Button.CANCEL:
        return None
    worked = {
        Button.APPROVE: record.state == State.ACTIVE,
        Button.RELOAD: "loaded" in events,
        Button.RESUME: record.state == State.ACTIVE,
    }.get(button, record.paused)
    if worked:
        return None
    if Verb.CANCEL in events:
        return RunNotice(f"The request for {record.name} was taken back.", "held")
    what = "was not reloaded: it is" if button == Button.RELOAD else "is now"
    bad = button == Button.RELOAD or record.state in (State.ERROR, State.REFRESH_REQUIRED)
    return RunNotice(f"{record.name} {what} {record.state}. {record.status().reason}".strip(), "bad" if bad else "held")


def _failure(ledger: Ledger, subscription: str) -> str:
    header = ledger.headers().get(subscription)
    return f"The run failed. {header.outage.reason if header and header.outage else 'Its log says why.'}"
