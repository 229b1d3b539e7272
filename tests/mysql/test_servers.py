"""Servers that are not as plain as the tests' usual one: proxies, replicas, hosted services and column grants."""

import hashlib
from contextlib import closing
from types import SimpleNamespace

import MySQLdb
import pytest

from airflow_ddl_provider import TableOptions
from airflow_ddl_provider.drivers import mysql
from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.errors import SetupError
from airflow_ddl_provider.sources.mysql import binlog
from tests.support.mysql import numbers
from tests.support.mysql_proxy import Proxy

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)"


def session_of(world):
    return closing(mysql.Session(endpoint(f"{world.name}_source")))


def test_the_identity_is_the_one_that_earlier_stamps_hold(world):
    [(host, port, folder)] = world.sql("SELECT @@hostname, @@port, @@datadir")
    with session_of(world) as session:
        assert mysql.identity(session) == hashlib.md5(f"{host}/{port}/{folder}".encode()).hexdigest()


def texts_of(session, **spellings):
    columns = [(name, name, mysql.type_of(spelling)) for name, spelling in spellings.items()]
    values = ", ".join(mysql.selected(name, type_) for name, _, type_ in columns)
    return session.batches(f"SELECT {values} FROM t ORDER BY id", columns)


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_padding_is_removed_and_no_digit_with_it(world):
    types = {"a": "int(8)", "b": "decimal(8,2)", "c": "decimal(4,4)", "d": "bigint", "e": "float", "f": "double"}
    types = {name: f"{type_} unsigned zerofill" for name, type_ in types.items()}
    types |= {"y": "year", "dt": "datetime(3)", "ts": "timestamp(6)"}
    world.sql(f"""
        SET sql_mode = '', time_zone = '+00:00';
        CREATE TABLE t (id int PRIMARY KEY, {", ".join(f"{name} {type_} NULL" for name, type_ in types.items())});
        INSERT INTO t VALUES (1, 0, 0, 0, 0, 0, 0, 0, 0, 0),
            (2, 100, 10.5, 0.01, 1000, 0.1, 10, 2000, '2020-10-10 10:00:00', '2020-10-10 10:00:00.01')
    """)
    with session_of(world) as session:
        [batch] = texts_of(session, **types)
    assert ["|".join(row.values()) for row in batch.to_pylist()] == [
        "0|0.00|0.0000|0|0|0|0|0000-00-00 00:00:00|0000-00-00 00:00:00+00",
        "100|10.50|0.0100|1000|0.1|10|2000|2020-10-10 10:00:00|2020-10-10 10:00:00.01+00",
    ]


@pytest.mark.parametrize("target_kind", ["iceberg"])
def test_a_session_goes_on_after_a_read_is_interrupted(world, monkeypatch):
    def interrupt(*_):
        raise TimeoutError

    world.sql(f"{TABLE}; INSERT INTO t SELECT seq, 0 FROM {numbers(2, 100)}")
    monkeypatch.setattr(mysql, "_rows", interrupt)
    with session_of(world) as session:
        with pytest.raises(TimeoutError) as held:
            list(texts_of(session, v="int"))
        assert held.traceback and session.query("SELECT 1") == [("1",)]


