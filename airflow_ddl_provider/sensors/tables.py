"""The sensors. Each has its condition in a trigger, which it also uses when it does not defer."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from airflow.sdk import BaseSensorOperator, PokeReturnValue

from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard
from airflow_ddl_provider.operators.assets import require_subscribed
from airflow_ddl_provider.operators.base import checked, listed, plain_failures
from airflow_ddl_provider.operators.links import ReplicationLink
from airflow_ddl_provider.triggers.base import PollingTrigger
from airflow_ddl_provider.triggers.tables import CaughtUpTrigger, SchemaDriftTrigger, TableStateTrigger

if TYPE_CHECKING:
    from airflow.sdk import Context


class SubscriptionSensor(BaseSensorOperator):
    """Waits for a subscription's tables, and returns the names of those that met its condition.

    :param subscription: whose tables.
    :param tables: names or wildcards. Default: all.
    :param deferrable: wait in the triggerer. Default: yes, unless `mode` is "reschedule".
    """

    operator_extra_links = (ReplicationLink(),)
    trigger_class: ClassVar[type[PollingTrigger]]

    def __init__(
        self,
        *,
        subscription: Subscription,
        tables: Iterable[str] | str = "*",
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subscription = checked(subscription)
        self.tables = listed(tables) or []
        self.deferrable = not self.reschedule if deferrable is None else deferrable
        if not self.tables:
            raise ValueError("tables is empty. Leave it out to wait for all of them.")
        for table in self.tables:
            if not is_wildcard(table):
                require_subscribed(subscription, table)

    def terms(self, context: Context) -> dict[str, Any]:
        return {"tables": self.tables}

    def _trigger(self, context: Context) -> PollingTrigger:
        return self.trigger_class(self.subscription.model_dump_json(), self.poke_interval, **self.terms(context))

    def poke(self, context: Context) -> PokeReturnValue:
        with plain_failures():
            look = self._trigger(context).look_once()
        self.log.info("%s", look.words)
        return PokeReturnValue(look.done, list(look.tables))

    def execute(self, context: Context) -> Any:
        if not self.deferrable:
            return super().execute(context)
        if found := self.poke(context):
            return found.xcom_value
        timeout = timedelta(seconds=self.timeout)
        return self.defer(trigger=self._trigger(context), method_name="execute_complete", timeout=timeout)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> list[str]:
        self.log.info("%s", event["words"])
        return list(event["tables"])


class SchemaDriftSensor(SubscriptionSensor):
    """Waits for a schema change that the target has not followed yet. Each look reads the source's catalog."""

    trigger_class = SchemaDriftTrigger


class TableStateSensor(SubscriptionSensor):
    """Waits until tables are in a state.

    :param states: one state or several.
    :param match: whether "all" of the tables must be, or "any".
    """

    trigger_class = TableStateTrigger

    def __init__(
        self, *, states: Iterable[str] | str = State.ACTIVE, match: Literal["all", "any"] = "all", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.states, self.match = [str(state) for state in listed(states) or ()], match
        if not self.states or not set(self.states) <= set(State):
            raise ValueError(f"states must be among {', '.join(State)}, not {states!r}")
        if match not in ("all", "any"):
            raise ValueError(f"match must be 'all' or 'any', not {match!r}")

    def terms(self, context: Context) -> dict[str, Any]:
        return super().terms(context) | {"states": self.states, "match": self.match}


class CaughtUpSensor(SubscriptionSensor):
    """Waits until the target holds everything that was committed in the source before this task began."""

    trigger_class = CaughtUpTrigger

    def terms(self, context: Context) -> dict[str, Any]:
        ti = context["ti"]
        since = (self.reschedule and ti.get_first_reschedule_date(context)) or ti.start_date
        return super().terms(context) | {"since": since.isoformat()}
