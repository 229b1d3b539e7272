-- A new file may hide writes that were never logged.
CREATE TABLE vacuumed (id int PRIMARY KEY, v int);
CREATE TABLE clustered (id int PRIMARY KEY, v int);
CREATE TABLE hidden (id int PRIMARY KEY, v int);
INSERT INTO vacuumed VALUES (1, 1); INSERT INTO clustered VALUES (2, 2), (1, 1); INSERT INTO hidden VALUES (1, 1);
-- sync
UPDATE vacuumed SET v = 2;
VACUUM FULL vacuumed;
CLUSTER clustered USING clustered_pkey;
ALTER TABLE hidden SET UNLOGGED;
UPDATE hidden SET v = 2;
ALTER TABLE hidden SET LOGGED;
-- sync
-- reloaded hidden
-- no-reload vacuumed, clustered
-- rows hidden(v): 2
