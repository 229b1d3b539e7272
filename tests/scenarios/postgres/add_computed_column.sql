-- Each of these gives old rows a value of their own, and logs no row.
CREATE TABLE volatile (id int PRIMARY KEY);
CREATE TABLE numbered (id int PRIMARY KEY);
CREATE TABLE derived (id int PRIMARY KEY);
CREATE TABLE by_domain (id int PRIMARY KEY);
INSERT INTO volatile VALUES (1), (2); INSERT INTO numbered VALUES (1), (2); INSERT INTO derived VALUES (1), (2);
INSERT INTO by_domain VALUES (1);
-- sync
ALTER TABLE volatile ADD token uuid DEFAULT gen_random_uuid();
ALTER TABLE numbered ADD n bigint GENERATED ALWAYS AS IDENTITY;
ALTER TABLE derived ADD triple int GENERATED ALWAYS AS (id * 3) STORED;
CREATE DOMAIN level AS int DEFAULT 4;
ALTER TABLE by_domain ADD v level;
-- sync
-- rows derived(id, triple): (1, 3), (2, 6)
-- rows by_domain(v): 4
