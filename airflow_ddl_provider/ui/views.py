"""From the ledger to what the templates show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow_ddl_provider.ledger.records import Header, Sample, Version
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.states import Event, State, TableStatus
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.ui.actions import Button
from airflow_ddl_provider.ui.columns import side_by_side
from airflow_ddl_provider.ui.words import URGENCY, counted, duration, trouble_first

_HISTORY_ENTRIES = 100
_PLOTTED_CYCLES = 60
_REMEDIES = (Button.APPROVE, Button.RESUME, Button.RELOAD)


@dataclass(frozen=True)
class Row:
    uid: str
    status: TableStatus
    ailment: str | None

    @property
    def behind(self) -> bool:
        """It is in trouble for its lag, whatever its state says."""
        return self.ailment is not None and self.status.state not in (State.ERROR, State.REFRESH_REQUIRED)

    @property
    def buttons(self) -> list[Button]:
        return [button for button in Button if button.suits(self.status.state)]

    @property
    def remedy(self) -> Button | None:
        """The button that does what its next step says."""
        named = re.findall(r"\w+", self.status.next_step.lower())
        return next((button for button in _REMEDIES if button in named and button in self.buttons), None)


@dataclass(frozen=True)
class Card:
    """One subscription in the overview."""

    subscription: Subscription
    header: Header
    rows: list[Row]

    @property
    def ailing(self) -> int:
        return sum(row.ailment is not None for row in self.rows)

    @property
    def states(self) -> dict[State, int]:
        counts = Counter(row.status.state for row in self.rows)
        return {state: counts[state] for state in URGENCY if counts[state]}

    @property
    def health(self) -> tuple[str, str]:
        """A tone, and words."""
        states = self.states
        if self.ailing:
            return "bad", f"{counted(self.ailing, 'table')} in trouble"
        if held := states.get(State.AWAITING_APPROVAL, 0) + states.get(State.SUSPENDED, 0):
            return "held", f"{counted(held, 'table')} waiting for a person"
        if State.LOADING in states or State.LOAD_PENDING in states:
            return "busy", "Loading"
        return ("good", "Healthy") if State.ACTIVE in states else ("held", "No table is being copied")

    @property
    def lag(self) -> timedelta | None:
        return max((lag for row in self.rows if (lag := row.status.lag()) is not None), default=None)

    def matching(self, search: str, state: State | None) -> list[Row]:
        words = search.strip().casefold()
        return [r for r in self.rows if words in r.status.table.casefold() and state in (None, r.status.state)]


def rows(ledger: Ledger, subscription: Subscription) -> list[Row]:
    statuses, max_lag = ledger.statuses(subscription.name), subscription.max_lag
    ordered = sorted(statuses.items(), key=lambda item: trouble_first(item[1], max_lag))
    return [Row(uid, status, status.ailment(max_lag)) for uid, status in ordered]


def waiting_plans(ledger: Ledger, subscription: str) -> dict[str, TablePlan]:
    """By the table's uid."""
    waiting = [uid for uid, status in ledger.statuses(subscription).items() if status.state == State.AWAITING_APPROVAL]
    return {record.uid: record.plan for record in map(ledger.record, waiting) if record and record.plan}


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
    row = next((row for row in rows(ledger, subscription) if row.status.table == name), None)
    if row is None or (record := ledger.record(row.uid)) is None:
        return None
    history: list[Event | Version] = [*ledger.events(subscription.name, row.uid), *ledger.versions(row.uid)]
    history.sort(key=lambda entry: entry.at)
    return {
        "row": row,
        "record": record,
        "pairs": side_by_side(subscription, record),
        "plots": plots(ledger.samples(row.uid, _PLOTTED_CYCLES)),
        "history": history[::-1][:_HISTORY_ENTRIES],
        "earlier": max(0, len(history) - _HISTORY_ENTRIES),
    }
