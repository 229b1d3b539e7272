"""From the ledger to what the templates show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from airflow_ddl_provider.engine import requests
from airflow_ddl_provider.engine.pending import Pending, open_digest
from airflow_ddl_provider.ledger.records import Sample, SubscriptionHeader, Verb, Version
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.health import Health
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.states import Event, Severity, State, TableStatus, now
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard, matching
from airflow_ddl_provider.ui.actions import Button, offered
from airflow_ddl_provider.ui.columns import filters_of, side_by_side
from airflow_ddl_provider.ui.words import URGENCY, counted, duration, trouble_first

_HISTORY_ENTRIES = 100
_GENERAL_EVENTS = 20
_ALARM_SHOWN_FOR = timedelta(days=1)
_PLOTTED_CYCLES = 60
_REMEDIES = (Button.APPROVE, Button.RESUME, Button.RELOAD)
_HELD = (State.AWAITING_APPROVAL, State.SUSPENDED)


@dataclass(frozen=True)
class Controls:
    """What one user can do with one subscription."""

    name: str
    sync_dag: str
    withheld: Mapping[Button, str]
    """The buttons that the user may not press, each with the DAG that they have no right to trigger."""

    @property
    def allowed(self) -> list[Button]:
        return [button for button in Button if button not in self.withheld]

    @property
    def starts_cycles(self) -> bool:
        return bool(self.allowed) and self.sync_dag == "running"


@dataclass(frozen=True)
class Row:
    uid: str
    status: TableStatus
    unhealthy_reason: str | None
    pending: Sequence[Pending] = ()
    buttons: Sequence[Button] = ()

    @property
    def trouble(self) -> str:
        """Returns a word for the trouble that its state does not show, if it has any."""
        if self.unhealthy_reason is None or self.status.state in (State.ERROR, State.REFRESH_REQUIRED):
            return ""
        return "damaged" if self.status.damage and self.status.state == State.ACTIVE else "behind"

    @property
    def next_step(self) -> str:
        """Returns the next step, or nothing once someone has taken it."""
        taken = self.status.state in _HELD and any(request.verb != Verb.RELOAD for request in self.pending)
        return "" if taken else self.status.next_step

    @property
    def remedy(self) -> Button | None:
        """Returns the button that takes the table's next step."""
        named = re.findall(r"\w+", self.next_step.lower())
        return next((button for button in _REMEDIES if button in named and button in self.buttons), None)

    def matches(self, search: str, state: str | None) -> bool:
        """Whether the name holds the search, or matches its wildcards with or without the schema."""
        name, words = self.status.table.casefold(), search.strip().casefold()
        named = words in name or (is_wildcard(words) and matching(name, [words, f"*.{words}"]) is not None)
        if state == "attention":
            waits = bool(self.status.waiting_columns)
            return named and (self.unhealthy_reason is not None or self.status.state in _HELD or waits)
        return named and state in (None, self.status.state)

    def with_requests(self, preview: requests.Preview) -> Row:
        record = preview.session.records.get(self.uid)
        return replace(self, pending=preview.pending(record), buttons=offered(preview, record)) if record else self


@dataclass(frozen=True)
class Card:
    """One subscription in the overview."""

    subscription: Subscription
    header: SubscriptionHeader
    health: Health
    rows: list[Row]
    """The tables that are shown."""
    matches: int
    events: list[Event]
    """The events about the whole subscription, newest first."""

    @property
    def name(self) -> str:
        return self.subscription.name

    @property
    def states(self) -> dict[State, int]:
        counts = Counter(status.state for status in self.health.tables)
        return {state: counts[state] for state in URGENCY if counts[state]}

    @property
    def verdict(self) -> tuple[str, str]:
        """Returns the tone and the text of the subscription's health."""
        states = self.states
        if self.health.failing:
            return "bad", "Failing"
        if ailing := len(self.health.unhealthy_tables):
            return "bad", f"{counted(ailing, 'table')} in trouble"
        if held := sum(states.get(state, 0) for state in _HELD):
            return "held", f"{counted(held, 'table')} waiting for a person"
        if columns := sum(len(status.waiting_columns) for status in self.health.tables):
            return "held", f"{counted(columns, 'column')} waiting for a person"
        if State.LOADING in states or State.LOAD_PENDING in states:
            return "busy", "Loading"
        return ("good", "Healthy") if State.ACTIVE in states else ("held", "No table is being copied")

    @property
    def lag(self) -> timedelta | None:
        return max((lag for status in self.health.tables if (lag := status.lag()) is not None), default=None)

    @property
    def alarm(self) -> Event | None:
        """The latest warning or worse of the last day. An outage has a banner of its own while it lasts."""
        recent = (event for event in self.events if now() - event.at < _ALARM_SHOWN_FOR)
        return next((e for e in recent if e.severity != Severity.INFO and not e.kind.startswith("cycle_")), None)


