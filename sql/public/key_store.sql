-- A publication FOR ALL TABLES has every permanent table. So the keys are in a materialized view, which no publication
-- has, but which reaches standbys and pg_upgrade as a table does. src/postgres/catalog/key_store.rs writes it.
-- Its query reads its own rows, so a REFRESH changes nothing.
CREATE MATERIALIZED VIEW pgsnowflake.key_store USING heap AS  -- noqa: PRS
    SELECT name COLLATE pg_catalog."C" AS name, secret FROM pgsnowflake.list_keys() WITH NO DATA;
CREATE UNIQUE INDEX key_store_name_idx ON pgsnowflake.key_store (name);
-- Keeps secrets out of pg_statistic.
ALTER MATERIALIZED VIEW pgsnowflake.key_store ALTER secret SET STATISTICS 0;
COMMENT ON MATERIALIZED VIEW pgsnowflake.key_store IS 'internal: the secret keys; a lost key cannot be replaced';

-- Dumps contain only tables, so they have the keys as rows of snowflake_keys, whose privileges also apply to the keys.
-- pg_dump appends this text to its SELECT, and the trigger stores the restored rows. The table itself stays empty,
-- since a subscriber or a change feed starts by reading it.
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_keys'::pg_catalog.regclass,
    'UNION ALL SELECT name, secret FROM pgsnowflake.list_keys()');
COMMENT ON TABLE pgsnowflake.snowflake_keys IS 'always empty: dumps and restores the keys of snowflake_list_keys()';
CREATE TRIGGER store_key BEFORE INSERT ON pgsnowflake.snowflake_keys
    FOR EACH ROW EXECUTE FUNCTION pgsnowflake.redirect_key_change();
CREATE TRIGGER reject_key_change BEFORE UPDATE OR DELETE OR TRUNCATE ON pgsnowflake.snowflake_keys
    EXECUTE FUNCTION pgsnowflake.redirect_key_change();
-- The constraint rejects a row if the trigger has not fired. With NOT VALID, an update reads no row here.
ALTER TABLE pgsnowflake.snowflake_keys ENABLE ALWAYS TRIGGER store_key,
    ADD CONSTRAINT trigger_store_key_is_enabled CHECK (false) NOT VALID;

-- The query runs as the view's owner, and needs the table to be registered.
REFRESH MATERIALIZED VIEW pgsnowflake.key_store;
ALTER MATERIALIZED VIEW pgsnowflake.key_store OWNER TO pg_database_owner;
SELECT pgsnowflake.snowflake_revoke_others(ARRAY['pgsnowflake.key_store']::regclass[], '{}'::regprocedure[]);

CREATE EVENT TRIGGER snowflake_guard_keys ON ddl_command_end  -- noqa: PRS
    WHEN TAG IN ('ALTER TABLE', 'GRANT', 'REFRESH MATERIALIZED VIEW') EXECUTE FUNCTION pgsnowflake.protect_key_store();
ALTER EVENT TRIGGER snowflake_guard_keys ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_guard_keys IS 'keeps the secret keys from being deleted or exposed';

CREATE EVENT TRIGGER snowflake_prepare_refresh ON ddl_command_start  -- noqa: PRS
    WHEN TAG IN ('REFRESH MATERIALIZED VIEW') EXECUTE FUNCTION pgsnowflake.prepare_key_store_refresh();
ALTER EVENT TRIGGER snowflake_prepare_refresh ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_prepare_refresh IS 'keeps a refresh of pgsnowflake.key_store from blocking its readers';
