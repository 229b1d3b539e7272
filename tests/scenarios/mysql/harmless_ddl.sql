-- subscribe tables=[f"{schema}.kept"]
CREATE TABLE kept (id int PRIMARY KEY, s varchar(4) NOT NULL, c enum('a','b'), n smallint);
CREATE TABLE other (id int);
INSERT INTO kept VALUES (1, 'x', 'b', 1);
-- sync
CREATE INDEX by_s ON kept (s); ALTER TABLE kept ADD UNIQUE KEY u (n), DROP INDEX by_s, ALGORITHM=INPLACE, LOCK=NONE;
/* By hand; DROP TABLE kept */ alter table `kept` comment = 'it''s; kept', auto_increment 7;
ALTER TABLE kept MODIFY s varchar(40) COMMENT 'longer', MODIFY c enum('a','b','c'), MODIFY n int AFTER id;
INSERT INTO kept VALUES (2, 2, 'a longer value', 'c');
OPTIMIZE TABLE kept; ANALYZE TABLE kept; ALTER TABLE kept ENGINE=InnoDB; FLUSH BINARY LOGS;
CREATE VIEW v AS SELECT * FROM kept; CREATE TABLE copied AS SELECT * FROM kept; CREATE TABLE twin LIKE kept;
CREATE TRIGGER g BEFORE INSERT ON kept FOR EACH ROW SET NEW.n = NEW.n + 1;
CREATE TEMPORARY TABLE scratch (id int); DROP TABLE scratch;
-- Other tables' statements, also where they use this table's name.
ALTER TABLE other ADD `returning` tinyint DEFAULT 0, ADD kept int; ALTER TABLE other PARTITION BY HASH (id);
CREATE DATABASE elsewhere; CREATE TABLE elsewhere.kept (id int); TRUNCATE elsewhere.kept; DROP DATABASE elsewhere;
INSERT INTO kept VALUES (3, 3, NULL, NULL);
-- sync
-- no-reload
-- tables kept
