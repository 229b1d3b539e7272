"""What happens when a DAG file is read."""

import inspect
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from airflow_ddl_provider import Subscription, assets_of, build_dags, operators, sensors

ROOT = Path(__file__).parents[2]
SHOP = Subscription(name="shop", source_conn_id="db", target_conn_id="lake", tables=["public.*"], exclude=["*.tmp_*"])

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import LazyDeserializedDAG

before, connections = set(sys.modules), []
sys.addaudithook(lambda event, _: event in ("socket.connect", "sqlite3.connect") and connections.append(event))
bag = DagBag(sys.argv[1], safe_mode=True)
print(json.dumps({
    "errors": bag.import_errors,
    "connections": connections,
    "imported": sorted({name.partition(".")[0] for name in set(sys.modules) - before}),
    "dags": {dag_id: LazyDeserializedDAG.from_dag(dag).hash for dag_id, dag in bag.dags.items()},
}))
"""


def parse(folder, hash_seed="0"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    done = subprocess.run([sys.executable, "-c", PARSE, folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
def test_the_examples_are_found_with_no_connection_and_no_driver():
    found = parse(ROOT / "dags")
    assert found["errors"] == {} and found["connections"] == []
    kinds = ("sync", "reload", "review", "upkeep")
    built = {f"{name}_{dag}" for name in ("shop", "billing", "analytics", "careful") for dag in kinds}
    built |= {"analytics_dbt", "careful_erase"}
    assert set(found["dags"]) == built | {"gate_sync", "gate_reload", "gate_upkeep", "sales_sync", "sales_report"}
    assert "airflow_ddl_provider" in found["imported"]
    assert not {"pyarrow", "pyiceberg", "psycopg", "psycopg2", "MySQLdb", "ibm_db"} & set(found["imported"])


@pytest.mark.slow
def test_parsing_again_makes_no_new_dag_version(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from airflow_ddl_provider import Policy, Subscription, build_dags\n"
        "connections = {'source_conn_id': 'db', 'target_conn_id': 'lake'}\n"
        "shop = Subscription(name='shop', tables=['public.*'], policy=Policy.data_gate(), **connections)\n"
        "build_dags(shop, on_event=lambda context: None, tags=['a', 'b'])\n"
    )
    first, second = parse(tmp_path, "1")["dags"], parse(tmp_path, "2")["dags"]
    assert len(first) == 4 and first == second


def test_dag_arguments_reach_the_dags_that_they_are_meant_for():
    start, limit = datetime(2030, 1, 1, tzinfo=UTC), timedelta(minutes=9)
    arguments = {"start_date": start, "dagrun_timeout": limit, "is_paused_upon_creation": True, "tags": ["team"]}
    dags = build_dags(SHOP, schedule="@daily", default_args={"retries": 7, "execution_timeout": limit}, **arguments)
    assert [(dag.start_date, dag.dagrun_timeout) for dag in dags] == [(start, limit)] + [(None, None)] * 3
    assert [dag.is_paused_upon_creation for dag in dags] == [True, False, False, False]
    assert [dag.schedule for dag in dags] == ["@daily", None, None, timedelta(hours=1)]
    assert all(set(dag.tags) == {"ddl", "team"} for dag in dags)
    assert {task.retries for dag in dags for task in dag.tasks} == {7}
    retried = {task.task_id: task.retries for dag in build_dags(SHOP) for task in dag.tasks if task.retries}
    assert retried == {"load_range": 2, "approval": 2, "record_decision": 2}
    assert dags.review.get_task("approval").response_timeout is None
    assert dags.reload.get_task("load_range").max_active_tis_per_dag == SHOP.max_parallel_reads


def test_the_reload_form_offers_the_tables_when_all_are_named():
    named = SHOP.model_copy(update={"tables": ("public.a", "public.b")})
    assert build_dags(named).reload.params.get_param("tables").schema["examples"] == ["public.a", "public.b"]
    assert "examples" not in build_dags(SHOP).reload.params.get_param("tables").schema


def test_any_table_name_gives_an_asset_of_its_own():
    names = ["public.a/b", "public.a%2Fb", "public.a#b", "public.a", "public.a/", "public.A", "public.größe"]
    assets = [assets_of(SHOP).table(name) for name in names]
    assert len({asset.uri for asset in assets}) == len({asset.name for asset in assets}) == len(names)
    assert all(asset.name.isascii() for asset in assets)


def task(kind, **arguments):
    return lambda: kind(task_id="t", subscription=SHOP, **arguments)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: build_dags("shop"), "must be a Subscription"),
        (lambda: build_dags(SHOP, dag_id="mine"), "no dag_id"),
        (lambda: build_dags(SHOP, tags="team"), "list of strings"),
        (lambda: build_dags(SHOP, on_event="slack"), "on_event must be"),
        (lambda: assets_of(SHOP).table("orders"), "does not copy orders"),
        (lambda: assets_of(SHOP).table("public.tmp_1"), "does not copy public.tmp_1"),
        (lambda: assets_of(SHOP).table("public.*"), "any_table"),
        (task(operators.MarkTablesOperator, state="active"), "state must be"),
        (task(sensors.TableStateSensor, states="ready"), "states must be among"),
        (task(sensors.TableStateSensor, match="some"), "match must be"),
        (task(sensors.CaughtUpSensor, tables=["other.t"]), "does not copy other.t"),
        (task(sensors.CaughtUpSensor, tables=[]), "tables is empty"),
    ],
)
def test_a_mistake_fails_at_parse_time(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_the_docs_name_every_operator_and_sensor_with_its_arguments():
    lines = (ROOT / "docs" / "airflow.md").read_text().splitlines()
    for module in (operators, sensors):
        for name in module.__all__:
            [row] = [line for line in lines if line.startswith(f"| `{name}` |")]
            own = vars(getattr(module, name)).get("__init__", lambda: None)
            arguments = set(inspect.signature(own).parameters) - {"self", "kwargs", "subscription", "trigger_rule"}
            assert not [argument for argument in arguments if f"`{argument}" not in row], row
