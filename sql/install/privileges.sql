-- Ownership, not a grant option: grants made under a grant option dump as SET SESSION AUTHORIZATION, which
-- only a superuser can restore. An update script must therefore treat these five objects as a user's.
--
-- The owner changes first. Each REVOKE records the initial privileges, and a dump names any role in those.
ALTER FUNCTION snowflake_encrypt(bigint, text) OWNER TO pg_database_owner;
ALTER FUNCTION snowflake_decrypt(bigint, text) OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_counters OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_once_entries OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_keys OWNER TO pg_database_owner;

-- ALTER DEFAULT PRIVILEGES often grants an application everything on new tables, sequences and functions.
-- That must not apply to the extension's state, or to the two functions that use its keys.
SELECT pgsnowflake.snowflake_revoke_others(
    ARRAY['pgsnowflake.snowflake_counters', 'pgsnowflake.snowflake_once_entries', 'pgsnowflake.snowflake_keys',
        'pgsnowflake.snowflake_mark']::regclass[],
    ARRAY['snowflake_encrypt(bigint, text)', 'snowflake_decrypt(bigint, text)']::regprocedure[]);

GRANT SELECT ON pgsnowflake.snowflake_presets, pgsnowflake.snowflake_status TO PUBLIC;

-- A dump reads the high-water mark, and a restore sets it with setval.
GRANT SELECT ON SEQUENCE pgsnowflake.snowflake_mark TO PUBLIC;
GRANT UPDATE ON SEQUENCE pgsnowflake.snowflake_mark TO pg_database_owner;
