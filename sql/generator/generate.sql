-- Generators are not STRICT: a null argument is an error, not a null key.

CREATE OR REPLACE FUNCTION snowflake_next() RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_next(layout snowflake_layout) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_next() IS 'a new ID for the server''s node';

CREATE OR REPLACE FUNCTION snowflake_next(datacenter integer, machine integer) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_next_for_node';
CREATE OR REPLACE FUNCTION snowflake_next(datacenter integer, machine integer, layout snowflake_layout) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_next_for_node';
COMMENT ON FUNCTION snowflake_next(integer, integer) IS 'a new ID for the given node';

CREATE OR REPLACE FUNCTION snowflake_batch(count integer) RETURNS bigint[]
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_batch(count integer, layout snowflake_layout) RETURNS bigint[]
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_batch(integer) IS 'new, increasing IDs for the server''s node';

CREATE OR REPLACE FUNCTION snowflake_batch(count integer, datacenter integer, machine integer) RETURNS bigint[]
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_batch_for_node';
CREATE OR REPLACE FUNCTION snowflake_batch(count integer, datacenter integer, machine integer, layout snowflake_layout)
    RETURNS bigint[] VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_batch_for_node';
COMMENT ON FUNCTION snowflake_batch(integer, integer, integer) IS 'new, increasing IDs for the given node';

CREATE OR REPLACE FUNCTION snowflake_last() RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_last() IS 'the last ID that this connection generated';

CREATE OR REPLACE FUNCTION pgsnowflake.list_generators()
    RETURNS TABLE (datacenter integer, machine integer, layout snowflake_layout, last_id bigint, mark timestamptz,
        waits bigint) VOLATILE PARALLEL SAFE ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_list_generators';

CREATE OR REPLACE VIEW pgsnowflake.snowflake_status AS
    SELECT generator.datacenter, generator.machine, generator.layout, generator.last_id,
        snowflake_time(generator.last_id, generator.layout) - pg_catalog.clock_timestamp() AS lead, generator.mark,
        generator.waits, snowflake_layout_end(generator.layout) AS layout_ends
    FROM pgsnowflake.list_generators() AS generator;
COMMENT ON VIEW pgsnowflake.snowflake_status IS 'one row for each generator that the server has used since it started';
