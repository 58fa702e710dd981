-- Only the library can update a row in place. This result makes snowflake_incr use its upsert for every call.
CREATE FUNCTION pgsnowflake.increment_in_place(key text, field text, by bigint) RETURNS bigint RETURN NULL::bigint;
