-- The catalog shows none of these changes, and nothing may be rounded.
CREATE TABLE t (id integer PRIMARY KEY, n integer, u, r real, big numeric, s text);
INSERT INTO t VALUES (1, 1, 1, 0.1, 1, 'é');
-- sync
INSERT INTO t (id, n, u) VALUES (2, 2.5, 'x'), (3, 'n/a', x'00');
-- sync
-- rows t(n, u): ('1', b'1'), ('2.5', b'x'), ('n/a', b'\x00')
UPDATE t SET r = 'unknown', big = 9007199254740993, s = CAST(x'ff41' AS text) WHERE id = 2;
-- sync
-- rows t(r, big, s): ('0.1', '1', b'\xc3\xa9'), ('unknown', '9007199254740993', b'\xffA'), (None, None, None)
DELETE FROM t WHERE id > 1;
-- sync
-- rows t(id): 1
