"""`dbt-sources`. tests/compat/test_dbt.py gives its file to the real dbt."""

import yaml

from airflow_ddl_provider import TableOptions

FINE, TROUBLE, USAGE, NOT_DONE = range(4)


def test_the_file_describes_the_copies_and_has_thresholds_only_when_asked(cli, shop):
    refused = cli("dbt-sources", shop.name, "--warn-after", "2h")
    assert (refused.code, refused.out) == (NOT_DONE, "") and "synced_at" in refused.err
    assert [cli("dbt-sources", shop.name, "--warn-after", bad).code for bad in ("0h", "2", "1w", "")] == [USAGE] * 4
    shop.subscribe(overrides={"*": TableOptions(synced_at="Synced At"), "main.users": TableOptions(target_name="no")})
    shop.change("CREATE TABLE gone (\"{{ a }}\u00a0\" TEXT); INSERT INTO gone VALUES ('x')")
    shop.change("DROP TABLE gone")
    shown = cli("dbt-sources", shop.name, "--warn-after", "90m")
    [source] = yaml.safe_load(shown.out)["sources"]
    gone, users, orders = source["tables"]
    assert (shown.code, source["name"], users["name"]) == (FINE, "main", "no")
    assert orders["config"] == {
        "loaded_at_field": '"Synced At"',
        "freshness": {"warn_after": {"count": 90, "period": "minute"}},
        "meta": {"primary_key": ["id"]},
    }
    assert [(column["name"], "quote" in column) for column in orders["columns"]] == [
        ("id", False),
        ("note", False),
        ("Synced At", True),
    ]
    assert gone["config"] == {"loaded_at_field": '"Synced At"'}
    assert gone["columns"][0]["name"] == "{{ '{' }}{ a }}\u00a0"
    plain = cli("dbt-sources", shop.name).out
    assert "freshness" not in plain and yaml.safe_load(plain) == cli("dbt-sources", shop.name, "--json").data
