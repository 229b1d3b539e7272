CREATE TABLE a (id int PRIMARY KEY);
CREATE TABLE "b, c" (id int PRIMARY KEY);
CREATE TABLE keyless (v int);
INSERT INTO a VALUES (1), (2); INSERT INTO "b, c" VALUES (1); INSERT INTO keyless VALUES (1);
-- sync
TRUNCATE a; INSERT INTO a VALUES (3);
-- sync
-- rows a(id): 3
-- no-reload keyless
INSERT INTO a VALUES (4);
TRUNCATE a, "b, c", keyless;
-- sync
-- rows a(id):
