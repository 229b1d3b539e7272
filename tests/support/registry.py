"""The databases under test. A new one is a class that meets `contract.py`, and a line here."""

from tests.support.iceberg import IcebergTarget
from tests.support.postgres import PostgresDatabase, PostgresSource, PostgresTarget
from tests.support.sqlite import SqliteDatabase, SqliteSource, SqliteTarget

SOURCES = {
    "postgres": PostgresSource,
    "sqlite": SqliteSource,
}
TARGETS = {
    "iceberg": IcebergTarget,
    "postgres": PostgresTarget,
    "sqlite": SqliteTarget,
}
LEDGERS = {
    "postgres": PostgresDatabase,
    "sqlite": SqliteDatabase,
}
