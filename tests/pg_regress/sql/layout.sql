SET DateStyle = ISO;
SET timezone = 'UTC';
SELECT name, (extract(epoch FROM epoch) * 1000)::bigint AS epoch_ms, layout_ends FROM pgsnowflake.snowflake_presets;

-- Published IDs: Discord's API reference, Wikipedia's "Snowflake ID", titpetric/sonyflake and pg_snowid.
SELECT layout, (extract(epoch FROM created_at) * 1000)::bigint AS unix_ms, datacenter, machine, sequence
FROM (VALUES (175928847299117063, 'discord'::snowflake_layout), (1541815603606036480, 'twitter'),
             (1541815603606036480, 'leaf'), (133591991580950539, 'sonyflake')) AS published (id, layout),
    snowflake_decode(id, layout);
SELECT 1409529600000 + 7962703203 * 10 AS sonyflake_unix_ms, snowflake_to_base62(151819733950271234);

