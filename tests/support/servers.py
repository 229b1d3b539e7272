"""Database servers that live on a free loopback port for as long as the tests do."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import MySQLdb
import psycopg
from MySQLdb.constants import CLIENT

POSTGRES_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_level": "logical",
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "jit": "off",
    "shared_buffers": "32MB",
    "timezone": "UTC",
    # SCRAM spends milliseconds on every connection.
    "password_encryption": "md5",
}

MARIADB_SETTINGS = {
    "bind_address": "127.0.0.1",
    "skip_name_resolve": "ON",
    "log_bin": "binlog",
    "server_id": 1,
    "binlog_format": "ROW",
    "binlog_row_metadata": "FULL",
    # Small files, so that every test of some length reads across a rotation.
    "max_binlog_size": "256K",
    "innodb_buffer_pool_size": "64M",
    "innodb_log_file_size": "16M",
    "innodb_flush_log_at_trx_commit": 0,
    "innodb_file_per_table": "OFF",
    "innodb_stats_persistent": "OFF",
    "innodb_use_native_aio": "OFF",
    "debug_no_sync": "ON",
    # The product's sessions begin with these, so that any test fails if it trusts a session's defaults.
    "character_set_server": "latin1",
    "default_time_zone": "+05:45",
    "sql_mode": "PAD_CHAR_TO_FULL_LENGTH",
    "transaction_isolation": "READ-COMMITTED",
}
APPLICATION_SETTINGS = (
    "sql_mode = 'STRICT_ALL_TABLES', time_zone = '+00:00', lock_wait_timeout = 120, tx_isolation = 'REPEATABLE-READ'"
)


class ServerMissingError(Exception):
    """A server's programs are not installed."""


class Servers(ExitStack):
    """Starts each server when it is first used. `Servers(postgres={"wal_level": "replica"})` changes its settings."""

    def __init__(self, **settings):
        super().__init__()
        self._settings = settings

    @cached_property
    def postgres(self):
        return self._started(PostgresServer(self._settings.get("postgres", {})))

    @cached_property
    def mysql(self):
        return self._started(MariadbServer(self._settings.get("mysql", {})))

    @cached_property
    def mysql_for_targets(self):
        return self._started(MariadbServer(self._settings.get("mysql_for_targets", {})))

    def _started(self, server):
        self.callback(server.remove)
        server.start()
        return server


class Server:
    host = "127.0.0.1"
    #: What ends it at once, and what its driver raises until it is up.
    crash_signal: int
    refusal: type[Exception]

    def __init__(self, name):
        self.port = free_port()
        self.password = secrets.token_hex(8)
        self._folder = Path(tempfile.mkdtemp(prefix=f"ddl-{name}-"))
        self._process = None
        if account := _account():
            os.chown(self._folder, account["user"], account["group"])

    def start(self):
        data, log = self._folder / "data", self._folder / "log"
        if not data.exists():
            self._initialise(data)
        with log.open("ab") as output:
            command = self._command(data)
            self._process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self._folder, **_account())
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.connect().close()
            except self.refusal:
                time.sleep(0.02)
        raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")

    def stop(self):
        """Stops at once, as a crash would. `start` brings the same data back on the same port."""
        if self._process:
            self._process.send_signal(self.crash_signal)
            self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)


class PostgresServer(Server):
    crash_signal = signal.SIGQUIT
    refusal = psycopg.OperationalError

    def __init__(self, settings):
        self.programs = _postgres_programs()
        self.settings = POSTGRES_SETTINGS | settings
        super().__init__("postgres")

    def connect(self, database="postgres", **options):
        """A superuser's connection, in autocommit."""
        address = {"host": self.host, "port": self.port, "dbname": database}
        login = {"user": "postgres", "password": self.password}
        return psycopg.connect(**address, **login, autocommit=True, prepare_threshold=None, **options)

    def psql(self, database, *arguments):
        address = ["--host", self.host, "--port", str(self.port), "--username", "postgres", "--dbname", database]
        return subprocess.run(
            [self.programs / "psql", "--no-psqlrc", "--quiet", *address, *arguments],
            env=os.environ | {"PGPASSWORD": self.password, "PGCLIENTENCODING": "UTF8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def _command(self, data):
        settings = [f"--{name}={value}" for name, value in (self.settings | {"port": self.port}).items()]
        return [self.programs / "postgres", "-D", data, *settings]

    def _initialise(self, data):
        password_file = self._folder / "password"
        password_file.write_text(self.password)
        if account := _account():
            os.chown(password_file, account["user"], account["group"])
        options = ["--username=postgres", f"--pwfile={password_file}", "--auth=md5", "--encoding=UTF8", "--locale=C"]
        command = [self.programs / "initdb", "--no-sync", *options, data]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **_account())


class MariadbServer(Server):
    """A setting of None is left out."""

    crash_signal = signal.SIGKILL
    refusal = MySQLdb.OperationalError

    def __init__(self, settings):
        path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
        self._daemon, self._installer = (shutil.which(name, path=path) for name in ("mariadbd", "mariadb-install-db"))
        if not (self._daemon and self._installer):
            raise ServerMissingError("MariaDB is not installed (Debian: apt-get install mariadb-server)")
        self.settings = MARIADB_SETTINGS | settings
        super().__init__("mariadb")

    def connect(self, database="mysql", **options):
        """A superuser's connection, in autocommit, with the settings that an application would have."""
        return MySQLdb.connect(
            host=self.host,
            port=self.port,
            database=database,
            user="admin",
            password=self.password,
            charset="utf8mb4",
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            init_command=f"SET {APPLICATION_SETTINGS}",
            **options,
        )

    def add_certificate(self):
        """Makes it offer TLS from its next start, and gives the path of its self-signed certificate."""
        files = {"ssl_key": self._folder / "key.pem", "ssl_cert": self._folder / "certificate.pem"}
        options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={self.host}"]
        command = ["openssl", "req", *options, "-keyout", files["ssl_key"], "-out", files["ssl_cert"]]
        subprocess.run(command, check=True, capture_output=True, cwd=self._folder, **_account())
        self.settings |= files
        return files["ssl_cert"]

    def _command(self, data):
        files = {"datadir": data, "socket": self._folder / "socket", "init_file": self._folder / "init.sql"}
        settings = self.settings | files | {"port": self.port, "tmpdir": self._folder}
        return [self._daemon, "--no-defaults", *(f"--{k}={v}" for k, v in settings.items() if v is not None)]

    def _initialise(self, data):
        (self._folder / "init.sql").write_text(
            "SET sql_log_bin = 0;\n"
            f"GRANT ALL ON *.* TO admin@'{self.host}' IDENTIFIED BY '{self.password}' WITH GRANT OPTION;\n"
        )
        options = [f"--{name}={self.settings[name]}" for name in self.settings if name.startswith(("innodb", "lower"))]
        options += [f"--datadir={data}", f"--tmpdir={self._folder}", "--debug-no-sync"]
        command = [self._installer, "--no-defaults", "--skip-test-db", "--skip-name-resolve", *options]
        subprocess.run(command, check=True, capture_output=True, cwd=self._folder, **_account())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _postgres_programs():
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    raise ServerMissingError("PostgreSQL is not installed (Debian: apt-get install postgresql)")


def _account():
    """The servers refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
