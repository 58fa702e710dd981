CREATE VIEW pgsnowflake.snowflake_adoptions AS
    SELECT table_name, pid, phase, rows_copied, changes_pending, log_bytes FROM pgsnowflake.list_adoptions();
COMMENT ON VIEW pgsnowflake.snowflake_adoptions IS 'the progress of snowflake_adopt_concurrently, for each table';
GRANT SELECT ON pgsnowflake.snowflake_adoptions TO PUBLIC;
