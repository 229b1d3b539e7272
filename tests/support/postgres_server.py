"""A PostgreSQL server. DDL_TEST_POSTGRES names the folder of another version's programs."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psycopg

from tests.support.server import Server, ServerMissingError, account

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

    def set(self, **settings):
        """Changes settings that were not given at the start, and returns once new sessions have them."""
        with self.connect() as admin:
            [(before,)] = admin.execute("SELECT pg_conf_load_time()")
            for name, value in settings.items():
                admin.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            admin.execute("SELECT pg_reload_conf()")
        self.wait_for("SELECT pg_conf_load_time() > %s", before)

    def wait_for(self, condition, *parameters, database="postgres"):
        """Returns once the query gives true."""
        deadline = time.monotonic() + 120
        with self.connect(database) as admin:
            while admin.execute(condition, parameters or None).fetchall() != [(True,)]:
                assert time.monotonic() < deadline, f"This never came true: {condition}"
                time.sleep(0.05)

    def log(self):
        return (self._folder / "log").read_text()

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
        if owner := account():
            os.chown(password_file, owner["user"], owner["group"])
        options = ["--username=postgres", f"--pwfile={password_file}", "--auth=md5", "--encoding=UTF8", "--locale=C"]
        command = [self.programs / "initdb", "--no-sync", *options, data]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **account())


class PostgresStandby(PostgresServer):
    """A streaming standby, with a physical slot of this name on its primary."""

    def __init__(self, primary, slot="standby"):
        super().__init__(primary.settings)
        self.primary, self.slot, self.password = primary, slot, primary.password

    def sql(self, statement, database="postgres"):
        with self.connect(database) as admin:
            cursor = admin.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def catch_up(self):
        with self.primary.connect() as admin:
            [(lsn,)] = admin.execute("SELECT pg_current_wal_flush_lsn()::text")
        self.wait_for("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", lsn)

    def _initialise(self, data):
        primary = self.primary
        address = f"host={primary.host} port={primary.port} user=postgres password={self.password} dbname=postgres"
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest", "--create-slot"]
        command = [self.programs / "pg_basebackup", "-d", address, "-D", data, f"--slot={self.slot}", *options]
        subprocess.run(command, check=True, cwd=self._folder, **account())


def _postgres_programs():
    if chosen := os.environ.get("DDL_TEST_POSTGRES"):
        return Path(chosen)
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    raise ServerMissingError("PostgreSQL is not installed (Debian: apt-get install postgresql)")
