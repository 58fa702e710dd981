CREATE TYPE snowflake_layout;

CREATE FUNCTION pgsnowflake.snowflake_layout_in(cstring) RETURNS snowflake_layout
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_out(snowflake_layout) RETURNS cstring
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_recv(internal) RETURNS snowflake_layout
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_send(snowflake_layout) RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

CREATE TYPE snowflake_layout (
    INPUT = pgsnowflake.snowflake_layout_in, OUTPUT = pgsnowflake.snowflake_layout_out,
    RECEIVE = pgsnowflake.snowflake_layout_recv, SEND = pgsnowflake.snowflake_layout_send,
    INTERNALLENGTH = 16, ALIGNMENT = double
);

CREATE FUNCTION pgsnowflake.snowflake_layout_eq(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_ne(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN NOT pgsnowflake.snowflake_layout_eq($1, $2);
CREATE OPERATOR = (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_eq,
    RESTRICT = pg_catalog.eqsel, JOIN = pg_catalog.eqjoinsel
);
CREATE OPERATOR <> (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_ne,
    RESTRICT = pg_catalog.neqsel, JOIN = pg_catalog.neqjoinsel
);

CREATE FUNCTION snowflake_layout_end(layout snowflake_layout) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

COMMENT ON TYPE snowflake_layout IS 'how an ID''s bits divide into time, node and sequence: a preset''s name or JSON';
COMMENT ON FUNCTION snowflake_layout_end(snowflake_layout) IS 'the first instant that a layout cannot hold';
COMMENT ON OPERATOR = (snowflake_layout, snowflake_layout) IS 'equal';  -- noqa: PRS
COMMENT ON OPERATOR <> (snowflake_layout, snowflake_layout) IS 'not equal';
