"""Finds, creates and renames tables, in the ways that each kind of catalog allows."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pyiceberg import exceptions as errors
from pyiceberg.catalog import Catalog, MetastoreCatalog, load_catalog
from pyiceberg.io import PY_IO_IMPL, FileIO, load_file_io
from pyiceberg.schema import Schema
from pyiceberg.table import CreateTableTransaction, StaticTable, Table
from pyiceberg.table.update import TableUpdate
from pyiceberg.types import LongType, NestedField

from airflow_ddl_provider.drivers import Endpoint, generic
from airflow_ddl_provider.model.errors import SetupError, TableError
from airflow_ddl_provider.model.layout import Stamp, TableIdentifier, TableLayout
from airflow_ddl_provider.targets.iceberg import schemas, stamps
from airflow_ddl_provider.targets.iceberg.metadata_cache import cache_of
from airflow_ddl_provider.targets.iceberg.properties import DEFAULTS
from airflow_ddl_provider.targets.iceberg.s3 import S3FileIO
from airflow_ddl_provider.targets.iceberg.stamps import OWN_FOLDER, PLACEHOLDER

_ANY_SCHEMA = Schema(NestedField(1, "id", LongType()))
_NEW_TABLE = {"format-version": "2"} | DEFAULTS
_GLUE_COMMENT_LENGTH = 255
_GLUE_DATABASE_FIELDS = ("Name", "Description", "LocationUri", "CreateTableDefaultPermissions", "TargetDatabase")


def is_glue(endpoint: Endpoint) -> bool:
    """Whether the catalog is Glue or S3 Tables, by either protocol."""
    extra = endpoint.fields.get("extra") or {}
    return str(extra.get("type")).lower() == "glue" or extra.get("rest.signing-name") in ("glue", "s3tables")


def is_local(endpoint: Endpoint) -> bool:
    """Whether both the catalog and the warehouse are files."""
    extra = endpoint.fields.get("extra") or {}
    uri = str(endpoint.fields.get("host") or extra.get("uri"))
    return uri.startswith("sqlite") and str(extra.get("warehouse")).startswith(("file:", "/"))


def is_placeholder(table: Table) -> bool:
    """Whether the table is an empty one that we created because the catalog has no staged creation."""
    return PLACEHOLDER in table.properties and stamps.STAMP not in table.properties and not table.snapshots()


class Tables:
    """Loads, creates and renames the tables of one catalog."""

    def __init__(self, endpoint: Endpoint, read_only: bool) -> None:
        self.catalog = _connect(endpoint, read_only)
        self.cache = cache_of(self.catalog)
        self.is_glue = is_glue(endpoint)
        self._glue_client: Any = getattr(self.catalog, "glue", None)
        self._engine: sa.Engine | None = getattr(self.catalog, "engine", None)
        if self._engine is not None:
            generic.share_safely(self._engine)

    def catalog_name(self, identifier: TableIdentifier) -> tuple[str, ...]:
        parts = (*identifier.schema.split("."), identifier.name)
        return tuple(part.lower() for part in parts) if self.is_glue else parts

    def namespace(self, schema: str) -> tuple[str, ...]:
        return self.catalog_name(TableIdentifier(schema, ""))[:-1]

    def fit(self, layout: TableLayout) -> TableLayout:
        """Shortens the layout's column comments to what the catalog accepts. The stamp keeps the full comments."""
        if not self.is_glue:
            return layout
        return replace(layout, columns=tuple(replace(s, comment=_one_short_line(s.comment)) for s in layout.columns))

    def load(self, identifier: TableIdentifier, cached: bool = False) -> Table | None:
        """Returns the table as it is now. With `cached`, the loss of a metadata file that was read goes unnoticed."""
        if not cached:
            self.cache.forget(self.catalog_name(identifier))
        try:
            return self.catalog.load_table(self.catalog_name(identifier))
        except (errors.NoSuchIcebergTableError, errors.NoSuchPropertyException):
            raise TableError(
                f"The catalog has a table {identifier} that is not an Iceberg table.",
                "Move that table away, or choose another name with TableOptions(target_name=...).",
            ) from None
        except (errors.NoSuchTableError, errors.NoSuchNamespaceError):
            return None
        except FileNotFoundError:
            raise TableError(
                f"The metadata file of the Iceberg table {identifier} is gone.",
                "Restore that file. Or drop the table from the catalog: it is then loaded anew, without kept columns.",
            ) from None

    def find(self, identifier: TableIdentifier, cached: bool = False) -> Table | None:
        """Returns the table, or None if it is missing or is only left over from an unfinished creation or rename."""
        table = self.load(identifier, cached)
        return None if table is None or is_placeholder(table) or self._is_half_renamed(identifier, table) else table

    def _is_half_renamed(self, identifier: TableIdentifier, table: Table) -> bool:
        """Whether the table still has its old name too. Glue renames by adding an entry, then dropping the old one."""
        stamp = stamps.stamp_of(table) if self._glue_client else None
        if stamp is None or self.catalog_name(stamp.layout.identifier) == self.catalog_name(identifier):
            return False
        original = self.load(stamp.layout.identifier)
        return original is not None and original.metadata.table_uuid == table.metadata.table_uuid

    def rename(self, table: Table, identifier: TableIdentifier) -> Table:
        if table.name() == self.catalog_name(identifier):
            return table
        self.ensure_namespace(identifier.schema)
        if (there := self.load(identifier)) is not None:
            if is_placeholder(there):
                self._drop_placeholder(there)
            elif self._is_half_renamed(identifier, there):
                self.catalog.drop_table(there.name())
        return self.catalog.rename_table(table.name(), self.catalog_name(identifier))

    def _drop_placeholder(self, table: Table) -> None:
        try:
            self.catalog.drop_table(table.name())
        except errors.BadRequestError:
            # S3 Tables drops a table only together with its files.
            self.catalog.purge_table(table.name())

    def ensure_namespace(self, schema: str) -> None:
        if not self.catalog.namespace_exists(self.namespace(schema)):
            # Another writer may be creating it too, which the SQL catalog reports as its database does.
            with suppress(errors.NamespaceAlreadyExistsError, sa.exc.IntegrityError):
                self.catalog.create_namespace(self.namespace(schema))

    def namespace_property(self, schema: str, name: str) -> str | None:
        try:
            return self.catalog.load_namespace_properties(self.namespace(schema)).get(name)
        except errors.NoSuchNamespaceError:
            return None

    def set_namespace_property(self, schema: str, name: str, value: str | None) -> None:
        removals, updates = (set(), {name: value}) if value else ({name}, {})
        if self._glue_client is None:
            self.catalog.update_namespace_properties(self.namespace(schema), removals, updates)
            return
        # pyiceberg would write the database back without its Lake Formation settings.
        database = self._glue_client.get_database(Name=schema.lower())["Database"]
        if "FederatedDatabase" not in database:
            fields = {key: database[key] for key in _GLUE_DATABASE_FIELDS if database.get(key) not in (None, "", {})}
            parameters = {key: text for key, text in database.get("Parameters", {}).items() if key != name} | updates
            self._glue_client.update_database(Name=schema.lower(), DatabaseInput=fields | {"Parameters": parameters})

    def begin_creation(
        self, layout: TableLayout, location: str | None, unique: str
    ) -> tuple[Table, list[TableUpdate] | None]:
        """Returns a new table, and the updates that create it.

        If the catalog has no staged creation, this creates an empty placeholder table, and the updates are None.
        """
        identifier, schema = layout.identifier, schemas.schema_of(self.fit(layout), None)
        if (table := self.load(identifier)) is not None:
            if is_placeholder(table):
                return table, None
            if self._is_half_renamed(identifier, table):
                raise TableError(
                    f"The catalog's entry {identifier} is a second name of another table.",
                    "Drop that entry, without purging its files.",
                )
            raise errors.TableAlreadyExistsError
        self.ensure_namespace(identifier.schema)
        folder = _folder_name(identifier, unique)
        if self._is_in_s3_tables(identifier):
            return self._create_placeholder(identifier, schema, folder), None
        properties = {}
        if isinstance(self.catalog, MetastoreCatalog):
            location = location or self._location_of(replace(identifier, name=folder))
            properties[OWN_FOLDER] = location
        if (staged := self.stage_creation(identifier, schema, location, properties)) is None:
            return self._create_placeholder(identifier, schema, folder), None
        chosen = staged.table_metadata.location
        if (
            location is None
            and chosen.endswith(f"/{identifier.name}")
            and not re.fullmatch(r"[\w -]+", identifier.name)
        ):
            return self.begin_creation(layout, chosen.removesuffix(identifier.name) + folder, unique)
        return staged._table, list(staged._updates)

    def _is_in_s3_tables(self, identifier: TableIdentifier) -> bool:
        return bool(self._glue_client and self.catalog._is_s3tables_database(identifier.schema.lower()))  # type: ignore[attr-defined]

    def _location_of(self, identifier: TableIdentifier) -> str:
        """Returns the folder that the catalog would give a new table."""
        return self.catalog.create_table_transaction(self.catalog_name(identifier), _ANY_SCHEMA).table_metadata.location

    def own_folder(self, identifier: TableIdentifier, unique: str) -> str | None:
        """Returns the folder that `begin_creation` chooses for these arguments. None if the choice is not ours."""
        if not isinstance(self.catalog, MetastoreCatalog):
            return None
        if not self.catalog.namespace_exists(self.namespace(identifier.schema)) or self._is_in_s3_tables(identifier):
            return None
        # The catalog raises this if neither the namespace nor the connection names a warehouse.
        with suppress(ValueError):
            return self._location_of(replace(identifier, name=_folder_name(identifier, unique)))
        return None

    def io_before_creation(self, identifier: TableIdentifier, location: str) -> FileIO:
        """Returns a FileIO for a table that does not exist yet. A REST catalog may supply its credentials."""
        if not isinstance(self.catalog, MetastoreCatalog):
            self.ensure_namespace(identifier.schema)
            if staged := self.stage_creation(identifier, _ANY_SCHEMA, location, {}):
                return staged._table.io
        return load_file_io(self.catalog.properties, location)

    def stage_creation(
        self, identifier: TableIdentifier, schema: Schema, location: str | None, properties: dict[str, str]
    ) -> CreateTableTransaction | None:
        """Begins a staged creation. Returns None if the catalog refuses that with status 400, 406, 422 or 501."""
        # Some catalogs ignore the request for staging and create the table at once, so mark it as a placeholder.
        properties = _NEW_TABLE | properties | {PLACEHOLDER: "true"}
        try:
            return self.catalog.create_table_transaction(
                self.catalog_name(identifier), schema, location, properties=properties
            )
        except (errors.RESTError, NotImplementedError) as error:
            if type(error) not in (errors.BadRequestError, errors.RESTError, NotImplementedError):
                raise
            return None

    def _create_placeholder(self, identifier: TableIdentifier, schema: Schema, folder: str) -> Table:
        name, properties = self.catalog_name(identifier), _NEW_TABLE | {PLACEHOLDER: "true"}
        try:
            return self.catalog.create_table(name, schema, properties=properties)
        except errors.BadRequestError as error:
            if "location" not in str(error).lower():
                raise
        # Glue's REST endpoint chooses no location by itself.
        if not (parent := self.namespace_property(identifier.schema, "location")):
            raise TableError(
                f"The catalog wants a location for the new table {identifier}.",
                f"Give the namespace {identifier.schema} a location, under which its tables are to be.",
            )
        location = f"{parent.rstrip('/')}/{folder}"
        return self.catalog.create_table(name, schema, location, properties=properties | {OWN_FOLDER: location})

    def require_same_catalog_name(self, stamp: Stamp) -> None:
        """Raises TableError if a table is missing only because its SQL catalog was renamed with the connection."""
        if self._engine is None or stamp.parent is None:
            return
        query = sa.text(
            "SELECT catalog_name, metadata_location FROM iceberg_tables "
            "WHERE table_namespace = :schema AND table_name = :name AND catalog_name <> :ours"
        )
        identifier = stamp.layout.identifier
        with self._engine.connect() as connection:
            rows = connection.execute(
                query, {"schema": identifier.schema, "name": identifier.name, "ours": self.catalog.name}
            )
            others = rows.all()
        for name, location in others:
            with suppress(OSError):
                theirs = stamps.stamp_of(StaticTable.from_metadata(location, self.catalog.properties))
                if theirs and theirs.token == stamp.parent:
                    raise TableError(
                        f"The table {identifier} is in the SQL catalog named {name}. A SQL catalog is named after the "
                        f"connection, which is now {self.catalog.name}.",
                        f"Give the connection the id {name} again, or change catalog_name in the catalog's tables.",
                    )


