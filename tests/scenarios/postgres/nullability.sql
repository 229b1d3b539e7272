CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int);
INSERT INTO t VALUES (1, 1, NULL);
-- sync
-- on iceberg, postgres: required t: id, a
ALTER TABLE t ALTER a DROP NOT NULL; INSERT INTO t VALUES (2, NULL, 2);
-- sync
-- on iceberg, postgres: no-reload
-- The target still holds a NULL when the constraint arrives.
UPDATE t SET b = 0 WHERE b IS NULL; ALTER TABLE t ALTER b SET NOT NULL;
-- sync
-- no-reload
-- on postgres: required t: id, b
ALTER TABLE t ALTER b DROP NOT NULL; UPDATE t SET b = NULL;
-- sync
-- rows t(id, a, b): (1, 1, None), (2, None, None)
