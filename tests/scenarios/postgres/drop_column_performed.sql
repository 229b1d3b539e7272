-- subscribe policy=Policy(drop="perform")
CREATE TABLE t (id int PRIMARY KEY, a int, b int);
INSERT INTO t VALUES (1, 2, 3);
-- sync
ALTER TABLE t DROP a;
-- sync
-- no-reload
-- columns t: id, b
ALTER TABLE t DROP b; ALTER TABLE t ADD b int;
-- sync
-- columns t: id, b
-- rows t(id, b): (1, None)
