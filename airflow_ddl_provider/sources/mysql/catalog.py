"""Describes tables from information_schema, which shows the present and is not part of any snapshot."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from airflow_ddl_provider.drivers import literal, mysql, quote
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.model.options import HIDES_COLUMNS
from airflow_ddl_provider.model.schema import CASELESS, Column, ResyncReason, Table
from airflow_ddl_provider.model.types import MOMENTS, widens
from airflow_ddl_provider.sources.base import Resync
from airflow_ddl_provider.sources.mysql.cascades import Link, causes_of, links_of, row_end_of
from airflow_ddl_provider.sources.mysql.images import decoder
from airflow_ddl_provider.sources.mysql.tokens import Name

_SHADOW = re.compile(r"_(.+)_(gho|ghc|ghk|del|new|old)")
"""The names that gh-ost and pt-online-schema-change give to their tables."""
_UNVERSIONED = ("MyISAM", "Aria")
"""Engines whose rows are logged, but which have no consistent snapshots."""
_NAMES_PER_QUERY = 500
_SHORT_YEAR = "year(2)"
"""SELECT gives two digits of this type, and the log gives the whole year."""
LABELLED = ("enum", "set")
_VOLATILE = re.compile(
    r"\b(?:(?:curdate|curtime|current_timestamp|sysdate|utc_\w+|rand|uuid\w*|sys_guid)\(|unix_timestamp\(\))"
)
"""Matches volatile functions as MariaDB spells them in a virtual column's expression. MySQL allows none there."""

Identify = Callable[[Table, Sequence[Column]], list[Column]]


def name_of(table: Table) -> Name:
    return table.schema, table.name


def where(schema: str, names: Sequence[str]) -> str:
    # Only a test for equality spares MariaDB a look at every table of the schema.
    test = f"= {literal(names[0])}" if len(names) == 1 else f"IN ({', '.join(map(literal, names))})"
    return f"table_schema = {literal(schema)} AND table_name {test}"


