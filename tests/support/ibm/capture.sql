-- SQL Replication's control tables, and triggers that do the work of its Capture program.
CREATE SCHEMA "ASN";
CREATE TABLE "ASN"."IBMSNAP_REGISTER" (
    source_owner varchar(128), source_table varchar(128), source_view_qual smallint DEFAULT 0, global_record char(1),
    phys_change_owner varchar(128), phys_change_table varchar(128), cd_old_synchpoint stand_in.bit_data,
    cd_new_synchpoint stand_in.bit_data, synchpoint stand_in.bit_data, synchtime timestamp, before_img_prefix varchar(4),
    chg_upd_to_del_ins char(1), chgonly char(1), state char(1)
);
CREATE TABLE "ASN"."IBMSNAP_PRUNE_SET" (
    target_server char(18), apply_qual char(18), set_name char(18), synchpoint stand_in.bit_data
);
CREATE TABLE "ASN"."IBMSNAP_PRUNCNTL" (
    target_server char(18), apply_qual char(18), set_name char(18), synchpoint stand_in.bit_data,
    source_owner varchar(128), source_table varchar(128)
);
CREATE TABLE "ASN"."IBMSNAP_CAPPARMS" AS SELECT 10080 AS retention_limit;
INSERT INTO "ASN"."IBMSNAP_REGISTER" (source_owner, source_table, global_record) VALUES ('', '', 'Y');

CREATE SEQUENCE stand_in.log;
CREATE FUNCTION stand_in.next_position() RETURNS bytea RETURN int8send(0) || int8send(nextval('stand_in.log'));
-- The log: what has been committed, and waits for Capture.
CREATE TABLE stand_in.uncaptured (at bytea DEFAULT stand_in.next_position(), cd text, image jsonb);

CREATE FUNCTION stand_in.log_row() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    splits boolean := TG_ARGV[1];
    before jsonb := (SELECT jsonb_object_agg('X' || key, value) FROM jsonb_each(to_jsonb(OLD)));
BEGIN
    IF TG_OP = 'DELETE' OR (TG_OP = 'UPDATE' AND splits) THEN
        INSERT INTO stand_in.uncaptured (cd, image) VALUES (TG_ARGV[0], to_jsonb(OLD) || before || '{"ibmsnap_operation": "D"}');
    END IF;
    IF TG_OP = 'INSERT' OR (TG_OP = 'UPDATE' AND splits) THEN
        INSERT INTO stand_in.uncaptured (cd, image) VALUES (TG_ARGV[0], to_jsonb(NEW) || '{"ibmsnap_operation": "I"}');
    ELSIF TG_OP = 'UPDATE' THEN
        INSERT INTO stand_in.uncaptured (cd, image) VALUES (TG_ARGV[0], to_jsonb(NEW) || before || '{"ibmsnap_operation": "U"}');
    END IF;
    RETURN NULL;
END $$;

CREATE PROCEDURE stand_in.capture() LANGUAGE plpgsql AS $$
DECLARE entry record;
BEGIN
    FOR entry IN DELETE FROM stand_in.uncaptured RETURNING * LOOP
        EXECUTE format('INSERT INTO "ASN".%I SELECT * FROM jsonb_populate_record(NULL::"ASN".%1$I, $1)', entry.cd)
        USING entry.image || jsonb_build_object('ibmsnap_commitseq', entry.at, 'ibmsnap_intentseq', entry.at);
        UPDATE "ASN"."IBMSNAP_REGISTER" SET cd_new_synchpoint = greatest(cd_new_synchpoint, entry.at)
        WHERE phys_change_table = entry.cd;
    END LOOP;
    UPDATE "ASN"."IBMSNAP_REGISTER" SET synchpoint = stand_in.next_position(), synchtime = localtimestamp
    WHERE global_record = 'Y';
END $$;
