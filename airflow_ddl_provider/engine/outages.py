"""Records in the ledger when a subscription's cycles begin to fail, and when they work again."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from airflow_ddl_provider.ledger.records import SubscriptionHeader
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import Busy, InvalidRequest, Problem, TransientError, unexpected
from airflow_ddl_provider.model.health import CYCLE_FAILED, CYCLE_RECOVERED, Outage
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.model.subscription import Subscription

log = logging.getLogger(__name__)

LEASE_WAIT_SECONDS = 30

IsCurrent = Callable[[SubscriptionHeader], bool]
"""Tells from the stored header whether the caller's definition of the subscription still holds."""


def caused_by(error: BaseException, only: Collection[str] | None = None) -> Outage | None:
    """Returns the outage that an error of a cycle stands for. A cycle that was refused, or had no turn, is none."""
    if isinstance(error, Busy | InvalidRequest):
        return None
    problem = error if isinstance(error, Problem) else unexpected(error, "the cycle")
    remedy = problem.remedy or ("The next cycle tries again." if isinstance(error, TransientError) else "")
    return Outage(problem.cause, remedy, tables=None if only is None else tuple(sorted(only)))


@contextmanager
def recorded(
    ledger: Ledger,
    subscription: Subscription,
    only: Collection[str] | None,
    will_retry: bool,
    is_current: IsCurrent | None = None,
) -> Iterator[None]:
    """Records how the cycles inside end, after their own retries. `only` names the tables that they serve."""
    try:
        yield
    except Exception as error:
        if outage := caused_by(error, only):
            record_failure(ledger, subscription, outage, will_retry, is_current)
        raise
    with _best_effort():
        record_success(ledger, subscription.name, only)


def record_failure(
    ledger: Ledger, subscription: Subscription, outage: Outage, will_retry: bool, is_current: IsCurrent | None = None
) -> None:
    """Begins or continues an outage. If the caller will retry, its event waits for a second failure."""
    with _best_effort():
        header = ledger.headers().get(subscription.name)
        with ledger.lease(subscription.name, LEASE_WAIT_SECONDS) as session:
            if is_current and not is_current(session.header):
                return
            if header and header.cycled_at != session.header.cycled_at:
                # Another cycle ran while we waited for the lease, and its outcome is newer.
                return
            before = session.header.outage
            if before:
                outage = outage.continuing(before)
            if not outage.announced and (before or not will_retry):
                session.add_event(None, CYCLE_FAILED, outage.message, Severity.CRITICAL)
                outage = replace(outage, announced=True)
            session.header.outage, session.header.definition = outage, subscription
            session.flush()


def adopt(ledger: Ledger, subscription: str, outage: Outage) -> None:
    """Stores an outage that was announced while the ledger was unreachable, so that its end gets an event."""
    with ledger.lease(subscription, LEASE_WAIT_SECONDS) as session:
        before = session.header.outage
        session.header.outage = replace(outage.continuing(before) if before else outage, announced=True)
        session.flush()


def record_success(ledger: Ledger, subscription: str, only: Collection[str] | None) -> None:
    header = ledger.headers().get(subscription)
    if not (header and (outage := header.outage) and outage.is_ended_by(only)):
        return
    with ledger.lease(subscription, LEASE_WAIT_SECONDS) as session:
        if session.header.outage != outage:
            return
        if outage.announced:
            message = f"Cycles work again. They had failed since {outage.since_text}. The last cause: {outage.cause}"
            session.add_event(None, CYCLE_RECOVERED, message)
        session.header.outage = None
        session.flush()


@contextmanager
def _best_effort() -> Iterator[None]:
    """Keeps a failure of the ledger from hiding how the cycle itself ended."""
    try:
        yield
    except Exception as error:
        problem = error if isinstance(error, Problem) else unexpected(error, "the write")
        log.warning("The ledger could not be told how the cycle ended. %s", problem.cause)


def forget_unstarted(ledger: Ledger, subscription: str) -> bool:
    """Erases a subscription of which the ledger holds nothing but an outage. Returns whether it was one."""
    if subscription not in ledger.headers():
        return False
    with ledger.lease(subscription, LEASE_WAIT_SECONDS) as session:
        header = session.header
        if session.records or header.position is not None or header.deployment or not header.outage:
            return False
        session.erase()
        return True
