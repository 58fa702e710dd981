-- Rejects a `value` that is null or longer than `max_bytes`. `name` is the parameter that the message names.
CREATE OR REPLACE FUNCTION pgsnowflake.check_text_argument(name text, value text, max_bytes integer) RETURNS void
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s cannot be null', name);
    ELSIF octet_length(value) > max_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too long: it has %s bytes, and the limit is %s', name, octet_length(value), max_bytes);
    END IF;
END
$$;

-- Rejects null arguments. For a function that takes locks, it also rejects an isolation level whose snapshot would show the
-- catalog and the rows as they were before the locks were granted.
CREATE OR REPLACE FUNCTION pgsnowflake.check_call(function text, null_count integer, takes_locks boolean) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF null_count > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = format('the arguments of %s cannot be null', function);
    ELSIF takes_locks AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING MESSAGE = format('%s cannot run above READ COMMITTED', function),
            DETAIL = 'The transaction''s snapshot could miss what other transactions have changed since it was taken.',
            HINT = 'Call it after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
END
$$;
