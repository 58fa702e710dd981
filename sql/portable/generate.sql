-- The node is a function's body. A hosted service may forbid a custom setting, and a publication would copy a table's row.
CREATE FUNCTION pgsnowflake.get_local_node() RETURNS integer[] STABLE LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = 'this database''s machine is not set',
        HINT = 'Call pgsnowflake.set_node(datacenter, machine), or name the node: snowflake_next(datacenter, machine).';
END
$$;

CREATE FUNCTION pgsnowflake.set_node(datacenter integer, machine integer) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgsnowflake.check_call('set_node', num_nulls(datacenter, machine), false),
        pgsnowflake.check_range('datacenter', datacenter, 0, 2147483647),
        pgsnowflake.check_range('machine', machine, 0, 2147483647);
    EXECUTE format('CREATE OR REPLACE FUNCTION pgsnowflake.get_local_node() RETURNS integer[] STABLE RETURN ARRAY[%s, %s]',
        datacenter, machine);
END
$$;

-- Only its currval is used, which belongs to one session and does not roll back.
CREATE UNLOGGED SEQUENCE pgsnowflake.last_id MINVALUE 0;  -- noqa: PRS
CREATE FUNCTION @SCHEMA@.snowflake_last() RETURNS bigint RETURN currval('pgsnowflake.last_id');

-- `node_bits` is a result of encode_node.
CREATE FUNCTION pgsnowflake.generate_ids(count integer, node_bits bigint, fields pgsnowflake.layout_fields)
    RETURNS bigint[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The logical clock resolves 16 bits of sequence. Further bits stay 0.
    bits integer := least(fields.sequence_bits, 16);
    step bigint := fields.tick_ms::bigint << (16 - bits);
    ids bigint[] := '{}';
    chunk_size integer;
    first_step bigint;
    last_id bigint;
BEGIN
    IF count IS NULL OR node_bits IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'count, datacenter, machine and layout cannot be null';
    ELSIF count NOT BETWEEN 0 AND 10000000 THEN
        PERFORM pgsnowflake.check_range('count', count, 0, 10000000);
    ELSIF pgsnowflake.read_wall_clock() < fields.epoch_ms * 65536 THEN
        RAISE sequence_generator_limit_exceeded USING MESSAGE = format(
            'cannot generate an ID: the layout starts at %s', pgsnowflake.to_timestamp(fields.epoch_ms));
    END IF;
    WHILE cardinality(ids) < count LOOP
        -- At most 10 ms of steps, so that a batch does not hold the lock for long.
        chunk_size := least(count - cardinality(ids), greatest(655360 / step, 1));
        first_step := pgsnowflake.allocate_steps(fields.epoch_ms * 65536, step, chunk_size);
        IF (first_step + chunk_size - 1) >> bits > fields.last_id >> fields.time_shift THEN
            RAISE sequence_generator_limit_exceeded USING
                MESSAGE = format('cannot generate an ID: the layout ended at %s', pgsnowflake.to_timestamp(fields.end_ms));
        END IF;
        FOR index IN 0..chunk_size - 1 LOOP
            ids := array_append(ids, ((first_step + index) >> bits << fields.time_shift) | node_bits
                | (((first_step + index) & pgsnowflake.get_mask(bits)) << fields.sequence_shift));
        END LOOP;
        last_id := setval('pgsnowflake.last_id', ids[cardinality(ids)]);
    END LOOP;
    RETURN ids;
END
$$;

CREATE FUNCTION pgsnowflake.snowflake_batch(count integer, datacenter integer, machine integer,
    fields pgsnowflake.layout_fields) RETURNS bigint[]
    RETURN pgsnowflake.generate_ids(count, pgsnowflake.encode_node(ARRAY[datacenter, machine], fields), fields);

CREATE FUNCTION pgsnowflake.snowflake_batch(count integer, fields pgsnowflake.layout_fields) RETURNS bigint[]
    RETURN pgsnowflake.generate_ids(count, pgsnowflake.encode_node(pgsnowflake.get_local_node(), fields), fields);

CREATE FUNCTION pgsnowflake.snowflake_next(datacenter integer, machine integer, fields pgsnowflake.layout_fields)
    RETURNS bigint RETURN (pgsnowflake.snowflake_batch(1, datacenter, machine, fields))[1];

CREATE FUNCTION pgsnowflake.snowflake_next(fields pgsnowflake.layout_fields) RETURNS bigint
    RETURN (pgsnowflake.snowflake_batch(1, fields))[1];
