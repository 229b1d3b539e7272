CREATE TABLE stays (id integer PRIMARY KEY AUTOINCREMENT);
CREATE VIEW unseen AS SELECT * FROM stays;
-- sync
CREATE TABLE t (id integer PRIMARY KEY, code int NOT NULL, v int NOT NULL); INSERT INTO t VALUES (1, 10, 1), (2, 20, 2);
-- sync
-- tables stays, t
-- A rebuild is how SQLite changes a key, a type or a NOT NULL.
CREATE TABLE new (id int, code text PRIMARY KEY, v int); INSERT INTO new SELECT 1, 'c' || code, NULL FROM t;
DROP TABLE t; ALTER TABLE new RENAME TO t;
-- sync
-- rows t(id, code, v): (1, 'c10', None), (1, 'c20', None)
ALTER TABLE t RENAME TO u;
-- sync
DROP TABLE u;
-- sync u=dropped
-- rows u(code): 'c10', 'c20'
CREATE TABLE u (id integer PRIMARY KEY); INSERT INTO u VALUES (7);
-- sync
-- rows u(id): 7
