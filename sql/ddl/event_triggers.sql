-- ADD COLUMN parent snowflake_serial REFERENCES p fills the column with new IDs, and PostgreSQL marks the
-- constraint valid without checking it, because the column has no default of its own.
CREATE OR REPLACE FUNCTION pgsnowflake.reject_serial_foreign_keys() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_guard_foreign_keys';

CREATE EVENT TRIGGER snowflake_guard_foreign_keys ON ddl_command_start  -- noqa: PRS
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'ALTER FOREIGN TABLE', 'CREATE SCHEMA', 'ALTER TYPE', 'ALTER DOMAIN')
    EXECUTE FUNCTION pgsnowflake.reject_serial_foreign_keys();
ALTER EVENT TRIGGER snowflake_guard_foreign_keys ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_guard_foreign_keys IS 'rejects a foreign key from a snowflake_serial column';

CREATE FUNCTION pgsnowflake.reject_mixed_layouts() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_guard_layouts';

-- It checks the defaults that the hook of the trigger snowflake_guard_foreign_keys has recorded.
CREATE EVENT TRIGGER snowflake_guard_layouts ON ddl_command_end  -- noqa: PRS
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER DOMAIN')
    EXECUTE FUNCTION pgsnowflake.reject_mixed_layouts();
ALTER EVENT TRIGGER snowflake_guard_layouts ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_guard_layouts IS 'rejects a second layout in one column';

CREATE FUNCTION pgsnowflake.reject_data_loss() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_guard_drop';

-- Each of these commands can drop the extension.
CREATE EVENT TRIGGER snowflake_guard_drop ON ddl_command_start  -- noqa: PRS
    WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED')
    EXECUTE FUNCTION pgsnowflake.reject_data_loss();
ALTER EVENT TRIGGER snowflake_guard_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_guard_drop IS 'rejects dropping the extension with a column that has rows';
