-- snowflake_adopt_check, which collects the findings of the files in this directory.

-- Logical replication carries no DDL, so the other side's columns stay as they are.
CREATE OR REPLACE FUNCTION pgsnowflake.list_replication_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', format('publication %I', pubname),
        format('sends %s to subscribers whose integer columns would reject new IDs', CASE count(*)
            WHEN 1 THEN min(relation)::regclass::text
            ELSE format('%s and %s more tables', min(relation)::regclass, count(*) - 1) END),
        'Make the columns bigint on every subscriber, and then pass subscribers_ready => true.', '55000'
    FROM pgsnowflake.list_publications((plan.type_change).tables) JOIN pg_publication ON oid = publication
    WHERE NOT plan.subscribers_ready GROUP BY pubname
    UNION ALL
    SELECT DISTINCT 'warning', format('subscription %I', subname), 'is binary, and would stop at an integer for a bigint',
        'Set binary = false until the publisher has been adopted too and this subscriber has caught up.', '55000'
    FROM pg_subscription_rel JOIN pg_subscription ON oid = srsubid
    WHERE subbinary AND srrelid = ANY ((plan.type_change).tables)
    UNION ALL
    SELECT 'warning', pg_describe_object(tableoid, oid, 0), 'has its rows on another server, where no column changes',
        'Make the column bigint there first.', '55000'
    FROM pg_class WHERE oid = ANY ((plan.type_change).tables) AND relkind = 'f'
$$;

-- The findings about one key. is_main means that it is not from extra_columns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_key_findings(key pgsnowflake.adoption_key, is_main boolean, max_key bigint)
    RETURNS SETOF pgsnowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT key.is_widened_only AND (is_main OR pgsnowflake.inherits_generator(key.rel, key.col)) THEN
        RETURN QUERY SELECT * FROM pgsnowflake.list_key_blockers(pgsnowflake.get_key_column(key.rel, key.col));
    END IF;
    RETURN QUERY SELECT * FROM pgsnowflake.list_constraint_findings(key, least(coalesce(max_key, 0), 1e18::bigint) + 1);
    RETURN QUERY SELECT * FROM pgsnowflake.list_layout_findings(key, max_key);
END
$$;

-- The findings that are quick enough to be computed again under the locks. max_keys is parallel to plan.keys.
CREATE OR REPLACE FUNCTION pgsnowflake.list_recheck_findings(plan pgsnowflake.adoption_plan, max_keys bigint[])
    RETURNS SETOF pgsnowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgsnowflake.list_type_change_blockers(plan.type_change);
    RETURN QUERY
    SELECT found.* FROM (
        SELECT array_agg(key), array_agg(max_key) FROM (SELECT unnest(plan.keys), unnest(max_keys)) AS listed (key, max_key)
        WHERE (key).new_default IS NOT NULL GROUP BY (key).new_default
    ) AS grouped (keys, maximums), pgsnowflake.list_generator_findings(keys, maximums) AS found;
    -- Keys that share a constraint have the same findings, but for the sample ID.
    RETURN QUERY
    SELECT severity, object, (array_agg(problem ORDER BY ordinal))[1], fix, code
    FROM (SELECT unnest(plan.keys), unnest(max_keys), generate_subscripts(plan.keys, 1)) AS keys (key, max_key, ordinal),
        pgsnowflake.list_key_findings(key, ordinal = 1, max_key) WITH ORDINALITY
    GROUP BY severity, object, translate(problem, '0123456789', ''), fix, code ORDER BY min(ARRAY[ordinal, ordinality]);
    RETURN QUERY SELECT * FROM pgsnowflake.list_replication_findings(plan);
    RETURN QUERY SELECT * FROM pgsnowflake.list_citus_findings(plan);
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pgsnowflake.adoption_key;
    max_key bigint;
    max_keys bigint[] := '{}';
BEGIN
    -- A new default is set in each child too. list_missing_privileges covers the tables that are widened.
    RETURN QUERY
    SELECT 'error', pg_describe_object(tableoid, oid, 0), format('belongs to %s', relowner::regrole),
        'Call it as that role.', '42501'
    FROM pg_class WHERE NOT pg_has_role(relowner, 'USAGE') AND oid = ANY (ARRAY(
        SELECT pgsnowflake.list_key_tables(plan) UNION SELECT attrelid FROM pgsnowflake.list_adopted_columns(plan)
        EXCEPT SELECT unnest((plan.type_change).tables)));
    RETURN QUERY
    SELECT 'error', pg_describe_object(tableoid, oid, 0), 'is a temporary table of another connection, and must change too',
        'Wait until that connection has dropped it.', '0A000'
    FROM pg_class WHERE pg_is_other_temp_schema(relnamespace)
        AND oid = ANY ((plan.type_change).tables || ARRAY(SELECT attrelid FROM pgsnowflake.list_adopted_columns(plan)));
    FOREACH key IN ARRAY plan.keys LOOP
        BEGIN
            max_key := CASE WHEN key.new_default IS NOT NULL THEN pgsnowflake.find_max_value(key.rel, key.col) END;
            RETURN QUERY SELECT * FROM pgsnowflake.list_negative_key_findings(key);
        EXCEPTION WHEN insufficient_privilege THEN
            max_key := NULL;
            RETURN NEXT ROW('error'::text, pg_describe_object('pg_class'::regclass, key.rel, key.attnum),
                'cannot be read: ' || SQLERRM, 'Call it as an owner who may select from the table.'::text, SQLSTATE);
        END;
        max_keys := array_append(max_keys, max_key);
    END LOOP;
    RETURN QUERY SELECT * FROM pgsnowflake.list_recheck_findings(plan, max_keys);
    RETURN QUERY SELECT * FROM pgsnowflake.list_sequence_user_findings(plan);
    RETURN QUERY SELECT * FROM pgsnowflake.list_lock_table_findings(plan);
    RETURN QUERY SELECT * FROM pgsnowflake.list_reference_findings(plan);
    RETURN QUERY SELECT * FROM pgsnowflake.list_cost_findings(plan.type_change);
    RETURN QUERY SELECT * FROM pgsnowflake.list_behavior_findings(plan);
END
$$;

CREATE OR REPLACE FUNCTION snowflake_adopt_check(rel regclass, col name, layout snowflake_layout DEFAULT NULL,
        datacenter integer DEFAULT NULL, machine integer DEFAULT NULL, subscribers_ready boolean DEFAULT false,
        extra_columns text[] DEFAULT '{}')
    RETURNS TABLE (severity text, object text, problem text, fix text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_adopt_check_wrapper';
COMMENT ON FUNCTION snowflake_adopt_check(regclass, name, snowflake_layout, integer, integer, boolean, text[])
    IS 'what would stop snowflake_adopt, fail after it or needs review; changes nothing';
