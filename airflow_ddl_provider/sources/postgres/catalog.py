"""Describes tables and their fingerprints, in a fixed number of queries.

Only raw catalogs are read: `pg_get_expr`, `pg_get_constraintdef`, `pg_partition_tree` and `information_schema` wait
for a locked table, and do not all keep to the snapshot.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from psycopg.rows import namedtuple_row

from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.schema import Column, Table, Trait
from airflow_ddl_provider.model.types import Kind
from airflow_ddl_provider.model.updating import updated
from airflow_ddl_provider.sources.postgres import references, timescale
from airflow_ddl_provider.sources.postgres.encoding import has_escapes, unconverted
from airflow_ddl_provider.sources.postgres.fingerprint import Facts, facts_of, with_digests
from airflow_ddl_provider.sources.postgres.publication import Publication
from airflow_ddl_provider.sources.postgres.types import PostgresTypes

_UNLOGGED_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}

# A table with the column _ts_meta_count holds TimescaleDB's compressed rows, excluded columns included. So do the
# tables in which pg_repack builds its copy.
_LISTING = """
SELECT c.oid, n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT c.relispartition
        AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = '_ts_meta_count')
        AND NOT (n.nspname = 'repack' AND c.relname ~ '^(table|log)_[0-9]+$'),
    c.relispartition, ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
