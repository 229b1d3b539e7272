"""The DAGs under a real scheduler, API server and triggerer."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from airflow_ddl_provider import Policy, TableOptions
from tests.support.airflow_server import wait_for
from tests.support.hashes import KEY, hashed
from tests.support.iceberg import IcebergTarget

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow_layer")]

EXAMPLES = Path(__file__).parents[2] / "dags"
HOSTILE = "<img src=x onerror=alert(1)>{{7+7}}```"


def green(run):
    assert run.wait().state == "success", run.describe()
    return run


def first_run(airflow, dag_id):
    return wait_for(lambda: airflow.runs(dag_id), f"a run of {dag_id}")[0]


def answer(run, option):
    run.call("PATCH", "/taskInstances/approval/-1/hitlDetails", {"chosen_options": [option]})
    return run


def create(world, *tables):
    for table in tables:
        world.sql(f'CREATE TABLE "{table}" (id int PRIMARY KEY, a text); INSERT INTO "{table}" VALUES (1, \'one\')')


def create_big(world):
    world.sql("CREATE TABLE big AS SELECT id, md5(id::text) AS a FROM generate_series(1, 15000) AS id")
    world.sql("ALTER TABLE big ADD PRIMARY KEY (id); ANALYZE big")


def columns(world, table):
    return [column.name for column in world.target.describe(table)]


def test_a_sync_loads_follows_a_migration_and_is_reloaded_through_the_api(airflow, pg, deploy, statsd, tmp_path):
    create(pg, "small")
    create_big(pg)
    notices = tmp_path / "notices"
    deploy(f"""
        from airflow.providers.openlineage.utils.selective_enable import enable_lineage
        from airflow.sdk import BaseNotifier

        class Writer(BaseNotifier):
            template_fields = ("text",)
            text = "{{{{ ddl_event.table }}}} {{{{ ddl_event.kind }}}} {{{{ ddl_event.id }}}}"

            def notify(self, context):
                with open({str(notices)!r}, "a") as file:
                    print(self.text, file=file)

        def fail_once(context):
            if context["ti"].map_index == 1 and context["ti"].try_number == 1:
                raise RuntimeError("the worker was lost")

        arguments = {{"pre_execute": fail_once, "retry_delay": timedelta(0)}}
        dags = build_dags(sub, schedule=None, upkeep_schedule=None, on_event=Writer(), default_args=arguments)
        enable_lineage(dags.sync.get_task("apply_ddl"))
    """)
    sync, reload = f"{pg.name}_sync", f"{pg.name}_reload"

    green(airflow.trigger(sync))
    load = green(first_run(airflow, reload))
    tries = {t["map_index"]: t["try_number"] for t in load.call("GET", "/taskInstances")["task_instances"]}
    assert tries == {-1: 1, 0: 1, 1: 2}
    assert load.log("load_range").count("is staged") > 2, "the ranges were to be grouped into two tasks"
    pg.assert_equal()

    pg.sql("ALTER TABLE small ADD b int DEFAULT 7; ALTER TABLE small RENAME a TO c; DELETE FROM big WHERE id < 4")
    run = green(airflow.trigger(sync))
    pg.assert_equal()
    assert columns(pg, "small") == ["id", "c", "b"]
    assert {task for task, state in run.tasks().items() if state == "skipped"} == {
        "request_review",
        "mark_refresh_required",
        "mark_error",
    }
    story = run.log("detect_drift")
    assert "public.small: drift: " in story and "the plan is to alter" in story and "ALTER TABLE" in story
    assert len(airflow.runs(reload)) == 1
    links = run.call("GET", "/taskInstances/apply_ddl/links")["extra_links"]
    assert links == {"Replication": f"{airflow.url}/ddl/open#/{pg.name}"}

    green(airflow.trigger(reload, {"tables": [" public.sm* ", ""]}))
    pg.assert_equal()
    assert pg.loads() == {"public.small": 2, "public.big": 1}
    assert [event.actor for event in pg.hook.events() if event.kind == "reload"] == ["admin"]

    kinds = ("state", "create_table", "add_column", "rename_column")
    told = [f"{event.table} {event.kind} {event.id}" for event in pg.hook.events() if event.kind in kinds]
    assert sorted(notices.read_text().splitlines()) == sorted(told)
    assert any("add_column" in line for line in told)

    assert sum(statsd.values(f"ddl.{pg.name}.rows_written")) >= 15001
    assert statsd.values(f"ddl.{pg.name}.rows_deleted") == [3]
    assert statsd.values(f"ddl.{pg.name}.tables.active")[-1] == 2
    assert 1 in statsd.values(f"ddl.{pg.name}.tables.loading")
    assert statsd.values(f"ddl.{pg.name}.lag_seconds") and statsd.values(f"ddl.{pg.name}.retained_log_bytes")

    events = map(json.loads, (airflow.home / "lineage.json").read_text().splitlines())
    last = [e for e in events if e["job"]["name"] == f"{sync}.apply_ddl" and e["eventType"] == "COMPLETE"][-1]
    [read], [written] = last["inputs"], last["outputs"]
    assert read["namespace"] == f"postgres://127.0.0.1:{pg.source.server.port}"
    assert (read["name"], written["name"]) == (f"{pg.source.database}.public.small", "public.small")
    for dataset in (read, written):
        assert [field["name"] for field in dataset["facets"]["schema"]["fields"]] == ["id", "c", "b"]


def test_owed_loads_get_one_run_at_a_time_and_another_after_a_failure(airflow, pg, deploy):
    create_big(pg)
    pg.hook.sync(run_loads=False)
    deploy("""
        with DAG(f"{sub.name}_sync"):
            StartLoadsOperator(task_id="start_loads", subscription=sub)
        with DAG(f"{sub.name}_reload", is_paused_upon_creation=False):
            TableStateSensor(task_id="endless", subscription=sub, states="dropped")
    """)
    sync, reload = f"{pg.name}_sync", f"{pg.name}_reload"
    for runs in (1, 1, 2):
        if runs == 2:
            first_run(airflow, reload).call("PATCH", body={"state": "failed"})
        green(airflow.trigger(sync))
        assert len(airflow.runs(reload)) == runs
    airflow.pause(reload)
    assert f"{reload} is paused. Unpause it." in airflow.run(sync).describe()


def test_a_load_that_waits_for_its_window_starts_no_run_until_a_person_asks(airflow, pg, deploy):
    create_big(pg)
    opens = datetime.now(UTC) + timedelta(hours=5)
    pg.subscribe(load_window=f"{opens:%H}:00-{opens:%H}:30 UTC")
    deploy("""
        with DAG(f"{sub.name}_sync"):
            (
                SyncOperator(task_id="sync_changes", subscription=sub)
                >> StartLoadsOperator(task_id="start_loads", subscription=sub)
                >> CheckHealthOperator(task_id="check_health", subscription=sub)
            )
        with DAG(f"{sub.name}_reload", is_paused_upon_creation=False):
            ReloadOperator(task_id="reload", subscription=sub, tables="public.big")
    """)
    green(airflow.trigger(f"{pg.name}_sync"))
    assert "waits for the load window" in pg.reason("big")
    assert airflow.runs(f"{pg.name}_reload") == []
    green(airflow.trigger(f"{pg.name}_reload"))
    pg.assert_equal()


def test_a_downstream_dag_starts_only_for_a_changed_table_while_another_is_in_error(airflow, pg, deploy):
    create(pg, "changed", "unchanged", "broken", "stale")
    policies = {"public.broken": Policy.data_gate(), "public.stale": Policy(mode="off")}
    pg.subscribe(overrides={table: TableOptions(policy=policy) for table, policy in policies.items()})
    pg.sync()
    deploy("""
        build_dags(sub, schedule=None, upkeep_schedule=None)
        assets = assets_of(sub)
        schedules = {name: assets.table(f"public.{name}") for name in ("changed", "unchanged")}
        for name, schedule in (schedules | {"cycle": assets.cycle, "any": assets.any_table}).items():
            with DAG(f"{sub.name}_on_{name}", schedule=schedule, is_paused_upon_creation=False):
                EmptyOperator(task_id="nothing")
        with DAG(f"{sub.name}_one_task"):
            SyncOperator(task_id="sync", subscription=sub, post_execute=die_once, retries=1, retry_delay=timedelta(0))
    """)

    def started():
        return {name: len(airflow.runs(f"{pg.name}_on_{name}")) for name in ("changed", "unchanged", "cycle", "any")}

    # The first load was not made by a task, and the first try is killed with the Assets in hand.
    assert green(airflow.trigger(f"{pg.name}_one_task")).call("GET", "/taskInstances/sync")["try_number"] == 2
    wait_for(lambda: set(started().values()) == {1}, "a run of each downstream DAG", started)

    pg.sql("UPDATE changed SET a = 'new'; ALTER TABLE broken DROP a; ALTER TABLE stale ADD b int")
    run = airflow.run(f"{pg.name}_sync")
    assert [task for task, state in run.tasks().items() if state == "failed"] == ["check_health"]
    assert run.tasks()["mark_error"] == run.tasks()["mark_refresh_required"] == "success"
    assert run.state == "failed"
    assert "public.broken is error: The policy forbids" in run.log("check_health")
    assert "public.stale is refresh_required" in run.log("check_health")
    wait_for(lambda: started() == {"changed": 2, "unchanged": 1, "cycle": 2, "any": 2}, "the second runs", started)
    events = airflow.call("GET", "/assets/events", source_run_id=run.run_id)["asset_events"]
    assert sorted(event["name"] for event in events) == [f"{pg.name}.cycle", f"{pg.name}.public.changed"]


def test_a_run_that_did_not_do_its_work_is_red(airflow, pg, deploy):
    create(pg, "t")
    pg.sync()
    deploy("""
        from airflow.sdk.exceptions import AirflowSkipException

        def skip(context):
            raise AirflowSkipException

        build_dags(sub, schedule=None, upkeep_schedule=None)
        with DAG(f"{sub.name}_skipping"):
            sync = SyncOperator(task_id="sync", subscription=sub, pre_execute=skip)
            sync >> CheckHealthOperator(task_id="check_health", subscription=sub)
    """)
    reload = airflow.trigger(f"{pg.name}_reload", {"tables": ["public.nothing"]})
    skipping = airflow.trigger(f"{pg.name}_skipping")
    assert reload.wait().state == skipping.wait().state == "failed"
    assert "has no table public.nothing" in reload.log("plan_load")
    assert "did not run its cycle" in skipping.log("check_health")

    pg.sql(f"ALTER ROLE {pg.source.role} PASSWORD 'another'")
    run = airflow.run(f"{pg.name}_sync")
    assert run.state == run.tasks()["sync_changes"] == "failed"
    assert pg.states() == {"public.t": "active"}, "no table's state was to make the run red"
    assert "Task sync_changes failed" in run.log("check_health")
    log = run.log("sync_changes")
    assert f"Connection {pg.name}_source cannot connect" in log
    assert "OperationalError" not in log and pg.source.connection["password"] not in log


def test_rows_are_erased_and_airflow_keeps_no_key(airflow, pg, deploy, tmp_path):
    pg.sql("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('ANN-1'), ('BOB-2'), ('1.10'), ('1.1')")
    pg.sync()
    pg.sql("DELETE FROM t")
    (keys := tmp_path / "keys.txt").write_text("ANN-1 CAT-3")
    deploy(
        f"""
        from pathlib import Path
        from airflow.sdk import task

        macros = {{"asked": lambda: Path({str(keys)!r}).read_text().split()}}
        with DAG(f"{{sub.name}}_erase", user_defined_macros=macros):
            listed = EraseOperator(task_id="listed", subscription=sub, table="public.t", keys="{{{{ asked() }}}}")
            found = task(lambda: ["1.10"], task_id="find")()
            listed >> EraseOperator(task_id="found", subscription=sub, table="public.t", keys=found)
        """,
        wait_for=f"{pg.name}_erase",
    )
    run = green(airflow.run(f"{pg.name}_erase"))
    assert pg.target.rows("t") == [("1.1",), ("BOB-2",)]
    assert "These keys match no row, counted from 1: 2." in run.log("listed")
    stored = b"".join(path.read_bytes() for path in airflow.home.rglob("*") if path.is_file())
    stored += str(run.call("GET", "/taskInstances/listed")).encode()
    assert b"Rows removed: 1." in stored and b"ANN-1" not in stored and b"CAT-3" not in stored


def test_upkeep_frees_the_log_while_the_sync_is_paused_and_repairs_what_differs(airflow, pg, deploy):
    create(pg, "t", "tampered")
    deploy()
    upkeep = f"{pg.name}_upkeep"
    slot = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE database = current_database()"
    green(airflow.trigger(upkeep))
    assert pg.sql(slot, ["0/0"]) == [], "upkeep made a slot for a subscription that never ran"

    pg.sync()
    assert [result.ok for result in pg.hook.verify("public.t")] == [True]
    pg.target.table("tampered").delete()
    pg.sql("INSERT INTO t VALUES (2, 'two')")
    [(position,)] = pg.sql("SELECT pg_current_wal_lsn()::text")
    assert pg.sql(slot, [position]) == [(False,)]
    assert airflow.call("GET", f"/dags/{pg.name}_sync")["is_paused"]

    run = green(airflow.trigger(upkeep))
    assert pg.sql(slot, [position]) == [(True,)]
    assert pg.target.rows("t") == [(1, "one")]
    assert "public.tampered: Repaired, and checked again. 1 row differed" in run.log("verify")
    pg.assert_equal("tampered")

    green(airflow.trigger(f"{pg.name}_sync"))
    pg.assert_equal()
    assert pg.loads()["public.t"] == 1


def test_each_plan_is_asked_about_once_and_any_decision_settles_its_request(airflow, pg, deploy):
    asking = [HOSTILE, "refused", "elsewhere", "overtaken"]
    create(pg, "free", *asking)
    create(pg, "careful")
    overrides = {f"public.{name}": TableOptions(policy=Policy(mode="on_demand")) for name in asking}
    pg.subscribe(overrides=overrides | {"public.careful": TableOptions(policy=Policy(add="review"))})
    pg.sync()
    deploy("""
        dags = build_dags(sub, schedule=None, upkeep_schedule=None)
        dags.review.get_task("approval").poke_interval = 1
    """)
    sync, review = f"{pg.name}_sync", f"{pg.name}_review"

    def requests():
        """Each table's runs of the review DAG, once all of them have asked."""
        found = {}
        for run in airflow.runs(review):
            run.wait_for_task("approval", "deferred", "success", "skipped", "failed")
            detail = run.call("GET", "/taskInstances/approval/-1/hitlDetails")
            found.setdefault(detail["subject"].removeprefix("Schema change of public."), []).append((run, detail))
        return found

    for name in ["free", *asking]:
        pg.sql(f'ALTER TABLE "{name}" ADD b int')
    pg.sql("ALTER TABLE careful ADD tier int DEFAULT 5, ADD ssn text")
    tier, ssn = (f"New column {name} of public.careful" for name in ("tier", "ssn"))
    green(airflow.trigger(sync))
    pg.assert_equal("free")
    asked = requests()
    assert {name: len(runs) for name, runs in asked.items()} == dict.fromkeys([*asking, tier, ssn], 1)
    run = {name: runs[0][0] for name, runs in asked.items()}
    shown = MarkdownIt().render(asked[HOSTILE][0][1]["body"])
    assert "public.&lt;img src=x onerror=alert(1)&gt;{{7+7}}```" in shown and "<img" not in shown
    assert "ADD COLUMN" in shown

    # One by one: a decision that finds the lease taken waits for the next cycle.
    for name, option in {HOSTILE: "Approve", "refused": "Reject", tier: "Approve"}.items():
        green(answer(run[name], option))
    pg.hook.approve("public.elsewhere")
    pg.hook.reject("public.careful", columns=["ssn"])
    for name in (HOSTILE, "refused", "elsewhere", tier, ssn):
        assert green(run[name]).tasks() == {"approval": "success", "record_decision": "success"}
    assert requests()["elsewhere"][0][1]["chosen_options"] == ["Approve"]
    decisions = [(e.table, e.kind, e.actor) for e in pg.hook.events() if e.kind in ("approve", "reject")]
    assert sorted(decisions) == [
        (f"public.{HOSTILE}", "approve", "admin"),
        ("public.elsewhere", "approve", pg.hook.actor),
        ("public.refused", "reject", "admin"),
    ]
    assert pg.states()["public.refused"] == "suspended"
    answers = [(e.kind, e.actor) for e in pg.hook.events() if e.kind in ("column_admitted", "column_rejected")]
    assert answers == [("column_admitted", "admin"), ("column_rejected", pg.hook.actor)]
    pg.hook.sync(only="public.careful")
    assert pg.target.rows("careful") == [(1, "one", 5)]

    pg.hook.resume("public.refused")
    green(airflow.trigger(sync))
    pg.assert_equal(f"public.{HOSTILE}", "elsewhere")
    assert {name: len(runs) for name, runs in requests().items()} == dict.fromkeys(asked, 1) | {"refused": 2}

    pg.sql("ALTER TABLE overtaken ADD c int; ALTER TABLE refused DROP b")
    pg.sync()
    assert green(run["overtaken"]).tasks()["approval"] == "skipped"
    assert green(requests()["refused"][1][0]).tasks()["approval"] == "skipped"
    assert columns(pg, "overtaken") == ["id", "a"]


