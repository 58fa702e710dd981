-- Layouts sort and hash by their 16 bytes, which is what PostgreSQL's functions for uuid do. The order is
-- arbitrary, but GROUP BY, DISTINCT and indexes need one.

CREATE FUNCTION pgsnowflake.snowflake_layout_cmp(snowflake_layout, snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_cmp';
CREATE FUNCTION pgsnowflake.snowflake_layout_hash(snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_hash';

CREATE FUNCTION pgsnowflake.snowflake_layout_lt(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_lt';
CREATE OPERATOR < (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_lt);
COMMENT ON OPERATOR < (snowflake_layout, snowflake_layout) IS 'less than';  -- noqa: PRS

CREATE FUNCTION pgsnowflake.snowflake_layout_le(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_le';
CREATE OPERATOR <= (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_le);
COMMENT ON OPERATOR <= (snowflake_layout, snowflake_layout) IS 'less than or equal';

CREATE FUNCTION pgsnowflake.snowflake_layout_ge(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_ge';
CREATE OPERATOR >= (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_ge);
COMMENT ON OPERATOR >= (snowflake_layout, snowflake_layout) IS 'greater than or equal';

CREATE FUNCTION pgsnowflake.snowflake_layout_gt(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_gt';
CREATE OPERATOR > (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_gt);
COMMENT ON OPERATOR > (snowflake_layout, snowflake_layout) IS 'greater than';

CREATE OPERATOR CLASS pgsnowflake.snowflake_layout_ops DEFAULT FOR TYPE snowflake_layout USING btree AS
    OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,
    FUNCTION 1 pgsnowflake.snowflake_layout_cmp(snowflake_layout, snowflake_layout);
CREATE OPERATOR CLASS pgsnowflake.snowflake_layout_ops DEFAULT FOR TYPE snowflake_layout USING hash AS
    OPERATOR 1 =, FUNCTION 1 pgsnowflake.snowflake_layout_hash(snowflake_layout);
COMMENT ON OPERATOR FAMILY pgsnowflake.snowflake_layout_ops USING btree IS 'layouts by their bytes';
COMMENT ON OPERATOR FAMILY pgsnowflake.snowflake_layout_ops USING hash IS 'layouts by their bytes';
COMMENT ON OPERATOR CLASS pgsnowflake.snowflake_layout_ops USING btree IS 'layouts by their bytes';
COMMENT ON OPERATOR CLASS pgsnowflake.snowflake_layout_ops USING hash IS 'layouts by their bytes';
