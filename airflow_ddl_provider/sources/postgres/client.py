"""Connects to a PostgreSQL source, explains its errors, and gives way to migrations."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import psycopg

from airflow_ddl_provider.drivers import Endpoint, postgres
from airflow_ddl_provider.model.errors import Problem, SetupError, TransientError, Unreachable
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.postgres.encoding import accept_any_bytes
from airflow_ddl_provider.sources.postgres.slot import ReplicationSlot

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
GRACE_SECONDS = 0.8
"""How long someone may wait for us before we end our own session. Most of our reads are over by then."""


class PostgresClient:
    # pg_stat_activity hides other roles' waits; pg_locks does not.
    waiters = "SELECT FROM pg_locks WHERE NOT granted AND %s = ANY (pg_blocking_pids(pid))"
    """Selects the locks that wait for the backend with this process id."""

    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        self.endpoint, self.subscription = endpoint, subscription
        self.gave_way = False
        self._side: postgres.Connection | None = None

    @property
    def side(self) -> postgres.Connection:
        """Returns the connection for work outside the snapshot, and opens it if need be."""
        if self._side is None or self._side.closed:
            self._side = self.connect()
        return self._side

    def connect(self) -> postgres.Connection:
        connection = postgres.connect(self.endpoint)
        accept_any_bytes(connection)
        return connection

    def passing(self, what: str, error: psycopg.Error) -> TransientError:
        """Returns the problem for an error that may pass: an outage, or else a lock or a race."""
        cause, code = f"{what} cannot be read now: {postgres.describe(error)}.", error.sqlstate
        if code is None or code.startswith(("08", "53", "57P0")):
            return Unreachable(
                cause, f"Check the server of connection {self.endpoint.conn_id}, and its free disk space."
            )
        return TransientError(cause)

    def slot(self, deployment: str = "") -> ReplicationSlot:
        return ReplicationSlot(self.side, self.subscription.name, self.subscription.publication, deployment)

    def close(self) -> None:
        if self._side is not None:
            self._side.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns the driver's errors into ours, for work that concerns no single table."""
        try:
            yield
        except psycopg.Error as error:
            if error.sqlstate in ("42501", "58P01") and (refusal := self.slot().refusal(error)):
                raise refusal from None
            # An internal error here is a catalog look-up of something that was dropped after the snapshot.
            if postgres.is_transient(error) or error.sqlstate == "XX000":
                raise self.passing("The source", error) from None
            raise SetupError(
                f"The source (connection {self.endpoint.conn_id}) refused: {postgres.describe(error)}.",
                "Run check() to see what is missing.",
            ) from None

    @contextmanager
    def session(self) -> Iterator[postgres.Connection]:
        """Opens a connection that is ended if a migration waits for it."""
        with self.errors():
            connection = self.connect()
            pid = postgres.backend_pid(connection)
        ended = threading.Event()
        watcher = threading.Thread(target=self._give_way, args=(pid, ended), daemon=True)
        watcher.start()
        try:
            yield connection
        finally:
            ended.set()
            connection.close()
            watcher.join()

    def _give_way(self, pid: int, ended: threading.Event) -> None:
        """Ends the snapshot's session if someone waits for it. A cancel would do nothing between two statements."""
        if ended.wait(POLL_SECONDS):
            return
        try:
            with closing(postgres.connect(self.endpoint)) as connection:
                clear_at = time.monotonic() - POLL_SECONDS
                while not ended.is_set():
                    if not connection.execute(self.waiters.encode(), (pid,)).rowcount:
                        clear_at = time.monotonic()
                    elif time.monotonic() - clear_at >= GRACE_SECONDS:
                        self.gave_way = True
                        connection.execute("SELECT pg_terminate_backend(%s)", (pid,))
                        return
                    ended.wait(POLL_SECONDS)
        except (psycopg.Error, Problem) as error:
            log.warning("Cannot watch for migrations that wait for our read: %s", error)
