"""The databases under test. A new one is a class that meets `contract.py`, and a line here."""

from tests.support.duckdb import DuckdbSource, DuckdbTarget
from tests.support.ibm import entries as ibm
from tests.support.iceberg import IcebergTarget
from tests.support.mysql import MysqlDatabase, MysqlSource, MysqlTarget
from tests.support.postgres import PostgresDatabase, PostgresSource, PostgresTarget
from tests.support.sqlite import SqliteDatabase, SqliteSource, SqliteTarget

SOURCES = {
    "duckdb": DuckdbSource,
    "mysql": MysqlSource,
    "postgres": PostgresSource,
    "sqlite": SqliteSource,
    **ibm.SOURCES,
}
TARGETS = {
    "duckdb": DuckdbTarget,
    "iceberg": IcebergTarget,
    "mysql": MysqlTarget,
    "postgres": PostgresTarget,
    "sqlite": SqliteTarget,
    **ibm.TARGETS,
}
#: Those that the `world` fixture runs on. The contract suite runs on all.
USUAL_TARGETS = ["iceberg", "postgres", "sqlite"]
LEDGERS = {
    "mysql": MysqlDatabase,
    "postgres": PostgresDatabase,
    "sqlite": SqliteDatabase,
}
