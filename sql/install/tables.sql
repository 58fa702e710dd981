-- The library finds the high-water mark as the only sequence registered for dumps.
CREATE SEQUENCE pgsnowflake.snowflake_mark MINVALUE 0;
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_mark'::pg_catalog.regclass, '');
COMMENT ON SEQUENCE pgsnowflake.snowflake_mark IS 'the high-water mark: a Unix time in ms above every ID of this database';

CREATE FUNCTION pgsnowflake.initialize_high_water_mark() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_seed_mark';
SELECT pgsnowflake.initialize_high_water_mark();
DROP FUNCTION pgsnowflake.initialize_high_water_mark();

CREATE TABLE pgsnowflake.snowflake_counters (
    key text COLLATE "C",
    field text COLLATE "C",
    value bigint NOT NULL,
    PRIMARY KEY (key, field)
);
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_counters'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_counters IS 'the counters of snowflake_incr';

-- A key longer than @MAX_ONCE_PREFIX_LENGTH@ characters is stored as a prefix and its SHA-256, which no shorter key can
-- equal. A null layout means the default layout.
CREATE TABLE pgsnowflake.snowflake_once_entries (
    scope text COLLATE "C",
    key text COLLATE "C",
    id bigint NOT NULL,
    layout snowflake_layout,
    PRIMARY KEY (scope, key)
);
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_once_entries'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_once_entries IS 'the IDs that snowflake_once has returned';

-- public/key_store.sql explains this table, and registers it for dumps.
CREATE TABLE pgsnowflake.snowflake_keys (
    name text COLLATE "C" PRIMARY KEY,
    secret bytea NOT NULL
);
