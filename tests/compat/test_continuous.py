"""`schedule="@continuous"` under a real Airflow."""

import os
import signal

from airflow_ddl_provider import Policy, TableOptions
from tests.support.airflow_server import AirflowServer, wait_for

DAG_FILE = """\
from datetime import timedelta
from airflow_ddl_provider import Subscription, build_dags

def write(context):
    with open({notices!r}, "a") as file:
        print(context["ddl_event"].kind, file=file)

build_dags(
    Subscription.model_validate_json({subscription!r}),
    schedule="@continuous",
    upkeep_schedule=None,
    on_event=write,
    default_args={{"duration": timedelta(hours=1)}},
)
"""


def test_one_run_copies_rows_and_starts_loads_reviews_and_notifiers_and_a_stop_loses_no_asset(make_world, tmp_path):
    world, notices = make_world(target="postgres"), tmp_path / "notices"
    world.configure(range_megabytes=0.25)
    world.settle("CREATE TABLE t (id int PRIMARY KEY)")
    world.subscribe(overrides={"public.t": TableOptions(policy=Policy(mode="on_demand"))})
    world.sql("CREATE TABLE big (id int PRIMARY KEY, a text)")
    world.sql("INSERT INTO big SELECT n, md5(n::text) FROM generate_series(1, 4000) n")
    sync = f"{world.name}_sync"
    with AirflowServer(tmp_path, triggerer=False) as airflow:
        text = DAG_FILE.format(notices=str(notices), subscription=world.subscription.model_dump_json())
        airflow.add_dags("shop.py", text, sync)
        airflow.pause(sync, False)
        [run] = wait_for(lambda: airflow.runs(sync), "a run")
        wait_for(lambda: world.states().get("public.big") == "active", "the load", run.describe)
        assert airflow.runs(f"{world.name}_reload")

        world.source.sql("ALTER TABLE t ADD a int; INSERT INTO t VALUES (1, 1)")
        wait_for(lambda: airflow.runs(f"{world.name}_review"), "the review", run.describe)
        wait_for(lambda: notices.exists() and "add_column" in notices.read_text(), "the notice", run.describe)
        with world.hook.open_ledger() as ledger:
            world.hook.approve("public.t")
            wait_for(lambda: world.target.rows("t") == [(1, 1)], "the row", run.describe)
            task = run.call("GET", "/taskInstances/sync_changes")
            assert task["state"] == "running"
            assert ledger.unemitted(world.name, 10)

            os.kill(task["pid"], signal.SIGTERM)
            run.wait_for_task("sync_changes", "success", "failed")
            events = airflow.call("GET", "/assets/events", source_task_id="sync_changes")["asset_events"]
            assert f"{world.name}.public.t" in [event["name"] for event in events], run.describe()
        wait_for(lambda: len(airflow.runs(sync)) == 2, "the next run", run.describe)
        assert run.state == "success", run.describe()
    world.forget_versions()
    world.assert_equal()
