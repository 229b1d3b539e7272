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


def press(airflow, world, button, table):
    """Sends what the page sends for a button, and returns what the page says once that has worked."""
    with world.hook.open_ledger() as ledger:
        [record] = [record for record in ledger.preview(world.name).records.values() if record.name == table]
    path, shown = f"/ddl/subscriptions/{world.name}/{button}", record.plan.digest if button == "approve" else ""
    with airflow.client("admin") as client:
        assert table in client.get("/ddl/overview", params={"subscription": world.name}).text
        pressed = client.post(path, json={"tables": {record.uid: shown}}).raise_for_status().json()
        asked = {"tables": [record.uid], "after": pressed["after"]}
        if pressed["dag_id"]:
            run = airflow.run(pressed["dag_id"], pressed["conf"])
            assert run.state == "success", run.describe()

        def outcome():
            return client.post(f"{path}/outcome", json=asked).raise_for_status().json()

        wait_for(lambda: outcome()["tone"] == "good", f"the outcome of {button}", lambda: str(outcome()))
        return outcome()["message"]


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
            assert "has run" in press(airflow, world, "approve", "public.t")
            assert world.target.rows("t") == [(1, 1)]
            assert "Suspended" in press(airflow, world, "suspend", "public.t")
            world.source.sql("INSERT INTO t VALUES (2, 2); DELETE FROM big WHERE id = 1")
            wait_for(lambda: (1,) not in world.target.rows("big", "id"), "the other table's change", run.describe)
            assert world.target.rows("t") == [(1, 1)]
            assert "Resumed" in press(airflow, world, "resume", "public.t")
            assert "Reloaded" in press(airflow, world, "reload", "public.big")
            assert world.loads()["public.big"] == 2 and len(world.target.rows("t")) == 2
            # The reload's task has emitted the Assets that were owed so far.
            world.source.sql("INSERT INTO t VALUES (3, 3)")
            wait_for(lambda: ledger.unemitted(world.name, 10), "an Asset to be owed", run.describe)
            task = run.call("GET", "/taskInstances/sync_changes")
            assert task["state"] == "running"

            os.kill(task["pid"], signal.SIGTERM)
            run.wait_for_task("sync_changes", "success", "failed")
            events = airflow.call("GET", "/assets/events", source_task_id="sync_changes")["asset_events"]
            assert f"{world.name}.public.t" in [event["name"] for event in events], run.describe()
        wait_for(lambda: len(airflow.runs(sync)) == 2, "the next run", run.describe)
        assert run.state == "success", run.describe()
    world.forget_versions()
    world.assert_equal()
