CREATE OR REPLACE FUNCTION snowflake_uuid4() RETURNS uuid
    VOLATILE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid4() IS 'a random UUID';

CREATE OR REPLACE FUNCTION snowflake_uuid7() RETURNS uuid
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid7() IS 'a time-ordered UUID, increasing across the server''s connections';

CREATE OR REPLACE FUNCTION snowflake_uuid5(namespace uuid, name text) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid5(uuid, text) IS 'the UUID of a name within a namespace';

CREATE OR REPLACE FUNCTION snowflake_uuid_time(uuid) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid_time(uuid) IS 'the time in a UUID of version 1 or 7; otherwise null';

CREATE OR REPLACE FUNCTION snowflake_uuid_split(uuid, OUT high bigint, OUT low bigint)
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_uuid_join(high bigint, low bigint) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid_split(uuid) IS 'the two halves of a UUID, as signed numbers';
COMMENT ON FUNCTION snowflake_uuid_join(bigint, bigint) IS 'the inverse of snowflake_uuid_split';

CREATE OR REPLACE FUNCTION snowflake_to_uuid(id bigint) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_to_uuid(id bigint, layout snowflake_layout) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_to_uuid(bigint) IS 'an ID as a version 7 UUID with the same time and order';

CREATE OR REPLACE FUNCTION snowflake_from_uuid(uuid) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_from_uuid(uuid, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_from_uuid(uuid) IS 'the inverse of snowflake_to_uuid';
