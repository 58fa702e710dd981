SELECT datacenter, machine FROM snowflake_decode(snowflake_next());
SELECT datacenter, machine FROM snowflake_decode(snowflake_next(31, 30));
SELECT snowflake_batch(0), array_dims(snowflake_batch(3)), array_dims(snowflake_batch(2, 1, 2, 'twitter'));
\set SHOW_CONTEXT never
SELECT snowflake_next(0, 32);
SELECT snowflake_next(0, 1, 'mastodon');

\set VERBOSITY sqlstate
SELECT snowflake_next(0, 32);
SELECT snowflake_next(0, -1);
SELECT snowflake_next(32, 0);
SELECT snowflake_next(-1, 0);
SELECT snowflake_next(1, 0, 'leaf');
SELECT snowflake_batch(-1);
SELECT snowflake_batch(10000001);
SELECT snowflake_batch(1, 0, 32);
SELECT snowflake_next(NULL, 0);
SELECT snowflake_next(0, NULL);
SELECT snowflake_next(NULL);
SELECT snowflake_batch(NULL);
SELECT snowflake_batch(1, 0, 0, NULL);
