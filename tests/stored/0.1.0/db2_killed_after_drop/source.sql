BEGIN TRANSACTION;
CREATE TABLE people (id integer PRIMARY KEY, old text, pin text);
INSERT INTO "people" VALUES(1,'kept','people');
COMMIT;
