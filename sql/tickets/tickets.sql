CREATE OR REPLACE FUNCTION snowflake_ticket(seq regclass) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_ticket(regclass) IS 'the next number of a sequence, from shared memory';

CREATE OR REPLACE FUNCTION pgsnowflake.plan_ticket_range(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_ticket_range_support';

-- A set of one row, since PostgreSQL would otherwise expand (f()).* into one call for each column. It is unsafe in
-- parallel because it assigns a transaction ID.
CREATE OR REPLACE FUNCTION snowflake_ticket_range(seq regclass, count bigint)
    RETURNS TABLE (first bigint, last bigint, step bigint)
    VOLATILE PARALLEL UNSAFE ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME' SUPPORT pgsnowflake.plan_ticket_range;  -- noqa: PRS
COMMENT ON FUNCTION snowflake_ticket_range(regclass, bigint) IS 'allocates a range of a sequence''s numbers';

CREATE OR REPLACE FUNCTION snowflake_stripe(seq regclass, server integer, servers integer, above bigint DEFAULT 0)
    RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition pg_sequence;
    last_used numeric;
    next_value numeric;
BEGIN
    PERFORM pgsnowflake.check_call('snowflake_stripe', num_nulls(seq, server, servers, above), false);
    IF server NOT BETWEEN 1 AND servers THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('server %s is out of range: it must be from 1 to the number of servers, %s', server, servers);
    END IF;

    -- LOCK does not accept a sequence. This statement changes no value, and its lock blocks nextval and tickets until
    -- the transaction ends.
    EXECUTE format('ALTER SEQUENCE %s START WITH %s', seq,
        coalesce((SELECT seqstart FROM pg_sequence WHERE seqrelid = seq), 1));

    SELECT * INTO definition FROM pg_sequence WHERE seqrelid = seq;
    IF definition.seqcycle OR definition.seqincrement < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('cannot stripe sequence %s: it cycles or descends', seq);
    END IF;

    EXECUTE format('SELECT last_value::numeric - (NOT is_called)::integer FROM %s', seq) INTO last_used;
    next_value := greatest(last_used, above) + 1;
    next_value := next_value + ((server - next_value) % servers + servers) % servers;
    IF next_value > definition.seqmax THEN
        RAISE sequence_generator_limit_exceeded USING
            MESSAGE = format('cannot stripe sequence %s: its next value, %s, exceeds its MAXVALUE, %s',
                seq, next_value, definition.seqmax);
    END IF;

    -- START keeps the stripe through TRUNCATE ... RESTART IDENTITY.
    EXECUTE format('ALTER SEQUENCE %s INCREMENT BY %s START WITH %s RESTART', seq, servers, next_value);
    RETURN next_value;
END
$$;
COMMENT ON FUNCTION snowflake_stripe(regclass, integer, integer, bigint) IS 'restricts a sequence to one server''s share';
