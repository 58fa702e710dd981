-- Records where the registry last ran: see pgsnowflake.identify_registry. Dumps omit it.
CREATE TABLE pgsnowflake.snowflake_sentinel (present boolean PRIMARY KEY, postmaster text NOT NULL, storage text NOT NULL);
COMMENT ON TABLE pgsnowflake.snowflake_sentinel IS 'internal: shows whether the registry can have lost a lease';
ALTER TABLE pgsnowflake.snowflake_sentinel OWNER TO pg_database_owner;
SELECT pgsnowflake.snowflake_revoke_others(ARRAY['pgsnowflake.snowflake_sentinel']::regclass[], '{}'::regprocedure[]);
