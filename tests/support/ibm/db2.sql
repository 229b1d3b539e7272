CREATE DOMAIN stand_in.clob AS text;
CREATE DOMAIN stand_in.dbclob AS text;
CREATE DOMAIN stand_in.blob AS bytea;
CREATE DOMAIN stand_in.rowid AS bytea;
CREATE DOMAIN stand_in.bit_data AS bytea;
CREATE DOMAIN stand_in.decfloat AS numeric;
CREATE DOMAIN stand_in.timestamp12 AS text;

CREATE FUNCTION stand_in.chars(time) RETURNS text RETURN $1::text;
CREATE FUNCTION stand_in.chars(timestamp) RETURNS text RETURN to_char($1, 'YYYY-MM-DD-HH24.MI.SS.US');
CREATE FUNCTION stand_in.chars(timestamptz) RETURNS text
    RETURN to_char($1 AT TIME ZONE 'Asia/Kolkata', 'YYYY-MM-DD-HH24.MI.SS.US"+05:30"');
CREATE FUNCTION stand_in.chars(text) RETURNS text RETURN overlay(translate($1, ':', '.') PLACING '-' FROM 11);
CREATE AGGREGATE stand_in.count_big(*) (sfunc = int8inc, stype = int8, initcond = 0);
CREATE FUNCTION stand_in.later(a bytea, b bytea) RETURNS bytea STRICT RETURN greatest(a, b);
CREATE FUNCTION stand_in.earlier(a bytea, b bytea) RETURNS bytea STRICT RETURN least(a, b);
CREATE AGGREGATE stand_in.max(bytea) (sfunc = stand_in.later, stype = bytea);
CREATE AGGREGATE stand_in.min(bytea) (sfunc = stand_in.earlier, stype = bytea);

-- Each type's short name (z/OS, IBM i), long name (LUW) and length, as IBM's catalog reference gives them.
CREATE VIEW stand_in.db2_columns AS
SELECT c.*, short, long, type = 'bit_data' AS bits, CASE WHEN short LIKE '%LOB' THEN 1048576 END AS lob_length,
    CASE WHEN type = 'numeric' THEN digits WHEN type LIKE '%char' THEN chars WHEN type = 'timestamp' THEN 7 + (fraction + 1) / 2
        ELSE bytes END AS length,
    CASE type WHEN 'numeric' THEN scale WHEN 'timestamp' THEN fraction WHEN 'timestamptz' THEN fraction
        WHEN 'timestamp12' THEN 12 ELSE 0 END AS db2_scale
FROM stand_in.columns c JOIN (VALUES
    ('int2', 'SMALLINT', 'SMALLINT', 2), ('int4', 'INTEGER', 'INTEGER', 4), ('int8', 'BIGINT', 'BIGINT', 8),
    ('float4', 'FLOAT', 'REAL', 4), ('float8', 'FLOAT', 'DOUBLE', 8), ('numeric', 'DECIMAL', 'DECIMAL', NULL),
    ('decfloat', 'DECFLOAT', 'DECFLOAT', 16), ('bpchar', 'CHAR', 'CHARACTER', NULL), ('varchar', 'VARCHAR', 'VARCHAR', NULL),
    ('bit_data', 'VARCHAR', 'VARCHAR', 1000), ('clob', 'CLOB', 'CLOB', 4), ('dbclob', 'DBCLOB', 'DBCLOB', 4),
    ('blob', 'BLOB', 'BLOB', 4), ('rowid', 'ROWID', 'ROWID', 17), ('xml', 'XML', 'XML', 14), ('date', 'DATE', 'DATE', 4),
    ('time', 'TIME', 'TIME', 3), ('timestamp', 'TIMESTMP', 'TIMESTAMP', NULL), ('timestamp12', 'TIMESTMP', 'TIMESTAMP', 13),
    ('timestamptz', 'TIMESTZ', 'TIMESTAMP WITH TIME ZONE', 12), ('bool', 'BOOLEAN', 'BOOLEAN', 1)
) AS names (type, short, long, bytes) USING (type);

