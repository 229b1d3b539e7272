"""Finds open transactions that wrote to a table before a migration which did not wait for them.

Publishing a table, and renaming a schema or an enum's label, lock no writer out. What an open transaction has already
written is then not logged, or under a name that no longer leads to its row. Only a read that sees it can copy it.
"""

from __future__ import annotations

from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import TransientError
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.sources.postgres.fingerprint import facts_of
from airflow_ddl_provider.sources.postgres.visibility import Visibility

Horizon = tuple[str, int]
"""A cycle's snapshot, and a transaction id above that of every writer which was open across a commit that it sees."""

MAX_HORIZONS = 50

_PUBLISHED = """
WITH p AS (SELECT oid, xmin AS made FROM pg_publication WHERE pubname = %s)
SELECT made::text FROM p
UNION ALL SELECT r.xmin::text FROM pg_publication_rel r JOIN p ON p.oid = prpubid WHERE prrelid = ANY (%s::oid[])
"""
_SCHEMAS = "UNION ALL SELECT n.xmin::text FROM pg_publication_namespace n JOIN p ON p.oid = pnpubid"

_WRITERS = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT own.transactionid::text::int8 FROM locks own JOIN locks held USING (virtualtransaction)
WHERE own.locktype = 'transactionid' AND held.mode = 'RowExclusiveLock' AND held.relation = ANY (%s::oid[])
"""
_COMMITTED = "SELECT x::int8 FROM unnest(%s::text[]) x WHERE pg_xact_status(x::xid8) = 'committed'"


def extended(horizons: list[Horizon], snapshot: str, marker_xid: int) -> list[Horizon]:
    """Appends this cycle's horizon. Of the horizons whose transactions have all ended, only the newest is kept."""
    xmin = Visibility.parse(snapshot).xmin
    past = [horizon for horizon in horizons if horizon[1] <= xmin]
    # Dropping a horizon is safe: it only makes a load wait for more transactions.
    return [*past[-1:], *horizons[len(past) :][-MAX_HORIZONS:], (snapshot, marker_xid)]


def oldest_unseen(earlier: Visibility, now: Visibility) -> int:
    """Returns an id that is no higher than that of any transaction or subtransaction which ended in between."""
    return min(earlier.running - now.running, default=earlier.xmax)


def require_none(connection: Connection, horizons: list[Horizon], table: Table, publication: str | None) -> None:
    """Raises TransientError if a transaction that the snapshot misses may have written before a migration.

    The last horizon must be that of the connection's snapshot.
    """
    seen = [(Visibility.parse(snapshot), bound) for snapshot, bound in horizons]
    now, last = seen[-1]
    if now.xmin >= last:
        return
    # An id that even this snapshot does not seem to see is so old that the ids have wrapped.
    bounds = (
        next((bound for snapshot, bound in seen if snapshot.surely_sees(made, now)), 0)
        for made in _migrations(connection, table, publication)
    )
    bound = max(bounds, default=0)
    older = sorted([*(xid for xid in now.running if xid < bound), *range(now.xmax, bound)])
    if not older:
        return
    writers = {xid for (xid,) in connection.execute(_WRITERS, (list(facts_of(table)["leaves"]),))}
    # A transaction that has committed since the snapshot no longer holds a lock that shows what it wrote.
    ended = {xid for (xid,) in connection.execute(_COMMITTED, (list(map(str, older)),))}
    for xid in older:
        if xid % 2**32 in writers or xid in ended:
            raise TransientError(
                f"Transaction {xid % 2**32} at the source may have written to {table.full_name} before its schema, "
                "publication or key's type was altered.",
                "Let that transaction end.",
            )


def _migrations(connection: Connection, table: Table, publication: str | None) -> set[int]:
    xmins = [leaf["schema_xmin"] for leaf in facts_of(table)["leaves"].values()]
    for id_ in table.key:
        xmins += [xmin for fact, xmin in facts_of(table)["forms"].get(id_, {}).items() if fact.startswith("label ")]
    if publication:
        query = _PUBLISHED + (_SCHEMAS if connection.info.server_version >= 150000 else "")
        xmins += [xmin for (xmin,) in connection.execute(query, (publication, facts_of(table)["relations"]))]
    return set(map(int, xmins))
