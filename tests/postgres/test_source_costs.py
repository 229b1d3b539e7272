"""What a cycle costs the source follows the subscribed tables' changes."""

import pytest

from airflow_ddl_provider.sources.postgres import log, plugins, snapshot

pytestmark = pytest.mark.parametrize("target_kind", ["sqlite"])

NOISE = "INSERT INTO noise SELECT repeat('hush', 100) FROM generate_series(1, {})"


def test_the_log_of_other_tables_stays_on_the_server_and_is_decoded_in_pieces(world, monkeypatch):
    names = ["t", '"select"', '"a: ""b"', '"é"']
    world.sql("; ".join(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in names))
    world.sql("CREATE TABLE noise (v text)")
    world.subscribe(exclude=["public.noise"])
    world.sync()
    received, gather = [], plugins.TestDecodingReader.gather
    monkeypatch.setattr(plugins.TestDecodingReader, "gather", lambda *call: received.append(call[1]) or gather(*call))
    monkeypatch.setattr(log, "PIECE_BYTES", 100_000)
    peeks, peek = [], log.LogReader._peek

    def recorded(self, upto, limit):
        peeks.append((yield from peek(self, upto, limit)))
        return peeks[-1]

    monkeypatch.setattr(log.LogReader, "_peek", recorded)
    for cycle in range(2):
        for n in range(20):
            # One transaction is longer than a piece.
            world.sql(f"{NOISE.format(700 if n == 9 else 100)}; INSERT INTO {names[n % 4]} VALUES ({20 * cycle + n})")
        world.settle()
    assert set(world.loads().values()) == {1}
    assert not [entry for entry in received if b"noise" in entry or b"hush" in entry]
    assert sum(peeks) > 5_000 and max(peeks) < 1_500
    assert sum("A publication" in event.message for event in world.hook.events()) == 1


def test_each_key_is_looked_up_in_its_own_partition(world, monkeypatch):
    monkeypatch.setattr(snapshot, "MANY_PARTITIONS", 4)
    world.sql("""
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (id int, k text COLLATE blind, v int, PRIMARY KEY (id, k)) PARTITION BY HASH (id)
    """)
    for n in range(4):
        world.sql(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER {n})")
    world.sql("INSERT INTO t SELECT n, 'a\"', 0 FROM generate_series(1, 4000) n; ANALYZE t")
    world.sync()
    queries, copy_out = [], snapshot.postgres.copy_out
    monkeypatch.setattr(snapshot.postgres, "copy_out", lambda *call: queries.append(call[1]) or copy_out(*call))
    world.settle("UPDATE t SET k = 'A\"' WHERE id % 10 = 0; DELETE FROM t WHERE id = 1")
    assert world.loads() == {"public.t": 1}

    def scans(node):
        below = [scan for child in node.get("Plans", ()) for scan in scans(child)]
        return [node, *below] if "Relation Name" in node else below

    [query] = queries
    [([explained],)] = world.sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")
    found = scans(explained["Plan"])
    assert {scan["Node Type"] for scan in found} == {"Index Scan"}
    assert sum(scan["Actual Loops"] for scan in found) == 401
