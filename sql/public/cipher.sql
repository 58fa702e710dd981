CREATE FUNCTION snowflake_encrypt(id bigint, key_name text) RETURNS bigint
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_decrypt(id bigint, key_name text) RETURNS bigint
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_encrypt(bigint, text) IS 'hides an ID''s time and order; authenticates nothing';
COMMENT ON FUNCTION snowflake_decrypt(bigint, text) IS 'the inverse of snowflake_encrypt';
