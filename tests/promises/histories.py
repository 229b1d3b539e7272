"""Random statements for a source. They are made from the live catalog, so the source accepts most of them."""

import re

NAMES = ["a", "b", "c", "Mixed Case", "se'lect"]
TABLES = ["t1", "t2", "t3"]


def quote(name):
    return f'"{name}"'


class History:
    types = ("int", "bigint", "text", "varchar(5)", "varchar(30)", "numeric(12,2)", "double precision")
    """Every one of them takes a small number."""

    def __init__(self, source, chance):
        self.source, self.chance = source, chance

    def _tables(self):
        return [table.partition(".")[2] for table in self.source.tables()]

    def _free(self, names, taken):
        """Returns one of the names that is not taken, or else a new name."""
        return self.chance.choice([name for name in names if name not in taken] or [f"n{self.chance.getrandbits(20)}"])

    def _new_table(self):
        return self._free(TABLES, self._tables())

    def _new_column(self, table):
        return quote(self._free(NAMES, self.source.columns(table.strip('"'))))

    def _pick(self):
        tables = self._tables()
        table = self.chance.choice(tables or TABLES)
        columns = [quote(column.name) for column in self.source.describe(table)] if tables else ["id"]
        return quote(table), columns or ["id"]

    def _number(self):
        return self.chance.randint(1, 40)

    def create(self):
        key = self.chance.choice([", PRIMARY KEY (id)"] * 3 + [", PRIMARY KEY (a, id)", ""])
        return f"CREATE TABLE {self._new_table()} (id int, a {self.chance.choice(self.types)}, b text{key})"

    def _insert(self, table, columns):
        rows = ", ".join(f"({', '.join(repr(str(self._number())) for _ in columns)})" for _ in range(4))
        return f"INSERT INTO {table} VALUES {rows} ON CONFLICT DO NOTHING"

    def insert(self, table):
        return self._insert(quote(table.partition(".")[2]), self.source.describe(table))

    def dml(self):
        table, columns = self._pick()
        column, n = self.chance.choice(columns), self._number()
        where = f"WHERE CAST({self.chance.choice(columns)} AS text) LIKE '%{n % 10}%'"
        insert = self._insert(table, columns)
        value = self.chance.choice([f"'{n}'", f"'{n + 100}'", "NULL"])
        return self.chance.choice(
            [insert, insert, f"UPDATE {table} SET {column} = {value} {where}", f"DELETE FROM {table} {where}"]
        )

    def ddl(self):
        table, columns = self._pick()
        column, other = self.chance.sample(columns, 2) if len(columns) > 1 else columns * 2
        return self.chance.choice(self._ddl(table, column, other))

    def _ddl(self, table, column, other):
        alter, new, type_ = f"ALTER TABLE {table}", self._new_column(table), self.chance.choice(self.types)
        others = [quote(name) for name in self._tables() if quote(name) != table]
        second = self.chance.choice(others or TABLES)
        return [
            self.create(),
            self.create(),
            f"{alter} ADD {new} {type_}",
            f"{alter} ADD {new} {type_} NOT NULL DEFAULT '{self._number()}'",
            f"{alter} DROP {column}",
            f"{alter} RENAME {column} TO {new}",
            f"{alter} RENAME {column} TO x; {alter} RENAME {other} TO {column}; {alter} RENAME x TO {other}",
            f"{alter} DROP {column}; {alter} ADD {column} {type_}",
            f"{alter} RENAME TO {self._new_table()}",
            f"{alter} RENAME TO x; ALTER TABLE {second} RENAME TO {table}; ALTER TABLE x RENAME TO {second}",
            f"DROP TABLE {table}",
        ]


class PostgresHistory(History):
    def create(self):
        if self.chance.random() > 0.25:
            return super().create()
        table = self._new_table()
        parts = (self._partition(table, low) for low in (0, 20, 100))
        return f"CREATE TABLE {table} (id int PRIMARY KEY, a text) PARTITION BY RANGE (id); {'; '.join(parts)}"

    def _partition(self, table, low):
        name = f"part{self.chance.getrandbits(40)}"
        return f"CREATE TABLE {name} PARTITION OF {table} FOR VALUES FROM ({low}) TO ({low + 20})"

    def _ddl(self, table, column, other):
        alter, type_ = f"ALTER TABLE {table}", self.chance.choice(self.types)
        keys = self.source.sql("SELECT conname FROM pg_constraint WHERE conrelid = to_regclass(%s)", [table])
        leaves = self.source.sql(
            "SELECT inhrelid::regclass FROM pg_inherits WHERE inhparent = to_regclass(%s)", [table]
        )
        unkey = "".join(f"{alter} DROP CONSTRAINT {quote(name)};" for (name,) in keys)
        on_leaves = [f"{verb} {leaf}" for (leaf,) in leaves for verb in ("DROP TABLE", "TRUNCATE")]
        return [
            *super()._ddl(table, column, other),
            *on_leaves,
            *(self._partition(table, low) for low in (0, 20) if leaves),
            f"{alter} ALTER {column} TYPE {type_} USING {column}::text::numeric::{type_}",
            f"{alter} ALTER {column} TYPE {type_}",
            f"{alter} ALTER {column} {self.chance.choice(['SET', 'DROP'])} NOT NULL",
            f"{alter} ADD {self._new_column(table)} int DEFAULT floor(random() * 9)",
            f"{unkey} {alter} ADD PRIMARY KEY ({column})",
            f"{unkey} SELECT",
            f"{alter} REPLICA IDENTITY {self.chance.choice(['FULL', 'NOTHING', 'DEFAULT'])}",
            f"{alter} REPLICA IDENTITY NOTHING; UPDATE {table} SET id = id + 1; {alter} REPLICA IDENTITY DEFAULT",
            f"TRUNCATE {table}",
            *self._upkeep(table, column, other),
        ]

    def _upkeep(self, table, column, other):
        """Returns upkeep, and statements that leave the same traces but change rows."""
        alter, moved = f"ALTER TABLE {table}", self._new_table()
        write = f"UPDATE {{}} SET {other} = '{self._number()}' WHERE {column}::text LIKE '%{self._number() % 10}%'"
        delete = f"DELETE FROM {{}} WHERE {column}::text LIKE '%{self._number() % 10}%'"
        change = self.chance.choice([write, delete, "DELETE FROM {}"])
        swap = f"{alter} RENAME {column} TO x; {alter} RENAME {other} TO {column}; {alter} RENAME x TO {other}"
        return [
            f"VACUUM FULL {table}",
            "CLUSTER " + table + " USING " + quote(table.strip('"') + "_pkey"),
            f"REINDEX TABLE CONCURRENTLY {table}",
            f"{alter} OWNER TO {self.chance.choice(['postgres', 'pg_monitor'])}",
            f"{alter} ALTER {column} SET STATISTICS {self._number()}; GRANT SELECT ({other}) ON {table} TO PUBLIC",
            f"{alter} SET UNLOGGED; {change.format(table)}; {alter} SET LOGGED",
            f"{alter} RENAME TO {moved}; {change.format(moved)}; ALTER TABLE {moved} RENAME TO {table}",
            f"{swap}; {change.format(table)}; {swap}",
        ]


