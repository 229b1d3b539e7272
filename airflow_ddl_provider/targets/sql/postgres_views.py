"""The views over a PostgreSQL table as the catalog has them, and the statements that create one again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.layout import TableIdentifier
from airflow_ddl_provider.targets.sql import postgres_grants
from airflow_ddl_provider.targets.sql.postgres_grants import Grant

_SIGNATURE = "airflow-ddl-provider"
_TREE_DIGEST = "left(encode(sha256(textsend(r.ev_action::text)), 'hex'), 16)"
# A view uses a relation through any of its rules. The rule _RETURN is its query.
_VIEWS_OVER = f"""
WITH RECURSIVE base AS (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = %(schema)s AND relname = %(name)s
), uses AS NOT MATERIALIZED (
    SELECT ev_class AS viewer, rulename, refclassid, refobjid, refobjsubid
    FROM pg_rewrite w JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, w.oid)
), above AS (
    SELECT oid FROM base
    UNION SELECT viewer FROM above JOIN uses ON (refclassid, refobjid) = ('pg_class'::regclass, above.oid)
    WHERE (SELECT relkind IN ('v', 'm') FROM pg_class WHERE oid = viewer)
)
SELECT v.oid, nspname, v.relname, pg_describe_object('pg_class'::regclass, v.oid, 0), v.relowner::regrole::text,
    CASE WHEN note LIKE '{_SIGNATURE} ' || digest || ' %%' THEN split_part(note, ' ', 3) ELSE digest END,
    ARRAY(SELECT DISTINCT refobjid FROM uses WHERE viewer = v.oid AND refclassid = 'pg_class'::regclass),
    ARRAY(SELECT DISTINCT refobjid FROM uses WHERE viewer = v.oid AND refclassid = 'pg_class'::regclass
        AND rulename = '_RETURN' AND refobjid <> v.oid),
    EXISTS (SELECT FROM uses WHERE viewer = v.oid AND (refclassid, refobjid) = ('pg_class'::regclass, base.oid)),
    ARRAY(SELECT DISTINCT attname::text FROM uses JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE viewer = v.oid AND (refclassid, refobjid) = ('pg_class'::regclass, base.oid)),
    EXISTS (SELECT FROM uses JOIN pg_constraint k ON (refclassid, refobjid) = ('pg_constraint'::regclass, k.oid)
        WHERE viewer = v.oid AND conrelid = base.oid),
    EXISTS (SELECT FROM pg_options_to_table(v.reloptions)
        WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END)
FROM base JOIN above ON above.oid <> base.oid JOIN pg_class v ON v.oid = above.oid
JOIN pg_namespace n ON n.oid = v.relnamespace JOIN pg_rewrite r ON (r.ev_class, r.rulename) = (v.oid, '_RETURN'),
    LATERAL (SELECT {_TREE_DIGEST}, obj_description(r.oid, 'pg_rewrite')) tree (digest, note)
