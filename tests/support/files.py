"""A folder of SQL files as a target. It is read by replaying its new files into a database."""

from tests.support.postgres import PostgresTarget
from tests.support.sqlite import SqliteTarget


class Replayed:
    write_only = True

    def __init__(self, name, folder, servers):
        super().__init__(name, folder, servers)
        self.folder = folder / name
        self.folder.mkdir()
        self.connection = {"conn_type": "fs", "extra": {"path": str(self.folder), "dialect": self.dialect}}

    def describe(self, table):
        for path in sorted(self.folder.glob("*.sql")):
            self.replay(path.read_bytes().decode())
            path.unlink()
        return super().describe(table)


class PostgresFiles(Replayed, PostgresTarget):
    dialect = "postgresql"

    def replay(self, script):
        self.sql(script)


class SqliteFiles(Replayed, SqliteTarget):
    dialect = "sqlite"

    def replay(self, script):
        self._connection.executescript(script)
