CREATE FUNCTION @SCHEMA@.snowflake_create_key(name text, secret bytea DEFAULT 'random', if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The first four bytes of a version 4 UUID are all random.
    random_secret bytea := (SELECT string_agg(substr(uuid_send(gen_random_uuid()), 1, 4), '') FROM generate_series(1, 4));
BEGIN
    PERFORM pgsnowflake.check_call('snowflake_create_key', num_nulls(name, secret, if_not_exists), false),
        pgsnowflake.check_text_argument('name', name, @MAX_NAME_LENGTH@);
    IF secret <> 'random' AND length(secret) <> 16 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('secret must have 16 bytes, but it has %s', length(secret));
    END IF;
    INSERT INTO pgsnowflake.snowflake_keys VALUES (name, coalesce(nullif(secret, 'random'), random_secret));
    IF NOT (if_not_exists OR current_setting('pgsnowflake.is_new_key')::boolean) THEN
        RAISE duplicate_object USING MESSAGE = format('key "%s" already exists', name);
    END IF;
EXCEPTION WHEN duplicate_object THEN
    IF NOT (if_not_exists AND secret = 'random') THEN
        RAISE;
    END IF;
END
$$;

CREATE FUNCTION pgsnowflake.get_secret(key_name text) RETURNS bytea
    STABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    secret bytea := pgsnowflake.find_secret(pgsnowflake.read_key_store(), key_name);
BEGIN
    IF secret IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('there is no key named "%s"', left(key_name, 64)),
            HINT = 'Names are case-sensitive. snowflake_create_key creates a key.';
    END IF;
    RETURN secret;
END
$$;

CREATE FUNCTION @SCHEMA@.snowflake_drop_key(name text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    content text := pgsnowflake.lock_key_store();
    entry text;
BEGIN
    PERFORM pgsnowflake.check_call('snowflake_drop_key', num_nulls(name), false);
    entry := pgsnowflake.format_key_prefix(name) || encode(pgsnowflake.get_secret(name), 'hex');
    PERFORM lo_put(@KEY_STORE@, strpos(content, entry) - 1, repeat(' ', length(entry))::bytea);
END
$$;

CREATE FUNCTION @SCHEMA@.snowflake_list_keys() RETURNS TABLE (name text, secret bytea)
    LANGUAGE sql AS 'SELECT * FROM pgsnowflake.list_keys()';
