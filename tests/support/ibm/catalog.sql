-- What all the stand-ins' catalogs are views of.
CREATE SCHEMA stand_in;
CREATE TABLE stand_in.tables (
    oid oid PRIMARY KEY, created timestamp, altered timestamp, version int, needs_reorg boolean DEFAULT false
);
CREATE TABLE stand_in.births (oid oid, attnum int, created timestamp, PRIMARY KEY (oid, attnum));

CREATE FUNCTION stand_in.note_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO stand_in.tables AS t
    SELECT DISTINCT objid, statement_timestamp(), statement_timestamp(), 0 FROM pg_event_trigger_ddl_commands()
    WHERE object_type IN ('table', 'table column', 'view')
    ON CONFLICT (oid) DO UPDATE SET altered = clock_timestamp(), version = t.version % 255 + 1;
    INSERT INTO stand_in.births SELECT attrelid, attnum, clock_timestamp() FROM pg_attribute
    WHERE attrelid IN (SELECT objid FROM pg_event_trigger_ddl_commands()) AND attnum > 0 ON CONFLICT DO NOTHING;
END $$;

CREATE VIEW stand_in.relations AS
SELECT t.*, nspname::text AS owner, relname::text AS name, CASE relkind WHEN 'v' THEN 'V' ELSE 'T' END AS kind,
    obj_description(c.oid, 'pg_class') AS remarks
FROM stand_in.tables t JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace;

-- A domain in schema stand_in is one of IBM's own types. Any other is a distinct type.
CREATE VIEW stand_in.columns AS
SELECT r.oid, r.owner, r.name AS table_name, attname::text AS name, b.created,
    (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (r.oid, a.attnum)) AS fallback,
    a.attgenerated <> '' AS is_generated,
    (rank() OVER (PARTITION BY r.oid ORDER BY a.attnum))::int AS number,
    CASE WHEN attnotnull THEN 'N' ELSE 'Y' END AS nulls, col_description(r.oid, a.attnum) AS remarks,
    (SELECT array_position(conkey, a.attnum) FROM pg_constraint WHERE conrelid = r.oid AND contype = 'p') AS keyseq,
    CASE WHEN is_distinct THEN y.oid::int END AS distinct_id, CASE WHEN is_distinct THEN y.typname::text END AS distinct_name,
    base.typname::text AS type, modifier - 4 AS chars, (modifier - 4) >> 16 AS digits, (modifier - 4) & 255 AS scale,
    CASE WHEN modifier < 0 THEN 6 ELSE modifier END AS fraction
FROM stand_in.relations r
JOIN pg_attribute a ON attrelid = r.oid AND a.attnum > 0 AND NOT attisdropped
JOIN stand_in.births b ON (b.oid, b.attnum) = (r.oid, a.attnum)
JOIN pg_type y ON y.oid = atttypid,
LATERAL (SELECT y.typtype = 'd' AND y.typnamespace <> 'stand_in'::regnamespace AS is_distinct) d,
LATERAL (SELECT CASE WHEN is_distinct THEN y.typtypmod ELSE atttypmod END AS modifier) m,
LATERAL (SELECT typname FROM pg_type WHERE oid = CASE WHEN is_distinct THEN y.typbasetype ELSE y.oid END) base;
