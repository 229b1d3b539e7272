-- In the first three the log has no old key, so the primary key cannot be followed through it.
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int);
CREATE TABLE silent (id int PRIMARY KEY, v int);
ALTER TABLE silent REPLICA IDENTITY NOTHING;
CREATE TABLE indexed (id int PRIMARY KEY, v int NOT NULL UNIQUE);
ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_v_key;
CREATE TABLE whole (id int PRIMARY KEY, v int);
ALTER TABLE whole REPLICA IDENTITY FULL;
INSERT INTO deferred VALUES (1, 1), (2, 2), (3, 3); INSERT INTO silent TABLE deferred; INSERT INTO indexed TABLE deferred;
INSERT INTO whole VALUES (1, NULL), (2, NULL), (3, 3);
-- sync
UPDATE deferred SET id = id + 1; DELETE FROM deferred WHERE v = 2;
UPDATE silent SET id = 9 WHERE id = 1; DELETE FROM silent WHERE id = 2;
UPDATE indexed SET id = 9 WHERE id = 1; DELETE FROM indexed WHERE id = 2;
UPDATE whole SET id = 9 WHERE id = 1; DELETE FROM whole WHERE id = 2; UPDATE whole SET v = NULL;
-- sync
-- no-reload whole
-- rows indexed(id): 3, 9
