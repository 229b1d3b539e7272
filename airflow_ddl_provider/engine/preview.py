"""Shows what a cycle would do, and what is missing for it, and changes nothing."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from airflow_ddl_provider.engine import capture, requests, secret_names, stamps
from airflow_ddl_provider.engine.context import Context, TrackedTable, isolate_errors
from airflow_ddl_provider.engine.observing import observe
from airflow_ddl_provider.engine.planning import Planner
from airflow_ddl_provider.engine.transitions import stop_newcomers
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.drift import Change, ChangeKind
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, TableError, TransientError
from airflow_ddl_provider.model.held_columns import waiting_names
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.states import State


def plan(context: Context) -> list[TablePlan]:
    """Returns a plan for each table that needs more than its changed rows, or has waiting columns. No log is read."""
    session = context.ledger.preview(context.subscription.name)
    position, commits = session.header.position, _last_commits(session)
    stamps.catch_up(context, session)
    requests.take(session)
    capture.check_log(context, session)
    plans = plans_of(context, session)
    # We hold no lease. To our copy of the ledger, a cycle's work looks like a restored target or a recreated slot.
    if reloads := [plan.table for plan in plans if plan.action.loads or plan.action == Action.REQUIRE_REFRESH]:
        fresh = context.ledger.preview(context.subscription.name)
        now, log_lost = _last_commits(fresh), session.header.position != position
        if (log_lost and fresh.header.position != position) or any(now.get(n) != commits.get(n) for n in reloads):
            raise TransientError("A cycle moved on while the plan was being made.")
    return plans


def plans_of(context: Context, session: LedgerSession) -> list[TablePlan]:
    """Observes the source, and returns the plans that have something to do, in the order of the tables' names."""
    dropped = {record.uid for record in session.records.values() if record.state == State.DROPPED}
    copied = {record.uid for record in session.records.values() if record.stamp and not record.hidden}
    with observe(context, session) as observation:
        stop_newcomers(session, observation.tables)
        planner = Planner(observation)
        plans = [_planned(planner, tracked) for tracked in planner.due()]
    plans += _of_absent(session, dropped, copied)
    plans = [plan for plan in plans if plan.action != Action.NONE]
    waiting = {r.name: names for r in session.records.values() if (names := waiting_names(r.held_columns))}
    plans += [TablePlan(name, Action.NONE) for name in waiting.keys() - {plan.table for plan in plans}]
    return sorted((replace(p, waiting_columns=waiting.get(p.table, ())) for p in plans), key=lambda plan: plan.table)


def _last_commits(session: LedgerSession) -> dict[str, object]:
    return {r.name: (r.stamp and r.stamp.token, r.writing) for r in session.records.values() if r.stamp or r.writing}


def _planned(planner: Planner, tracked: TrackedTable) -> TablePlan:
    name = tracked.record.name
    try:
        with isolate_errors(name):
            return secret_names.with_warnings(planner.plan(tracked))
    except TableError as error:
        return TablePlan(name, Action.ERROR, error.cause, error.remedy)
    except (TransientError, ReloadNeeded) as error:
        return TablePlan(name, Action.WAIT, error.cause, error.remedy)


def _of_absent(session: LedgerSession, dropped: set[str], copied: set[str]) -> list[TablePlan]:
    plans = []
    for record in session.records.values():
        if record.unmatched or (record.bindings.excluded_by and record.state == State.ERROR and not record.hidden):
            plans.append(TablePlan(record.name, Action.ERROR, record.cause, record.next_step))
        elif record.hidden and record.uid in copied:
            change = Change(ChangeKind.SUBSCRIPTION, f"table {record.name} is no longer subscribed")
            plans.append(TablePlan(record.name, Action.ALTER, "The target table stays.", changes=(change,)))
        elif record.state == State.DROPPED and record.uid not in dropped:
            change = Change(ChangeKind.DROP_TABLE, f"table {record.name} is gone from the source")
            plans.append(TablePlan(record.name, Action.MARK_DROPPED, record.cause, changes=(change,)))
    return plans


def _as_read(tracked: TrackedTable) -> Table:
    """Returns the table without its excluded columns, on which we need no grant."""
    return replace(
        tracked.table, columns=tuple(c for c in tracked.table.columns if c.id not in tracked.resolved.unread)
    )


def check(context: Context) -> list[Problem]:
    """Returns everything that is missing, as far as it can be found without writing."""
    problems: list[Problem] = []
    schemas = [context.subscription.only_schema] if context.subscription.only_schema else []
    try:
        session = context.ledger.preview(context.subscription.name)
        with observe(context, session) as observation:
            tables = [_as_read(tracked) for tracked in observation.tables]
        problems += context.source.check(tables, context.uses_log)
        schemas = stamps.target_schemas(context)
    except Problem as problem:
        problems.append(problem)
    try:
        problems += context.target.check(schemas)
    except Problem as problem:
        problems.append(problem)
    # Whatever keeps a plan from being made at all has been listed above.
    with suppress(Problem):
        problems += [TableError(p.cause, p.next_step) for p in plan(context) if p.action == Action.ERROR]
    return list({problem.remedy + problem.cause.partition(".")[0]: problem for problem in problems}.values())
