-- A rename keeps the owner, the grants and the trigger. An update from 0.1.0 has none of these functions.
DO $$
DECLARE
    names text[];
BEGIN
    FOREACH names SLICE 1 IN ARRAY ARRAY[['pgsnowflake.snowflake_grant_node(text, text, interval)', 'acquire_lease'],
        ['pgsnowflake.snowflake_extend_lease(uuid, interval)', 'renew_lease'],
        ['pgsnowflake.snowflake_cut_lease(uuid, timestamptz)', 'release_lease'],
        ['pgsnowflake.snowflake_watch_nodes()', 'check_node_change'],
        -- replace_functions.sql drops these.
        ['@extschema@.snowflake_partition(regclass, timestamptz, timestamptz, interval, snowflake_layout)',
            'snowflake_partition_replaced'],
        ['@extschema@.snowflake_adopt(regclass, name, snowflake_layout, boolean, integer, integer, boolean)',
            'snowflake_adopt_replaced'],
        ['@extschema@.snowflake_adopt_check(regclass, name, snowflake_layout, integer, integer, boolean)',
            'snowflake_adopt_check_replaced']]
    LOOP
        CONTINUE WHEN pg_catalog.to_regprocedure(names[1]) IS NULL;
        EXECUTE pg_catalog.format('ALTER FUNCTION %s RENAME TO %I'::text, VARIADIC names);
    END LOOP;
END
$$;
