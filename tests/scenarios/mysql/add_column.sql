CREATE TABLE t (id int PRIMARY KEY, city text);
INSERT INTO t VALUES (0, 'Rome');
-- sync
-- Rows were logged with the columns in other places.
INSERT INTO t VALUES (1, 'Oslo'); ALTER TABLE t ADD zip text AFTER id;
INSERT INTO t VALUES (2, '10', 'Bonn'); ALTER TABLE t ADD COLUMN front int DEFAULT NULL FIRST;
INSERT INTO t VALUES (99, 3, '20', 'Graz');
-- sync
-- no-reload
-- rows t(id, city, zip): (0, 'Rome', None), (1, 'Oslo', None), (2, 'Bonn', '10'), (3, 'Graz', '20')
ALTER TABLE t ADD (tier int NOT NULL DEFAULT 5, tag varchar(5) DEFAULT 'new');
ALTER TABLE t ALTER tier SET DEFAULT 6;
-- sync
-- no-reload
-- rows t(tier, tag): (5, 'new'), (5, 'new'), (5, 'new'), (5, 'new')
ALTER TABLE t ADD implied int NOT NULL;
-- sync
ALTER TABLE t ADD twice int AS (id * 2) VIRTUAL, ADD stamped datetime DEFAULT now();
-- sync
-- rows t(twice): 0, 2, 4, 6
