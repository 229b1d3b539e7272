CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
INSERT INTO p VALUES (1, 'a');
-- sync
-- tables p
-- A new partition brings its rows, in another order of columns, and with no grant of its own.
CREATE TABLE p2 (v text, id int PRIMARY KEY); INSERT INTO p2 VALUES ('b', 11), ('c', 12);
REVOKE ALL ON p2 FROM :reader;
ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20);
-- sync
-- no-reload
CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (20) TO (40) PARTITION BY RANGE (id);
CREATE TABLE p3a PARTITION OF p3 FOR VALUES FROM (20) TO (30);
UPDATE p SET id = 22 WHERE id = 12; UPDATE p1 SET v = 'direct';
-- sync
-- no-reload
-- rows p(id, v): (1, 'direct'), (11, 'b'), (22, 'c')
CREATE TABLE p3b (id int PRIMARY KEY, v text); INSERT INTO p3b VALUES (31, 'd');
ALTER TABLE p3 ATTACH PARTITION p3b FOR VALUES FROM (30) TO (40);
ALTER TABLE p DETACH PARTITION p1;
-- sync
-- rows p(id): 11, 22, 31
TRUNCATE p3a;
-- sync
DROP TABLE p3b;
-- sync
-- rows p(id): 11
