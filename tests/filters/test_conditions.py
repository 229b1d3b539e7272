"""What a DAG file may write as `where`, and what the server is then sent."""

import traceback
from contextlib import suppress

import pytest
from airflow.serialization.serialized_objects import LazyDeserializedDAG
from pydantic import ValidationError

from airflow_ddl_provider import Subscription, TableOptions, build_dags
from airflow_ddl_provider.model.conditions import Refused, read, require_portable
from airflow_ddl_provider.triggers.review import ReviewTrigger
from airflow_ddl_provider.triggers.tables import CaughtUpTrigger, SchemaDriftTrigger, TableStateTrigger

SECRET = "s3cret"


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("", "is empty"),
        ("-- nothing\n;", "is empty"),
        ("a = 's3cret' AND", "does not parse near line 1"),
        ("a = 's3cret", "does not parse"),
        ("a = 's3cret') OR (1 = 1", "does not parse"),
        ("a = 's3cret' ORDER BY 1", "does not parse"),
        ("WHERE a = 's3cret'", "does not parse"),
        ("a = 's3cret'; DROP TABLE t", "second statement"),
        ("a IN (SELECT 's3cret')", "subquery"),
        ("a IN (TABLE s3cret)", "subquery"),
        ("a IN others", "subquery"),
        ("others.a = 's3cret'", "names a table"),
        ("a = ? AND b = 's3cret'", "parameter"),
        ("at > NOW () AND a = 's3cret'", "uses now"),
        ("at > current_date - 3", "uses current_date"),
        ("owner = CURRENT_USER", "uses current_user"),
        ("a = current_setting('s3cret')", "uses current_setting"),
        ("random() < 0.1", "uses random"),
        ("at > 'yesterday'::date", "clock"),
        ("at > date('now', '-1 day')", "clock"),
        ("julianday(coalesce(ended, 'now')) - julianday(began) < 30", "clock"),
        ("unixepoch(ifnull(ended, 'now')) > 0", "clock"),
        ("at > strftime('%s')", "clock"),
        ("date(at, 'localtime') = '2020-01-01'", "clock"),
    ],
)
def test_a_bad_condition_fails_at_parse_time_without_its_literals(where, cause, caplog):
    with pytest.raises(ValidationError, match=cause) as raised:
        Subscription(name="s", source_conn_id="a", target_conn_id="b", tables=["*"], overrides={"*": {"where": where}})
    assert SECRET not in "".join(traceback.format_exception(raised.value, limit=0)) + caplog.text


def test_neither_another_mistake_nor_a_repr_nor_sqlglot_shows_a_good_condition(caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, record: caplog.handler.handle(record))
    where = f"json_extract(a, '$[{SECRET}') = 1"
    with pytest.raises(ValidationError) as raised:
        TableOptions(where=where, key=["a"], exclude_columns=["a"])
    read(where, "mysql")
    assert SECRET not in f"{raised.value} {TableOptions(where=where)!r} {caplog.text}"


def test_airflow_gets_no_filter():
    overrides = {"*": TableOptions(where=f"a = '{SECRET}'", exclude_columns=["b"])}
    shop = Subscription(name="s", source_conn_id="a", target_conn_id="b", tables=["*"], overrides=overrides)
    assert SECRET not in str([LazyDeserializedDAG.from_dag(dag).data for dag in build_dags(shop)])
    for kind in (CaughtUpTrigger, TableStateTrigger, ReviewTrigger, SchemaDriftTrigger):
        trigger = kind(shop.model_dump_json(), 1, tables=["*"])
        stored = Subscription.model_validate_json(trigger.serialize()[1]["subscription"]).overrides["*"]
        assert (stored.exclude_columns, stored.where) == (("b",), None)
        assert SECRET not in repr(trigger)


def test_a_deferred_drift_sensor_takes_the_filter_from_the_ledger(lite):
    lite.sql("CREATE TABLE t (id int PRIMARY KEY, a text)")
    lite.subscribe(overrides={"*": TableOptions(where=f"a <> '{SECRET}'")})
    lite.settle()
    _, arguments = SchemaDriftTrigger(lite.subscription.model_dump_json(), 1, tables=["*"]).serialize()
    assert not SchemaDriftTrigger(**arguments).look_once().done
    lite.sql("ALTER TABLE t ADD b int")
    assert SchemaDriftTrigger(**arguments).look_once().tables == ("main.t",)


def sent(text, dialect):
    return "".join(part if isinstance(part, str) else f"<{part.name}>" for part in read(text, dialect).parts)


def test_the_server_gets_the_tokens_as_written_and_layout_makes_no_new_filter():
    clean, saved = (
        "a <> 'x--y;' AND b::numeric(3,1) > .5",
        "\ufeffa <> 'x--y;' -- why\r\nand b::numeric(3,1) > .5 ;\r\n",
    )
    assert sent(clean, "postgres") == "<a> <> 'x--y;' AND <b>::numeric(3,1) > .5"
    assert read(saved, "postgres").form == read(clean, "postgres").form != read(clean.upper(), "postgres").form
    assert sent(r"""`a b` IN ("it's", 'q\'\\\%') # c""", "mysql") == r"<a b> IN ('it''s', 'q''\\%')"
    # Older versions of sqlglot take this for a comment, and MySQL does not.
    with suppress(Refused):
        assert sent("a = 1--1", "mysql") == "<a> = 1--1"


@pytest.mark.parametrize(
    "where", ['"tenant" <> 3', "a || b", "a = 1 /*! OR 1 */", "a /* /* */ OR 1 /* */", "a = @tenant", "sleep(1) = 0"]
)
def test_what_a_mysql_session_could_read_in_another_way_is_refused(where):
    with pytest.raises(Refused):
        require_portable(read(where, "mysql").calls, "mysql")
