-- subscribe exclude=[f"{schema}.top", f"{schema}.middle"]
CREATE TABLE a (id int PRIMARY KEY, note text);
CREATE TABLE b (id int PRIMARY KEY, a_id int, FOREIGN KEY (a_id) REFERENCES a (id) ON DELETE CASCADE);
CREATE TABLE nulled (id int PRIMARY KEY, b_id int, FOREIGN KEY (b_id) REFERENCES b (id) ON DELETE SET NULL);
CREATE TABLE top (id int PRIMARY KEY);
CREATE TABLE middle (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE leaf (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
INSERT INTO a VALUES (1, ''); INSERT INTO b VALUES (9, 1); INSERT INTO nulled VALUES (1, 9);
INSERT INTO top VALUES (1), (2), (3), (4); INSERT INTO middle SELECT * FROM top; INSERT INTO leaf SELECT * FROM top;
INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, NULL);
-- sync
DELETE FROM a; DELETE FROM top WHERE id = 1; DELETE FROM tree WHERE id = 1;
-- sync
-- no-reload
-- rows b(id):
-- rows nulled(b_id): None
-- rows tree(id): 4
UPDATE top SET id = 20 WHERE id = 2;
-- sync
-- rows leaf(id): 20, 3, 4
-- The parent is written to under a name that it has in neither catalog.
RENAME TABLE top TO away; DELETE FROM away WHERE id = 3; RENAME TABLE away TO top;
-- sync
-- rows leaf(id): 20, 4
-- The foreign key is in neither catalog.
ALTER TABLE tree ADD CONSTRAINT brief FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE;
DELETE FROM top WHERE id = 4; ALTER TABLE tree DROP FOREIGN KEY brief;
-- sync
-- rows tree(id):
