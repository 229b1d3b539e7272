"""Writes made-up rows into a PostgreSQL database of which it knows only the catalog."""

import json
import random
import uuid
from collections import Counter
from dataclasses import dataclass

import psycopg
from psycopg.sql import quote as literal

from tests.support.contract import quote

ATTEMPTS = 12

TABLES = r"""
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
      AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
    ORDER BY oid
"""
FIELDS = """
    SELECT attname, attnotnull OR t.typnotnull, atthasdef, base.typname, base.typcategory = 'A',
           CASE WHEN base.typname IN ('varchar', 'bpchar') AND atttypmod > 0 THEN atttypmod - 4 END,
           ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = base.oid ORDER BY enumsortorder),
           (SELECT typname FROM pg_type WHERE oid = base.typelem)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
      AND attidentity = '' AND pg_get_serial_sequence(%(table)s::text, attname) IS NULL
    ORDER BY attnum
"""
REFERENCES = """
    SELECT confrelid::regclass::text, array_agg(own.attname::text), array_agg(theirs.attname::text)
    FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) AS pair (own, theirs)
    JOIN pg_attribute own ON (own.attrelid, own.attnum) = (conrelid, pair.own)
    JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (confrelid, pair.theirs)
    WHERE conrelid = %s::regclass AND contype = 'f' AND conparentid = 0
    GROUP BY c.oid, confrelid ORDER BY c.oid
"""


@dataclass
class Field:
    name: str
    required: bool
    has_default: bool
    type: str
    is_array: bool
    length: int | None
    labels: list[str]
    element: str | None


class RowGenerator:
    """Tries values at random and lets the database refuse them, so checks and triggers need no understanding."""

    def __init__(self, connect, seed):
        self._connect = connect
        self._random = random.Random(seed)
        #: Rows written, by verb.
        self.written = Counter()
        #: The tables that took no row in the last round, with the database's last reason.
        self.refusals = {}

    def write(self, rows):
        """Inserts about `rows` rows into every table, updates half as many, and deletes one."""
        self.refusals = {}
        # A session that is older than a migration holds plans of trigger functions that no longer run.
        with self._connect() as self._connection:
            tables = {table: self._references(table) for (table,) in self._connection.execute(TABLES).fetchall()}
            for table in _parents_first(tables):
                self._write_table(table, tables[table], rows)

    def _write_table(self, table, references, rows):
        fields = [Field(*row) for row in self._connection.execute(FIELDS, {"table": table})]
        if sum(self._insert(table, fields, references) for _ in range(rows)):
            self.refusals.pop(table, None)
            if rows > 1:
                self._try(f"DELETE FROM {table} WHERE {self._some_row(table)}")
        for _ in range(rows // 2 if fields else 0):
            values = self._values(fields, references, caution=0)
            name = self._random.choice(list(values))
            self._try(f"UPDATE {table} SET {quote(name)} = {values[name]} WHERE {self._some_row(table)}")

    def _references(self, table):
        return self._connection.execute(REFERENCES, [table]).fetchall()

    def _insert(self, table, fields, references):
        for attempt in range(ATTEMPTS):
            values = self._values(fields, references, caution=attempt / (ATTEMPTS - 1))
            row = f"({', '.join(map(quote, values))}) VALUES ({', '.join(values.values())})"
            refusal = self._try(f"INSERT INTO {table} {row if values else 'DEFAULT VALUES'}")
            if not refusal:
                return True
            self.refusals[table] = refusal
        return False

    def _try(self, statement):
        """Gives the reason if the database refuses."""
        try:
            cursor = self._connection.execute(statement)
        except psycopg.Error as error:
            if self._connection.broken:
                raise
            return error.diag.message_primary
        self.written[statement.split()[0].lower()] += cursor.rowcount
        return None

    def _some_row(self, table):
        return f"(tableoid, ctid) = (SELECT tableoid, ctid FROM {table} OFFSET {self._some_offset(table)} LIMIT 1)"

    def _some_offset(self, table):
        return f"(SELECT floor(count(*) * {self._random.random()})::bigint FROM {table})"

    def _values(self, fields, references, caution):
        """SQL for each column. The more cautious, the more is left to defaults and NULL."""
        referring = {}
        for parent, own, theirs in references:
            columns = ", ".join(f"{quote(name)}::text" for name in theirs)
            query = f"SELECT {columns} FROM {parent} OFFSET {self._some_offset(parent)} LIMIT 1"
            row = self._connection.execute(query).fetchone() or [None] * len(own)
            referring |= dict(zip(own, row, strict=True))
        values = {}
        for field in fields:
            if (field.has_default or not field.required) and self._random.random() < max(caution, 0.2):
                values[field.name] = "DEFAULT"
            else:
                text = referring[field.name] if field.name in referring else self._text(field)
                values[field.name] = "DEFAULT" if text is None else literal(text)
        return values

    def _text(self, field):
        if field.labels:
            return self._random.choice(field.labels)
        if field.is_array:
            items = [self._scalar(field.element) for _ in range(self._random.randrange(3))]
            return "{" + ",".join(json.dumps(item, ensure_ascii=False) for item in items if item is not None) + "}"
        text = self._scalar(field.type)
        return text[: field.length] if text else text

    def _scalar(self, type_name):
        pick, number = self._random.choice, self._random.randrange
        word = "".join(self._random.choices("abcdefghijklmnopqrstuvwxyz", k=8))
        day = f"{number(2015, 2027)}-{number(1, 13):02}-{number(1, 29):02}"
        clock = f"{number(24):02}:{number(60):02}:{number(60):02}.{number(10**6):06}"
        match type_name:
            case "bool":
                return pick("tf")
            case "int2" | "int4" | "int8" | "oid":
                return str(pick([number(3), number(2000), number(30000)]))
            case "numeric" | "float4" | "float8" | "money":
                return f"{number(100)}.{number(100)}"
            case "text" | "varchar" | "bpchar" | "citext" | "name":
                return pick([word, word, f"{number(30)}.{number(30)}.{number(99)}", f'{word} it\'s "é",\n\\N'])
            case "ltree" | "tsvector" | "xml":
                return word
            case "date":
                return day
            case "time" | "timetz" | "interval":
                return clock
            case "timestamp" | "timestamptz":
                return f"{day} {clock}"
            case "json" | "jsonb":
                return json.dumps(pick([{}, {word: [word]}, {word: []}]))
            case "bytea":
                return "\\x" + self._random.randbytes(pick([16, 32, 32])).hex()
            case "uuid":
                return str(uuid.UUID(bytes=self._random.randbytes(16)))
            case "inet" | "cidr":
                return f"10.{number(256)}.{number(256)}.0/24"
        return None


def _parents_first(tables):
    """Where references go in a circle, it is cut at any point."""
    ordered, visited = [], set()

    def visit(table):
        if table in tables and table not in visited:
            visited.add(table)
            for parent, _, _ in tables[table]:
                visit(parent)
            ordered.append(table)

    for table in tables:
        visit(table)
    return ordered
