"""What a cycle costs the source follows the subscribed tables' changes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_ddl_provider.sources.postgres import log, pieces, plugins, snapshot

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
    monkeypatch.setattr(log, "ADVICE_BYTES", 100_000)
    peeks, peek = [], log.LogReader._peek

    def recorded(self, *bounds):
        peeks.append((yield from peek(self, *bounds)))
        return peeks[-1]

    monkeypatch.setattr(log.LogReader, "_peek", recorded)
    for name in ("SMALLEST_BYTES", "USUAL_BYTES"):
        monkeypatch.setattr(pieces, name, 100_000)
    monkeypatch.setattr(pieces, "counters", lambda connection: [])
    for cycle in range(2):
        for n in range(20):
            # One transaction is longer than a piece.
            world.sql(f"{NOISE.format(700 if n == 9 else 100)}; INSERT INTO {names[n % 4]} VALUES ({20 * cycle + n})")
        world.settle()
    assert set(world.loads().values()) == {1}
    assert not [entry for entry in received if b"noise" in entry or b"hush" in entry]
    assert sum(peeks) > 5_000 and max(peeks) < 1_500
    assert sum("A publication" in event.message for event in world.hook.events()) == 1


def end_session(world, pid, close):
    """Ends a session, which makes it report its counts."""
    close()
    world.source.server.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = %s", pid)


@pytest.fixture
def peeks(world, monkeypatch):
    """Each peek's number of entries."""
    world.sql("""
        CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE noise (v text, plain text);
        ALTER TABLE noise ALTER plain SET STORAGE EXTERNAL
    """)
    end_session(world, world.sql("SELECT pg_backend_pid()")[0][0], world.source.reconnect)
    world.subscribe(exclude=["public.noise"])
    world.sync()
    monkeypatch.setattr(pieces, "SMALLEST_BYTES", 200_000)
    found, peek = [], log.LogReader._peek

    def recorded(self, piece):
        found.append((yield from peek(self, piece)))
        return found[-1]

    monkeypatch.setattr(log.LogReader, "_peek", recorded)
    return found


def test_a_backlog_behind_an_open_transaction_is_read_in_linear_time(target_kind):
    done = read = 0
    while done < 100 << 30:
        done += pieces.stretch(done)
        read += done
    assert read < 20 * done


def test_a_server_without_statistics_is_not_asked_for_them_in_every_cycle(world, monkeypatch):
    asked = []
    monkeypatch.setattr(pieces, "counters", lambda connection: asked.append(connection) or [])
    # Other databases of the server write to the same log.
    monkeypatch.setattr(pieces, "SMALLEST_BYTES", 1 << 40)
    world.settle("CREATE TABLE t (id int PRIMARY KEY)")
    for n in range(2):
        world.settle(f"INSERT INTO t VALUES ({n})")
    assert len(asked) == 1


def test_a_long_log_with_few_changes_is_read_in_one_peek(world, peeks):
    with world.source.server.connect() as other:
        other.execute("SELECT FROM pg_logical_emit_message(true, 'other', repeat('x', 2000000))")
    world.settle("INSERT INTO t VALUES (1)")
    assert len(peeks) == 1


@pytest.mark.parametrize("ending", [None, "SELECT", "DROP TABLE noise"])
def test_toasted_values_are_read_in_pieces_whether_or_not_they_are_reported(world, peeks, monkeypatch, ending):
    monkeypatch.setattr(pieces, "USUAL_BYTES", 200_000)
    loop = """DO $$ BEGIN FOR n IN 1..40 LOOP
        INSERT INTO noise VALUES ('', repeat('x', 150000)); INSERT INTO t VALUES (n); COMMIT;
    END LOOP; PERFORM pg_advisory_lock(1); END $$"""
    server, database = world.source.server, world.source.database
    with world.source.connect() as writer, ThreadPoolExecutor() as pool, world.source.connect() as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        pid, writing = writer.info.backend_pid, pool.submit(writer.execute, loop)
        server.wait_for("SELECT count(*) = 40 FROM t", database=database)
        if ending:
            holder.close()
            writing.result().execute(ending)
            end_session(world, pid, writer.close)
        world.settle()
    assert len(peeks) >= 20


def test_old_rows_with_toasted_values_are_read_in_pieces(world, peeks):
    def write(statements):
        writer = world.source.connect()
        writer.execute(statements)
        end_session(world, writer.info.backend_pid, writer.close)
        peeks.clear()
        world.settle()

    write("ALTER TABLE noise REPLICA IDENTITY FULL; INSERT INTO noise VALUES ('', repeat('x', 300000))")
    # Each update logs the old row whole, and writes nothing to the TOAST table.
    write("DO $$ BEGIN FOR n IN 1..20 LOOP UPDATE noise SET v = n; INSERT INTO t VALUES (n); COMMIT; END LOOP; END $$")
    assert len(peeks) >= 5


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
