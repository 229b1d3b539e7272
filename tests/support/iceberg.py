"""Iceberg as a target. Its tables are read twice, by pyiceberg and by DuckDB.

The catalog is SQL, on SQLite. With DDL_TEST_ICEBERG=rest it is the Java REST catalog, and with
DDL_TEST_ICEBERG=no-staging that catalog refuses staged creation.
"""

import os
import uuid
from collections import Counter
from datetime import date, timedelta
from functools import cache, cached_property
from importlib.resources import files
from itertools import islice

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import load_catalog

from tests.support.contract import Column, Target, plain_float
from tests.support.converted_types import kind_of
from tests.support.iceberg_rest import rest_url

INFINITIES = {"-infinity": "0001-01-01", "infinity": "9999-12-31"}
MIDNIGHT = {"date": "", "timestamp": " 00:00:00", "timestamptz": " 00:00:00+00"}
DAYS_IN_400_YEARS = 146_097
MICROSECONDS_IN_A_DAY = 86_400_000_000


class IcebergTarget(Target):
    schema = "public"

    def __init__(self, name, folder, servers):
        self._name = name
        self.warehouse = folder / f"{name}_warehouse"
        self.warehouse.mkdir()
        self.connection = {
            "conn_type": "iceberg",
            "host": f"sqlite:///{folder / name}_catalog.db",
            "extra": {"type": "sql", "warehouse": self.warehouse.as_uri()},
        }
        if mode := os.environ.get("DDL_TEST_ICEBERG"):
            self.use_rest(servers, mode)

    def use_rest(self, servers, modes):
        """Moves to the REST catalog, in the modes that RestServer.java lists."""
        self.connection["host"] = f"{rest_url(servers)}/{modes}/{self._name}"
        self.connection["extra"]["type"] = "rest"

    @cached_property
    def catalog(self):
        return load_catalog(self._name, uri=self.connection["host"], **self.connection["extra"])

    def table(self, table):
        """The pyiceberg table."""
        return self.catalog.load_table(self.split(table))

    def tables(self):
        found = [name for namespace in self.catalog.list_namespaces() for name in self.catalog.list_tables(namespace)]
        return sorted(".".join(name) for name in found if not any(part.startswith("_ddl_") for part in name))

    def describe(self, table):
        return _columns(self.table(table)) if self.catalog.table_exists(self.split(table)) else []

    def read(self, table):
        loaded = self.table(table)
        columns = _columns(loaded)
        by_pyiceberg = plain_rows(loaded.scan().to_arrow(), columns)
        scan = _duckdb().execute("SELECT * FROM iceberg_scan(?)", [loaded.metadata_location])
        first, second = Counter(by_pyiceberg), Counter(plain_rows(scan.to_arrow_table(), columns))
        if first != second:
            raise AssertionError(
                f"the readers disagree on {table}: only pyiceberg has {list(first - second)[:3]}, "
                f"only DuckDB has {list(second - first)[:3]}"
            )
        return by_pyiceberg

    def query(self, table, select):
        """Runs a SELECT in DuckDB, in which `t` is this table."""
        scan = "WITH t AS (SELECT * FROM iceberg_scan(?)) "
        return _duckdb().execute(scan + select, [self.table(table).metadata_location]).fetchall()

    def kind_for(self, kind):
        return "text" if kind == "time" else kind

    def stored(self, value, kind):
        return INFINITIES[value] + MIDNIGHT[kind] if kind in MIDNIGHT and value in INFINITIES else value

    def close(self):
        if "catalog" in self.__dict__:
            self.catalog.close()


@cache
def _duckdb():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name in ("avro", "iceberg"):
        extension = files(f"duckdb_extension_{name}") / f"extensions/v{duckdb.__version__}/{name}.duckdb_extension"
        connection.load_extension(str(extension))
    return connection


def _columns(table):
    fields = table.schema().fields
    return [
        Column(field.name, str(field.field_type), kind_of(str(field.field_type)), field.optional) for field in fields
    ]


def plain_rows(arrow_table, columns):
    values = [_plain_values(array, column.type) for array, column in zip(arrow_table.columns, columns, strict=True)]
    return list(zip(*values, strict=True))


def _plain_values(array, type_):
    if (kind := kind_of(type_)) == "list":
        elements = iter(_plain_values(pc.list_flatten(array), type_[len("list<") : -1]))
        lengths = pc.list_value_length(array).to_pylist()
        return [None if length is None else tuple(islice(elements, length)) for length in lengths]
    # Python's own dates stop at years 1 and 9999, so these go by their numbers.
    if pa.types.is_temporal(array.type):
        array = array.cast(pa.int32() if kind == "date" else pa.int64())
    convert = {
        "float": plain_float,
        "double": plain_float,
        "decimal": lambda number: format(number, "f"),
        "uuid": lambda value: str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value),
        "date": _day,
        "time": _clock,
        "timestamp": _instant,
        "timestamptz": lambda microseconds: _instant(microseconds, "+00"),
    }.get(kind, lambda value: value)
    return [None if value is None else convert(value) for value in array.to_pylist()]


def _day(days, clock=""):
    cycles, rest = divmod(days, DAYS_IN_400_YEARS)
    day = date(1970, 1, 1) + timedelta(rest)
    year = day.year + 400 * cycles
    return f"{year:04}-{day:%m-%d}{clock}" if year > 0 else f"{1 - year:04}-{day:%m-%d}{clock} BC"


def _clock(microseconds):
    seconds, fraction = divmod(microseconds, 1_000_000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}" + f".{fraction:06}".rstrip(".0")


def _instant(microseconds, zone=""):
    days, rest = divmod(microseconds, MICROSECONDS_IN_A_DAY)
    return _day(days, f" {_clock(rest)}{zone}")
