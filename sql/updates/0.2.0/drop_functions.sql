-- The files above have created these under other names. An update from 0.1.0 has none of them.
DROP FUNCTION IF EXISTS pgsnowflake.snowflake_above_support(internal), pgsnowflake.snowflake_copy_support(internal),
    pgsnowflake.snowflake_ticket_range_support(internal), pgsnowflake.snowflake_guard_foreign_keys(),
    pgsnowflake.snowflake_named_layouts(), pgsnowflake.snowflake_random_secret(), pgsnowflake.snowflake_shorten_key(text),
    pgsnowflake.snowflake_check_text(text, text, integer), pgsnowflake.snowflake_incr_again(text, text, bigint),
    pgsnowflake.snowflake_check_pool(text), pgsnowflake.snowflake_duration(interval, interval),
    pgsnowflake.snowflake_doubt_new_nodes(text), pgsnowflake.snowflake_enter_registry(),
    pgsnowflake.snowflake_in_transaction_block(), pgsnowflake.snowflake_refuse_block(text),
    pgsnowflake.snowflake_margin(interval), pgsnowflake.snowflake_may_lease(name), pgsnowflake.snowflake_promoted_at(),
    pgsnowflake.snowflake_whole_ms(timestamptz);

COMMENT ON SEQUENCE pgsnowflake.snowflake_mark IS 'the high-water mark: a Unix time in ms above every ID of this database';
COMMENT ON TABLE pgsnowflake.snowflake_once_entries IS 'the IDs that snowflake_once has returned';
