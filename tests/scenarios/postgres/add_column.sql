CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- sync
ALTER TABLE t ADD v int;
-- sync
-- no-reload
ALTER TABLE t ADD w int; UPDATE t SET w = 6;
-- sync
-- no-reload
-- rows t(id, v, w): (1, None, 6)
-- Old rows get the default, though no row is written for them.
INSERT INTO t VALUES (2);
ALTER TABLE t ADD tier int NOT NULL DEFAULT 5;
-- sync
-- rows t(id, tier): (1, 5), (2, 5)
-- They hold the first default, not today's.
ALTER TABLE t ADD plan text DEFAULT 'it''s, "free"';
ALTER TABLE t ALTER plan SET DEFAULT 'paid';
ALTER TABLE t ADD tags int[] DEFAULT '{1,2}', ADD since timestamptz DEFAULT now(), ADD raw bytea DEFAULT '\x00ff';
ALTER TABLE t ALTER tags DROP DEFAULT;
INSERT INTO t (id) VALUES (3);
-- sync
-- A default that comes after the column is not for old rows.
ALTER TABLE t ADD late int;
ALTER TABLE t ALTER late SET DEFAULT 9;
-- sync
-- no-reload
-- rows t(late): None, None, None
-- A rewrite erases the catalog's record of the first default.
ALTER TABLE t ADD erased int DEFAULT 7;
ALTER TABLE t ALTER erased DROP DEFAULT;
VACUUM FULL t;
-- sync
-- rows t(erased): 7, 7, 7
