CREATE TABLE t (id integer PRIMARY KEY, fee int, note text NOT NULL);
INSERT INTO t VALUES (1, 4, 'one'), (2, 5, 'two');
-- sync
ALTER TABLE t ADD tier int NOT NULL DEFAULT 5; ALTER TABLE t ADD spare text;
-- sync
-- rows t(tier, spare): (5, None), (5, None)
ALTER TABLE t RENAME fee TO charge;
-- sync
-- rows t(charge): 4, 5
ALTER TABLE t DROP note;
-- sync
UPDATE t SET charge = 6 WHERE id = 1; INSERT INTO t (id) VALUES (3);
-- sync
-- call reload t
-- rows t(id, note): (1, 'one'), (2, 'two'), (3, None)
ALTER TABLE t ADD note int; UPDATE t SET note = 7;
-- sync
-- rows t(note, note__dropped_1): (7, 'one'), (7, 'two'), (7, None)
-- A drop and an add that leave the catalog's text as it was.
ALTER TABLE t DROP note; ALTER TABLE t ADD note int;
-- sync
-- rows t(note): None, None, None
ALTER TABLE t RENAME charge TO x; ALTER TABLE t RENAME tier TO charge; ALTER TABLE t RENAME x TO tier;
-- sync
-- rows t(id, charge, tier): (1, 5, 6), (2, 5, 5), (3, 5, None)
