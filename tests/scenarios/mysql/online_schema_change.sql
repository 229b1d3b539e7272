CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
-- sync
-- As pt-online-schema-change does it.
CREATE TABLE _t_new LIKE t; ALTER TABLE _t_new ADD v int DEFAULT 3;
INSERT INTO _t_new (id) SELECT id FROM t; RENAME TABLE t TO _t_old, _t_new TO t; DROP TABLE _t_old;
-- sync
-- rows t(id, v): (1, 3)
-- tables t
-- As gh-ost does it, with a cycle in the middle, for a user who excludes its tables to be safe.
-- subscribe exclude=[f"{schema}._t_gh?"]
CREATE TABLE _t_ghc (id int PRIMARY KEY); CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT id, v + 1 FROM t;
-- sync
rename /* gh-ost */ table `t` to `_t_del`, `_t_gho` to `t`; INSERT INTO t VALUES (2, 0);
-- sync
-- rows t(id, v): (1, 4), (2, 0)
-- tables t
