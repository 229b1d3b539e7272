CREATE TABLE t (id int PRIMARY KEY, c enum('red','blue'), st tinyint(1));
CREATE TABLE big (id bigint unsigned PRIMARY KEY, n int unsigned);
CREATE TABLE names (k varchar(10) COLLATE utf8mb4_general_ci PRIMARY KEY, v int);
INSERT INTO t VALUES (1, 'blue', 4), (3, 'red', 0);
INSERT INTO names VALUES ('a', 1), ('b', 2), ('c', 3);
-- sync
INSERT INTO t VALUES (2, 'blue', -1);
DELETE FROM t WHERE id = 3;
INSERT INTO big VALUES (18000000000000000000, 4000000000), (18000000000000000001, 0);
-- Each new key equals the old one at the source, and not in the target.
UPDATE names SET k = 'A' WHERE k = 'a'; UPDATE names SET k = 'b ' WHERE k = 'b';
-- sync
-- no-reload
-- rows t(c, st): ('blue', 4), ('blue', -1)
-- rows big(id, n): ('18000000000000000000', 4000000000), ('18000000000000000001', 0)
-- rows names(k): 'A', 'b ', 'c'
UPDATE t SET id = 50 WHERE id = 1;
DELETE FROM big WHERE n = 0;
REPLACE INTO names VALUES ('C', 4);
INSERT INTO names VALUES ('a', 0) ON DUPLICATE KEY UPDATE v = 9;
BEGIN; DELETE FROM t; ROLLBACK;
-- sync
-- no-reload
-- rows t(id): 2, 50
-- One session logs only the columns that it must.
SET binlog_row_image = MINIMAL;
UPDATE t SET st = 7; UPDATE t SET id = 51 WHERE id = 50; DELETE FROM names WHERE v = 2;
-- sync
-- no-reload
TRUNCATE t; INSERT INTO t (id) VALUES (3);
-- sync
-- rows t(id): 3
