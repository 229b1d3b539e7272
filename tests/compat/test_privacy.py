"""Nothing that Airflow stores or shows holds a value that must stay out of the copy."""

import json

import pytest

from airflow_ddl_provider import Policy, TableOptions
from tests.airflow_layer.conftest import airflow, deploy, pg, pg_target, shared_ledger, statsd  # noqa: F401 - fixtures
from tests.airflow_layer.test_under_airflow import first_run, green
from tests.support import leaks
from tests.support.hashes import hashed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("privacy")]


def test_no_log_xcom_lineage_or_page_holds_a_protected_value(airflow, pg, deploy):  # noqa: F811
    pg.sql("""
        CREATE TABLE t (email text PRIMARY KEY, email2 text, password text, amount text, tenant int);
        INSERT INTO t SELECT 'hush-key-' || n, 'hush-hashed', 'hush-excluded',
            CASE n % 9 WHEN 0 THEN 'hush-filtered' ELSE '1' END, n % 9
        FROM generate_series(1, 5000) n; ANALYZE t
    """)
    where = "tenant <> 0 AND amount <> 'the-literal'"
    options = TableOptions(
        exclude_columns=["*password*"], hash_columns=["*email*"], where=where, types={"amount": "integer"}
    )
    pg.subscribe(hash_key_conn_id="secret_key", policy=Policy(add="review"), overrides={"*": options})
    airflow.add_connection("secret_key", {"conn_type": "generic", "password": "the-pepper"})
    deploy("""
        from airflow.providers.openlineage.utils.selective_enable import enable_lineage
        dags = build_dags(sub, schedule=None, upkeep_schedule=None, default_args={"retries": 0})
        # A table with a waiting column is altered by whichever of these runs its cycle first.
        for task in ("apply_ddl", "request_review"):
            enable_lineage(dags.sync.get_task(task))
    """)
    green(airflow.trigger(f"{pg.name}_sync"))
    assert green(first_run(airflow, f"{pg.name}_reload")).log("load_range").count("is staged") > 1
    pg.sql("ALTER TABLE t RENAME email2 TO contact; ALTER TABLE t ADD ssn text DEFAULT 'hush-waiting'")
    green(airflow.trigger(f"{pg.name}_sync"))
    pg.sql("UPDATE t SET amount = 'x' WHERE email = 'hush-key-1'; ALTER TABLE t ADD email3 text DEFAULT 'hush-hashed'")
    assert airflow.run(f"{pg.name}_sync").state == "failed"

    paths = ["overview", f"subscriptions/{pg.name}/plans", f"subscriptions/{pg.name}/table?table=public.t"]
    pages = {path: airflow.api.get(f"/ddl/{path}").raise_for_status().content for path in paths}
    assert f"the hash of email = {hashed('hush-key-1', 'the-pepper')}".encode() in pages[paths[-1]]
    assert b">hashed<" in pages[paths[-1]]
    stored = leaks.contents(airflow.home)
    with airflow.database.connect() as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        stored |= {t: str(connection.execute(f'SELECT t::text FROM "{t}" t').fetchall()).encode() for (t,) in tables}
    assert pg.name.encode() in stored["xcom"]
    assert not leaks.marked(stored | pages | leaks.stored_by(pg.target))
    lineage = stored[str(airflow.home / "lineage.json")]
    told = leaks.contents(airflow.home / "logs") | {"xcom": stored["xcom"], "lineage": lineage}
    assert not leaks.marked(told | pages | leaks.stored_by(pg.target) | leaks.stored_by(pg.ledger), rb"the-pepper")
    assert not leaks.marked(told, rb"the-literal")
    written, *_ = (output for line in lineage.splitlines() for output in json.loads(line)["outputs"])
    assert written["facets"]["columnLineage"]["fields"]["contact"]["inputFields"][0]["transformations"][0]["masking"]
