-- The functions that the planner rewrites a condition on time into. src/planner explains how.

-- The minimum ID whose time is after `at`, or equal to it if `inclusive`; null if that exceeds bigint. These functions
-- never fail, so under row security an index scan can apply them to another table's column.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_first_id(at timestamptz, inclusive boolean) RETURNS bigint
    IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_first_id(at timestamptz, inclusive boolean, layout snowflake_layout)
    RETURNS bigint IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

-- The maximum ID whose time is before `at`, or equal to it if `inclusive`; -1 if there is none.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_last_id(at timestamptz, inclusive boolean) RETURNS bigint
    IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_last_id(at timestamptz, inclusive boolean, layout snowflake_layout)
    RETURNS bigint IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

-- A cast that returns an infinity on overflow. A plain cast would fail there, where a comparison does not.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_instant(at timestamp) RETURNS timestamptz
    STABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_instant_of_timestamp';
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_instant(at date) RETURNS timestamptz
    STABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_instant_of_date';

-- `arguments` are those of a calendar function, such as date_trunc, with a bound on its result in the position of the time.
-- Returns an inclusive bound on the time. A local time is returned as if it were UTC.
CREATE OR REPLACE FUNCTION pgsnowflake.invert_bound(is_upper boolean, is_inclusive boolean, function oid,
        VARIADIC arguments "any") RETURNS timestamptz
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_invert_bound';

-- Returns its argument, but is estimated as always true. It is STABLE so that postgres_fdw does not send it to a server.
CREATE OR REPLACE FUNCTION pgsnowflake.estimate_recheck(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_recheck_support';
CREATE OR REPLACE FUNCTION pgsnowflake.recheck(condition boolean) RETURNS boolean STABLE STRICT PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_recheck' SUPPORT pgsnowflake.estimate_recheck;  -- noqa: PRS

-- snowflake_above is the operator >, with a support function that rewrites it to prune partitions.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_above(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_above_support';
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_above(id bigint, before bigint) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'int8gt' SUPPORT pgsnowflake.plan_above;  -- noqa: PRS

-- Not declared STRICT: the planner inlines a strict function only if its body is strict, which AND is not.
CREATE OR REPLACE FUNCTION snowflake_between(id bigint, "from" timestamptz, "to" timestamptz) RETURNS boolean
    IMMUTABLE PARALLEL SAFE
    RETURN pgsnowflake.snowflake_above(id, pgsnowflake.snowflake_last_id("from", false))
        AND id <= pgsnowflake.snowflake_last_id("to", false);
CREATE OR REPLACE FUNCTION snowflake_between(id bigint, "from" timestamptz, "to" timestamptz, layout snowflake_layout)
    RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN pgsnowflake.snowflake_above(id, pgsnowflake.snowflake_last_id("from", false, layout))
        AND id <= pgsnowflake.snowflake_last_id("to", false, layout);
COMMENT ON FUNCTION snowflake_between(bigint, timestamptz, timestamptz) IS 'an indexable test for a time in [from, to)';
