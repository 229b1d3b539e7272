"""What the tests of `erase` share."""

import re
from base64 import b64decode

from airflow_ddl_provider import TableOptions
from tests.policy.helpers import places_holding

SOFT = {"synced_at": "synced", "deleted_at": "deleted"}


def holding(database, needle):
    """Every file or table in which the text can be found. In MariaDB and DuckDB only the tables are searched."""
    kind = database.connection["conn_type"]
    if kind not in ("mysql", "duckdb"):
        found = places_holding(database, needle)
        if kind == "postgres":
            found += [name for name, row in database.sql("SELECT tablename, s::text FROM pg_stats s") if needle in row]
        return found
    listed = database.sql("SELECT table_schema, table_name FROM information_schema.tables")
    schemas = database.own_schemas() if kind == "mysql" else {schema for schema, _ in listed}
    quote = "`" if kind == "mysql" else '"'
    tables = [f"{quote}{schema}{quote}.{quote}{name}{quote}" for schema, name in listed if schema in schemas]
    tables += ["mysql.column_stats"] if ("mysql", "column_stats") in listed else []
    found = [table for table in tables if needle in str(database.sql(f"SELECT * FROM {table}"))]
    if ("information_schema", "COLUMN_STATISTICS") in listed:
        histograms = str(database.sql("SELECT histogram FROM information_schema.column_statistics"))
        found += [
            text for text in re.findall(r"base64:type\d+:([^\"]*)", histograms) if needle.encode() in b64decode(text)
        ]
    return found


def kept_copy(world, table="t"):
    """The rows of the table's first kept copy, as sorted tuples of their first three values."""
    name = f"_ddl_{table}__kept_1"
    if not hasattr(world.target, "warehouse"):
        return [row[:3] for row in world.target.rows(name)]
    loaded = world.target.table(table)
    rows = loaded.scan(snapshot_id=loaded.snapshot_by_name(name).snapshot_id).to_arrow().to_pylist()
    return sorted(tuple(row.values())[:3] for row in rows)


def people(world, **options):
    """Forty people with a kept column and a kept copy. Ann (1) is soft-deleted, and Bob (2) was made anonymous."""
    world.sql("""
        CREATE TABLE t (id int NOT NULL, name text, fax text, phone text, code int PRIMARY KEY);
        INSERT INTO t SELECT n, 'name' || n, 'fax' || n, 'phone' || n, -n FROM generate_series(3, 40) n;
        INSERT INTO t VALUES (1, 'ANN-name', 'ANN-fax', 'ANN-phone', -1), (2, 'BOB-name', 'BOB-fax', 'BOB-phone', -2)
    """)
    world.subscribe(overrides={"public.t": TableOptions(**SOFT, **options)})
    world.sync()
    world.change("UPDATE t SET name = name || '!' WHERE id IN (1, 5)", "ALTER TABLE t DROP fax")
    world.change("ALTER TABLE t DROP code, ADD PRIMARY KEY (id)")
    world.change("ALTER TABLE t DROP phone")
    world.change("DELETE FROM t WHERE id IN (1, 3)", "UPDATE t SET name = 'nobody' WHERE id = 2")
