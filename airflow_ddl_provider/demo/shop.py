"""The shop's tables, and the migrations that it goes through."""

from __future__ import annotations

from dataclasses import dataclass

OPENING = """
PRAGMA journal_mode = WAL;
CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, password_hash TEXT, name TEXT NOT NULL, fax TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, cents INTEGER NOT NULL, postcode INTEGER);
CREATE TABLE payments (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE invoices (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, printed INTEGER);
CREATE TABLE stock (sku TEXT NOT NULL PRIMARY KEY, on_hand INTEGER NOT NULL);

CREATE TEMP TABLE n AS WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 1000) SELECT i FROM r;
INSERT INTO customers
    SELECT i, 'c' || i || '@example.com', hex(randomblob(8)), 'Customer ' || i, '555-01' || i FROM n WHERE i <= 90;
INSERT INTO orders SELECT i, 1 + i % 90, 500 + i * 37 % 9000, 10000 + i * 7 FROM n;
INSERT INTO payments SELECT id, id, cents FROM orders WHERE id <= 900;
INSERT INTO invoices SELECT id, id, id % 2 FROM orders WHERE id <= 800;
INSERT INTO stock SELECT 'SKU-' || i, i * 13 % 50 FROM n WHERE i <= 40;
"""


@dataclass(frozen=True)
class Migration:
    title: str
    statements: tuple[str, ...]

    @property
    def script(self) -> str:
        return ";".join(self.statements)


MIGRATIONS = (
    Migration(
        "A column is added while rows change",
        (
            "ALTER TABLE orders ADD COLUMN currency TEXT NOT NULL DEFAULT 'EUR'",
            "INSERT INTO orders VALUES (1001, 7, 4200, 75001, 'USD')",
            "DELETE FROM stock WHERE sku = 'SKU-13'",
        ),
    ),
    Migration(
        "A column is renamed and another is dropped",
        ("ALTER TABLE customers RENAME COLUMN name TO full_name", "ALTER TABLE customers DROP COLUMN fax"),
    ),
    Migration(
        "A value outgrows its column, and a table is created",
        (
            "UPDATE orders SET postcode = 'SW1A 1AA' WHERE id = 1",
            "CREATE TABLE reviews (id INTEGER PRIMARY KEY, sku TEXT, stars INTEGER)",
            "INSERT INTO reviews VALUES (1, 'SKU-1', 5), (2, 'SKU-2', 3)",
        ),
    ),
)

NEEDS_APPROVAL = Migration(
    "A table whose policy asks first is altered",
    ("ALTER TABLE payments ADD COLUMN method TEXT DEFAULT 'card'", "UPDATE orders SET cents = 990 WHERE id = 2"),
)

NEEDS_RELOADS = Migration(
    "Tables whose policies forbid it are altered",
    ("ALTER TABLE stock ADD COLUMN warehouse TEXT DEFAULT 'Lyon'", "ALTER TABLE invoices DROP COLUMN printed"),
)

NEW_ORDER = "INSERT INTO orders (customer_id, cents) VALUES (1 + abs(random() % 90), 500 + abs(random() % 9000))"
