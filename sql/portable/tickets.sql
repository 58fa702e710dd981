-- A range calls nextval for each number, since setval would repeat a number that a concurrent nextval has returned. The
-- lock excludes other tickets, and is released as in clock.sql. If a plain nextval interrupts the range, it starts again.
CREATE FUNCTION pgsnowflake.allocate_tickets(seq regclass, count bigint, OUT first bigint, OUT last bigint, OUT step bigint)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition record;
BEGIN
    PERFORM pgsnowflake.check_call('a ticket function', num_nulls(seq, count), false),
        pgsnowflake.check_range('count', count, 1, 1000000);
    PERFORM pg_advisory_xact_lock('pg_class'::regclass::integer, seq::integer);
    FOR attempt IN 1..10 LOOP
        first := nextval(seq);
        SELECT seqincrement, seqmin, seqmax, seqcycle OR relpersistence <> 'p' AS can_repeat INTO definition
        FROM pg_sequence JOIN pg_class ON oid = seqrelid WHERE seqrelid = seq;
        step := definition.seqincrement;
        last := first;
        IF definition.can_repeat THEN
            RAISE invalid_parameter_value USING HINT = 'Use a permanent sequence with NO CYCLE, or nextval.',
                MESSAGE = format('cannot allocate tickets from sequence %s: it cycles, or is temporary or unlogged', seq);
        ELSIF first + (count - 1.0) * step NOT BETWEEN definition.seqmin AND definition.seqmax THEN
            RAISE sequence_generator_limit_exceeded USING
                MESSAGE = format('sequence %s has fewer than %s numbers left', seq, count);
        END IF;
        FOR index IN 2..count LOOP
            last := nextval(seq);
        END LOOP;
        IF last = first + (count - 1.0) * step THEN
            RAISE SQLSTATE 'SF000';
        END IF;
    END LOOP;
    RAISE serialization_failure USING HINT = 'Call snowflake_ticket in place of nextval.',
        MESSAGE = format('could not allocate %s consecutive numbers of sequence %s', count, seq);
EXCEPTION WHEN SQLSTATE 'SF000' THEN
    RETURN;
END
$$;

CREATE FUNCTION @SCHEMA@.snowflake_ticket_range(seq regclass, count bigint)
    RETURNS TABLE (first bigint, last bigint, step bigint)
    ROWS 1 LANGUAGE sql AS 'SELECT * FROM pgsnowflake.allocate_tickets(seq, count)';

CREATE FUNCTION @SCHEMA@.snowflake_ticket(seq regclass) RETURNS bigint
    RETURN (pgsnowflake.allocate_tickets(seq, 1::bigint)).first;
