"""Rights on PostgreSQL tables and views: reading them, giving them again, and undoing default privileges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection

_GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
# The owner's grants come first, since any other grantor must have got the right to pass on.
_GRANTS = f"""
SELECT grantor::regrole::text, {_GRANTEE}, privilege_type, is_grantable, attname
FROM pg_class c, LATERAL (
    SELECT NULL::name, coalesce(relacl, acldefault('r', relowner))
    UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid
) a (attname, acl), aclexplode(acl) WITH ORDINALITY
WHERE c.oid = %s::regclass ORDER BY grantor <> relowner, attname NULLS FIRST, ordinality
"""
_DEFAULTS = f"""
SELECT grantor::regrole::text, {_GRANTEE}, privilege_type, is_grantable FROM pg_default_acl, aclexplode(defaclacl)
WHERE defaclobjtype = 'r' AND pg_get_userbyid(defaclrole) = current_user
    AND defaclnamespace IN (0, (SELECT oid FROM pg_namespace WHERE nspname = %s))
"""
_OUTSIDERS = f"""
SELECT DISTINCT {_GRANTEE} FROM pg_class c, aclexplode(relacl)
WHERE c.oid = %s::regclass AND grantee <> relowner AND NOT (
    %s AND has_table_privilege(grantee, c.oid, 'INSERT') AND has_schema_privilege(grantee, relnamespace, 'CREATE')
)
"""


@dataclass(frozen=True)
class Grant:
    """One privilege of one role. Roles are spelled as in SQL."""

    grantor: str
    grantee: str
    privilege: str
    grantable: bool
    column: str | None = None


def grants_on(connection: Connection, relation: str) -> list[Grant]:
    """Returns the rights on a table or view and on its columns, with those of its owner."""
    return [Grant(*row) for row in connection.execute(_GRANTS, [relation])]


def default_grants(connection: Connection, schema: str) -> list[Grant]:
    """Returns what `ALTER DEFAULT PRIVILEGES` gives on a table or view that we create in this schema."""
    return [Grant(*row) for row in connection.execute(_DEFAULTS, [schema])]


def grant_statements(relation: str, grants: Iterable[Grant]) -> Iterator[str]:
    privileges = defaultdict(list)
    for grant in grants:
        column = f" ({quote(grant.column)})" if grant.column else ""
        privileges[grant.grantee, grant.grantable].append(grant.privilege + column)
    for (grantee, grantable), listed in privileges.items():
        yield f"GRANT {', '.join(listed)} ON {relation} TO {grantee}{' WITH GRANT OPTION' if grantable else ''}"


def regrant_statements(
    connection: Connection, relation: str, owner: str, grants: Sequence[Grant], present: Sequence[Grant]
) -> Iterator[str]:
    """Yields the statements that replace a relation's present rights with these, each from its own grantor."""
    [(us,)] = connection.execute("SELECT quote_ident(current_user)")
    role = us
    for grantor in dict.fromkeys([owner, *(grant.grantor for grant in grants)]):
        if grantor != role:
            yield f"SET LOCAL ROLE {(role := grantor)}"
        if grantor == owner:
            holders = dict.fromkeys([owner, *(grant.grantee for grant in present)])
            yield f"REVOKE ALL ON {relation} FROM {', '.join(holders)} CASCADE"
        yield from grant_statements(relation, (grant for grant in grants if grant.grantor == grantor))
    if role != us:
        yield f"SET LOCAL ROLE {us}"


def revoke_defaults(connection: Connection, table: str, shared: bool) -> None:
    """Closes a table that we have just created to every other role.

    A table that subscriptions share stays open to a role that may write it and create tables beside it.
    """
    if outsiders := [name for (name,) in connection.execute(_OUTSIDERS, [table, shared])]:
        connection.execute(f"REVOKE ALL ON {table} FROM {', '.join(outsiders)}".encode())
