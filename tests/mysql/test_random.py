"""Cycles that run while an application writes and migrates at random."""

import random
import threading
from contextlib import closing, suppress

import MySQLdb
import pytest

NAMES = ["a", "b", "c", "d"]


def statement(chance):
    table, other = chance.sample(["t", "u", "w"], 2)
    column, second = chance.sample(NAMES, 2)
    key, value = chance.randrange(30), chance.randrange(1000)
    writes = [
        f"REPLACE INTO {table} (id) VALUES ({key})",
        f"UPDATE {table} SET {column} = {value} WHERE id % 5 = {key % 5}",
        f"UPDATE {table} SET id = {key} ORDER BY id LIMIT 1",
        f"DELETE FROM {table} WHERE id = {key}",
    ]
    migrations = [
        f"ALTER TABLE {table} ADD {column} int {chance.choice(['', 'FIRST', f'DEFAULT {value}', 'NOT NULL'])}",
        f"ALTER TABLE {table} DROP {column}",
        f"ALTER TABLE {table} DROP {column}, ADD {column} int",
        f"ALTER TABLE {table} RENAME COLUMN {column} TO {second}",
        f"ALTER TABLE {table} CHANGE {column} {second} int, CHANGE {second} {column} int",
        f"ALTER TABLE {table} MODIFY {column} {chance.choice(['tinyint', 'int', 'bigint', 'varchar(2)'])}",
        f"RENAME TABLE {table} TO {other}",
        f"RENAME TABLE {table} TO spare, {other} TO {table}, spare TO {other}",
        f"CREATE TABLE {table} (id int PRIMARY KEY, a int, b int)",
        f"TRUNCATE {table}" if value % 2 else f"DROP TABLE {table}",
    ]
    return chance.choice(migrations if chance.random() < 0.12 else writes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1])
def test_tables_end_right(world, seed):
    chance = random.Random(seed)
    world.sql("CREATE TABLE steady (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, a int, b int)")
    world.sql("CREATE TABLE u LIKE t")

    def application(pause):
        with closing(world.source.connect()) as connection:
            connection.query("SET sql_mode = ''")
            for _ in range(40):
                with suppress(MySQLdb.DatabaseError):  # Many name a column or a table that is not there.
                    connection.query(statement(chance))
                pause.wait(0.005)

    for _ in range(8):
        writer = threading.Thread(target=application, args=[threading.Event()])
        writer.start()
        world.sync()
        writer.join()
        world.sync()
        # Kept columns are not looked at: the oracle has not seen those that came and went between two of its looks.
        for table in world.source.tables():
            names = list(world.source.columns(table))
            assert world.states()[table] == "active", world.reason(table)
            held = sorted(tuple(map(str, row)) for row in world.target.rows(table, *names))
            assert held == sorted(tuple(map(str, row)) for row in world.source.cells(table)), table
