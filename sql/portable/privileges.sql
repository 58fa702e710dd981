-- Sets the privileges that the extension has, whatever ALTER DEFAULT PRIVILEGES has granted or withheld.
DO $$
DECLARE
    functions regprocedure[] := ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = 'pgsnowflake'::regnamespace
        OR pronamespace = '@SCHEMA@'::regnamespace AND proname ~ '^(@PUBLIC_NAMES@)$');
    statement text;
BEGIN
    FOR statement IN
        SELECT pgsnowflake.list_revoke_statements(
            ARRAY(SELECT oid FROM pg_class WHERE relnamespace = 'pgsnowflake'::regnamespace), functions)
        UNION SELECT format('REVOKE ALL ON SCHEMA pgsnowflake FROM %s', pgsnowflake.format_role(grantee))
        FROM pg_namespace, aclexplode(nspacl) WHERE nspname = 'pgsnowflake' AND grantee <> nspowner
    LOOP
        EXECUTE statement;
    END LOOP;
    EXECUTE (SELECT format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', string_agg(oid::regprocedure::text, ', '))
        FROM pg_proc WHERE oid = ANY (functions) AND (NOT prosecdef OR proname = 'allocate_steps'));
END
$$;
DROP FUNCTION pgsnowflake.list_revoke_statements;

GRANT USAGE ON SCHEMA pgsnowflake TO PUBLIC;
GRANT USAGE ON TYPE @SCHEMA@.snowflake_layout, @SCHEMA@.snowflake_serial, pgsnowflake.layout_fields TO PUBLIC;
-- A dump reads the sequences.
GRANT SELECT ON pgsnowflake.snowflake_presets, pgsnowflake.snowflake_mark, pgsnowflake.logical_clock TO PUBLIC;
GRANT SELECT, UPDATE ON pgsnowflake.last_id TO PUBLIC;
