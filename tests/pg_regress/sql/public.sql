-- Users store all of these encodings, so none may change.
INSERT INTO pgsnowflake.snowflake_keys VALUES ('fixed', '\x1b1a1918131211100b0a090803020100');
SELECT id, snowflake_to_base62(id), snowflake_to_base32(id), snowflake_encrypt(id, 'fixed')
FROM unnest('{0, 1, 61, 62, 151819733950271234, 9223372036854775807}'::bigint[]) AS id
ORDER BY snowflake_to_base62(id) COLLATE "C";
SELECT snowflake_decrypt(8623715071114194761, 'fixed');

SELECT snowflake_from_base62('BDKpYLONVK') AS short, snowflake_from_base62(' 0BDKpYLONVK ') AS spaced,
    snowflake_from_base62('AzL8n0Y58m7') AS last;
SELECT snowflake_from_base32('7zzz-zzzz-zzzzz') AS last, snowflake_from_base32(' oOiIlL ') AS aliases;

\set SHOW_CONTEXT never
SELECT snowflake_encrypt(1, 'Fixed');
\set VERBOSITY sqlstate
SELECT snowflake_from_base62('AzL8n0Y58m8');
SELECT snowflake_from_base62('abc-def');
SELECT snowflake_from_base62('000000000000');
SELECT snowflake_from_base32('8000000000000');
SELECT snowflake_from_base32('U');
SELECT snowflake_from_base32('--');
SELECT snowflake_from_base62('');
SELECT snowflake_from_base32(repeat('z', 100000));
SELECT snowflake_to_base62(-1);
SELECT snowflake_to_base32(-1);
SELECT snowflake_decrypt(-1, 'fixed');
SELECT snowflake_encrypt(1, repeat('k', 256));
SELECT snowflake_create_key(repeat('k', 256));
