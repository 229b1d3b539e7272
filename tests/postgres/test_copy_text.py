"""Values that mean something to COPY."""

import pyarrow as pa
import pytest

from airflow_ddl_provider.drivers import postgres
from airflow_ddl_provider.rows.values import STRING

TEXTS = [None, "", r"\N", r"\.", "\n\\.\n", "\\", "\\\\n", "a\tb", "\r", "\r\n", r"\x41\101", '",', "\b\f\v é漢"]


@pytest.mark.parametrize("width", [1, 3])
def test_any_text_arrives_whole(servers, width):
    names = ["a", "b", "c"][:width]
    whole = pa.record_batch({name: pa.array(TEXTS[n:] + TEXTS[:n], STRING) for n, name in enumerate(names)})
    nulls = pa.record_batch({name: pa.nulls(2, STRING) for name in names})
    batches = [whole[:0], whole, whole[3:5], whole[:1], nulls]
    with servers.postgres.connect() as connection:
        connection.execute("CREATE TEMPORARY TABLE t (id serial, a text, b text, c text)")
        postgres.copy_in(connection, f"t ({', '.join(names)})", batches)
        found = connection.execute(f"SELECT {', '.join(names)} FROM t ORDER BY id").fetchall()
    assert found == [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
