-- Calls between internal functions need not match their argument types exactly. So an overload in pgsnowflake, or a domain
-- with a function's name, could run as the caller, who in this script is a superuser.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'pg_snowflake');
    schema pg_namespace := (SELECT pg_namespace FROM pg_namespace WHERE nspname = 'pgsnowflake');
    roles text := (
        SELECT string_agg(rolname, ', ' ORDER BY rolname) FROM pg_roles
        WHERE (oid = schema.nspowner OR has_schema_privilege(oid, schema.oid, 'CREATE'))
            AND NOT (pg_has_role(oid, extension.extowner, 'MEMBER') OR pg_has_role(oid, 'pg_database_owner', 'MEMBER'))
            AND NOT EXISTS (
                SELECT FROM pg_roles AS admin WHERE admin.rolsuper AND pg_has_role(pg_roles.oid, admin.oid, 'MEMBER')));
    -- Membership proves nothing, since the extension's owner can add members. The first script ran as the owner of
    -- snowflake_layout. The database's owner owns three internal functions, whose callers match their types exactly.
    objects text := (
        SELECT string_agg(pg_describe_object(class, object, 0), ', ' ORDER BY object) FROM (
            SELECT tableoid, oid, proname, proowner FROM pg_proc WHERE pronamespace = schema.oid
            UNION ALL SELECT tableoid, oid, typname, typowner FROM pg_type WHERE typnamespace = schema.oid
        ) AS objects (class, object, name, owner) JOIN pg_roles ON pg_roles.oid = owner
        WHERE name = ANY ('@INTERNAL_NAMES@') AND name NOT IN ('acquire_lease', 'renew_lease', 'release_lease')
            AND NOT rolsuper AND owner NOT IN (
                SELECT typowner FROM pg_type WHERE (typnamespace, typname) = (extension.extnamespace, 'snowflake_layout')));
BEGIN
    IF roles IS NOT NULL THEN
        RAISE 'other roles can create objects in schema pgsnowflake: %', roles USING ERRCODE = 'insufficient_privilege',
            HINT = 'Only a superuser, the database''s owner or the extension''s owner may own it or have CREATE on it.';
    ELSIF objects IS NOT NULL THEN
        RAISE duplicate_object USING MESSAGE = format('pg_snowflake reserves the name of %s', objects),
            HINT = 'Rename or move each object. If it is part of pg_snowflake, make a superuser its owner instead.';
    END IF;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
