-- The cipher and the text form that docs/reference.md specifies.

-- Rotates a 32-bit word to the left.
CREATE FUNCTION pgsnowflake.rotate_word(word bigint, bits integer) RETURNS bigint IMMUTABLE PARALLEL SAFE
    RETURN ((word << bits) | (word >> (32 - bits))) & 4294967295;

CREATE FUNCTION pgsnowflake.apply_cipher(id bigint, secret bytea, is_decryption boolean) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mask CONSTANT bigint := 4294967295;
    x bigint := pgsnowflake.check_range('ID', id, 0, pgsnowflake.get_mask(63)) >> 32;
    y bigint := id & mask;
    words bit(128) := ('x' || encode(secret, 'hex'))::bit(128);
    -- The arrays start at 1, where the specification starts at 0.
    l bigint[] := ARRAY[substring(words, 65, 32)::bigint, substring(words, 33, 32)::bigint, substring(words, 1, 32)::bigint];
    k bigint[] := ARRAY[substring(words, 97, 32)::bigint];
BEGIN
    IF length(secret) <> 16 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the key''s secret does not have 16 bytes';
    END IF;
    FOR i IN 1..26 LOOP
        l[i + 3] := ((pgsnowflake.rotate_word(l[i], 24) + k[i]) & mask) # (i - 1);
        k[i + 1] := pgsnowflake.rotate_word(k[i], 3) # l[i + 3];
    END LOOP;
    LOOP
        FOR i IN 1..27 LOOP
            IF is_decryption THEN
                y := pgsnowflake.rotate_word(y # x, 29);
                x := pgsnowflake.rotate_word(((x # k[28 - i]) - y) & mask, 8);
            ELSE
                x := ((pgsnowflake.rotate_word(x, 24) + y) & mask) # k[i];
                y := pgsnowflake.rotate_word(y, 3) # x;
            END IF;
        END LOOP;
        EXIT WHEN x >> 31 = 0;
    END LOOP;
    RETURN (x << 32) | y;
END
$$;

-- Returns the text form of the encrypted ID `value`, or null if that is null.
CREATE FUNCTION pgsnowflake.format_public_id(value bigint, key_name text) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes bytea := convert_to(key_name, 'UTF8') || coalesce(int8send(value), '');
    checksum integer := 0;
BEGIN
    IF key_name COLLATE "C" !~ '^[A-Za-z0-9_]+$' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('key name "%s" cannot be the prefix of a public ID', key_name),
            HINT = 'Use a key whose name has only ASCII letters, digits and underscores.';
    END IF;
    FOR index IN 0..length(bytes) - 1 LOOP
        checksum := checksum # (get_byte(bytes, index) << 7);
        FOR bit_index IN 1..8 LOOP
            checksum := ((checksum << 1) & 32767) # ((checksum >> 14) * x'4599'::integer);
        END LOOP;
    END LOOP;
    RETURN key_name || '_' || lower(pgsnowflake.format_digits(value, '@BASE32@', 13)
        || pgsnowflake.format_digits(checksum, '@BASE32@', 3) COLLATE "C");
END
$$;

-- These four read a secret as their owner. privileges.sql restricts who can call them.
CREATE FUNCTION @SCHEMA@.snowflake_encrypt(id bigint, key_name text) RETURNS bigint STABLE STRICT PARALLEL SAFE
    SECURITY DEFINER RETURN pgsnowflake.apply_cipher(id, pgsnowflake.get_secret(key_name), false);
CREATE FUNCTION @SCHEMA@.snowflake_decrypt(id bigint, key_name text) RETURNS bigint STABLE STRICT PARALLEL SAFE
    SECURITY DEFINER RETURN pgsnowflake.apply_cipher(id, pgsnowflake.get_secret(key_name), true);
CREATE FUNCTION @SCHEMA@.snowflake_encode_public_id(id bigint, key_name text) RETURNS text STABLE STRICT PARALLEL SAFE
    SECURITY DEFINER RETURN pgsnowflake.format_public_id(@SCHEMA@.snowflake_encrypt(id, key_name), key_name);

CREATE FUNCTION @SCHEMA@.snowflake_decode_public_id(public_id text, key_name text, null_if_invalid boolean DEFAULT false)
    RETURNS bigint STABLE STRICT PARALLEL SAFE SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    secret bytea := pgsnowflake.get_secret(key_name);
    value bigint := pgsnowflake.parse_digits(upper(substr(public_id, length(key_name) + 2, 13) COLLATE "C"), '@BASE32@', 13);
BEGIN
    IF lower(pgsnowflake.format_public_id(value, key_name) COLLATE "C") = lower(public_id COLLATE "C") THEN
        RETURN pgsnowflake.apply_cipher(value, secret, true);
    END IF;
    RETURN CASE WHEN NOT null_if_invalid THEN pgsnowflake.check_parsed(NULL, public_id, 'public') END;
END
$$;
