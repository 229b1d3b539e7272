CREATE EXTENSION citext; CREATE EXTENSION ltree;
CREATE TYPE colour AS ENUM ('red', 'it''s blue', 'green');
CREATE TABLE pair (a int, b text, v int, PRIMARY KEY (b, a));
CREATE TABLE words (k text PRIMARY KEY, v int);
CREATE TABLE caseless (k citext PRIMARY KEY, v int);
CREATE TABLE paths (k ltree PRIMARY KEY, v int);
CREATE TABLE mixed (c colour, f boolean, b bit(3), at timestamptz, v int, PRIMARY KEY (c, f, b, at));
CREATE TABLE amounts (k numeric PRIMARY KEY, v int);
INSERT INTO pair VALUES (1, '23', 0), (12, '3', 0), (1, '3', 0), (12, '23', 0);
INSERT INTO words SELECT unnest(ARRAY['', ' ', 'a', 'A', 'a ', 'null', 'NULL', 'it''s', E'two\nlines', '\N', 'é"{,}']), 0;
INSERT INTO words VALUES ('x'' v[integer]:1', 0), ('unchanged-toast-datum', 0), (' new-tuple: k[text]:''a''', 0);
INSERT INTO caseless VALUES ('a', 0), ('b', 0);
INSERT INTO paths VALUES ('top.a', 0), ('top.a.b', 0), ('', 0);
INSERT INTO mixed VALUES ('red', true, '101', '2024-01-02 03:04:05.6+02', 0), ('it''s blue', false, '000', '1999-12-31', 0);
INSERT INTO amounts VALUES (1.0, 0), (2, 0);
-- sync
UPDATE pair SET v = 1 WHERE (a, b) IN ((1, '23'), (12, '3'));
UPDATE words SET v = 1; UPDATE paths SET v = 1; UPDATE mixed SET v = 1;
-- These keys are equal at the source before and after, and spelt differently.
UPDATE caseless SET k = 'A' WHERE k = 'a';
DELETE FROM caseless WHERE k = 'b'; INSERT INTO caseless VALUES ('B', 1);
UPDATE amounts SET k = 1.00 WHERE k = 1;
-- sync
-- no-reload
-- rows caseless(k, v): ('A', 0), ('B', 1)
-- on postgres, sqlite, mysql: rows amounts(k): '1.00', '2'
-- on iceberg: rows amounts(k): '1.000000000', '2.000000000'
DELETE FROM pair WHERE v = 0; DELETE FROM words WHERE k <> 'a'; DELETE FROM caseless WHERE k = 'a';
UPDATE paths SET k = 'moved' || k; UPDATE mixed SET c = 'green', f = NOT f, b = ~b, at = at + '1 day';
-- sync
-- no-reload
-- rows words(k): 'a'
