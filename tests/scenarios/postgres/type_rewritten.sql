CREATE TABLE wider (id int PRIMARY KEY, amt int);
CREATE TABLE same (id int PRIMARY KEY, amt int);
CREATE TABLE worded (id int PRIMARY KEY, c int);
CREATE TABLE scaled (id int PRIMARY KEY, d numeric(6, 2), f real);
INSERT INTO wider VALUES (1, 7); INSERT INTO same VALUES (1, 7); INSERT INTO worded VALUES (1, 8), (2, NULL);
INSERT INTO scaled VALUES (1, 12.35, 0.1);
-- sync
-- The first looks like a safe widening, and the second like no change at all.
ALTER TABLE wider ALTER amt TYPE bigint USING amt * 100;
ALTER TABLE same ALTER amt TYPE int USING amt * 100;
ALTER TABLE worded ALTER c TYPE text; INSERT INTO worded VALUES (3, 'B8');
ALTER TABLE scaled ALTER d TYPE numeric(6, 1), ALTER f TYPE double precision;
-- sync
-- rows wider(amt): 700
-- rows same(amt): 700
-- columns worded: id, c
-- rows worded(c): '8', None, 'B8'
-- rows scaled(d): '12.4'
ALTER TABLE wider ALTER id TYPE bigint; INSERT INTO wider VALUES (5000000000, 5000000000);
ALTER TABLE same ALTER amt TYPE smallint;
ALTER TABLE worded ALTER c TYPE boolean USING c = '8';
ALTER TABLE scaled ALTER d TYPE numeric, ALTER id TYPE text;
-- sync
-- There and back between two cycles.
ALTER TABLE scaled ALTER f TYPE int; ALTER TABLE scaled ALTER f TYPE double precision;
UPDATE wider SET amt = 1 WHERE id = 5000000000;
-- sync
-- rows scaled(f): 0.0
