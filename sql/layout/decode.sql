-- Each function has two overloads, which share one C function: for the default layout and for any other.

CREATE OR REPLACE FUNCTION snowflake_decode(id bigint, OUT created_at timestamptz, OUT datacenter integer,
    OUT machine integer, OUT sequence integer) IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_decode(id bigint, layout snowflake_layout, OUT created_at timestamptz,
    OUT datacenter integer, OUT machine integer, OUT sequence integer)
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_decode(bigint) IS 'the fields of an ID';

CREATE OR REPLACE FUNCTION snowflake_time(id bigint) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_time(id bigint, layout snowflake_layout) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_time(bigint) IS 'the time of an ID';

CREATE OR REPLACE FUNCTION snowflake_datacenter(id bigint) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_datacenter(id bigint, layout snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_datacenter(bigint) IS 'the datacenter number of an ID';

CREATE OR REPLACE FUNCTION snowflake_machine(id bigint) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_machine(id bigint, layout snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_machine(bigint) IS 'the machine number of an ID';

CREATE OR REPLACE FUNCTION snowflake_sequence(id bigint) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_sequence(id bigint, layout snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_sequence(bigint) IS 'the sequence number of an ID';

CREATE OR REPLACE FUNCTION snowflake_make(at timestamptz, datacenter integer, machine integer, sequence integer)
    RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_make(at timestamptz, datacenter integer, machine integer, sequence integer,
        layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_make(timestamptz, integer, integer, integer) IS 'the ID with these fields';

CREATE OR REPLACE FUNCTION snowflake_min(at timestamptz) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_min(at timestamptz, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_min(timestamptz) IS 'the minimum ID of the tick that contains a time';

CREATE OR REPLACE FUNCTION snowflake_max(at timestamptz) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_max(at timestamptz, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_max(timestamptz) IS 'the maximum ID of the tick that contains a time';

CREATE OR REPLACE FUNCTION pgsnowflake.list_presets() RETURNS TABLE (name text, layout snowflake_layout)
    IMMUTABLE PARALLEL SAFE ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_named_layouts';

CREATE OR REPLACE VIEW pgsnowflake.snowflake_presets AS
    SELECT name, layout, snowflake_time(0::bigint, layout) AS epoch, snowflake_layout_end(layout) AS layout_ends
    FROM pgsnowflake.list_presets();
COMMENT ON VIEW pgsnowflake.snowflake_presets IS 'the named layouts';