def test_a_plan_is_asked_about_again_when_a_worker_is_lost_with_the_answer(airflow, pg, deploy):
    create(pg, "t")
    pg.subscribe(policy=Policy(mode="on_demand"))
    pg.sync()
    pg.sql("ALTER TABLE t ADD b int")
    deploy("""
        dags = build_dags(sub, schedule=None, upkeep_schedule=None, default_args={"retry_delay": timedelta(0)})
        for task in dags.review.tasks:
            task._post_execute_hook = die_once
        with DAG(f"{sub.name}_ask"):
            RequestReviewOperator(task_id="ask", subscription=sub)
    """)
    green(airflow.trigger(f"{pg.name}_ask"))
    [run] = airflow.runs(f"{pg.name}_review")
    run.wait_for_task("approval", "deferred", "failed")
    answer(run, "Reject")
    wait_for(lambda: run.call("GET", "/taskInstances/approval")["try_number"] == 2, "a second try", run.describe)
    run.wait_for_task("approval", "deferred", "failed")
    assert not run.call("GET", "/taskInstances/approval/-1/hitlDetails")["response_received"]
    green(answer(run, "Approve"))
    assert run.call("GET", "/taskInstances/record_decision")["try_number"] == 2
    assert [(e.kind, e.actor) for e in pg.hook.events() if e.kind in ("approve", "reject")] == [("approve", "admin")]
    pg.sync()
    pg.assert_equal()


