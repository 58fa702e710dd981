-- The functions that manage keys. Each checks the caller's privilege on snowflake_keys: see key_store.sql.

-- The default of `secret` is a value that is not a valid secret, so a null or empty argument is an error.
CREATE OR REPLACE FUNCTION snowflake_create_key(
    name text, secret bytea DEFAULT 'random', if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION snowflake_drop_key(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_create_key(text, bytea, boolean) IS 'creates a secret key for public IDs';
COMMENT ON FUNCTION snowflake_drop_key(text) IS 'deletes a key; its public IDs can no longer be decoded';

-- Dumps call the internal function, which default privileges cannot withhold from the backup role.
CREATE OR REPLACE FUNCTION pgsnowflake.list_keys() RETURNS TABLE (name text, secret bytea)
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_list_keys';
CREATE OR REPLACE FUNCTION snowflake_list_keys() RETURNS TABLE (name text, secret bytea)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_list_keys() IS 'the name and the secret of each key';

CREATE OR REPLACE FUNCTION pgsnowflake.store_key(name text, secret bytea) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_store_key';
