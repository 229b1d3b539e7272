CREATE TABLE stays (id int PRIMARY KEY);
-- sync
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
CREATE TABLE brief (id int PRIMARY KEY); INSERT INTO brief VALUES (1);
DROP TABLE brief;
-- sync
-- no-reload stays
-- tables stays, t
DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2);
-- sync
-- rows t(id): 2
INSERT INTO t VALUES (3);
-- sync
-- no-reload
DROP TABLE t;
-- sync t=dropped
-- rows t(id): 2, 3
CREATE TABLE t (id text PRIMARY KEY, v int); INSERT INTO t VALUES ('back', 1);
-- sync
-- rows t(id, v): ('back', 1)
