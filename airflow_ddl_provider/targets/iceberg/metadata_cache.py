"""Spares the SQL and Glue catalogs from reading a table's metadata again and again.

A cycle loads a table to plan, to check the stamp, and once more inside pyiceberg's commit. Each time the catalog is
still asked which metadata file is current. Only the reading of a file that was read before is left out.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.table import Table

from airflow_ddl_provider.targets.iceberg import metadata

MAX_SNAPSHOTS = 20_000
"""How many snapshots the cached tables may have in all. Each takes about 2 kB."""
_TABLE_WEIGHT = 10
"""The rest of a table's metadata counts as this many snapshots."""

UNIQUE_METADATA = re.compile(r"/\d+-[0-9a-f-]{36}(\.gz)?\.metadata\.json$")
"""Such a name is used only once, so its file never changes."""

_Name = tuple[str, ...]


def _orm_entry(row: Any) -> tuple[_Name, str | None]:
    return (*row.table_namespace.split("."), row.table_name), row.metadata_location


def _glue_entry(entry: Any) -> tuple[_Name, str | None]:
    parameters = entry.get("Parameters") or {}
    is_iceberg = parameters.get("table_type", "").lower() == "iceberg"
    return (entry.get("DatabaseName"), entry.get("Name")), parameters.get("metadata_location") if is_iceberg else None


def _prepare_query(catalog: SqlCatalog) -> None:
    """Builds the query of `load_table` once. Building it takes several times as long as running it."""
    columns, load = IcebergTables.__table__.c, catalog.load_table
    query = sa.select(columns.table_namespace, columns.table_name, columns.metadata_location).where(
        columns.catalog_name == catalog.name,
        columns.table_namespace == sa.bindparam("namespace"),
        columns.table_name == sa.bindparam("name"),
    )
    if (is_table := catalog._iceberg_type_filter()) is not None:
        query = query.where(is_table)

    def load_table(identifier: str | _Name) -> Table:
        namespace = Catalog.namespace_to_string(Catalog.namespace_from(identifier))
        with catalog.engine.connect() as connection:
            names = {"namespace": namespace, "name": Catalog.table_name_from(identifier)}
            row: Any = connection.execute(query, names).first()
        return catalog._convert_orm_to_iceberg(row) if row else load(identifier)

    catalog.load_table = load_table  # type: ignore[method-assign]


def cache_of(catalog: Catalog) -> MetadataCache:
    """Returns the catalog's one cache. A hook gives the same catalog to one target after another."""
    if (cache := vars(catalog).get("metadata_cache")) is None:
        cache = vars(catalog)["metadata_cache"] = MetadataCache(catalog)
        if isinstance(catalog, SqlCatalog):
            _prepare_query(catalog)
    return cache


class MetadataCache:
    """Holds the metadata that each table of a catalog had when it was last loaded."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tables: dict[_Name, Table] = {}
        self._weight = 0
        self._lock = threading.RLock()
        # pyiceberg has no public hook between a catalog's entry and the reading of the file that it names.
        for method, parse in (("_convert_orm_to_iceberg", _orm_entry), ("_convert_glue_to_iceberg", _glue_entry)):
            if convert := getattr(catalog, method, None):
                setattr(catalog, method, self._cached(convert, parse))

    def _cached(
        self, convert: Callable[[Any], Table], parse: Callable[[Any], tuple[_Name, str | None]]
    ) -> Callable[..., Table]:
        def load(*entry: Any, **named_entry: Any) -> Table:
            [given] = *entry, *named_entry.values()
            name, location = parse(given)
            if location is None or not UNIQUE_METADATA.search(location):
                return convert(given)
            table = self._tables.get(name)
            if table is None or table.metadata_location != location:
                try:
                    table = self._read(name, location)
                except (ValueError, LookupError):
                    # pyiceberg says what is wrong with the file.
                    return convert(given)
                self._keep(name, table)
            # The caller gets a table of its own, because `refresh` changes one.
            return Table(table.name(), table.metadata, table.metadata_location, table.io, table.catalog)

        return load

    def _read(self, name: _Name, location: str) -> Table:
        catalog = self._catalog
        found = metadata.read(catalog._load_file_io(location=location).new_input(location))
        return Table(name, found, location, catalog._load_file_io(found.properties, location), catalog)

    def _keep(self, name: _Name, table: Table) -> None:
        with self._lock:
            self.forget(name)
            # The newest make room, since a cycle comes back to the tables in the order in which it loaded them.
            while self._tables and self._weight + _weight(table) > MAX_SNAPSHOTS:
                self.forget(next(reversed(self._tables)))
            self._tables[name] = table
            self._weight += _weight(table)

    def forget(self, name: _Name) -> None:
        with self._lock:
            if table := self._tables.pop(name, None):
                self._weight -= _weight(table)

    def clear(self) -> None:
        with self._lock:
            self._tables, self._weight = {}, 0


def _weight(table: Table) -> int:
    return _TABLE_WEIGHT + len(table.metadata.snapshots)
