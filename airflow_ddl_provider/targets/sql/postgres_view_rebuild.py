"""Drops the views over a PostgreSQL table and creates them again, inside the transaction that changes the table."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from secrets import token_hex

import psycopg

from airflow_ddl_provider.drivers import postgres, quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import TableError, TransientError
from airflow_ddl_provider.model.layout import TableIdentifier, TableLayout
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.targets.sql import postgres_ddl, postgres_grants, postgres_views
from airflow_ddl_provider.targets.sql.dependents import REMEDY
from airflow_ddl_provider.targets.sql.dialect import name_of, names
from airflow_ddl_provider.targets.sql.postgres_views import Definition, View

LOCK_SECONDS = 1.0
"""How long we wait for all the locks together. Readers of what we have locked so far wait meanwhile."""
_ROUNDS = 4
_ROW_TYPE_USERS = """
SELECT FROM pg_class c JOIN pg_depend ON (refclassid, refobjid) = ('pg_type'::regclass, c.reltype) AND deptype = 'n'
WHERE c.oid = %s::regclass
"""


def scratch_name() -> str:
    return f"{OWN_PREFIX}{token_hex(8)}"


@dataclass
class ViewRebuild:
    """The views over one table that must be created again, and what they are to read afterwards."""

    connection: Connection
    table: TableIdentifier
    successor: TableIdentifier
    """The table that they read afterwards."""
    change: str
    """What they are in the way of, to follow "cannot"."""
    views: Sequence[View]
    column_names: Mapping[int, Mapping[str, str]]
    """By the oid of each view that is to read `successor`: its columns' present names, and those that it will read."""
    keeps_positions: bool = True
    """Whether each view goes on reading the columns in the same places of the table."""
    definitions: dict[int, Definition] = field(default_factory=dict)

    @property
    def readers(self) -> list[View]:
        """The views that are to read `successor` itself."""
        return [view for view in self.views if view.oid in self.column_names]

    def refusal(self, cause: str, remedy: str = REMEDY) -> TableError:
        return TableError(f"The target table {self.successor} cannot {self.change}: {cause}.", remedy)

    def require_possible(self) -> None:
        """Raises TableError if the catalog shows that a view cannot be created again as it is."""
        if not self.views:
            return
        if found := postgres_views.obstacles(self.connection, self.views):
            raise self.refusal("; ".join(f"{view.description} is in the way, and {reason}" for view, reason in found))
        if found := postgres_views.missing_grants(self.connection, self.views):
            views = ", ".join(dict.fromkeys(view.description for view, _ in found))
            raise self.refusal(
                f"role {self.connection.info.user} may not drop and create again what depends on it: {views}",
                f"In the target run {' '.join(dict.fromkeys(statement for _, statement in found))}",
            )

    def statements(self) -> tuple[list[str], list[str]]:
        """Returns what runs before the table's change and after it, to be shown. It changes nothing."""
        creates, finishes = [], []
        try:
            with self.connection.transaction(force_rollback=True):
                self._execute("SET LOCAL lock_timeout = '100ms'")
                for view in self.views:
                    definition = postgres_views.definition(self.connection, view)
                    creates += [self._remark(view) + definition.create[0], *definition.create[1:]]
                    finishes += definition.finish
        except psycopg.errors.LockNotAvailable:
            creates, finishes = [f"CREATE VIEW {view.quoted} AS ... /* locked just now */" for view in self.views], []
        return [postgres_views.drop_statement(self.views)], creates + finishes

    def _remark(self, view: View) -> str:
        """Returns a comment with the names that will differ. Only under a lock can PostgreSQL put them in."""
        pairs = [(str(self.table), str(self.successor))] if view.oid in self.column_names else []
        pairs += self.column_names.get(view.oid, {}).items()
        moves = " ".join(", ".join(f"{new} for {old}" for old, new in pairs if old != new).split())
        return f"-- With {moves}:\n" if moves else ""

    def drop(self) -> None:
        """Reads the definitions, and drops the views. The caller has locked them."""
        # This also locks the other tables that the views read, so that no one alters those before we are done.
        self.definitions = {view.oid: postgres_views.definition(self.connection, view) for view in self.views}
        with self.connection.transaction(force_rollback=True):
            if self.table != self.successor:
                self._take_table_name()
            for view in self.readers:
                self.definitions[view.oid] = self._renamed_definition(view)
        self._execute(postgres_views.drop_statement(self.views))

    def _take_table_name(self) -> None:
        self._execute(f"ALTER TABLE IF EXISTS {name_of(self.successor)} RENAME TO {scratch_name()}")
        parked = replace(self.table, name=scratch_name())
        self._execute(f"ALTER TABLE {name_of(self.table)} RENAME TO {parked.name}")
        if parked.schema != self.successor.schema:
            indexes = "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = %s::regclass"
            for (index,) in self.connection.execute(indexes, [name_of(parked)]):
                self._execute(f"ALTER INDEX {index} RENAME TO {scratch_name()}")
            self._execute(f"ALTER TABLE {name_of(parked)} SET SCHEMA {quote(self.successor.schema)}")
        self._execute(f"ALTER TABLE {quote(self.successor.schema, parked.name)} RENAME TO {quote(self.successor.name)}")

    def _renamed_definition(self, view: View) -> Definition:
        """Has PostgreSQL write the view's definition while the columns that it reads bear their coming names."""
        table, wanted = name_of(self.successor), self.column_names[view.oid]
        columns = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass"
        parked = {
            name: scratch_name()
            for (name,) in self.connection.execute(columns, [table])
            if wanted.get(name) != name and (name in wanted or name in wanted.values())
        }
        taken, shared = {name for name, new in wanted.items() if name == new}, {}
        with self.connection.transaction(force_rollback=True):
            for name, scratch in parked.items():
                self._execute(f"ALTER TABLE {table} RENAME {quote(name)} TO {scratch}")
            for name, scratch in parked.items():
                if wanted.get(name) in taken:
                    # The view reads two columns that become one, as price and price_new do.
                    shared[scratch] = quote(wanted[name])
                elif name in wanted:
                    self._execute(f"ALTER TABLE {table} RENAME {scratch} TO {quote(wanted[name])}")
                    taken.add(wanted[name])
            definition = postgres_views.definition(self.connection, view)
            [(spelled,)] = self.connection.execute("SELECT %s::regclass::text", [table])
        aliases = re.compile(rf'{re.escape(spelled)} ("([^"]|"")+"|\w+)\(')
        if not self.keeps_positions and any(map(aliases.search, definition.create + definition.finish)):
            raise self.refusal(f"{view.description} names its columns by their positions, which change")

        def merged(statements: list[str]) -> list[str]:
            return [re.sub(rf"{OWN_PREFIX}\w{{16}}", lambda m: shared.get(m[0], m[0]), each) for each in statements]

        return replace(definition, create=merged(definition.create), finish=merged(definition.finish))

    def rehearse(self, layout: TableLayout) -> None:
        """Tries the dropped views on an empty table, so that a view that fails costs no rewrite of the real one."""
        # A function that takes the table's rows would not take those of the stand-in.
        if self.connection.execute(_ROW_TYPE_USERS, [name_of(self.table)]).rowcount:
            return
        with self.connection.transaction(force_rollback=True):
            self._execute(f"ALTER TABLE {name_of(self.table)} RENAME TO {scratch_name()}")
            self._execute(postgres_ddl.create(layout))
            if layout.key:
                self._execute(f"ALTER TABLE {name_of(layout.identifier)} ADD PRIMARY KEY ({names(layout.key_columns)})")
            self.create()

    def create(self) -> None:
        for view in self.views:
            with self._naming(view):
                self._execute("; ".join(self.definitions[view.oid].create))
                postgres_views.keep_identity(self.connection, view)
        for view in self.views:
            with self._naming(view):
                self._execute("; ".join(self.definitions[view.oid].finish))
                self._correct_grants(view)
            self._require_as_before(view)

    def _correct_grants(self, view: View) -> None:
        """Takes back the rights that an event trigger has given on the new view."""
        before, now = self.definitions[view.oid].grants, postgres_grants.grants_on(self.connection, view.quoted)
        if set(now) - set(before):
            for statement in postgres_grants.regrant_statements(self.connection, view.quoted, view.owner, before, now):
                self._execute(statement)

    def _require_as_before(self, view: View) -> None:
        before = self.definitions[view.oid]
        # A definition spells out the casts that PostgreSQL chose for the old type. They may not suit the new one.
        chosen = {cast.target for cast in before.casts if cast.implicit}
        known = {(cast.source, cast.target) for cast in before.casts}
        for cast in postgres_views.casts(self.connection, view):
            if cast.lossy and cast.target in chosen and (cast.source, cast.target) not in known:
                raise self.refusal(f"{view.description} would cut {cast.source} values down to {cast.target}")
        if changed := set(before.grants) ^ set(postgres_grants.grants_on(self.connection, view.quoted)):
            grantees = ", ".join(sorted({grant.grantee for grant in changed}))
            raise self.refusal(f"{view.description} would not come back with the same rights for {grantees}")

    @contextmanager
    def _naming(self, view: View) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if postgres.is_transient(error) or postgres.write_obstacle(error):
                raise
            words = postgres.describe(error)
            if error.sqlstate != "42501":
                raise self.refusal(f"{view.description} would no longer be valid ({words})") from None
            grant = "GRANT that right"
            if schema := re.fullmatch("permission denied for schema (.*)", words):
                grant = f"GRANT USAGE ON SCHEMA {quote(schema[1])}"
            raise self.refusal(
                f"{view.description} cannot be created again ({words})",
                f"In the target run {grant} TO {', '.join(self._actors(view))};",
            ) from None

    def _actors(self, view: View) -> list[str]:
        return list(dict.fromkeys([view.owner, *(grant.grantor for grant in self.definitions[view.oid].grants)]))

    def _execute(self, statement: str) -> None:
        self.connection.execute(statement.encode())


