"""The `orders` table, its changes, and a checksum that any engine can work out."""

COLUMNS = """
    id bigint PRIMARY KEY, customer int, quantity smallint, amount numeric(12,2), weight double precision,
    paid boolean, due date, placed timestamptz, token uuid, status varchar(20), note text, extra jsonb
"""

ROW = """
    n, n % 100003, n % 50, (n % 1000000) / 100.0, (n % 9973) / 7.0, n % 3 = 0, date '2020-01-01' + (n % 2000)::int,
    timestamptz '2020-01-01' + n * interval '1.37 s', md5(n::text)::uuid, (ARRAY['new', 'paid', 'shipped'])[n % 3 + 1],
    left(md5(n || 'a') || md5(n || 'b'), 60), jsonb_build_object('channel', n % 7, 'gift', n % 2 = 0)
"""

# What differs between the engines: microseconds of a timestamp, a field of JSON, and hex digits as a number.
POSTGRES = ("(extract(epoch FROM placed) * 1e6)::bigint", "extra::jsonb ->> 'channel'", "('x' || {})::bit(32)::bigint")
DUCKDB = ("epoch_us(placed)", "regexp_extract(extra, '\"channel\": ?(\\d)', 1)", "('0x' || {})::bigint")


def create(connection, rows, name="orders"):
    connection.execute(f"CREATE TABLE {name} ({COLUMNS})")
    connection.execute(f"INSERT INTO {name} SELECT {ROW} FROM generate_series(1::bigint, {rows}) n")
    connection.execute(f"VACUUM ANALYZE {name}")


def change(connection, changes, seed=0):
    """Half inserts, four tenths updates of random keys, one tenth deletes; 100 to a transaction."""
    [(top,)] = connection.execute("SELECT max(id) FROM orders")
    connection.execute(f"SELECT setseed({seed / 1000})")
    connection.execute("SET synchronous_commit = off")

    def some(count):
        return f"ANY (ARRAY(SELECT ceil(random() * {top})::bigint FROM generate_series(1, {count})))"

    for first in range(top + 1, top + 1 + changes // 2, 50):
        connection.execute(f"""
            INSERT INTO orders SELECT {ROW} FROM generate_series({first}::bigint, {first + 49}) n;
            UPDATE orders SET quantity = quantity + 1, status = 'changed' WHERE id = {some(40)};
            DELETE FROM orders WHERE id = {some(10)}
        """)
    connection.execute("RESET synchronous_commit")


def checksum(table, dialect):
    microseconds, channel, number = dialect
    row = (
        "concat_ws('|', id, customer, quantity, (amount * 100)::bigint, round(weight * 7)::bigint, paid::int, due, "
        f"{microseconds}, token, status, note, {channel})"
    )
    return f"SELECT count(*), sum({number.format(f'left(md5({row}), 8)')}) FROM {table}"
