"""A source, a target and a ledger, all empty, and a subscription between them.

world.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
world.sync()
world.assert_equal()
assert world.target.rows("t") == [(1,)]
"""

import itertools
import json
import os
import re
from collections import Counter
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module

import pytest

import airflow_ddl_provider
from tests.support.oracle import Oracle
from tests.support.registry import LEDGERS, SOURCES, TARGETS
from tests.support.sync_columns import KINDS

_numbers = itertools.count(1)


class World(ExitStack):
    """Use as a context manager. `source`, `target` and `ledger` are keys of the registry, or a database to share."""

    def __init__(self, folder, servers, source="postgres", target="iceberg", ledger="sqlite"):
        super().__init__()
        self.name = f"world{next(_numbers)}"
        self.subscription = None
        self._settings = {}
        self._cycled = False
        #: By table, its conditions with today's names, where renames have outdated those of the subscription.
        self.filters = {}
        with ExitStack() as stack:
            self._environment = stack.enter_context(pytest.MonkeyPatch.context())
            self.source = self._open(stack, "source", SOURCES, source, folder, servers)
            self.target = self._open(stack, "target", TARGETS, target, folder, servers)
            self.ledger = self._open(stack, "ledger", LEDGERS, ledger, folder, servers)
            self.push(stack.pop_all())
        self.target.schema = self.source.schema
        self._oracle = Oracle(self.source, self.target)
        self._use_own_ledger()

    def sql(self, statements, parameters=None):
        """Runs statements on the source, and gives the rows of the last."""
        self._glance()
        if re.search(r"\b(drop|rename)\b", statements, re.IGNORECASE):
            self._oracle.remember_columns()
            self._oracle.columns_may_be_replaced(statements)
        if re.search(r"\b((drop|rename|replace) (table|schema|database)|rename to)\b", statements, re.IGNORECASE):
            self._oracle.tables_may_be_replaced()
        self._oracle.source_changes()
        return self.source.sql(statements, parameters)

    def subscribe(self, **settings):
        """Sets the subscription, from arguments of Subscription. The default is every table of the default schema."""
        self._glance()
        settings = {**self.source.settings, **self.target.settings, **settings}
        self._settings = {
            "name": self.name,
            "source_conn_id": f"{self.name}_source",
            "target_conn_id": f"{self.name}_target",
            "tables": [f"{self.source.schema}.*"],
        } | settings
        self._oracle.forget_copies()
        self.subscription = airflow_ddl_provider.Subscription(**self._settings)
        self.target.schema = settings.get("target_schema") or self.source.schema
        return self.subscription

    def configure(self, **options):
        """Sets options of Airflow's [ddl_provider] section."""
        for name, value in options.items():
            self._environment.setenv(f"AIRFLOW__DDL_PROVIDER__{name.upper()}", str(value))

    def change_connection(self, role, **fields):
        """Changes fields of the Airflow connection of "source", "target" or "ledger". With none, puts it right."""
        self._oracle.forget_copies()
        self._oracle.forget_versions()
        connection = getattr(self, role).connection | fields
        self._environment.setenv(f"AIRFLOW_CONN_{self.name}_{role}".upper(), json.dumps(connection))

    @property
    def hook(self):
        """A new hook each time, as each Airflow task has. The caller may run a cycle with it."""
        self._oracle.cycle_runs()
        self._cycled = True
        return self._new_hook()

    def _new_hook(self):
        self._use_own_ledger()
        hooks = import_module("airflow_ddl_provider.hooks")
        return hooks.SubscriptionHook(self.subscription or self.subscribe())

    def sync(self):
        self._oracle.remember_columns()
        return self.hook.sync()

    def change(self, *statements):
        """Runs each statement in a transaction of its own, and then one cycle. Returns the cycle's changes."""
        for statement in statements:
            self.sql(statement)
        return self.sync()

    def settle(self, *statements):
        """Does what `change` does, and requires every table to be right afterwards."""
        changes = self.change(*statements)
        self.assert_equal()
        return changes

    def states(self):
        """Such as {"public.t": "active"}."""
        return {item.table: item.state.value for item in self._new_hook().status()}

    def reason(self, table):
        return {item.table: item.reason for item in self._new_hook().status()}[self.source.qualify(table)]

    def loads(self):
        """How many times each table has been loaded."""
        return Counter(event.table for event in self._new_hook().events() if event.kind == "loaded")

    def subscribed(self):
        """The source's tables that the subscription's patterns match."""

        def matches(table, field):
            return any(table == pattern or fnmatchcase(table, pattern) for pattern in self._settings.get(field, ()))

        return [table for table in self.source.tables() if matches(table, "tables") and not matches(table, "exclude")]

    def faults(self, *tables):
        """What keeps these tables (default: all that are subscribed) from being active and equal, in words."""
        status = {item.table: item for item in self._new_hook().status()}
        faults = []
        for table in map(self.source.qualify, tables or self.subscribed()):
            if table not in status:
                faults.append(f"{table}: has no status")
            elif status[table].state != "active":
                faults.append(f"{table}: is {status[table].state.value}: {status[table].reason}")
            else:
                faults += [f"{table}: {fault}" for fault in self._compare(table)]
        return faults

    def forget_versions(self):
        """Call it after changing the source other than by `sql`, which hides from the oracle what has changed."""
        self._oracle.forget_versions()

    def _glance(self):
        """Judges the sync columns that cycles have written, even killed ones, before the source changes again."""
        cycled, self._cycled = self._cycled, False
        if cycled and self._oracle.has_versions:
            tables = [table for table in self.subscribed() if self.source.describe(table)]
            if faults := [f"{table}: {fault}" for table in tables for fault in self._compare(table, glance=True)]:
                raise AssertionError("\n".join(faults))

    def assert_equal(self, *tables):
        if faults := self.faults(*tables):
            raise AssertionError("\n".join(faults))
        self._cycled = self._cycled and bool(tables) and not set(self.subscribed()) <= set(tables)
        if not tables and not self.subscribed():
            raise AssertionError("there is no table to compare")

    def _options(self, table):
        """The entries of `overrides` that match the table. Each later one wins, and the exact name comes last."""
        overrides = self._settings.get("overrides", {})
        keys = [key for key in overrides if key != table and fnmatchcase(table, key)]
        return [overrides[key] for key in (*keys, table) if key in overrides]

    def _compare(self, table, glance=False):
        entries = self._options(table)

        def last(option):
            return next((value for entry in entries[::-1] if (value := getattr(entry, option)) is not None), None)

        schema, name = self.source.split(table)
        copy = f"{self._settings.get('target_schema') or '{schema}'}.{last('target_name') or '{table}'}"
        sync = {kind: last(kind) for kind in KINDS if last(kind)}
        events = self._new_hook().events() if sync else ()
        compare = partial(
            self._oracle.faults,
            table,
            re.sub(r"\{(schema|table)\}", lambda found: schema if found[1] == "schema" else name, copy),
            excluded=[column for entry in entries for column in entry.exclude_columns],
            renamed={column: new for entry in entries for column, new in entry.column_names.items()},
            retyped=[column for entry in entries for column in entry.types],
            key=last("key"),
            keeps=self._keeps_columns(),
            sync=sync,
            asides=sum(event.kind == "kept_aside" for event in events),
            glance=glance,
            where=self.filters.get(table) or [entry.where for entry in entries if entry.where],
        )
        faults = compare()
        remembered = any("the kept column" in fault or fault.startswith("sync columns") for fault in faults)
        if remembered and self._was_purged_or_disturbed(table):
            self._oracle.forget_copies()
            self._oracle.forget_versions()
            return compare()
        return faults

    def _keeps_columns(self):
        """Whether the subscription leaves dropped columns in every copy. A schema archive may drop them itself."""
        subscription = self.subscription
        policies = [subscription.policy, *(options.policy for options in subscription.overrides.values())]
        drops = [os.environ.get("AIRFLOW__DDL_PROVIDER__DROP"), *(policy.drop for policy in policies)]
        return "perform" not in drops and not subscription.schema_archive_dir

    def _was_purged_or_disturbed(self, table):
        events = self._new_hook().events()
        return any(event.table == table and event.kind in ("purged", "target_drift") for event in events)

    def _open(self, stack, role, registry, database, folder, servers):
        name = f"{self.name}_{role}"
        if isinstance(database, str):
            database = registry[database](name, folder, servers)
            stack.callback(database.close)
        self._environment.setenv(f"AIRFLOW_CONN_{name}".upper(), json.dumps(database.connection))
        return database

    def _use_own_ledger(self):
        self.configure(ledger_conn_id=f"{self.name}_ledger")