def test_each_sensor_defers_and_resumes(airflow, pg, deploy):
    create(pg, "t")
    pg.sync()
    dag_id = f"{pg.name}_sensors"
    code = """
        with DAG(f"{sub.name}_sensors", default_args={"poke_interval": 1}):
            SchemaDriftSensor(task_id="drift", subscription=sub)
            CaughtUpSensor(task_id="caught_up", subscription=sub)
            TableStateSensor(task_id="state", subscription=sub, tables="public.t", states="suspended")
    """
    deploy(code, wait_for=dag_id)
    run = airflow.trigger(dag_id)
    waiting = dict.fromkeys(["drift", "caught_up", "state"], "deferred")
    for task in waiting:
        run.wait_for_task(task, "deferred", "success", "failed")
    assert run.tasks() == waiting, run.describe()

    for task, cause in {
        "drift": lambda: pg.sql("ALTER TABLE t ADD b int"),
        "caught_up": pg.sync,
        "state": lambda: pg.hook.suspend("public.t"),
    }.items():
        cause()
        run.wait_for_task(task, "success", "failed")
        waiting[task] = "success"
        assert run.tasks() == waiting, run.describe()
        assert run.call("GET", f"/taskInstances/{task}/xcomEntries/return_value")["value"] == ["public.t"]


