"""The model's values as JSON data and as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from airflow_ddl_provider.cli.terminal import grid, text
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.states import Event, Severity, State, TableStatus, Verification
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.ui.words import counted, duration, trouble_first

_STATE_STYLES = {
    State.ACTIVE: "green",
    State.ERROR: "bold red",
    State.REFRESH_REQUIRED: "bold red",
    State.AWAITING_APPROVAL: "yellow",
    State.SUSPENDED: "yellow",
}
SEVERITY_STYLES = {Severity.INFO: "", Severity.WARNING: "yellow", Severity.ERROR: "red", Severity.CRITICAL: "bold red"}


def status_data(subscription: Subscription, statuses: Iterable[TableStatus]) -> list[dict[str, Any]]:
    return [
        {
            "subscription": subscription.name,
            **asdict(status),
            "lag_seconds": None if (lag := status.lag()) is None else round(lag.total_seconds(), 3),
            "healthy": status.ailment(subscription.max_lag) is None,
        }
        for status in statuses
    ]


def status_text(subscription: Subscription, statuses: Sequence[TableStatus]) -> list[RenderableType]:
    if not statuses:
        return [text(f"{subscription.name}: no cycle has seen a table yet.")]
    max_lag, rows = subscription.max_lag, []
    for status in sorted(statuses, key=lambda status: trouble_first(status, max_lag)):
        ailment = status.ailment(max_lag)
        staged = f" {status.ranges_done}/{status.ranges}" if status.ranges else ""
        state = text(f"{status.state}{staged}", _STATE_STYLES.get(status.state, ""))
        lag = text(duration(status.lag()), "red" if ailment else "")
        rows.append((text(status.table), state, lag, text(ailment or status.reason)))
    ailing = sum(status.ailment(max_lag) is not None for status in statuses)
    heading = f"{subscription.name}: {counted(len(statuses), 'table')}, {ailing or 'none'} in trouble"
    return [text(heading, "bold"), grid(("TABLE", "STATE", "LAG", "REASON"), rows)]


def plan_data(plan: TablePlan) -> dict[str, Any]:
    return {
        **{name: getattr(plan, name) for name in ("table", "action", "cause", "next_step", "statements", "notes")},
        "digest": plan.digest,
        "changes": [{"kind": change.kind, "column": change.column, "text": change.text} for change in plan.changes],
        "rereads_rows": plan.reread,
    }


def plan_text(plan: TablePlan) -> Text:
    lines = [
        Text.assemble(text(f"{plan.table}: {plan.action}", "bold"), text(f"  (digest {plan.digest})", "dim")),
        text(f"  {plan.reason}"),
        *(text(f"  - {change}") for change in plan.changes),
        *(text(f"    {line}", "cyan") for statement in plan.statements for line in statement.split("\n")),
        *(text(f"  {note}", "yellow") for note in plan.notes),
    ]
    return Text("\n").join(lines)


def events_text(events: Iterable[Event]) -> RenderableType:
    rows = (
        (
            text(f"{event.at.astimezone(UTC):%Y-%m-%d %H:%M:%S}", "dim"),
            text(event.table or "-"),
            text(f"{event.kind} {event.code or ''}".strip()),
            text(event.actor),
            text(event.message, SEVERITY_STYLES[event.severity]),
        )
        for event in events
    )
    return grid(("TIME (UTC)", "TABLE", "KIND", "BY", "MESSAGE"), rows)


def verification_text(outcome: Verification) -> Text:
    if outcome.skipped:
        return text(f"{outcome.table}: not compared. {outcome.skipped}", "yellow")
    if outcome.ok:
        return text(f"{outcome.table}: equal, {counted(outcome.rows, 'row')}.", "green")
    keys = ", ".join(f"({', '.join(key)})" for key in outcome.keys)
    verdict = "differed, and repaired" if outcome.repaired else "different"
    words = f"{outcome.table}: {counted(outcome.differing, 'row')} {verdict}.{f' Keys: {keys}' if keys else ''}"
    return text(words, "yellow" if outcome.repaired else "red")