CREATE VIEW stand_in.index_columns AS
SELECT owner, r.name AS table_name, x.relname::text AS name, position::int, coalesce(attname::text, 'K00') AS column_name,
    CASE WHEN indisprimary THEN 'P' WHEN indisunique THEN 'U' ELSE 'D' END AS rule,
    CASE indoption[position - 1] & 1 WHEN 1 THEN 'D' WHEN 0 THEN 'A' END AS ordering
FROM stand_in.relations r JOIN pg_index ON indrelid = r.oid JOIN pg_class x ON x.oid = indexrelid
CROSS JOIN unnest(indkey::int[]) WITH ORDINALITY k (number, position)
LEFT JOIN pg_attribute ON attrelid = r.oid AND attnum = number;
CREATE VIEW stand_in.grants AS
SELECT owner, name, coalesce(rolname::text, 'PUBLIC') AS grantee, privilege_type AS privilege, is_grantable, rolcanlogin
FROM stand_in.relations r JOIN pg_class USING (oid) CROSS JOIN aclexplode(relacl) a LEFT JOIN pg_roles o ON o.oid = a.grantee
WHERE privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE', 'REFERENCES');
CREATE VIEW stand_in.authorities AS
SELECT owner, name, grantee, rolcanlogin, ' ' AS alterauth, ' ' AS indexauth,
    CASE privilege WHEN 'SELECT' THEN held END AS selectauth, CASE privilege WHEN 'INSERT' THEN held END AS insertauth,
    CASE privilege WHEN 'UPDATE' THEN held END AS updateauth, CASE privilege WHEN 'DELETE' THEN held END AS deleteauth,
    CASE privilege WHEN 'REFERENCES' THEN held END AS referencesauth
FROM stand_in.grants, LATERAL (SELECT CASE WHEN is_grantable THEN 'G' ELSE 'Y' END AS held) h;
CREATE VIEW stand_in.readers AS
SELECT DISTINCT t.owner, t.name, v.owner AS view_schema, v.name AS view_name
FROM stand_in.relations t JOIN pg_depend ON refobjid = t.oid JOIN pg_rewrite w ON w.oid = objid
JOIN stand_in.relations v ON v.oid = ev_class AND v.oid <> t.oid;
CREATE VIEW stand_in.triggers AS
SELECT owner, name, tgname::text FROM stand_in.relations r JOIN pg_trigger ON tgrelid = r.oid;
CREATE VIEW stand_in.constraints AS
SELECT owner, name AS table_name, conname::text AS name, contype::text AS kind
FROM stand_in.relations r JOIN pg_constraint ON conrelid = r.oid AND contype IN ('c', 'f');

-- platform: zos
CREATE SCHEMA sysibm;
CREATE VIEW sysibm.systables AS
SELECT name, owner AS creator, kind AS type, created AS createdts, altered AS alteredts, version,
    coalesce(remarks, '') AS remarks
FROM stand_in.relations;
CREATE VIEW sysibm.syscolumns AS
SELECT name, table_name AS tbname, owner AS tbcreator, number AS colno,
    rpad(CASE WHEN distinct_id IS NULL THEN short ELSE 'DISTINCT' END, 8) AS coltype, length, db2_scale AS scale, nulls,
    coalesce(remarks, '') AS remarks, coalesce(keyseq, 0) AS keyseq, CASE WHEN bits THEN 'B' ELSE ' ' END AS foreignkey,
    coalesce(lob_length, CASE type WHEN 'rowid' THEN 40 ELSE 0 END) AS length2, coalesce(distinct_id, 0) AS datatypeid,
    created AS createdts,
    CASE WHEN is_generated THEN 'I' WHEN fallback IS NOT NULL THEN '1' WHEN nulls = 'Y' THEN 'Y' ELSE 'N' END AS default,
    CASE WHEN name NOT LIKE 'DB2_GENERATED_%' THEN 'N' WHEN type = 'rowid' THEN 'R' ELSE 'P' END AS hidden
