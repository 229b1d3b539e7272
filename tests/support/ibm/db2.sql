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
    created AS createdts, CASE WHEN name LIKE 'DB2_GENERATED_%' THEN 'P' ELSE 'N' END AS hidden
FROM stand_in.db2_columns;
CREATE VIEW sysibm.sysdatatypes AS
SELECT DISTINCT distinct_name AS name, long AS sourcetype, distinct_id AS datatypeid,
    CASE WHEN bits THEN 'B' ELSE ' ' END AS subtype
FROM stand_in.db2_columns WHERE distinct_id IS NOT NULL;
CREATE TABLE sysibm.syspendingddl (objschema varchar(128), objname varchar(128), objtype char(1), option_keyword varchar(128));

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
    CASE WHEN type IN ('bpchar', 'varchar', 'clob', 'dbclob') THEN 1208 ELSE 0 END AS codepage, keyseq, remarks
FROM stand_in.db2_columns;
CREATE VIEW syscat.datatypes AS
SELECT DISTINCT 'public' AS typeschema, distinct_name AS typename, long AS sourcename, 'T' AS metatype,
    coalesce(lob_length, length) AS length, db2_scale AS scale,
    CASE WHEN type IN ('bpchar', 'varchar', 'clob', 'dbclob') THEN 1208 ELSE 0 END AS codepage
FROM stand_in.db2_columns WHERE distinct_id IS NOT NULL;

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
FROM qsys2.syskeycst;
