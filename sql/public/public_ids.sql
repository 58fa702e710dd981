CREATE FUNCTION snowflake_encode_public_id(id bigint, key_name text) RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_decode_public_id(public_id text, key_name text, null_if_invalid boolean DEFAULT false)
    RETURNS bigint STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_encode_public_id(bigint, text) IS 'an encrypted ID as text, with a prefix and a checksum';
COMMENT ON FUNCTION snowflake_decode_public_id(text, text, boolean) IS 'the inverse of snowflake_encode_public_id';

-- They use the keys, so they have the owner and the privileges of snowflake_encrypt: see install/privileges.sql.
ALTER FUNCTION snowflake_encode_public_id(bigint, text) OWNER TO pg_database_owner;
ALTER FUNCTION snowflake_decode_public_id(text, text, boolean) OWNER TO pg_database_owner;
SELECT pgsnowflake.snowflake_revoke_others('{}'::regclass[],
    ARRAY['snowflake_encode_public_id(bigint, text)', 'snowflake_decode_public_id(text, text, boolean)']::regprocedure[]);
