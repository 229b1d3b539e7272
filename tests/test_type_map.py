"""`Subscription.type_map` chooses target types by the names of source types."""

import pytest
from pydantic import ValidationError

from airflow_ddl_provider import Subscription, TableOptions
from airflow_ddl_provider.model.schema import Column
from airflow_ddl_provider.model.type_names import names_of, normalized
from airflow_ddl_provider.model.types import TEXT
from tests.policy.helpers import events, loads, start


def types(world):
    return {name: column.type for name, column in world.target.columns("t").items() if name != "id"}


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_names_aliases_domains_and_elements_are_mapped_and_a_typo_is_reported_once(world):
    world.sql("""
        CREATE EXTENSION citext; CREATE DOMAIN code AS citext; CREATE DOMAIN cents AS numeric(9, 2);
        CREATE TYPE "Mood" AS ENUM ('1')
    """)
    columns = 'u uuid, own uuid, us uuid[], n numeric(5, 2), c cents, k code, m "Mood", s smallint[], ns numeric[]'
    values = "gen_random_uuid(), gen_random_uuid(), ARRAY[gen_random_uuid()], 1.5, 2, '3', '1', '{4}', '{0.5,NULL}'"
    type_map = {"UUID": "text", "Decimal": "double", "cents": "bigint", "citext": "integer", "mood": "integer"}
    type_map |= {"int2[]": "text", "jsonb": "text", "timestampz": "text"}
    overrides = {"public.t": TableOptions(types={"own": "auto"})}
    start(world, columns=columns, values=values, type_map=type_map, overrides=overrides)
    assert types(world) == {
        "u": "string",
        "own": "uuid",
        "us": "list<string>",
        "n": "double",
        "c": "long",
        "k": "int",
        "m": "int",
        "s": "string",
        "ns": "list<double>",
    }
    world.change("UPDATE t SET n = 2.5 WHERE id = 2")
    assert world.target.rows("t", "n", "c", "k", "s", "ns") == [(n, 2, 3, "{4}", (0.5, None)) for n in (1.5, 2.5)]
    assert loads(world) == 1
    [warning] = events(world, "unmatched_type")
    assert "timestampz" in warning.message
    assert "Did you mean timestamptz?" in warning.message


@pytest.mark.parametrize(("source_kind", "target_kind"), [("mysql", "postgres"), ("sqlite", "postgres")])
def test_a_new_map_is_a_change_with_a_plan_for_other_sources_and_targets(world):
    start(world, columns="a SMALLINT, b VARCHAR(9)", values="10, '7'")
    world.subscribe(type_map={"int2": "text", "Character Varying": "integer"})
    [plan] = world.hook.plan()
    assert "column a is now to be text in the target" in map(str, plan.changes)
    world.sync()
    assert types(world) == {"a": "text", "b": "integer"}
    assert world.target.rows("t") == [(1, "10", 7), (2, "10", 7)]


@pytest.mark.parametrize(
    ("declared", "key", "matches"),
    [
        ("timestamp(3) with time zone", "timestamptz", True),
        ("timestamp(3) with time zone", "timestamp", False),
        ("character varying(3)[]", "VARCHAR []", True),
        ("character varying(3)", "char", False),
        ("int unsigned", "integer unsigned", True),
        ("int unsigned", "int", True),
        ("enum('a)','b[')", "enum", True),
        ("interval day to second(2)", "interval", True),
        ("VARCHAR(8) FOR BIT DATA", "varchar", True),
        ("double precision", "float", True),
        ("public.geometry(Point,4326)", "geometry", True),
        ("public.geometry(Point,4326)", "public.geometry", True),
    ],
)
def test_a_key_matches_the_catalog_s_spelling(declared, key, matches):
    assert (normalized(key) in names_of(Column("c", "c", TEXT, declared=declared))) == matches


@pytest.mark.parametrize(
    ("type_map", "words"),
    [
        ({"uuid": "txet"}, "'txet' is not a type; use"),
        ({"varchar(20)": "text"}, "with no length"),
        ({"int": "text", "INT4": "bigint"}, "name the same type; leave one out"),
    ],
)
def test_a_mistake_fails_at_parse_time(type_map, words):
    with pytest.raises(ValidationError, match=f"(?s)type_map.*{words}"):
        Subscription(name="s", source_conn_id="a", target_conn_id="b", tables=["*"], type_map=type_map)
