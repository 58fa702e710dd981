CREATE OR REPLACE FUNCTION snowflake_to_base62(id bigint) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_from_base62(text) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_to_base32(id bigint) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_from_base32(text) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_to_base62(bigint) IS 'an ID as 11 characters of 0-9A-Za-z';
COMMENT ON FUNCTION snowflake_from_base62(text) IS 'the inverse of snowflake_to_base62';
COMMENT ON FUNCTION snowflake_to_base32(bigint) IS 'an ID as 13 characters of Crockford''s alphabet';
COMMENT ON FUNCTION snowflake_from_base32(text) IS 'the inverse of snowflake_to_base32';
