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


def test_a_description_looks_at_the_publication_only_for_its_own_table(world):
    world.sql(f"{SCHEMA}; CREATE TABLE parts.child () INHERITS (two); ALTER PUBLICATION p ADD TABLE ONLY two")
    [(oid, other)] = world.sql("SELECT 't'::regclass::oid, 'two'::regclass::oid")
    changes = ["ALTER PUBLICATION p ADD TABLE parts.child", "ALTER PUBLICATION p DROP TABLE parts.child"]
    with world.source.connect() as connection:
        if connection.info.server_version >= 150000:
            world.source.sql("CREATE SCHEMA apart; ALTER TABLE parts.child SET SCHEMA apart")
            changes = [change.replace("parts.", "apart.") for change in changes]
            changes += [f"ALTER PUBLICATION p {verb} TABLES IN SCHEMA apart" for verb in ("ADD", "DROP")]
        for change in changes:
            descriptions = {}
            catalog.describe(connection, "db", [oid, other], "p", descriptions)
            assert descriptions[f"db/{other}"].holds(connection), change
            world.source.sql(change)
            assert descriptions[f"db/{oid}"].holds(connection), change
            assert not descriptions[f"db/{other}"].holds(connection), change