def _rows(ledger: Ledger, subscription: Subscription) -> list[Row]:
    statuses, max_lag = ledger.statuses(subscription.name), subscription.max_lag
    ordered = sorted(statuses.items(), key=lambda item: trouble_first(item[1], max_lag))
    return [Row(uid, status, status.unhealthy_reason(max_lag)) for uid, status in ordered]


def card(
    ledger: Ledger, subscription: Subscription, header: SubscriptionHeader, search: str, state: str | None, limit: int
) -> Card:
    rows = [row for row in _rows(ledger, subscription) if row.matches(search, state)]
    preview = requests.preview(ledger, subscription.name, [row.uid for row in rows[:limit]])
    shown = [row.with_requests(preview) for row in rows[:limit]]
    events = ledger.general_events(subscription.name, _GENERAL_EVENTS)[::-1]
    return Card(subscription, header, ledger.health(subscription), shown, len(rows), events)


def open_plans(ledger: Ledger, subscription: str) -> dict[str, tuple[TablePlan, list[Button]]]:
    """Returns the plans on which a person can still decide, each with its buttons, by the table's uid."""
    settled = (State.ACTIVE, State.SUSPENDED, State.DROPPED)
    uids = [uid for uid, status in ledger.statuses(subscription).items() if status.state not in settled]
    preview = requests.preview(ledger, subscription, uids)
    records = filter(None, map(preview.session.records.get, uids))
    return {r.uid: (r.plan, offered(preview, r)) for r in records if r.plan and open_digest(r)}


@dataclass(frozen=True)
class Plot:
    title: str
    top: str
    """The greatest value, in words."""
    bars: list[tuple[float, str]]
    """Each one's height from 0 to 1, and its label."""


def plots(samples: Sequence[Sample]) -> list[Plot]:
    def plot(title: str, values: list[int], words: list[str]) -> Plot:
        top = max(values)
        labels = [f"{sample.at:%Y-%m-%d %H:%M:%S} UTC: {word}" for sample, word in zip(samples, words, strict=True)]
        heights = [value / top if top else 0 for value in values]
        return Plot(title, words[values.index(top)], list(zip(heights, labels, strict=True)))

    if not samples:
        return []
    lags = [max(0, round(sample.lag or 0)) for sample in samples]
    return [
        plot("Rows changed", [s.rows for s in samples], [counted(s.rows, "row") for s in samples]),
        plot("Lag before the cycle", lags, [duration(timedelta(seconds=lag)) for lag in lags]),
    ]


def table(ledger: Ledger, subscription: Subscription, name: str) -> dict[str, Any] | None:
    row = next((row for row in _rows(ledger, subscription) if row.status.table == name), None)
    if row is None or (record := ledger.record(row.uid)) is None:
        return None
    history: list[Event | Version] = [*ledger.events(subscription.name, row.uid), *ledger.versions(row.uid)]
    history += ledger.general_events(subscription.name, _HISTORY_ENTRIES)
    history.sort(key=lambda entry: entry.at)
    preview = requests.preview(ledger, subscription.name, [row.uid])
    # An answer about a column shows at once, even while it is queued behind a running cycle.
    record.admit(preview.session.records.get(row.uid, record).admission)
    return {
        "row": row.with_requests(preview),
        "record": record,
        "health": ledger.health(subscription),
        "pairs": side_by_side(subscription, record),
        "filters": filters_of(subscription, record),
        "plots": plots(ledger.samples(row.uid, _PLOTTED_CYCLES)),
        "history": history[::-1][:_HISTORY_ENTRIES],
        "earlier": max(0, len(history) - _HISTORY_ENTRIES),
    }
