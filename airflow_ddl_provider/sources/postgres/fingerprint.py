"""Compares two fingerprints of a table, to find changes that log no row or that make its log entries unsafe."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, TypedDict, cast

from airflow_ddl_provider.model.schema import ResyncReason, Table
from airflow_ddl_provider.sources.base import Resync


class Rewrite(StrEnum):
    """What is known of the statements that gave a leaf a new file."""

    KEPT = "kept"
    """They changed no value."""
    LOGGED = "logged"
    """The log has the key of every row that they changed, but perhaps not of those that they removed."""
    UNEXAMINED = "unexamined"
    """The table was locked, so its rows must show later which of them are new."""
    ALTERED = "altered"
    COLUMNS_ALTERED = "columns_altered"
    PERHAPS_UNLOGGED = "perhaps_unlogged"


_REWRITTEN = "the table was truncated or rewritten (by TRUNCATE or ALTER TABLE)"
_CAUSES = {
    Rewrite.ALTERED: _REWRITTEN,
    Rewrite.COLUMNS_ALTERED: "the table was rewritten, and a column was added or altered, so its values may be new",
    Rewrite.PERHAPS_UNLOGGED: "the table was rewritten, and pgoutput cannot tell pg_repack from a time as an unlogged "
    "table unless the publication names the table (FOR TABLE)",
}


class Facts(TypedDict, total=False):
    """A PostgreSQL table's `Table.facts`. Ledgers and stamps store it, so an old one may lack a newer key."""

    kind: str
    """The table's `relkind`."""
    leaves: dict[str, dict[str, Any]]
    """By OID, the relations that hold the rows: the table itself, or its partitions, chunks or children."""
    has_children: bool
    unique: list[str]
    """The ids of the columns of the catalog's key, whichever key the options choose."""
    forms: dict[str, dict[str, str]]
    """By column id, the catalog facts on which the text of its values depends."""
    casts: dict[str, list[str]]
    """By column id, its base type and the schema of that type's operators."""
    names: dict[str, str]
    """By the id of a column such as a `regclass`, a digest of the names that it can print."""
    rewrites: dict[str, str]
    """By OID, the `Rewrite` of each leaf that has a new file since the table was last seen."""
    last_rewritten_column: int
    """The highest column id at the last rewrite. The catalog no longer has the initial defaults up to there."""
    published: str | None
    """The result of `Publication.membership`. This key and those below exist only with a publication."""
    always_logged: bool
    """Whether the publication names the one relation that holds the rows, which then cannot be made unlogged."""
    placed: dict[str, str | None]
    """By the OID of a relation that is published only through its schema, the transaction that put it there."""
    relations: list[int]
    root_xmin: str


def facts_of(table: Table) -> Facts:
    return cast(Facts, table.facts)


def with_digests(query: str) -> str:
    """Returns the query with a further column, `digest`, which is a hash of the rest of the row."""
    return f"SELECT r.*, hashtextextended(r::text, 0) AS digest FROM ({query}) r"


def resyncs(before: Table, now: Table) -> list[Resync]:
    forms = facts_of(now)["forms"]
    found = [
        Resync(
            ResyncReason.RELOAD,
            f"the type of column {column.name} was altered, and with it the text of values",
            column.id,
        )
        for column in now.columns
        if not facts_of(before)["forms"].get(column.id, {}).items() <= forms.get(column.id, {}).items()
    ]
    names = facts_of(before).get("names", {})
    found += [
        Resync(ResyncReason.TOUCHED, column=id_)
        for id_, digest in facts_of(now)["names"].items()
        if names.get(id_, digest) != digest
    ]
    scales = {column.id: column.money_scale for column in before.columns}
    found += [
        Resync(
            ResyncReason.RELOAD, f"lc_monetary now gives the amounts of column {column.name} other digits", column.id
        )
        for column in now.columns
        if scales.get(column.id) not in (None, column.money_scale)
    ]
    if facts_of(before).get("published") != facts_of(now).get("published"):
        return [Resync(ResyncReason.RELOAD, "the publication was altered, and may have left the table out for a time")]
    if _had_a_parent(before, now):
        return [
            Resync(ResyncReason.RELOAD, "it may have been a partition for a time, and published under its root's name")
        ]
    if _left_its_schema(before, now):
        return [Resync(ResyncReason.RELOAD, "it may have been outside the publication's schemas for a time")]
    old, new = facts_of(before)["leaves"], facts_of(now)["leaves"]
    verdicts = facts_of(now).get("rewrites", {})
    breaks = {oid: _break(old[oid], new[oid], verdicts.get(oid)) for oid in old.keys() & new.keys()}
    intact = {oid for oid, cause in breaks.items() if not cause}
    # Children may be empty, so they are read as new parts. Chunks hold all of a table's rows, which a load cuts up.
    if before.key and "has_children" not in facts_of(before) and has_chunks(now):
        return [Resync(ResyncReason.RELOAD, "version 0.1 did not copy the rows of its chunks")]
    if facts_of(now)["has_children"] and before.key and not now.key:
        return [Resync(ResyncReason.RELOAD, "it now has inheritance children, which can repeat its key")]
    if facts_of(now)["kind"] != "p" and len(old) == len(new) == 1:
        return found + [Resync(ResyncReason.RELOAD, breaks.get(oid, _REWRITTEN)) for oid in new.keys() - intact]
    if old and not intact:
        cause = "every partition or child was replaced, truncated or rewritten"
        doubt = _CAUSES[Rewrite.PERHAPS_UNLOGGED]
        return [*found, Resync(ResyncReason.RELOAD, doubt if doubt in breaks.values() else cause)]
    found += [Resync(ResyncReason.NEW_PART, oid) for oid in sorted(new.keys() - intact)]
    if old.keys() - intact:
        found.append(Resync(ResyncReason.LOST_PART, "a partition was detached, dropped or truncated"))
    return found


