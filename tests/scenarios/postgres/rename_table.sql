CREATE TABLE a (id int PRIMARY KEY, gone text);
INSERT INTO a VALUES (1, 'kept'), (2, 'kept too');
-- sync
ALTER TABLE a DROP gone;
-- sync
-- The target table goes along, with what it kept.
DELETE FROM a WHERE id = 2;
ALTER TABLE a RENAME TO b;
INSERT INTO b VALUES (3);
-- sync
-- tables b
-- rows b(id, gone): (1, 'kept'), (3, None)
-- Away and back: the write is logged under a name that no cycle sees.
ALTER TABLE b RENAME TO elsewhere; INSERT INTO elsewhere VALUES (4); ALTER TABLE elsewhere RENAME TO b;
-- sync
-- A new table takes the name that another has just left.
ALTER TABLE b RENAME TO archive; CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (5);
-- sync
-- tables archive, b
-- columns b: id
-- rows archive(id, gone): (1, 'kept'), (3, None), (4, None)
