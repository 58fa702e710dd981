-- As in install/privileges.sql, the database's owner owns what it must be able to restore or grant. It can attach triggers
-- to the tables, so the SECURITY DEFINER functions run as that owner too.
ALTER TABLE pgsnowflake.snowflake_nodes OWNER TO pg_database_owner;
ALTER VIEW pgsnowflake.snowflake_leases OWNER TO pg_database_owner;
ALTER PROCEDURE snowflake_lease(@LEASE_ARGUMENTS@) OWNER TO pg_database_owner;
DO $$
DECLARE
    routine text;
BEGIN
    FOREACH routine IN ARRAY ARRAY[@LEASE_DEFINERS@] LOOP
        EXECUTE pg_catalog.format('ALTER FUNCTION %s OWNER TO pg_database_owner', routine);
        CONTINUE WHEN pg_catalog.has_function_privilege('public'::name, routine, 'EXECUTE'::text);
        EXECUTE pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', routine);
    END LOOP;
END
$$;
SELECT pgsnowflake.snowflake_revoke_others(
    ARRAY['pgsnowflake.snowflake_nodes', 'pgsnowflake.snowflake_leases']::regclass[],
    ARRAY['snowflake_lease(@LEASE_ARGUMENTS@)']::regprocedure[]);
GRANT SELECT ON pgsnowflake.snowflake_nodes, pgsnowflake.snowflake_leases TO PUBLIC;
