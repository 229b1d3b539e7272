-- None of this changes a value, so none of it is worth a reload.
-- subscribe tables=["public.t"]
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE TABLE other (id int);
INSERT INTO t VALUES (1, 1), (2, 2);
-- sync
GRANT SELECT ON t TO PUBLIC;
ALTER TABLE t ALTER v SET STATISTICS 500, ALTER v SET DEFAULT 3, ALTER v SET NOT NULL, SET (fillfactor = 70);
CREATE INDEX CONCURRENTLY ON t (v);
ALTER TABLE t ADD CHECK (v > 0), ADD UNIQUE (v);
COMMENT ON TABLE t IS 'it''s a table'; COMMENT ON COLUMN t.v IS '100% a column';
VACUUM ANALYZE t;
INSERT INTO t (id) VALUES (3);
-- sync
-- no-reload
GRANT USAGE ON SCHEMA public TO :reader;
ALTER TABLE other ADD "returning" smallint DEFAULT 0; INSERT INTO other VALUES (1); TRUNCATE other;
DELETE FROM t WHERE id = 1;
-- sync
-- no-reload
-- tables t
