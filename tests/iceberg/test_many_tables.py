"""What keeps a cycle of many small commits cheap."""

import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from airflow_ddl_provider.engine import pool
from airflow_ddl_provider.engine.context import Context

MAPPERS = """
import sys
from airflow_ddl_provider.hooks.connections import endpoint

endpoint("lake").connect().namespace_exists("public")
assert "airflow.models.dagbag" not in sys.modules
from airflow.models.pool import Pool

Pool()
assert "airflow.models.dagbag" in sys.modules
"""


@pytest.mark.slow
def test_the_sql_catalog_leaves_airflows_models_unloaded_until_one_is_used(monkeypatch, tmp_path):
    connection = {"conn_type": "iceberg", "host": f"sqlite:///{tmp_path}/catalog.db", "extra": {"type": "sql"}}
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(connection))
    done = subprocess.run([sys.executable, "-c", MAPPERS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


THREADS = """
import sys, threading
import sqlalchemy as sa
from airflow.models.pool import Pool
from airflow_ddl_provider.hooks import catalog_mappers

other, remove = threading.Thread(target=Pool), sa.event.remove

def remove_and_let_the_other_run(*listener):
    sa.event.remove = remove
    remove(*listener)
    other.start()
    other.join(0.3)

sa.event.remove = remove_and_let_the_other_run
catalog_mappers.configure()
other.join()
assert "airflow.models.dagbag" in sys.modules
"""


@pytest.mark.slow
def test_a_thread_that_uses_one_of_airflows_models_meanwhile_gets_them_all():
    done = subprocess.run([sys.executable, "-c", THREADS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class _Unconnected:
    parallel, endpoint = True, None

    def __init__(self, *_):
        pass

    def close(self):
        pass


def _staggered(items, work):
    context = Context(SimpleNamespace(max_parallel_reads=4), _Unconnected(), _Unconnected(), None, None)
    return pool.parallel_map(context, items, lambda _, item: work(item), staggered=True)


def test_quick_commits_run_one_after_another(monkeypatch):
    monkeypatch.setattr(pool, "STAGGER_SECONDS", 60)
    started = []
    seen = [(item, len(started)) for item, _ in _staggered(range(9), started.append)]
    assert seen == [(item, item + 1) for item in range(9)]


def test_slow_commits_run_at_once():
    together = threading.Barrier(4, timeout=20)
    ended = {item: outcome() for item, outcome in _staggered(range(8), lambda _: together.wait())}
    assert sorted(ended) == list(range(8))
    assert sorted(ended.values()) == [0, 0, 1, 1, 2, 2, 3, 3]
