CREATE TABLE a (id int PRIMARY KEY, v text);
CREATE TABLE b (id int PRIMARY KEY, v text);
INSERT INTO a VALUES (1, 'a'); INSERT INTO b VALUES (2, 'b');
-- sync
ALTER TABLE a RENAME TO spare; ALTER TABLE b RENAME TO a; ALTER TABLE spare RENAME TO b;
-- sync
-- rows a(id, v): (2, 'b')
-- Swapped, written to, and swapped back.
ALTER TABLE a RENAME TO spare; ALTER TABLE b RENAME TO a; ALTER TABLE spare RENAME TO b;
UPDATE a SET v = 'written';
ALTER TABLE a RENAME TO spare; ALTER TABLE b RENAME TO a; ALTER TABLE spare RENAME TO b;
-- sync
-- rows b(id, v): (1, 'written')
-- A copy replaces the original, as tools for online schema changes do it.
CREATE TABLE a_new (LIKE a INCLUDING ALL, n int DEFAULT 3); INSERT INTO a_new (id, v) TABLE a;
ALTER TABLE a RENAME TO a_old; ALTER TABLE a_new RENAME TO a; DROP TABLE a_old;
-- sync
-- tables a, b
-- rows a(id, n): (2, 3)
-- One subscribed table replaces another.
DROP TABLE a; ALTER TABLE b RENAME TO a;
-- sync
-- rows a(id, v): (1, 'written')
