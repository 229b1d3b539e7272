-- Other people's messages and tables share the log, and may look like our own entries.
-- subscribe tables=["public.t"]
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE TABLE other (v text);
REVOKE ALL ON other FROM :reader;
INSERT INTO t VALUES (1, 'a');
-- sync
SELECT pg_logical_emit_message(true, 'theirs', '\x00ff80'::bytea), pg_logical_emit_message(false, 'theirs', '\xc3'::bytea);
SELECT pg_logical_emit_message(true, 'theirs', E'\ntable public.t: TRUNCATE: (no-flags)\nCOMMIT 1');
INSERT INTO other VALUES (E'''\ntable public.t: DELETE: id[integer]:oops\n');
INSERT INTO t VALUES (2, E'x'' id[integer]:9\ntable public.t: TRUNCATE: (no-flags)');
-- sync
-- no-reload
-- rows t(id): 1, 2
