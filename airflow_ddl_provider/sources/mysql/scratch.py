"""MySQL as a scratch database. The migration's statements take the place of those that the binlog would give."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from airflow_ddl_provider.drivers import Endpoint, mysql, quote
from airflow_ddl_provider.model.errors import InvalidRequest, Problem
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.subscription import Subscription, is_wildcard, matching
from airflow_ddl_provider.sources.base import ChangeBatch, LogPosition, LogSnapshot, Snapshot
from airflow_ddl_provider.sources.mysql import binlog, script, server
from airflow_ddl_provider.sources.mysql.binlog import BinlogOffset, Query
from airflow_ddl_provider.sources.mysql.catalog import MysqlCatalog, name_of, without_shadows
from airflow_ddl_provider.sources.mysql.history import History, by_name
from airflow_ddl_provider.sources.mysql.source import MysqlSource
from airflow_ddl_provider.sources.mysql.statements import effect_of
from airflow_ddl_provider.sources.mysql.tokens import ANSI_QUOTES, NO_BACKSLASH_ESCAPES, Name, Tokens
from airflow_ddl_provider.sources.mysql.window import ids_by_name
from airflow_ddl_provider.sources.scratch import AssumedLog, NoRows, Scratch, SqlFile

_LOGGED = ("ALTER", "CREATE", "DROP", "RENAME", "TRUNCATE", "REPAIR", "SET")
"""The statements that a binlog of rows holds as they were typed."""
_INDIRECT = ("CALL", "EXECUTE", "BEGIN", "IF")
"""The statements that may run others."""
_ROUTINES = {"TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"}
_SYNTAX_ERROR = 1064
_COLUMN = re.compile(r'^  ("(?:[^"]|"")+") (.*?),?$', re.MULTILINE)


def _send(connection: Any, statement: str) -> list[tuple[str, ...]]:
    """Runs a statement as it is, and returns its first rows."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)
        rows = list(cursor.fetchall())
        while cursor.nextset():
            pass
        return rows


def _context(connection: Any) -> tuple[str, int]:
    """Returns the session's database and sql_mode, as the binlog gives them with a statement."""
    [(schema, modes)] = _send(connection, "SELECT DATABASE(), @@sql_mode")
    return schema or "", ANSI_QUOTES * ("ANSI_QUOTES" in modes) | NO_BACKSLASH_ESCAPES * ("NO_BACKSLASH" in modes)


class _Snapshot(NoRows, LogSnapshot):
    scratch: MysqlScratch

    def __init__(self, scratch: MysqlScratch) -> None:
        self.scratch, self.client = scratch, scratch.client
        self.ignores_case = self.client.side.query("SELECT @@lower_case_table_names") != [("0",)]
        self.recall(None, ())

    def _fold(self, name: Name) -> Name:
        schema, table = self.scratch.in_production(name)
        return (schema.lower(), table.lower()) if self.ignores_case else (schema, table)

    def recall(self, position: LogPosition | None, known: Sequence[Table]) -> None:
        self.continues = position is not None and "ids" in position
        if position is None or not self.continues:
            self.history = History(ids_by_name(known, self._fold), known, self._fold)
            return
        self.history = History({(schema, name): id_ for schema, name, id_ in position["ids"]}, known, self._fold)
        for number, query in list(enumerate(self.scratch.statements))[position["statements"] :]:
            self.history.apply(effect_of(query), BinlogOffset(0, number, ""))

    def listing(self) -> list[Table]:
        with self.client.errors():
            tables = self.scratch.tables()
        self.ids = self.history.settle(map(name_of, tables))
        self.real = {self.ids[self._fold(name_of(table))]: table for table in tables}
        listed = [self._as_in_production(replace(table, id=id_)) for id_, table in self.real.items()]
        return without_shadows(listed, self.scratch.subscription.tables)

    def _as_in_production(self, table: Table) -> Table:
        return replace(table, schema=self.scratch.in_production(name_of(table))[0])

    def describe(self, tables: Sequence[Table], known: Mapping[str, Table]) -> list[Table]:
        def identify(table: Table, columns: Sequence[Column]) -> list[Column]:
            past = self.history.tables.get(table.id)
            return past.identify(columns) if past and self.continues else by_name(columns, past.seen if past else None)

        real = [replace(self.real[table.id], id=table.id) for table in tables]
        with self.client.errors():
            return list(map(self._as_in_production, MysqlCatalog(self.client.side).describe(real, identify)))

    def changes(self, position: LogPosition, watched: Sequence[tuple[Table, Table]]) -> Iterator[ChangeBatch]:
        notes = {now.id: self.history.tables[now.id].resyncs(now) for _, now in watched}
        ids = [[*name, id_] for name, id_ in self.ids.items()]
        yield ChangeBatch({"statements": len(self.scratch.statements), "ids": ids}, notes=notes, last=True)


