"""OpenLineage datasets. Imported only when Airflow's OpenLineage provider asks for them."""

from __future__ import annotations

from collections.abc import Collection
from urllib.parse import urlsplit

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import Dataset
from openlineage.client.facet_v2 import column_lineage_dataset as columns
from openlineage.client.facet_v2 import schema_dataset as schemas

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.hooks import SubscriptionHook, connections
from airflow_ddl_provider.model.layout import Stamp
from airflow_ddl_provider.model.subscription import Subscription

_PORTS = {"postgres": 5432, "mysql": 3306, "ibmdb2": 50000}
_SCHEMES = {"ibmdb2": "db2"}


def identity(endpoint: Endpoint, schema: str, table: str) -> tuple[str, str]:
    """Returns a table's namespace and name. They hold no login, and follow OpenLineage's conventions if it has any."""
    kind, fields = endpoint.conn_type, endpoint.fields
    database = None if kind in ("mysql", "iceberg") or endpoint.path else fields["schema"]
    name = ".".join(filter(None, (database, schema, table)))
    if endpoint.path:
        return f"{kind}://{endpoint.path}", name
    # An Iceberg connection's host is a URL, which may hold a password.
    host = fields["host"] or ""
    if "://" in host:
        host = urlsplit(host).netloc.rpartition("@")[2]
    port = fields["port"] or _PORTS.get(kind)
    address = f"{host}:{port}" if host and port else host or endpoint.conn_id
    return f"{_SCHEMES.get(kind, kind)}://{address}", name


def lineage(subscription: Subscription, tables: Collection[str]) -> OperatorLineage:
    if not tables:
        return OperatorLineage()
    source, target = map(connections.endpoint, (subscription.source_conn_id, subscription.target_conn_id))
    with SubscriptionHook.open_ledger() as ledger:
        records = sorted(ledger.preview(subscription.name).records.values(), key=lambda record: record.name)
    pairs = [_datasets(source, target, r.stamp) for r in records if r.stamp and r.name in tables and not r.hidden]
    return OperatorLineage(inputs=[read for read, _ in pairs], outputs=[written for _, written in pairs])


def _datasets(source: Endpoint, target: Endpoint, stamp: Stamp) -> tuple[Dataset, Dataset]:
    table, layout = stamp.source, stamp.layout
    namespace, name = identity(source, table.schema, table.name)
    feeding = {
        target_column.name: column
        for target_column in layout.replicated
        for column in table.columns
        if column.id == target_column.source
    }
    read = [schemas.SchemaDatasetFacetFields(c.name, str(c.type), c.comment) for c in feeding.values()]
    written = [
        schemas.SchemaDatasetFacetFields(target_column.name, str(target_column.type), target_column.comment)
        for target_column in layout.columns
    ]
    masks = {
        column.name: [columns.Transformation("DIRECT", "TRANSFORMATION", "HMAC-SHA256", masking=True)]
        for column in layout.replicated
        if column.hashed
    }
    origins = {
        replicated: columns.Fields([columns.InputField(namespace, name, c.name, masks.get(replicated, []))])
        for replicated, c in feeding.items()
    }
    facets = {
        "schema": schemas.SchemaDatasetFacet(written),
        "columnLineage": columns.ColumnLineageDatasetFacet(origins),
    }
    return (
        Dataset(namespace, name, facets={"schema": schemas.SchemaDatasetFacet(read)}),
        Dataset(*identity(target, layout.identifier.schema, layout.identifier.name), facets=facets),
    )
