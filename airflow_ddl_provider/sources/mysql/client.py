"""Connects to a MySQL source, explains its errors, and checks positions in its binlog."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from airflow_ddl_provider.drivers import Endpoint, mysql, quote
from airflow_ddl_provider.model.errors import SetupError, TransientError
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.base import ChangeLog
from airflow_ddl_provider.sources.mysql import binlog, hosts, server
from airflow_ddl_provider.sources.mysql.binlog import BinlogEvent, BinlogOffset
from airflow_ddl_provider.sources.mysql.catalog import name_of
from airflow_ddl_provider.sources.mysql.position import BinlogPosition
from airflow_ddl_provider.sources.mysql.window import offset_of, position_at

_WRONG_LOGIN = 1045


def probe(table: Table) -> str:
    """Returns a query that takes the table's metadata lock, and reads nothing."""
    return f"SELECT 1 FROM {quote(*name_of(table))} LIMIT 0"


class MysqlClient:
    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        self.endpoint, self.subscription = endpoint, subscription
        self._side: mysql.Session | None = None

    @property
    def side(self) -> mysql.Session:
        """Returns the connection for work outside the snapshot, and opens it if need be."""
        if self._side is None or self._side.closed:
            self._side = mysql.Session(self.endpoint)
        return self._side

    def close(self) -> None:
        if self._side is not None:
            self._side.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns the drivers' errors into ours, for work that concerns no single table."""
        try:
            yield
        except (mysql.Error, binlog.Error) as error:
            code, words = mysql.code_of(error), mysql.describe(error)
            if mysql.is_transient(error) or code == binlog.UNREADABLE:
                raise mysql.passing(error, f"The source cannot be read now: {words}.") from None
            if isinstance(error, binlog.Error) and code in (*mysql.DENIED, _WRONG_LOGIN):
                refusal = server.may_not_read(self.side)
                raise SetupError(f"{refusal.cause} The server says: {words}.", refusal.remedy) from None
            raise SetupError(
                f"The source (connection {self.endpoint.conn_id}) refused: {words}.",
                "Run check() to see what is missing.",
            ) from None

    def may_read(self, table: Table) -> bool | None:
        """Returns whether we may read the table, or None if it is locked or gone."""
        try:
            self.side.execute(probe(table))
        except mysql.Error as error:
            if mysql.is_lost(error):
                raise
            return False if mysql.code_of(error) in mysql.DENIED else None
        return True


class MysqlLog(ChangeLog):
    def __init__(self, client: MysqlClient) -> None:
        self.client = client
        self._readable: BinlogPosition | None = None

    def _event_at(self, offset: BinlogOffset) -> BinlogEvent | None:
        try:
            with closing(binlog.read(self.client.endpoint, offset)) as events:
                return next(events, None)
        except binlog.Error as error:
            if mysql.code_of(error) != binlog.UNREADABLE:
                raise
            return None

    def _require_setup(self) -> None:
        if obstacles := server.obstacles(self.client.side):
            raise obstacles[0]

    def lost(self, position: BinlogPosition) -> str | None:
        self._readable = None
        with self.client.errors():
            self._require_setup()
            event = self._event_at(offset_of(position))
            if event is None or event.proof != position["proof"]:
                cause = f"the binlog {position['file']} was purged or reset, or the source is now another server"
                host = hosts.host_of(self.client.side)
                return f"{cause} (to keep it for longer: {host.keep_binlog.rstrip('.;')})" if host.name else cause
            if position.get("received") not in (None, server.received(self.client.side)):
                return "the source has applied changes from another server, and log_slave_updates was off"
        self._readable = position
        return None

    def is_readable(self, position: BinlogPosition) -> bool:
        try:
            return position == self._readable or self.lost(position) is None
        except SetupError:
            return False

    def start(self, deployment: str = "") -> BinlogPosition:
        """Returns the start of the current file, since its end may lie past a transaction that is not yet visible."""
        with self.client.errors():
            self._require_setup()
            received = server.received_unlogged(self.client.side)
            event = self._event_at(server.log_end(self.client.side)._replace(offset=binlog.FIRST_OFFSET))
        if event is None:
            raise TransientError("The source's binlog was replaced a moment ago.")
        self._readable = position_at(event) | {"received": received}
        return self._readable
