"""Makes the slot a failover slot, waits for the standbys that hold it back, and checks what a failover needs."""

from __future__ import annotations

import logging
import re
import time

import psycopg

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection, describe
from airflow_ddl_provider.model.errors import Problem, Unreachable
from airflow_ddl_provider.sources.postgres import hosts
from airflow_ddl_provider.sources.postgres.timelines import replication_command

log = logging.getLogger(__name__)

CONNECTED_WAIT_SECONDS = 30.0
DISCONNECTED_WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.02

# Only a physical sender has no database. Tools that archive the log use one too, and are never promoted.
_STANDBYS = """
SELECT FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
WHERE a.datid IS NULL AND r.application_name !~ '^(pg_basebackup|pg_receivewal|barman_)'
"""
_BEHIND = """
SELECT name, coalesce(s.active, false) FROM unnest(%s::text[]) name
LEFT JOIN pg_replication_slots s ON s.slot_name = name AND s.slot_type = 'physical'
WHERE (s.restart_lsn - '0/0' >= least(%s, pg_current_wal_flush_lsn() - '0/0') AND s.invalidation_reason IS NULL)
    IS NOT TRUE
"""


def is_supported(connection: Connection) -> bool:
    return connection.info.server_version >= 17_00_00


def _is_failover_slot(connection: Connection, slot: str) -> bool | None:
    """Returns None if there is no such slot."""
    found = connection.execute("SELECT failover FROM pg_replication_slots WHERE slot_name = %s", (slot,)).fetchone()
    return found and found[0]  # type: ignore[return-value]


def enable(connection: Connection, slot: str) -> None:
    """Makes a failover slot of one that an earlier release or PostgreSQL made, or that was copied."""
    if is_supported(connection) and _is_failover_slot(connection, slot) is False:
        try:
            replication_command(connection, f"ALTER_REPLICATION_SLOT {quote(slot)} (FAILOVER true)")
        except psycopg.Error as error:
            log.warning("The replication slot %s would not survive a failover yet: %s", slot, describe(error))


def synchronized_slots(connection: Connection) -> list[str]:
    """Returns the names in synchronized_standby_slots."""
    [(names,)] = connection.execute("SELECT current_setting('synchronized_standby_slots', true)")
    return re.findall(r"\w+", (names or "").lower())


def await_standbys(connection: Connection, slot: str, lsn: int) -> None:
    """Returns once the slot can be read up to `lsn`. The server itself would wait for a dead standby for ever."""
    began = time.monotonic()
    while is_supported(connection) and (names := synchronized_slots(connection)):
        behind: dict[str, bool] = dict(connection.execute(_BEHIND, (names, lsn)).fetchall())
        if not (behind and _is_failover_slot(connection, slot)):
            return
        down, waited = [name for name, connected in behind.items() if not connected], time.monotonic() - began
        if down and waited > DISCONNECTED_WAIT_SECONDS:
            raise _held_back(down, "is not connected")
        if waited > CONNECTED_WAIT_SECONDS:
            raise _held_back(list(behind), f"has not received it after {CONNECTED_WAIT_SECONDS:g} s")
        time.sleep(min(max(_POLL_SECONDS, waited / 4), 1))


def _held_back(slots: list[str], trouble: str) -> Unreachable:
    return Unreachable(
        f"The source holds its log back for the standby of slot {', '.join(slots)}, which {trouble}.",
        "Get that standby streaming again, or take its slot out of synchronized_standby_slots.",
    )


def check(connection: Connection) -> list[Problem]:
    """Returns what would make a failover reload every table. A source with no standby needs nothing."""
    if not is_supported(connection):
        return []
    problems: list[Problem] = []
    if names := synchronized_slots(connection):
        active = {name for (name,) in connection.execute("SELECT slot_name FROM pg_replication_slots WHERE active")}
        if down := [name for name in names if name not in active]:
            problems.append(_held_back(down, "is not connected"))
    elif connection.execute(_STANDBYS).rowcount:
        step = hosts.detect(connection).how_to_set("synchronized_standby_slots", "'STANDBY_SLOT'", "STANDBY_SLOT")
        problems.append(
            Problem(
                "The source has a standby, but synchronized_standby_slots is empty, so a failover may reload every "
                "table.",
                "On each standby that may be promoted, set sync_replication_slots = on, hot_standby_feedback = on, "
                f"primary_slot_name, and a dbname in primary_conninfo. Then name their slots on the primary. {step}",
            )
        )
    else:
        return []
    try:
        replication_command(connection, "IDENTIFY_SYSTEM")
    except psycopg.Error as error:
        problems.append(
            Problem(
                f"The source takes no replication connection from us, so a failover may reload every table. The "
                f"server says: {describe(error)}.",
                "Connect without a pooler, as a role with REPLICATION, and leave one of max_wal_senders free.",
            )
        )
    return problems
