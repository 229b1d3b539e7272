-- A dropped column stays in the target, with its values for as long as their row's key stays.
CREATE TABLE t (id int PRIMARY KEY, n int, note text NOT NULL);
INSERT INTO t VALUES (1, 0, 'one'), (2, 0, 'two'), (3, 0, 'three');
-- sync
ALTER TABLE t DROP note;
-- sync
-- no-reload
UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4, 0);
-- sync
-- no-reload
-- rows t(id, note): (1, 'one'), (2, 'two'), (4, None)
-- call reload t
-- rows t(id, note): (1, 'one'), (2, 'two'), (4, None)
ALTER TABLE t ALTER n TYPE text USING 'n' || n;
-- sync
-- rows t(id, n, note): (1, 'n1', 'one'), (2, 'n0', 'two'), (4, 'n0', None)
-- When the name comes back, the kept column makes room.
ALTER TABLE t ADD note int; UPDATE t SET note = 20 WHERE id = 2;
-- sync
-- rows t(id, note, note__dropped_1): (1, None, 'one'), (2, 20, 'two'), (4, None, None)
-- A drop and an add between two cycles leave the list of columns as it was.
ALTER TABLE t DROP note; ALTER TABLE t ADD note int;
-- sync
-- columns t: id, n, note, note__dropped_1, note__dropped_2
-- rows t(id, note, note__dropped_1, note__dropped_2): (1, None, 'one', None), (2, None, 'two', 20), (4, None, None, None)
