CREATE TABLE t (id int unsigned PRIMARY KEY, n smallint, s int, f float, at datetime(6));
INSERT INTO t VALUES (1, 30000, -5, 0.1, '2024-02-29 12:00:00.4');
-- sync
-- Values are clipped, in types that other databases take for the same.
SET sql_mode = ''; ALTER TABLE t MODIFY n tinyint, MODIFY s mediumint unsigned;
-- sync
-- rows t(n, s): (127, 0)
ALTER TABLE t MODIFY f double, MODIFY at datetime, MODIFY n varchar(5);
-- sync
-- rows t(f, at, n): (0.10000000149011612, '2024-02-29 12:00:00', '127')
-- The key is logged in four bytes, and then in eight.
INSERT INTO t (id) VALUES (4000000000); ALTER TABLE t MODIFY id bigint unsigned; INSERT INTO t (id) VALUES (1e19);
-- sync
