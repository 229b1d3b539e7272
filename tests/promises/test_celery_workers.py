"""A load across two Celery workers that share only the ledger and the target, one of which is lost midway."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from itertools import count

import psutil
import pytest

from tests.support.airflow_server import AirflowServer, wait_for
from tests.support.servers import free_port

DAG_FILE = """
import os, time
from datetime import timedelta
from pathlib import Path

from airflow_ddl_provider import Subscription, build_dags


def watch_the_staging(context):
    # The first range stops once it is in the target, before the ledger hears of it, for the test to kill its worker.
    from airflow_ddl_provider.targets.iceberg.target import IcebergTarget

    stage = IcebergTarget.stage

    def staged(target, handle, layout, number, rows):
        receipt, marks = stage(target, handle, layout, number, rows), Path(os.environ["MARKS"])
        (marks / f"{{os.environ['WORKER']}}-staged-{{number}}").touch()
        if number == 0 and context["ti"].try_number == 1:
            time.sleep(3600)
        return receipt

    IcebergTarget.stage = staged


shop = Subscription.model_validate_json({subscription!r})
build_dags(shop, schedule=None, upkeep_schedule=None, default_args={{
    "pre_execute": watch_the_staging, "retries": 3, "retry_delay": timedelta(seconds=1)}})
"""


def start(stack, command, environment, log):
    output = stack.enter_context(log.open("ab"))
    process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, cwd=log.parent)
    stack.callback(kill, process)
    return process


def kill(process):
    if process.poll() is None:
        family = psutil.Process(process.pid).children(recursive=True)
        for member in (process, *family):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def age_heartbeat(airflow):
    """Of the first range's first try, while that counts as running. A short time-out might hit living tasks too."""
    with airflow.database.connect() as database:
        return database.execute(
            "UPDATE task_instance SET last_heartbeat_at = '2000-01-01 00:00:00.000000' "
            "WHERE map_index = 0 AND try_number = 1 AND state = 'running'"
        ).rowcount


@pytest.mark.long
def test_a_load_on_two_workers_ends_equal_though_one_is_lost(make_world, tmp_path):
    if not (redis := shutil.which("redis-server")):
        pytest.skip("Redis is not installed (Debian: apt-get install redis-server)")
    world = make_world(target="iceberg", ledger="postgres")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, n FROM generate_series(1, 20000) n")
    world.configure(range_megabytes=0.35)
    marks, port, stop = tmp_path / "marks", free_port(), threading.Event()
    marks.mkdir()
    settings = {
        "MARKS": str(marks),
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}/0",
        "AIRFLOW__CELERY__RESULT_BACKEND": f"redis://127.0.0.1:{port}/1",
        "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
    }

    def write():
        with world.source.connect() as connection:
            for n in count(1):
                connection.execute(f"UPDATE t SET v = 'new' WHERE id = {n * 37 % 20000}; INSERT INTO t VALUES ({-n})")
                connection.execute(f"DELETE FROM t WHERE id = {n * 101 % 20000}")
                if stop.wait(0.1):
                    return

    with ExitStack() as stack:
        start(
            stack, [redis, "--bind", "127.0.0.1", "--port", str(port), "--save", ""], os.environ, tmp_path / "redis.log"
        )
        airflow = stack.enter_context(AirflowServer(tmp_path, settings, triggerer=False))
        workers = {}
        for name in ("one", "two"):
            (tmp_path / name).mkdir()
            own = {"WORKER": name, "TMPDIR": str(tmp_path / name)}
            options = ["--skip-serve-logs", "--concurrency", "1", "-H", name, "--pid", tmp_path / f"{name}.pid"]
            command = [sys.executable, "-m", "airflow", "celery", "worker", "--without-mingle", *options]
            workers[name] = start(stack, command, airflow.environment | own, airflow.home / f"worker-{name}.log")
        subscription = world.subscribe()
        airflow.add_dags(
            "shop.py", DAG_FILE.format(subscription=subscription.model_dump_json()), f"{world.name}_reload"
        )
        writer = threading.Thread(target=write)
        writer.start()
        stack.callback(writer.join)
        stack.callback(stop.set)
        run = airflow.trigger(f"{world.name}_reload", {"tables": ["public.t"]})
        [first] = wait_for(lambda: list(marks.glob("*-staged-0")), "the first range", run.describe)
        kill(workers[first.name.partition("-")[0]])
        wait_for(lambda: not age_heartbeat(airflow), "the scheduler to give the task up", run.describe)
        assert run.wait().state == "success", run.describe()
    assert {mark.name.partition("-")[0] for mark in marks.iterdir()} == {"one", "two"}
    assert world.loads() == {"public.t": 1}
    world.sync()
    world.assert_equal()
    assert world.loads() == {"public.t": 1}
