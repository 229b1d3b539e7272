-- The log does not carry the old value of a key that the replica identity does not cover.
-- subscribe overrides={"public.covered": TableOptions(key=["code"]), "public.bare": TableOptions(key=["code"])}
CREATE TABLE covered (code text NOT NULL, v int);
ALTER TABLE covered REPLICA IDENTITY FULL;
CREATE TABLE bare (id int PRIMARY KEY, code text NOT NULL);
INSERT INTO covered VALUES ('a', 1), ('b', 2); INSERT INTO bare VALUES (1, 'a'), (2, 'b');
-- sync
UPDATE covered SET code = 'c' WHERE code = 'a'; DELETE FROM covered WHERE code = 'b';
UPDATE bare SET code = 'c' WHERE code = 'a'; DELETE FROM bare WHERE code = 'b';
-- sync
-- no-reload covered
-- rows bare(code): 'c'