def _had_a_parent(before: Table, now: Table) -> bool:
    """Returns whether the table may have been a partition in between.

    The only trace of ATTACH and DETACH is that they touch the catalog rows of the table and of all its columns.
    """
    if facts_of(before).get("root_xmin") in (None, facts_of(now).get("root_xmin")):
        return False
    return not {(c.id, c.changed_in) for c in before.columns} & {(c.id, c.changed_in) for c in now.columns}


def _left_its_schema(before: Table, now: Table) -> bool:
    """Returns whether a table that is published through its schema may have been in another one in between."""
    old, new = facts_of(before).get("placed"), facts_of(now).get("placed")
    if not new:
        return False
    # Release 0.1 did not store that fact. SET SCHEMA also moves the row type's xmin, as a rename or a new owner does.
    if old is None or None in new.values():
        return moved(before, now, "type_xmin")
    return any(old[oid] != new[oid] for oid in old.keys() & new.keys())


def has_chunks(table: Table) -> bool:
    return any("status" in leaf for leaf in facts_of(table)["leaves"].values())


def _break(old: dict[str, Any], new: dict[str, Any], verdict: str | None) -> str:
    """Returns why the log cannot bring a leaf's copy up to date, or an empty text if it can."""
    if old["attached"] != new["attached"]:
        return _REWRITTEN
    if old["filenode"] != new["filenode"] and (cause := _CAUSES.get(Rewrite(verdict or Rewrite.ALTERED))):
        return cause
    if old.get("compressed") != new.get("compressed"):
        return "the chunk was compressed or decompressed"
    if old.get("published") != new.get("published"):
        return "the publication may have left a part of it out for a time"
    if "status" in new and old["type_xmin"] != new["type_xmin"]:
        return "the chunk was renamed, moved or given another owner, so log entries may bear another name"
    return ""


def moved(before: Table, now: Table, fact: str) -> bool:
    old, new = facts_of(before)["leaves"], facts_of(now)["leaves"]
    return any(old[oid][fact] != new[oid][fact] for oid in old.keys() & new.keys())


def rewritten(table: Table, verdict: Rewrite) -> list[dict[str, Any]]:
    """Returns the leaves that have a new file with this verdict."""
    facts = facts_of(table)
    return [facts["leaves"][oid] for oid, found in facts.get("rewrites", {}).items() if found == verdict]


def instead_of_keys(before: Table, now: Table) -> Resync | None:
    """Returns the resync that any log entry of the table causes, if the entries' keys are of no use."""
    if not now.keys_logged:
        return Resync(ResyncReason.TOUCHED)
    types = [[(column.type, column.declared) for column in table.key_columns] for table in (before, now)]
    is_retyped = types[0] != types[1] and key_altered(before, now)
    if is_retyped or (not before.keys_logged and moved(before, now, "identity")):
        return Resync(ResyncReason.RELOAD, "its key or replica identity was altered while rows were changing")
    return None


def key_altered(before: Table, now: Table) -> bool:
    """Returns whether a key column may have had another name. SET STATISTICS and a GRANT leave the same trace."""
    return [c.changed_in for c in before.key_columns] != [c.changed_in for c in now.key_columns]


def may_have_swapped_names_in_a_part(before: Table, now: Table) -> bool:
    """Returns whether two columns were altered in a table whose partitions or children may order them otherwise."""
    altered = {(c.id, c.changed_in) for c in before.columns} - {(c.id, c.changed_in) for c in now.columns}
    return len(altered) > 1 and (facts_of(now)["kind"] == "p" or len(facts_of(now)["leaves"]) > 1)


def may_lack_old_keys(before: Table, now: Table) -> bool:
    """Returns whether the replica identity may have been another for a time, which hides the old key of an UPDATE."""
    old, new = facts_of(before)["leaves"], facts_of(now)["leaves"]

    def has_new_identity(old: dict[str, Any], new: dict[str, Any]) -> bool:
        # REINDEX CONCURRENTLY gives the primary key another index, but keeps its constraint.
        is_same_key = new["identity"].startswith("d") and old.get("primary_key", 0) == new["primary_key"]
        return old["class_xmin"] != new["class_xmin"] or (old["identity"] != new["identity"] and not is_same_key)

    return any(has_new_identity(old[oid], new[oid]) for oid in old.keys() & new.keys())
