-- These functions run with the caller's privileges, and are called too often for the overhead of SET search_path.
-- Every name in their bodies is qualified instead, operators and types too.

-- Adds to a counter that this transaction has already written. Returns null for any other counter.
CREATE OR REPLACE FUNCTION pgsnowflake.increment_in_place(key text, field text, by bigint) RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_incr_again';

CREATE OR REPLACE FUNCTION snowflake_incr(key text, field text DEFAULT '', by bigint DEFAULT 1) RETURNS bigint
    LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    new_value pg_catalog.int8;
BEGIN
    IF (pg_catalog.octet_length(key) OPERATOR(pg_catalog.<=) @MAX_TEXT_BYTES@
        AND pg_catalog.octet_length(field) OPERATOR(pg_catalog.<=) @MAX_TEXT_BYTES@ AND $3 IS NOT NULL) IS NOT TRUE
    THEN
        PERFORM pgsnowflake.check_text_argument('key', key, @MAX_TEXT_BYTES@),
            pgsnowflake.check_text_argument('field', field, @MAX_TEXT_BYTES@);
        RAISE null_value_not_allowed USING MESSAGE = 'by cannot be null';
    END IF;
    new_value := pgsnowflake.increment_in_place($1, $2, $3);
    IF new_value IS NULL THEN
        INSERT INTO pgsnowflake.snowflake_counters AS counter VALUES ($1, $2, $3)
            ON CONFLICT (key, field) DO UPDATE SET value = counter.value OPERATOR(pg_catalog.+) excluded.value
            RETURNING value INTO new_value;
    END IF;
    RETURN new_value;
END
$$;
COMMENT ON FUNCTION snowflake_incr(text, text, bigint) IS 'adds to a gapless, transactional counter; returns its new value';

-- The hash is of the key in UTF-8, so that entries can move to a database of another encoding. A key that cannot be
-- converted is hashed in the database's encoding, after a byte that never occurs in UTF-8.
CREATE OR REPLACE FUNCTION pgsnowflake.hash_long_key(key text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes bytea;
BEGIN
    BEGIN
        bytes := convert_to(key, 'UTF8');
    EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character OR undefined_function THEN
        bytes := decode('ff', 'hex') || convert_to(key, getdatabaseencoding());
    END;
    RETURN left(key, @MAX_ONCE_PREFIX_LENGTH@) || encode(sha256(bytes), 'hex');
END
$$;

-- The body of snowflake_once. A null `layout` means the default layout.
CREATE OR REPLACE FUNCTION pgsnowflake.get_or_insert_id(scope text, key text, layout snowflake_layout)
    RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    entry_id pg_catalog.int8;
    entry_layout @extschema@.snowflake_layout;
BEGIN
    IF (pg_catalog.octet_length(scope) OPERATOR(pg_catalog.<=) @MAX_TEXT_BYTES@
        AND pg_catalog.octet_length(key) OPERATOR(pg_catalog.<=) @MAX_ONCE_PREFIX_LENGTH@) IS NOT TRUE
    THEN
        PERFORM pgsnowflake.check_text_argument('scope', scope, @MAX_TEXT_BYTES@),
            pgsnowflake.check_text_argument('key', key, 1048576);
        IF pg_catalog.length(key) OPERATOR(pg_catalog.>) @MAX_ONCE_PREFIX_LENGTH@ THEN
            key := pgsnowflake.hash_long_key(key);
        END IF;
    END IF;
    -- The insert waits for a concurrent caller. Above READ COMMITTED it fails with 40001 if that caller's row is
    -- not visible. The loop repeats only if the entry is purged between the two statements.
    FOR attempt IN 1..100 LOOP
        -- Two statements, so that each overload of snowflake_once needs EXECUTE on only one overload of snowflake_next.
        IF layout IS NULL THEN
            entry_id := @extschema@.snowflake_next();
        ELSE
            entry_id := @extschema@.snowflake_next(layout);
        END IF;
        INSERT INTO pgsnowflake.snowflake_once_entries VALUES ($1, $2, entry_id, $3) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN entry_id;
        END IF;
        SELECT id, layout INTO entry_id, entry_layout FROM pgsnowflake.snowflake_once_entries
            WHERE scope OPERATOR(pg_catalog.=) $1 COLLATE pg_catalog."C"
                AND key OPERATOR(pg_catalog.=) $2 COLLATE pg_catalog."C";
        CONTINUE WHEN NOT FOUND;
        IF pgsnowflake.snowflake_layout_eq(coalesce(entry_layout, 'default'), coalesce(layout, 'default')) THEN
            RETURN entry_id;
        END IF;
        RAISE invalid_parameter_value USING
            MESSAGE = pg_catalog.format('this key''s entry in scope "%s" has an ID in layout %s, not %s',
                scope, coalesce(entry_layout, 'default'), coalesce(layout, 'default')),
            HINT = 'Pass the layout of the first call, or use another scope.';
    END LOOP;
    RAISE 'could not read or insert this key''s entry in scope "%"', scope USING ERRCODE = 'serialization_failure',
        HINT = 'Check for a policy or trigger on pgsnowflake.snowflake_once_entries that hides it.';
END
$$;

CREATE OR REPLACE FUNCTION snowflake_once(scope text, key text) RETURNS bigint
    RETURN pgsnowflake.get_or_insert_id(scope, key, NULL::snowflake_layout);
CREATE OR REPLACE FUNCTION snowflake_once(scope text, key text, layout snowflake_layout) RETURNS bigint
    LANGUAGE plpgsql AS $$
BEGIN
    IF layout IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'layout cannot be null';
    END IF;
    RETURN pgsnowflake.get_or_insert_id(scope, key, layout);
END
$$;
COMMENT ON FUNCTION snowflake_once(text, text) IS 'a new ID the first time, and the same ID from then on';

CREATE OR REPLACE FUNCTION snowflake_once_purge(older_than interval) RETURNS bigint STRICT
BEGIN ATOMIC
    WITH purged AS (
        DELETE FROM pgsnowflake.snowflake_once_entries
        WHERE id < snowflake_min(pg_catalog.now() - older_than, coalesce(layout, 'default')) RETURNING id
    )
    SELECT pg_catalog.count(*) FROM purged;
END;
COMMENT ON FUNCTION snowflake_once_purge(interval) IS 'deletes old entries of snowflake_once; returns their count';
