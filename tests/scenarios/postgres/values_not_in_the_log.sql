-- The log omits unchanged TOAST values, and says nothing of how a generated column is made.
CREATE TABLE docs (id int PRIMARY KEY, n int, doc text);
ALTER TABLE docs ALTER doc SET STORAGE EXTERNAL;
INSERT INTO docs VALUES (1, 0, repeat('a', 20000));
CREATE TABLE sums (id int PRIMARY KEY, q int, dbl int GENERATED ALWAYS AS (q * 2) STORED);
INSERT INTO sums (id, q) VALUES (1, 2);
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int PRIMARY KEY, parent_id int REFERENCES parent ON DELETE CASCADE);
INSERT INTO parent VALUES (1); INSERT INTO child VALUES (9, 1);
-- sync
INSERT INTO docs VALUES (2, 0, repeat('b', 20000));
UPDATE docs SET n = 1;
UPDATE sums SET q = 5;
DELETE FROM parent;
-- sync
-- no-reload
-- rows sums(dbl): 10
-- rows child(id):
