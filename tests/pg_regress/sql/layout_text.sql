-- A layout prints as its preset, or as JSON with every key.
SELECT text::snowflake_layout FROM (VALUES
    (' DisCord '),
    ('{}'),
    ('{"Epoch": 1288834974657}'),
    ('{"epoch": "2010-11-04 02:42:54.657+01", "datacenter_bits": 0, "machine_bits": 10}'),
    ('{"epoch": "2014-09-01T00:00:00Z", "tick_ms": 10, "time_bits": 39, "datacenter_bits": 0, "machine_bits": 16,
       "sequence_bits": 8, "sequence_first": true}'),
    ('{"epoch": "2025-01-01T00:00:00Z", "tick_ms": 10, "time_bits": 39, "datacenter_bits": 0, "machine_bits": 8,
       "sequence_bits": 16}')
) AS typed (text);
SELECT layout = 'twitter' AS equal, layout <> 'leaf' AS unequal FROM pgsnowflake.snowflake_presets WHERE name = 'twitter';

CREATE FUNCTION get_cast_error(text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN $1::snowflake_layout;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END $$;
\pset format unaligned
SELECT get_cast_error(text) FROM (VALUES
    ('twiter'), (''), ('{"tick": 10}'), ('{"tick_ms": 10'), ('{"tick_ms": 1.5}'), ('{"tick_ms": 1, "tick_ms": 2}'),
    ('{"epoch": "2025-01-01"}'), ('{"epoch": "2025-01-01T00:00:00"}'), ('{"epoch": "2025-01-01T00:00:00.0001Z"}'),
    ('{"epoch": 1735689600000000}'), ('{"tick_ms": 0}'), ('{"tick_ms": 1001}'), ('{"machine_bits": -1}'),
    ('{"sequence_bits": 14}'), ('{"time_bits": 50, "sequence_bits": 0, "tick_ms": 10}')
) AS typed (text);
