CREATE FUNCTION pgsnowflake.format_digits(value bigint, alphabet text, digit_count integer) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    remainder bigint := pgsnowflake.check_range('ID', value, 0, pgsnowflake.get_mask(63));
    digits text := '';
BEGIN
    FOR index IN 1..digit_count LOOP
        digits := substr(alphabet, (remainder % length(alphabet))::integer + 1, 1) || digits;
        remainder := remainder / length(alphabet);
    END LOOP;
    RETURN digits;
END
$$;

-- Returns null unless `digits` is 1 to `max_count` characters of `alphabet` whose value is a bigint.
CREATE FUNCTION pgsnowflake.parse_digits(digits text, alphabet text, max_count integer) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value numeric := 0;
BEGIN
    FOR index IN 1..least(length(digits), max_count) LOOP
        value := value * length(alphabet) + nullif(strpos(alphabet, substr(digits, index, 1) COLLATE "C"), 0) - 1;
    END LOOP;
    RETURN CASE WHEN length(digits) BETWEEN 1 AND max_count AND value <= pgsnowflake.get_mask(63) THEN value END;
END
$$;

-- Returns `value`, which was parsed from `input`, or raises an error if it is null.
CREATE FUNCTION pgsnowflake.check_parsed(value bigint, input text, encoding text) RETURNS bigint
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL OR octet_length(input) > @MAX_TEXT_BYTES@ THEN
        RAISE invalid_text_representation USING MESSAGE = format('invalid %s ID %s', encoding, to_json(left(input, 64)));
    END IF;
    RETURN value;
END
$$;

CREATE FUNCTION @SCHEMA@.snowflake_to_base62(id bigint) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE RETURN pgsnowflake.format_digits(id, '@BASE62@', 11);
CREATE FUNCTION @SCHEMA@.snowflake_to_base32(id bigint) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE RETURN pgsnowflake.format_digits(id, '@BASE32@', 13);

CREATE FUNCTION @SCHEMA@.snowflake_from_base62(text) RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE
    RETURN pgsnowflake.check_parsed(pgsnowflake.parse_digits(btrim($1, E' \t\n\f\r'), '@BASE62@', 11), $1, 'base62');
CREATE FUNCTION @SCHEMA@.snowflake_from_base32(text) RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE
    RETURN pgsnowflake.check_parsed(pgsnowflake.parse_digits(
        translate(upper(btrim($1, E' \t\n\f\r') COLLATE "C"), 'OIL-', '011'), '@BASE32@', 13), $1, 'base32');
