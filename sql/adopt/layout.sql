-- Whether the keys that the column holds would be decoded correctly in the layout of the adoption.
CREATE OR REPLACE FUNCTION pgsnowflake.list_layout_findings(key pgsnowflake.adoption_key, max_key bigint)
    RETURNS SETOF pgsnowflake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object('pg_class'::regclass, key.rel, key.attnum), problem, fix, code
    FROM pgsnowflake.describe_column(key.rel, key.attnum) AS old, LATERAL (VALUES
        (old.layout::text <> key.requested_layout::text,
            format('contains IDs in layout %s, which contradicts layout %s', old.layout, key.requested_layout),
            'Omit the layout. Only if the default names the wrong layout, drop the default first.', '22023'),
        -- A higher key has a finding of its own, which lists the layouts that are above it.
        (old.layout IS NULL AND key.requested_layout IS NULL AND max_key <= @extschema@.snowflake_max(clock_timestamp()),
            format('contains %s, which is as large as an ID, and its layout is not known', max_key),
            'Pass the layout of the generator that made the keys, as in layout => ''default''.', '55000'),
        -- No sequence that started at 1 gets near 2^40, so above that, the keys are taken to be IDs.
        (old.layout IS NULL AND max_key < 2 ^ 40 AND NOT old.generates_ids
            AND pgsnowflake.has_generator(key.rel, key.attnum),
            format('contains %s from a sequence, which would be read as an ID in layout %s', max_key, key.requested_layout),
            'Use a preset, or a layout with an epoch before 2026.', '22023')
    ) AS cause (applies, problem, fix, code)
    WHERE applies AND max_key > pgsnowflake.get_max_legacy_key(coalesce(old.layout, key.layout))
    UNION ALL
    -- To the default layout these are legacy keys. snowflake_revert leaves such a column with no record of its layout.
    SELECT 'warning', pg_describe_object('pg_class'::regclass, key.rel, key.attnum),
        format('contains %s, which may be an ID in layout js53, but new IDs will exceed 2^53', max_key),
        'Pass layout => ''js53'' to keep that layout, or layout => ''default''.', '01000'
    WHERE key.requested_layout IS NULL AND key.layout::text = 'default'
        AND max_key BETWEEN pgsnowflake.get_max_legacy_key('js53') + 1 AND @extschema@.snowflake_max(clock_timestamp(), 'js53')
$$;
