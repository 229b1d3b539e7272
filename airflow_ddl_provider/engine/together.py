"""Choosing the tables of a cycle that commit in one transaction, and sending them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from airflow_ddl_provider.engine import applying
from airflow_ddl_provider.engine.applying import PreparedCommit
from airflow_ddl_provider.engine.context import Context, isolate_errors
from airflow_ddl_provider.engine.planning import PlannedTable
from airflow_ddl_provider.model.errors import Problem, TransientError
from airflow_ddl_provider.model.plan import Action
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.targets.base import Write, Written


def may_join(context: Context, planned: PlannedTable) -> bool:
    plan = planned.plan
    return context.target.commits_together and plan.action == Action.NONE and not (plan.statements or plan.narrows)


def send(
    context: Context, commits: Sequence[PreparedCommit], retried: set[str]
) -> list[tuple[PreparedCommit, Written | TransientError, float]]:
    """Commits the plain row changes together, and returns each with its outcome and its share of the seconds.

    The commits that it does not return are still to be sent. `retried` has the uids whose last commit failed.
    """

    def order(commit: PreparedCommit) -> tuple[bool, int]:
        # What was written before a table fails is written again, so the likely failures and the small tables lead.
        record = commit.planned.record
        return record.uid not in retried and record.state != State.ERROR, commit.write.spooled_bytes

    plain = sorted((commit for commit in commits if may_join(context, commit.planned)), key=order)
    if not plain or (len(plain) == 1 and context.waits_for_locks):
        return []
    started, ready = time.monotonic(), list[tuple[PreparedCommit, Write]]()
    for commit in plain:
        # The table's own commit meets the problem again, and reports it.
        with suppress(Problem), isolate_errors(commit.planned.record.name):
            ready.append((commit, applying.completed(context, commit)))
    outcomes = context.target.commit_together([write for _, write in ready], context.waits_for_locks)
    seconds = (time.monotonic() - started) / len(plain)
    return [(commit, outcome, seconds) for (commit, _), outcome in zip(ready, outcomes, strict=True) if outcome]
