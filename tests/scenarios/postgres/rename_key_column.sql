-- The log names columns as they were at the time of each write.
CREATE TABLE t (id int PRIMARY KEY, other int);
INSERT INTO t VALUES (1, 10), (2, 20), (3, 30);
-- sync
DELETE FROM t WHERE id = 1;
ALTER TABLE t RENAME id TO code;
INSERT INTO t VALUES (4, 40);
-- sync
-- columns t: code, other
-- For a while another column has the key's name, and afterwards the catalog looks as it did.
ALTER TABLE t RENAME code TO spare; ALTER TABLE t RENAME other TO code;
UPDATE t SET code = 99 WHERE spare = 2;
DELETE FROM t WHERE spare = 3;
ALTER TABLE t RENAME code TO other; ALTER TABLE t RENAME spare TO code;
-- sync
-- rows t(code, other): (2, 99), (4, 40)
