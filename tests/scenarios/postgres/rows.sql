-- Plain writes reach the target without a reload, in every order that they can come in between two cycles.
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE TABLE empty (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
-- sync
-- reloaded t, empty
INSERT INTO t VALUES (5, 'e'), (6, 'short-lived');
UPDATE t SET v = NULL WHERE id = 1;
DELETE FROM t WHERE id IN (2, 3, 6);
INSERT INTO t VALUES (3, 'back');
BEGIN; DELETE FROM t; ROLLBACK;
BEGIN; INSERT INTO t VALUES (7, ''); SAVEPOINT s; DELETE FROM t WHERE id = 4; ROLLBACK TO s; COMMIT;
-- sync
-- no-reload
-- rows t(id, v): (1, None), (3, 'back'), (4, 'd'), (5, 'e'), (7, '')
-- A key that changes leaves no row behind.
UPDATE t SET id = 50 WHERE id = 1;
UPDATE t SET id = 60 WHERE id = 3;
UPDATE t SET id = 3 WHERE id = 4;
-- sync
-- no-reload
-- rows t(id): 3, 5, 7, 50, 60
DELETE FROM t;
INSERT INTO empty VALUES (1);
-- sync
-- rows t(id):
-- A commit that has not been flushed yet is not missed.
SET synchronous_commit = off;
INSERT INTO t VALUES (1, 'asynchronous');
-- sync
-- no-reload
