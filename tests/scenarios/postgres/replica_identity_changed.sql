CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE);
INSERT INTO t SELECT n, n * 10 FROM generate_series(1, 6) n;
-- sync
-- Off and back on between two cycles.
ALTER TABLE t REPLICA IDENTITY NOTHING;
DELETE FROM t WHERE id = 1; UPDATE t SET id = 20 WHERE id = 2;
ALTER TABLE t REPLICA IDENTITY DEFAULT;
-- sync
-- rows t(id): 3, 4, 5, 6, 20
ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;
UPDATE t SET id = 30 WHERE id = 3;
ALTER TABLE t REPLICA IDENTITY DEFAULT;
-- sync
-- The key is dropped and made again.
ALTER TABLE t DROP CONSTRAINT t_pkey;
DELETE FROM t WHERE id = 4;
ALTER TABLE t ADD PRIMARY KEY (id);
-- sync
DELETE FROM t WHERE id = 5;
ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;
DELETE FROM t WHERE id = 6;
-- sync
-- rows t(id): 20, 30
