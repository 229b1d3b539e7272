"""Checks that the server is set up for its binlog to show every change."""

from __future__ import annotations

from airflow_ddl_provider.drivers import mysql
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.sources.mysql.binlog import BinlogOffset
from airflow_ddl_provider.sources.mysql.hosts import host_of

_REQUIRED = {
    "binlog_format": "ROW",
    "binlog_row_metadata": "FULL",
    # These two exist only in Oracle's MySQL.
    "gtid_mode": "ON",
    "binlog_transaction_compression": "OFF",
}
_SWITCHES = ("log_bin", "log_slave_updates", "log_replica_updates", "wsrep_on")
_OR_COMPARE = "Or set capture='compare', which reads every table whole in each cycle."


def _status(session: mysql.Session) -> tuple[str, ...]:
    modern = not session.is_mariadb and session.version >= (8, 2)
    return session.query("SHOW BINARY LOG STATUS" if modern else "SHOW MASTER STATUS")[0]


def log_end(session: mysql.Session) -> BinlogOffset:
    return BinlogOffset.of(*_status(session)[:2])


def may_not_read(session: mysql.Session) -> SetupError:
    account = session.account()
    return SetupError(
        f"Account {account} may not read the source's binlog.",
        f"Run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}; {_OR_COMPARE}",
    )


def obstacles(session: mysql.Session) -> list[SetupError]:
    values = session.variables(*_REQUIRED, *_SWITCHES)
    if values["log_bin"] != "ON":
        return [SetupError("The source writes no binlog.", f"{host_of(session).start_binlog} {_OR_COMPARE}")]
    found = [
        _wrong(session, name, values[name]) for name, value in _REQUIRED.items() if values.get(name, value) != value
    ]
    if "binlog_row_metadata" not in values:
        cause = "The source is too old to log the names of columns."
        found.append(SetupError(cause, f"Upgrade it to MariaDB 10.5 or MySQL 8.0. {_OR_COMPARE}"))
    if values.get("log_replica_updates", values.get("log_slave_updates")) == "OFF" and _may_replicate(session, values):
        cause = "The source does not log the changes that it receives from other servers."
        steps = host_of(session).at_start.format(settings="log_slave_updates=ON")
        found.append(SetupError(cause, f"{steps} Or connect to the primary."))
    try:
        if any(_status(session)[2:4]):
            # A statement is filtered by its session's default database, whichever tables it names.
            cause = "The source filters its binlog, which can hide a TRUNCATE or an ALTER of any table."
            found.append(SetupError(cause, f"Start it without binlog_do_db and binlog_ignore_db. {_OR_COMPARE}"))
    except mysql.Error as error:
        if mysql.code_of(error) not in mysql.DENIED:
            raise
        found.append(may_not_read(session))
    return found


def _wrong(session: mysql.Session, name: str, value: str) -> SetupError:
    host, wanted = host_of(session), _REQUIRED[name]
    steps = host.start_gtids if name == "gtid_mode" else host.set_global.format(name=name, value=wanted)
    return SetupError(f"The source's {name} is {value}, and must be {wanted}.", f"{steps} {_OR_COMPARE}")


def received(session: mysql.Session) -> str | None:
    """Returns how far a MariaDB server has applied other servers' changes."""
    return session.variables("gtid_slave_pos").get("gtid_slave_pos") if session.is_mariadb else None


def received_unlogged(session: mysql.Session) -> str | None:
    """Returns `received` if the server does not log those changes. Replication may run only between two cycles."""
    return received(session) if session.is_mariadb and session.query("SELECT @@log_slave_updates") == [("0",)] else None


def _may_replicate(session: mysql.Session, values: dict[str, str]) -> bool:
    if not session.is_mariadb or values.get("wsrep_on") == "ON":
        return True
    return session.variables("slaves_running", of="GLOBAL STATUS").get("slaves_running", "0") != "0"
