CREATE TABLE log (msg text, n int);
INSERT INTO log VALUES ('first', 0), ('a', 1), ('a', 1), ('a', 1), (NULL, NULL), (NULL, NULL);
-- sync
-- VACUUM gives the rows new rowids.
DELETE FROM log WHERE rowid IN (1, 2, 5);
VACUUM;
-- sync
-- rows log(msg): 'a', 'a', None
UPDATE log SET n = 2 WHERE rowid = 1; INSERT INTO log VALUES ('a', 1), ('a', 1);
-- sync
-- rows log(n): 1, 1, 1, 2, None