class SqliteHistory(History):
    def dml(self):
        if self.chance.random() > 0.1:
            return super().dml()
        table, columns = self._pick()
        value = self.chance.choice(["2.5", "'n/a'", "x'00ff'"])
        return f"UPDATE {table} SET {self.chance.choice(columns)} = {value} WHERE rowid % 3 = 0"


class MysqlHistory(History):
    def __init__(self, source, chance):
        super().__init__(source, chance)
        source.sql("SET sql_mode = 'ANSI_QUOTES'")

    def create(self):
        return super().create().replace("a text", "a varchar(9)")

    def dml(self):
        statement = super().dml().replace("AS text", "AS char")
        return statement.replace("INSERT", "INSERT IGNORE").removesuffix(" ON CONFLICT DO NOTHING")

    def _ddl(self, table, column, other):
        alter, type_ = f"ALTER TABLE {table}", self.chance.choice(self.types)
        common = (re.sub(r"RENAME (?!TO)", "RENAME COLUMN ", text) for text in super()._ddl(table, column, other))
        return [
            *common,
            f"{alter} MODIFY {column} {type_}",
            f"{alter} MODIFY {column} {type_} NOT NULL FIRST",
            f"{alter} DROP {column}, ADD {column} int AFTER {other}",
            f"{alter} DROP PRIMARY KEY",
            f"{alter} DROP PRIMARY KEY, ADD PRIMARY KEY ({column})",
            f"TRUNCATE {table}",
        ]


class DuckdbHistory(History):
    def dml(self):
        # DuckDB refuses the clause for a table with no key.
        statement = super().dml()
        keyed = self.source.sql("SELECT table_name FROM duckdb_tables() WHERE has_primary_key")
        has_key = any(statement.startswith(f"INSERT INTO {quote(name)}") for (name,) in keyed)
        return statement if has_key else statement.removesuffix(" ON CONFLICT DO NOTHING")

    def _ddl(self, table, column, other):
        alter, type_ = f"ALTER TABLE {table}", self.chance.choice(self.types)
        return [
            *(text.replace(" NOT NULL DEFAULT", " DEFAULT") for text in super()._ddl(table, column, other)),
            f"{alter} ALTER {column} TYPE {type_}",
            f"{alter} ALTER {column} TYPE int USING {column}::double + 1",
            f"{alter} ALTER {column} {self.chance.choice(['SET', 'DROP'])} NOT NULL",
            f"{alter} ADD PRIMARY KEY ({column})",
            f"TRUNCATE {table}",
        ]


class StandInHistory(History):
    """What Db2 and Informix can do, as the PostgreSQL under their stand-ins spells it."""

    types = tuple(type_ for type_ in History.types if type_ != "text")

    def create(self):
        return super().create().replace("b text", "b varchar(20)")

    def _ddl(self, table, column, other):
        alter, type_ = f"ALTER TABLE {table}", self.chance.choice(self.types)
        keys = self.source.sql("SELECT conname FROM pg_constraint WHERE conrelid = to_regclass(%s)", [table])
        unkey = "".join(f"{alter} DROP CONSTRAINT {quote(name)};" for (name,) in keys)
        return [
            # Unlike PostgreSQL, they refuse to drop a table's last column.
            *(
                text
                for text in super()._ddl(table, column, other)
                if column != other or text != f"{alter} DROP {column}"
            ),
            f"{alter} ALTER {column} TYPE {type_}",
            f"{alter} ALTER {column} {self.chance.choice(['SET', 'DROP'])} NOT NULL",
            f"{unkey} {alter} ADD PRIMARY KEY ({column})",
            f"{unkey} SELECT",
            f"COMMENT ON TABLE {table} IS '{self._number()}'",
            f"TRUNCATE {table}",
            f"CREATE TEMP TABLE few AS TABLE {table} ORDER BY {column} LIMIT 2; TRUNCATE {table}; "
            f"INSERT INTO {table} TABLE few; DROP TABLE few",
        ]


HISTORIES = {
    "db2_luw": StandInHistory,
    "db2_stand_in": StandInHistory,
    "duckdb": DuckdbHistory,
    "informix_stand_in": StandInHistory,
    "mysql": MysqlHistory,
    "postgres": PostgresHistory,
    "sqlite": SqliteHistory,
}