"""

_NOT_NULL = """a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = a.attrelid
    AND k.contype = 'n' AND NOT k.convalidated AND k.conkey[1] = a.attnum)"""

# The relations that a SELECT reads: it skips temporary children, and reads once a child that inherits by two paths.
_RELATIONS = f"""
WITH RECURSIVE paths AS (
    SELECT oid AS root, oid, '' AS attached FROM pg_class WHERE oid = ANY (%(oids)s::oid[])
    UNION ALL
    SELECT t.root, c.oid, t.attached || '/' || i.xmin
    FROM paths t JOIN pg_inherits i ON i.inhparent = t.oid JOIN pg_class c ON c.oid = i.inhrelid
    WHERE NOT i.inhdetachpending AND c.relpersistence <> 't'
), tree AS (SELECT root, oid, string_agg(attached, ' ' ORDER BY attached) AS attached FROM paths GROUP BY root, oid)
SELECT t.root, t.oid, t.attached, n.nspname, c.relname, c.relkind, c.relpersistence, c.relreplident, c.relfilenode,
    c.relnamespace, c.relispartition,
    c.xmin::text AS class_xmin, y.xmin::text AS type_xmin, n.xmin::text AS schema_xmin,
    (SELECT min(oid::int8) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') AS primary_key,
    CASE WHEN %(published)s THEN (SELECT min(xmin::text) FROM pg_depend
        WHERE classid = 1259 AND objid = c.oid AND refclassid = 2615) END AS placed,
    (SELECT description FROM pg_description WHERE objoid = c.oid AND classoid = 1259 AND objsubid = 0) AS comment,
    (SELECT json_agg(json_build_object(
        'oid', i.indexrelid, 'primary', i.indisprimary, 'immediate', i.indimmediate, 'identity', i.indisreplident,
        'xmin', i.xmin::text, 'columns', (SELECT array_agg(a.attname ORDER BY k.n)
            FROM unnest(i.indkey::int2[]) WITH ORDINALITY k(attnum, n)
            JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum WHERE k.n <= i.indnkeyatts)))
     FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid AND (i.indisprimary OR i.indisreplident)) AS indexes,
    (SELECT json_object_agg(attname, array_to_string(attmissingval, ''))
     FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing AND NOT attisdropped) AS missing,
    CASE WHEN t.oid <> t.root AND NOT c.relispartition THEN
        ARRAY(SELECT attname FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT ({_NOT_NULL}))
    END AS nullable
FROM tree t JOIN pg_class c ON c.oid = t.oid JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_type y ON y.oid = c.reltype
ORDER BY t.oid
"""

_COLUMNS = f"""
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, format_type(a.atttypid, a.atttypmod) AS spelling,
    {_NOT_NULL} AS not_null,
    a.xmin::text AS xmin, d.description, a.attgenerated <> '' AS generated,
    CASE WHEN a.attgenerated = 'v' THEN
        (SELECT oid FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum) END AS expression
FROM pg_attribute a
LEFT JOIN pg_description d ON d.objoid = a.attrelid AND d.classoid = 1259 AND d.objsubid = a.attnum
WHERE a.attrelid = ANY (%(oids)s::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
"""

_CONSTRAINTS = """
SELECT k.conrelid, k.conname || ': '
    || CASE k.contype WHEN 'u' THEN 'UNIQUE' WHEN 'f' THEN 'FOREIGN KEY' ELSE 'CHECK' END || ' ('
    || coalesce((SELECT string_agg(a.attname, ', ' ORDER BY c.n) FROM unnest(k.conkey) WITH ORDINALITY c(attnum, n)
        JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = c.attnum), '') || ')'
    || coalesce((SELECT ' REFERENCES ' || relname FROM pg_class WHERE oid = k.confrelid), '') AS text
FROM pg_constraint k
WHERE k.conrelid = ANY (%(oids)s::oid[]) AND k.contype IN ('u', 'f', 'c') AND k.conparentid = 0
ORDER BY k.conname
"""


def oid_of(table: Table) -> int:
    return int(table.id.rpartition("/")[2])


def listing(connection: Connection, database: str) -> list[Table]:
    with unconverted(connection):
        rows = connection.execute(_LISTING).fetchall()
    chunks = timescale.chunks(
        connection, [oid for oid, *_, is_partition, parents in rows if parents and not is_partition]
    )
    tables = []
    for oid, schema, name, wildcard, is_partition, parents in rows:
        table = Table(f"{database}/{oid}", schema, name, (), wildcard=wildcard)
        ids = tuple(f"{database}/{parent}" for parent in parents)
        tables.append(replace(table, part_of=ids[0]) if is_partition or oid in chunks else updated(table, parents=ids))
    return tables


@dataclass(frozen=True)
class Description:
    """A table with the inputs that it was made from, so that a later look need not make it again."""

    table: Table
    tree: Sequence[Any]
    attributes: Sequence[Any]
    """The table's rows of `_RELATIONS` and of `_COLUMNS`, each with its digest."""
    types: PostgresTypes
    chunks: Mapping[int, Any]
    publication: Publication | None
    """This field and the two before are shared by all the tables that were described together."""

    def holds(self, connection: Connection) -> bool:
        """Returns whether `describe` would give this session the same table, apart from its constraints."""
        if facts_of(self.table).get("names") or any(map(_holds_money, self.table.columns)):
            return False
        values = {"oids": f"'{{{oid_of(self.table)}}}'", "published": self.publication is not None}
        rows = " UNION ALL ".join(f"SELECT digest FROM ({with_digests(q % values)}) r" for q in (_RELATIONS, _COLUMNS))
        digest = sum(row.digest for row in (*self.tree, *self.attributes))
        chunks = {relation.oid: self.chunks[relation.oid] for relation in self.tree if relation.oid in self.chunks}
        published = self.publication and self.publication.about(self.tree)
        with unconverted(connection):
            return (
                connection.execute(f"SELECT sum(digest) FROM ({rows}) r".encode()).fetchone() == (digest,)
                and self.types.are_unchanged(connection, (attribute.atttypid for attribute in self.attributes))
                and timescale.chunks(connection, list(chunks)) == chunks
                and published == (published and Publication.read(connection, published.name, self.tree))
            )


def _holds_money(column: Column) -> bool:
    element = column.logical and column.logical.element
    return column.money_scale is not None or bool(element and element.native == "money")


def describe(
    connection: Connection,
    database: str,
    oids: Sequence[int],
    publication: str | None,
    descriptions: dict[str, Description] | None = None,
) -> list[Table]:
    """Returns those of the tables that exist, and adds them to `descriptions` by id."""
    with unconverted(connection):
        found = _describe(connection, database, oids, publication)
    if descriptions is not None:
        descriptions.update((description.table.id, description) for description in found)
    return [description.table for description in found]


def _describe(connection: Connection, database: str, oids: Sequence[int], publication: str | None) -> list[Description]:
    def grouped(query: str) -> dict[int, list[Any]]:
        groups = defaultdict(list)
        values = {"oids": list(oids), "published": publication is not None}
        for row in connection.cursor(row_factory=namedtuple_row).execute(query, values):
            groups[row[0]].append(row)
        return groups

    relations, columns = grouped(with_digests(_RELATIONS)), grouped(with_digests(_COLUMNS))
    constraints = grouped(_CONSTRAINTS)
    types = PostgresTypes(connection, {column.atttypid for group in columns.values() for column in group})
    members = [relation for tree in relations.values() for relation in tree]
    published = Publication.read(connection, publication, members) if publication else None
    chunks = timescale.chunks(connection, [relation.oid for relation in members if relation.relkind == "r"])
    found = []
    for oid, tree in relations.items():
        table = _table(f"{database}/{oid}", tree, columns[oid], types, chunks)
        table = _with_value_facts(connection, table, columns[oid], types)
        table = updated(table, constraints=tuple(constraint.text for constraint in constraints[oid]))
        table = _as_published(table, tree, columns[oid], published) if published else table
        found.append(Description(table, tree, columns[oid], types, chunks, published))
    return found


def _with_value_facts(connection: Connection, table: Table, attributes: Sequence[Any], types: PostgresTypes) -> Table:
    """Adds what the values' text depends on outside the table: other objects' names, the locale and the encoding."""
    columns, names = [], {}
    for column, attribute in zip(table.columns, attributes, strict=True):
        if named := types.resolve(attribute.atttypid, attribute.spelling).references:
            names[column.id] = references.digest(connection, named)
        garbled = column.type.kind != Kind.BYTES and has_escapes(connection, column.initial_default or "")
        kept = replace(column, initial_default=None, initial_default_known=False) if garbled else column
        columns.append(replace(kept, money_scale=types.money_scale) if column.type.native == "money" else kept)
    return replace(table, columns=tuple(columns), facts=table.facts | {"names": names})


def _as_published(table: Table, tree: Sequence[Any], attributes: Sequence[Any], publication: Publication) -> Table:
    root = next(relation for relation in tree if relation.oid == relation.root)
    generated = {str(attribute.attnum) for attribute in attributes if attribute.generated}
    # Publishing a table covers its partitions, but each inheritance child is published by itself.
    children = [relation for relation in tree if relation is not root and not relation.relispartition]
    leaves = dict(facts_of(table)["leaves"])
    for child in children:
        leaves[str(child.oid)] = leaves[str(child.oid)] | {"published": publication.membership(child)}
    gap = publication.gap(root, children, tree)
    if timescale.compressed(table):
        # pgoutput leaves out a DELETE that has no old key, as that of a batch of compressed rows is.
        gap = "a hypertable with compressed chunks, which only a subscription with no publication can follow"
    facts: Facts = {"published": publication.membership(root), "relations": [r.oid for r in tree], "leaves": leaves}
    facts["always_logged"] = len(tree) == 1 and root.oid in publication.tables
    facts["placed"] = {str(r.oid): r.placed for r in (root, *children) if publication.is_by_schema(r)}
    if publication.via_root:
        facts["root_xmin"] = root.class_xmin
    return replace(
        table,
        logged=tuple(id_ for id_ in table.logged if id_ not in generated),
        unlogged=table.unlogged or gap,
        facts={**table.facts, **facts},
    )


def _table(
    id_: str, tree: Sequence[Any], attributes: Sequence[Any], types: PostgresTypes, chunks: Mapping[int, Any]
) -> Table:
    root = next(relation for relation in tree if relation.oid == relation.root)
    leaves = [relation for relation in tree if relation.relkind != "p"]
    ids = {attribute.attname: str(attribute.attnum) for attribute in attributes}
    indexes = sorted(root.indexes or (), key=lambda index: not index["primary"])
    # No index spans inheritance children, so they can repeat the key. A hypertable's key decides a row's chunk.
    has_children = root.relkind != "p" and any(leaf is not root and leaf.oid not in chunks for leaf in leaves)
    key = [ids[name] for name in indexes[0]["columns"]] if indexes and not has_children else []
    nullable = {name for leaf in leaves for name in leaf.nullable or ()}
    logged = set(ids)
    for leaf in leaves:
        if leaf.relreplident != "f":
            logged &= set(_identity(leaf).get("columns", ()))
    columns, forms, casts = [], {}, {}
    for attribute in attributes:
        column_id, resolved = ids[attribute.attname], types.resolve(attribute.atttypid, attribute.spelling)
        initial_defaults = {(leaf.missing or {}).get(attribute.attname) for leaf in leaves} or {None}
        # A child may have had a column of that name, with values of its own, before its parent got one.
        initial_default_known = (
            len(initial_defaults) == 1 and not (attribute.expression or has_children) and root.relkind in "rp"
        )
        traits = [Trait.DISTINCT] if resolved.domain else []
        traits += [Trait.LARGE_OBJECT] if resolved.type.kind == Kind.BYTES else []
        columns.append(
            Column(
                id=column_id,
                name=attribute.attname,
                type=resolved.type,
                # A foreign table's NOT NULL is a claim that nothing enforces.
                nullable=not attribute.not_null
                or attribute.attname in nullable
                or any(leaf.relkind == "f" for leaf in leaves),
                comment=attribute.description,
                traits=tuple(traits),
                initial_default=initial_defaults.pop() if initial_default_known else None,
                initial_default_known=initial_default_known,
                changed_in=attribute.xmin,
                declared=attribute.spelling,
                base_type=resolved.base_type,
                logical=resolved.logical,
            )
        )
        casts[column_id] = [resolved.cast, resolved.operators]
        if form := resolved.form | ({"expression": str(attribute.expression)} if attribute.expression else {}):
            forms[column_id] = form
    return Table(
        id=id_,
        schema=root.nspname,
        name=root.relname,
        columns=tuple(columns),
        key=tuple(key),
        logged=tuple(id_ for name, id_ in ids.items() if name in logged),
        comment=root.comment,
        wildcard=root.relkind in "rp" and not root.relispartition,
        unlogged=next(filter(None, (_unlogged(leaf, root) for leaf in leaves)), None),
        facts={
            "kind": root.relkind,
            "leaves": {str(leaf.oid): _leaf(leaf) | chunks.get(leaf.oid, {}) for leaf in leaves},
            "has_children": has_children,
            "unique": key,
            "forms": forms,
            "casts": casts,
        },
    )


def _identity(leaf: Any) -> dict[str, Any]:
    """Describes the replica identity: the index whose old values the log gives. A deferrable key cannot be one."""
    for index in leaf.indexes or ():
        if {"d": index["primary"] and index["immediate"], "i": index["identity"]}.get(leaf.relreplident):
            return dict(index)
    return {}


def _leaf(leaf: Any) -> dict[str, Any]:
    # A move of the replica identity from one index to another, and back, leaves pg_class alone.
    index_xmin = f"/{_identity(leaf).get('xmin')}" if leaf.relreplident == "i" else ""
    return {
        "schema": leaf.nspname,
        "name": leaf.relname,
        "filenode": leaf.relfilenode,
        "attached": leaf.attached,
        "type_xmin": leaf.type_xmin,
        "class_xmin": leaf.class_xmin + index_xmin,
        "schema_xmin": leaf.schema_xmin,
        "identity": f"{leaf.relreplident}{_identity(leaf).get('oid', '')}",
        "primary_key": leaf.primary_key,
    }


def _unlogged(leaf: Any, root: Any) -> str | None:
    what = "an unlogged table" if leaf.relpersistence == "u" else _UNLOGGED_KINDS.get(leaf.relkind)
    if what is None or leaf is root:
        return what
    return f"a table with {what} as a {'partition' if leaf.relispartition else 'child'} ({leaf.nspname}.{leaf.relname})"
