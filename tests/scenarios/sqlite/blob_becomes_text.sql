-- In a table with no key, whose copy is read back, a column that held blobs comes to hold text.
CREATE TABLE t (id integer, v blob); INSERT INTO t VALUES (1, x'00ff'), (2, x'41');
-- sync
ALTER TABLE t DROP v; ALTER TABLE t ADD v text; UPDATE t SET v = 'text' WHERE id = 1;
-- sync
-- rows t(id, v): (1, 'text'), (2, None)
