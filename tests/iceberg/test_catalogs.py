"""S3 and the Glue catalog, against moto's server on loopback, and the SQL catalog on PostgreSQL."""

import json

import boto3
import pytest
from botocore.exceptions import ConnectionClosedError
from botocore.httpsession import URLLib3Session
from moto.glue.exceptions import GlueClientError
from moto.glue.responses import GlueResponse
from moto.server import ThreadedMotoServer
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.glue import GlueCatalog

from airflow_ddl_provider.targets.iceberg import cleanup, stamps
from tests.policy.helpers import change, events, loads, start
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


@pytest.fixture
def glue(make_world, aws):
    """A world whose target is a database of its own in Glue."""
    world = make_world(target="iceberg")
    world.change_connection("target", host=None, extra=aws | {"type": "glue", "glue.max-retries": 1})
    world.target.catalog = load_catalog("glue", type="glue", **aws)
    return world


def assert_equal(world, table="t"):
    assert set(world.states().values()) == {"active"}, [item.reason for item in world.hook.status()]
    copy = world.target.catalog.load_table((world.name, table.lower()))
    rows = sorted(tuple(row.values()) for row in copy.scan().to_arrow().to_pylist())
    assert rows == world.sql(f'SELECT * FROM "{table}" ORDER BY id')


def watch(monkeypatch, operations, after):
    """Calls `after` with the body of each such request to Glue, once Glue has answered it."""
    send = URLLib3Session.send

    def watched(session, request):
        reply = send(session, request)
        if str(request.headers.get("X-Amz-Target", "")).strip("'").endswith(operations):
            after(json.loads(request.body), reply)
        return reply

    monkeypatch.setattr(URLLib3Session, "send", watched)


def test_commits_whose_replies_are_lost_keep_their_files(glue, monkeypatch):
    refused, update = [], GlueResponse.update_table

    def update_if_unchanged(request):
        """Glue's check of the version, which moto lacks."""
        asked = {name: request._get_param(name) for name in ("DatabaseName", "TableInput", "VersionId")}
        table = request.glue_backend.get_table(asked["DatabaseName"], asked["TableInput"]["Name"])
        if table.as_dict()["VersionId"] != asked["VersionId"]:
            raise GlueClientError("ConcurrentModificationException", "Update table failed due to a concurrent change")
        return update(request)

    def lose_reply(_, reply):
        if reply.status_code == 200:
            raise ConnectionClosedError(endpoint_url="glue")
        refused.append(reply.text)

    monkeypatch.setattr(GlueResponse, "update_table", update_if_unchanged)
    watch(monkeypatch, ("CreateTable", "UpdateTable"), lose_reply)
    glue.configure(snapshot_days=0)
    start(glue, target_schema=glue.name)
    change(glue, "UPDATE t SET a = 11 WHERE id = 1", "INSERT INTO t VALUES (3, 3, 'c')")
    assert_equal(glue)
    glue.hook.maintain()
    assert_equal(glue)
    assert len(refused) >= 3 and loads(glue) == 1


def test_a_creation_that_glue_denies_leaves_no_rows(glue, monkeypatch):
    folders = []

    def deny(request):
        folders.append(request._get_param("TableInput")["StorageDescriptor"]["Location"])
        raise GlueClientError("AccessDeniedException", "not authorized to perform: glue:CreateTable")

    monkeypatch.setattr(GlueResponse, "create_table", deny)
    glue.subscribe(target_schema=glue.name)
    change(glue, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    assert "glue:CreateTable" in glue.reason("t")
    [left] = cleanup.listing(glue.target.catalog._load_file_io(location=folders[0]), folders[0])
    assert left.endswith(".metadata.json")


def test_a_rename_that_stops_between_glues_two_calls_is_finished(glue, monkeypatch):
    start(glue, target_schema=glue.name)
    with monkeypatch.context() as patch:
        patch.setattr(GlueCatalog, "drop_table", lambda *_: 1 / 0)
        change(glue, "ALTER TABLE t RENAME TO u")
    assert len(glue.target.catalog.list_tables(glue.name)) == 2
    change(glue, "UPDATE u SET a = 11")
    assert glue.target.catalog.list_tables(glue.name) == [(glue.name, "u")]
    assert_equal(glue, "u")


def test_what_we_send_is_within_glues_limits(glue, monkeypatch):
    """moto enforces none of these."""
    sent = []
    watch(monkeypatch, ("CreateTable", "UpdateTable"), lambda body, _: sent.append(body))
    columns = ", ".join(f"column_number_{number} int" for number in range(1200))
    glue.sql(f'CREATE TABLE "Wide" (id int PRIMARY KEY, {columns}); INSERT INTO "Wide" VALUES (1)')
    glue.sql(f"COMMENT ON COLUMN \"Wide\".id IS 'two\nlines {'😀' * 300}'")
    glue.subscribe(target_schema=glue.name.upper())
    glue.sync()
    glue.hook.teardown()
    glue.sync()
    assert_equal(glue, "Wide")
    assert len(sent) == 2 and not events(glue, "altered")
    for body in sent:
        table = body["TableInput"]
        assert (body["DatabaseName"], table["Name"]) == (glue.name, "wide")
        assert table["StorageDescriptor"]["Columns"][0]["Comment"] == "two lines " + "😀" * 122
        assert max(len(value.encode()) for value in table["Parameters"].values()) < 512_000
    assert len(stamps.stamp_of(glue.target.catalog.load_table((glue.name, "wide"))).layout.columns[0].comment) == 310


def test_names_that_glue_folds_together_are_refused(glue):
    start(glue, "t", '"T"', target_schema=glue.name)
    assert sorted(glue.states().values()) == ["active", "error"]
    assert any("target_name" in item.reason for item in glue.hook.status())


def test_the_marker_leaves_a_glue_databases_settings_alone(glue):
    client = glue.target.catalog.glue
    settings = {"Description": "Theirs", "LocationUri": "s3://lake/theirs", "CreateTableDefaultPermissions": []}
    client.create_database(DatabaseInput={"Name": glue.name, "Parameters": {"owner": "them"}} | settings)
    start(glue, target_schema=glue.name)
    database = client.get_database(Name=glue.name)["Database"]
    assert {name: database.get(name) for name in settings} == settings
    assert len(database["Parameters"]) == 2 and database["Parameters"]["owner"] == "them"
