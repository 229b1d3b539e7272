"""Real PostGIS and pgvector. DDL_TEST_PGVECTOR names the folder of the programs of a PostgreSQL that has pgvector."""

import os

import pytest

from airflow_ddl_provider import TableOptions
from tests.compat.test_upgrade import first_release  # noqa: F401
from tests.policy.helpers import loads, start

SHAPES = [
    "POINT(1 2)",
    "SRID=3857;LINESTRING Z (0 0 1, 1 1 2)",
    "GEOMETRYCOLLECTION(POINT M (1 2 3))",
    "POLYGON EMPTY",
    "SRID=4326;CIRCULARSTRING(0 0, 1 1, 2 0)",
]


def types(world):
    return {name: column.type for name, column in world.target.columns("t").items() if name != "id"}


@pytest.fixture
def postgis(world):
    if not world.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'postgis'"):
        pytest.skip("PostGIS is not installed (Debian: apt-get install postgresql-postgis)")
    world.sql("CREATE EXTENSION postgis; CREATE DOMAIN spot AS geography(Point, 4326)")
    return world


@pytest.mark.parametrize("target_kind", ["iceberg", "postgres", "sqlite", "mysql", "duckdb"])
def test_geometries_are_the_wkb_that_postgis_gives_with_their_srid(postgis, target_kind):
    world = postgis
    values = "NULL, 'POINT(10.75 59.91)', ARRAY['POINT(1 2)'::geometry, NULL, 'POINT(3 4)']"
    start(world, columns="shape geometry, place spot, stops geometry[]", values=values)
    world.settle(
        *(f"INSERT INTO t (id, shape) VALUES ({10 + n}, '{shape}')" for n, shape in enumerate(SHAPES)),
        "ALTER TABLE t ADD origin geometry(Point, 4326) DEFAULT 'SRID=4326;POINT(0.1 0.2)'",
    )
    wkb = "SELECT id, ST_AsEWKB(shape), ST_AsEWKB(place::geometry), ST_AsEWKB(origin) FROM t ORDER BY id"
    assert world.target.rows("t", "id", "shape", "place", "origin") == world.sql(wkb)
    assert world.target.rows("t", "id", "shape")[2][1:] == world.sql("SELECT ST_AsBinary('POINT(1 2)'::geometry)")[0]
    assert loads(world) == 1
    assert all(result.ok for result in world.hook.verify())
    if target_kind == "iceberg":
        assert types(world)["stops"] == "list<binary>"


@pytest.mark.parametrize("target_kind", ["iceberg", "postgres"])
def test_a_geometry_of_the_first_release_stays_text_until_auto_converts_even_deleted_rows(postgis, first_release):  # noqa: F811
    world = postgis
    world.sql("""
        CREATE TABLE paused (id int PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY, shape geometry); INSERT INTO t VALUES (1, 'POINT(1 2)')
    """)
    world.subscribe()
    first_release(world)
    world.change("INSERT INTO t VALUES (2, 'POINT(3 4)')")
    assert (world.target.rows("t"), loads(world)) == (world.sql("SELECT id, shape::text FROM t ORDER BY id"), 1)

    wkb, overrides = world.sql("SELECT id, ST_AsEWKB(shape) FROM t ORDER BY id"), {"*": TableOptions(deleted_at="gone")}
    world.subscribe(overrides=overrides)
    world.change("DELETE FROM t WHERE id = 1")
    world.subscribe(overrides=overrides, type_map={"geometry": "auto"})
    world.sync()
    assert world.target.rows("t", "id", "shape") == wkb


@pytest.mark.skipif(not os.environ.get("DDL_TEST_PGVECTOR"), reason="DDL_TEST_PGVECTOR is not set")
def test_vectors_are_lists_of_floats(make_world, monkeypatch):
    monkeypatch.setenv("DDL_TEST_POSTGRES", os.environ["DDL_TEST_PGVECTOR"])
    world = make_world(target="iceberg", settings={})
    world.sql("CREATE EXTENSION vector")
    columns = "v vector(3), h halfvec, wide vector(1536), s sparsevec, many vector[]"
    wide = "(SELECT array_agg(sin(n)) FROM generate_series(1, 1536) n)"
    start(world, columns=columns, values=f"'[3,4,0]', '[0.1]', {wide}, '{{1:1}}/5', '{{\"[1,2]\"}}'")
    world.settle(
        "INSERT INTO t (id, v) VALUES (3, '[1e-45,-3.4028235e38,0.1]'), (4, NULL)",
        "ALTER TABLE t ADD later vector DEFAULT '[1,2.5]'",
    )
    floats = dict.fromkeys(["v", "h", "wide", "later"], "list<float>")
    assert (types(world), loads(world)) == (floats | {"s": "string", "many": "list<string>"}, 1)
    assert world.target.query("t", "SELECT list_sum(v), len(wide) FROM t WHERE id = 1") == [(7, 1536)]
    assert all(result.ok for result in world.hook.verify())
