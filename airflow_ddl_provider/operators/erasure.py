"""The task that erases rows."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from airflow.sdk import XComArg

from airflow_ddl_provider.operators.base import SubscriptionOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ddl_provider.hooks import SubscriptionHook

_ONE_EXPRESSION = re.compile(r"\s*\{\{((?:(?!\}\}).)*)\}\}\s*", re.DOTALL)


class EraseOperator(SubscriptionOperator):
    """Erases all that is held of some rows, beyond what the source shows now. Returns counts, and logs no key.

    :param table: the table's exact name.
    :param keys: values, or tuples of values (templated). A template that is one expression may give the whole list.
        It is rendered only while the task runs, because Airflow stores and shows what a template field becomes.
    """

    def __init__(self, *, table: str, keys: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Airflow's lineage would send a public attribute along with the task.
        self.table, self._keys = table, keys
        XComArg.apply_upstream_relationship(self, keys)

    def _rendered(self, keys: Any, context: Context) -> Any:
        if isinstance(keys, XComArg):
            return keys.resolve(context)
        if isinstance(keys, list | tuple):
            return [self._rendered(each, context) for each in keys]
        if not (isinstance(keys, str) and ("{{" in keys or "{%" in keys)):
            return keys
        environment = self.get_template_env()
        if expression := _ONE_EXPRESSION.fullmatch(keys):
            # Printing the result and parsing it again would turn a list into text, or the text 1.10 into a number.
            return environment.compile_expression(expression[1])(**context)
        return environment.from_string(keys).render(**context)

    def work(self, hook: SubscriptionHook, context: Context) -> dict[str, Any]:
        erasure = hook.erase(self.table, self._rendered(self._keys, context))
        if erasure.unmatched:
            self.log.warning("These keys match no row, counted from 1: %s.", ", ".join(map(str, erasure.unmatched)))
        counts = {name: value for name, value in vars(erasure).items() if isinstance(value, int)}
        return counts | {"unmatched": list(erasure.unmatched)}
