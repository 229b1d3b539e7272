"""Filtering batches by a set of keys."""

import pyarrow as pa
import pytest

from airflow_ddl_provider.rows import membership


@pytest.mark.parametrize("group_bytes", [1, 100, 1 << 20])
@pytest.mark.parametrize("keys", [[], [[3, 4], [], [29, 99]], [list(range(0, 200, 3))]])
def test_rows_are_kept_by_their_keys_however_the_batches_are_grouped(monkeypatch, group_bytes, keys):
    monkeypatch.setattr(membership, "GROUP_BYTES", group_bytes)
    rows = [[0, 3, 3], [], list(range(4, 30)), [3]]
    batches = [pa.record_batch({"id": pa.array(ids, pa.int64())}) for ids in rows]
    arrays, known = [pa.array(ids, pa.int64()) for ids in keys], {key for ids in keys for key in ids}
    for wanted in (True, False):
        kept = membership.filter_by_keys(batches, lambda batch: batch["id"], arrays, wanted)
        expected = [[n for n in ids if (n in known) == wanted] for ids in rows]
        assert [b["id"].to_pylist() for b in kept if len(b)] == [ids for ids in expected if ids]
