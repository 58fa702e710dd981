DROP FUNCTION snowflake_status_json(), snowflake_preset_names();

SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'pg_snowflake');
    members oid[] := ARRAY(
        SELECT objid FROM pg_depend
        WHERE (classid, refclassid, refobjid) = ('pg_proc'::regclass, 'pg_extension'::regclass, extension.oid));
    dependents text;
BEGIN
    SELECT string_agg(DISTINCT pg_describe_object(classid, objid, objsubid), '; ') INTO dependents
    FROM pg_depend
        LEFT JOIN pg_rewrite ON (pg_rewrite.tableoid, pg_rewrite.oid) = (classid, objid)
        LEFT JOIN pg_class ON pg_class.oid = ev_class
    WHERE refclassid = 'pg_proc'::regclass AND relkind IS DISTINCT FROM 'v' AND refobjid IN (
        SELECT oid FROM pg_proc WHERE oid = ANY (members) AND proname = 'snowflake_between');
    IF dependents IS NOT NULL THEN
        RAISE WARNING 'snowflake_between has changed for bounds that fall inside a tick, and is used by: %', dependents
            USING HINT = 'If any has such a bound, REINDEX it, refresh it, or compute its values again.';
    END IF;

    SELECT string_agg(DISTINCT pg_describe_object(pg_constraint.tableoid, oid, 0), '; ') INTO dependents
    FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
    WHERE contype = 'f' AND conparentid = 0 AND atttypid = '@extschema@.snowflake_serial'::regtype;
    IF dependents IS NOT NULL THEN
        RAISE WARNING 'these foreign keys are from a snowflake_serial column, so a dump will not restore them: %', dependents
            USING HINT = 'Change the referencing column to bigint.';
    END IF;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
