-- overloads.sql creates the public functions for each pgsnowflake.snowflake_* here.
--
-- The planner does not inline a STRICT function that has CASE or AND. So most of these propagate nulls instead.

CREATE FUNCTION pgsnowflake.get_min_id(unix_ms numeric, fields pgsnowflake.layout_fields) RETURNS bigint
    IMMUTABLE PARALLEL SAFE RETURN CASE
        WHEN unix_ms < (fields).epoch_ms THEN 0
        WHEN unix_ms >= (fields).end_ms THEN least((fields).last_id, pgsnowflake.get_mask(63) - 1) + 1
        ELSE div(unix_ms - (fields).epoch_ms, (fields).tick_ms)::bigint << (fields).time_shift END;

CREATE FUNCTION pgsnowflake.get_max_id(unix_ms numeric, fields pgsnowflake.layout_fields) RETURNS bigint
    IMMUTABLE PARALLEL SAFE RETURN CASE
        WHEN unix_ms < (fields).epoch_ms THEN -1
        WHEN unix_ms >= (fields).end_ms THEN (fields).last_id
        ELSE pgsnowflake.get_min_id(unix_ms, fields) | pgsnowflake.get_mask((fields).time_shift) END;

-- Returns `bits` bits of `id`, or null for a legacy key. No planner guard exists here, so only that null keeps a condition
-- on the time from matching legacy keys, and js53 IDs that are decoded in the default layout.
CREATE FUNCTION pgsnowflake.get_field(id bigint, shift integer, bits integer, fields pgsnowflake.layout_fields)
    RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN CASE
        WHEN id NOT BETWEEN 0 AND (fields).last_id THEN pgsnowflake.check_range('ID', id, 0, (fields).last_id)
        WHEN id > (fields).max_legacy_key THEN (id >> shift) & pgsnowflake.get_mask(bits) END;

-- The argument of to_timestamp has no call, so that it is cheap enough to be inlined twice.
CREATE FUNCTION pgsnowflake.snowflake_time(id bigint, fields pgsnowflake.layout_fields) RETURNS timestamptz
    IMMUTABLE PARALLEL SAFE RETURN CASE WHEN pgsnowflake.get_field(id, 0, 0, fields) IS NOT NULL
        THEN pgsnowflake.to_timestamp((fields).epoch_ms + (id >> (fields).time_shift) * (fields).tick_ms) END;

CREATE FUNCTION pgsnowflake.snowflake_datacenter(id bigint, fields pgsnowflake.layout_fields) RETURNS integer
    IMMUTABLE PARALLEL SAFE
    RETURN pgsnowflake.get_field(id, (fields).node_shift + (fields).machine_bits, (fields).datacenter_bits, fields);

CREATE FUNCTION pgsnowflake.snowflake_machine(id bigint, fields pgsnowflake.layout_fields) RETURNS integer
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.get_field(id, (fields).node_shift, (fields).machine_bits, fields);

CREATE FUNCTION pgsnowflake.snowflake_sequence(id bigint, fields pgsnowflake.layout_fields) RETURNS integer
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.get_field(id, (fields).sequence_shift, (fields).sequence_bits, fields);

CREATE FUNCTION pgsnowflake.snowflake_decode(id bigint, fields pgsnowflake.layout_fields, OUT created_at timestamptz,
    OUT datacenter integer, OUT machine integer, OUT sequence integer) IMMUTABLE PARALLEL SAFE
    RETURN (pgsnowflake.snowflake_time(id, fields), pgsnowflake.snowflake_datacenter(id, fields),
        pgsnowflake.snowflake_machine(id, fields), pgsnowflake.snowflake_sequence(id, fields));

CREATE FUNCTION pgsnowflake.snowflake_min(at timestamptz, fields pgsnowflake.layout_fields) RETURNS bigint
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.get_min_id(pgsnowflake.to_unix_ms(at), fields);

CREATE FUNCTION pgsnowflake.snowflake_max(at timestamptz, fields pgsnowflake.layout_fields) RETURNS bigint
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.get_max_id(pgsnowflake.to_unix_ms(at), fields);

-- The second alternative makes the result null for a legacy key, so that NOT does not match it either. In a WHERE clause
-- the planner removes that alternative, which leaves a range of `id`. With `fields` as its parameter, the function would
-- be inlined only for a constant layout.
CREATE FUNCTION pgsnowflake.is_between(id bigint, "from" timestamptz, "to" timestamptz, layout text) RETURNS boolean
    IMMUTABLE PARALLEL SAFE
    RETURN (id > (pgsnowflake.parse_layout(layout)).max_legacy_key
            AND id > pgsnowflake.get_max_id(pgsnowflake.to_unix_ms("from") - 0.001, pgsnowflake.parse_layout(layout))
            AND id <= pgsnowflake.get_max_id(pgsnowflake.to_unix_ms("to") - 0.001, pgsnowflake.parse_layout(layout)))
        OR (id <= (pgsnowflake.parse_layout(layout)).max_legacy_key AND NULL);

CREATE FUNCTION @SCHEMA@.snowflake_between(id bigint, "from" timestamptz, "to" timestamptz) RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.is_between(id, "from", "to", 'default');
CREATE FUNCTION @SCHEMA@.snowflake_between(id bigint, "from" timestamptz, "to" timestamptz, layout @SCHEMA@.snowflake_layout)
    RETURNS boolean IMMUTABLE PARALLEL SAFE RETURN pgsnowflake.is_between(id, "from", "to", layout);

-- Returns the node's bits at their position in an ID. `node` is the datacenter and the machine.
CREATE FUNCTION pgsnowflake.encode_node(node integer[], fields pgsnowflake.layout_fields) RETURNS bigint
    IMMUTABLE PARALLEL SAFE RETURN (
        (pgsnowflake.check_range('datacenter', node[1], 0, pgsnowflake.get_mask((fields).datacenter_bits))
            << (fields).machine_bits)
        | pgsnowflake.check_range('machine', node[2], 0, pgsnowflake.get_mask((fields).machine_bits))
    ) << (fields).node_shift;

CREATE FUNCTION pgsnowflake.snowflake_make(at timestamptz, datacenter integer, machine integer, sequence integer,
    fields pgsnowflake.layout_fields)
    RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unix_ms numeric := pgsnowflake.to_unix_ms(at);
    low_bits bigint := pgsnowflake.encode_node(ARRAY[datacenter, machine], fields) | (
        pgsnowflake.check_range('sequence', sequence, 0, pgsnowflake.get_mask(fields.sequence_bits))
            << fields.sequence_shift);
BEGIN
    IF unix_ms < fields.epoch_ms OR unix_ms >= fields.end_ms THEN
        RAISE datetime_field_overflow USING MESSAGE = format('time %s is outside the layout, which runs from %s until %s',
            at, pgsnowflake.to_timestamp(fields.epoch_ms), pgsnowflake.to_timestamp(fields.end_ms));
    END IF;
    RETURN pgsnowflake.get_min_id(unix_ms, fields) | low_bits;
END
$$;
