import re

from airflow_ddl_provider import Policy
from airflow_ddl_provider.model.policy import Restriction
from airflow_ddl_provider.model.states import State
from tools.policy_table import PAGE, refreshed


def test_the_table_of_outcomes_is_what_decide_gives():
    assert PAGE.read_text() == refreshed(PAGE.read_text()), "Run python -m tools.policy_table"


def test_every_field_and_restriction_is_documented():
    assert [name for name in (*Policy.model_fields, *Restriction) if f"`{name}`" not in PAGE.read_text()] == []


def test_the_runbook_has_every_state():
    headings = " ".join(re.findall(r"^## .*", PAGE.with_name("runbook.md").read_text(), re.MULTILINE))
    assert [state for state in State if f"`{state}`" not in headings] == []
