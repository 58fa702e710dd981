-- Rejects a query that uses a wrong layout, or depends on the age of a legacy key. See src/planner/guard.

CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_time_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_between_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

ALTER FUNCTION snowflake_decode(bigint) SUPPORT pgsnowflake.snowflake_time_support;  -- noqa: PRS
ALTER FUNCTION snowflake_decode(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_time(bigint) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_time(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_datacenter(bigint) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_datacenter(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_machine(bigint) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_machine(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_sequence(bigint) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_sequence(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_to_uuid(bigint) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_to_uuid(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_min(timestamptz) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_min(timestamptz, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_max(timestamptz) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_max(timestamptz, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;
ALTER FUNCTION snowflake_between(bigint, timestamptz, timestamptz) SUPPORT pgsnowflake.snowflake_between_support;
ALTER FUNCTION snowflake_between(bigint, timestamptz, timestamptz, snowflake_layout)
    SUPPORT pgsnowflake.snowflake_between_support;

-- These are STABLE so that postgres_fdw does not send them to a server where `rel` has another meaning. The first two
-- return their first argument, or raise the error for a legacy key. The time rewrite must distinguish them.
CREATE OR REPLACE FUNCTION pgsnowflake.check_value(value anyelement, is_rejected boolean, rel regclass, col integer)
    RETURNS anyelement STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_check_value';
CREATE OR REPLACE FUNCTION pgsnowflake.check_bound(bound anyelement, is_rejected boolean, rel regclass, col integer)
    RETURNS anyelement STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_check_bound';

-- Returns `layout`, or raises an error if the column has another.
CREATE OR REPLACE FUNCTION pgsnowflake.check_layout(layout snowflake_layout, rel regclass, col integer)
    RETURNS snowflake_layout STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_check_layout';

-- Returns a time that the column's legacy keys are older than, or null if it has none. It reads the table whatever the
-- caller's privileges, so its first parameter prevents calls from SQL.
CREATE OR REPLACE FUNCTION pgsnowflake.find_age_limit(internal, rel regclass, col integer) RETURNS timestamptz
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_find_age_limit';
