-- The functions of the triggers and event triggers in key_store.sql.

-- The trigger function of snowflake_keys. Any command but INSERT would find no row, and appear to have changed the keys.
CREATE OR REPLACE FUNCTION pgsnowflake.redirect_key_change() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF tg_op = 'INSERT' THEN
        PERFORM pgsnowflake.store_key(new.name, new.secret);
    ELSIF EXISTS (SELECT FROM pgsnowflake.list_keys()) THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot run %s on table snowflake_keys while keys exist', tg_op),
            HINT = 'Omit this table to keep the keys, or delete them with snowflake_drop_key.';
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.prepare_key_store_refresh() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_prepare_refresh';

-- It runs after any role's command, so it names an object of pgsnowflake only if that role owns the one to repair.
CREATE OR REPLACE FUNCTION pgsnowflake.protect_key_store() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema oid := (SELECT oid FROM pg_namespace WHERE nspname = 'pgsnowflake');
    reader oid;
BEGIN
    CASE tg_tag
    -- WITH NO DATA would delete every key.
    WHEN 'REFRESH MATERIALIZED VIEW' THEN
        IF NOT relispopulated FROM pg_class WHERE relname = 'key_store' AND relnamespace = schema THEN
            RAISE feature_not_supported USING HINT = 'snowflake_drop_key deletes a key.',
                MESSAGE = 'cannot empty materialized view pgsnowflake.key_store: it stores the secret keys';
        END IF;
    -- ON ALL TABLES IN SCHEMA includes key_store, so the keys would stay readable after a REVOKE on snowflake_keys.
    WHEN 'GRANT' THEN
        FOR reader IN
            SELECT grantee FROM pg_class, aclexplode(relacl)
            WHERE relname = 'key_store' AND relnamespace = schema AND pg_has_role(relowner, 'USAGE')
                AND privilege_type = 'SELECT' AND grantee <> relowner
        LOOP
            EXECUTE format('REVOKE SELECT ON pgsnowflake.key_store FROM %s CASCADE', pgsnowflake.format_role(reader));
        END LOOP;
    -- A restore with --disable-triggers disables the trigger that stores its keys, and then enables it without ALWAYS.
    WHEN 'ALTER TABLE' THEN
        IF tgenabled <> 'A' AND pg_has_role(relowner, 'USAGE') FROM pg_class JOIN pg_trigger ON tgrelid = pg_class.oid
            WHERE relname = 'snowflake_keys' AND relnamespace = schema AND tgname = 'store_key'
        THEN
            ALTER TABLE pgsnowflake.snowflake_keys ENABLE ALWAYS TRIGGER store_key;
        END IF;
    END CASE;
END
$$;
