"""S3 and the Glue catalog, against moto's server on loopback, and the SQL catalog on PostgreSQL."""

import boto3
import pytest
from moto.server import ThreadedMotoServer
from pyiceberg.catalog import load_catalog

from tests.support.servers import free_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def aws():
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    endpoint, keys = f"http://127.0.0.1:{port}", {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys).create_bucket(Bucket="lake")
    yield {
        "warehouse": "s3://lake/warehouse",
        "s3.endpoint": endpoint,
        "glue.endpoint": endpoint,
        "client.region": "us-east-1",
        "client.access-key-id": "dummy",
        "client.secret-access-key": "dummy",
    }
    server.stop()


@pytest.mark.parametrize("kind", ["glue", "sql"])
def test_a_life_of_loads_migrations_and_upkeep(make_world, aws, kind):
    world = make_world(target="iceberg", ledger="postgres")
    login = world.ledger.connection
    uri = "postgresql+psycopg://{login}:{password}@{host}:{port}/{schema}".format(**login) if kind == "sql" else None
    world.change_connection("target", host=uri, extra=aws | {"type": kind})
    world.configure(range_megabytes=0.04, snapshot_days=0)
    catalog = load_catalog(f"{world.name}_target", type=kind, **aws, **({"uri": uri} if uri else {}))
    table = "t"
    for migration in [
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, n FROM generate_series(1, 999) n",
        "UPDATE t SET v = 'x' WHERE id % 9 = 0; DELETE FROM t WHERE id = 1",
        "ALTER TABLE t ADD tier int DEFAULT 5; ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t RENAME TO u",
    ]:
        world.sql(migration)
        table = "u" if migration.endswith("TO u") else table
        world.sync()
        world.hook.maintain()
        assert world.states() == {f"public.{table}": "active"}, world.reason(table)
        copy = catalog.load_table(("public", table))
        assert copy.location().startswith("s3://lake/")
        rows = sorted(tuple(row.values()) for row in copy.scan().to_arrow().to_pylist())
        assert rows == world.sql(f"SELECT * FROM {table} ORDER BY id")
        assert len(copy.snapshots()) == 1
    catalog.close()
