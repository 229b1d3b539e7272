-- A default fills the old rows of a compared table, but not one that has been set to NULL since.
-- subscribe overrides={"public.keyed": TableOptions(capture="compare")}
CREATE TABLE bag (id int); CREATE TABLE keyed (id int PRIMARY KEY);
INSERT INTO bag VALUES (1), (2); INSERT INTO keyed VALUES (1), (2);
-- sync
ALTER TABLE bag ADD c int DEFAULT 7; UPDATE bag SET c = NULL WHERE id = 1;
ALTER TABLE keyed ADD c int DEFAULT 7; UPDATE keyed SET c = NULL WHERE id = 1;
-- sync
-- rows bag(id, c): (1, None), (2, 7)
-- rows keyed(id, c): (1, None), (2, 7)
-- no-reload