FROM stand_in.db2_columns;
CREATE VIEW sysibm.sysdatatypes AS
SELECT DISTINCT distinct_name AS name, long AS sourcetype, distinct_id AS datatypeid,
    CASE WHEN bits THEN 'B' ELSE ' ' END AS subtype
FROM stand_in.db2_columns WHERE distinct_id IS NOT NULL;
CREATE TABLE sysibm.syspendingddl (objschema varchar(128), objname varchar(128), objtype char(1), option_keyword varchar(128));
CREATE VIEW sysibm.sysindexes AS
SELECT DISTINCT owner AS creator, name, owner AS tbcreator, table_name AS tbname, rule AS uniquerule FROM stand_in.index_columns;
CREATE VIEW sysibm.syskeys AS
SELECT owner AS ixcreator, name AS ixname, column_name AS colname, position AS colseq, coalesce(ordering, ' ') AS ordering
FROM stand_in.index_columns WHERE column_name <> 'K00';
CREATE VIEW sysibm.systabauth AS
SELECT *, owner AS tcreator, name AS ttname, CASE WHEN NOT rolcanlogin THEN 'L' ELSE ' ' END AS granteetype
FROM stand_in.authorities;
CREATE VIEW sysibm.sysviewdep (bcreator, bname, dcreator, dname) AS TABLE stand_in.readers;
CREATE VIEW sysibm.systriggers (tbowner, tbname, name) AS TABLE stand_in.triggers;
CREATE VIEW sysibm.syschecks (tbowner, tbname, checkname) AS SELECT * FROM stand_in.constraints WHERE kind = 'c';
CREATE VIEW sysibm.sysrels (creator, tbname, relname) AS SELECT * FROM stand_in.constraints WHERE kind = 'f';

-- platform: luw
CREATE SCHEMA syscat;
CREATE VIEW syscat.tables AS
SELECT owner AS tabschema, name AS tabname, kind AS type, created AS create_time, altered AS alter_time, remarks
FROM stand_in.relations;
CREATE VIEW syscat.columns AS
SELECT owner AS tabschema, table_name AS tabname, name AS colname, number - 1 AS colno,
    CASE WHEN distinct_id IS NULL THEN 'SYSIBM  ' ELSE 'public' END AS typeschema, coalesce(distinct_name, long) AS typename,
    CASE WHEN distinct_id IS NULL THEN coalesce(lob_length, length) ELSE 0 END AS length,
    CASE WHEN distinct_id IS NULL THEN db2_scale ELSE 0 END AS scale, nulls,
    CASE WHEN type IN ('bpchar', 'varchar', 'clob', 'dbclob') THEN 1208 ELSE 0 END AS codepage, keyseq, remarks,
    fallback AS default, CASE WHEN is_generated THEN 'A' ELSE ' ' END AS generated
FROM stand_in.db2_columns;
CREATE VIEW syscat.datatypes AS
SELECT DISTINCT 'public' AS typeschema, distinct_name AS typename, long AS sourcename, 'T' AS metatype,
    coalesce(lob_length, length) AS length, db2_scale AS scale,
    CASE WHEN type IN ('bpchar', 'varchar', 'clob', 'dbclob') THEN 1208 ELSE 0 END AS codepage
FROM stand_in.db2_columns WHERE distinct_id IS NOT NULL;
CREATE VIEW syscat.indexes AS
SELECT DISTINCT owner AS indschema, name AS indname, owner AS tabschema, table_name AS tabname, rule AS uniquerule,
    'REG'::char(4) AS indextype
FROM stand_in.index_columns;
CREATE VIEW syscat.indexcoluse AS
SELECT owner AS indschema, name AS indname, column_name AS colname, position AS colseq, coalesce(ordering, 'I') AS colorder
FROM stand_in.index_columns;
CREATE VIEW syscat.tabauth AS
SELECT *, owner AS tabschema, name AS tabname, referencesauth AS refauth,
    CASE WHEN rolcanlogin THEN 'U' WHEN NOT rolcanlogin THEN 'R' ELSE 'G' END AS granteetype
