"""Creates the replication slot, checks that it is still the same one, and advances it."""

from __future__ import annotations

import hashlib
import re
import uuid
from dataclasses import dataclass

import psycopg

from airflow_ddl_provider.drivers import literal, quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import Problem, SetupError, TransientError
from airflow_ddl_provider.sources.postgres import failover, hosts, timelines
from airflow_ddl_provider.sources.postgres.position import SlotPosition, StoredMarker
from airflow_ddl_provider.sources.postgres.publication import Publication
from airflow_ddl_provider.sources.postgres.timelines import Point

TEMP_FILE_LIMIT = "53400"
_PEEK_FAILURES = (TEMP_FILE_LIMIT, "54000", "42704", "22P05", "22021")
"""The SQLSTATEs with which the same peek would fail for ever.

They stand for temp_file_limit, a value too large to decode, a publication that was missing at the time, and text that
`pgoutput` cannot convert.
"""

_INVALIDATIONS = {
    "idle_timeout": "was not read for longer than idle_replication_slot_timeout",
    "wal_level_insufficient": "needs wal_level = logical",
    "rows_removed": "needs catalog rows that were removed",
}


def fails_for_ever(error: psycopg.Error) -> bool:
    # A value whose text is past 1 GB, as that of a bytea of 512 MB is, has no code. These words are not translated.
    too_large = (error.diag.message_primary or "").startswith("invalid memory alloc request size")
    return too_large or error.sqlstate in _PEEK_FAILURES


def lsn_text(lsn: int) -> str:
    return literal(f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}")


@dataclass(frozen=True)
class Marker:
    """A message of ours in the log. Whatever committed before it, even asynchronously, is on disk."""

    lsn: int
    text: str
    xid: int

    def stored(self) -> StoredMarker:
        return {"lsn": self.lsn, "text": self.text, "xid": self.xid}


def deployment_of(position: SlotPosition) -> str:
    """Returns the deployment whose slot a position is in. It is empty in a position that version 0.1 stored."""
    return position.get("deployment", "")


def point_of(position: SlotPosition) -> Point:
    """Returns the point of the position's marker. Every row that a cycle has read was committed before it."""
    return Point(int(position["identity"].split("/")[1], 16), position["marker"]["lsn"])


def require_timeline(position: SlotPosition, *connections: Connection) -> None:
    """Raises TransientError, and closes the connections, if a failover has come since the position was checked."""
    if any(timelines.current(connection).timeline != point_of(position).timeline for connection in connections):
        for connection in connections:
            connection.close()
        raise TransientError("The source failed over while the cycle was beginning.")


