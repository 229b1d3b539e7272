"""Rules that no test database can reach quickly, and mistakes in the configuration."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from airflow_ddl_provider import Policy, Subscription, TableOptions
from airflow_ddl_provider.model.decide import Drift, decide
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.policy import DEFAULT_POLICY
from airflow_ddl_provider.model.schema import Column, Table, Trait
from airflow_ddl_provider.model.types import BYTES, INT32, Kind
from tools.policy_table import committed, unconnected

GATE = Policy.data_gate().over(DEFAULT_POLICY)
TABLE = Table("1", "s", "t", (Column("1", "id", INT32, nullable=False),), key=("1",))


def adding(column):
    first = Drift(TABLE, ResolvedOptions("s", "t"))
    loaded = committed(first, decide(first, DEFAULT_POLICY, unconnected("iceberg")))
    return replace(loaded, table=replace(TABLE, columns=(*TABLE.columns, column)))


def test_a_new_rowid_column_is_an_error_under_data_gate_and_by_default_followed_as_bytes():
    drift, target = adding(Column("2", "rid", BYTES, traits=(Trait.ROWID,))), unconnected("iceberg")
    refused, followed = decide(drift, GATE, target), decide(drift, DEFAULT_POLICY, target)
    assert (refused.action, "add_rowid" in refused.cause) == ("error", True)
    assert (followed.action, followed.schema_update.added[0].type.kind) == ("reload", Kind.BYTES)


@pytest.mark.parametrize(
    ("change", "policy", "action"), [(255, GATE, "alter"), (256, GATE, "error"), (999, None, "alter")]
)
def test_data_gate_takes_255_versions_since_the_last_load(change, policy, action):
    drift = adding(Column("2", "c", INT32, initial_default_known=True))
    drift = replace(drift, stamp=replace(drift.stamp, loaded_version=7, version=7 + change - 1))
    assert decide(drift, policy or DEFAULT_POLICY, unconnected("iceberg")).action == action


def test_a_digest_is_the_same_in_every_process_and_release():
    plan = decide(adding(Column("2", "c", INT32, initial_default_known=True)), DEFAULT_POLICY, unconnected("postgres"))
    assert replace(plan, statements=("SELECT 1",)).digest == "2d6377020e657e9a"


def subscription(**fields):
    return Subscription(**{"name": "s", "source_conn_id": "a", "target_conn_id": "b", "tables": ["x.*"]} | fields)


@pytest.mark.parametrize(
    ("make", "fields"),
    [
        (subscription, {"name": "a b"}),
        (subscription, {"tables": []}),
        (subscription, {"tables": "public.*"}),
        (subscription, {"tables": ["orders"]}),
        (subscription, {"exclude": ["tmp_*"]}),
        (subscription, {"overrides": {"users": TableOptions()}}),
        (subscription, {"target_conn_id": "a"}),
        (subscription, {"existing": "keep"}),
        (subscription, {"max_lag": 0}),
        (subscription, {"max_parallel_reads": 0}),
        (subscription, {"publication": "p", "capture": "compare"}),
        (subscription, {"polcy": Policy()}),
        (Policy, {"mode": "manual"}),
        (Policy, {"drop": True}),
        (Policy, {"auto_reload_max_rows": -1}),
        (Policy, {"restrictions": ["drop"]}),
        (Policy.data_gate, {"unfit": "cut"}),
        (TableOptions, {"exclude_columns": "password"}),
        (TableOptions, {"exclude_columns": ["a"], "key": ["a"]}),
        (TableOptions, {"key": ["a", "a"]}),
        (TableOptions, {"column_names": {"a": "x", "b": "x"}}),
        (TableOptions, {"types": {"a": "decimal(2,5)"}}),
        (TableOptions, {"partition_by": ["week(at)"]}),
        (TableOptions, {"partition_by": ["bucket(0, id)"]}),
        (TableOptions, {"partition_by": ["day(at"]}),
        (TableOptions, {"partition_by": ["day(at)", "hour(at)"]}),
        (TableOptions, {"partition_by": ["day(at)"], "exclude_columns": ["at"]}),
    ],
)
def test_a_mistake_fails_at_once_and_names_its_field(make, fields):
    with pytest.raises(ValidationError) as caught:
        make(**fields)
    [error] = caught.value.errors()
    assert next(iter(fields)) in f"{error['loc']} {error['msg']}"
