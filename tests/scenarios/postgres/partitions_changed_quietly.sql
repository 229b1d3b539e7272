CREATE TABLE p (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1, 2);
CREATE TABLE rest PARTITION OF p DEFAULT;
INSERT INTO p VALUES (1, 0), (2, 0), (3, 0), (4, 0);
-- sync
-- Detached, changed with no row logged, and attached again.
ALTER TABLE p DETACH PARTITION p1;
ALTER TABLE p1 ALTER v TYPE int USING 7;
ALTER TABLE p ATTACH PARTITION p1 FOR VALUES IN (1, 2);
-- sync
-- Written to under a name that no cycle sees.
ALTER TABLE p1 RENAME TO elsewhere; DELETE FROM p WHERE id = 1; ALTER TABLE elsewhere RENAME TO p1;
-- sync
ALTER TABLE p ADD tier int DEFAULT 5;
-- sync
-- One partition stops logging old keys.
ALTER TABLE rest REPLICA IDENTITY NOTHING;
-- sync
DELETE FROM p WHERE id = 3;
-- sync
-- rows p(id, v, tier): (2, 7, 5), (4, 0, 5)
