-- Lets COPY insert in batches under these defaults. src/planner/copy.rs explains how.

-- Calls a generator for one row of COPY. It validates its argument. The cost keeps inlining from duplicating it.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_in_copy(internal) RETURNS internal
    STABLE STRICT PARALLEL RESTRICTED COST 100 LANGUAGE c AS 'MODULE_PATHNAME';

CREATE OR REPLACE FUNCTION pgsnowflake.plan_copy_default(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_copy_support';

ALTER FUNCTION snowflake_next() SUPPORT pgsnowflake.plan_copy_default;  -- noqa: PRS
ALTER FUNCTION snowflake_next(snowflake_layout) SUPPORT pgsnowflake.plan_copy_default;
ALTER FUNCTION snowflake_next(integer, integer) SUPPORT pgsnowflake.plan_copy_default;
ALTER FUNCTION snowflake_next(integer, integer, snowflake_layout) SUPPORT pgsnowflake.plan_copy_default;
ALTER FUNCTION snowflake_ticket(regclass) SUPPORT pgsnowflake.plan_copy_default;
ALTER FUNCTION snowflake_uuid4() SUPPORT pgsnowflake.plan_copy_default;
ALTER FUNCTION snowflake_uuid7() SUPPORT pgsnowflake.plan_copy_default;
