-- With no key and no replica identity, the application's updates must still succeed, and reach the target.
-- on mysql: subscribe overrides={"public.log": TableOptions(types={"n": "text"})}
CREATE TABLE log (msg text, detail json, n double precision);
INSERT INTO log VALUES ('a', '{}', 'NaN'), ('a', '{}', 'NaN'), ('a', '{}', 'NaN'), (NULL, NULL, NULL), ('', NULL, NULL);
-- sync
UPDATE log SET msg = 'b' WHERE ctid = (SELECT min(ctid) FROM log WHERE msg = 'a');
INSERT INTO log VALUES (NULL, NULL, NULL);
-- sync
-- rows log(msg): 'a', 'a', 'b', None, None, ''
DELETE FROM log WHERE ctid = (SELECT min(ctid) FROM log WHERE msg = 'a');
-- sync
-- rows log(msg): 'a', 'b', None, None, ''
ALTER TABLE log RENAME msg TO message; ALTER TABLE log ADD level int DEFAULT 3;
-- sync
ALTER TABLE log DROP detail; DELETE FROM log WHERE message IS NULL;
-- sync
-- rows log(message, level): ('a', 3), ('b', 3), ('', 3)
