-- How the keys' values behave differently after adoption.

CREATE OR REPLACE FUNCTION pgsnowflake.list_negative_key_findings(key pgsnowflake.adoption_key)
    RETURNS SETOF pgsnowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value bigint := CASE WHEN key.new_default IS NOT NULL
        THEN pgsnowflake.find_max_value(key.rel, key.col, max_value => -1) END;
BEGIN
    IF value IS NOT NULL THEN
        RETURN NEXT ROW('warning'::text, pg_describe_object('pg_class'::regclass, key.rel, key.attnum),
            format('contains %s, and decoding or sorting by time fails on a negative key', value),
            format('Give those rows other keys, or add %I >= 0 to each query that decodes the column.', key.col),
            '22023'::text);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_behavior_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH key AS MATERIALIZED (
        SELECT rel, col, attnum, ordinality, pg_describe_object('pg_class'::regclass, rel, attnum) AS description
        FROM unnest(plan.keys) WITH ORDINALITY WHERE new_default IS NOT NULL
    )
    SELECT 'warning', (array_agg(description ORDER BY ordinality))[1],
        'is GENERATED ALWAYS, and will accept explicit values' || coalesce(', as will '
            || nullif(array_to_string((array_agg(format('%s.%I', rel, col) ORDER BY ordinality))[2:], ', '), ''), ''),
        'To reject them, grant INSERT and UPDATE on the other columns only.', '01000'
    FROM key WHERE (SELECT attidentity = 'a' FROM pg_attribute WHERE (attrelid, attnum) = (rel, key.attnum))
    HAVING count(*) > 0
    UNION ALL
    SELECT 'info', pg_describe_object('pg_class'::regclass, rel, col),
        'references another key, so it keeps its own sequence and generates no IDs',
        'If its values always come from that key, drop its default or its identity.', '00000'
    FROM unnest(plan.key_tables, plan.key_columns) AS stored (rel, col)
    WHERE CASE WHEN pgsnowflake.has_foreign_key(rel, col) THEN pgsnowflake.has_generator(rel, col)
            AND NOT (pgsnowflake.describe_column(rel, col)).generates_ids END
        AND (rel, col) NOT IN (SELECT attrelid, attnum FROM pgsnowflake.list_adopted_columns(plan))
    UNION ALL (
        SELECT 'info', description,
            format('will have gaps of billions, so a job that steps from min(%I) to max(%1$I) will not finish', col),
            format('Take each batch by key: SELECT ... FROM %s WHERE %I > $1 ORDER BY %2$I LIMIT 10000, '
                'with the last key of the batch before.', rel, col), '00000'
        FROM key WHERE NOT (pgsnowflake.describe_column(rel, attnum)).generates_ids ORDER BY ordinality LIMIT 1)
$$;
