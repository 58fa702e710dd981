-- CREATE OR REPLACE cannot add a parameter or change a result type. So a delta renames such a function to NAME_replaced,
-- the files above create NAME, and this one copies the old function's grants to the new one and drops it.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'pg_snowflake');
    members oid[] := ARRAY(
        SELECT objid FROM pg_depend
        WHERE (classid, refclassid, refobjid) = ('pg_proc'::regclass, 'pg_extension'::regclass, extension.oid));
    replaced oid[] := ARRAY(SELECT oid FROM pg_proc WHERE oid = ANY (members) AND proname ~ '_replaced$');
    old pg_proc;
    new regprocedure;
    statement text;
    dependents text;
BEGIN
    -- Recreating a dependent object here would run a user's SQL as a superuser.
    SELECT string_agg(DISTINCT format('%s uses %s', pg_describe_object(classid, objid, 0), left(proname, -9)), '; ')
    INTO dependents
    FROM pg_depend JOIN pg_proc ON (pg_proc.tableoid, oid) = (refclassid, refobjid) WHERE oid = ANY (replaced);
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING MESSAGE = format('cannot update pg_snowflake: %s', dependents),
            DETAIL = 'The function''s signature changes, so the update must drop it.',
            HINT = 'In one transaction, drop those objects, update the extension, and create them again.';
    END IF;

    FOR old IN SELECT * FROM pg_proc WHERE oid = ANY (replaced) LOOP
        SELECT oid INTO STRICT new FROM pg_proc WHERE oid = ANY (members) AND proname = left(old.proname, -9);

        -- The new function gets the old one's grants, as a user's and not as initial ones, so that dumps keep them.
        IF old.proacl IS NOT NULL OR (SELECT proacl IS NOT NULL FROM pg_proc WHERE oid = new) THEN
            FOR statement IN
                SELECT format(action, new, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
                FROM (VALUES (1, new::oid, 'REVOKE ALL ON FUNCTION %s FROM %s'),
                             (2, old.oid, 'GRANT EXECUTE ON FUNCTION %s TO %s%s')) AS step (ordinal, source, action)
                    JOIN pg_proc ON oid = source,
                    aclexplode(coalesce(proacl, acldefault('f', proowner)))
                WHERE grantee <> proowner ORDER BY ordinal
            LOOP
                EXECUTE statement;
            END LOOP;
            DELETE FROM pg_init_privs WHERE classoid = 'pg_proc'::regclass AND objoid = new;
            DELETE FROM pg_shdepend
            WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND classid = 'pg_proc'::regclass AND objid = new AND deptype = 'i';
        END IF;
        EXECUTE format('DROP FUNCTION %s', old.oid::regprocedure);
    END LOOP;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
