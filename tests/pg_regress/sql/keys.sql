SELECT snowflake_create_key('a'), snowflake_create_key('b'), snowflake_create_key('c', '0123456789abcdef');
SELECT snowflake_create_key('a', if_not_exists => true), snowflake_create_key('c', '0123456789abcdef', true);
SELECT count(*), count(DISTINCT secret) AS secrets, min(length(secret)), max(length(secret)) FROM snowflake_list_keys();
SELECT snowflake_drop_key('b'), snowflake_create_key('no prefix');
SELECT name FROM snowflake_list_keys() ORDER BY name;

\set VERBOSITY sqlstate
SELECT snowflake_create_key('a');
SELECT snowflake_create_key('c', '0123456789abcdef');
SELECT snowflake_create_key('c', 'fedcba9876543210', true);
SELECT snowflake_create_key('d', 'short');
SELECT snowflake_create_key('d', NULL);
SELECT snowflake_drop_key('b');
SELECT snowflake_drop_key(NULL);
SELECT snowflake_encode_public_id(1, 'no prefix');
SELECT snowflake_decode_public_id('x', 'no prefix', true);
SELECT snowflake_decode_public_id('x', 'b', true);