class MysqlScratch(Scratch, MysqlSource):
    """A table's schema is its database, so the scratch database may have to go by the name of production's."""

    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        super().__init__(endpoint, subscription)
        self.change_log = AssumedLog()  # type: ignore[assignment]
        self.database = self.alias = str(endpoint.fields.get("schema") or "")
        self.schemas = [pattern.partition(".")[0] for pattern in subscription.tables]
        self.named = {schema for schema in self.schemas if not is_wildcard(schema)}
        self.statements: list[Query] = []
        self.guessed: set[Name] = set()
        """The tables that were altered by statements which we could not see."""
        self.off_limits: set[str] = set()

    def in_production(self, name: Name) -> Name:
        return (self.alias, name[1]) if name[0] == self.database else name

    def tables(self) -> list[Table]:
        hidden = ({self.alias} | self.off_limits) - {self.database}
        return [table for table in MysqlCatalog(self.client.side).listing() if table.schema not in hidden]

    def stand_in_for(self, source: Endpoint | None) -> None:
        theirs = str(source.fields.get("schema") or "") if source else ""
        candidates = {theirs} if theirs and matching(theirs, self.schemas) else self.named
        if self.database and self.database not in self.named and len(candidates) == 1:
            with self.client.errors():
                filled = {table.schema for table in self.tables()}
            # A connection may name a database that has no tables, beside the one that has production's name.
            if self.database in filled or filled.isdisjoint(candidates):
                [self.alias] = candidates

    def instance(self) -> str:
        return self.identity()

    def share_server(self, other: Endpoint, files: Sequence[SqlFile]) -> None:
        subscription, theirs = self.subscription, {str(other.fields.get("schema") or "")} - {""}
        if other.conn_id == subscription.source_conn_id:
            theirs |= self.named | ({self.database} if matching(self.database, self.schemas) else set())
        if other.conn_id == subscription.target_conn_id:
            theirs |= {subscription.schema_for(Table("", schema, "", ())) for schema in self.named}
        self.off_limits |= theirs
        folded = {schema.lower() for schema in theirs}
        cause = f"The scratch database is on the server of connection {other.conn_id}"
        if not self.database or self.database.lower() in folded:
            raise InvalidRequest(
                f"{cause}, and is not apart from the databases that are used there.",
                "The migration really runs. Give --scratch a database of its own, best on another server.",
            )
        for file in files:
            tokens = Tokens.of(file.text, 0).rest
            words = ["", *(token.word for token in tokens), ""]
            for number, token in enumerate(tokens):
                qualifies = words[number + 2] == "." or words[number] in ("USE", "DATABASE", "SCHEMA", "EXISTS")
                inside = token.kind == "string" and folded & set(re.findall(r"(\w+)`?\.", token.text.lower()))
                if inside or (qualifies and token.text.lower() in folded):
                    raise InvalidRequest(
                        f"{cause}, and {file.path} names that connection's database.",
                        "The migration really runs. Give --scratch a database on another server.",
                    )

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self.client.errors():
            snapshot = _Snapshot(self)
        yield snapshot

    def definitions(self) -> dict[Name, str]:
        definitions = {}
        with self.client.errors():
            for table in self.tables():
                if table.schema == self.database or matching(table.schema, self.schemas):
                    # A view that is no longer valid has no definition to show.
                    with suppress(mysql.Error):
                        text = self.client.side.query(f"SHOW CREATE TABLE {quote(*name_of(table))}")[0][1]
                        definitions[name_of(table)] = re.sub(r" AUTO_INCREMENT=\d+", "", text)
        return definitions

    def run_file(self, file: SqlFile) -> None:
        with closing(mysql.raw_connection(self.endpoint)) as connection:
            connection.autocommit(True)
            spans = script.split(file.text, _context(connection)[1])
            for start, end in spans:
                while error := self._run(connection, file.text[start:end]):
                    # Migration tools need no DELIMITER around a routine whose body has semicolons.
                    words = Tokens.of(file.text[start:end], 0).words
                    cut_short = mysql.code_of(error) == _SYNTAX_ERROR and "BEGIN" in words and _ROUTINES & set(words)
                    if not (cut_short and (following := next(spans, None))):
                        raise file.failure(start, mysql.describe(error))
                    end = following[1]

    def _run(self, connection: Any, statement: str) -> Exception | None:
        """Runs a statement, notes it as the binlog would, and returns its error."""
        try:
            schema, sql_mode = _context(connection)
            words = Tokens.of(statement, sql_mode).words
            if len(words) > 1 and words[0] in _INDIRECT:
                with self.watching():
                    _send(connection, statement)
            else:
                _send(connection, statement)
        except mysql.Error as error:
            return error
        if words and words[0] in _LOGGED:
            self.statements.append(Query(schema, statement, sql_mode, failed=False))
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Takes the statements from the binlog if we may read it, and else works them out from the catalog."""
        before, start = self.definitions(), None
        with suppress(mysql.Error, IndexError):
            start = server.log_end(self.client.side)
        yield
        if start:
            with suppress(binlog.Error, Problem), closing(binlog.read(self.endpoint, start)) as events:
                self.statements += [binlog.query_of(event) for event in events if event.kind in binlog.QUERIES]
                return
        for name, definition in self.definitions().items():
            if before.get(name, definition) != definition:
                old, new = dict(_COLUMN.findall(before[name])), dict(_COLUMN.findall(definition))
                clauses = [f"DROP COLUMN {column}" for column in old if column not in new]
                clauses += [
                    f"{'MODIFY' if column in old else 'ADD'} COLUMN {column} {rest}"
                    for column, rest in new.items()
                    if old.get(column) != rest
                ]
                text = f"ALTER TABLE {quote(*name)} {', '.join(clauses)}"
                self.statements.append(Query(name[0], text, ANSI_QUOTES, failed=False))
                self.guessed.add(self.in_production(name))

    def doubts(self, before: Table, now: Table) -> list[str]:
        if name_of(now) not in self.guessed:
            return []
        return [
            "The scratch server's binlog is off or closed to us, so the migration's statements were not seen. "
            "In production they may show a rename, a default for old rows, or a cause for a reload."
        ]
