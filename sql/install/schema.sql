-- This script runs as a superuser, with a search_path of the target schema, where any role may have created objects
-- beforehand. So every call in these files is qualified or matches its argument types exactly, and a function body is
-- either bound at creation (RETURN) or sets its own search_path.

-- Relations and internal functions go in pgsnowflake, where migration tools do not mistake them for the application's.
-- Some tools create every known schema before the extension. Such a schema is recreated, so that no role keeps a privilege.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'pg_snowflake');
    existing pg_namespace := (SELECT pg_namespace FROM pg_namespace WHERE nspname = 'pgsnowflake');
    grantee text;
BEGIN
    -- An extension cannot contain the schema that it is installed in. check_schema.sql validates that schema.
    IF existing.oid = extension.extnamespace THEN
        RETURN;
    ELSIF existing.oid IS NOT NULL THEN
        IF NOT (pg_has_role(extension.extowner, existing.nspowner, 'USAGE')
            OR (SELECT rolsuper FROM pg_roles WHERE oid = existing.nspowner))
        THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('schema pgsnowflake belongs to role %s', existing.nspowner::regrole),
                HINT = 'pg_snowflake requires that schema name. Have the role drop or rename its schema.';
        END IF;
        BEGIN
            DROP SCHEMA pgsnowflake RESTRICT;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            RAISE duplicate_schema USING MESSAGE = 'schema pgsnowflake already exists and is not empty',
                HINT = 'pg_snowflake requires that schema name. Rename the schema, or empty it.';
        END;
    END IF;

    CREATE SCHEMA pgsnowflake;
    COMMENT ON SCHEMA pgsnowflake IS 'the state and the internal functions of pg_snowflake';
    -- Default privileges could let other roles create objects in it.
    FOR grantee IN
        SELECT DISTINCT CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        FROM pg_namespace, aclexplode(nspacl) AS acl WHERE nspname = 'pgsnowflake' AND acl.grantee <> nspowner
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA pgsnowflake FROM %s', grantee);
    END LOOP;
    GRANT USAGE ON SCHEMA pgsnowflake TO PUBLIC;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
