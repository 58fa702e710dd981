-- As in prepare.sql, these read no row. An update from 0.1.0 has just created the table with both columns.
SELECT pgsnowflake.lock_exclusively(ARRAY(
    SELECT pg_catalog.to_regclass(name) FROM pg_catalog.unnest(
        '{pgsnowflake.snowflake_sentinel,pgsnowflake.snowflake_nodes}'::pg_catalog.text[]) AS name
    WHERE pg_catalog.to_regclass(name) IS NOT NULL));
ALTER TABLE pgsnowflake.snowflake_nodes
    ADD COLUMN IF NOT EXISTS expires timestamptz, ADD COLUMN IF NOT EXISTS server_pool text COLLATE "C";
DROP TABLE IF EXISTS pgsnowflake.snowflake_sentinel;
