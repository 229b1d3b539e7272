"""A commit reads a table's metadata once, parses only its last snapshot, and writes what pyiceberg would."""

import json

import pytest
from pyiceberg.table.snapshots import Snapshot

from airflow_ddl_provider.targets.iceberg import metadata, metadata_cache
from airflow_ddl_provider.targets.iceberg.commits import fence
from airflow_ddl_provider.targets.iceberg.target import IcebergTarget
from tests.iceberg.helpers import churn, start

pytestmark = pytest.mark.usefixtures("on_sql_catalog")


def _spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda given: calls.append(given) or original(given))
    return calls


def test_a_cycle_reads_the_metadata_once_and_keeps_the_history_unparsed(world, monkeypatch):
    start(world, 100)
    churn(world, 3)
    before = world.target.table("t")
    with monkeypatch.context() as patch:
        reads, parsed = _spy(patch, metadata, "read"), _spy(patch, Snapshot, "model_validate")
        world.change("DELETE FROM t WHERE id = 50")
    assert [file.location for file in reads] == [before.metadata_location]
    assert [fields["snapshot-id"] for fields in parsed] == [before.metadata.current_snapshot_id]
    after = world.target.table("t")
    assert after.snapshots()[:-1] == before.snapshots()
    with after.io.new_input(after.metadata_location).open() as stream:
        assert json.loads(stream.read()) == json.loads(after.metadata.model_dump_json())
    world.assert_equal()


@pytest.mark.parametrize("room", [0, metadata_cache.MAX_SNAPSHOTS])
def test_what_others_commit_after_the_plan_stays(world, monkeypatch, room):
    monkeypatch.setattr(metadata_cache, "MAX_SNAPSHOTS", room)
    start(world, 100)
    commit = IcebergTarget.commit

    def overtaken(target, write):
        fence(world.target.table("t"))
        world.target.table("t").transaction().set_properties(owner="someone").commit_transaction()
        return commit(target, write)

    monkeypatch.setattr(IcebergTarget, "commit", overtaken)
    world.change("DELETE FROM t WHERE id = 50")
    table = world.target.table("t")
    assert (table.properties["owner"], len(table.snapshots())) == ("someone", 3)
    world.assert_equal()