class ReplicationSlot:
    def __init__(self, connection: Connection, subscription: str, publication: str | None, deployment: str) -> None:
        self.deployment = deployment
        self.publication = publication
        self.plugin = "pgoutput" if publication else "test_decoding"
        self.connection = connection
        # A slot's name is unique in the server, not in the database.
        owner = "/".join(filter(None, [connection.pgconn.db.decode(), subscription, deployment]))
        digest = hashlib.sha256(owner.encode()).hexdigest()[:8]
        self.name = f"ddl_{re.sub('[^a-z0-9]', '_', subscription.lower())[:48]}_{digest}"

    def obstacles(self) -> list[Problem]:
        """Returns what keeps this role from having a slot on this server."""
        [(level, standby, role, may, version)] = self.connection.execute(
            "SELECT current_setting('wal_level'), pg_is_in_recovery(), rolname, rolsuper OR rolreplication OR EXISTS "
            "(SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')), "
            "current_setting('server_version_num')::int FROM pg_roles WHERE rolname = current_user"
        )
        instead = "Or set capture='compare' to read whole tables instead."
        host = hosts.detect(self.connection)
        checks = [
            (
                level != "logical",
                f"The source's wal_level is {level}, and reading its log needs logical.",
                f"{host.logical} {instead}",
            ),
            (not may, f"Role {role} may not read the source's log.", host.how_to_grant(role)),
            (standby, "The source is a standby, whose log we cannot mark.", f"Connect to the primary. {instead}"),
            (version < 140000, "The source is older than PostgreSQL 14.", "Upgrade it."),
        ]
        return [SetupError(cause, remedy) for failed, cause, remedy in checks if failed]

    def plugin_obstacles(self) -> list[Problem]:
        """Returns why the server will not load the output plugin, if so.

        Only a superuser may read output_plugin_libraries, so this tries the plugin on a temporary slot.
        """
        name = f"ddl_check_{uuid.uuid4().hex}"
        try:
            with self.connection.transaction():
                # The plugin is loaded before the slot waits for open transactions.
                self.connection.execute("SET LOCAL statement_timeout = '1s'")
                self.connection.execute("SELECT pg_create_logical_replication_slot(%s, %s, true)", (name, self.plugin))
        except (
            psycopg.errors.QueryCanceled,
            psycopg.errors.LockNotAvailable,
            psycopg.errors.ConfigurationLimitExceeded,
        ):
            return []
        except psycopg.Error as error:
            if refusal := self.refusal(error):
                return [refusal]
            raise
        self.drop(name)
        return []

    def refusal(self, error: psycopg.Error) -> SetupError | None:
        """Returns the problem to report if the error says that the output plugin is missing or forbidden."""
        instead = "" if self.publication else " Or name a publication in the subscription, to read through pgoutput."
        if isinstance(error, psycopg.errors.UndefinedFile) and self.plugin in (error.diag.message_primary or ""):
            return SetupError(
                f"The source has no {self.plugin} plugin.", f"Install PostgreSQL's contrib package.{instead}"
            )
        if "output_plugin_libraries" not in (error.diag.message_hint or ""):
            return None
        plugins = "pgoutput, test_decoding"
        step = hosts.detect(self.connection).how_to_set("output_plugin_libraries", plugins, plugins.replace(" ", ""))
        return SetupError(
            f"The source's output_plugin_libraries does not allow the {self.plugin} plugin.",
            f"{step} Keep any other plugin that it lists.{instead}",
        )

    def _reader(self) -> str:
        """Identifies the publication by its OID, since one that is newer than the slot cannot be read through it."""
        return f"publication {Publication.read(self.connection, self.publication, ()).oid}" if self.publication else ""

    def _identity(self) -> str:
        for obstacle in self.obstacles():
            raise obstacle
        [(identity,)] = self.connection.execute(
            "SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()"
        )
        return f"{identity}/{self.name}"

    def state(self) -> tuple[int, str] | None:
        found = self.connection.execute(
            "SELECT confirmed_flush_lsn - '0/0', wal_status FROM pg_replication_slots WHERE slot_name = %s",
            (self.name,),
        ).fetchone()
        return (int(found[0] or 0), found[1]) if found else None

    def lost(self, position: SlotPosition) -> str | None:
        """Returns why the slot cannot be read on from the position, if so."""
        (system, timeline, name), now = position["identity"].split("/"), self._identity().split("/")
        if (system, name) != (now[0], now[2]):
            cause = "the source is another server or database"
        elif timeline == now[1]:
            return self._broken(position)
        elif reason := self._lost_in_promotion(position):
            cause = f"the source was restored or promoted, and {reason}"
        else:
            return None
        return f"{cause} (if its earlier slot is still on some server, run SELECT pg_drop_replication_slot('{name}'))"

    def _lost_in_promotion(self, position: SlotPosition) -> str | None:
        """Proves that the new timeline forks after our last marker, or returns why it cannot.

        Only the last marker shows that. Rows come from a snapshot, which may be ahead of the slot.
        """
        included = timelines.includes(self.connection, [point_of(position)])
        if included is False:
            return "lacks the end of the log that we had read"
        if broken := self._broken(position):
            return broken
        # The marker itself is proof too, for as long as the slot has not passed it.
        if included or self._holds(Marker(**position["marker"])):
            return None
        return "nothing proves that it has every transaction that was copied"

    def promoted(self, position: SlotPosition) -> SlotPosition | None:
        if timelines.current(self.connection).timeline == point_of(position).timeline or self.lost(position):
            return None
        return position | {"identity": self._identity()}

    def _broken(self, position: SlotPosition) -> str | None:
        if undecodable := position.get("undecodable"):
            return str(undecodable)
        if position["reader"] != self._reader():
            return "the subscription's publication is another one"
        if (state := self.state()) is None:
            return f"the replication slot {self.name} is gone"
        confirmed, status = state
        if status == "lost":
            return f"the server invalidated the replication slot {self.name}, which {self._invalidation()}"
        if confirmed > position["lsn"]:
            return (
                f"the replication slot {self.name} was recreated, or read by someone else, such as a second Airflow "
                "whose target is this one or a clone of it"
            )
        # A slot falls back when the server crashes, and when it is restored. Only then is our last marker gone.
        if confirmed < position["lsn"] and not self._holds(Marker(**position["marker"])):
            if self.state() != state:
                raise TransientError("A cycle moved the replication slot on while we were looking at it.")
            return "the source was restored to an earlier state"
        return None

    def _invalidation(self) -> str:
        # Through JSON, because the column came with PostgreSQL 17.
        found = self.connection.execute(
            "SELECT to_jsonb(s) ->> 'invalidation_reason' FROM pg_replication_slots s WHERE slot_name = %s",
            (self.name,),
        ).fetchone()
        return _INVALIDATIONS.get(found[0] if found else "", "retained too much log")

    def _holds(self, marker: Marker) -> bool:
        try:
            [(found,)] = self.connection.execute(
                f"SELECT count(*) FROM {self.peek(marker.lsn, None)} "
                f"WHERE lsn = {lsn_text(marker.lsn)} AND position({literal(marker.text)}::bytea IN data) > 0".encode()
            )
        except psycopg.Error as error:
            if not fails_for_ever(error):
                raise
            return False
        return bool(found)

    def start(self) -> SlotPosition:
        identity, reader = self._identity(), self._reader()
        self.drop()
        # Creating a slot waits for every transaction that has written.
        [(before,)] = self.connection.execute("SELECT pg_current_snapshot()::text")
        try:
            with self.connection.transaction():
                self.connection.execute("SET LOCAL lock_timeout = '20s'")
                options = ", failover => true" if failover.is_supported(self.connection) else ""
                [(lsn,)] = self.connection.execute(
                    f"SELECT lsn - '0/0' FROM pg_create_logical_replication_slot(%s, %s{options})".encode(),
                    (self.name, self.plugin),
                )
        except psycopg.errors.LockNotAvailable:
            raise TransientError(
                "The replication slot cannot be created while a transaction that has written stays open at the source.",
                "Let that transaction end.",
            ) from None
        except psycopg.errors.ConfigurationLimitExceeded:
            raise SetupError(
                "The source has no free replication slot.",
                "Drop an unused one, or raise max_replication_slots and restart the server.",
            ) from None
        return {
            "identity": identity,
            "deployment": self.deployment,
            "reader": reader,
            "lsn": int(lsn),
            "marker": self.mark().stored(),
            "seen": None,
            "loose_until": 0,
            "horizons": [(before, 0)],
        }

    def mark(self) -> Marker:
        text = uuid.uuid4().hex
        with self.connection.transaction():
            # Having a transaction id makes the commit flush the log.
            self.connection.execute("SET LOCAL synchronous_commit = local")
            [(xid, lsn)] = self.connection.execute(
                "SELECT pg_current_xact_id()::text, "
                "pg_logical_emit_message(false, 'airflow-ddl-provider', %s::text) - '0/0'",
                (text,),
            )
        return Marker(int(lsn), text, int(xid))

    def peek(self, upto: int, entries: int | None, rewrites: bool = False) -> str:
        """Returns a FROM item that peeks at the log. It is binary, because others' messages can hold any bytes."""
        failover.await_standbys(self.connection, self.name, upto)
        options = f"'include-xids', '0', 'include-rewrites', '{int(rewrites)}'"
        if self.publication:
            options = (
                f"'proto_version', '1', 'messages', 'true', 'publication_names', {literal(quote(self.publication))}"
            )
        arguments = f"{literal(self.name)}, {lsn_text(upto)}, {entries or 'NULL'}, {options}"
        return f"pg_logical_slot_peek_binary_changes({arguments})"

    def advance(self, lsn: int) -> None:
        failover.await_standbys(self.connection, self.name, lsn)
        self.connection.execute(
            f"SELECT pg_replication_slot_advance(slot_name, {lsn_text(lsn)}) FROM pg_replication_slots "
            f"WHERE slot_name = {literal(self.name)} AND confirmed_flush_lsn < {lsn_text(lsn)}".encode()
        )

    def drop(self, name: str | None = None) -> None:
        self.connection.execute(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s",
            (name or self.name,),
        )

    def _is_at(self, name: str, position: SlotPosition) -> bool:
        """Returns whether the slot is on this server and not past the position. Another reader would have moved it."""
        return bool(
            self.connection.execute(
                "SELECT FROM pg_control_system(), pg_replication_slots WHERE system_identifier::text = %s "
                "AND slot_name = %s AND confirmed_flush_lsn - '0/0' <= %s",
                (position["identity"].partition("/")[0], name, position["lsn"]),
            ).rowcount
        )

    def abandon(self, position: SlotPosition) -> None:
        """Drops the slot that a position is in, in whichever database, unless someone else has read on from there."""
        if self._is_at(name := position["identity"].rpartition("/")[2], position):
            self.drop(name)

    def take_over(self, old: ReplicationSlot, position: SlotPosition) -> SlotPosition:
        """Renames the position's slot to this one's name, if it is intact, and returns the position to store."""
        if old.state() is None:
            # A cycle may have renamed it, and died before it stored the new position.
            if not self._is_at(self.name, position):
                return position
        elif old.lost(position):
            return position
        else:
            self.drop()
            try:
                self.connection.execute("SELECT pg_copy_logical_replication_slot(%s, %s)", (old.name, self.name))
            except psycopg.errors.ConfigurationLimitExceeded:
                # The old name serves until the server has room for a second slot.
                return position
            old.drop()
        server = position["identity"].rpartition("/")[0]
        return position | {"identity": f"{server}/{self.name}", "deployment": self.deployment}

    def restart_point(self) -> int:
        """Returns where the server begins to read the log for a peek."""
        found = self.connection.execute(
            "SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = %s", (self.name,)
        ).fetchone()
        return int(found[0] or 0) if found else 0

    def retained_bytes(self) -> int | None:
        found = self.connection.execute(
            "SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = %s", (self.name,)
        ).fetchone()
        return int(found[0]) if found and found[0] is not None else None
