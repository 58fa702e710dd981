-- No NOT NULL: a domain with that constraint can make a table impossible to restore.
CREATE DOMAIN snowflake_serial AS bigint DEFAULT snowflake_next();
COMMENT ON DOMAIN snowflake_serial IS 'a bigint whose default is snowflake_next(); for keys, not for references';