class MysqlCatalog:
    def __init__(self, session: mysql.Session) -> None:
        self.session = session
        self._definitions: dict[Name, str | None] = {}

    def listing(self, only: Name | None = None) -> list[Table]:
        """Lists the tables. Each has its name as its id."""
        system = "table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
        rows = self.session.query(
            "SELECT table_schema, table_name, table_type, engine, table_comment FROM information_schema.tables "
            f"WHERE {where(only[0], [only[1]]) if only else system}"
        )
        return [_listed(*row) for row in sorted(rows, key=lambda row: row[:2]) if row[2] != "TEMPORARY"]

    def describe(self, tables: Sequence[Table], identify: Identify) -> list[Table]:
        columns = self._rows(
            tables,
            "column_name, column_type, is_nullable, column_comment, character_set_name, collation_name, extra, "
            "generation_expression",
            "columns",
            "ordinal_position",
        )
        indexes = self._rows(tables, "index_name, column_name, non_unique", "statistics", "index_name, seq_in_index")
        described = []
        for table in tables:
            if rows := columns[name_of(table)]:
                described.append(self._table(table, rows, indexes[name_of(table)], identify))
            elif table.unlogged:
                described.append(table)
            else:
                raise TransientError(f"{table.full_name} is being altered at the source.")
        return described

    def _rows(self, tables: Sequence[Table], fields: str, view: str, order: str) -> dict[Name, list[tuple[Any, ...]]]:
        by_schema, found = defaultdict(list), defaultdict(list)
        for table in tables:
            by_schema[table.schema].append(table.name)
        for schema, names in by_schema.items():
            for start in range(0, len(names), _NAMES_PER_QUERY):
                for row in self.session.query(
                    f"SELECT table_schema, table_name, {fields} FROM information_schema.{view} "
                    f"WHERE {where(schema, names[start : start + _NAMES_PER_QUERY])} ORDER BY {order}"
                ):
                    found[row[:2]].append(row[2:])
        return found

    def _table(self, table: Table, rows: list[Any], indexes: list[Any], identify: Identify) -> Table:
        unique = defaultdict(list)
        for index, column, non_unique in indexes:
            if non_unique == "0":
                unique[index].append(column)
        required = {name for name, _, nullable, *_ in rows if nullable == "NO"}
        key = _key(unique, required, {name for name, *_ in rows})
        plain = []
        for name, spelling, _, comment, *_ in rows:
            type_ = mysql.type_of("tinyint" if spelling == _SHORT_YEAR else spelling)
            # A date with a zero part becomes NULL in most targets.
            nullable = name not in required or (type_.kind in MOMENTS and name not in key)
            plain.append(Column(name, name, type_, nullable, comment or None))
        columns = identify(table, plain)
        forms, logged = {}, []
        for column, (name, spelling, _, _, charset, collation, extra, expression) in zip(columns, rows, strict=True):
            counted, computed = "auto_increment" in extra, _by_id(expression or "", columns)
            forms[column.id] = {"charset": charset, "required": name in required, "source": [counted, computed]}
            forms[column.id]["compared_by"] = collation
            if mysql.base_of(spelling) in LABELLED:
                # The collation decides which label a value takes when the table is rebuilt.
                forms[column.id]["collation"] = collation
            hidden = "VIRTUAL" in extra or "COMPRESSED" in spelling or spelling == _SHORT_YEAR
            if table.facts["engine"] not in _UNVERSIONED and not hidden and decoder(column.type, charset):
                logged.append(column.id)
        ids = {column.name: column.id for column in columns}
        causes = causes_of(name_of(table), self._links, self._row_end) if table.facts["engine"] == "InnoDB" else []
        constraints = [f"UNIQUE ({', '.join(map(str, c))})" for name, c in sorted(unique.items()) if name != "PRIMARY"]
        facts = {**table.facts, "forms": forms, "causes": [[s, t, list(c), d] for s, t, c, d in causes]}
        if caseless := [ids[row[0]] for row in rows if row[0] in key and (row[5] or "").endswith("_ci")]:
            facts[CASELESS] = caseless
        if self._hides_columns(name_of(table)):
            facts[HIDES_COLUMNS] = True
        return replace(
            table,
            columns=tuple(columns),
            key=tuple(ids[name] for name in key),
            logged=tuple(logged),
            constraints=(*constraints, *([] if table.unlogged else self._constraints(name_of(table)))),
            facts=facts,
        )

    def _hides_columns(self, name: Name) -> bool:
        """Returns whether we are granted only some of a table's columns. The catalog leaves the others out."""
        if self._definition(name) is not None:
            return False
        try:
            self.session.execute(f"SELECT * FROM {quote(*name)} LIMIT 0")
        except mysql.Error as error:
            if mysql.is_transient(error):
                raise
            return mysql.code_of(error) in mysql.DENIED
        return False

    def _definition(self, name: Name) -> str | None:
        """Returns the table's SHOW CREATE TABLE, or None if we may not see it."""
        if name not in self._definitions:
            try:
                self._definitions[name] = self.session.query(f"SHOW CREATE TABLE {quote(*name)}")[0][1]
            except mysql.Error as error:
                if mysql.is_transient(error):
                    raise
                self._definitions[name] = "()" if mysql.code_of(error) in mysql.NO_SUCH_TABLE else None
        return self._definitions[name]

    def _links(self, name: Name) -> list[Link] | None:
        if (definition := self._definition(name)) is None:
            return None
        return list(links_of(definition, name[0])) if "FOREIGN KEY" in definition else []

    def _row_end(self, name: Name) -> str | None:
        definition = self._definition(name) or ""
        return row_end_of(definition) if "SYSTEM VERSIONING" in definition else None

    def _constraints(self, name: Name) -> list[str]:
        return re.findall(r'^  CONSTRAINT "(?:[^"]|"")+" (.*?),?$', self._definition(name) or "", re.MULTILINE)


