CREATE OR REPLACE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer) RETURNS bigint
    WINDOW IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer, layout snowflake_layout)
    RETURNS bigint WINDOW IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_backdate(timestamptz, integer, integer) IS 'distinct IDs for old rows; use OVER (ORDER BY at)';

-- These read the latest snapshot, which a parallel query cannot take.
CREATE OR REPLACE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer, rel regclass, col name)
    RETURNS bigint WINDOW VOLATILE PARALLEL UNSAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_backdate_in_table';
CREATE OR REPLACE FUNCTION snowflake_backdate(
    at timestamptz, datacenter integer, machine integer, rel regclass, col name, layout snowflake_layout
) RETURNS bigint WINDOW VOLATILE PARALLEL UNSAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_backdate_in_table';
COMMENT ON FUNCTION snowflake_backdate(timestamptz, integer, integer, regclass, name)
    IS 'IDs for old rows that the column does not have yet; use OVER (ORDER BY at)';
