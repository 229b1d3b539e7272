"""What stands in the way of a change to a PostgreSQL table. Only the catalog is read, so no table is locked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TargetColumn
from airflow_ddl_provider.model.types import MOMENTS, Kind
from airflow_ddl_provider.targets.sql.dependents import in_the_way

_TABLE = """
SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = %(schema)s AND relname = %(name)s
"""
_OWNER = f"""
SELECT pg_get_userbyid(relowner), current_user FROM pg_class
WHERE oid = ({_TABLE}) AND NOT pg_has_role(relowner, 'USAGE')
"""
# A generated column depends on a column through its default (before 15, by itself). Views are in postgres_views.py.
_DEPENDENTS = f"""
WITH used AS (
    SELECT d.*, a.attname FROM pg_depend d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (refobjid, refobjsubid)
    WHERE refclassid = 'pg_class'::regclass AND refobjid = ({_TABLE})
  UNION ALL
    SELECT d.*, NULL FROM pg_constraint k JOIN pg_depend d
        ON (refclassid, refobjid) IN (('pg_constraint'::regclass, k.oid), ('pg_class'::regclass, k.conindid))
    WHERE k.conrelid = ({_TABLE}) AND k.contype = 'p' AND deptype = 'n'
)
SELECT u.attname,
    CASE WHEN g.attname IS NOT NULL THEN 'generated column ' || g.attname
        ELSE pg_describe_object(classid, objid, objsubid) END,
    CASE WHEN g.attname IS NOT NULL THEN 'generated' WHEN k.contype = 'f' THEN 'foreign key'
        ELSE classid::regclass::text END,
    deptype <> 'n' AND g.attname IS NULL
FROM used u
LEFT JOIN pg_rewrite w ON classid = 'pg_rewrite'::regclass AND w.oid = objid
LEFT JOIN pg_constraint k ON classid = 'pg_constraint'::regclass AND k.oid = objid
LEFT JOIN pg_attrdef f ON classid = 'pg_attrdef'::regclass AND f.oid = objid
LEFT JOIN pg_attribute g ON g.attgenerated <> '' AND g.attname <> u.attname AND (g.attrelid, g.attnum) IN (
    (f.adrelid, f.adnum::int), (CASE WHEN classid = 'pg_class'::regclass THEN objid END, objsubid)
)
WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = w.ev_class AND relkind IN ('v', 'm'))
"""
_VIEWS = f"""
SELECT DISTINCT pg_describe_object('pg_class'::regclass, ev_class, 0) FROM pg_depend JOIN pg_rewrite w ON w.oid = objid
WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = ({_TABLE})
    AND rulename = '_RETURN'
"""
_VIEWED_SCHEMAS = """
SELECT DISTINCT nspname FROM pg_class s JOIN pg_namespace n ON n.oid = s.relnamespace
JOIN pg_class c ON c.relnamespace = n.oid AND c.relkind IN ('r', 'p')
JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = c.oid
WHERE s.relname = %s AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(s.oid, 'SELECT')
"""
_READERS = ("pg_rewrite", "pg_trigger", "pg_policy", "pg_proc", "generated")


@dataclass(frozen=True)
class Dependent:
    column: str | None
    """None if it depends on the primary key."""
    name: str
    kind: str
    dropped_along: bool


def dependents(connection: Connection, identifier: TableIdentifier) -> list[Dependent]:
    return [Dependent(*row) for row in connection.execute(_DEPENDENTS, vars(identifier))]


def readers(found: Sequence[Dependent], column: str) -> list[str]:
    return [one.name for one in found if one.column == column and one.kind in _READERS]


def views(connection: Connection, identifier: TableIdentifier) -> list[str]:
    return [name for (name,) in connection.execute(_VIEWS, vars(identifier))]


def viewed_schemas(connection: Connection, stamps: str) -> list[str]:
    """Returns the schemas that have a table under a view, and a table of stamps that we may read."""
    return [name for (name,) in connection.execute(_VIEWED_SCHEMAS, [stamps])]


def require_owner(connection: Connection, identifier: TableIdentifier) -> None:
    for owner, role in connection.execute(_OWNER, vars(identifier)):
        raise TableError(
            f"Role {role} may not alter the target table {identifier}, which belongs to {owner}.",
            f"In the target run ALTER TABLE {quote(identifier.schema, identifier.name)} OWNER TO {quote(role)};",
        )


def require_unhindered(schema_update: SchemaUpdate, found: Sequence[Dependent]) -> None:
    """Raises TableError if PostgreSQL would refuse a dropped column, a new type or a new key of this change."""
    assert schema_update.before is not None
    removed = {column.name for column in schema_update.removed}
    gone = {one.name for one in found if one.column in removed and one.dropped_along}
    staying = [one for one in found if one.name not in gone]
    blocked: dict[str, list[str]] = {}
    # A person's own DROP COLUMN may say CASCADE, and take anything along.
    if not any("CASCADE" in statement.upper() for statement in schema_update.custom_ddl):
        for column in schema_update.removed:
            blocked[f"drop column {column.name}"] = [one.name for one in staying if one.column == column.name]
        for old, new in schema_update.pairs:
            if old.type.native != new.type.native or old.field_id != new.field_id:
                kinds = (*_READERS, "pg_publication_rel", *(() if _comparable(old, new) else ["foreign key"]))
                names = [one.name for one in staying if one.column == old.name and one.kind in kinds]
                blocked[f"change column {old.name} to {new.type}"] = names
    if schema_update.rekeyed and not schema_update.externally_managed:
        blocked["change its key"] = [one.name for one in staying if one.column is None]
    if changes := [change for change, names in blocked.items() if names]:
        raise in_the_way(
            schema_update.before.identifier, " or ".join(changes), (n for names in blocked.values() for n in names)
        )


def _comparable(old: TargetColumn, new: TargetColumn) -> bool:
    """Returns whether a foreign key may still hold. The commit finds out about the doubtful cases."""
    kinds = {old.type.kind, new.type.kind}
    return len(kinds) == 1 or kinds <= {Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT} or kinds <= set(MOMENTS)
