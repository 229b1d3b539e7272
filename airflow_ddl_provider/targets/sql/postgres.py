"""PostgreSQL as a target."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import psycopg
import pyarrow as pa

from airflow_ddl_provider.drivers import literal, postgres, postgres_binary, quote
from airflow_ddl_provider.drivers.postgres_types import type_of
from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, TransientError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import STRING, Converted
from airflow_ddl_provider.targets.base import RecreatedViews, Write, Written
from airflow_ddl_provider.targets.sql import postgres_ddl, postgres_dependents, postgres_grants
from airflow_ddl_provider.targets.sql.dialect import (
    Inspected,
    Script,
    connection_lost,
    name_of,
    names,
    refused,
    unwritable,
)
from airflow_ddl_provider.targets.sql.postgres_catalog import PostgresCatalog
from airflow_ddl_provider.targets.sql.postgres_ddl import PostgresRules
from airflow_ddl_provider.targets.sql.postgres_encoding import ServerEncoding
from airflow_ddl_provider.targets.sql.postgres_merging import PostgresMerger, columns_where
from airflow_ddl_provider.targets.sql.postgres_view_history import ViewHistory
from airflow_ddl_provider.targets.sql.postgres_view_rebuild import ViewRebuild, drop_locked
from airflow_ddl_provider.targets.sql.postgres_views import views_over, with_dependents
from airflow_ddl_provider.targets.sql.stamps import STAMPS, StoredStamp
from airflow_ddl_provider.targets.sql.target import SqlTarget

# An object of someone else's that depends on a column. The detail names it, and holds no value.
_DEPENDED_ON = ("0A000", "2BP01")


class PostgresTarget(PostgresRules, SqlTarget):
    parallel = True
    merger_class = PostgresMerger
    check_at_once = "SET CONSTRAINTS ALL IMMEDIATE"
    wait_briefly = "SET LOCAL lock_timeout = '50ms'"

    @cached_property
    def session(self) -> postgres.Session:
        return postgres.Session(self.endpoint)

    @property
    def connection(self) -> postgres.Connection:
        return self.session.connection

    @cached_property
    def catalog(self) -> PostgresCatalog:
        return PostgresCatalog(self)

    @cached_property
    def encoding(self) -> ServerEncoding:
        with self._errors(TableIdentifier("", self.endpoint.conn_id)):
            return ServerEncoding(self.session)

    @property
    def stages_packed(self) -> bool:  # type: ignore[override]
        # Packed rows do not pass through `encode`.
        return self.encoding.holds_all

    def identity(self) -> str:
        with self.reading(TableIdentifier("", self.endpoint.conn_id)):
            return postgres.database_id(self.connection)

    def close(self) -> None:
        self.session.close()

    def _lacking(self, text: str) -> set[str]:
        if text.isascii():
            return set()
        with self._errors(TableIdentifier("", self.endpoint.conn_id)):
            return self.encoding.lacking(text)

    def refuses(self, layout: TableLayout) -> str | None:
        for name, option in [
            (layout.identifier.schema, "target_schema"),
            (layout.identifier.name, "TableOptions(target_name=...)"),
            *((column.name, "TableOptions(column_names=...)") for column in layout.columns),
        ]:
            if self._lacking(name):
                return f"the name {name} {self.encoding.cause}. Choose another with {option}."
        return super().refuses(layout)

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        with self._errors(TableIdentifier("", self.endpoint.conn_id)):
            return self.encoding.screen(super().encode(texts, type_))

    @contextmanager
    def _errors(self, identifier: TableIdentifier) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            words = postgres.describe(error)
            if obstacle := postgres.write_obstacle(error):
                # After a failover, a new connection may reach the new primary.
                self.close()
                raise unwritable(self.endpoint.conn_id, obstacle, words) from None
            if postgres.is_lost(error):
                self.close()
                raise connection_lost(self.endpoint.conn_id, words) from None
            if postgres.is_transient(error):
                raise TransientError(f"The target table {identifier} cannot be written now: {words}.") from None
            remedy = None
            if error.sqlstate in _DEPENDED_ON:
                words += f" ({error.diag.message_detail})" if error.diag.message_detail else ""
                remedy = "Drop what depends on it, let one cycle run, and create that again."
            elif error.sqlstate == "42501":
                remedy = self._grants(identifier.schema)
            elif isinstance(error, psycopg.DataError):
                remedy = (
                    "Correct the value at the source, or give the column another type with TableOptions(types=...)."
                )
            raise refused(identifier, words, remedy) from None

    def _grants(self, schema: str) -> str:
        role, database = quote(self.connection.info.user), quote(self.connection.info.dbname)
        return (
            f"In the target run CREATE SCHEMA IF NOT EXISTS {quote(schema)}; "
            f"GRANT USAGE, CREATE ON SCHEMA {quote(schema)} TO {role}; "
            f"GRANT TEMPORARY ON DATABASE {database} TO {role}; "
            "The role must also own the table."
        )

    @contextmanager
    def transaction(self, identifier: TableIdentifier) -> Iterator[None]:
        # What we write may outdate what was read ahead.
        self.catalog.expect(())
        with self._errors(identifier), self.session.transaction():
            # The ledger retires keys once we have committed, so the commit must last.
            self.connection.execute(
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
            yield

    def lock_shortage(self) -> str | None:
        # All sessions share one table of locks, and dropping our temporary tables at the end takes yet more of it.
        [(short,)] = self.query(
            "SELECT 3 * count(*) > current_setting('max_locks_per_transaction')::bigint "
            "* current_setting('max_connections')::int FROM pg_locks WHERE pid = pg_backend_pid()"
        )
        return "Raise the target's max_locks_per_transaction." if short else None

    def begin_load(self, load_id: str, schema_update: SchemaUpdate) -> str:
        self.prepare_schema(schema_update.after.identifier)
        return super().begin_load(load_id, schema_update)

    def commit(self, write: Write) -> Written:
        if (
            write.found is None
            or write.found.stamp is None
            or write.found.layout.identifier != write.schema_update.after.identifier
        ):
            self.prepare_schema(write.schema_update.after.identifier)
        initial_defaults, layout = write.schema_update.initial_defaults, write.schema_update.after
        if any(
            self.encode(pa.array([text], STRING), layout.column(id_).type).misfits
            for id_, text in initial_defaults.items()
        ):
            # As part of the rows, the value meets the policy's `unfit`, or an error that names its column.
            if not write.has_all_rows:
                raise ReloadNeeded("the default of a new column does not fit the target")
            write = replace(write, schema_update=replace(write.schema_update, initial_defaults={}))
        return super().commit(write)

    def put_stamp(self, identifier: TableIdentifier, token: str, stamp: str, marks: dict[str, Any]) -> None:
        # It holds the source's names and comments, also those that the target never gets.
        self.execute("; ".join(self.stamping(identifier, token, self.encoding.escaped(stamp), marks)))

    def describe_stamped(self, identifier: TableIdentifier) -> tuple[Inspected | None, StoredStamp | None]:
        if self._lacking(str(identifier)):
            return None, None
        # In another encoding, one table's names could fail the query for the others.
        is_utf8 = self.connection.info.parameter_status("server_encoding") == "UTF8"
        return self.catalog.describe_stamped(identifier, read_ahead=is_utf8)

    @contextmanager
    def expecting(self, identifiers: Iterable[TableIdentifier]) -> Iterator[None]:
        self.catalog.expect(identifiers)
        try:
            yield
        finally:
            self.catalog.expect(())

    def prepare_schema(self, identifier: TableIdentifier) -> None:
        """Creates the schema and its stamps table under a lock, since two writers would collide in doing so."""
        with self.transaction(identifier):
            self.execute("SET LOCAL lock_timeout = '30s'")
            self.execute("SELECT pg_advisory_xact_lock(hashtext('airflow-ddl-provider'))")
            self.ensure_stamps(identifier.schema)

    @contextmanager
    def reading(self, identifier: TableIdentifier) -> Iterator[None]:
        with self._errors(identifier), self.session.reading():
            yield

    def execute(self, statement: str) -> int:
        return self.connection.execute(statement.encode()).rowcount

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(statement.encode()).fetchall()

    def set_local(self, setting: str, value: str) -> None:
        """Sets a setting for this transaction. As a parameter, the value is not logged with a failed statement."""
        self.connection.execute("SELECT FROM set_config(%s, %s, true)", [setting, value])

    def copy_in(self, table: str, columns: Sequence[TargetColumn], batches: Iterable[pa.RecordBatch]) -> None:
        postgres.copy_in(self.connection, f"{table} ({names(columns)})", batches)

    def fill_staging(self, staging: TableLayout, rows: Spool) -> None:
        # The binary format does not name its types, so it is only for a table that we have just made from the layout.
        types = [type_of(str(column.type)) for column in staging.columns]
        self.merger(staging).insert(postgres_binary.pack(batch, types) for batch in rows)

    def copy_out(self, query: str, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        return postgres.copy_out(self.connection, query, [column.label for column in columns])

    def describe(self, identifier: TableIdentifier) -> Inspected | None:
        return None if self._lacking(str(identifier)) else self.catalog.describe(identifier)

    def exists(self, identifier: TableIdentifier) -> bool:
        return not self._lacking(str(identifier)) and bool(
            self.query(
                "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
                f"WHERE nspname = {literal(identifier.schema)} AND relname = {literal(identifier.name)}"
            )
        )

    def disturbance(self, stamped: dict[str, Any], marks: dict[str, Any]) -> str | bool:
        if stamped["stamps"] != marks["stamps"]:
            return "the target was restored from a dump"
        if stamped["oid"] != marks["oid"]:
            return True
        for name, number in stamped["columns"].items():
            if marks["columns"].get(name, number) != number:
                return f"someone replaced column {name} in the target"
        return False

    def create(self, layout: TableLayout) -> str:
        return postgres_ddl.create(layout)

    def script(self, schema_update: SchemaUpdate) -> Script:
        def escaped(comment: str | None) -> str | None:
            return self.encoding.escaped(comment) if comment and self._lacking(comment) else comment

        def spelled(layout: TableLayout) -> TableLayout:
            if not (layout.comment or any(column.comment for column in layout.columns)):
                return layout
            columns = tuple(replace(column, comment=escaped(column.comment)) for column in layout.columns)
            return replace(layout, columns=columns, comment=escaped(layout.comment))

        before, after = schema_update.before and spelled(schema_update.before), spelled(schema_update.after)
        same = before is schema_update.before and after is schema_update.after
        return postgres_ddl.script(schema_update if same else replace(schema_update, before=before, after=after))

    def keep_private(self, identifier: TableIdentifier) -> None:
        postgres_grants.revoke_defaults(self.connection, name_of(identifier), shared=identifier.name == STAMPS)

    def adoption(self, write: Write, draft: TableLayout) -> Sequence[str]:
        # The staging table was private. As the copy, it gets what any new table in its schema would.
        identifier = write.schema_update.after.identifier
        defaults = postgres_grants.default_grants(self.connection, identifier.schema)
        others = (grant for grant in defaults if grant.grantee != grant.grantor)
        return [*postgres_grants.grant_statements(name_of(draft.identifier), others), *super().adoption(write, draft)]

    def name_history(self, schema_update: SchemaUpdate, origin: TableIdentifier | None) -> ViewHistory:
        return ViewHistory(self, self.connection, schema_update, origin)

    def recreated_views(self, schema_update: SchemaUpdate) -> RecreatedViews:
        origin = schema_update.before.identifier if schema_update.before else None
        with self.reading(schema_update.after.identifier):
            return self.name_history(schema_update, origin).preview()

    def generated(self, identifier: TableIdentifier) -> Collection[str]:
        return columns_where(self, name_of(identifier), "attgenerated <> '' OR attidentity = 'a'")

    def readers(self, identifier: TableIdentifier, column: str) -> list[str]:
        return postgres_dependents.readers(postgres_dependents.dependents(self.connection, identifier), column)

    def views(self, identifier: TableIdentifier) -> list[str]:
        return postgres_dependents.views(self.connection, identifier)

    def viewed_schemas(self) -> list[str]:
        return postgres_dependents.viewed_schemas(self.connection, STAMPS)

    def require_possible(self, schema_update: SchemaUpdate) -> None:
        assert schema_update.before is not None
        identifier = schema_update.before.identifier
        # Only the owner can alter a table, but anyone with the right can clear it.
        if self.statements(replace(schema_update, clear=False)):
            postgres_dependents.require_owner(self.connection, identifier)
        postgres_dependents.require_unhindered(
            schema_update, postgres_dependents.dependents(self.connection, identifier)
        )

    def ensure_schema(self, schema: str) -> None:
        # IF NOT EXISTS would still need the right to create one.
        if not self.query(f"SELECT FROM pg_namespace WHERE nspname = {literal(schema)}"):
            self.execute(f"CREATE SCHEMA {quote(schema)}")

    def temporary(self, name: str, target_columns: Sequence[TargetColumn]) -> str:
        columns = ", ".join(f"{quote(column.name)} {column.type}" for column in target_columns)
        name += self.temporary_suffix
        self.execute(f"CREATE TEMPORARY TABLE {quote(name)} ({columns}) ON COMMIT DROP")
        return quote("pg_temp", name)

    def prepare_join(self, table: str, key: Sequence[TargetColumn]) -> None:
        self.execute("SET LOCAL default_statistics_target = 5; SET LOCAL work_mem = '64MB'")
        self.execute(f"ANALYZE {table} ({names(key)})" if key else f"ANALYZE {table}")

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        # Compares the stored bytes: json and point have no equality, and 1.0 equals 1.00.
        return f"ROW({names(columns, 't.')})::record *<> ROW({names(columns, 'r.')})::record"

    def row_handle(self, layout: TableLayout) -> str:
        return "t.tableoid::text || t.ctid::text"

    def require_erasable(self, identifier: TableIdentifier, backup_tables: Sequence[str], spared: bool = False) -> None:
        super().require_erasable(identifier, backup_tables, spared)
        with self.reading(identifier):
            # VACUUM passes over someone else's table with only a warning.
            for name in (identifier.name, *backup_tables):
                postgres_dependents.require_owner(self.connection, replace(identifier, name=name))

    def replace_statistics(self, identifier: TableIdentifier) -> None:
        self.analyze(identifier)
        if self.query(f"SELECT FROM {name_of(identifier)} LIMIT 1"):
            return
        # ANALYZE leaves the statistics of an empty table as they were. Setting a column's type drops them.
        columns = self.query(
            "SELECT attname, format_type(atttypid, atttypmod) || "
            "coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation, '') "
            "FROM pg_attribute JOIN pg_stats USING (attname) "
            f"WHERE attrelid = {literal(name_of(identifier))}::regclass "
            f"AND (schemaname, tablename) = ({literal(identifier.schema)}, {literal(identifier.name)}) "
            "AND (most_common_vals IS NOT NULL OR histogram_bounds IS NOT NULL)"
        )

        def in_the_way() -> ViewRebuild:
            views = views_over(self.connection, identifier)
            views = with_dependents((view for view in views if dict(columns).keys() & set(view.columns)), views)
            change = "drop its statistics, which still hold erased values"
            rebuild = ViewRebuild(self.connection, identifier, identifier, change, views, {})
            rebuild.require_possible()
            return rebuild

        dropped = drop_locked(in_the_way)
        for name, type_ in columns:
            self.execute(f"ALTER TABLE {name_of(identifier)} ALTER {quote(name)} TYPE {type_}")
        dropped.create()

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        super().erase(identifier, backup_tables)
        # A dropped column's values stay in the table's files until it is rewritten.
        with self._errors(identifier):
            if not self.session.pooled:
                self.execute(f"VACUUM FULL {name_of(identifier)}")
                return
        with self.transaction(identifier):
            leaves = f"SELECT relid::text FROM pg_partition_tree({literal(name_of(identifier))}) WHERE isleaf"
            for (table,) in self.query(leaves) or [(name_of(identifier),)]:
                self._cluster(table)

    def _cluster(self, table: str) -> None:
        """Rewrites a table inside a transaction, where our lock_timeout holds. VACUUM FULL cannot run in one."""
        [(schema, chosen)] = self.query(
            "SELECT relnamespace::regnamespace::text, (SELECT i.relname FROM pg_index JOIN pg_class i ON i.oid = "
            "indexrelid WHERE indrelid = c.oid AND indisclustered) FROM pg_class c "
            f"WHERE oid = {literal(table)}::regclass"
        )
        index = quote(f"{OWN_PREFIX}rewrite")
        self.execute(f"CREATE INDEX {index} ON {table} ((1))")
        self.execute(f"CLUSTER {table} USING {index}; DROP INDEX {schema}.{index}")
        if chosen:
            self.execute(f"ALTER TABLE {table} CLUSTER ON {quote(chosen)}")

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        problems: list[Problem] = []
        with self.reading(TableIdentifier("", self.endpoint.conn_id)):
            if self.query("SHOW transaction_read_only") == [("on",)]:
                problems.append(unwritable(self.endpoint.conn_id, postgres.READ_ONLY, "transaction_read_only is on"))
        for schema in schemas:
            with self.reading(TableIdentifier(schema, STAMPS)):
                [(allowed,)] = self.query(
                    "SELECT has_database_privilege(current_database(), 'TEMPORARY') AND coalesce((SELECT "
                    "has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') FROM pg_namespace "
                    f"WHERE nspname = {literal(schema)}), has_database_privilege(current_database(), 'CREATE'))"
                )
            if not allowed:
                cause = f"Role {self.connection.info.user} may not create tables in the target's schema {schema}."
                problems.append(Problem(cause, self._grants(schema)))
        return problems