ORDER BY nspname, v.relname
"""
# Reading a constant such as '{1}'::a_domain[] runs the domain's checks, with the rights of whoever creates the view.
_OBSTACLES = r"""
SELECT v.oid, reason FROM pg_class v JOIN pg_type t ON t.oid = v.reltype, LATERAL (
    SELECT 'we never empty or refresh a materialized view' WHERE relkind = 'm'
    UNION SELECT 'it is temporary' WHERE relpersistence = 't'
    UNION SELECT 'it has a security label' FROM pg_seclabel WHERE (classoid, objoid) = ('pg_class'::regclass, v.oid)
    UNION SELECT format('its constant of type %%s could run code as us. Write it with ARRAY or ROW', c.oid::regtype)
        FROM (
            SELECT concat(ev_action, ev_qual) FROM pg_rewrite WHERE ev_class = v.oid
            UNION ALL SELECT adbin::text FROM pg_attrdef WHERE adrelid = v.oid
            UNION ALL SELECT tgqual::text FROM pg_trigger WHERE tgrelid = v.oid
        ) trees (tree), regexp_matches(tree, ':consttype (\d+) [^{}]*?:constisnull false', 'g') found
        JOIN pg_type c ON c.oid = found[1]::oid JOIN pg_type e ON e.oid IN (c.oid, c.typelem)
        WHERE e.typtype NOT IN ('b', 'e') AND e.typnamespace <> 'pg_catalog'::regnamespace
            AND pg_get_userbyid(relowner) <> current_user
    UNION SELECT 'it belongs to ' || pg_describe_object(refclassid, refobjid, 0) FROM pg_depend
        WHERE (classid, objid, deptype) = ('pg_class'::regclass, v.oid, 'e')
    UNION SELECT pg_describe_object(classid, objid, objsubid) || ' depends on it' FROM pg_depend
        LEFT JOIN pg_rewrite w ON (classid, objid) = ('pg_rewrite'::regclass, w.oid)
        LEFT JOIN pg_trigger g ON (classid, objid) = ('pg_trigger'::regclass, g.oid)
        LEFT JOIN pg_attrdef f ON (classid, objid) = ('pg_attrdef'::regclass, f.oid)
        WHERE refobjid = ANY (ARRAY[v.oid, t.oid, t.typarray]) AND deptype <> 'i'
            AND refclassid = CASE refobjid WHEN v.oid THEN 'pg_class'::regclass ELSE 'pg_type'::regclass END
            AND coalesce(ev_class, tgrelid, adrelid, CASE classid WHEN 'pg_class'::regclass THEN objid END, 0)
                <> ALL (%(views)s::oid[])
) reasons (reason) WHERE v.oid = ANY (%(views)s::oid[]) ORDER BY 2
"""
_MISSING_GRANTS = """
SELECT v.oid, statement FROM pg_class v, LATERAL (
    SELECT CASE WHEN rolsuper THEN format('ALTER VIEW %%s OWNER TO %%I;', v.oid::regclass, current_user)
        ELSE format('GRANT %%I TO %%I;', rolname, current_user) END
    FROM pg_roles r WHERE r.oid IN (
        SELECT relowner UNION SELECT (aclexplode(relacl)).grantor
        UNION SELECT (aclexplode(attacl)).grantor FROM pg_attribute WHERE attrelid = v.oid
    ) AND NOT (pg_has_role(r.oid, %(may_become)s) AND (r.oid <> relowner OR pg_has_role(r.oid, 'USAGE')))
    UNION SELECT format('GRANT USAGE, CREATE ON SCHEMA %%s TO %%s;', relnamespace::regnamespace, relowner::regrole)
    WHERE NOT has_schema_privilege(relowner, relnamespace, 'USAGE')
        OR NOT (has_schema_privilege(relowner, relnamespace, 'CREATE') OR current_setting('is_superuser')::boolean)
) statements (statement) WHERE v.oid = ANY (%(views)s::oid[]) ORDER BY 2
"""
_QUERY = """
SELECT pg_get_viewdef(v.oid), quote_ident(current_user), relacl IS NOT NULL,
    (SELECT string_agg(format('%%I = %%L', option_name, option_value), ', ') FROM pg_options_to_table(reloptions)),
    (SELECT string_agg(DISTINCT oprnamespace::regnamespace::text, ', ') FROM pg_rewrite w
        JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, w.oid, 'pg_operator'::regclass)
        JOIN pg_operator o ON o.oid = refobjid WHERE ev_class = v.oid)
FROM pg_class v WHERE v.oid = %s
"""
_ATTACHED = """
SELECT statement FROM (SELECT %s::oid::regclass) v (name), LATERAL (
    SELECT 1, format('ALTER VIEW %%s ALTER %%I SET DEFAULT %%s', name, attname, pg_get_expr(adbin, adrelid))
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = name
    UNION ALL SELECT 2, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = name
    UNION ALL SELECT 2, rtrim(pg_get_ruledef(oid), ';') FROM pg_rewrite WHERE ev_class = name AND rulename <> '_RETURN'
    UNION ALL SELECT 3, format('COMMENT ON %%s IS %%L', object, comment) FROM (
        SELECT format('VIEW %%s', name), obj_description(name, 'pg_class')
        UNION ALL SELECT format('COLUMN %%s.%%I', name, attname), col_description(name, attnum)
            FROM pg_attribute WHERE attrelid = name
        UNION ALL SELECT format('TRIGGER %%I ON %%s', tgname, name), obj_description(oid, 'pg_trigger')
            FROM pg_trigger WHERE tgrelid = name
        UNION ALL SELECT format('RULE %%I ON %%s', rulename, name), obj_description(oid, 'pg_rewrite')
            FROM pg_rewrite WHERE ev_class = name AND rulename <> '_RETURN'
    ) comments (object, comment) WHERE comment IS NOT NULL
) statements (step, statement) ORDER BY step, statement
"""
# Only the stored tree tells a cast that PostgreSQL put in (funcformat 2) from one that the author wrote.
_CASTS = r"""
SELECT DISTINCT castsource::regtype::text, casttarget::regtype::text, castcontext <> 'i', found[2] = '2'
FROM pg_rewrite, regexp_matches(ev_action::text, ':funcid (\d+) [^{}]*?:funcformat ([12]) ', 'g') found, pg_cast
WHERE ev_class = %s::regclass AND castfunc = found[1]::oid AND castsource <> casttarget
"""


@dataclass(frozen=True)
class View:
    """A view or materialized view that reads a table, directly or through other views."""

    oid: int
    schema: str
    name: str
    description: str
    """Such as "view analytics.orders"."""
    owner: str
    identity: str
    """Changes when someone defines the view anew. It lasts through renames, and when we create the view again."""
    uses: list[int]
    """The relations that its query or its rules use."""
    selects_from: list[int]
    direct: bool
    columns: list[str]
    """The columns of the table that it uses."""
    groups_by_key: bool
    security_invoker: bool

    @property
    def quoted(self) -> str:
        return quote(self.schema, self.name)


@dataclass(frozen=True)
class Cast:
    source: str
    target: str
    lossy: bool
    implicit: bool


@dataclass(frozen=True)
class Definition:
    """What makes a view again. Every view's `create` runs first, since a rule may use any other view."""

    create: list[str]
    finish: list[str]
    grants: list[Grant]
    casts: set[Cast]