@pytest.mark.parametrize("mode", ["NO_BACKSLASH_ESCAPES", "NO_UNSIGNED_SUBTRACTION"])
def test_our_session_parses_a_tables_expressions_as_other_clients_need(world, mode):
    [(usual,)] = world.sql("SELECT @@global.sql_mode")
    world.sql(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        with session_of(world) as session:
            modes = session.query("SELECT @@sql_mode")[0][0].split(",")
    finally:
        world.sql("SET GLOBAL sql_mode = %s", [usual])
    assert "NO_BACKSLASH_ESCAPES" not in modes
    assert ("NO_UNSIGNED_SUBTRACTION" in modes) == (mode == "NO_UNSIGNED_SUBTRACTION")


@pytest.mark.mariadb
@pytest.mark.parametrize("mode", ["EMPTY_STRING_IS_NULL", "ORACLE", "ANSI,NO_BACKSLASH_ESCAPES"])
def test_literals_stay_text_whatever_mode_the_server_begins_a_session_in(world, mode):
    [(usual,)] = world.sql("SELECT @@global.sql_mode")
    world.sql(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        with session_of(world) as session:
            assert set(mysql._MODES.split(",")) == set(session.query("SELECT @@sql_mode")[0][0].split(","))
            assert session.query("SELECT '', '\\', '\\''n'") == [("", "\\", "\\'n")]
    finally:
        world.sql("SET GLOBAL sql_mode = %s", [usual])


@pytest.mark.parametrize("target_kind", ["mysql"])
def test_backslashes_and_quotes_in_names_keys_values_and_comments_stay_text(world):
    texts = ["\\", "\\'", "'\\", '"\\', "\\\\n", "\\'); DROP TABLE t; -- ", "\0\\0\x1a\\%"]
    table = "`t\\'\"\\`"
    world.sql(f"CREATE TABLE {table} (`k'\\` varchar(40) PRIMARY KEY, `v\"` text COMMENT %s) COMMENT %s", texts[:2])
    for change in (
        f"INSERT INTO {table} VALUES (%s, %s)",
        f"UPDATE {table} SET `v\"` = concat(%s, 1) WHERE `k'\\` = %s",
    ):
        for text in texts:
            world.sql(change, [text, text])
        world.sync()
        world.assert_equal()
    assert list(world.loads().values()) == [1]


@pytest.mark.mariadb
@pytest.mark.parametrize("role", ["source", "target", "ledger"])
def test_a_proxy_that_shares_sessions_is_refused_before_anything_is_set(make_world, role):
    world = make_world(**{"source": "sqlite", "target": "sqlite", role: "mysql"})
    world.sql(TABLE)
    database = getattr(world, role)
    with Proxy([database.server], sharing=True) as proxy:
        login = {"user": database.role, "password": database.connection["password"], "ssl_mode": "DISABLED"}
        with closing(MySQLdb.connect(host="127.0.0.1", port=proxy.port, **login)) as other:

            def settings():
                other.query("SELECT @@sql_mode, @@time_zone, @@character_set_client")
                return other.store_result().fetch_row()

            before = settings()
            world.change_connection(role, port=proxy.port, extra={"ssl_mode": "DISABLED"})
            assert "proxy that shares" in world.hook.check()[0].cause
            assert settings() == before


def test_a_proxy_that_only_forwards_is_fine(world):
    world.sql(TABLE)
    with Proxy([world.source.server]) as proxy:
        world.change_connection("source", port=proxy.port)
        world.sync()
    world.assert_equal()


def test_the_rows_of_one_server_are_not_read_with_the_binlog_of_another(world, servers, monkeypatch):
    world.sql(TABLE)
    world.sync()
    world.sql("UPDATE t SET v = 2")
    twin, role, connect = servers.mysql_for_targets, world.source.role, binlog._connect
    with closing(twin.connect()) as admin, Proxy([twin]) as proxy, monkeypatch.context() as patch:
        admin.query(f"CREATE USER {role} IDENTIFIED BY '{world.source.connection['password']}'")
        admin.query(f"GRANT SELECT ON {role}.* TO {role}")
        admin.query(f"CREATE DATABASE {role}")
        # As a load balancer may: the binlog comes from the usual server, and the snapshot from its twin.
        usual = SimpleNamespace(fields=endpoint(f"{world.name}_source").fields)
        patch.setattr(binlog, "_connect", lambda _: connect(usual))
        admin.query(f"GRANT REPLICATION CLIENT ON *.* TO {role}")
        world.change_connection("source", port=proxy.port)
        try:
            with pytest.raises(SetupError, match="two different servers"):
                world.sync()
        finally:
            admin.query(f"DROP USER {role}")
            admin.query(f"DROP DATABASE {role}")
    world.change_connection("source")
    world.sync()
    world.assert_equal()


@pytest.mark.mariadb
def test_a_replica_that_runs_between_two_cycles_and_logs_nothing_is_reloaded(world, servers):
    primary, schema = servers.mysql_for_targets, world.source.schema
    world.sql(TABLE)
    world.sync()
    with closing(primary.connect()) as admin, admin.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {schema}; CREATE TABLE {schema}.t (id int PRIMARY KEY, v int)")
        cursor.execute("SHOW MASTER STATUS")
        file, offset = cursor.fetchone()[:2]
        cursor.execute(f"INSERT INTO {schema}.t VALUES (2, 2)")
        cursor.execute("SELECT @@gtid_binlog_pos")
        end = cursor.fetchone()
        try:
            world.sql(
                "SET GLOBAL server_id = 2; CHANGE MASTER TO master_host = %s, master_port = %s, master_user = 'admin', "
                "master_password = %s, master_log_file = %s, master_log_pos = %s, master_use_gtid = no; START SLAVE",
                [primary.host, primary.port, primary.password, file, offset],
            )
            assert world.sql("SELECT MASTER_GTID_WAIT(%s, 60)", end) == [(0,)]
            assert "log_slave_updates=ON" in world.hook.check()[0].remedy
        finally:
            world.sql("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL server_id = 1")
            cursor.execute(f"DROP DATABASE {schema}")
    for _ in range(2):
        world.sync()
        assert world.target.rows("t") == [(1, 1), (2, 2)]
        assert list(world.loads().values()) == [2]


@pytest.mark.parametrize(
    ("signs", "setting", "retention"),
    [
        ({"basedir": "/rdsdbbin/mysql-8.4.5.R1/"}, "instance's DB parameter group", "rds_set_configuration"),
        ({"aurora_version": "3.10.0"}, "DB cluster parameter group", "rds_set_configuration"),
        ({"version": "8.4.5-google"}, "database flag", None),
        ({"aad_auth_only": "OFF"}, "server parameter", "binlog_expire_logs_seconds"),
    ],
    ids=["RDS", "Aurora", "Cloud SQL", "Azure"],
)
def test_the_remedies_fit_the_host(world, monkeypatch, signs, setting, retention):
    """The tests' server is made to show the variables by which each service is known."""
    variables = mysql.Session.variables
    monkeypatch.setattr(mysql.Session, "variables", lambda *names, **of: variables(*names, **of) | signs)
    [(seconds,)] = world.sql("SELECT @@binlog_expire_logs_seconds")
    world.sql(f"""
        {TABLE}; CREATE TABLE mysql.rds_configuration (name varchar(100) PRIMARY KEY, value varchar(100));
        INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL);
        GRANT SELECT ON mysql.rds_configuration TO {world.source.role};
        SET GLOBAL binlog_row_metadata = 'MINIMAL', GLOBAL binlog_expire_logs_seconds = 0
    """)
    try:
        first, *others = world.hook.check()
        assert setting in first.remedy
        assert [retention in problem.remedy for problem in others] == ([True] if retention else [])
        world.sql("SET GLOBAL binlog_row_metadata = 'FULL', GLOBAL binlog_expire_logs_seconds = 604800")
        world.sql("UPDATE mysql.rds_configuration SET value = 168")
        assert world.hook.check() == []
    finally:
        world.sql(f"SET GLOBAL binlog_row_metadata = 'FULL', GLOBAL binlog_expire_logs_seconds = {seconds}")
        world.sql("DROP TABLE mysql.rds_configuration")


def test_an_excluded_column_needs_no_grant_and_a_typo_is_still_found(world):
    role, table = world.source.role, world.source.qualify("t")
    world.sql("CREATE TABLE t (id int PRIMARY KEY, salary int, secret text); INSERT INTO t VALUES (1, 1, 'hush')")
    world.sql(f"REVOKE SELECT ON {role}.* FROM {role}; GRANT SELECT (id, salary) ON t TO {role}")
    world.subscribe(overrides={table: TableOptions(exclude_columns=["secret", "salry"])})
    world.sync()
    assert "Did you mean salary?" in world.reason("t")
    world.subscribe(overrides={table: TableOptions(exclude_columns=["secret"])})
    assert world.hook.check() == []
    for change in ("DO 0", "INSERT INTO t VALUES (2, 2, 'hush')", f"GRANT SELECT ON t TO {role}"):
        world.sql(change)
        world.sync()
        world.assert_equal()
        assert list(world.target.columns("t")) == ["id", "salary"]
