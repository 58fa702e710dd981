SET DateStyle = ISO;
SET timezone = 'UTC';
SELECT id, fields.* FROM unnest('{9007199254740992, 597802529824313347, 9223372036854775807}'::bigint[]) AS id, snowflake_decode(id) AS fields;
SELECT id, snowflake_time(id), snowflake_datacenter(id), snowflake_machine(id), snowflake_sequence(id)
FROM snowflake_make('2026-03-04 05:06:07.0089+00', 1, 2, 3) AS id;
SELECT snowflake_time(NULL) IS NULL AS strict;

-- The decoded instant does not depend on the time zone.
SET timezone = 'Asia/Kolkata';
SELECT snowflake_time(597802529824313347), extract(epoch FROM snowflake_time(597802529824313347));
SET timezone = 'UTC';

-- Decoders work in indexes and generated columns.
CREATE TABLE t (id bigint, created_at timestamptz GENERATED ALWAYS AS (snowflake_time(id)) STORED);
CREATE INDEX ON t (snowflake_machine(id, 'discord'));
INSERT INTO t VALUES (597802529824313347) RETURNING *;

-- Bounds outside the layout's time range are clamped.
SELECT at, snowflake_min(at), snowflake_max(at), snowflake_min(at, 'js53') AS js53_min, snowflake_max(at, 'js53') AS js53_max
FROM unnest('{-infinity, 2021-06-26 09:06:10.255999, 2021-06-26 09:06:10.256, 2026-01-01, 2100-01-01, infinity}'::timestamptz[]) AS at;
SELECT snowflake_between(id, '2026-01-01', '2026-01-02') AS inside, snowflake_between(id, '-infinity', 'infinity') AS ever
FROM unnest(ARRAY[snowflake_min('2026-01-01') - 1, snowflake_min('2026-01-01'),
                  snowflake_min('2026-01-02') - 1, snowflake_min('2026-01-02')]) AS id;

\set VERBOSITY sqlstate
SELECT snowflake_make('2020-01-01', 0, 0, 0);
SELECT snowflake_make('2092-01-01', 0, 0, 0);
SELECT snowflake_make('infinity', 0, 0, 0);
SELECT snowflake_make('2026-01-01', 32, 0, 0);
SELECT snowflake_make('2026-01-01', 0, 0, 4096);
SELECT snowflake_decode(-1);
SELECT snowflake_time(-1);
SELECT snowflake_sequence(9007199254740992, 'js53');