def without_shadows(tables: Sequence[Table], named: Collection[str]) -> list[Table]:
    """Leaves out the shadow tables of online schema changes.

    If one were listed, an exclusion could match it and stay with it when it takes the real table's place.
    """
    names = set(map(name_of, tables))

    def is_shadow(table: Table) -> bool:
        found = _SHADOW.fullmatch(table.name)
        return found is not None and (table.schema, found[1]) in names and table.full_name not in named

    return [table for table in tables if not is_shadow(table)]


def _listed(schema: str, name: str, kind: str, engine: str | None, comment: str | None) -> Table:
    is_table = kind in ("BASE TABLE", "SYSTEM VERSIONED")
    unlogged = None
    if not is_table:
        unlogged = f"a {kind.lower()}"
    elif engine not in ("InnoDB", *_UNVERSIONED):
        unlogged = f"a table of the {engine} engine" if engine else "a table that the server cannot open"
    return Table(
        id=f"{schema}.{name}",
        schema=schema,
        name=name,
        columns=(),
        comment=comment if is_table and engine and comment else None,
        wildcard=is_table and not _SHADOW.fullmatch(name),
        unlogged=unlogged,
        facts={"engine": engine},
    )


def _key(unique: dict[str, list[str]], required: set[str], visible: set[str]) -> list[str]:
    """Returns the primary key, or else the unique index that InnoDB would use as one."""
    for _, columns in sorted(unique.items(), key=lambda index: (index[0] != "PRIMARY", index[0])):
        # A system-versioned table ends each index with a hidden column, which is constant in current rows.
        columns = [name for name in columns if name in visible or name != "row_end"]
        if set(columns) <= required:
            return columns
    return []


def _by_id(expression: str, columns: Sequence[Column]) -> str:
    """Returns a generated column's expression in a form that a rename does not change."""
    if not expression:
        return ""
    ids = {column.name: column.id for column in columns}
    return re.sub(r'([`"])(.+?)\1', lambda found: f"`{ids.get(found[2], found[2])}`", expression)


def feeds_another(table: Table, column: Column) -> bool:
    """Returns whether a generated column is computed from this column."""
    return any(f"`{column.id}`" in form["source"][1] for form in table.facts["forms"].values())


def resyncs(before: Table, now: Table) -> Iterator[Resync]:
    """Yields a resync for each change that may alter values. Outside strict mode, ALTER silently makes them fit."""
    if before.facts.get("engine") != now.facts.get("engine"):
        yield Resync(ResyncReason.RELOAD, "its storage engine changed")
    old_forms, old_types = before.facts.get("forms", {}), {column.id: column.type for column in before.columns}
    for column in now.columns:
        if (old := old_forms.get(column.id)) is None:
            continue
        new = now.facts["forms"][column.id]
        # A resync that names a column is skipped if that column is excluded.
        about = None if feeds_another(now, column) else column.id
        if _VOLATILE.search(new["source"][1]):
            yield Resync(ResyncReason.TOUCHED, column=about)
        same = (old["charset"], old["source"]) == (new["charset"], new["source"]) and old["required"] >= new["required"]
        same &= old.get("collation") in (None, new.get("collation"))
        if not (same and _keeps_values(old_types[column.id].native or "", column.type.native or "")):
            yield Resync(
                ResyncReason.RELOAD, f"the new definition of column {column.name} may have changed values", about
            )


_GROWING = [
    list(mysql.INTEGER_BITS),
    [f"{name} unsigned" for name in mysql.INTEGER_BITS],
    ["tinytext", "text", "mediumtext", "longtext"],
    ["tinyblob", "blob", "mediumblob", "longblob"],
]


def _keeps_values(old: str, new: str) -> bool:
    if old == new or any(old in names and new in names[names.index(old) :] for names in _GROWING):
        return True
    bases = mysql.base_of(old), mysql.base_of(new)
    if bases[0] == bases[1] and bases[0] in LABELLED:
        return new.startswith(old.removesuffix(")") + ",")
    if bases[0] == "varchar" and new in _GROWING[2][1:]:
        return True
    sized = bases[0] == bases[1] and bases[0] in ("char", "varchar", "varbinary")
    return sized and widens(mysql.type_of(old), mysql.type_of(new))
