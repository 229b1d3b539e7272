"""Tells one deployment of a subscription from another, so that each has a replication slot of its own.

Staging and production often share a DAG file and a source. Only their targets differ, and a target's address proves
nothing: it changes in a failover, and two machines can each have a `localhost`. So the target holds a marker with a
random id, and the slot is named after that id.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable

from airflow_ddl_provider.engine import stamps
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.ledger.records import new_id
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.model.errors import InvalidRequest, Problem, TableError
from airflow_ddl_provider.model.states import Severity
from airflow_ddl_provider.sources.base import RetainedLog

log = logging.getLogger(__name__)


def identify(context: Context, session: LedgerSession, change_log: RetainedLog) -> None:
    """Sets the ledger's deployment to the target's, and gives it the slot that the ledger's position is in."""
    header = session.header
    try:
        schemas = _schemas(context, session)
        markers = _read_markers(context, [*header.marked_schemas, *schemas])
        header.deployment = _choose(context, session, markers)
        session.flush()
        _write_markers(context, session, schemas, markers)
    except Problem as problem:
        # Starting a log drops the slot of that name, and only the marker shows that the slot is ours.
        if header.position is None or change_log.lost(header.position):
            raise
        log.warning("The log is read without a look at the target's marker. %s", problem)
        return
    if header.position is not None:
        header.position = change_log.move(header.position, header.deployment)
    session.flush()


def find(context: Context, session: LedgerSession) -> str | None:
    """Returns the deployment that the target belongs to, if any, and changes nothing."""
    stamps.adopt_tables(context, session)
    markers = _read_markers(context, [*session.header.marked_schemas, *_schemas(context, session)])
    return _known(context, session, markers)


def drop_slot(context: Context, session: LedgerSession) -> None:
    """Drops this deployment's replication slot, if the source keeps one."""
    change_log = context.source.change_log
    if not isinstance(change_log, RetainedLog):
        return
    if (position := session.header.position) is not None:
        change_log.abandon(position)
    try:
        ours = find(context, session)
    except Problem as problem:
        # A target that is gone for good must not keep the slot alive.
        if (ours := session.header.deployment) is None and position is None:
            raise
        if ours and position and position.get("deployment") == ours and (name := change_log.slot_name(ours)):
            raise InvalidRequest(
                f"The replication slot {name} was read beyond this ledger's position, so another deployment may be "
                f"using it, and the target cannot tell us. {problem.cause}",
                "Make the target reachable, and tear down again. If it is gone for good and nobody uses the slot, "
                f"first run SELECT pg_drop_replication_slot('{name}') at the source.",
            ) from None
    if ours:
        change_log.drop(ours)


def report_stray_slots(session: LedgerSession, change_log: RetainedLog) -> None:
    """Warns of slots that this target's tables were once copied through, and that nothing proves to be ours."""
    earlier = {record.stamp.deployment or "" for record in session.records.values() if record.stamp}
    for deployment in sorted(earlier - {session.header.deployment}):
        if name := change_log.slot_name(deployment):
            message = (
                f"The target was once copied through the replication slot {name}, which another deployment may be "
                f"using now. If none is, run SELECT pg_drop_replication_slot('{name}') at the source."
            )
            session.add_event(None, "stray_slot", message, Severity.WARNING)


def _schemas(context: Context, session: LedgerSession) -> list[str]:
    """Returns the target schemas in which a new ledger would look for the marker."""
    if (schema := context.subscription.only_schema) is not None:
        return [context.target.identifier(schema, "").schema]
    seen = {context.subscription.schema_for(r.seen) for r in session.records.values() if r.seen and not r.hidden}
    return sorted({context.target.identifier(name, "").schema for name in seen}) or stamps.target_schemas(context)


def _read_markers(context: Context, schemas: Iterable[str]) -> dict[str, str | None]:
    """Returns the marker of each schema that we may read. Any other schema fails only its own tables, later."""
    markers = {}
    for schema in dict.fromkeys(schemas):
        try:
            markers[schema] = context.target.read_marker(schema, context.subscription.name)
        except TableError:
            continue
    return markers


def _database(context: Context) -> str:
    """Returns a digest of the target's identity. A dump that is restored elsewhere has the marker, but not this."""
    return hashlib.sha256((context.target.identity() or "").encode()).hexdigest()[:16]


def _known(context: Context, session: LedgerSession, markers: dict[str, str | None]) -> str | None:
    header = session.header
    candidates = sorted(filter(None, markers.values()), key=lambda marker: marker != header.deployment)
    if not any(schema in markers for schema in header.marked_schemas):
        # Some catalogs have no place for a marker. Then the ledger knows the id, or else the stamps do.
        stamped = (record.stamp.deployment for record in session.records.values() if record.stamp)
        candidates += filter(None, [header.deployment, *stamped])
    suffix = f":{_database(context)}"
    return next((marker for marker in candidates if marker.endswith(suffix)), None)


def _choose(context: Context, session: LedgerSession, markers: dict[str, str | None]) -> str:
    return _known(context, session, markers) or f"{new_id()}:{_database(context)}"


def _write_markers(
    context: Context, session: LedgerSession, schemas: list[str], markers: dict[str, str | None]
) -> None:
    """Puts the marker into these schemas, and takes it out of those that the subscription has left."""
    header, marked = session.header, []
    for schema, found in markers.items():
        wanted = header.deployment if schema in schemas else None
        try:
            if found != wanted:
                context.target.write_marker(schema, session.name, wanted)
        except TableError as error:
            log.debug("Schema %s takes no marker. %s", schema, error)
        else:
            marked += [schema] if wanted else []
    header.marked_schemas = tuple(marked)
