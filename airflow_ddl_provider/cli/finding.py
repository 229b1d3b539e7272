"""Finds the subscription that the SUBSCRIPTION argument names, in the ledger or in a Python file."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from airflow.sdk import DAG
from airflow.sdk.definitions._internal.contextmanager import DagContext
from pydantic import ValidationError

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.options import suggestion
from airflow_ddl_provider.model.subscription import Subscription

_MODULE = "ddl_subscription_file"
OpenLedger = Callable[[], AbstractContextManager[Ledger]]


def recorded(open_ledger: OpenLedger = SubscriptionHook.open_ledger) -> dict[str, Subscription]:
    """Returns each subscription as its last cycle recorded it."""
    with open_ledger() as ledger:
        return {name: header.definition for name, header in ledger.headers().items() if header.definition}


def find(argument: str, open_ledger: OpenLedger = SubscriptionHook.open_ledger) -> Subscription:
    path, name = (argument, "") if argument.lower().endswith(".py") else argument.rpartition(":")[::2]
    if not path:
        known = recorded(open_ledger)
        if name not in known:
            raise InvalidRequest(
                f"The ledger has no subscription {name}.{suggestion(name, known)}",
                f"It has: {', '.join(known) or 'none'}. For one that has never run, name the file that defines it.",
            )
        return known[name]
    defined = {subscription.name: subscription for subscription in _in_file(Path(path).expanduser())}
    if not defined:
        raise InvalidRequest(f"{path} defines no Subscription.", "Assign one to a variable, or pass one to build_dags.")
    if name in defined or (not name and len(defined) == 1):
        return defined[name or next(iter(defined))]
    raise InvalidRequest(f"{path} defines {', '.join(defined)}.", f"Choose one, as in {path}:{next(iter(defined))}.")


def _in_file(path: Path) -> list[Subscription]:
    if not path.is_file():
        raise InvalidRequest(
            f"There is no file {path}.", "Give the path of the Python file that defines the subscription."
        )
    # As in Airflow, a DAG file may import its neighbours, and need not keep its DAGs in variables.
    sys.path.append(str(path.resolve().parent))
    DagContext.current_autoregister_module_name = _MODULE
    try:
        variables = runpy.run_path(str(path), run_name=_MODULE)
    except ValidationError as error:
        mistakes = "; ".join(f"{'.'.join(map(str, e['loc'])) or error.title}: {e['msg']}" for e in error.errors())
        raise InvalidRequest(f"{path} has a mistake in {mistakes}.", "Correct it.") from None
    except Exception as error:
        raise InvalidRequest(f"{path} cannot be run: {type(error).__name__}: {error}.", "Correct it.") from None
    else:
        return list(_among([*variables.values(), *(dag for dag, _ in DagContext.autoregistered_dags)]))
    finally:
        DagContext.current_autoregister_module_name = None
        DagContext.autoregistered_dags.clear()


def _among(values: Iterable[object]) -> Iterator[Subscription]:
    for value in values:
        if isinstance(value, Subscription):
            yield value
        elif isinstance(value, DAG):
            yield from _among(getattr(task, "subscription", None) for task in value.tasks)
        elif isinstance(value, list | tuple):
            yield from _among(value)