FROM stand_in.authorities;
CREATE VIEW syscat.tabdep (bschema, bname, tabschema, tabname) AS TABLE stand_in.readers;
CREATE VIEW syscat.triggers (tabschema, tabname, trigname) AS TABLE stand_in.triggers;
CREATE VIEW syscat.tabconst (tabschema, tabname, constname, type) AS
SELECT owner, table_name, name, translate(kind, 'cf', 'KF') FROM stand_in.constraints;

-- platform: ibm_i
CREATE SCHEMA qsys2;
CREATE VIEW qsys2.systables AS
SELECT owner AS table_schema, name AS table_name, kind AS table_type, altered AS last_altered_timestamp,
    remarks AS long_comment
FROM stand_in.relations;
CREATE VIEW qsys2.syscolumns AS
SELECT name AS column_name, table_name, owner AS table_schema, number AS ordinal_position,
    CASE WHEN distinct_id IS NULL THEN short ELSE 'DISTINCT' END AS data_type, coalesce(lob_length, length) AS length,
    CASE WHEN type = 'numeric' OR type LIKE 'int_' THEN db2_scale END AS numeric_scale,
    CASE WHEN short = 'TIMESTMP' THEN db2_scale END AS datetime_precision, nulls AS is_nullable, remarks AS long_comment,
    CASE WHEN bits THEN 65535 WHEN type LIKE '%char' THEN 37 END AS ccsid,
    CASE WHEN is_generated THEN 'I' WHEN fallback IS NOT NULL OR nulls = 'Y' THEN 'Y' ELSE 'N' END AS has_default,
    fallback AS column_default,
    CASE WHEN distinct_id IS NOT NULL THEN 'public' END AS user_defined_type_schema, distinct_name AS user_defined_type_name
FROM stand_in.db2_columns;
CREATE VIEW qsys2.systypes AS
SELECT DISTINCT 'public' AS user_defined_type_schema, distinct_name AS user_defined_type_name, long AS source_type
FROM stand_in.db2_columns WHERE distinct_id IS NOT NULL;
CREATE VIEW qsys2.syskeycst AS
SELECT owner AS constraint_schema, 'Q_' || table_name AS constraint_name, owner AS table_schema, table_name,
    name AS column_name, keyseq AS ordinal_position
FROM stand_in.columns WHERE keyseq IS NOT NULL;
CREATE VIEW qsys2.syscst AS
SELECT DISTINCT constraint_schema, constraint_name, 'PRIMARY KEY' AS constraint_type, table_schema, table_name
FROM qsys2.syskeycst
UNION ALL SELECT owner, name, CASE kind WHEN 'c' THEN 'CHECK' ELSE 'FOREIGN KEY' END, owner, table_name FROM stand_in.constraints;
CREATE VIEW qsys2.sysindexes AS
SELECT DISTINCT owner AS index_schema, name AS index_name, owner AS table_schema, table_name, rule AS is_unique
FROM stand_in.index_columns WHERE rule <> 'P';
CREATE VIEW qsys2.syskeys AS
SELECT owner AS index_schema, name AS index_name, column_name, position AS ordinal_position, ordering
FROM stand_in.index_columns;
CREATE VIEW qsys2.systabauth AS
SELECT owner AS table_schema, name AS table_name, grantee, privilege AS privilege_type,
    CASE WHEN is_grantable THEN 'YES' ELSE 'NO' END AS is_grantable
FROM stand_in.grants;
CREATE VIEW qsys2.sysviewdep (object_schema, object_name, view_schema, view_name) AS TABLE stand_in.readers;
CREATE VIEW qsys2.systriggers (event_object_schema, event_object_table, trigger_name) AS TABLE stand_in.triggers;
