-- A set of one row, so that (snowflake_health()).* calls it once.
CREATE OR REPLACE FUNCTION snowflake_health() RETURNS TABLE (@HEALTH_COLUMNS@)
    VOLATILE PARALLEL RESTRICTED ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_health(layout snowflake_layout) RETURNS TABLE (@HEALTH_COLUMNS@)
    VOLATILE PARALLEL RESTRICTED ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_health() IS 'whether snowflake_next() would succeed, and if not, why; generates no ID';

CREATE OR REPLACE FUNCTION snowflake_confirm_node() RETURNS void
    VOLATILE PARALLEL UNSAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_confirm_node() IS 'lets a copy of a server generate IDs, once it has a distinct node';

CREATE OR REPLACE FUNCTION snowflake_repair_clock() RETURNS void
    VOLATILE PARALLEL UNSAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_repair_clock() IS 'returns new IDs to the present after the clock was ahead';
