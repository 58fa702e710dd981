ALTER FUNCTION snowflake_layout_in(cstring) SET SCHEMA pgsnowflake;
ALTER FUNCTION snowflake_layout_out(snowflake_layout) SET SCHEMA pgsnowflake;
ALTER FUNCTION snowflake_layout_recv(internal) SET SCHEMA pgsnowflake;
ALTER FUNCTION snowflake_layout_send(snowflake_layout) SET SCHEMA pgsnowflake;
ALTER FUNCTION snowflake_layout_eq(snowflake_layout, snowflake_layout) SET SCHEMA pgsnowflake;
ALTER FUNCTION snowflake_layout_ne(snowflake_layout, snowflake_layout) SET SCHEMA pgsnowflake;

DROP EVENT TRIGGER snowflake_guard_foreign_keys;  -- noqa: PRS
DROP FUNCTION snowflake_guard_foreign_keys(), snowflake_periods(timestamptz, timestamptz, interval),
    snowflake_check_text(text, text, integer), snowflake_random_secret(), snowflake_widening_statements(oid, smallint),
    snowflake_adoptable_column(regclass, name), snowflake_dependent_views(oid[], smallint[]),
    snowflake_view_obstacles(oid, oid[]), snowflake_view_statements(regclass), snowflake_narrow_columns(oid, smallint),
    snowflake_column_obstacles(oid, smallint, oid[]);

-- replace_functions.sql drops these two.
ALTER FUNCTION snowflake_adopt(regclass, name, snowflake_layout, boolean) RENAME TO snowflake_adopt_replaced;
ALTER FUNCTION snowflake_ticket_range(regclass, bigint) RENAME TO snowflake_ticket_range_replaced;
