CREATE DOMAIN stand_in.datetime_year_to_minute AS text;
CREATE DOMAIN stand_in.datetime_year_to_day AS text;
CREATE DOMAIN stand_in.interval_day3_to_second AS text;
CREATE DOMAIN stand_in.informix_money AS numeric(16, 2);
CREATE DOMAIN stand_in.lvarchar AS text;
CREATE DOMAIN stand_in.clob AS text;
CREATE DOMAIN stand_in.byte AS bytea;
CREATE DOMAIN stand_in.list AS int[];

CREATE SCHEMA informix;
CREATE VIEW informix.systables AS
SELECT name AS tabname, owner::char(32), oid::int AS tabid, version, kind AS tabtype FROM stand_in.relations;

-- The codes and packed lengths of Informix's SQL Reference. collength is a SMALLINT, so a large one is negative.
CREATE VIEW stand_in.informix_columns AS
SELECT c.*, code, extended, CASE type
    WHEN 'bpchar' THEN chars WHEN 'varchar' THEN 200 * 256 + chars - 65536 WHEN 'numeric' THEN digits * 256 + scale
    WHEN 'timestamp' THEN (14 + fraction) * 256 + 10 + fraction ELSE length END AS collength
FROM stand_in.columns c JOIN (VALUES
    ('bpchar', 0, NULL, 0), ('int2', 1, 2, 0), ('int4', 2, 4, 0), ('float8', 3, 8, 0), ('float4', 4, 4, 0),
    ('numeric', 5, NULL, 0), ('date', 7, 4, 0), ('informix_money', 8, 16 * 256 + 2, 0), ('timestamp', 10, NULL, 0),
    ('datetime_year_to_minute', 10, 3080, 0), ('datetime_year_to_day', 10, 2052, 0), ('time', 10, 1642, 0),
    ('byte', 11, 56, 0), ('text', 12, 56, 0), ('varchar', 13, NULL, 0), ('interval_day3_to_second', 14, 2378, 0),
    ('list', 21, 4, 2048), ('lvarchar', 40, 2048, 1), ('bool', 41, 1, 5), ('clob', 41, 72, 11), ('int8', 52, 8, 0)
) AS codes (type, code, length, extended) USING (type);

CREATE VIEW informix.syscolumns AS
SELECT name AS colname, oid::int AS tabid, number AS colno, collength, coalesce(distinct_id, extended) AS extended_id,
    code + CASE nulls WHEN 'N' THEN 256 ELSE 0 END + CASE WHEN distinct_id IS NULL THEN 0 ELSE 2048 END AS coltype
FROM stand_in.informix_columns;
CREATE VIEW informix.sysxtdtypes (extended_id, name, source) AS
VALUES (1, 'lvarchar', 0), (5, 'boolean', 0), (10, 'blob', 0), (11, 'clob', 0), (2048, '', 0)
UNION SELECT distinct_id, distinct_name, extended FROM stand_in.informix_columns WHERE distinct_id IS NOT NULL;
CREATE VIEW informix.sysconstraints AS
SELECT DISTINCT oid::int AS tabid, 'P' AS constrtype, ' ' || oid || '_1' AS idxname FROM stand_in.columns WHERE keyseq > 0;

DO $$ BEGIN EXECUTE format(
    'CREATE VIEW informix.sysindexes AS SELECT oid::int AS tabid, '' '' || oid || ''_1'' AS idxname, %s
    FROM stand_in.columns GROUP BY oid',
    (SELECT string_agg(format('coalesce(max(number) FILTER (WHERE keyseq = %s), 0) AS part%1$s', n), ', ')
    FROM generate_series(1, 16) n)
); END $$;
