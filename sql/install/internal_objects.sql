-- Generates the comments of internal objects and of layout overloads, and the grants on internal functions.
--
-- A function or type is internal if its declaration names the schema pgsnowflake. The catalog alone cannot tell, since the
-- public ones may be installed there too. Default privileges may withhold EXECUTE from PUBLIC, but the caller of a public
-- function needs it on the internal ones. leases/privileges.sql covers SECURITY DEFINER functions.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    internal_names name[] := '@INTERNAL_NAMES@';
    member record;
BEGIN
    FOR member IN
        SELECT * FROM pg_depend JOIN pg_extension ON (pg_extension.tableoid, pg_extension.oid) = (refclassid, refobjid)
            LEFT JOIN pg_proc ON (pg_proc.tableoid, pg_proc.oid) = (classid, objid), pg_identify_object(classid, objid, 0)
        WHERE extname = 'pg_snowflake' AND deptype = 'e' AND classid IN ('pg_proc'::regclass, 'pg_type'::regclass)
    LOOP
        IF member.schema = 'pgsnowflake' AND coalesce(member.proname, btrim(member.name, '"')) = ANY (internal_names) THEN
            EXECUTE format('COMMENT ON %s %s IS %L', member.type, member.identity, 'internal to pg_snowflake');
            CONTINUE WHEN member.prosecdef IS NOT FALSE OR has_function_privilege('public', member.objid, 'EXECUTE');
            EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', member.identity);
        ELSIF member.proargnames[member.pronargs] = 'layout' THEN
            -- It gets the comment of the overload without that last parameter, if there is one.
            EXECUTE format('COMMENT ON ROUTINE %s IS %L', member.identity, coalesce((
                SELECT obj_description(oid, 'pg_proc') || ', in the given layout' FROM pg_proc
                WHERE (pronamespace, proname) = (member.pronamespace, member.proname)
                    AND proargtypes[:] = member.proargtypes[:member.pronargs - 2]), obj_description(member.objid)));
        END IF;
    END LOOP;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
