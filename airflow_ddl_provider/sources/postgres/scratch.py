"""PostgreSQL as a scratch database. It needs no slot, no publication and no right beyond the migration's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import ClassVar, NamedTuple

import psycopg
from psycopg.pq import TransactionStatus
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import TokenError

from airflow_ddl_provider.drivers import Endpoint, postgres
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import ChangeBatch, LogPosition, Size, Snapshot
from airflow_ddl_provider.sources.postgres import fingerprint
from airflow_ddl_provider.sources.postgres.fingerprint import Rewrite
from airflow_ddl_provider.sources.postgres.selections import filtered, relation
from airflow_ddl_provider.sources.postgres.snapshot import PostgresSnapshot
from airflow_ddl_provider.sources.postgres.source import PostgresSource
from airflow_ddl_provider.sources.scratch import AssumedLog, NoRows, Scratch, SqlFile

_CATALOGS = "class attribute attrdef constraint index type enum namespace description proc trigger rewrite policy"
_NOT_IN_A_TRANSACTION = ("25001", "55P04", "55006", "2D000")
"""CONCURRENTLY and VACUUM; a new enum label in use; pending triggers; a COMMIT inside a procedure."""
_TRANSACTION_CONTROL = ("BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT")
_COPY = re.compile(r"^[ \t]*(COPY\b[^;]*\bFROM\s+STDIN\b[^;]*;)[^\n]*\n(.*?)^\\\.$", re.I | re.M | re.S)


class _Plain(Postgres):
    class Tokenizer(Postgres.Tokenizer):
        KEYWORDS: ClassVar = {}
        COMMANDS: ClassVar = set()


class Statement(NamedTuple):
    offset: int
    text: str
    words: list[str]
    """Its tokens as typed, in upper case."""
    rows: str | None = None
    """The lines that follow a COPY FROM STDIN."""


def split(text: str) -> Iterator[Statement]:
    """Yields the statements of a file. Semicolons in brackets, and in a function's BEGIN ATOMIC, end none."""
    tokenizer, rows = _Plain().tokenizer(), {found.start(1): found[2] for found in _COPY.finditer(text)}
    code = _COPY.sub(lambda found: text[found.start() : found.end(1)].ljust(len(found[0])), text)
    # What cannot be tokenized goes to the server as the last statement, and the server says what is wrong with it.
    with suppress(TokenError):
        tokenizer.tokenize(code)
    start, words, brackets, blocks = 0, list[str](), 0, 0
    for token in tokenizer.tokens:
        word = text[token.start : token.end + 1].upper()
        if word == ";" and brackets <= 0 and not blocks:
            if words:
                yield Statement(start, text[start : token.start], words, rows.get(start))
            start, words, brackets = token.end + 1, [], 0
            continue
        start = start if words else token.start
        brackets += (word == "(") - (word == ")")
        if (word == "ATOMIC" and words[-1:] == ["BEGIN"]) or (blocks and word == "CASE"):
            blocks += 1
        elif blocks and word == "END":
            blocks -= 1
        words.append(word)
    if code[start:].strip():
        yield Statement(start, code[start:], words)


class _Snapshot(NoRows, PostgresSnapshot):
    def changes(self, position: LogPosition, watched: Sequence[tuple[Table, Table]]) -> Iterator[ChangeBatch]:
        yield ChangeBatch({"seen": self.visible}, last=True)

    def measure(self, table: Table) -> Size:
        if table.where:
            # Only the server knows whether the filter still fits its columns' types.
            with self._reading(table):
                self.connection.execute(f"SELECT FROM {relation(table)} WHERE {filtered(table)} LIMIT 0".encode())
        return super().measure(table)


class PostgresScratch(Scratch, PostgresSource):
    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription.model_copy(update={"publication": None}))
        self.change_log = AssumedLog()
        self.only_upkeep = True
        """Whether no statement can have emptied a table or made it unlogged."""

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self.client.session() as connection:
            with self.client.errors():
                snapshot = _Snapshot(self.client, connection)
            snapshot.scratch = self
            yield snapshot

    def instance(self) -> str:
        # A session that changes no setting, since this is also asked of production, perhaps through a pooler.
        with self.client.errors(), closing(postgres.open_connection(self.endpoint)) as connection:
            [(started,)] = connection.execute("SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time())")
            return f"{postgres.database_id(connection)}/{started}"

    def definitions(self) -> object:
        query = " UNION ALL ".join(f"SELECT count(*), sum(xmin::text::bigint) FROM pg_{c}" for c in _CATALOGS.split())
        with self.client.errors():
            return sorted(self.client.side.execute(query.encode()).fetchall(), key=repr)

    def run_file(self, file: SqlFile) -> None:
        """Runs the file in one transaction, as migration tools do, unless it has its own or cannot be in one."""
        statements = list(split(file.text))
        for statement in statements:
            if statement.words[:1] == ["\\"]:
                raise file.failure(statement.offset, "only psql can run this, so give --run 'psql -f FILE'")
        self.only_upkeep &= not re.search(r"\b(TRUNCATE|LOGGED)\b", file.text, re.IGNORECASE)
        own_transactions = any(word in _TRANSACTION_CONTROL for each in statements for word in each.words[:1])
        if own_transactions or not self._run(file, statements, wrapped=True):
            self._run(file, statements, wrapped=False)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.only_upkeep = False
        yield

    def _run(self, file: SqlFile, statements: list[Statement], wrapped: bool) -> bool:
        """Returns False, having changed nothing, if the statements cannot be `wrapped` in a transaction."""
        offset = 0
        with closing(postgres.open_connection(self.endpoint)) as connection:
            try:
                connection.execute("SET client_encoding = 'UTF8'")
                connection.autocommit = not wrapped
                for statement in statements:
                    offset = statement.offset
                    if statement.rows is None:
                        connection.execute(statement.text.encode())
                    else:
                        with connection.cursor().copy(statement.text.encode()) as copy:
                            copy.write(statement.rows.encode())
                if wrapped:
                    connection.commit()
            except psycopg.Error as error:
                if wrapped and error.sqlstate in _NOT_IN_A_TRANSACTION:
                    connection.rollback()
                    return False
                raised = (error.sqlstate or "").startswith("P0") and error.diag.message_primary
                raise file.failure(offset, raised or postgres.describe(error)) from None
            if connection.info.transaction_status != TransactionStatus.IDLE:
                raise file.left_open()
        return True

    def doubts(self, before: Table, now: Table) -> list[str]:
        doubts = []
        if now.keys_logged and before.key == now.key and fingerprint.instead_of_keys(before, now):
            doubts.append(
                "Its key or replica identity is altered. It is reloaded if any of its rows changes "
                "between the cycles before and after the migration."
            )
        # Old rows are what tells upkeep from its look-alikes, and a scratch table may have none.
        if fingerprint.rewritten(now, Rewrite.LOGGED) and not self.only_upkeep:
            doubts.append("It is rewritten. That is no reload for VACUUM FULL or CLUSTER, but one for TRUNCATE.")
        if fingerprint.rewritten(now, Rewrite.COLUMNS_ALTERED):
            doubts.append("If only VACUUM FULL or CLUSTER rewrites it, production's rows may spare it the reload.")
        return doubts
