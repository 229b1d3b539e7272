-- configure range_megabytes=0.05
CREATE EXTENSION citext;
CREATE TABLE numbered (id int PRIMARY KEY, v text, gone int);
CREATE TABLE paired (name citext, n int, PRIMARY KEY (name, n));
CREATE TABLE keyless (v int);
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO numbered SELECT n * n - 1000, md5(n::text), n FROM generate_series(1, 2000) n;
INSERT INTO paired SELECT (ARRAY['a', 'B', 'it''s', 'D'])[n % 4 + 1], n FROM generate_series(1, 3000) n;
INSERT INTO keyless SELECT n % 7 FROM generate_series(1, 3000) n;
INSERT INTO parted SELECT generate_series(1, 3000);
-- sync
-- reloaded numbered, paired, keyless, parted
UPDATE numbered SET v = 'changed' WHERE id % 5 = 0; DELETE FROM paired WHERE n % 3 = 0; DELETE FROM parted WHERE id > 9;
ALTER TABLE numbered DROP gone;
-- sync
-- no-reload
-- A reload through staging keeps what was kept.
DELETE FROM numbered WHERE id > -995 AND id < 3999000;
ALTER TABLE numbered ALTER v TYPE int USING length(v);
INSERT INTO numbered SELECT generate_series(1, 3000), 0;
-- sync
-- reloaded numbered
DELETE FROM numbered WHERE v = 0;
-- sync
-- rows numbered(id, gone): (-999, 1), (-996, 2), (3999000, 2000)
