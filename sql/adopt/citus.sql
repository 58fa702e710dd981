-- The statements that Citus rejects on its tables, in ErrorIfUnsupportedAlterTableStmt. Only a superuser can add a table to
-- pg_catalog.
CREATE OR REPLACE FUNCTION pgsnowflake.list_citus_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH changed (attrelid, attnum, is_adopted, is_widened) AS (
        SELECT attrelid, attnum, bool_or(is_adopted), bool_or(NOT is_adopted) FROM (
            SELECT attrelid, attnum, true FROM pgsnowflake.list_adopted_columns(plan)
            UNION ALL
            SELECT *, false FROM unnest((plan.type_change).tables, (plan.type_change).columns)
        ) AS listed (attrelid, attnum, is_adopted) GROUP BY attrelid, attnum
    )
    SELECT 'error', pg_describe_object('pg_class'::regclass, attrelid, attnum), problem,
        'In a maintenance window, call undistribute_table, adopt the key, and distribute the table again.', '0A000'
    FROM changed JOIN pg_attribute USING (attrelid, attnum) JOIN pg_catalog.pg_dist_partition ON logicalrelid = attrelid,
        LATERAL (SELECT CASE
            -- partkey is a Var node, or null for a table that is not sharded.
            WHEN substring(partkey FROM ':varattno ([0-9]+)') = attnum::text
                THEN 'is a distribution column, whose type and default Citus cannot change'
            WHEN attidentity <> '' THEN 'is an identity column, which Citus cannot drop or widen'
            -- A key's default is replaced, and its unused sequence dropped, before its type changes.
            WHEN is_widened AND (NOT is_adopted AND pgsnowflake.has_generator(attrelid, attnum)
                    AND NOT (pgsnowflake.describe_column(attrelid, attnum)).generates_ids
                OR EXISTS (
                    SELECT FROM pg_depend JOIN pg_sequence ON (classid, objid) = ('pg_class'::regclass, seqrelid)
                    WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
                        AND objid NOT IN (SELECT sequence FROM pgsnowflake.list_old_sequences(plan) WHERE is_dropped)))
                THEN 'keeps a sequence, so Citus cannot change its type' END) AS found (problem)
    WHERE attinhcount = 0 AND problem IS NOT NULL ORDER BY 2;
END
$$;
