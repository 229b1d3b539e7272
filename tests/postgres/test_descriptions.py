"""The quick check after a read must see every change that describing the table anew would see."""

from airflow_ddl_provider.sources.postgres import catalog

SCHEMA = """
CREATE TYPE mood AS ENUM ('fine'); CREATE TYPE pair AS (a int, moods mood[]); CREATE DOMAIN wrapped AS pair;
CREATE SCHEMA parts; CREATE TABLE t (id int PRIMARY KEY, v wrapped, n int) PARTITION BY LIST (id);
CREATE TABLE parts.one PARTITION OF t FOR VALUES IN (1); CREATE TABLE two (LIKE t INCLUDING ALL);
CREATE PUBLICATION p FOR TABLE t
"""
CHANGES = [
    "ALTER TYPE mood RENAME VALUE 'fine' TO 'good'",
    "ALTER TYPE pair ADD ATTRIBUTE b int",
    "ALTER TABLE t RENAME n TO m; ALTER TABLE t RENAME m TO n",
    "ALTER TABLE t ALTER n TYPE int USING n + 1",
    "ALTER TABLE t DROP n",
    "TRUNCATE parts.one",
    "ALTER SCHEMA parts RENAME TO pieces",
    "ALTER TABLE t DETACH PARTITION pieces.one",
    "ALTER TABLE t ATTACH PARTITION pieces.one FOR VALUES IN (1)",
    "COMMENT ON COLUMN t.v IS 'new'",
    "ALTER PUBLICATION p DROP TABLE t; ALTER PUBLICATION p ADD TABLE t",
    "DROP TABLE t",
]


def test_a_description_holds_until_its_table_changes(world):
    world.sql(SCHEMA)
    [(oid, other)] = world.sql("SELECT 't'::regclass::oid, 'two'::regclass::oid")
    with world.source.connect() as connection:
        for change in CHANGES:
            descriptions = {}
            catalog.describe(connection, "db", [oid, other], "p", descriptions)
            world.source.sql("TRUNCATE two")
            assert descriptions[f"db/{oid}"].holds(connection), change
            world.source.sql(change)
            assert not descriptions[f"db/{oid}"].holds(connection), change
