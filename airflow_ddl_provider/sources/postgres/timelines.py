"""Points in the log, and whether a promoted server's log includes them.

A promotion begins a new timeline. Whatever the old primary logged past the fork is lost, and its positions and
transaction ids are used again. So a position means something only together with its timeline.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from typing import NamedTuple

import psycopg

from airflow_ddl_provider.drivers.postgres import Connection, describe

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


class Point(NamedTuple):
    timeline: int
    lsn: int

    def __str__(self) -> str:
        return f"{self.timeline}/{self.lsn}"

    @classmethod
    def parse(cls, text: str) -> Point:
        return cls(*map(int, text.split("/")))


def current(connection: Connection) -> Point:
    """Returns the end of a primary's log. It is past every commit that an earlier snapshot sees."""
    [(timeline, lsn)] = connection.execute(
        "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8), pg_current_wal_insert_lsn() - '0/0'"
    )
    return Point(int(timeline, 16), int(lsn))


def replication_command(connection: Connection, command: str) -> list[bytes | None]:
    """Runs a command that has no equivalent in SQL, on a replication connection. Returns its first row, if any."""
    info = connection.info
    # The connection string may list several hosts, of which this is the one that answered.
    address = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
    with psycopg.connect(
        info.dsn,
        **address,  # type: ignore[arg-type]
        password=info.password or None,
        replication="database",
        connect_timeout=_CONNECT_SECONDS,
        autocommit=True,
        prepare_threshold=None,
    ) as sender:
        result = sender.execute(command.encode()).pgresult
        return [result.get_value(0, n) for n in range(result.nfields)] if result and result.ntuples else []


def includes(connection: Connection, points: Collection[Point]) -> bool | None:
    """Returns whether a primary's log runs through all these points, or None if its history cannot be read."""
    timeline = current(connection).timeline
    if not (earlier := [point for point in points if point.timeline != timeline]):
        return True
    if any(point.timeline > timeline for point in earlier):
        return False
    try:
        _, history = replication_command(connection, f"TIMELINE_HISTORY {timeline}")
    except psycopg.Error as error:
        log.warning("The history of the source's timeline cannot be read: %s", describe(error))
        return None
    forks = {}
    for fields in map(bytes.split, (history or b"").splitlines()):
        if fields and fields[0].isdigit():
            high, low = fields[1].split(b"/")
            forks[int(fields[0])] = int(high, 16) << 32 | int(low, 16)
    return all(point.lsn <= forks.get(point.timeline, -1) for point in earlier)
