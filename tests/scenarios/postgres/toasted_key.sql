-- A key that is stored out of line is absent from the new row's image in the log.
-- on mysql: subscribe overrides={"public.t": TableOptions(key=[])}
CREATE TABLE t (k text, v int);
ALTER TABLE t ALTER k SET STORAGE EXTERNAL, ADD PRIMARY KEY (k);
INSERT INTO t SELECT string_agg(md5(n::text), ''), 0 FROM generate_series(1, 75) n;
-- sync
UPDATE t SET v = 1;
-- sync
-- no-reload
-- rows t(v): 1
UPDATE t SET k = 'x' || k;
-- sync
DELETE FROM t;
-- sync
-- rows t(v):
