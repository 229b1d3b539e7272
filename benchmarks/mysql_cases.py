"""A load from MariaDB."""

from contextlib import ExitStack, closing

from benchmarks import workload
from benchmarks.bench import Figure, query, url
from benchmarks.cases import LABELS, ROWS
from tests.support.iceberg import _duckdb
from tests.support.mysql import MysqlSource
from tests.support.postgres import PostgresTarget
from tests.support.servers import Servers

# MariaDB's own defaults, where the tests' server has settings that make tests quick or awkward.
SERVER = {
    "default_time_zone": "+00:00",
    "innodb_buffer_pool_size": "128M",
    "innodb_log_file_size": "96M",
    "innodb_stats_persistent": "ON",
    "max_binlog_size": None,
    "sql_mode": None,
    "transaction_isolation": None,
}

COLUMNS = """
    id bigint PRIMARY KEY, customer int, quantity smallint, amount decimal(12,2), weight double,
    paid boolean, due date, placed timestamp(6) NULL, token uuid, status varchar(20), note text, extra json
"""

# MariaDB refuses some UUIDs that have no known version.
ROW = """
    n, n % 100003, n % 50, (n % 1000000) / 100, (n % 9973) / 7e0, n % 3 = 0, date '2020-01-01' + INTERVAL n % 2000 DAY,
    timestamp '2020-01-01 00:00:00' + INTERVAL n * 1370000 MICROSECOND, insert(md5(n), 13, 1, '4'),
    elt(n % 3 + 1, 'new', 'paid', 'shipped'), left(concat(md5(concat(n, 'a')), md5(concat(n, 'b'))), 60),
    json_object('channel', n % 7, 'gift', n % 2 = 0)
"""

CHECKSUM = """
    SELECT count(*), sum(CAST(conv(left(md5(concat_ws(
        '|', id, customer, quantity, round(amount * 100), round(weight * 7), paid, due,
        round(unix_timestamp(placed) * 1000000), token, status, note, json_value(extra, '$.channel')
    )), 8), 16, 10) AS UNSIGNED)) FROM orders
"""


def filled_source(bench, stack):
    source = MysqlSource(bench.name(), bench.folder, stack.enter_context(Servers(mysql=SERVER)))
    stack.callback(source.close)
    source.sql(f"""
        SET sql_log_bin = 0;
        CREATE TABLE orders ({COLUMNS});
        INSERT INTO orders SELECT {ROW} FROM (SELECT seq AS n FROM seq_1_to_{ROWS}) numbers;
        ANALYZE TABLE orders
    """)
    return source


def load(bench, source, kind, expected):
    with bench.world(source, kind) as world:
        world.subscribe(target_schema="public")
        seconds = bench.sync(world)["seconds"]
        assert query(world, workload.checksum) == expected, f"the copy in {kind} differs from the source"
        return seconds


def peer_load(bench, source, kind, expected):
    def run(target, **environment):
        address = "mysql+pymysql://{login}:{password}@{host}:{port}/{schema}".format(**source.connection)
        arguments = {"source": address, "target": target, "folder": str(bench.folder / bench.name())}
        return bench.timed("dlt_load", bench.peers, environment, **arguments)["seconds"]

    if kind == "iceberg":
        bucket = bench.folder / bench.name()
        seconds = run(bucket.as_uri())
        table = f"iceberg_scan('{max(bucket.rglob('orders/metadata/*.metadata.json'))}')"
        found = _duckdb().execute(workload.checksum(table, workload.DUCKDB)).fetchall()
    else:
        with closing(PostgresTarget(bench.name(), bench.folder, bench.servers)) as target:
            target.sql(f"ALTER ROLE {target.role} RESET ALL")
            seconds = run(url(target), DATA_WRITER__DISABLE_COMPRESSION="true")
            found = target.sql(workload.checksum("dlt.orders", workload.POSTGRES))
    assert found == expected, f"dlt's copy in {kind} differs from the source"
    return seconds


def mariadb_load(bench):
    with ExitStack() as stack:
        source = filled_source(bench, stack)
        expected = source.sql(CHECKSUM)
        for kind, label in LABELS.items():
            ours = bench.median(lambda kind=kind: load(bench, source, kind, expected))
            theirs = bench.median(lambda kind=kind: peer_load(bench, source, kind, expected))
            yield Figure(f"Load from MariaDB into {label}", ours, theirs, "dlt with connectorx", 1 / 1.5)


CASES = {"mariadb_load": mariadb_load}
