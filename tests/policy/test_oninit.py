"""Oninit Log Ripper's schema safety. Its archive is in test_archive.py."""

import re

import pytest

from airflow_ddl_provider import Policy
from tests.policy.helpers import change, events, loads, start, state


def test_a_rename_or_a_swap_of_equally_wide_types_is_never_missed(world):
    start(world, columns="a int, b real, c int, d int", values="1, 2, 3, 4")
    change(world, "ALTER TABLE t RENAME c TO x; ALTER TABLE t RENAME d TO c; ALTER TABLE t RENAME x TO d")
    assert world.target.rows("t", "c", "d") == [(4, 3)] * 2
    change(world, "ALTER TABLE t ALTER a TYPE real, ALTER b TYPE int")
    world.assert_equal()
    assert len(events(world, "rename_column")) == len(events(world, "change_type")) == 2


def test_release_and_acquire_pause_one_table_and_bring_the_difference_with_its_rows(world):
    start(world, "t", "other")
    world.hook.suspend("public.t")
    change(world, "ALTER TABLE t ADD c int", "INSERT INTO t VALUES (3, 3, 'z', 3); DELETE FROM other WHERE id = 1")
    change(world, "DELETE FROM t WHERE id = 1")
    assert state(world) == "suspended"
    assert world.target.rows("t") == [(1, 10, "x"), (2, 10, "x")]
    world.assert_equal("other")
    world.hook.resume("public.t")
    [commit] = world.sync()
    assert (commit.reshaped, commit.written, commit.deleted) == (True, 1, 1)
    world.assert_equal()
    assert loads(world) == 1


def test_drift_that_cannot_be_reconciled_is_critical_and_stops_only_that_table(pg):
    start(pg, "t", "other")
    change(pg, "ALTER TABLE t DROP id, DROP a, DROP b", "DELETE FROM other")
    assert state(pg) == "error"
    pg.assert_equal("other")
    assert [event.table for event in events(pg) if event.severity == "critical"] == ["public.t"]


def test_a_cycle_that_dies_before_its_commit_loses_nothing(pg, monkeypatch):
    start(pg)
    pg.sql("ALTER TABLE t ADD c int; UPDATE t SET c = id")

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("airflow_ddl_provider.engine.applying.send", die)
        pg.sync()
    pg.sync()
    pg.assert_equal()
    assert loads(pg) == 1


def test_a_reload_of_all_tables_starts_clean(pg):
    start(pg, "t", "other")
    pg.target.sql("DELETE FROM t; UPDATE other SET a = 0")
    pg.hook.reload("*")
    pg.assert_equal()


def test_large_objects_and_collections_need_nothing(world):
    big = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 30000) n)"
    values = f"{big}, {big}::bytea, '{{{{1,2}},{{3,NULL}}}}', '{{\"k\": [1]}}', 0"
    start(world, columns="c text, b bytea, l int[], j jsonb, n int", values=values)
    change(world, "UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET b = b || b, l[1][1] = 9 WHERE id = 2")
    world.assert_equal()
    assert [len(b) for (b,) in world.target.rows("t", "b")] == [960_000, 1_920_000]


def test_qualifiers_of_datetimes_and_intervals_are_never_lost(pg):
    start(pg, columns="at timestamp(0), span interval day to second(1)", values="'2020-01-01', '1 day'")
    change(pg, "ALTER TABLE t ALTER at TYPE timestamp(3), ALTER span TYPE interval day to second(4)")
    pg.assert_equal()
    types = [column.type for column in pg.target.describe("t")]
    assert types == ["integer", "timestamp(3) without time zone", "interval day to second(4)"]


def test_an_idle_cycle_makes_the_same_queries_for_any_number_of_tables_and_commits_nothing(lake):
    lake.sql(f"ALTER ROLE {lake.source.role} SET log_statement = 'all'")
    log = lake.source.server._folder / "log"

    def queries_of_an_idle_cycle(*tables):
        start(lake, *tables)
        before, version = log.stat().st_size, lake.target.table("t0").metadata_location
        assert lake.sync() == []
        assert lake.target.table("t0").metadata_location == version
        lines = log.read_bytes()[before:].decode().splitlines()
        # The watch for migrations that wait for us goes by the clock, on a connection of its own.
        readers = {line.split()[3] for line in lines if re.search("LOG:.*(pg_current_snapshot|pg_logical_)", line)}
        return sum("LOG:" in line and line.split()[3] in readers for line in lines)

    assert queries_of_an_idle_cycle("t0") == queries_of_an_idle_cycle(*(f"t{n}" for n in range(1, 30))) > 0


def test_the_cycle_goes_on_while_any_table_can_and_ends_with_nothing_to_do_when_none_can(pg):
    start(pg, "t", "other", policy=Policy(incompatible="error"))
    pg.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; DELETE FROM other WHERE id = 1")
    assert [commit.table for commit in pg.sync()] == ["public.other"]
    pg.sql("ALTER TABLE other DROP CONSTRAINT other_pkey; DELETE FROM other")
    assert pg.sync() == []
    assert set(pg.states().values()) == {"error"}
