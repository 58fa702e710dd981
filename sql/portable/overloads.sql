-- Creates two public functions for each pgsnowflake.snowflake_* whose last parameter is `fields`: one for the default
-- layout, and one that takes a layout. No public function calls another, so each needs only its own EXECUTE privilege.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE FUNCTION @SCHEMA@.%1$I(%2$s) RETURNS %3$s %4$s '
                'RETURN pgsnowflake.%1$I(%5$s pgsnowflake.parse_layout(%6$s))', proname,
            regexp_replace(pg_get_function_arguments(oid), '(, )?fields pgsnowflake.layout_fields', layout.parameter),
            pg_get_function_result(oid), CASE provolatile WHEN 'i' THEN 'IMMUTABLE PARALLEL SAFE' END,
            (SELECT string_agg(format('$%s,', number), ' ') FROM generate_series(1, pronargs - 1) AS number), layout.value)
        FROM pg_proc, (VALUES ('', '''default'''), (E'\\1layout @SCHEMA@.snowflake_layout', 'layout'))
            AS layout (parameter, value)
        WHERE proname ~ '^snowflake_' AND proargtypes[pronargs - 1] = 'pgsnowflake.layout_fields'::regtype
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
