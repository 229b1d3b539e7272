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

import psycopg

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


class ServerMissingError(Exception):
    """A server's programs are not installed."""


class Servers(ExitStack):
    """Starts each server when it is first used. `Servers(postgres={"wal_level": "replica"})` changes its settings."""

    def __init__(self, **settings):
        super().__init__()
        self._settings = settings

    @cached_property
    def postgres(self):
        server = PostgresServer(self._settings.get("postgres", {}))
        self.callback(server.remove)
        server.start()
        return server


class PostgresServer:
    host = "127.0.0.1"

    def __init__(self, settings):
        self.programs = _postgres_programs()
        self.settings = POSTGRES_SETTINGS | settings
        self.port = free_port()
        self.password = secrets.token_hex(8)
        self._folder = Path(tempfile.mkdtemp(prefix="ddl-postgres-"))
        self._process = None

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

    def start(self):
        data, log = self._folder / "data", self._folder / "log"
        if not data.exists():
            self._initialise(data)
        settings = [f"--{name}={value}" for name, value in (self.settings | {"port": self.port}).items()]
        with log.open("ab") as output:
            command = [self.programs / "postgres", "-D", data, *settings]
            self._process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self._folder, **_account())
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")

    def stop(self):
        """Stops at once, as a crash would. `start` brings the same data back on the same port."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _initialise(self, data):
        password_file = self._folder / "password"
        password_file.write_text(self.password)
        if account := _account():
            for path in (self._folder, password_file):
                os.chown(path, account["user"], account["group"])
        options = ["--username=postgres", f"--pwfile={password_file}", "--auth=md5", "--encoding=UTF8", "--locale=C"]
        command = [self.programs / "initdb", "--no-sync", *options, data]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **_account())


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
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
