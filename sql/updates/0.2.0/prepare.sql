-- Adding a column with no default reads no row, so it runs nothing that the table's owner has attached to the table.
SELECT pgsnowflake.lock_exclusively(
    '{pgsnowflake.snowflake_once_entries,pgsnowflake.snowflake_keys}'::pg_catalog.regclass[]);
ALTER TABLE pgsnowflake.snowflake_once_entries ADD COLUMN layout snowflake_layout;

-- Its list of commands changes. An update from 0.1.0 has dropped it already.
DROP EVENT TRIGGER IF EXISTS snowflake_guard_foreign_keys;  -- noqa: PRS

-- replace_functions.sql drops it.
ALTER FUNCTION snowflake_create_key(text) RENAME TO snowflake_create_key_replaced;
