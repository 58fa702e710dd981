SET DateStyle = ISO;
SET timezone = 'UTC';
SELECT at, fields.*
FROM (SELECT at, snowflake_backdate(at, 31, 31) OVER (ORDER BY at) AS id
      FROM unnest('{2024-05-06 07:08:09, 2022-01-01, 2022-01-01, 2022-01-01 00:00:00.0005}'::timestamptz[]) AS at) AS old,
    snowflake_decode(id) AS fields;

-- Rows with equal times overflow into the following ticks, and shift the rows of those ticks forward.
SELECT count(DISTINCT id), bool_and(id > previous) AS increasing, min(snowflake_time(id)), max(snowflake_time(id))
FROM (SELECT id, lag(id) OVER (ORDER BY n) AS previous
      FROM (SELECT n, snowflake_backdate(at, 0, 0) OVER (ORDER BY at, n) AS id
            FROM generate_series(1, 100010) AS n,
                LATERAL (SELECT '2023-01-01'::timestamptz + n / 100001 * interval '1 ms') AS row (at)) AS ids) AS pairs;

-- The IDs of rows with distinct times are uniform modulo 4.
SELECT id % 4 AS bucket, count(*)
FROM (SELECT snowflake_backdate(at, 0, 0) OVER (ORDER BY at) AS id
      FROM generate_series('2023-01-01'::timestamptz, '2023-01-01 06:39', '1 minute') AS at) AS ids
GROUP BY 1 ORDER BY 1;

-- Each window partition restarts the sequence, so each needs its own node.
SELECT snowflake_decode(snowflake_backdate(at, 0, machine, 'sonyflake') OVER (PARTITION BY machine ORDER BY at), 'sonyflake')
FROM (VALUES (1, '2016-01-01'::timestamptz), (1, '2016-01-01'), (2, '2015-01-01')) AS old (machine, at);

SELECT snowflake_backdate(at, 0, 0) OVER () FROM unnest('{2023-01-02, 2023-01-01}'::timestamptz[]) AS at;
\set VERBOSITY sqlstate
SELECT snowflake_backdate('2019-01-01', 0, 0) OVER ();
SELECT snowflake_backdate('infinity', 0, 0) OVER ();
SELECT snowflake_backdate('2091-03-03 00:53:45.807', 0, 0) OVER () FROM generate_series(1, 4097);
SELECT snowflake_backdate(NULL, 0, 0) OVER ();
SELECT snowflake_backdate('2023-01-01', 0, 32) OVER ();
SELECT snowflake_backdate('2026-01-01', 0, 0, layout) OVER () FROM pgsnowflake.snowflake_presets;
