"""The model's values as JSON data and as text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, fields
from datetime import UTC
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from airflow_ddl_provider.cli.terminal import grid, text
from airflow_ddl_provider.model.health import Health
from airflow_ddl_provider.model.held_columns import ColumnState
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.states import Event, Severity, State, TableStatus, Verification
from airflow_ddl_provider.model.wording import with_type_names
from airflow_ddl_provider.ui.words import counted, duration, trouble_first

_STATE_STYLES = {
    State.ACTIVE: "green",
    State.ERROR: "bold red",
    State.REFRESH_REQUIRED: "bold red",
    State.AWAITING_APPROVAL: "yellow",
    State.SUSPENDED: "yellow",
}
SEVERITY_STYLES = {Severity.INFO: "", Severity.WARNING: "yellow", Severity.ERROR: "red", Severity.CRITICAL: "bold red"}


def status_data(health: Health) -> list[dict[str, Any]]:
    """Returns one item per table. An outage before any table was seen gets an item of its own, with no table."""
    outage = health.outage and {name: getattr(health.outage, name) for name in ("cause", "remedy", "since")}
    items = [
        {
            **asdict(status),
            "lag_seconds": None if (lag := status.lag()) is None else round(lag.total_seconds(), 3),
            "healthy": not health.failing and status.unhealthy_reason(health.max_lag) is None,
        }
        for status in health.tables
    ]
    if health.outage and not items:
        blank = dict.fromkeys([*(field.name for field in fields(TableStatus)), "lag_seconds"])
        items = [blank | {"cause": health.outage.cause, "next_step": health.outage.remedy, "healthy": False}]
    return [{"subscription": health.subscription, **item, "outage": outage} for item in items]


def status_text(health: Health) -> list[RenderableType]:
    name, statuses, shown = health.subscription, health.tables, []
    if outage := health.outage:
        shown.append(text(f"{name}: failing since {outage.since_text}", "bold red"))
        shown += [text(f"  {line}") for line in (outage.cause, outage.remedy) if line]
    if not statuses:
        return [*shown, text(f"{name}: no cycle has seen a table yet.")]
    max_lag, rows = health.max_lag, []
    for status in sorted(statuses, key=lambda status: trouble_first(status, max_lag)):
        unhealthy_reason = status.unhealthy_reason(max_lag)
        staged = f" {status.ranges_done}/{status.ranges}" if status.ranges else ""
        state = text(f"{status.state}{staged}", _STATE_STYLES.get(status.state, ""))
        lag = text(duration(status.lag()), "red" if unhealthy_reason else "")
        rows.append((text(status.table), state, lag, text(_with_answers(unhealthy_reason or status.reason, status))))
    ailing = len(health.unhealthy_tables)
    verdict = "as the last good cycle left them" if outage and not ailing else f"{ailing or 'none'} in trouble"
    heading = f"{name}: {counted(len(statuses), 'table')}, {verdict}"
    return [*shown, text(heading, "bold"), grid(("TABLE", "STATE", "LAG", "REASON"), rows)]


def _with_answers(reason: str, status: TableStatus) -> str:
    for state, label in {
        ColumnState.ADMITTED: "Admitted, and not copied yet",
        ColumnState.REJECTED: "Rejected",
    }.items():
        if names := [column.name for column in status.held_columns if column.state == state]:
            reason = f"{reason} {label}: {', '.join(names)}.".strip()
    return reason


def plan_data(plan: TablePlan) -> dict[str, Any]:
    return {
        **{name: getattr(plan, name) for name in ("table", "action", "cause", "next_step", "statements", "notes")},
        "digest": plan.digest,
        "changes": [{"kind": change.kind, "column": change.column, "text": change.text} for change in plan.changes],
        "rereads_rows": plan.reread,
        "waiting_columns": plan.waiting_columns,
    }


def plan_text(plan: TablePlan) -> Text:
    heading = Text.assemble(text(f"{plan.table}: {plan.action}", "bold"), text(f"  (digest {plan.digest})", "dim"))
    return Text("\n").join([heading, *plan_details(plan)])


def plan_details(plan: TablePlan) -> list[Text]:
    return [
        text(f"  {with_type_names(plan.reason)}"),
        *(text(f"  - {with_type_names(change)}") for change in plan.changes),
        *(text(f"    {line}", "cyan") for statement in plan.statements for line in statement.split("\n")),
        *(text(f"  {note}", "yellow") for note in plan.notes),
    ]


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
    keys = ", ".join(f"({', '.join(key)})" for key in outcome.keys)
    style = "green" if outcome.ok else "yellow" if outcome.skipped or outcome.repaired else "red"
    return text(f"{outcome.table}: {outcome.summary}{f' Keys: {keys}' if keys else ''}", style)
