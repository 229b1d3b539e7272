"""A real dbt project on a PostgreSQL target, through the source's migrations. DDL_TEST_DBT names dbt's executable."""

import json
import os
import runpy
import subprocess
from pathlib import Path

import pytest
import yaml

from airflow_ddl_provider import TableOptions
from tests.cli.conftest import cli  # noqa: F401

COMMENT = "{{ env_var('HOME') }} {% endraw %} {# x #} {{{%\n- key: 'it''s' \"Łódź\" \\n 100%}"
ODD_TABLE, ODD_COLUMN = 'Odd.{{ "Name" }}', "{% Mixed %} Case"
MODELS = {
    "stg_orders": "select id, customer_id, status, price, note, _synced_at, _deleted_at "
    "from {{ source('raw_shop', 'orders') }}",
    "stg_customers": "select id as customer_id, name from {{ source('raw_shop', 'customers') }} "
    "where _deleted_at is null",
    "revenue": "select name, sum(price) as total from {{ ref('stg_orders') }} join {{ ref('stg_customers') }} "
    "using (customer_id) where _deleted_at is null group by name",
    "orders": """
        {{ config(materialized='incremental', unique_key='id', on_schema_change='sync_all_columns') }}
        select * from {{ ref('stg_orders') }}
        {% if is_incremental() %}
        where _synced_at > (select coalesce(max(_synced_at), '-infinity') from {{ this }})
        {% endif %}
    """,
}


def literal(text):
    return "'" + text.replace("'", "''") + "'"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Project:
    """A dbt project with a role of its own. The target `live` is built step by step, and `fresh` from nothing."""

    def __init__(self, folder, target):
        self.folder, self.target, self.role = folder, target, f"{target.role}_dbt"
        self.executable = os.environ["DDL_TEST_DBT"]
        self.environment = os.environ | {"DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": str(folder)}
        # The grants of docs/dbt.md.
        target.sql(f"""
            CREATE ROLE {self.role} LOGIN PASSWORD 'dbt'; GRANT CREATE ON DATABASE {target.database} TO {self.role};
            CREATE SCHEMA raw_shop AUTHORIZATION {target.role}; GRANT USAGE ON SCHEMA raw_shop TO {self.role};
            ALTER DEFAULT PRIVILEGES FOR ROLE {target.role} IN SCHEMA raw_shop GRANT SELECT ON TABLES TO {self.role};
            GRANT {self.role} TO {target.role}
        """)
        server = {"type": "postgres", "host": target.server.host, "port": target.server.port, "dbname": target.database}
        outputs = {name: server | {"user": self.role, "password": "dbt", "schema": name} for name in ("live", "fresh")}
        flags = {"send_anonymous_usage_stats": False}
        (folder / "models").mkdir(parents=True)
        self.write("profiles.yml", yaml.safe_dump({"shop": {"target": "live", "outputs": outputs}}))
        self.write("dbt_project.yml", yaml.safe_dump({"name": "shop", "profile": "shop", "flags": flags}))
        for name, query in MODELS.items():
            self.write(f"models/{name}.sql", query)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def result(self, name):
        return json.loads((self.folder / "target" / name).read_text())

    def run(self, *command, **variables):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Deprecat" not in done.stdout, done.stdout + done.stderr

    def dbt(self, *arguments):
        self.run(self.executable, *arguments)

    def rows(self, relation):
        rows = self.target.sql(f"SET LOCAL ROLE {self.role}; SELECT to_jsonb(m) FROM {relation} m ORDER BY 1")
        return [row for (row,) in rows]


@pytest.fixture
def world(make_world):
    return make_world(source="postgres", target="postgres")


@pytest.fixture
def project(world, tmp_path):
    project = Project(tmp_path / "project", world.target)
    yield project
    world.target.sql(f"DROP OWNED BY {project.role} CASCADE; DROP ROLE {project.role}")


