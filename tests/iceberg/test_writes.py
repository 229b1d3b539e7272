"""Random writes, straight to the target, against a model of the contract in plain Python."""

import random
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.errors import ReloadNeeded
from airflow_ddl_provider.model.layout import Partition, Role, SchemaUpdate, TargetColumn
from airflow_ddl_provider.model.types import Kind, Type
from airflow_ddl_provider.rows import matching
from airflow_ddl_provider.rows.spool import Spool
from airflow_ddl_provider.rows.values import arrow_type
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.base import Patch, Publish, Replace, Staged, Write
from airflow_ddl_provider.targets.iceberg import lookup
from tests.iceberg.helpers import delete_files_by_snapshot, live, local, on_disk

KINDS = {"synced_at": Kind.TIMESTAMPTZ, "deleted_at": Kind.TIMESTAMPTZ, "deleted_flag": Kind.BOOLEAN}
COPY_ON_WRITE = (("write.merge.mode", "copy-on-write"),)


def spool(columns, rows):
    """Returns the rows in batches of three."""
    return Spool(
        pa.record_batch(
            {c.label: pa.array([row[c.name] for row in rows[at : at + 3]], arrow_type(c.type)) for c in columns}
        )
        for at in range(0, len(rows), 3)
    )


class Lake:
    """Commits writes to the copy of t."""

    def __init__(self, world, target):
        self.world, self.target, self.time = world, target, datetime(2030, 1, 1, tzinfo=UTC)
        self.identifier = target.identifier("public", "t")
        self.layout = target.inspect(self.identifier).stamp.layout

    def having(self, *kinds):
        """Returns the layout with exactly these sync columns."""
        layout = replace(self.layout, columns=tuple(c for c in self.layout.columns if c.sync in (None, *kinds)))
        for kind in kinds:
            if layout.sync_column(kind) is None:
                id_, type_ = layout.last_id + 1, self.target.map_type(Type(KINDS[kind], 6), False)
                column = TargetColumn(id_, id_, kind, type_, sync=kind)
                layout = replace(layout, columns=(*layout.columns, column), last_id=id_)
        return layout

    def stage(self, before, after, *ranges):
        handle = self.target.begin_load("0" * 32, SchemaUpdate(before, after))
        return Staged(handle, [self.target.stage(handle, after, 0, spool(after.replicated, rows)) for rows in ranges])

    def commit(self, after, operation, **fields):
        found = self.target.inspect(self.identifier)
        stamp = replace(found.stamp, token=str(self.time), layout=after, synced_at=self.time)
        written = self.target.commit(Write(found, stamp, SchemaUpdate(self.layout, after), operation, **fields))
        self.layout = after
        return written

    def rows(self, table="t"):
        self.world.target.read(table)  # DuckDB must agree with pyiceberg.
        return self.world.target.table(table).scan().to_arrow().to_pylist()


@pytest.fixture
def make_lake(world):
    with closing(open_target(endpoint(world.subscribe().target_conn_id))) as target:

        def make(columns):
            world.change(f"CREATE TABLE t ({columns})")
            return Lake(world, target)

        yield make


def is_deleted(row):
    return bool(row.get("deleted_at") or row.get("deleted_flag"))


def marks(layout, time, deleted):
    values = {"synced_at": time, "deleted_at": time if deleted else None, "deleted_flag": deleted}
    return {column.name: values[column.name] for column in layout.having(Role.SYNC)}


