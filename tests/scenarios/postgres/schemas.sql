-- subscribe tables=["*.*"], exclude=["private.*"]
CREATE SCHEMA sales; CREATE SCHEMA private;
CREATE TABLE sales.orders (id int PRIMARY KEY);
CREATE TABLE moved (id int PRIMARY KEY);
CREATE TABLE private.orders (id text PRIMARY KEY);
INSERT INTO sales.orders VALUES (1), (2); INSERT INTO moved VALUES (1);
-- sync
-- tables moved, orders
-- The writes are logged under names that no cycle sees.
ALTER SCHEMA sales RENAME TO elsewhere;
DELETE FROM elsewhere.orders WHERE id = 1; INSERT INTO elsewhere.orders VALUES (3);
ALTER SCHEMA elsewhere RENAME TO sales;
ALTER TABLE moved SET SCHEMA private; INSERT INTO private.moved VALUES (2); ALTER TABLE private.moved SET SCHEMA public;
-- A table of the same name in another schema has keys of another type.
INSERT INTO private.orders VALUES ('not a number');
-- sync
-- rows sales.orders(id): 2, 3
ALTER TABLE moved SET SCHEMA sales; INSERT INTO sales.moved VALUES (3);
-- sync
ALTER SCHEMA sales RENAME TO trade; INSERT INTO trade.orders VALUES (4);
-- sync
-- tables moved, orders
-- rows trade.orders(id): 2, 3, 4
