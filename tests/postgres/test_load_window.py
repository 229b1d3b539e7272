"""Large loads that wait for `load_window`."""

from datetime import timedelta

import pytest

from airflow_ddl_provider.engine import requests
from airflow_ddl_provider.ledger import store
from airflow_ddl_provider.ledger.records import Verb
from airflow_ddl_provider.model.states import now
from tests.support.standbys import RANGE_MEGABYTES, TABLES

HOUR = timedelta(hours=1)


def window(start, end):
    """Returns a window that opens and closes so many hours from now."""
    return f"{now() + start * HOUR:%H:%M}-{now() + end * HOUR:%H:%M} UTC"


@pytest.fixture
def world(make_world):
    world = make_world(target="sqlite")
    world.configure(range_megabytes=RANGE_MEGABYTES)
    world.sql(TABLES)
    world.subscribe(load_window=window(5, 9))
    return world


def status_of(world, table="public.big"):
    return next(status for status in world.hook.status() if status.table == table)


def test_a_large_load_waits_for_the_window_unless_a_person_asks(world, monkeypatch):
    world.sync()
    world.assert_equal("small")
    waiting = status_of(world)
    assert (waiting.state, waiting.ranges_done, world.hook.pending_ranges()) == ("loading", 0, [])
    assert f"waits for the load window {world.subscription.load_window}" in waiting.reason
    assert 4 * HOUR < waiting.waits_until - now() <= 5 * HOUR
    assert waiting.unhealthy_reason(HOUR, now() + 4 * HOUR) is None
    with monkeypatch.context() as patch:
        # Once the window is open, only the time since then counts as a stall.
        patch.setattr(store, "now", lambda: waiting.waits_until)
        opened = status_of(world)
        assert opened.unhealthy_reason(HOUR, waiting.waits_until + HOUR / 2) is None
        assert "has not moved" in opened.unhealthy_reason(HOUR, waiting.waits_until + 2 * HOUR)

    # The window closes in the middle of the load.
    world.subscribe(load_window=window(-1, 1))
    first, second, *_ = world.hook.pending_ranges()
    assert world.hook.load_range(first).rows
    world.subscribe(load_window=window(5, 9))
    assert world.hook.load_range(second) is None
    world.change("UPDATE big SET n = 1 WHERE id % 100 = 0")
    with world.hook.open_ledger() as ledger:
        preview = requests.preview(ledger, world.name)
    assert Verb.RELOAD in preview.verbs(preview.session.records[first.table_uid])
    staged = []
    world.hook.reload("public.big", progress=lambda ref, _: staged.append(ref))
    world.assert_equal()
    assert second in staged and first not in staged

    # That request is used up, and a loaded table that waits is behind.
    world.change("ALTER TABLE big ALTER n TYPE bigint USING n + 1")
    assert status_of(world).unhealthy_reason(HOUR) is None
    assert "is behind by" in status_of(world).unhealthy_reason(HOUR, now() + 2 * HOUR)
    world.subscribe(load_window=window(-1, 1))
    world.settle()
    world.subscribe(load_window=window(5, 9))
    world.hook.reload("public.big")
    world.assert_equal()
    assert world.loads()["public.big"] == 3


def test_a_new_partition_does_not_get_a_waiting_table_read_whole(world):
    world.sql("""
        CREATE TABLE parts (LIKE big INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE old PARTITION OF parts FOR VALUES FROM (0) TO (5000); INSERT INTO parts TABLE big; DROP TABLE big
    """)
    world.sync()
    world.change("CREATE TABLE new PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (5000)")
    assert status_of(world, "public.parts").waits_until
    world.subscribe(load_window=window(-1, 1))
    world.hook.sync(run_loads=False)
    assert len(refs := world.hook.pending_ranges()) > 1

    # The last range ends as the window closes, and another partition comes before the load is published.
    assert all(world.hook.load_range(ref).receipt for ref in refs)
    world.subscribe(load_window=window(5, 9))
    world.change("CREATE TABLE newer PARTITION OF parts FOR VALUES FROM (6000) TO (7000)")
    assert status_of(world, "public.parts").waits_until
    world.subscribe(load_window=window(-1, 1))
    world.settle()
