-- Whether the new defaults would work, and would stay above their columns' values.

-- `keys` all have the same new default, and max_keys is parallel to them.
CREATE OR REPLACE FUNCTION pgsnowflake.list_generator_findings(keys pgsnowflake.adoption_key[], max_keys bigint[])
    RETURNS SETOF pgsnowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pgsnowflake.adoption_key := keys[1];
    call text := format('default %s', key.new_default);
    generator regprocedure := format('%s(%s)', '@extschema@.snowflake_next', concat_ws(', ',
        CASE WHEN key.machine IS NOT NULL THEN 'integer, integer' END,
        CASE WHEN key.layout::text <> 'default' THEN pg_typeof(key.layout) END));
    health record;
    max_timestamp timestamptz;
BEGIN
    SELECT * INTO health FROM pgsnowflake.get_health(key.layout);
    max_timestamp := clock_timestamp() + coalesce(health.id_lead, '0');
    -- A problem with the server's default node is reported last, and does not affect a default that names a node.
    IF health.error_code = '22023' OR health.problem ~ 'machine is not set' THEN
        health.hint := concat_ws(' ', health.hint, 'Or pass a node, as in datacenter => 0, machine => 0.');
        health.can_draw := key.machine IS NOT NULL;
    END IF;
    IF NOT health.can_draw THEN
        RETURN NEXT ROW('error'::text, call, 'would fail: ' || health.problem,
            coalesce(health.hint, 'See snowflake_health().'), health.error_code);
        RETURN;
    END IF;
    BEGIN
        PERFORM @extschema@.snowflake_make(max_timestamp, coalesce(key.datacenter, 0), coalesce(key.machine, 0),
            0, key.layout);
    EXCEPTION WHEN data_exception THEN
        RETURN NEXT ROW('error'::text, call, 'would fail: ' || SQLERRM, 'Pass another node or layout.'::text, SQLSTATE);
        RETURN;
    END;

    RETURN QUERY
    SELECT CASE WHEN bool_or(grantee = relowner) THEN 'error' ELSE 'warning' END, call,
        format('would fail for %s, who may insert but not execute that function', pgsnowflake.format_role(grantee)),
        format('GRANT EXECUTE ON FUNCTION %s TO %s;', generator, pgsnowflake.format_role(grantee)), '42501'
    FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(coalesce(relacl, acldefault('r', relowner)) || attacl)
    WHERE oid = ANY (ARRAY(SELECT rel FROM unnest(keys))) AND privilege_type = 'INSERT'
        AND NOT has_function_privilege(grantee, generator, 'EXECUTE')
    GROUP BY grantee ORDER BY grantee;
    RETURN QUERY
    SELECT 'error', pg_describe_object('pg_class'::regclass, (each).rel, (each).attnum),
        format('contains %s, which is above the layout''s next ID', max_key),
        (SELECT coalesce('These presets are above it: ' || string_agg(name, ', ') || '.',
                         'No preset is above it. Pass a layout with an earlier epoch.')
         FROM pgsnowflake.snowflake_presets
         WHERE @extschema@.snowflake_max(max_timestamp, layout) >= max_key AND layout_ends > now()), '22023'
    FROM (SELECT unnest(keys), unnest(max_keys)) AS listed (each, max_key)
    WHERE max_key > @extschema@.snowflake_max(max_timestamp, key.layout);
END
$$;
