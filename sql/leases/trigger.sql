CREATE TRIGGER watch BEFORE INSERT OR UPDATE OF pool, longest ON pgsnowflake.snowflake_nodes
    EXECUTE FUNCTION pgsnowflake.check_node_change();
ALTER TABLE pgsnowflake.snowflake_nodes ENABLE ALWAYS TRIGGER watch;