@pytest.mark.parametrize("variant", ["plain", "partitioned, in small pieces", "copy-on-write"])
def test_random_writes_do_what_the_contract_says(make_lake, variant, monkeypatch):
    lake, chance, model = make_lake("id int PRIMARY KEY, v float8, kept text"), random.Random(variant), {}
    id_, v, kept = lake.layout.columns
    start = replace(lake.layout, columns=(id_, v, replace(kept, source=None)))
    if variant.startswith("partitioned"):
        start = replace(start, partition=(Partition("bucket[2]", id_.id),))
        monkeypatch.setattr(matching, "BUCKET_BYTES", 600)
        monkeypatch.setattr(lookup, "KEY_BYTES", 20)
    lake.commit(replace(start, properties=COPY_ON_WRITE if variant == "copy-on-write" else ()), Patch())
    kinds = list(KINDS)

    def some(keys, share):
        return [key for key in keys if chance.random() < share]

    def new_rows(keys):
        return [{"id": key, "v": chance.choice([None, 0.0, -0.0, float("nan")])} for key in keys]

    for step in range(30):
        lake.time = time = lake.time + timedelta(seconds=1)
        kinds = some(KINDS, 0.7) if chance.random() < 0.25 else kinds
        after, touch_all = lake.having(*kinds), chance.random() < 0.1
        drop_deleted = not after.soft_deletes or chance.random() < 0.1
        model = {
            key: {
                name: value
                for name, value in (marks(after, time, is_deleted(row)) | row).items()
                if name in ("id", "v", "kept", *kinds)
            }
            for key, row in model.items()
            if not (drop_deleted and is_deleted(row))
        }
        restored = [
            row
            | {"kept": str(step)}
            | marks(after, time - timedelta(days=1), after.soft_deletes and row["id"] % 2 == 0)
            for row in new_rows(some(range(12), chance.choice([0, 0, 0.3])))
        ]
        removed = some(range(12), chance.choice([0, 0, 0.2]))
        model = {key: row for key, row in (model | {row["id"]: row for row in restored}).items() if key not in removed}
        keys = [key for key in range(12) if key not in removed]
        how = chance.choice(["patch", "patch", "present", "replace", "load", "publish"])
        rows = new_rows(some(keys, 0.4 if how in ("patch", "present") else 0.8))
        gone = [key for key in keys if key not in [row["id"] for row in rows]]
        gone = some(gone, 0.3) if how in ("patch", "present") else gone
        written, deleted = spool(after.replicated, rows), spool([id_], new_rows(gone))
        if how == "patch":
            operation = Patch(written, deleted)
        elif how == "present":
            operation = Patch(written, present=spool([id_], new_rows(sorted(set(keys) - set(gone)))))
        elif how == "publish":
            staged = lake.stage(lake.layout, after, rows[2:], new_rows([row["id"] for row in rows[:1]] + gone[:1]))
            operation = Publish(staged, Patch(spool(after.replicated, rows[:2]), deleted))
        else:
            operation = Replace(written, load=how == "load")
        for row in rows:
            old = model.get(row["id"])
            if old is None or is_deleted(old) or repr(old["v"]) != repr(row["v"]):
                model[row["id"]] = row | {"kept": old and old["kept"]} | marks(after, time, False)
        for key in gone:
            if not after.soft_deletes:
                model.pop(key, None)
            elif key in model and not is_deleted(model[key]):
                model[key] |= marks(after, time, True)
        if touch_all and "synced_at" in kinds:
            model = {key: row | {"synced_at": time} for key, row in model.items()}
        lake.commit(
            after,
            operation,
            count=sum(not is_deleted(row) for row in model.values()),
            drop_deleted=drop_deleted,
            restored=spool(after.columns, restored),
            removed=spool([id_], new_rows(removed)),
            touch_all=touch_all,
        )
        assert comparable(lake.rows()) == comparable(model.values()), (step, how)
    by_snapshot = delete_files_by_snapshot(lake.world)
    assert any(by_snapshot) == (variant != "copy-on-write")
    table = lake.world.target.table("t")
    listed = {
        task.file.file_path for s in table.snapshots() for task in table.scan(snapshot_id=s.snapshot_id).plan_files()
    }
    assert {path for path in on_disk(lake.world) if "-deletes" not in path} == listed


def comparable(rows):
    return sorted(sorted((name, str(value)) for name, value in row.items()) for row in rows)


def test_a_keyless_table_moves_the_time_only_of_rows_that_are_new(make_lake):
    lake, times = make_lake("v int"), []
    layout = lake.having("synced_at")
    for values, load in [([1, 1, 2], False), ([1, 1, 1, None], False), ([1, 1, 1, None, 3], True)]:
        lake.time += timedelta(seconds=1)
        times.append(lake.time)
        lake.commit(layout, Replace(spool(layout.replicated, [{"v": value} for value in values]), load))
    expected = [(1, 0), (1, 0), (1, 1), (None, 1), (3, 2)]
    assert comparable(lake.rows()) == comparable({"v": v, "synced_at": times[at]} for v, at in expected)


@pytest.mark.parametrize("clock", ["right", "ahead"])
def test_a_first_load_keeps_its_staged_files_unless_their_time_is_after_the_commits(make_lake, clock):
    lake = make_lake("id int PRIMARY KEY")
    layout = replace(lake.having(*KINDS), identifier=lake.target.identifier("public", "u"))
    before = on_disk(lake.world)
    staged = lake.stage(None, layout, [{"id": 1}], [{"id": 2}])
    files, time = on_disk(lake.world) - before, datetime.now(UTC) - timedelta(hours=clock == "ahead")
    stamp = replace(lake.target.inspect(lake.identifier).stamp, parent=None, layout=layout, synced_at=time)
    lake.target.commit(Write(None, stamp, SchemaUpdate(None, layout), Publish(staged)))
    assert (on_disk(lake.world) - before == files) == (clock == "right")
    assert [(row["synced_at"] <= time, row["deleted_at"], row["deleted_flag"]) for row in lake.rows("u")] == [
        (True, None, False)
    ] * 2


def test_deleted_rows_are_not_counted_and_their_loss_is_told(make_lake):
    lake = make_lake("id int PRIMARY KEY")
    layout, one, two = lake.having(*KINDS), [{"id": 1}], [{"id": 2}]
    lake.commit(layout, Replace(spool(layout.replicated, one + two)))
    assert lake.commit(layout, Patch(deleted=spool(layout.replicated, two)), optional=True).deleted == 1
    again = Patch(spool(layout.replicated, one), spool(layout.replicated, two))
    assert not lake.commit(layout, again, optional=True).committed
    with pytest.raises(ReloadNeeded):
        lake.commit(layout, Patch(), count=2)
    for path in live(lake.world)[0]:
        local(path).unlink()
    [warning] = lake.commit(layout, Replace(spool(layout.replicated, one))).warnings
    assert "the soft-deleted rows are lost" in warning
    assert [row["id"] for row in lake.rows()] == [1]
