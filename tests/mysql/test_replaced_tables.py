"""What is kept out of a copy stays out when its table is replaced by one whose columns have other ids."""

from airflow_ddl_provider import Policy, TableOptions

SWAP = "DROP TABLE t; RENAME TABLE u TO t"


def begin(world, new_columns, **settings):
    """Gives `t` a column whose id is not its name, unlike that in `u`."""
    world.subscribe(overrides={f"{world.source.schema}.t": TableOptions(exclude_columns=["secret"])}, **settings)
    world.sql("CREATE TABLE t (id int PRIMARY KEY, note text, secret text); INSERT INTO t VALUES (1, 'a', 'hush')")
    world.sql(f"CREATE TABLE u (id int PRIMARY KEY, {new_columns})")
    world.sync()
    world.sql("ALTER TABLE t ADD later int")
    world.sync()


def require_held(world, column):
    world.sync()
    assert "hush" not in str(world.target.sql("SELECT * FROM t"))
    assert f"would be copied: {column}" in world.reason("t")


def test_an_excluded_column_that_overwrites_another_waits_for_approval(world):
    begin(world, "note text, later int")
    world.sql(f"INSERT INTO u SELECT id, secret, later FROM t; {SWAP}")
    require_held(world, "note")


def test_an_excluded_column_that_is_only_dropped_needs_no_approval(world):
    begin(world, "note text, later int")
    world.sql(f"INSERT INTO u SELECT id, note, later FROM t UNION SELECT 2, 'b', 5; {SWAP}")
    world.sync()
    assert world.target.rows("t", "id", "note", "later") == [(1, "a", None), (2, "b", 5)]


def test_an_excluded_column_that_the_archive_renames_is_not_copied(world, tmp_path):
    (folder := tmp_path / "schemas").mkdir()
    begin(world, "note text, hidden text, later int", schema_archive_dir=str(folder))
    (folder / f"{world.source.schema}_t.sql").write_text("ALTER TABLE t RENAME COLUMN secret TO hidden;")
    world.sql(f"INSERT INTO u SELECT * FROM t; {SWAP}")
    require_held(world, "hidden")


def test_a_rename_in_the_other_table_clears_no_waiting_column(world):
    world.subscribe(policy=Policy(add="review"))
    world.sql("CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE u (id int PRIMARY KEY, secret text)")
    world.sync()
    # A column that no logged statement explains has its name as its id.
    world.sql("SET sql_log_bin = 0; ALTER TABLE t ADD secret text; SET sql_log_bin = 1")
    world.sql("INSERT INTO t VALUES (1, 'a', 'hush'); ALTER TABLE u RENAME COLUMN secret TO note")
    world.sync()
    world.sql(f"INSERT INTO u SELECT id, secret FROM t; {SWAP}")
    require_held(world, "note")
