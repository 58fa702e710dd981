-- Since PostgreSQL 19, a publication FOR ALL SEQUENCES has the high-water mark, and a subscriber would overwrite its own
-- with it. A lower value would no longer cover the subscriber's rows after a failover, and one far ahead would stop its
-- IDs. Only these commands make a sequence due for a copy, and the worker that copies it starts after their commit.
CREATE FUNCTION pgsnowflake.unsubscribe_high_water_mark() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pg_subscription_rel WHERE srrelid IN (
        SELECT pg_class.oid FROM pg_extension JOIN pg_class ON pg_class.oid = ANY (extconfig)
        WHERE extname = 'pg_snowflake' AND relkind = 'S');
END
$$;

CREATE EVENT TRIGGER snowflake_guard_mark ON ddl_command_end  -- noqa: PRS
    WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION') EXECUTE FUNCTION pgsnowflake.unsubscribe_high_water_mark();
ALTER EVENT TRIGGER snowflake_guard_mark ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_guard_mark IS 'keeps a subscription from overwriting the high-water mark';
