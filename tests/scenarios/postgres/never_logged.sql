-- The log never mentions a view or an unlogged table. They are refused until the user asks for a comparison.
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE UNLOGGED TABLE cache (id int PRIMARY KEY, v int);
CREATE VIEW doubled AS SELECT id, v * 2 AS v FROM t;
INSERT INTO t VALUES (1, 1); INSERT INTO cache VALUES (1, 1), (2, 2);
-- sync cache=error
-- reason cache: compare
-- tables t
-- subscribe tables=["public.*", "public.doubled"]
-- sync cache=error, doubled=error
-- reason doubled: compare
-- subscribe tables=["public.*", "public.doubled"], overrides={name: TableOptions(capture="compare") for name in ("public.cache", "public.doubled")}
-- sync
UPDATE t SET v = 5; UPDATE cache SET v = 5 WHERE id = 1; DELETE FROM cache WHERE id = 2;
-- sync
-- rows doubled(id, v): (1, 10)
-- rows cache(id, v): (1, 5)
