"""The polling that all triggers share."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.subscription import Subscription, TableOptions


@dataclass(frozen=True)
class Look:
    """The result of one poll."""

    done: bool
    words: str
    tables: tuple[str, ...] = ()
    more: dict[str, Any] = field(default_factory=dict)
    """Further fields of the trigger's event."""


def _without_filters(subscription: str) -> str:
    return Subscription.model_validate_json(subscription).model_dump_json(exclude={"overrides": {"__all__": {"where"}}})


def _with_filters(subscription: Subscription) -> Subscription:
    """Returns the subscription with the row filters that its last cycle ran with."""
    with SubscriptionHook.open_ledger(read_only=True) as ledger:
        header = ledger.headers().get(subscription.name)
    overrides = dict(subscription.overrides)
    for key, options in (header.definition.overrides if header and header.definition else {}).items():
        if options.where:
            overrides[key] = overrides.get(key, TableOptions()).model_copy(update={"where": options.where})
    return subscription.model_copy(update={"overrides": overrides})


class PollingTrigger(BaseTrigger):
    """Looks until its condition holds. All arguments are plain JSON, because Airflow stores them.

    :param subscription: a Subscription, as JSON.
    :param filters_withheld: whether its row filters have been taken out.
    :param terms: the keyword arguments of `look`.
    """

    needs_filters = False
    """Whether `look` depends on the row filters. Airflow may log what it stores, so they come from the ledger."""

    def __init__(self, subscription: str, poke_interval: float, filters_withheld: bool = False, **terms: Any) -> None:
        super().__init__()
        self.subscription, self.poke_interval, self.terms = subscription, poke_interval, terms
        self.filters_withheld = filters_withheld

    def serialize(self) -> tuple[str, dict[str, Any]]:
        subscription = _without_filters(self.subscription)
        arguments = {"subscription": subscription, "poke_interval": self.poke_interval, **self.terms}
        return f"{type(self).__module__}.{type(self).__qualname__}", arguments | {"filters_withheld": True}

    def __repr__(self) -> str:
        # Airflow's shows every argument, and so the literals of a row filter.
        return f"<{type(self).__qualname__} {self.terms}>"

    def look(self, hook: SubscriptionHook, *args: Any, **terms: Any) -> Look:
        """Checks the condition once. It may block, since it never runs on the event loop."""
        raise NotImplementedError

    def look_once(self) -> Look:
        subscription = Subscription.model_validate_json(self.subscription)
        if self.needs_filters and self.filters_withheld:
            subscription = _with_filters(subscription)
        return self.look(SubscriptionHook(subscription), **self.terms)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        said = None
        while True:
            try:
                look = await asyncio.to_thread(self.look_once)
            except Problem as problem:
                # The task's own first look got through, so a database is away for now.
                look = Look(False, str(problem))
            if look.done:
                yield TriggerEvent({"words": look.words, "tables": list(look.tables), **look.more})
                return
            if look.words != said:
                self.log.info("%s", look.words)
                said = look.words
            await asyncio.sleep(self.poke_interval)
