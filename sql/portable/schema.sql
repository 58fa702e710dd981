-- This fails if the extension or this script is installed already.
CREATE SCHEMA pgsnowflake;
COMMENT ON SCHEMA pgsnowflake IS 'the state and the internal functions of the portable script of pg_snowflake';

-- An existing overload could be chosen over a function of this script, and would then run as the caller.
DO $$
DECLARE
    existing regprocedure := (
        SELECT min(oid) FROM pg_proc WHERE pronamespace = '@SCHEMA@'::regnamespace AND proname ~ '^(@PUBLIC_NAMES@)$');
BEGIN
    IF existing IS NOT NULL THEN
        RAISE duplicate_object USING MESSAGE = format('pg_snowflake reserves the name of function %s', existing);
    END IF;
END
$$;

CREATE FUNCTION pgsnowflake.check_range(name text, value bigint, min bigint, max bigint) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value NOT BETWEEN min AND max THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s %s is out of range: it must be %s', name, value,
            CASE WHEN min = max THEN format('%s in this layout', min) ELSE format('from %s to %s', min, max) END);
    END IF;
    RETURN value;
END
$$;
