"""MySQL and MariaDB as a target."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from airflow_ddl_provider.drivers import literal, mysql, quote
from airflow_ddl_provider.model.errors import Problem, TableError, TransientError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TableLayout, TargetColumn
from airflow_ddl_provider.model.schema import OWN_PREFIX
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import join, string
from airflow_ddl_provider.targets.base import Replace, Write, Written
from airflow_ddl_provider.targets.sql import mysql_ddl, mysql_width
from airflow_ddl_provider.targets.sql.dependents import NameHistory
from airflow_ddl_provider.targets.sql.dialect import Inspected, Script, Step, name_of, names, refused
from airflow_ddl_provider.targets.sql.merging import SqlMerger, assignments, unmatched_rows
from airflow_ddl_provider.targets.sql.mysql_obstacles import (
    PRIVILEGES,
    dependents,
    generated_columns,
    may_alter,
    privileges,
)
from airflow_ddl_provider.targets.sql.mysql_rules import KEY_BYTES, MysqlRules, key_bytes
from airflow_ddl_provider.targets.sql.stamps import STAMPS
from airflow_ddl_provider.targets.sql.target import SqlTarget

_KEY_SETTINGS = ("sql_require_primary_key", "sql_generate_invisible_primary_key", "innodb_force_primary_key")
_LOCK_SECONDS = 5
_WAITS = "innodb_lock_wait_timeout = {}, lock_wait_timeout = {}"
_TOO_LARGE = (1153, 1301)
_ROW_TOO_WIDE, _NO_DEFAULT = 1118, 1364
_DIGEST = TargetColumn(0, 0, f"{OWN_PREFIX}row", Type(Kind.TEXT, 64, native="varchar(64)"))
_NUMBER = TargetColumn(0, 0, f"{OWN_PREFIX}number", Type(Kind.INTEGER, 64, native="bigint"))


class MysqlMerger(SqlMerger):
    dialect: MysqlTarget

    def bring(self, name: str, columns: Sequence[TargetColumn], rows: Spool) -> str:
        self._brought = self.dialect.temporary(f"{OWN_PREFIX}{name}", columns, self.key)
        self.dialect.copy_in(self._brought, columns, rows)
        return self._brought

    def delete(self, condition: str | None = None) -> int:
        # An alias in DELETE is looked for in the default database, so there must be one.
        self.dialect.execute(f"USE {quote(self.layout.identifier.schema)}")
        return self.dialect.execute(f"DELETE t FROM {self.table} t WHERE {condition or 'TRUE'}")

    def update_from(self, rows: str, expressions: Mapping[str, str], condition: str) -> int:
        settings = assignments(expressions, "t.")
        return self.dialect.execute(f"UPDATE {self.table} t, {rows} r SET {settings} WHERE {condition}")

    def match(self, operation: Replace) -> Written:
        """Matches the rows, and puts back the equal ones that deleting a surplus row took along."""
        dialect, table, columns = self.dialect, self.table, self.stored_columns()
        handle, digest, number = dialect.row_handle(self.layout), quote(_DIGEST.name), quote(_NUMBER.name)
        # The source cannot give the values of their other columns.
        if has_others := len(columns) > len(self.layout.replicated):
            twins = dialect.temporary(f"{OWN_PREFIX}twins", [*columns, _DIGEST, _NUMBER])
            dialect.execute(
                f"INSERT INTO {twins} ({names([*columns, _DIGEST, _NUMBER])}) "
                f"SELECT * FROM (SELECT {names(columns, 't.')}, {handle} AS {digest}, "
                f"ROW_NUMBER() OVER (PARTITION BY {handle}) AS {number} FROM {table} t) t "
                f"WHERE {number} > 1"
            )
        written = super().match(operation)
        if written.deleted and has_others:
            surplus = f"SELECT {digest} AS digest, count(*) AS n FROM {self._brought} GROUP BY 1"
            dialect.execute(
                f"INSERT INTO {table} ({names(columns)}) SELECT {names(columns, 't.')} FROM {twins} t "
                f"JOIN ({surplus}) s ON s.digest = t.{digest} AND t.{number} > s.n"
            )
        elif written.deleted:
            self.insert(unmatched_rows(self.read(columns), operation.rows, columns)[1])
        return written


class MysqlTarget(MysqlRules, SqlTarget):
    transactional_ddl = runs_sql = False
    merger_class = MysqlMerger
    stamp_columns = (
        "(name varchar(64) PRIMARY KEY, token varchar(100) NOT NULL, stamp longtext NOT NULL, marks longtext NOT NULL) "
        f"{mysql_ddl.OPTIONS}"
    )
    _session: mysql.Session | None = None
    _pinned = 0
    """How many transactions and locks are open. They would not survive a new session."""

    @property
    def session(self) -> mysql.Session:
        if self._session is None or (self._session.closed and not self._pinned):
            self._session = mysql.Session(self.endpoint)
            # Oracle's MySQL cannot wait for less than a second.
            self.wait_briefly = "SET " + _WAITS.format(*[0 if self._session.is_mariadb else 1] * 2)
            # With no gap locks, the writers of two tables do not meet in the stamps table.
            if self._session.query("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'") == [("0",)]:
                self._session.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            # It is idle while the source is read.
            self._session.execute(
                "SET wait_timeout = 28800 /*!80030 , show_gipk_in_create_table_and_information_schema = ON */"
            )
        return self._session

    @cached_property
    def _needs_key(self) -> bool:
        """Whether the server refuses a table with no primary key, or would add one. We have no right to change that."""
        with self._errors(TableIdentifier("", self.endpoint.conn_id)):
            return "ON" in self.session.variables(*_KEY_SETTINGS, of="VARIABLES").values()

    def identity(self) -> str:
        with self._errors(TableIdentifier("", self.endpoint.conn_id)):
            return mysql.identity(self.session)

    def close(self) -> None:
        if self._session is not None:
            self._session.close()

    @contextmanager
    def _errors(self, identifier: TableIdentifier) -> Iterator[None]:
        try:
            yield
        except mysql.Error as error:
            code, words = mysql.code_of(error), mysql.describe(error)
            if mysql.is_transient(error):
                raise mysql.passing(error, f"The target table {identifier} cannot be written now: {words}.") from None
            remedy = None
            if code in mysql.DENIED:
                remedy = self._grant(identifier.schema)
            elif code in _TOO_LARGE:
                remedy = "Raise the target's max_allowed_packet to twice the size of the largest row."
            elif code == _NO_DEFAULT:
                remedy = "Give that column a default in the target, or define it again as NULL with MODIFY COLUMN."
            elif code == _ROW_TOO_WIDE:
                remedy = (
                    "It has more columns than MySQL can hold. Leave some out with TableOptions(exclude_columns=...)."
                )
            raise refused(identifier, words, remedy) from None

    def _grant(self, schema: str) -> str:
        return (
            f"In the target run GRANT {', '.join(PRIVILEGES)} ON {mysql.ticked(schema)}.* TO {self.session.account()};"
        )

    @contextmanager
    def _on_one_session(self, identifier: TableIdentifier, *cleanup: str) -> Iterator[None]:
        with self._errors(identifier):
            session = self.session
        self._pinned += 1
        try:
            with self._errors(identifier):
                yield
        finally:
            self._pinned -= 1
            with suppress(mysql.Error):
                for statement in cleanup:
                    session.execute(statement)

    @contextmanager
    def exclusive(self, identifier: TableIdentifier) -> Iterator[None]:
        key = literal(hashlib.sha256(f"{OWN_PREFIX}{self.normalize_identifier(str(identifier))}".encode()).hexdigest())
        with self._on_one_session(identifier, f"DO RELEASE_LOCK({key})"):
            if self.query(f"SELECT GET_LOCK({key}, {_LOCK_SECONDS})") != [("1",)]:
                raise TransientError(f"Another session is still writing to the target table {identifier}.")
            yield

    @contextmanager
    def transaction(self, identifier: TableIdentifier) -> Iterator[None]:
        self._temporaries: list[str] = []
        self._schema = identifier.schema
        with self._on_one_session(identifier, "ROLLBACK", f"SET autocommit = 1, {_WAITS.format(_LOCK_SECONDS, 1)}"):
            try:
                # Unlike after BEGIN, what follows a statement that commits by itself is in a transaction again.
                self.execute("SET autocommit = 0")
                yield
                self.execute("COMMIT")
            finally:
                with suppress(mysql.Error):
                    for table in self._temporaries:
                        self.execute(f"DROP TEMPORARY TABLE {table}")

    def reading(self, identifier: TableIdentifier) -> AbstractContextManager[None]:
        return self._errors(identifier)

    def execute(self, statement: str) -> int:
        return self.session.execute(statement)

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return self.session.query(statement)

    def copy_in(self, table: str, target_columns: Sequence[TargetColumn], batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            columns = zip(batch.columns, target_columns, strict=True)
            rows = join(
                [mysql.literals(texts, column.type).fill_null(string("NULL")) for texts, column in columns], ", "
            )
            for chunk in mysql.chunks(rows, 10_000):
                self._insert(f"INSERT INTO {table} ({names(target_columns)}) VALUES ({'), ('.join(chunk)})")

    def _insert(self, statement: str) -> None:
        # The server would just hang up, which looks like a passing obstacle.
        size = len(mysql.encoded(statement)) if len(statement) > 1 << 20 else 0
        if size and size >= int(self.query("SELECT @@max_allowed_packet")[0][0]):
            raise mysql.Error(_TOO_LARGE[1], "a row is larger than max_allowed_packet")
        self.execute(statement)

    def copy_out(self, query: str, columns: Sequence[TargetColumn]) -> Iterator[pa.RecordBatch]:
        return self.session.batches(query, [(column.label, column.name, column.type) for column in columns])

    def selected(self, columns: Sequence[TargetColumn]) -> str:
        return ", ".join(mysql.selected(f"t.{quote(column.name)}", column.type) for column in columns)

    def describe(self, identifier: TableIdentifier) -> Inspected | None:
        where = f"table_schema = {literal(identifier.schema)} AND table_name = {literal(identifier.name)}"
        found = self.query(f"SELECT table_comment, engine FROM information_schema.tables WHERE {where}")
        if not found:
            return None
        [(comment, engine)] = found
        columns = self.query(
            "SELECT ordinal_position, column_name, column_type, is_nullable, extra FROM information_schema.columns "
            f"WHERE {where} ORDER BY ordinal_position"
        )
        if not columns:
            raise TransientError(f"The target table {identifier} is being altered.")
        marks = {"ours": comment.endswith(mysql_ddl.MARK), "engine": engine}
        for _, name, _, _, extra in columns:
            # An invisible key that we or the server added is no part of the copy.
            if "auto_increment" in extra and (name == mysql_ddl.ROW_ID or (name == "my_row_id" and marks["ours"])):
                marks["row_id"] = name
        target_columns = tuple(
            TargetColumn(int(n), 0, name, mysql.type_of(type_), null == "YES")
            for n, name, type_, null, _ in columns
            if name != marks.get("row_id")
        )
        key = self.query(
            f"SELECT column_name FROM information_schema.statistics WHERE {where} AND index_name = 'PRIMARY' "
            "ORDER BY seq_in_index"
        )
        ids = {column.name: column.id for column in target_columns}
        layout = TableLayout(identifier, target_columns, tuple(ids[name] for (name,) in key if name in ids))
        return Inspected(layout, marks)

    def disturbance(self, stamped: dict[str, Any], marks: dict[str, Any]) -> str | bool:
        # Nothing marks a table that we did not create, so its name must do.
        return bool(stamped.get("ours")) and not marks["ours"]

    def commit(self, write: Write) -> Written:
        if write.found:
            identifier = write.found.layout.identifier
            with self.reading(identifier):
                table = self.describe(identifier)
            if table:
                self.require_transactions(table)
        return super().commit(write)

    def require_transactions(self, table: Inspected) -> None:
        if table.marks["engine"] in ("MyISAM", "Aria", "MEMORY"):
            identifier = table.layout.identifier
            raise TableError(
                f"The target table {identifier} has no transactions, so a failed commit could not be undone.",
                f"In the target run ALTER TABLE {mysql.ticked(identifier.schema, identifier.name)} ENGINE=InnoDB;",
            )

    def create(self, layout: TableLayout) -> str:
        return mysql_ddl.create(layout, self._needs_key)

    def script(self, schema_update: SchemaUpdate) -> Script:
        row_id = None
        if schema_update.before and not schema_update.before.key:
            with self.reading(schema_update.before.identifier):
                table = self.describe(schema_update.before.identifier)
            row_id = table.marks.get("row_id") if table else None
        return mysql_ddl.script(schema_update, self._needs_key, row_id, self.session.is_mariadb)

    def steps(self, schema_update: SchemaUpdate, script: Script) -> Sequence[Step]:
        steps = list(super().steps(schema_update, script))
        if schema_update.backup_table:
            backup_table = replace(schema_update.after.identifier, name=schema_update.backup_table)
            steps[0] = replace(steps[0], kind="prepare", table=backup_table)
        # Backup tables move along to a new schema, where `purge` and `erase` look for them.
        origin, destination = (schema_update.before or schema_update.after).identifier, schema_update.after.identifier
        if origin.schema != destination.schema:
            for name in schema_update.backup_tables:
                old, new = replace(origin, name=name), replace(destination, name=name)
                if self.exists(old):
                    steps.append(Step(f"RENAME TABLE {name_of(old)} TO {name_of(new)}", "bind", new))
        return steps

    def generated(self, identifier: TableIdentifier) -> Collection[str]:
        return generated_columns(self.session, identifier)

    def readers(self, identifier: TableIdentifier, column: str) -> list[str]:
        """Returns the generated columns that read a column. In MariaDB they follow a rename, and views do not."""
        generated = generated_columns(self.session, identifier)
        return [f"generated column {name}" for name, used in generated.items() if column in used]

    def foresee(self, schema_update: SchemaUpdate) -> None:
        identifier = (schema_update.before or schema_update.after).identifier
        with self._errors(identifier):
            if not may_alter(self.session, identifier):
                cause = f"Account {self.session.account()} may not alter the target table {identifier}."
                raise TableError(cause, self._grant(identifier.schema))
            if trouble := next(dependents(self.session, identifier, schema_update), None):
                raise trouble
            NameHistory(self, schema_update, identifier).foresee()
            if mysql_width.may_be_too_wide(schema_update.after) and not schema_update.externally_managed:
                # Only the server knows its exact limit.
                trial = quote(identifier.schema, f"{OWN_PREFIX}trial")
                self.execute(
                    f"CREATE TEMPORARY TABLE {trial} {mysql_ddl.definition(schema_update.after, self._needs_key)}"
                )
                self.execute(f"DROP TEMPORARY TABLE {trial}")

    def ensure_schema(self, schema: str) -> None:
        self.execute(f"CREATE DATABASE IF NOT EXISTS {quote(schema)}")

    def temporary(self, name: str, columns: Sequence[TargetColumn], key: Sequence[TargetColumn] = ()) -> str:
        # An index that is added later would commit the transaction.
        parts = [f"{quote(column.name)} {column.type} NULL" for column in columns]
        parts += [f"KEY ({names(key)})"] if key and sum(key_bytes(column.type) for column in key) <= KEY_BYTES else []
        parts += [mysql_ddl.ROW_ID_COLUMN] if self._needs_key else []
        table = quote(self._schema, name + self.temporary_suffix)
        self.execute(f"CREATE TEMPORARY TABLE {table} ({', '.join(parts)}) {mysql_ddl.OPTIONS}")
        self._temporaries.append(table)
        return table

    def constant(self, text: str | None, column: TargetColumn) -> str:
        return mysql.literals(self.encoded(text, column), column.type)[0].as_py() or "NULL"

    def analyze(self, identifier: TableIdentifier) -> None:
        self.query(f"ANALYZE TABLE {name_of(identifier)}")

    def replace_statistics(self, identifier: TableIdentifier) -> None:
        """Renews the histograms, which hold values. A plain ANALYZE leaves them as they are."""
        if self.session.is_mariadb:
            self.query(f"ANALYZE TABLE {name_of(identifier)} PERSISTENT FOR ALL")
            return
        listed = "SELECT schema_name, table_name, column_name FROM information_schema.column_statistics"
        for schema, table, column in self.query(listed):
            if TableIdentifier(schema, table) == identifier:
                self.query(f"ANALYZE TABLE {name_of(identifier)} UPDATE HISTOGRAM ON {quote(column)}")

    def claim_range(self, table: str, number: int) -> bool:
        return bool(self.execute(f"INSERT IGNORE INTO {table} VALUES ({number})"))

    def differs(self, columns: Sequence[TargetColumn]) -> str:
        return f"NOT ({' AND '.join(f't.{quote(column.name)} <=> r.{quote(column.name)}' for column in columns)})"

    def row_handle(self, layout: TableLayout) -> str:
        """Returns a digest of the row. The server shows no row id, so equal rows share a handle."""
        # As a function's argument, a computed double is cut to 22 characters by Oracle's MySQL. A column is not.
        values = (
            names([column], "t.") if column.type.native == "double" else self.selected([column])
            for column in layout.replicated
        )
        digests = (f"IFNULL(SHA2({value}, 256), '')" for value in values)
        return f"SHA2(CONCAT_WS(',', {', '.join(digests)}), 256)"

    def erase(self, identifier: TableIdentifier, backup_tables: Sequence[str]) -> None:
        super().erase(identifier, backup_tables)
        with self._errors(identifier):
            # The values of a column that was dropped instantly stay in the table's file until it is rebuilt.
            self.execute(f"ALTER TABLE {name_of(identifier)} FORCE")

    def check(self, schemas: Sequence[str]) -> list[Problem]:
        problems = []
        for schema in schemas:
            with self._errors(TableIdentifier(schema, STAMPS)):
                held = privileges(self.session, schema)
                if missing := [name for name in PRIVILEGES if name not in held]:
                    cause = f"Account {self.session.account()} lacks {', '.join(missing)} on the target's {schema}."
                    problems.append(Problem(cause, self._grant(schema)))
        return problems
