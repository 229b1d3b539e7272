-- on mysql: subscribe overrides={"main.t": TableOptions(types={"r": "text"})}
CREATE TABLE t (id integer PRIMARY KEY, v text, r real, b blob);
CREATE TABLE pair (a text, b int, v int, PRIMARY KEY (a, b)) WITHOUT ROWID;
CREATE TABLE caseless (k text COLLATE NOCASE PRIMARY KEY, twice text AS (k || k));
INSERT INTO t VALUES (1, 'a', 0.1, x'00'), (2, '', 1e308, x''), (3, NULL, NULL, NULL), (9223372036854775807, 'é', 9e999, NULL);
INSERT INTO pair VALUES ('1', 23, 0), ('12', 3, 0); INSERT INTO caseless VALUES ('a');
-- sync
-- kinds t: id=integer, v=text, b=bytes
-- on iceberg, postgres, sqlite: kinds t: r=double
REPLACE INTO t VALUES (1, 'replaced', 0.2, x'01');
UPDATE t SET id = 50, v = NULL WHERE id = 2; UPDATE t SET v = '' WHERE id = 3; DELETE FROM t WHERE id > 100;
UPDATE pair SET v = 1 WHERE b = 3; UPDATE caseless SET k = 'A';
-- sync
-- no-reload
-- rows t(id, v): (1, 'replaced'), (3, ''), (50, None)
-- rows caseless(k, twice): ('A', 'AA')
DELETE FROM t;
-- sync
-- rows t(id):
