CREATE TABLE t (id int PRIMARY KEY, s varchar(4), d numeric(5, 2), at timestamp, net cidr, n int);
INSERT INTO t VALUES (1, 'abcd', 123.45, '2024-02-29 12:00', '10.1.2.3/32', -1);
-- sync
ALTER TABLE t ALTER s TYPE varchar(40); INSERT INTO t (id, s) VALUES (2, 'a longer value');
-- sync
-- no-reload
ALTER TABLE t ALTER s TYPE text, ALTER d TYPE numeric(12, 2); INSERT INTO t (id, d) VALUES (3, 1234567890.12);
-- sync
-- The stored bytes stay as they are, and yet each of these changes what they mean or how they print.
ALTER TABLE t ALTER at TYPE timestamptz;
-- sync
-- on iceberg, postgres, sqlite: rows t(at): '2024-02-29 12:00:00+00', None, None
-- on mysql: rows t(at): '2024-02-29 12:00:00', None, None
ALTER TABLE t ALTER net TYPE inet;
-- sync
-- rows t(net): '10.1.2.3', None, None
ALTER TABLE t ALTER n TYPE oid, ALTER d TYPE numeric;
-- sync
-- rows t(n): '4294967295', None, None
