"""Follows tables through the `test_decoding` entries of a time in which they may have had other names.

A rename, SET SCHEMA and a new owner leave the same trace: the xmin of the table's row type, which is the last
transaction that did any of them. After that transaction's place in the log, the table has its present name. Before it,
the table may have had any name that no other table is known to have had.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.sources.postgres import decoding
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of
from airflow_ddl_provider.sources.postgres.log import LOST_ROWS, RECOUNT, Watch

Name = tuple[str, str]

_HOLDERS = """
SELECT convert_to(n.nspname, getdatabaseencoding()), convert_to(c.relname, getdatabaseencoding()), c.oid,
    y.xmin::text::int8, n.xmin::text::int8
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type y ON y.oid = c.reltype
WHERE c.relkind IN ('r', 'm') AND c.relpersistence = 'p' AND n.nspname !~ '^pg_'
"""


@dataclass(frozen=True)
class _Holder:
    """The table that has a name now."""

    oid: str
    named_in: int | None
    """The transaction that may have given it the name. None if it has had the name since before the last cycle."""
    is_schema_altered: bool


@dataclass(frozen=True)
class _Leaf:
    """A watched table or partition whose row type's xmin has moved."""

    watch: Watch
    oid: str
    old_name: Name
    new_name: Name
    columns: frozenset[bytes]
    """The names of the columns that were not altered, which each of its INSERTs and UPDATEs has."""


class Renames:
    def __init__(
        self,
        connection: Connection,
        watches: Sequence[Watch],
        since: int | None,
        xmax: int,
        name_of: Callable[[dict[str, Any]], Name],
    ) -> None:
        self.pending: dict[int, list[_Leaf]] = defaultdict(list)
        """By their last such transaction, the leaves that may not have their present names yet."""
        for watch in watches:
            old, new = facts_of(watch.before)["leaves"], facts_of(watch.table)["leaves"]
            for oid in old.keys() & new.keys():
                if old[oid]["type_xmin"] != new[oid]["type_xmin"]:
                    leaf = _Leaf(watch, oid, name_of(old[oid]), name_of(new[oid]), _unaltered_columns(watch))
                    self.pending[int(new[oid]["type_xmin"])].append(leaf)
        self._followed = {(id(leaf.watch), leaf.oid) for leaves in self.pending.values() for leaf in leaves}
        self._holders = _holders(connection, since, xmax) if self.pending else {}
        self._awaited = {holder.named_in for holder in self._holders.values()} - {None}
        """The transactions that may have given a name, and that the log has not yet passed."""
        self._xid: int | None = None
        self._routes: dict[tuple[bytes, ...], tuple[list[Watch], list[_Leaf], bool]] = {}

    def follows(self, watch: Watch, oid: str) -> bool:
        """Returns whether a leaf's entries must go through `route`, until `begin` gives its name."""
        return (id(watch), oid) in self._followed

    def begin(self, xid: int) -> list[tuple[Watch, Name]]:
        """Moves on to a transaction. Returns the leaves that have their present names from here on."""
        ended, self._xid = self._xid, xid
        if ended in self._awaited or ended in self.pending or xid in self.pending:
            self._routes.clear()
        self._awaited.discard(ended)
        return [] if ended is None else [(leaf.watch, leaf.new_name) for leaf in self.pending.pop(ended, ())]

    def route(self, entry: bytes, start: re.Match[bytes], name: Name) -> list[Watch]:
        """Returns the watches that take this entry's key, and tells those that the entry may concern.

        The latter take no key, since it may be a value of a table that is not to be copied.
        """
        logged = start.group(1, 2)
        if logged not in self._routes:
            self._routes[logged] = self._route(self._holders.get(tuple(map(decoding.unquoted, logged))), name)
        takers, others, is_held = self._routes[logged]
        if others := [leaf for leaf in others if not leaf.watch.is_searched]:
            row = decoding.names(entry, start)[1]
            for leaf in others:
                if start[3] == b"DELETE":
                    # A count is cheaper than the keys, but costs a reload if the row was this table's after all.
                    is_unlikely = is_held and name not in (leaf.old_name, leaf.new_name)
                    leaf.watch.notes.add(leaf.watch.instead or (RECOUNT if is_unlikely else LOST_ROWS))
                elif not row or leaf.columns.issubset(row):
                    leaf.watch.search()
        return takers

    def _route(self, holder: _Holder | None, name: Name) -> tuple[list[Watch], list[_Leaf], bool]:
        takers, others = {}, {}
        is_settled = holder is not None and holder.named_in not in self._awaited and not holder.is_schema_altered
        for xid, leaves in () if is_settled else self.pending.items():
            for leaf in leaves:
                is_usual = name == leaf.old_name or (name == leaf.new_name and xid == self._xid)
                if is_usual and (holder is None or holder.oid == leaf.oid):
                    takers[id(leaf.watch)] = leaf.watch
                else:
                    others[id(leaf.watch)] = leaf
        return list(takers.values()), [leaf for key, leaf in others.items() if key not in takers], holder is not None


def _unaltered_columns(watch: Watch) -> frozenset[bytes]:
    old = {(column.id, column.changed_in) for column in watch.before.columns}
    return frozenset(watch.encoding.logged(c.name) for c in watch.table.columns if (c.id, c.changed_in) in old)


def _holders(connection: Connection, since: int | None, xmax: int) -> dict[tuple[bytes, ...], _Holder]:
    """Returns the tables of the database by their names, in the encoding of the log."""

    def is_recent(xid: int) -> bool:
        return since is None or (xid - since) % 2**32 < xmax - since

    return {
        (schema, name): _Holder(str(oid), type_xmin if is_recent(type_xmin) else None, is_recent(schema_xmin))
        for schema, name, oid, type_xmin, schema_xmin in connection.execute(_HOLDERS)
    }
