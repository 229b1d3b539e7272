"""The databases under test. A new one is a class that meets `contract.py`, and a line here."""

from tests.support.iceberg import IcebergTarget
from tests.support.mysql import MysqlDatabase, MysqlSource, MysqlTarget
from tests.support.postgres import PostgresDatabase, PostgresSource, PostgresTarget
from tests.support.sqlite import SqliteDatabase, SqliteSource, SqliteTarget

SOURCES = {
    "mysql": MysqlSource,
    "postgres": PostgresSource,
    "sqlite": SqliteSource,
}
TARGETS = {
    "mysql": MysqlTarget,
    "iceberg": IcebergTarget,
    "postgres": PostgresTarget,
    "sqlite": SqliteTarget,
}
#: Those that the `world` fixture runs on. The contract suite runs on all.
USUAL_TARGETS = ["iceberg", "postgres", "sqlite"]
LEDGERS = {
    "mysql": MysqlDatabase,
    "postgres": PostgresDatabase,
    "sqlite": SqliteDatabase,
}
