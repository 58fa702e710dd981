-- A layout is stored as its text. The domain has no constraint, which would keep the planner from folding
-- parse_layout of a constant. The functions that take its fields then inline to arithmetic on constants.
CREATE DOMAIN @SCHEMA@.snowflake_layout AS text;

CREATE TYPE pgsnowflake.layout_fields AS (
    epoch_ms bigint, tick_ms integer, time_bits integer, datacenter_bits integer, machine_bits integer,
    sequence_bits integer, time_shift integer, node_shift integer, sequence_shift integer,
    end_ms bigint, last_id bigint, max_legacy_key bigint
);

CREATE FUNCTION pgsnowflake.get_mask(bits integer) RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN ~(-1::bigint << bits);

-- The result has a fraction, and is infinite if `at` is.
CREATE FUNCTION pgsnowflake.to_unix_ms(at timestamptz) RETURNS numeric IMMUTABLE PARALLEL SAFE
    RETURN extract(EPOCH FROM timezone(interval '0', at)) * 1000;

-- An interval is multiplied as a float, which is exact for each of the two parts.
CREATE FUNCTION pgsnowflake.to_timestamp(unix_ms bigint) RETURNS timestamptz IMMUTABLE PARALLEL SAFE
    RETURN timezone(interval '0',
        timestamp 'epoch' + interval '1048576 ms' * (unix_ms >> 20) + interval '1 ms' * (unix_ms & 1048575));

-- The parsers have no EXCEPTION block, which a parallel query cannot enter before PostgreSQL 17.
CREATE FUNCTION pgsnowflake.parse_epoch(epoch text) RETURNS bigint
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF epoch ~ '^-?[0-9]{1,18}$' THEN
        IF epoch::bigint <> 0 THEN
            PERFORM pgsnowflake.check_range('epoch', abs(epoch::bigint), @YEAR_1980_MS@, @MAX_EPOCH_MS@);
        END IF;
        RETURN epoch;
    ELSIF epoch ~ '^[0-9-]{10}[t ]([01][0-9]|2[0-3])(:[0-5][0-9]){1,2}((?<=:..:..)[.][0-9]{1,3}0{0,6})?'
            '(z|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?)$'
        AND jsonb_path_exists(to_jsonb(left(epoch, 10)), '$.datetime()', silent => true)
    THEN
        RETURN pgsnowflake.to_unix_ms(replace(epoch, 'z', '+00')::timestamptz);
    END IF;
    RAISE invalid_text_representation USING MESSAGE = format('invalid input syntax for type snowflake_layout: '
        'epoch "%s" is neither Unix milliseconds nor a time with a zone, in whole milliseconds', epoch);
END
$$;

CREATE FUNCTION pgsnowflake.parse_layout(layout text) RETURNS pgsnowflake.layout_fields
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    presets CONSTANT jsonb := '@PRESETS@';
    input text COLLATE "C" := lower(btrim(layout, E' \t\n\f\r') COLLATE "C");
    definition jsonb := presets -> input;
    fields pgsnowflake.layout_fields;
    cause text;
BEGIN
    IF octet_length(layout) > @MAX_TEXT_BYTES@ THEN
        RAISE program_limit_exceeded USING MESSAGE = 'a layout''s text cannot be longer than @MAX_TEXT_BYTES@ bytes';
    ELSIF starts_with(input, '{') THEN
        SELECT format('key "%s" is unknown or repeated, or its value has the wrong type', key) INTO cause
        FROM json_each(input::json) GROUP BY key
        HAVING count(*) > 1 OR NOT presets -> 'default' ? key OR min(value::text) !~
            CASE key WHEN 'epoch' THEN '^("|-?[0-9]+$)' WHEN 'sequence_first' THEN '^[tf]' ELSE '^-?[0-9]{1,18}$' END;
        definition := presets -> 'default' || input::jsonb;
    ELSIF definition IS NULL THEN
        cause := format('there is no preset named "%s"', input);
    END IF;
    IF cause IS NOT NULL THEN
        RAISE invalid_text_representation USING MESSAGE = 'invalid input syntax for type snowflake_layout: ' || cause;
    END IF;

    fields.epoch_ms := pgsnowflake.check_range(
        'epoch', pgsnowflake.parse_epoch(btrim(definition ->> 'epoch')), @MIN_EPOCH_MS@, @MAX_EPOCH_MS@);
    fields.tick_ms := pgsnowflake.check_range('tick_ms', definition['tick_ms']::bigint, 1, @MAX_TICK_MS@);
    fields.time_bits := pgsnowflake.check_range('time_bits', definition['time_bits']::bigint, 1, 63);
    fields.datacenter_bits := pgsnowflake.check_range('datacenter_bits', definition['datacenter_bits']::bigint, 0, 31);
    fields.machine_bits := pgsnowflake.check_range('machine_bits', definition['machine_bits']::bigint, 0, 31);
    fields.sequence_bits := pgsnowflake.check_range('sequence_bits', definition['sequence_bits']::bigint, 0, 31);
    fields.time_shift := fields.datacenter_bits + fields.machine_bits + fields.sequence_bits;
    PERFORM pgsnowflake.check_range('the total of the bits', fields.time_bits + fields.time_shift, 1, 64);
    fields.sequence_shift := CASE WHEN definition['sequence_first']::boolean AND fields.sequence_bits > 0
        THEN fields.datacenter_bits + fields.machine_bits ELSE 0 END;
    fields.node_shift := CASE WHEN fields.sequence_shift = 0 THEN fields.sequence_bits ELSE 0 END;
    fields.last_id := pgsnowflake.get_mask(least(fields.time_bits + fields.time_shift, 63));
    fields.end_ms := pgsnowflake.check_range('the layout''s end in Unix milliseconds',
        least(fields.epoch_ms + ((fields.last_id >> fields.time_shift) + 1.0) * fields.tick_ms, 1e18)::bigint,
        fields.epoch_ms, pgsnowflake.to_unix_ms('294276-12-31 23:59:59.999+00')::bigint);
    -- The rule of src/model/layout/legacy.rs.
    fields.max_legacy_key := CASE WHEN fields.epoch_ms < pgsnowflake.to_unix_ms('2026-01-01 00:00+00')
        THEN least(pgsnowflake.get_min_id(fields.epoch_ms + 25 * 86400000::bigint, fields), 1::bigint << 53)
        ELSE least(pgsnowflake.get_min_id(fields.epoch_ms + 3600000, fields), 1::bigint << 32) END - 1;
    RETURN fields;
END
$$;

CREATE FUNCTION pgsnowflake.snowflake_layout_eq(@SCHEMA@.snowflake_layout, @SCHEMA@.snowflake_layout) RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.parse_layout($1) = pgsnowflake.parse_layout($2);

CREATE FUNCTION @SCHEMA@.snowflake_layout_end(layout @SCHEMA@.snowflake_layout) RETURNS timestamptz
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.to_timestamp((pgsnowflake.parse_layout(layout)).end_ms);

CREATE VIEW pgsnowflake.snowflake_presets AS
    SELECT key AS name, key::@SCHEMA@.snowflake_layout AS layout,
        pgsnowflake.to_timestamp((value ->> 'epoch')::bigint) AS epoch, @SCHEMA@.snowflake_layout_end(key) AS layout_ends
    FROM json_each('@PRESETS@');
