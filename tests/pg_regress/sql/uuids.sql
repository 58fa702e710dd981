SET DateStyle = ISO;
SET timezone = 'UTC';
-- The test vectors of RFC 9562, appendix A: versions 5, 1, 7 and 4.
SELECT snowflake_uuid5('6ba7b810-9dad-11d1-80b4-00c04fd430c8', 'www.example.com');
SELECT value, snowflake_uuid_time(value), high, low, snowflake_uuid_join(high, low) = value AS joins
FROM unnest('{c232ab00-9414-11ec-b3c8-9f6bdeced846, 017f22e2-79b0-7cc3-98c4-dc0c0c07398f,
              919108f7-52d1-4320-9bac-f847db4148a8, 00000000-0000-1000-8000-000000000000,
              ffffffff-ffff-ffff-ffff-ffffffffffff}'::uuid[]) AS value,
    snowflake_uuid_split(value);

SELECT value, snowflake_uuid_time(value), snowflake_from_uuid(value, 'discord')
FROM snowflake_to_uuid(175928847299117063, 'discord') AS value;
SELECT id, snowflake_to_uuid(id) FROM unnest('{0, 1, 61, 62, 151819733950271234, 9223372036854775807}'::bigint[]) AS id;

\set VERBOSITY sqlstate
SELECT snowflake_from_uuid(snowflake_to_uuid(175928847299117063, 'discord'));
SELECT snowflake_from_uuid('017f22e2-79b0-7cc3-98c4-dc0c0c07398f');
SELECT snowflake_to_uuid(-1);
SELECT snowflake_to_uuid(0, '{"epoch": "1969-12-31T23:59:59.999Z"}');
