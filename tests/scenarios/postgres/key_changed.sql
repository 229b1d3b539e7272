CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL, v int);
INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3);
-- sync
DELETE FROM t WHERE id = 3;
ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code);
INSERT INTO t VALUES (1, 'd', 4);
-- sync
UPDATE t SET v = 5 WHERE code = 'd';
-- sync
-- no-reload
ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code, id);
INSERT INTO t VALUES (2, 'a', 6);
-- sync
ALTER TABLE t DROP CONSTRAINT t_pkey;
INSERT INTO t SELECT * FROM t;
-- sync
ALTER TABLE t ADD n serial PRIMARY KEY;
-- sync
DELETE FROM t WHERE n > 2;
-- sync
-- no-reload
ALTER TABLE t DROP n;
UPDATE t SET v = 0;
-- sync
-- rows t(v): 0, 0