@pytest.mark.parametrize("pg_target", ["postgres"])
def test_every_example_runs(airflow, pg, tmp_path):
    warehouse, pg.target = pg.target, IcebergTarget("lake", tmp_path, None)
    airflow.add_connection("warehouse", warehouse.connection)
    # Here echo shows the command. tests/compat/test_dbt.py runs that command with the real dbt.
    airflow.call("POST", "/variables", {"key": "dbt_executable", "value": "echo"})
    create(pg, "orders", "products", "payments", "tmp_import")
    pg.sql("CREATE TABLE users (id int PRIMARY KEY, password_hash text); INSERT INTO users VALUES (1, 'x')")
    airflow.add_connection("shop_db", pg.source.connection)
    airflow.add_connection("lake", pg.target.connection)
    examples = {"plain_sync": "shop", "approval": "billing", "data_gate_cycle": "gate", "downstream": "sales"}
    examples |= {"dbt_build": "analytics", "careful": "careful"}
    pg.sql("CREATE TABLE customers (id int PRIMARY KEY, email text, opted_out bool)")
    pg.sql("INSERT INTO customers VALUES (1, 'a@x', false), (2, 'b@x', true), (3, 'c@x', false)")
    airflow.add_connection("pepper", {"conn_type": "generic", "password": KEY})
    assert {path.stem for path in EXAMPLES.glob("*.py")} == set(examples)
    for name in examples:
        # The clock must not start runs of its own in between.
        text = (EXAMPLES / f"{name}.py").read_text().replace('schedule="*/5 * * * *"', "schedule=None")
        airflow.add_dags(f"{name}.py", text)
    airflow.wait_for_dags(*(f"{name}_sync" for name in examples.values()))
    airflow.pause("sales_report", False)
    airflow.pause("analytics_dbt", False)
    for name in ("shop", "billing", "gate", "analytics", "careful"):
        green(first_run(airflow, f"{name}_upkeep"))

    runs = {name: airflow.trigger(f"{name}_sync") for name in examples.values()}
    for name, run in runs.items():
        green(run)
        copy = warehouse.rows("raw_shop.orders") if name == "analytics" else pg.target.rows(f"{name}.orders")
        assert [row[:2] for row in copy] == [(1, "one")]
    assert columns(pg, "shop.users") == ["id"] and "shop.tmp_import" not in pg.target.tables()
    assert pg.target.rows("careful.customers", "email") == sorted([(hashed("a@x"),), (hashed("c@x"),)])
    pg.sql("DELETE FROM customers WHERE id = 3")
    green(airflow.trigger("careful_erase", {"ids": [3]}))
    assert pg.target.rows("careful.customers", "id") == [(1,)] and columns(pg, "careful.users") == ["id"]
    assert "For the team: public.payments: Now active" in runs["billing"].log("apply_ddl")

    report = first_run(airflow, "sales_report")
    report.wait_for_task("caught_up", "deferred", "failed")
    later = [airflow.trigger("sales_sync"), airflow.trigger("gate_reload", {"tables": ["public.orders"]})]
    for run in (*later, report):
        green(run)
    assert "Reporting on sales.orders" in report.log("report")
    green(dbt := first_run(airflow, "analytics_dbt"))
    assert "build --project-dir /opt/dbt/shop --select source:raw_shop+" in dbt.log("dbt_build")
