CREATE TABLE t (id int PRIMARY KEY, fee int, a text, b int);
INSERT INTO t VALUES (1, 4, 'a', 10), (2, 5, 'aa', 20);
-- sync
ALTER TABLE t RENAME fee TO charge;
-- sync
-- no-reload
-- columns t: id, charge, a, b
-- rows t(charge): 4, 5
-- Rows are written under both names.
UPDATE t SET charge = 6 WHERE id = 1;
ALTER TABLE t RENAME charge TO price;
INSERT INTO t VALUES (3, 7, 'aaa', 30);
-- sync
-- no-reload
-- Two columns swap names.
ALTER TABLE t RENAME a TO spare; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME spare TO b;
-- sync
-- no-reload
-- rows t(a, b): (10, 'a'), (20, 'aa'), (30, 'aaa')
-- A new column takes the name that another has just left.
ALTER TABLE t RENAME price TO old_price; ALTER TABLE t ADD price int;
-- sync
-- no-reload
-- A column takes the name of one that was dropped.
ALTER TABLE t DROP a; ALTER TABLE t RENAME b TO a;
-- sync
-- rows t(a, a__dropped_1): ('a', 10), ('aa', 20), ('aaa', 30)
ALTER TABLE t RENAME price TO "Price";
-- sync
-- columns t: id, old_price, Price, a, a__dropped_1
