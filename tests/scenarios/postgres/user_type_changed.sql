-- A change to a type changes the values of every table that uses it, however deep inside it is.
CREATE TYPE mood AS ENUM ('sad', 'fine');
CREATE DOMAIN feeling AS mood;
CREATE TYPE place AS (city text, zip int, air mood);
CREATE TYPE moods AS RANGE (subtype = mood);
CREATE TABLE plain (id int PRIMARY KEY, v mood);
CREATE TABLE listed (id int PRIMARY KEY, v feeling[]);
CREATE TABLE nested (id int PRIMARY KEY, v place);
CREATE TABLE ranged (id int PRIMARY KEY, v moods);
CREATE TABLE keyed (v mood PRIMARY KEY);
INSERT INTO plain VALUES (1, 'sad'); INSERT INTO listed VALUES (1, '{sad,fine}'); INSERT INTO keyed VALUES ('sad');
INSERT INTO nested VALUES (1, ('Oslo', 150, 'sad')); INSERT INTO ranged VALUES (1, '[sad,fine]');
-- sync
-- The key is logged under a label that no longer exists when it is read.
UPDATE keyed SET v = v;
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
-- sync
-- rows plain(v): 'blue'
-- rows keyed(v): 'blue'
ALTER TYPE place DROP ATTRIBUTE zip;
ALTER TYPE mood ADD VALUE 'glad';
INSERT INTO plain VALUES (2, 'glad');
-- sync
-- rows nested(v): '(Oslo,blue)'
ALTER TYPE place ADD ATTRIBUTE floor int;
-- sync
-- rows nested(v): '(Oslo,blue,)'