def _folder_name(identifier: TableIdentifier, unique: str) -> str:
    # The default folder is the table's name. That may contain "../", or a renamed table may still use it.
    return f"{re.sub('[^A-Za-z0-9_]', '_', identifier.name)[:80]}-{unique[:12]}"


def _one_short_line(comment: str | None) -> str | None:
    line = "".join(letter if letter.isprintable() else " " for letter in comment or "")
    # Glue counts in UTF-16.
    return line.encode("utf-16-le")[: 2 * _GLUE_COMMENT_LENGTH].decode("utf-16-le", errors="ignore") or None


def _connect(endpoint: Endpoint, read_only: bool) -> Catalog:
    extra = endpoint.fields.get("extra") or {}
    if found := re.match(r"sqlite(?:\+\w+)?:///(?!file:)([^?]+)", endpoint.fields.get("host") or extra.get("uri", "")):
        file = Path(found[1])
        if not file.parent.is_dir():
            raise SetupError(
                f"The folder {file.parent} of the catalog of connection {endpoint.conn_id} does not exist.",
                "Create or mount that folder, or correct the path in the connection's host.",
            )
        if read_only and extra.get("type") == "sql" and not file.exists() and os.access(file.parent, os.W_OK):
            # Connecting would create the file.
            return load_catalog(endpoint.conn_id, **extra | {"uri": "sqlite:///:memory:"})
    catalog: Catalog = endpoint.connect()
    if is_glue(endpoint) or str(catalog.properties.get("warehouse")).startswith("s3://"):
        catalog.properties.setdefault(PY_IO_IMPL, f"{S3FileIO.__module__}.{S3FileIO.__name__}")
    return catalog