def views_over(connection: Connection, table: TableIdentifier) -> list[View]:
    """Returns the views over a table at any depth, each after those that it reads. It locks nothing."""
    views = {row[0]: View(*row) for row in connection.execute(_VIEWS_OVER, vars(table))}
    try:
        order = list(TopologicalSorter({oid: view.selects_from for oid, view in views.items()}).static_order())
    except CycleError:
        # Views that read each other cannot be queried, and creating the first of them fails with its name.
        order = list(views)
    return [views[oid] for oid in order if oid in views]


def with_dependents(chosen: Iterable[View], views: Sequence[View]) -> list[View]:
    """Returns the chosen views and all that use them, in the order of `views`."""
    oids = {view.oid for view in chosen}
    while more := {view.oid for view in views if oids.intersection(view.uses)} - oids:
        oids |= more
    return [view for view in views if view.oid in oids]


def obstacles(connection: Connection, views: Collection[View]) -> list[tuple[View, str]]:
    """Returns each of these views that cannot be dropped and created again without a loss, with the reason."""
    by_oid = {view.oid: view for view in views}
    return [(by_oid[oid], reason) for oid, reason in connection.execute(_OBSTACLES, {"views": list(by_oid)})]


def missing_grants(connection: Connection, views: Collection[View]) -> list[tuple[View, str]]:
    """Returns each of these views that we may not create again, with a statement that would let us."""
    by_oid = {view.oid: view for view in views}
    may_become = "SET" if connection.info.server_version >= 16_00_00 else "MEMBER"
    rows = connection.execute(_MISSING_GRANTS, {"views": list(by_oid), "may_become": may_become})
    return [(by_oid[oid], statement) for oid, statement in rows]


def casts(connection: Connection, view: View) -> set[Cast]:
    return {Cast(*row) for row in connection.execute(_CASTS, [view.quoted])}


def definition(connection: Connection, view: View) -> Definition:
    """Returns the view's definition, in the present names of what it reads. It takes a reader's locks on that."""
    [(query, us, has_acl, options, operator_schemas)] = connection.execute(_QUERY, [view.oid])
    create = [f"CREATE VIEW {view.quoted}{f' WITH ({options})' if options else ''} AS\n{query.rstrip(';')}"]
    finish = [statement for (statement,) in connection.execute(_ATTACHED, [view.oid])]
    if operator_schemas:
        # USING, NULLIF and IS DISTINCT FROM cannot name their operator's schema. Without it citext compares as text.
        widen, narrow = f"SET LOCAL search_path = pg_catalog, {operator_schemas}", "SET LOCAL search_path = pg_catalog"
        create, finish = [widen, *create, narrow], [widen, *finish, narrow] if finish else []
    if view.owner != us:
        finish.append(f"ALTER VIEW {view.quoted} OWNER TO {view.owner}")
    grants = postgres_grants.grants_on(connection, view.quoted)
    defaults = postgres_grants.default_grants(connection, view.schema)
    if has_acl or defaults or any(grant.column for grant in grants):
        finish += postgres_grants.regrant_statements(connection, view.quoted, view.owner, grants, defaults)
    return Definition(create, finish, grants, casts(connection, view))


def drop_statement(views: Sequence[View]) -> str:
    """Returns one DROP for all the views. It has no CASCADE, so it takes nothing along that we do not know of."""
    return f"DROP VIEW {', '.join(view.quoted for view in reversed(views))}"


def keep_identity(connection: Connection, view: View) -> None:
    """Notes on a view that we have created again which view it continues. The note lapses if it is redefined."""
    [(digest,)] = connection.execute(
        f"SELECT {_TREE_DIGEST} FROM pg_rewrite r WHERE ev_class = %s::regclass AND rulename = '_RETURN'", [view.quoted]
    )
    note = literal(f"{_SIGNATURE} {digest} {view.identity}")
    connection.execute(f'COMMENT ON RULE "_RETURN" ON {view.quoted} IS {note}'.encode())