def test_a_dbt_project_lives_through_the_sources_migrations(world, project, cli):  # noqa: F811
    world.sql(f"""
        CREATE TABLE customers (id int PRIMARY KEY, name varchar(5));
        CREATE TABLE orders (id int PRIMARY KEY, customer_id int, status varchar(5), price int, note text, fax text);
        CREATE TABLE {quoted(ODD_TABLE)} ({quoted(ODD_COLUMN)} int PRIMARY KEY, "order" text);
        INSERT INTO customers VALUES (1, 'ann'), (2, 'bob'), (3, 'cy');
        INSERT INTO orders SELECT n, n % 3 + 1, 'new', n, 'note ' || n FROM generate_series(1, 12) n;
        INSERT INTO {quoted(ODD_TABLE)} VALUES (1, 'x');
        COMMENT ON TABLE orders IS {literal(COMMENT)}; COMMENT ON COLUMN orders.note IS {literal(COMMENT)}
    """)
    overrides = {
        "*": TableOptions(synced_at="_synced_at", deleted_at="_deleted_at"),
        "public.Odd*": TableOptions(synced_at="Synced {{ At }}"),
    }
    world.subscribe(target_schema="raw_shop", overrides=overrides)
    world.sync()

    def write_sources():
        project.write("models/sources.yml", cli("dbt-sources", world.name, "--warn-after", "12h").out)

    def migrate(*statements):
        """Changes the source. The views that dbt built before must be right at once."""
        world.change(*statements)
        assert set(world.states().values()) == {"active"}, [status.reason for status in world.hook.status()]
        revenue = "SELECT c.*, price FROM orders JOIN customers c ON c.id = customer_id"
        expected = world.sql(f"SELECT name, sum(price) FROM ({revenue}) r (id, name) GROUP BY 1 ORDER BY 1")
        assert sorted((row["name"], row["total"]) for row in project.rows("live.revenue")) == expected

    def build_and_compare():
        """Runs the command of the example DAG, and compares each model with one that is built from nothing."""
        example = runpy.run_path(str(Path(__file__).parents[2] / "dags" / "dbt_build.py"))
        command = example["build_models"].bash_command
        project.run("bash", "-c", command, EXECUTABLE=project.executable, PROJECT=str(project.folder))
        counts = {r["unique_id"]: r["adapter_response"] for r in project.result("run_results.json")["results"]}
        project.dbt("run", "--full-refresh", "--target", "fresh")
        for model in MODELS:
            assert project.rows(f"live.{model}") == project.rows(f"fresh.{model}") != []
        live = [
            (row["id"], row["status"], row["price"]) for row in project.rows("live.orders") if not row["_deleted_at"]
        ]
        assert sorted(live) == world.sql("SELECT id, status, price FROM orders ORDER BY id")
        return counts["model.shop.orders"]["rows_affected"]

    write_sources()
    project.dbt("run")

    migrate(
        "ALTER TABLE orders ALTER status TYPE varchar(20), ALTER price TYPE bigint, DROP note, DROP fax",
        "ALTER TABLE customers RENAME name TO full_name; ALTER TABLE customers ALTER full_name TYPE text",
        "UPDATE orders SET status = 'partly refunded', price = 5000000000 WHERE id = 1",
        "DELETE FROM orders WHERE id = 2; INSERT INTO orders VALUES (13, 1, 'new', 13)",
    )
    project.write("models/stg_customers.sql", MODELS["stg_customers"].replace(" name ", " full_name as name "))
    assert build_and_compare() == 3

    migrate(
        "ALTER TABLE orders ADD price_new numeric(14, 2); UPDATE orders SET price_new = price * 2",
        "ALTER TABLE orders DROP price; ALTER TABLE orders RENAME price_new TO price",
        "DELETE FROM customers WHERE id = 3",
    )
    migrate(
        "CREATE TEMP TABLE kept AS TABLE orders; TRUNCATE orders; INSERT INTO orders SELECT * FROM kept WHERE id > 4"
    )
    world.hook.reload(["public.orders", "public.customers"])
    migrate("UPDATE orders SET price = 7 WHERE id = 5")
    build_and_compare()

    write_sources()
    world.target.sql("UPDATE raw_shop.customers SET _synced_at = now() - interval '13 hours'")
    project.dbt("source", "freshness")
    sources = project.result("manifest.json")["sources"]
    statuses = {sources[r["unique_id"]]["name"]: r["status"] for r in project.result("sources.json")["results"]}
    assert statuses == {"orders": "pass", "customers": "warn", ODD_TABLE: "pass"}
    orders, odd = (sources[f"source.shop.raw_shop.{name}"] for name in ("orders", ODD_TABLE))
    assert orders["description"] == orders["columns"]["note"]["description"] == COMMENT
    assert odd["meta"] == {"primary_key": [ODD_COLUMN]} and odd["columns"][ODD_COLUMN]["quote"]
