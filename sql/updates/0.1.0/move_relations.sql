-- This runs as a superuser, and the database's owner may have attached triggers, rules, policies or indexes to the
-- tables. So it reads and writes none of their rows.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'pg_snowflake');
    relation name;
    relations oid[];
    member oid;
BEGIN
    FOREACH relation IN ARRAY ARRAY['snowflake_status', 'snowflake_presets', 'snowflake_keys', 'snowflake_counters',
        'snowflake_once_entries', 'snowflake_mark']::name[]
    LOOP
        SELECT objid INTO member FROM pg_depend JOIN pg_class ON (pg_class.tableoid, pg_class.oid) = (classid, objid)
        WHERE refclassid = 'pg_extension'::regclass AND refobjid = extension.oid AND deptype = 'e' AND relname = relation;
        IF NOT FOUND THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('cannot update pg_snowflake: its relation %s is missing', relation),
                HINT = 'If it was renamed, give it that name again. If it was dropped from the extension, add it again.';
        END IF;
        relations := relations || member;
    END LOOP;
    PERFORM pgsnowflake.lock_exclusively(relations::regclass[]);
    FOREACH member IN ARRAY relations LOOP
        EXECUTE format('ALTER TABLE %s SET SCHEMA pgsnowflake', member::regclass);
    END LOOP;

    -- 0.1.0 recorded the installer in the initial privileges of the objects that it reassigned, so dumps named that role.
    -- REVOKE would correct that, but would record users' grants as initial too, and dumps would then leave them out.
    DELETE FROM pg_init_privs WHERE classoid = 'pg_class'::regclass AND objoid = ANY (relations[3:5]);
    DELETE FROM pg_shdepend
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND classid = 'pg_class'::regclass AND objid = ANY (relations[3:5]) AND deptype = 'i';
    FOR member IN
        SELECT objid FROM pg_depend JOIN pg_proc ON (pg_proc.tableoid, pg_proc.oid) = (classid, objid)
        WHERE refclassid = 'pg_extension'::regclass AND refobjid = extension.oid AND deptype = 'e'
            AND prosrc IN ('snowflake_encrypt', 'snowflake_decrypt') AND probin IS NOT NULL
    LOOP
        UPDATE pg_init_privs SET initprivs = '{pg_database_owner=X/pg_database_owner}'
        WHERE classoid = 'pg_proc'::regclass AND objoid = member;
        DELETE FROM pg_shdepend
        WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND classid = 'pg_proc'::regclass AND objid = member AND deptype = 'i';
    END LOOP;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
