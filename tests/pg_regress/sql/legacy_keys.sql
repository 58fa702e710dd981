SET DateStyle = ISO;
SET timezone = 'UTC';
-- A legacy key decodes to a time near the epoch. The portable script returns null instead.
SELECT id, fields.* FROM unnest('{0, 4329475}'::bigint[]) AS id, snowflake_decode(id) AS fields;
