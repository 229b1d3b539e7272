"""Compares what `impact` foretells of a migration with what the next cycle does, as the ledger's history tells it."""

import json
import os
import re
from importlib import import_module
from typing import NamedTuple

from tests.support.contract import quote
from tests.support.postgres import PostgresDatabase

_ACTIONS = {
    "dropped": "mark_dropped",
    "error": "error",
    "refresh_required": "require_refresh",
    "awaiting_approval": "await_approval",
}


class Work(NamedTuple):
    action: str
    changes: tuple = ()
    statements: tuple = ()


class Foreteller:
    """Keeps a scratch database with no rows, which `impact` itself takes through each migration.

    With `blind`, it is given neither the ledger nor the target, as in a CI job.
    """

    def __init__(self, world, target_type, folder, servers, blind):
        self.world, self.folder, self.blind = world, folder, blind
        self.target_type = target_type if blind else None
        self.conn_id = f"{world.name}_scratch{int(blind)}"
        self.scratch = PostgresDatabase(self.conn_id, folder, servers)
        self.scratch.sql(f"ALTER ROLE {self.scratch.role} SUPERUSER; ALTER ROLE {self.scratch.role} RESET ALL")
        os.environ[f"AIRFLOW_CONN_{self.conn_id.upper()}"] = json.dumps(self.scratch.connection)
        self.label = f"impact into {target_type}, {'blind' if blind else 'with the ledger and the target'}"
        #: Files whose every table was foretold, and plans that were compared.
        self.agreed = self.plans = 0
        self.differences = []

    def close(self):
        del os.environ[f"AIRFLOW_CONN_{self.conn_id.upper()}"]
        self.scratch.close()

    def foretell(self, path, emptied):
        """Asks about a file, after a TRUNCATE of the tables that the replay had to empty for it."""
        files, subscription = [path], self.world.hook.subscription
        if emptied:
            names = ", ".join(quote(*self.scratch.split(table)) for table in emptied)
            files.insert(0, self.folder / "emptied.sql")
            files[0].write_text(f"TRUNCATE {names} CASCADE")
        if self.blind:
            unknown = dict.fromkeys(("name", "source_conn_id"), "unknown") | {"target_conn_id": "undefined"}
            subscription = subscription.model_copy(update=unknown)
        hook = import_module("airflow_ddl_provider.hooks").SubscriptionHook(subscription)
        self.foretold = {t.plan.table: t for t in hook.impact(self.conn_id, files, None, self.target_type).tables}
        with hook.open_ledger() as ledger:
            self.last_event = ledger.last_event_id(self.world.name)
        self.states = self.world.states()

    def compare(self, path):
        done, differences = self._done(), []
        for table in sorted(done.keys() | self.foretold.keys()):
            impact, real = self.foretold.get(table), done.get(table, Work("none"))
            foretold = _work_of(impact.plan) if impact else Work("none")
            self.plans += 1
            if _timeless(foretold) != _timeless(real):
                marked = f" Marked uncertain: {' '.join(impact.uncertain)}" if impact and impact.uncertain else ""
                differences.append(f"{path.name}, {table}: foretold {foretold}, done {real}.{marked}")
        self.agreed += not differences
        self.differences += differences

    def _done(self):
        hook, done = self.world.hook, {}
        with hook.open_ledger() as ledger:
            events = ledger.events(self.world.name, after=self.last_event)
        for event in (event for event in events if event.kind in ("loaded", "altered")):
            action = "alter" if event.kind == "altered" else "load" if "first load" in event.message else "reload"
            version = hook.history(event.table)[-1]
            is_new = version.at >= events[0].at
            done[event.table] = Work(action, version.changes, version.statements) if is_new else Work(action)
        for table, state in self.world.states().items():
            if state in _ACTIONS and state != self.states.get(table):
                done[table] = Work(_ACTIONS[state])
        return done


def _timeless(work):
    """Leaves out the moment that `DEFAULT now()` gives old rows, which is that of the migration."""
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+", "now()", repr(work))


def _work_of(plan):
    if plan.action.value in _ACTIONS.values():
        return Work(plan.action.value)
    return Work(plan.action.value, tuple(map(str, plan.changes)), plan.statements)