def drop_locked(choose: Callable[[], ViewRebuild]) -> ViewRebuild:
    """Locks the views that `choose` gives and their table, and drops the views. It chooses again under the locks."""
    rebuild = choose()
    if not rebuild.views:
        return rebuild
    connection = rebuild.connection
    [(usual,)] = connection.execute("SHOW lock_timeout")

    def wait_at_most(timeout: str) -> None:
        connection.execute("SELECT set_config('lock_timeout', %s, true)", [timeout])

    # Our commits to other tables under the same views take turns here, where no reader waits behind them.
    wait_at_most("30s")
    connection.execute(
        "SELECT pg_advisory_xact_lock(hashtext('airflow-ddl-provider'), hashtext(name)) FROM unnest(%s::text[]) name",
        [sorted(view.quoted for view in rebuild.views)],
    )
    deadline, locked = time.monotonic() + LOCK_SECONDS, set[int]()
    for _ in range(_ROUNDS):
        rebuild = choose()
        if not (unlocked := [view for view in reversed(rebuild.views) if view.oid not in locked]):
            if rebuild.views:
                rebuild.drop()
            wait_at_most(usual)
            return rebuild
        # Outermost first, as a reader does. The ALTER changes nothing; LOCK would also take every table below.
        locks = [f"ALTER VIEW IF EXISTS {view.quoted} SET SCHEMA {quote(view.schema)}" for view in unlocked]
        for statement in [*locks, f"LOCK {name_of(rebuild.table)}"]:
            wait_at_most(f"{max(deadline - time.monotonic(), 0.02) * 1000:.0f}ms")
            connection.execute(statement.encode())
        locked.update(view.oid for view in unlocked)
    raise views_changing(rebuild.table)


def views_changing(table: TableIdentifier) -> TransientError:
    return TransientError(f"Someone is creating views on the target table {table} just now.")
